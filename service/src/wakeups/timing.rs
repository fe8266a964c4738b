//! When a schedule runs.

use ambit_entity::Time;
use async_graphql::{InputObject, SimpleObject};
use chrono_tz::Tz;
use croner::Cron;
use serde::{Deserialize, Serialize};

use crate::error::Faults;

const LEAST_GAP_SECONDS: i64 = 300;
const YEAR_SECONDS: i64 = 366 * 86_400;

/// When a schedule runs: once `at`, or again and again by `cron` or `everyMinutes`.
#[derive(Clone, Default, Serialize, Deserialize, SimpleObject, InputObject)]
#[graphql(input_name = "TimingInput")]
pub struct Timing {
    /// The only run, or with `everyMinutes` the first.
    pub at: Option<Time>,
    /// Five fields, such as `0 9 * * MON-FRI`.
    pub cron: Option<String>,
    /// For `cron`, such as `Europe/Berlin`. Omitted: UTC.
    pub time_zone: Option<String>,
    /// At least 5.
    pub every_minutes: Option<i32>,
    /// It ends after this many runs. One that repeats needs this or `endsAt`.
    pub runs: Option<i32>,
    /// It ends at this time, which is at most a year away, and a year away if omitted.
    pub ends_at: Option<Time>,
}

impl Timing {
    /// Fills in its end, and gives its first run.
    pub(super) fn start(&mut self, now: Time, mut faults: Faults) -> crate::Result<Time> {
        let (repeats, latest) = (self.cron.is_some() || self.every_minutes.is_some(), now.plus_seconds(YEAR_SECONDS));
        faults.require(
            self.cron.is_some() != (self.at.is_some() || self.every_minutes.is_some()),
            "",
            "Give `cron`, or else `at`, `everyMinutes` or both.",
        );
        faults.require(
            !repeats || self.runs.is_some() || self.ends_at.is_some(),
            "runs",
            "A schedule that repeats needs `runs` or `endsAt`.",
        );
        faults.range("everyMinutes", self.every_minutes, 5, 527_040);
        faults.range("runs", self.runs, 1, 200_000);
        for (field, at) in [("at", self.at), ("endsAt", self.ends_at)] {
            faults.require(at.is_none_or(|at| now < at && at <= latest), field, "It must be in the next year.");
        }
        faults.require(self.zone().is_some(), "timeZone", "Give a zone such as `Europe/Berlin`.");
        faults.require(
            self.cron.is_none() || self.pattern().is_some(),
            "cron",
            "Give five fields: minute, hour, day, month and weekday.",
        );
        self.ends_at.get_or_insert(latest);
        // A day of runs shows every gap that its minutes and hours can make.
        let runs: Vec<Time> = std::iter::successors(self.by_cron(now), |last| self.by_cron(*last)).take(300).collect();
        let is_spaced = runs.windows(2).all(|pair| pair[0].plus_seconds(LEAST_GAP_SECONDS) <= pair[1]);
        faults.require(is_spaced, "cron", "A schedule runs at most every 5 minutes.");
        let first = self.at.filter(|at| Some(*at) <= self.ends_at).or_else(|| self.after(now, now));
        faults.finish()?;
        first.ok_or_else(|| crate::FaultCode::Invalid.because("This schedule would never run."))
    }

    /// The run that follows the one that was due at `due`. Those that were missed until `now` are left out.
    pub(super) fn after(&self, due: Time, now: Time) -> Option<Time> {
        let next = match self.every_minutes.map(|minutes| i64::from(minutes.max(1)) * 60_000) {
            Some(gap) => Time(due.0 + ((now.0 - due.0).max(0) / gap + 1) * gap),
            None => self.by_cron(now.max(due))?,
        };
        self.ends_at.is_none_or(|end| next <= end).then_some(next)
    }

    fn by_cron(&self, after: Time) -> Option<Time> {
        let after = Time(after.0 / 1000 * 1000).utc().with_timezone(&self.zone()?);
        Some(Time(self.pattern()?.find_next_occurrence(&after, false).ok()?.timestamp_millis()))
    }

    fn zone(&self) -> Option<Tz> {
        self.time_zone.as_deref().unwrap_or("UTC").trim().parse().ok()
    }

    fn pattern(&self) -> Option<Cron> {
        self.cron.as_ref().filter(|cron| cron.len() <= 200 && cron.split_whitespace().count() == 5)?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Time {
        Time(chrono::DateTime::parse_from_rfc3339(text).unwrap().timestamp_millis())
    }

    fn runs(cron: &str, from: &str) -> Vec<String> {
        let timing =
            Timing { cron: Some(cron.into()), time_zone: Some("America/New_York".into()), ..Timing::default() };
        let times =
            std::iter::successors(timing.after(at(from), at(from)), |due| timing.after(*due, Time(due.0 + 700)));
        times.take(3).map(|time| time.utc().format("%d %H:%M").to_string()).collect()
    }

    #[test]
    fn a_daily_time_runs_once_on_the_days_that_clocks_change() {
        assert_eq!(runs("0 9 * * *", "2027-03-13T00:00:00Z"), ["13 14:00", "14 13:00", "15 13:00"]);
        // 02:30 does not exist on the 14th, and 01:30 comes twice on the 7th.
        assert_eq!(runs("30 2 * * *", "2027-03-13T00:00:00Z"), ["13 07:30", "14 07:00", "15 06:30"]);
        assert_eq!(runs("30 1 * * *", "2027-11-06T00:00:00Z"), ["06 05:30", "07 05:30", "08 06:30"]);
    }

    #[test]
    fn the_next_run_is_always_ahead_and_keeps_its_beat() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..2000 {
            let (minutes, due) = (random.i32(5..3000), Time(random.i64(1 << 40..1 << 41)));
            let now = Time(due.0 + random.i64(0..400_000_000));
            let next = Timing { every_minutes: Some(minutes), ..Timing::default() }.after(due, now).unwrap();
            let gap = i64::from(minutes) * 60_000;
            assert!(now < next && next.0 - now.0 <= gap && (next.0 - due.0) % gap == 0);
        }
    }
}
