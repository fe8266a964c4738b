//! Following runs from a cursor.
//!
//! A cursor is a run's position, the sequence number of the next entry, and how many bytes of that entry's text
//! have been seen. Each attempt at a model call has an entry of its own, so text from a dead one is always
//! followed by that attempt's failure, and so by a reset.

use std::sync::Arc;

use ambit_entity::{Time, run};
use futures::Stream;
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter};
use serde_json::Value;

use super::{Entry, Message, Run, Sight, ToolCall};
use crate::privacy::masked_if;
use crate::{FaultCode, Result, Service};

#[derive(Clone, Copy, Default)]
struct Cursor {
    position: i32,
    seq: i32,
    offset: usize,
}

pub struct Event {
    pub cursor: String,
    pub sight: Arc<Sight>,
    pub run: Arc<run::Model>,
    pub happening: Happening,
}

pub enum Happening {
    TextDelta(String),
    TextReset,
    MessageAdded(Message),
    ToolStarted(ToolCall),
    ToolFinished(ToolCall),
    ApprovalRequested(String),
    ActionRequested(String, Value),
    FileAdded(String),
    SecretRequested(String, String),
    RunEnded,
}

impl Event {
    pub fn to_run(&self) -> Run {
        Run::new(self.run.clone(), self.sight.clone())
    }
}

impl Cursor {
    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split('.');
        let mut next = || parts.next()?.parse::<i32>().ok().filter(|number| (0..i32::MAX).contains(number));
        let cursor = Self { position: next()?, seq: next()?, offset: next()? as usize };
        (parts.next().is_none() && cursor.position > 0).then_some(cursor)
    }

    fn text(self) -> String {
        format!("{}.{}.{}", self.position, self.seq, self.offset)
    }
}

/// What there is to read at one moment.
struct Unread {
    run: Arc<run::Model>,
    entries: Vec<(Time, Arc<Entry>)>,
    draft: String,
}

impl Service {
    /// Follows one run to its end, or with no run the whole conversation.
    pub fn follow(
        &self,
        sight: Arc<Sight>,
        only: Option<Arc<run::Model>>,
        after: Option<&str>,
    ) -> Result<impl Stream<Item = Result<Event>> + use<>> {
        let fits = |cursor: &Cursor| only.as_ref().is_none_or(|run| run.position == cursor.position);
        let mut cursor = match after {
            Some(text) => Cursor::parse(text)
                .filter(fits)
                .ok_or_else(|| FaultCode::Invalid.at("after", "This is not a cursor of these events."))?,
            None => Cursor { position: only.as_ref().map_or(1, |run| run.position), ..Cursor::default() },
        };
        let (service, seat, mut sight) = (self.clone(), self.take_seat(sight.permit.caller())?, sight);
        let (mut run_id, is_single) = (only.as_ref().map(|run| run.id.clone()), only.is_some());
        Ok(async_stream::try_stream! {
            let (caller, conversation_id) = (sight.permit.caller().clone(), sight.conversation.row.id.clone());
            let (signal, _seat) = (service.hub.signal(&conversation_id), seat);
            let (mut changes, mut standing) = (signal.sender.subscribe(), service.store.epoch.subscribe());
            // Rights may have changed between the check that made the sight and this subscription to them.
            let mut must_recheck = true;
            loop {
                changes.mark_unchanged();
                if run_id.is_none() {
                    run_id = Box::pin(service.run_at(&conversation_id, cursor.position)).await?;
                }
                let unread = match &run_id {
                    Some(id) => Some(service.unread(id, cursor, sight.masks, &signal).await?),
                    None => None,
                };
                let has_ended = unread.as_ref().is_some_and(|unread| !unread.run.open);
                let events = unread.map(|unread| expand(&sight, &mut cursor, unread)).transpose()?.unwrap_or_default();
                // A slow reader may come back for the next event long after it was read.
                let mut events = events.into_iter();
                loop {
                    if std::mem::take(&mut must_recheck) || standing.has_changed().unwrap_or(false) || caller.has_expired() {
                        standing.mark_unchanged();
                        sight = Box::pin(async { service.sight(&service.reauthenticate(&caller).await?, &conversation_id).await }).await?;
                    }
                    let Some(event) = events.next() else { break };
                    yield event;
                }
                if has_ended && is_single {
                    break;
                }
                if has_ended {
                    (run_id, cursor) = (None, Cursor { position: cursor.position + 1, ..Cursor::default() });
                    continue;
                }
                tokio::select! {
                    biased;
                    _ = changes.changed() => {}
                    () = service.standing_changes(&caller, &mut standing) => must_recheck = true,
                }
            }
        })
    }

    async fn run_at(&self, conversation_id: &str, position: i32) -> Result<Option<String>> {
        let run = run::Entity::find()
            .filter(run::Column::ConversationId.eq(conversation_id))
            .filter(run::Column::Position.eq(position));
        Ok(run.one(&self.store.db).await?.map(|run| run.id))
    }

    async fn unread(&self, run_id: &str, cursor: Cursor, masks: bool, signal: &super::hub::Signal) -> Result<Unread> {
        if let Some(live) = self.hub.live(run_id) {
            let state = live.state.lock();
            let entries: Vec<_> = state.entries.iter().skip(cursor.seq as usize).cloned().collect();
            let seen = if entries.is_empty() { cursor.offset } else { 0 };
            // A value that is split over deltas cannot be masked, so such a reader waits for the whole message.
            let is_shown = !masks && cursor.seq as usize <= state.entries.len();
            let draft = state.draft.get(seen..).filter(|_| is_shown).unwrap_or_default().to_owned();
            return Ok(Unread { run: state.run.clone(), entries, draft });
        }
        Box::pin(async {
            let mut run = self.stored_run(run_id).await?;
            let entries = self.stored_entries(&run, cursor.seq).await?;
            if run.open && entries.last().is_some_and(|(_, entry)| matches!(**entry, Entry::Ended)) {
                run = self.stored_run(run_id).await?;
            }
            let (seq, seen) = (cursor.seq as usize + entries.len(), if entries.is_empty() { cursor.offset } else { 0 });
            let relayed = signal.relayed.lock();
            let relayed = relayed.as_ref().filter(|piece| piece.run_id == run_id && piece.seq == seq && !masks);
            if relayed.is_none() && run.open && !masks {
                self.cluster.tell(|| crate::cluster::Notice::Want(run.id.clone()));
            }
            let draft = relayed.and_then(|piece| piece.text.get(seen..)).unwrap_or_default().to_owned();
            Ok(Unread { run: Arc::new(run), entries, draft })
        })
        .await
    }
}

/// Turns what is unread into events, and moves the cursor past them.
fn expand(sight: &Arc<Sight>, cursor: &mut Cursor, Unread { run, entries, draft }: Unread) -> Result<Vec<Event>> {
    let mut events = Vec::new();
    let mut emit = |cursor: Cursor, happening| {
        events.push(Event { cursor: cursor.text(), sight: sight.clone(), run: run.clone(), happening })
    };
    for (at, entry) in entries {
        let (entry, here) = (masked_if(sight.masks, entry)?, *cursor);
        *cursor = Cursor { seq: here.seq + 1, offset: 0, ..here };
        let streamed = entry.message().filter(|(author, _)| *author == super::Author::Agent).map(|(_, text)| text);
        match streamed.map(|text| (text, text.get(here.offset..))) {
            Some((_, Some(""))) => {}
            Some((text, Some(rest))) => {
                emit(Cursor { offset: text.len(), ..here }, Happening::TextDelta(rest.to_owned()))
            }
            Some((text, None)) => {
                emit(Cursor { offset: 0, ..here }, Happening::TextReset);
                emit(Cursor { offset: text.len(), ..here }, Happening::TextDelta(text.to_owned()));
            }
            None if here.offset > 0 => emit(Cursor { offset: 0, ..here }, Happening::TextReset),
            None => {}
        }
        let happening = match &*entry {
            Entry::ToolStarted { call, .. } => Some(Happening::ToolStarted(call.clone())),
            Entry::ToolFinished(call) => Some(Happening::ToolFinished(call.clone())),
            Entry::ApprovalRequested { approval_id, .. } => Some(Happening::ApprovalRequested(approval_id.clone())),
            Entry::Action { name, arguments } => Some(Happening::ActionRequested(name.clone(), arguments.clone())),
            Entry::FileAdded(id) => Some(Happening::FileAdded(id.clone())),
            Entry::SecretRequested { name, description } => {
                Some(Happening::SecretRequested(name.clone(), description.clone()))
            }
            Entry::Ended => Some(Happening::RunEnded),
            other => {
                Message::of(&run.conversation_id, (here.position, here.seq), at, other).map(Happening::MessageAdded)
            }
        };
        happening.into_iter().for_each(|happening| emit(*cursor, happening));
    }
    if !draft.is_empty() {
        cursor.offset += draft.len();
        emit(*cursor, Happening::TextDelta(draft));
    }
    Ok(events)
}
