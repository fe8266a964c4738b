//! A short way to state a table.

use sea_orm_migration::prelude::*;
use sea_orm_migration::sea_orm::DbBackend;

pub struct Shape {
    pub name: &'static str,
    pub columns: Vec<ColumnDef>,
    pub key: &'static [&'static str],
    /// Each column that names a row of another table. Deleting that row deletes this one.
    pub parents: &'static [(&'static str, &'static str)],
    pub indexes: Vec<IndexShape>,
}

pub struct IndexShape {
    unique: bool,
    columns: &'static str,
    condition: Option<&'static str>,
}

pub fn index(columns: &'static str) -> IndexShape {
    IndexShape { unique: false, columns, condition: None }
}

pub fn unique(columns: &'static str) -> IndexShape {
    IndexShape { unique: true, ..index(columns) }
}

impl IndexShape {
    pub fn only(self, condition: &'static str) -> Self {
        Self { condition: Some(condition), ..self }
    }
}

impl Shape {
    pub async fn create(self, manager: &SchemaManager<'_>) -> Result<(), DbErr> {
        let name = self.name;
        let mut table = Table::create();
        let mut key = Index::create();
        table.table(name);
        for column in self.columns {
            table.col(column);
        }
        for column in self.key {
            key.col(*column);
        }
        table.primary_key(&mut key);
        for (column, parent) in self.parents {
            table.foreign_key(
                ForeignKey::create().from(name, *column).to(*parent, "id").on_delete(ForeignKeyAction::Cascade),
            );
        }
        // Otherwise SQLite keeps the key in a second tree, and each insert writes both.
        if manager.get_database_backend() == DbBackend::Sqlite
            && ["conversation", "run", "ledger", "touch"].contains(&name)
        {
            table.extra("WITHOUT ROWID");
        }
        manager.create_table(table).await?;
        for IndexShape { unique, columns, condition } in self.indexes {
            let unique = if unique { "UNIQUE " } else { "" };
            let condition = condition.map(|condition| format!(" WHERE {condition}")).unwrap_or_default();
            let sql = format!(
                r#"CREATE {unique}INDEX {name}_by_{} ON "{name}" ({columns}){condition}"#,
                columns.replace(", ", "_")
            );
            manager.get_connection().execute_unprepared(&sql).await?;
        }
        Ok(())
    }
}
