//! The only path to a model: reserve the worst case, call, then settle.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ambit_entity::{Money, Time, run};
use ambit_models::{Failure, Model, Request, Usage};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};
use serde::{Deserialize, Serialize};

use super::{Lease, Purpose, Standing, Step};
use crate::spend::{Charge, Fit};
use crate::{Result, new_id, to_json};
use tracing::field::Empty;

/// No token is this long, so a stream past it is a provider that ignores the output cap.
const BYTES_PER_TOKEN: usize = 64;
const MOST_CALLS_PER_STEP: usize = 128;

/// A call that is out. It is on the run's row, so that whoever takes over can charge it.
#[derive(Serialize, Deserialize)]
pub(super) struct Attempt {
    pub purpose: Purpose,
    pub model: String,
    day: String,
}

impl Attempt {
    pub fn charge(&self, cost: Money, usage: Usage) -> Charge {
        Charge { day: self.day.clone(), model: self.model.clone(), cost, usage, calls: 1 }
    }
}

/// Rewrites a reply as it streams. What it has given out is never taken back.
pub trait TextFilter: Send {
    fn push(&mut self, piece: &str, out: &mut String);
    fn finish(&mut self, out: &mut String);
}

pub enum Called {
    /// The step is the lease's last entry.
    Replied,
    Failed(Failure),
    OverLimit(String),
    Cancelled,
}

impl Lease {
    /// Makes one attempt. Its text is streamed to subscribers unless it is `held`.
    pub async fn call_model(
        &mut self,
        standing: &Standing,
        (model, request): (&Model, &Request),
        (purpose, held): (Purpose, bool),
        filter: &mut dyn TextFilter,
    ) -> Result<Called> {
        let attempt = Attempt { purpose, model: model.id.clone(), day: Time::now().day() };
        let worst = model
            .prices
            .map(|prices| Money(prices.worst_case(request.input_bound(), request.max_output_tokens.into())));
        if let Some(refusal) = self.reserve(standing, &attempt, worst).await? {
            return Ok(refusal);
        }
        let (service, live, started) = (self.service(), &self.live, Instant::now());
        let (mut text, mut received, has_begun) = (String::new(), 0, AtomicBool::new(false));
        let publish = |text: &str| {
            let mut state = live.state.lock();
            if !held && text.len() > state.draft.len() {
                let from = state.draft.len();
                state.draft.push_str(&text[from..]);
                drop(state);
                service.hub.note_text(&live.signal, from == 0);
            }
        };
        let most_bytes = (request.max_output_tokens as usize).saturating_mul(BYTES_PER_TOKEN).max(1 << 20);
        let mut on_text = |piece: &str| {
            has_begun.store(true, Ordering::Relaxed);
            received += piece.len();
            if received <= most_bytes {
                filter.push(piece, &mut text);
                publish(&text);
            }
        };
        let deadlines = async {
            let (first, whole) = (service.limits.first_token_seconds, service.limits.model_call_seconds);
            tokio::time::sleep(Duration::from_secs(first.min(whole))).await;
            if !has_begun.load(Ordering::Relaxed) {
                return format!("the model did not begin within {} seconds", first.min(whole));
            }
            tokio::time::sleep(Duration::from_secs(whole.saturating_sub(first))).await;
            format!("the model did not finish within {whole} seconds")
        };
        let span = tracing::info_span!(
            target: "ambit_trace", "chat", otel.name = format!("chat {}", model.name), otel.kind = "client", gen_ai.operation.name = "chat",
            gen_ai.provider.name = %model.provider, gen_ai.request.model = model.name, gen_ai.request.max_tokens = i64::from(request.max_output_tokens),
            gen_ai.usage.input_tokens = Empty, gen_ai.usage.output_tokens = Empty, error.r#type = Empty,
        );
        let result = tokio::select! {
            biased;
            result = service.models.call(model, request, &mut on_text) => result,
            () = self.slot.cancel.cancelled() => Err(Failure::CutOff("the run was cancelled".into())),
            message = deadlines => Err(Failure::CutOff(message)),
        };

        let mut step = Step { millis: started.elapsed().as_millis() as u64, held, ..Step::default() };
        let usage = result.as_ref().ok().and_then(|reply| reply.usage);
        match (usage, &result) {
            (Some(usage), _) => {
                (step.usage, step.cost) = (usage, Money(model.prices.map_or(0, |prices| prices.cost(usage))))
            }
            (None, Err(Failure::Refused { .. })) => {}
            (None, _) => (step.cost, step.estimated) = (self.run.reserved, true),
        }
        span.record("gen_ai.usage.input_tokens", step.usage.input as i64)
            .record("gen_ai.usage.output_tokens", step.usage.output as i64);
        let outcome = if result.is_ok() { "ok" } else { "failed" };
        span.record("error.type", result.is_err().then_some(outcome));
        metrics::histogram!("ambit_model_call_seconds", "model" => model.id.clone(), "outcome" => outcome)
            .record(started.elapsed());
        metrics::counter!("ambit_spend_nanodollars_total").increment(step.cost.0.unsigned_abs());
        let called = match result {
            Ok(reply) => {
                filter.finish(&mut text);
                let calls = reply.calls.into_iter().take(MOST_CALLS_PER_STEP).map(|call| (new_id("call"), call));
                (step.text, step.calls, step.opaque) = (text, calls.collect(), reply.opaque);
                step.truncated = reply.truncated || received > most_bytes;
                Called::Replied
            }
            Err(failure) => {
                step.error = Some(failure.to_string());
                if self.slot.cancel.is_cancelled() { Called::Cancelled } else { Called::Failed(failure) }
            }
        };
        self.settle(&attempt, step);
        Ok(called)
    }

    /// What the whole conversation has cost, and how many steps it has taken.
    pub async fn conversation_totals(&mut self) -> Result<(Money, i64)> {
        if self.run.earlier_cost.is_none() && self.run.position > 1 {
            let (cost, steps) = Box::pin(self.earlier_totals()).await?;
            (self.run.earlier_cost, self.run.earlier_steps) = (Some(cost), Some(steps));
        }
        let (cost, steps) = (self.run.earlier_cost.unwrap_or_default(), self.run.earlier_steps.unwrap_or(0));
        Ok((Money(cost.0.saturating_add(self.run.cost.0)), steps + i64::from(self.run.steps)))
    }

    async fn earlier_totals(&self) -> Result<(Money, i64)> {
        use run::Column::{ConversationId, Cost, EarlierCost, EarlierSteps, Position, Steps};
        let db = &self.service().store.db;
        let earlier = run::Entity::find()
            .select_only()
            .filter(ConversationId.eq(&self.run.conversation_id))
            .filter(Position.lt(self.run.position));
        let known = earlier.clone().columns([Position, EarlierCost, EarlierSteps]).filter(EarlierCost.is_not_null());
        let (from, cost, steps): (i32, i64, i64) =
            known.order_by_desc(Position).into_tuple().one(db).await?.unwrap_or_default();
        let sums = [Cost, Steps].map(|column| sea_orm::ExprTrait::cast_as(column.sum(), "bigint"));
        let since = earlier.exprs(sums).filter(Position.gte(from)).into_tuple::<(Option<i64>, Option<i64>)>();
        let (more_cost, more_steps) = since.one(db).await?.unwrap_or_default();
        Ok((Money(cost.saturating_add(more_cost.unwrap_or(0))), steps + more_steps.unwrap_or(0)))
    }

    /// What is left of the conversation's own limit, and of an asker's.
    pub async fn allowance(&mut self, standing: &Standing) -> Result<Option<Money>> {
        let own = standing
            .document
            .conversation_limit_usd
            .map(|dollars| Money((dollars * Money::DOLLAR as f64).round() as i64));
        let asked = self.conversation.context.consultation.as_ref().and_then(|asked| asked.allowance);
        let Some(most) = own.into_iter().chain(asked).min() else { return Ok(None) };
        Ok(Some(Money(most.0 - self.conversation_totals().await?.0.0)))
    }

    /// Commits the reservation with all that is waiting. Gives why the call may not be made, if it may not.
    async fn reserve(
        &mut self,
        standing: &Standing,
        attempt: &Attempt,
        worst: Option<Money>,
    ) -> Result<Option<Called>> {
        let allowance = self.allowance(standing).await?;
        loop {
            let limits = self.service().limits_on((&self.run).into()).await?;
            if worst.is_none() && (allowance.is_some() || !limits.is_empty()) {
                return Ok(Some(Called::OverLimit(format!(
                    "A spending limit applies, and the model {} has no price.",
                    attempt.model
                ))));
            }
            let worst = worst.unwrap_or_default();
            if allowance.is_some_and(|left| worst > left) {
                return Ok(Some(Called::OverLimit(
                    "The conversation's limit leaves no room for another model call.".into(),
                )));
            }
            (self.run.reserved, self.run.attempt) = (worst, Some(to_json(attempt)?));
            let tx = self.write().await?;
            let fit = if limits.is_empty() { Fit::Yes } else { Box::pin(tx.fit(&limits, worst, &attempt.day)).await? };
            if let Fit::Yes = fit {
                return self.commit(tx).await.map(|()| None);
            }
            drop(tx);
            (self.run.reserved, self.run.attempt) = (Money(0), None);
            if let Fit::Never(why) = fit {
                return Ok(Some(Called::OverLimit(why)));
            }
            // Our own last call must settle, or two runs could wait for each other.
            Box::pin(self.flush()).await?;
            let pause = Duration::from_millis(rand::random_range(50..300));
            if tokio::time::timeout(pause, self.slot.cancel.cancelled()).await.is_ok() {
                return Ok(Some(Called::Cancelled));
            }
        }
    }
}
