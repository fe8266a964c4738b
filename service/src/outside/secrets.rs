//! Secrets: a version's own, and those that a person gives for one conversation. None is ever read back.

use std::collections::BTreeMap;
use std::sync::Arc;

use ambit_entity::secret;
use base64::Engine;
use sea_orm::{ColumnTrait, Condition, EntityTrait, QueryFilter};

use crate::access::{Caller, Edit, Permit};
use crate::document::{Document, SecretRef, Tool};
use crate::error::Faults;
use crate::runs::{Entry, Lease, Run, Standing};
use crate::versions::{Guard, Version};
use crate::{Error, FaultCode, Result, Service, new_id};

/// A shorter value would be masked wherever those letters happen to stand.
const SHORTEST_VALUE: usize = 4;

/// What is omitted is kept.
pub struct SecretChange {
    pub name: String,
    pub value: Option<String>,
    pub description: Option<String>,
    pub enabled: Option<bool>,
}

/// By name.
#[derive(Default)]
pub struct Secrets(pub(super) BTreeMap<String, String>);

impl Secrets {
    /// Each value as it is and as programs commonly encode it, with its mask. Longer ones come first, since one may hold another.
    fn spellings(&self) -> Vec<(String, String)> {
        let spell = |(name, value): (&String, &String)| {
            let (json, url): (_, String) = (
                serde_json::Value::from(value.as_str()).to_string(),
                url::form_urlencoded::byte_serialize(value.as_bytes()).collect(),
            );
            let base64 = base64::engine::general_purpose::STANDARD_NO_PAD.encode(value);
            // Inside a longer text, as with Basic authentication, base64 spells it in one of three ways.
            let within = |before: usize| {
                let whole = base64::engine::general_purpose::STANDARD_NO_PAD.encode(" ".repeat(before) + value);
                whole[(before * 4).div_ceil(3)..(before + value.len()) * 4 / 3].to_owned()
            };
            let in_path = url.replace('+', "%20").replace("%7E", "~").replace('*', "%2A");
            let spellings = [
                (in_path.replace("%2F", "/"), " in a path"),
                (in_path, " in a path's part"),
                (within(0), " in base64, 0"),
                (within(1), " in base64, 1"),
                (within(2), " in base64, 2"),
                (value.clone(), ""),
                (json[1..json.len() - 1].to_owned(), " in JSON"),
                (url, " in a URL"),
                (hex::encode(value), " in hex"),
                (base64, " in base64"),
            ];
            spellings.map(|(spelling, form)| (spelling, format!("[secret {name}{form}]")))
        };
        let mut spellings: Vec<_> = self.0.iter().flat_map(spell).collect();
        // Of two that are alike, the plainer name stands.
        spellings.sort_by_key(|(spelling, mask)| (std::cmp::Reverse(spelling.len()), mask.len()));
        spellings
    }

    pub fn mask(&self, text: String) -> String {
        self.spellings().into_iter().fold(text, |text, (spelling, mask)| text.replace(&spelling, &mask))
    }

    /// What a script asks for is stored and shown masked, and unmasked only as it is sent.
    pub fn mask_all(&self, value: &mut serde_json::Value, is_undone: bool) {
        let spellings = self.spellings();
        let swap = |text: &str| {
            spellings.iter().fold(text.to_owned(), |text, (spelling, mask)| {
                if is_undone { text.replace(mask, spelling) } else { text.replace(spelling, mask) }
            })
        };
        if !spellings.is_empty() {
            crate::privacy::rewrite_strings(value, &swap);
        }
    }

    /// Looks inside a spreadsheet or another zip file too. Gives the bytes back if they are clean.
    pub async fn screen_file(&self, name: &str, bytes: Vec<u8>) -> Result<Vec<u8>> {
        if self.0.is_empty() {
            return Ok(bytes);
        }
        let spellings: Vec<String> = self.spellings().into_iter().map(|(spelling, _)| spelling).collect();
        let name = name.to_owned();
        let screen = move || {
            let holds = |part: &[u8]| {
                spellings.iter().any(|spelling| memchr::memmem::find(part, spelling.as_bytes()).is_some())
            };
            let is_plain_to_see = holds(name.as_bytes()) || holds(&bytes);
            match if is_plain_to_see { Some(true) } else { ambit_knowledge::any_packed_part(&bytes, holds) } {
                Some(false) => Ok(bytes),
                Some(true) => Err(FaultCode::Forbidden.because("It holds a secret.")),
                None => Err(FaultCode::Forbidden.because("It is packed so that it cannot be searched for a secret.")),
            }
        };
        tokio::task::spawn_blocking(screen).await?
    }
}

fn check(name: &str, value: Option<&String>, description: Option<&String>) -> Result<()> {
    let mut faults = Faults::under("");
    let is_name = crate::pattern!("^[A-Z][A-Z0-9_]{0,99}$").is_match(name) && !name.starts_with("AMBIT_");
    faults.require(is_name, "name", "It takes capital letters, digits and `_`, and may not start with AMBIT_.");
    faults.text("value", value, SHORTEST_VALUE, 16_000);
    faults.text("description", description, 0, 500);
    faults.finish()
}

impl Service {
    pub async fn version_secrets(
        &self,
        permit: &Permit<crate::access::Inspect>,
        version: &Version,
    ) -> Result<Vec<SecretRef>> {
        Ok(self.configuration(permit, version).await?.secrets.clone())
    }

    pub async fn set_secret(
        &self,
        permit: &Permit<Edit>,
        (version_id, guard): (&str, Guard),
        change: SecretChange,
    ) -> Result<Arc<Version>> {
        let SecretChange { name, value, description, enabled } = change;
        check(&name, value.as_ref(), description.as_ref())?;
        let locked = self.lock_for_edit(permit, version_id, guard).await?;
        let mut document = (*locked.document).clone();
        let old = document.secrets.extract_if(.., |secret| secret.name == name).next();
        let id = match (value, &old) {
            (Some(value), _) => {
                let row = self.new_secret(&locked.agent.id, None, &name, &value)?;
                locked.tx.insert(row.clone()).await.map(|()| row.id)?
            }
            (None, Some(old)) => old.id.clone(),
            (None, None) => return Err(FaultCode::Invalid.at("value", "A new secret needs a value.")),
        };
        let enabled = enabled.unwrap_or(old.as_ref().is_none_or(|old| old.enabled));
        document.secrets.push(SecretRef {
            id,
            name,
            description: description.or(old.and_then(|old| old.description)),
            enabled,
        });
        document.secrets.sort_by(|a, b| a.name.cmp(&b.name));
        self.revise(permit, locked, document, Faults::under("")).await
    }

    pub async fn remove_secret(
        &self,
        permit: &Permit<Edit>,
        (version_id, guard): (&str, Guard),
        name: &str,
    ) -> Result<Arc<Version>> {
        let locked = self.lock_for_edit(permit, version_id, guard).await?;
        let mut document = (*locked.document).clone();
        document.secrets.extract_if(.., |secret| secret.name == name).next().ok_or_else(|| Error::missing("secret"))?;
        self.revise(permit, locked, document, Faults::under("")).await
    }

    /// It serves this conversation alone. Gives the run that tells the agent.
    pub async fn provide_secret(
        &self,
        caller: &Arc<Caller>,
        conversation_id: &str,
        name: &str,
        value: String,
    ) -> Result<Run> {
        let permit = self.own_conversation(caller, conversation_id).await?.permit.to()?;
        check(name, Some(&value), None)?;
        let tx = self.store.begin().await?;
        let asked = secret::Entity::find()
            .filter(secret::Column::ConversationId.eq(conversation_id))
            .filter(secret::Column::Name.eq(name));
        let row = tx.lock(asked, "request for a secret").await?;
        tx.save(secret::Model { sealed: self.vault.seal(&row.id, &value)?, ..row }).await?;
        tx.commit().await?;
        let text = format!("The person has given {name}. Scripts can read it from that environment variable.");
        self.start_run(
            &permit,
            Some(conversation_id),
            Entry::Woken { cause: "a secret".into(), text, is_input: false, depth: 0 }.into(),
        )
        .await
    }

    fn new_secret(
        &self,
        agent_id: &str,
        conversation_id: Option<String>,
        name: &str,
        value: &str,
    ) -> Result<secret::Model> {
        let id = new_id("sec");
        Ok(secret::Model {
            sealed: self.vault.seal(&id, &value)?,
            id,
            agent_id: agent_id.to_owned(),
            conversation_id,
            name: name.to_owned(),
        })
    }

    /// Those that all of the documents have. The first one's values count, and no conversation's can replace them.
    pub(super) async fn secrets_of(
        &self,
        agent_id: &str,
        documents: &[&Document],
        conversation_id: Option<&str>,
    ) -> Result<Secrets> {
        let is_on = |name: &String| {
            documents
                .iter()
                .all(|document| document.secrets.iter().any(|secret| secret.enabled && secret.name == *name))
        };
        let ids: Vec<&String> = documents
            .iter()
            .take(1)
            .flat_map(|document| &document.secrets)
            .filter(|secret| is_on(&secret.name))
            .map(|secret| &secret.id)
            .collect();
        if ids.is_empty() && conversation_id.is_none() {
            return Ok(Secrets::default());
        }
        let wanted = Condition::any()
            .add(secret::Column::Id.is_in(ids))
            .add_option(conversation_id.map(|id| secret::Column::ConversationId.eq(id)));
        let mut rows = secret::Entity::find().filter(wanted).all(&self.store.db).await?;
        rows.retain(|row| row.agent_id == agent_id);
        rows.sort_by_key(|row| row.conversation_id.is_none());
        let mut values = rows
            .into_iter()
            .map(|row| Ok((row.name, self.vault.unseal(&row.id, &row.sealed)?)))
            .collect::<Result<BTreeMap<_, String>>>()?;
        values.retain(|_, value| !value.is_empty());
        Ok(Secrets(values))
    }
}

impl Standing {
    pub async fn secrets(&self) -> Result<Secrets> {
        let conversation_id = self.document.has(Tool::AskSecrets).then_some(self.run.conversation_id.as_str());
        self.service.secrets_of(&self.run.agent_id, &self.documents(), conversation_id).await
    }
}

impl Lease {
    /// An empty secret marks the request, so that only what was asked for can be given.
    pub async fn ask_for_secret(&mut self, name: String, description: String) -> Result<()> {
        check(&name, None, Some(&description))?;
        let (tx, conversation_id) = (self.write().await?, &self.run.conversation_id);
        let asked = secret::Entity::find()
            .filter(secret::Column::ConversationId.eq(conversation_id))
            .filter(secret::Column::Name.eq(&name));
        if asked.one(&*tx).await?.is_none() {
            tx.insert(self.service().new_secret(&self.run.agent_id, Some(conversation_id.clone()), &name, "")?).await?;
        }
        self.commit(tx).await?;
        self.record(Entry::SecretRequested { name, description });
        Ok(())
    }
}
