//! Settings and their patch, declared once. In a patch, omitted keeps, null clears and a value sets.

use async_graphql::MaybeUndefined;

use crate::error::Faults;

/// `required` fields cannot be cleared, `optional` ones clear to null, and `lists` clear to empty.
/// `kept` fields are stored beside them, and have no place in the patch or in the schema.
macro_rules! patchable {
    (
        $(#[doc = $doc:literal])* $name:ident as $graphql:literal,
        $(#[doc = $patch_doc:literal])* $patch:ident,
        required { $($(#[doc = $a_doc:literal])* $a:ident: $a_type:ty = $default:expr,)* }
        optional { $($(#[doc = $b_doc:literal])* $b:ident: $b_type:ty,)* }
        lists { $($(#[doc = $c_doc:literal])* $c:ident: $c_type:ty,)* }
        $(kept { $($d:ident: $d_type:ty,)* })?
    ) => {
        $(#[doc = $doc])*
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema, async_graphql::SimpleObject)]
        #[serde(rename_all = "camelCase", default, deny_unknown_fields)]
        #[graphql(name = $graphql)]
        pub struct $name {
            $($(#[doc = $a_doc])* pub $a: $a_type,)*
            $($(#[doc = $b_doc])* pub $b: Option<$b_type>,)*
            $($(#[doc = $c_doc])* pub $c: Vec<$c_type>,)*
            $($(#[graphql(skip)] #[schemars(skip)] #[serde(skip_serializing_if = "Vec::is_empty")] pub $d: Vec<$d_type>,)*)?
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($a: $default,)* $($b: None,)* $($c: Vec::new(),)* $($($d: Vec::new(),)*)? }
            }
        }

        $(#[doc = $patch_doc])*
        #[derive(Clone, Default, async_graphql::InputObject)]
        pub struct $patch {
            $($(#[doc = $a_doc])* pub $a: async_graphql::MaybeUndefined<$a_type>,)*
            $($(#[doc = $b_doc])* pub $b: async_graphql::MaybeUndefined<$b_type>,)*
            $($(#[doc = $c_doc])* pub $c: async_graphql::MaybeUndefined<Vec<$c_type>>,)*
        }

        impl $patch {
            pub(crate) fn apply(self, target: &mut $name, faults: &mut $crate::error::Faults) {
                $($crate::patch::set(faults, stringify!($a), self.$a, &mut target.$a);)*
                $(self.$b.update_to(&mut target.$b);)*
                $(if !self.$c.is_undefined() { target.$c = self.$c.take().unwrap_or_default(); })*
            }
        }
    };
}
pub(crate) use patchable;

/// Sets a field that cannot be null. `field` is its name in Rust.
pub(crate) fn set<T>(faults: &mut Faults, field: &str, given: MaybeUndefined<T>, target: &mut T) {
    match given {
        MaybeUndefined::Value(value) => *target = value,
        MaybeUndefined::Null => faults.require(false, &heck::AsLowerCamelCase(field).to_string(), "It cannot be null."),
        MaybeUndefined::Undefined => {}
    }
}

/// Declares enumerations that are the same in GraphQL, in storage and in an export.
macro_rules! choices {
    ($($(#[doc = $doc:literal])* $name:ident { $($(#[$note:meta])* $variant:ident,)* })*) => {$(
        $(#[doc = $doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, strum::VariantArray)]
        #[derive(async_graphql::Enum, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "SCREAMING_SNAKE_CASE")]
        #[allow(clippy::enum_variant_names, reason = "callers see a value without its type's name")]
        pub enum $name { $($(#[$note])* $variant,)* }
    )*};
}
pub(crate) use choices;
