//! What runs changed in Salesforce, and putting it back.

use ambit_entity::{account, journal, user};
use ambit_salesforce::gate::Verb;
use ambit_salesforce::write::{Edit as RecordEdit, Outcome};
use async_graphql::SimpleObject;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder};
use serde_json::{Value, json};

use crate::access::{Edit, Permit};
use crate::document::Permission;
use crate::runs::Standing;
use crate::{FaultCode, Result, Service, from_json, to_json};

/// One record's part of a change.
#[derive(Clone, SimpleObject)]
pub struct RecordChange {
    /// The record's object.
    pub object: String,
    /// What is done to it.
    pub verb: Permission,
    /// Null for a record that has not been created.
    pub record_id: Option<String>,
    /// The fields that change, as they were. For a delete, the record's name.
    pub before: Value,
    /// The fields that change, as they become.
    pub after: Value,
}

/// What an undo did about one record.
#[derive(SimpleObject)]
#[graphql(name = "UndoResult")]
pub struct Undone {
    /// What the run had done.
    pub change: RecordChange,
    /// Whether it is back as it was.
    pub restored: bool,
    /// Why it was left as it is.
    pub reason: Option<String>,
}

impl From<Verb> for Permission {
    fn from(verb: Verb) -> Self {
        match verb {
            Verb::Read => Self::Read,
            Verb::Create => Self::Create,
            Verb::Update => Self::Update,
            Verb::Delete => Self::Delete,
        }
    }
}

impl From<&RecordEdit> for RecordChange {
    fn from(edit: &RecordEdit) -> Self {
        Self {
            object: edit.object.clone(),
            verb: edit.verb.into(),
            record_id: edit.id.clone(),
            before: edit.before.clone().into(),
            after: edit.after.clone().into(),
        }
    }
}

/// A row's edits that were or may have been made, each with its position and its record's Id where that is known.
fn made(row: &journal::Model) -> Result<Vec<(usize, RecordEdit)>> {
    let outcomes: Vec<Outcome> = row.outcomes.as_deref().map(from_json).transpose()?.unwrap_or_default();
    let edits =
        from_json::<Vec<RecordEdit>>(&row.edits)?.into_iter().enumerate().filter_map(|(at, edit)| {
            match outcomes.get(at) {
                Some(Outcome::Failed { .. }) => None,
                Some(Outcome::Saved { id }) => Some((at, RecordEdit { id: Some(id.clone()), ..edit })),
                _ => Some((at, edit)),
            }
        });
    Ok(edits.collect())
}

impl Service {
    pub(crate) async fn changes_of(&self, run_id: &str) -> Result<Vec<RecordChange>> {
        let mut changes = Vec::new();
        for row in self.journal_of(run_id).await? {
            changes.extend(made(&row)?.iter().map(|(_, edit)| RecordChange::from(edit)));
        }
        Ok(changes)
    }

    /// Goes from the last change to the first. It can be called again, and never repeats a step.
    pub async fn undo(&self, caller: &std::sync::Arc<crate::access::Caller>, run_id: &str) -> Result<Vec<Undone>> {
        let run = self.run(caller, run_id).await?;
        let permit: Permit<Edit> = run.sight.permit.to()?;
        FaultCode::Conflict.unless(!run.row.open, "id", "The run has not ended. Cancel it first.")?;
        // Asking for an undo is the verdict, whether or not it works.
        let tx = self.store.begin().await?;
        for (_, entry) in self.entries(&run).await? {
            if let crate::runs::Entry::ToolStarted { call, acts: true } = &**entry {
                tx.take_back_autonomy(&run.row.agent_id, Some(&call.tool)).await?;
            }
        }
        tx.commit().await?;
        let (mut results, mut restored) = (Vec::new(), std::collections::HashSet::new());
        for row in self.journal_of(run_id).await?.into_iter().rev() {
            let account = account::Entity::find_by_id(&row.account_id).one(&self.store.db).await?;
            let person = user::Entity::find_by_id(&row.user_id).one(&self.store.db).await?;
            let org = account
                .filter(|account| account.per_person == person.is_some())
                .map(|account| self.org(&account, person.as_ref()));
            for (at, edit) in made(&row)?.into_iter().rev() {
                let result = match &org {
                    _ if from_json::<Vec<usize>>(&row.undone)?.contains(&at) => Ok(()),
                    _ if edit.id.is_none() => Err("It is not known whether this record was created.".to_owned()),
                    None => Err("The connection has been deleted.".to_owned()),
                    Some(org) => match org
                        .undo(&edit, restored.contains(&edit.id))
                        .await
                        .unwrap_or_else(|error| Err(error.to_string()))
                    {
                        Ok(()) => self.note_undone(&permit, &row, at, &edit).await.map(Ok)?,
                        left => left,
                    },
                };
                restored.extend(result.is_ok().then(|| edit.id.clone()));
                results.push(Undone { change: (&edit).into(), restored: result.is_ok(), reason: result.err() });
            }
        }
        Ok(results)
    }

    async fn note_undone(
        &self,
        permit: &Permit<Edit>,
        row: &journal::Model,
        at: usize,
        edit: &RecordEdit,
    ) -> Result<()> {
        let tx = self.store.begin().await?;
        let row = tx.lock(journal::Entity::find_by_id(&row.id), "run").await?;
        let undone: Vec<usize> = from_json::<Vec<usize>>(&row.undone)?.into_iter().chain([at]).collect();
        let mark = ambit_entity::run::ActiveModel { undone: sea_orm::Set(true), ..Default::default() };
        ambit_entity::run::Entity::update_many()
            .set(mark)
            .filter(ambit_entity::run::Column::Id.eq(&row.run_id))
            .exec(&*tx)
            .await?;
        tx.save(journal::Model { undone: to_json(&undone)?, ..row.clone() }).await?;
        tx.commit_as(
            permit,
            "run.undo",
            &row.run_id,
            json!({"object": edit.object, "recordId": edit.id, "verb": edit.verb}),
        )
        .await
    }

    async fn journal_of(&self, run_id: &str) -> Result<Vec<journal::Model>> {
        let rows = journal::Entity::find().filter(journal::Column::RunId.eq(run_id));
        Ok(rows.order_by_asc(journal::Column::Id).all(&self.store.db).await?)
    }
}

impl Standing {
    /// The records that this run has tried to change, and those that its conversation has tried to create.
    pub async fn written(&self) -> Result<(usize, usize)> {
        let rows = journal::Entity::find().filter(journal::Column::ConversationId.eq(&self.run.conversation_id));
        let (mut by_run, mut created) = (0, 0);
        for row in rows.all(&self.service.store.db).await? {
            let outcomes: Vec<Outcome> = row.outcomes.as_deref().map(from_json).transpose()?.unwrap_or_default();
            for (at, edit) in from_json::<Vec<RecordEdit>>(&row.edits)?.iter().enumerate() {
                // A hidden duplicate counts like a save, or the count would give it away.
                let counts =
                    !matches!(outcomes.get(at), Some(outcome @ Outcome::Failed { .. }) if !edit.hides(outcome));
                by_run += usize::from(counts && row.run_id == self.run.id);
                created += usize::from(counts && edit.verb == Verb::Create);
            }
        }
        Ok((by_run, created))
    }
}
