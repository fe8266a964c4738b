//! What this server's runs are doing, for its subscribers.
//!
//! Nothing is queued for a subscriber. It is woken, and reads on from its own cursor, so a slow one costs no
//! memory and holds up no run.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ambit_entity::{Time, run};
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::sync::{Notify, watch};

use super::Entry;

/// A subscriber often comes just after a quick run has ended.
const RECENT_RUNS: usize = 128;
/// It fits a notice even if every character is escaped.
const PIECE_BYTES: usize = 1200;
/// Models write faster than a screen is worth redrawing, and waking all readers together costs far less than one by one.
const TEXT_EVERY: Duration = Duration::from_millis(50);
/// With more replies under way than this allows, the beat slows, which leaves the cores to the runs themselves.
const TEXTS_PER_CORE_SECOND: u32 = 5000;

pub(crate) struct Hub {
    working: Mutex<HashMap<String, Arc<Live>>>,
    recent: Cache<String, Arc<Live>>,
    signals: Arc<Signals>,
    /// Those with text that their followers have not been told of.
    due: Mutex<Vec<Arc<Signal>>>,
    has_due: Notify,
    /// Rises when an approval is asked for.
    pub(crate) approvals: watch::Sender<()>,
}

type Signals = Mutex<HashMap<String, Weak<Signal>>>;

/// Wakes whoever follows one conversation.
pub(crate) struct Signal {
    pub sender: watch::Sender<()>,
    /// The text so far of a step that another server is streaming.
    pub relayed: Mutex<Option<Piece>>,
    is_due: AtomicBool,
    conversation_id: String,
    signals: Arc<Signals>,
}

pub(super) struct Live {
    pub state: Mutex<LiveState>,
    pub signal: Arc<Signal>,
}

pub(super) struct LiveState {
    pub run: Arc<run::Model>,
    /// Every committed entry, from the first.
    pub entries: Vec<(Time, Arc<Entry>)>,
    /// The text so far of the step that will be the next entry.
    pub draft: String,
    /// How much of it other servers have been sent, once one has asked.
    pub relayed: Option<usize>,
}

/// Some of a step's text, on its way to another server.
#[derive(serde::Serialize, serde::Deserialize)]
pub(crate) struct Piece {
    conversation_id: String,
    pub run_id: String,
    pub seq: usize,
    offset: usize,
    pub text: String,
}

impl Default for Hub {
    fn default() -> Self {
        Self {
            working: Mutex::default(),
            recent: Cache::new(RECENT_RUNS),
            signals: Arc::default(),
            due: Mutex::default(),
            has_due: Notify::new(),
            approvals: watch::Sender::new(()),
        }
    }
}

impl Hub {
    /// A reply's first words go out at once, and the rest on the next beat.
    pub(super) fn note_text(&self, signal: &Arc<Signal>, is_first: bool) {
        if is_first {
            signal.sender.send_replace(());
        } else if !signal.is_due.swap(true, Ordering::SeqCst) {
            self.due.lock().push(signal.clone());
            self.has_due.notify_one();
        }
    }

    pub async fn keep_beat(&self) {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        let (each, mut replies) = (Duration::from_secs(1) / TEXTS_PER_CORE_SECOND / cores, 0);
        loop {
            self.has_due.notified().await;
            tokio::time::sleep(TEXT_EVERY.max(each * replies)).await;
            let due = std::mem::take(&mut *self.due.lock());
            replies = due.len() as u32;
            for signal in due {
                signal.is_due.store(false, Ordering::SeqCst);
                signal.sender.send_replace(());
            }
        }
    }

    pub fn start_relaying(&self, run_id: &str) {
        self.working.lock().get(run_id).iter().for_each(|live| live.state.lock().relayed = Some(0));
    }

    /// The text that other servers want, and have not been sent.
    pub fn unrelayed(&self) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for live in self.working.lock().values() {
            let LiveState { run, entries, draft, relayed } = &mut *live.state.lock();
            while let Some(offset) = relayed.filter(|offset| *offset < draft.len()) {
                let end = *relayed.insert(draft.floor_char_boundary(offset + PIECE_BYTES));
                let (conversation_id, run_id) = (run.conversation_id.clone(), run.id.clone());
                pieces.push(Piece {
                    conversation_id,
                    run_id,
                    seq: entries.len(),
                    offset,
                    text: draft[offset..end].to_owned(),
                });
            }
        }
        pieces
    }

    /// After a gap nothing is kept, so a follower asks again from the start.
    pub fn receive(&self, piece: Piece) {
        let Some(signal) = self.signals.lock().get(&piece.conversation_id).and_then(Weak::upgrade) else { return };
        let mut relayed = signal.relayed.lock();
        *relayed = match relayed.take().filter(|known| (&known.run_id, known.seq) == (&piece.run_id, piece.seq)) {
            Some(mut known) if piece.offset <= known.text.len() => {
                known.text += piece.text.get(known.text.len() - piece.offset..).unwrap_or_default();
                Some(known)
            }
            _ => (piece.offset == 0).then_some(piece),
        };
        drop(relayed);
        signal.sender.send_replace(());
    }

    pub fn signal(&self, conversation_id: &str) -> Arc<Signal> {
        let mut signals = self.signals.lock();
        signals.get(conversation_id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let signal = Arc::new(Signal {
                sender: watch::Sender::new(()),
                relayed: Mutex::default(),
                is_due: AtomicBool::new(false),
                conversation_id: conversation_id.to_owned(),
                signals: self.signals.clone(),
            });
            signals.insert(conversation_id.to_owned(), Arc::downgrade(&signal));
            signal
        })
    }

    pub fn notify(&self, conversation_id: &str) {
        let signal = self.signals.lock().get(conversation_id).and_then(Weak::upgrade);
        signal.iter().for_each(|signal| signal.sender.send_replace(()));
    }

    pub(super) fn live(&self, run_id: &str) -> Option<Arc<Live>> {
        let working = self.working.lock().get(run_id).cloned();
        working.or_else(|| self.recent.get(run_id))
    }

    pub(super) fn open(&self, run: run::Model, entries: Vec<(Time, Arc<Entry>)>) -> Arc<Live> {
        let (id, signal) = (run.id.clone(), self.signal(&run.conversation_id));
        let live = Arc::new(Live {
            state: Mutex::new(LiveState { run: Arc::new(run), entries, draft: String::new(), relayed: None }),
            signal,
        });
        let _replaced = self.working.lock().insert(id, live.clone());
        live.signal.sender.send_replace(());
        live
    }

    pub(super) fn close(&self, live: &Arc<Live>) {
        let run = live.state.lock().run.clone();
        let is_current = |working: &HashMap<String, Arc<Live>>| {
            working.get(&run.id).is_some_and(|current| Arc::ptr_eq(current, live))
        };
        let mut working = self.working.lock();
        if is_current(&working) {
            if !run.open {
                self.recent.insert(run.id.clone(), live.clone());
            }
            working.remove(&run.id);
        }
        drop(working);
        live.signal.sender.send_replace(());
    }

    pub(super) fn forget(&self, run_ids: &[String]) {
        self.working.lock().retain(|id, _| !run_ids.contains(id));
        self.recent.clear();
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        let mut signals = self.signals.lock();
        if signals.get(&self.conversation_id).is_some_and(|current| current.strong_count() == 0) {
            signals.remove(&self.conversation_id);
        }
    }
}
