//! How much one credential and one organization may ask of a server. Each server counts for itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use quick_cache::sync::Cache;

use crate::access::Caller;
use crate::{Error, Result, Service};

const REMEMBERED: usize = 100_000;
pub(crate) const WHOSE: [&str; 2] = ["This credential", "This organization"];

pub(crate) struct Throttle {
    rates: Cache<String, Arc<DefaultDirectRateLimiter>>,
    subscriptions: Mutex<HashMap<String, usize>>,
}

/// Counts as a subscription until it is dropped.
pub(crate) struct Seat(Service, [String; 2]);

impl Default for Throttle {
    fn default() -> Self {
        Self { rates: Cache::new(REMEMBERED), subscriptions: Mutex::default() }
    }
}

impl Throttle {
    /// Counts one more under `key`. The error is how long to wait.
    pub fn admit(&self, key: &str, quota: Quota) -> std::result::Result<(), Duration> {
        let limiter = self.rates.get_or_insert_with(key, || Ok::<_, Duration>(Arc::new(RateLimiter::direct(quota))))?;
        limiter.check().map_err(|not_yet| not_yet.wait_time_from(limiter.clock().now()))
    }
}

impl Service {
    pub fn count_request(&self, caller: &Caller) -> Result<()> {
        for ((key, most), whose) in
            [caller.source.id(), &caller.organization_id].into_iter().zip(self.limits.requests_per_second).zip(WHOSE)
        {
            let quota = Quota::per_second(most.try_into().unwrap_or(std::num::NonZeroU32::MIN));
            let refusal = |wait: Duration| {
                Error::Overloaded(format!("{whose} may make {most} requests a second."), wait.as_secs() + 1)
            };
            self.throttle.admit(key, quota).map_err(refusal)?;
        }
        Ok(())
    }

    pub(crate) fn take_seat(&self, caller: &Caller) -> Result<Seat> {
        let (keys, mut taken) =
            ([caller.source.id(), &caller.organization_id].map(str::to_owned), self.throttle.subscriptions.lock());
        for ((key, most), whose) in keys.iter().zip(self.limits.subscriptions).zip(WHOSE) {
            if taken.get(key).copied().unwrap_or(0) >= most {
                return Err(Error::Overloaded(format!("{whose} may have {most} subscriptions open."), 5));
            }
        }
        keys.iter().for_each(|key| *taken.entry(key.clone()).or_default() += 1);
        Ok(Seat(self.clone(), keys))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = self.0.throttle.subscriptions.lock();
        for key in &self.1 {
            match taken.get_mut(key) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(taken.remove(key)),
            }
        }
    }
}
