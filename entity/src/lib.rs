//! The tables. Ids are text with a prefix that tells their kind, and sort by age.
//! A column whose comment names a type holds that type as JSON.

mod agents;
mod evidence;
mod kinds;
mod knowledge;
mod people;
mod runs;
mod salesforce;
mod scalars;
mod tools;
mod wakeups;

pub use agents::*;
pub use evidence::*;
pub use kinds::*;
pub use knowledge::*;
pub use people::*;
pub use runs::*;
pub use salesforce::*;
pub use scalars::{Money, Time};
pub use tools::*;
pub use wakeups::*;

/// Declares the module that sea-orm needs for one table.
macro_rules! table {
    ($(#[$doc:meta])* $module:ident $name:literal { $($fields:tt)* }) => {
        $(#[$doc])*
        pub mod $module {
            use sea_orm::entity::prelude::*;
            #[allow(unused_imports)]
            use crate::{Money, Time, kinds::*};

            #[derive(Clone, Debug, PartialEq, DeriveEntityModel)]
            #[sea_orm(table_name = $name)]
            pub struct Model { $($fields)* }

            #[derive(Clone, Copy, Debug, EnumIter, DeriveRelation)]
            pub enum Relation {}

            impl ActiveModelBehavior for ActiveModel {}
        }
    };
}
use table;
