//! Work that is stored with the change that caused it, and tried until it is done. It may be done twice.

use std::sync::Arc;
use std::time::Duration;

use ambit_entity::{Time, job};
use sea_orm::sea_query::{Expr, LockBehavior, LockType};
use sea_orm::{ColumnTrait, EntityTrait, QueryFilter, QueryOrder, QuerySelect};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use crate::store::Tx;
use crate::{Result, Service, from_json, to_json};

const AT_ONCE: usize = 128;
const POLL_EVERY: Duration = Duration::from_secs(1);
const CLAIM_SECONDS: i64 = 12;
const RENEW_EVERY: Duration = Duration::from_secs(4);
/// The waits after each failure, which come to more than a day.
const RETRY_SECONDS: [i64; 10] = [1, 5, 30, 300, 1800, 7200, 18_000, 36_000, 36_000, 36_000];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Task {
    Deliver { webhook_id: String, body: String },
    CallBack { run_id: String },
    Evaluate { evaluation_id: String },
}

impl Service {
    pub(crate) async fn add_job(&self, tx: &mut Tx, id: String, task: &Task, due_at: Time) -> Result<()> {
        let service = self.clone();
        tx.after_commit(move || service.jobs.notify_one());
        tx.insert_once([job::Model { id, task: to_json(task)?, due_at, attempts: 0 }]).await
    }

    pub(crate) async fn keep_running_jobs(self) {
        let places = Arc::new(Semaphore::new(AT_ONCE));
        loop {
            let claimed = self
                .claim_jobs(places.available_permits())
                .await
                .inspect_err(|error| tracing::error!("cannot take jobs: {error}"));
            for job in claimed.unwrap_or_default() {
                let (service, place) = (self.clone(), places.clone().try_acquire_owned());
                tokio::spawn(async move {
                    if let Err(error) = service.run_job(&job).await {
                        tracing::error!("the job {} stopped, and will be taken up again: {error}", job.id);
                    }
                    drop(place);
                    service.jobs.notify_one();
                });
            }
            let _ = tokio::time::timeout(POLL_EVERY, self.jobs.notified()).await;
        }
    }

    async fn claim_jobs(&self, room: usize) -> Result<Vec<job::Model>> {
        let due = job::Entity::find().filter(job::Column::DueAt.lte(Time::now())).order_by_asc(job::Column::DueAt);
        if room == 0 || due.clone().one(&self.store.db).await?.is_none() {
            return Ok(Vec::new());
        }
        let tx = self.store.begin().await?;
        let jobs = due
            .limit(room as u64)
            .lock_with_behavior(LockType::NoKeyUpdate, LockBehavior::SkipLocked)
            .all(&*tx)
            .await?;
        postpone(CLAIM_SECONDS).filter(job::Column::Id.is_in(jobs.iter().map(|job| &job.id))).exec(&*tx).await?;
        tx.commit().await.map(|()| jobs)
    }

    async fn run_job(&self, job: &job::Model) -> Result<()> {
        let work = async {
            self.store.catch_up().await?;
            match from_json(&job.task)? {
                Task::Deliver { webhook_id, body } => self.deliver(&webhook_id, &job.id, body).await,
                Task::CallBack { run_id } => self.call_back(&run_id).await,
                Task::Evaluate { evaluation_id } => self.evaluate(&evaluation_id).await,
            }
        };
        let keep_claim = async {
            loop {
                tokio::time::sleep(RENEW_EVERY).await;
                let _ = self.change_job(postpone(CLAIM_SECONDS), &job.id).await;
            }
        };
        let result = tokio::select! { result = work => result, never = keep_claim => never };
        let wait = RETRY_SECONDS.get(job.attempts as usize);
        if let Some(error) = result.err().filter(|error| !error.is_not_found()) {
            tracing::warn!(
                "the job {} failed, and {}: {error}",
                job.id,
                if wait.is_some() { "will be tried again" } else { "is given up" }
            );
            if let Some(wait) = wait {
                return self
                    .change_job(postpone(*wait).col_expr(job::Column::Attempts, Expr::value(job.attempts + 1)), &job.id)
                    .await;
            }
        }
        self.drop_jobs(vec![job.id.clone()]).await
    }

    async fn change_job(&self, update: sea_orm::UpdateMany<job::Entity>, id: &str) -> Result<()> {
        let tx = self.store.begin().await?;
        update.filter(job::Column::Id.eq(id)).exec(&*tx).await?;
        tx.commit().await
    }

    pub(crate) async fn drop_jobs(&self, ids: Vec<String>) -> Result<()> {
        let tx = self.store.begin().await?;
        job::Entity::delete_many().filter(job::Column::Id.is_in(ids)).exec(&*tx).await?;
        tx.commit().await
    }
}

fn postpone(seconds: i64) -> sea_orm::UpdateMany<job::Entity> {
    job::Entity::update_many().col_expr(job::Column::DueAt, Expr::value(Time::now().plus_seconds(seconds)))
}
