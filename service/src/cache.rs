//! What is read on every request, kept in memory.

use std::sync::Arc;

use ambit_entity::Time;
use quick_cache::sync::Cache;

use crate::access::{AgentRecord, Caller, Source};
use crate::document::Document;
use crate::people::Organization;
use crate::store::{Counter, Store};
use crate::{Result, knowledge, models, salesforce, versions};

const CAPACITY: usize = 4096;
const DOCUMENTS: usize = 1024;

pub(crate) struct Caches {
    pub key_ids: Current<String, String>,
    pub callers: Current<Source, Arc<Caller>>,
    pub organizations: Current<String, Arc<Organization>>,
    pub agents: Current<String, Arc<AgentRecord>>,
    pub versions: Current<String, Arc<versions::Version>>,
    pub shelves: Current<(String, i32), Arc<knowledge::Shelf>>,
    pub webhooks: Current<String, Arc<[ambit_entity::webhook::Model]>>,
    pub integrations: Current<String, Arc<[salesforce::Integration]>>,
    pub model_keys: Current<String, Arc<[models::ModelKey]>>,
    /// Only the columns that never change may be read from here. Erasing any conversation voids them all.
    pub conversations: Current<String, Arc<crate::runs::Conversation>>,
    /// When this server last wrote down each key's use.
    pub last_uses: Cache<String, Time>,
    /// By version and revision, which never change.
    pub documents: Cache<(String, i32), Arc<Document>>,
}

impl Default for Caches {
    fn default() -> Self {
        Self {
            key_ids: Current::new(),
            callers: Current::new(),
            organizations: Current::new(),
            agents: Current::new(),
            versions: Current::new(),
            shelves: Current(Cache::new(DOCUMENTS), Counter::Library),
            webhooks: Current::new(),
            integrations: Current::new(),
            model_keys: Current::new(),
            conversations: Current::new(),
            last_uses: Cache::new(CAPACITY),
            documents: Cache::new(DOCUMENTS),
        }
    }
}

/// Values that hold until one of the store's counters moves.
pub(crate) struct Current<K, V>(Cache<K, (u64, V)>, Counter);

impl<K: Eq + std::hash::Hash + Clone, V: Clone> Current<K, V> {
    fn new() -> Self {
        Self(Cache::new(CAPACITY), Counter::Rights)
    }

    /// `epoch` is the counter as it was before the value was read or written.
    pub fn insert(&self, key: K, epoch: u64, value: V) {
        self.0.insert(key, (epoch, value));
    }

    pub fn clear(&self) {
        self.0.clear();
    }

    /// `load` is only made on a miss, and boxed, which keeps its state out of every caller's future.
    pub async fn get<F: Future<Output = Result<V>>>(
        &self,
        store: &Store,
        key: &K,
        load: impl FnOnce() -> F,
    ) -> Result<V> {
        let epoch = *store.counter(self.1).borrow();
        if let Some((_, value)) = self.0.get(key).filter(|(cached_at, _)| *cached_at == epoch) {
            return Ok(value);
        }
        let value = Box::pin(load()).await?;
        self.insert(key.clone(), epoch, value.clone());
        Ok(value)
    }
}
