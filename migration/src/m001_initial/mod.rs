//! The first schema.

mod agents;
mod evidence;
mod knowledge;
mod runs;
mod salesforce;
mod tools;
mod wakeups;

use sea_orm_migration::prelude::*;

#[derive(DeriveMigrationName)]
pub struct Migration;

#[async_trait::async_trait]
impl MigrationTrait for Migration {
    fn use_transaction(&self) -> Option<bool> {
        Some(true)
    }

    async fn up(&self, manager: &SchemaManager) -> Result<(), DbErr> {
        // Each table comes after those that it refers to.
        let groups = [
            agents::shapes,
            knowledge::shapes,
            runs::shapes,
            salesforce::shapes,
            tools::shapes,
            wakeups::shapes,
            evidence::shapes,
        ];
        for shape in groups.into_iter().flat_map(|shapes| shapes()) {
            shape.create(manager).await?;
        }
        let counters = "INSERT INTO setting (name, number, value) VALUES ('rights', 0, ''), ('library', 0, '')";
        manager.get_connection().execute_unprepared(counters).await.map(drop)
    }
}
