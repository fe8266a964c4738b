use sea_orm_migration::schema::*;

use crate::shape::{Shape, index, unique};

pub(super) fn shapes() -> Vec<Shape> {
    vec![
        Shape {
            name: "account",
            columns: vec![
                text("id"),
                text("organization_id"),
                text("slug"),
                text("flow"),
                text("login_url"),
                text("client_id"),
                text_null("username"),
                boolean("per_person"),
                text("sealed"),
                text("settings"),
                text_null("salesforce_org_id"),
                big_integer("created_at"),
            ],
            key: &["id"],
            parents: &[("organization_id", "organization")],
            indexes: vec![unique("organization_id, slug")],
        },
        Shape {
            name: "sign_in",
            columns: vec![
                text("account_id"),
                text("user_id"),
                text("status"),
                text_null("reason"),
                text_null("sealed"),
                big_integer_null("refreshing_since"),
            ],
            key: &["account_id", "user_id"],
            parents: &[("account_id", "account")],
            indexes: vec![],
        },
        Shape {
            name: "integration",
            columns: vec![text("agent_id"), text("environment"), text("account_id")],
            key: &["agent_id", "environment"],
            parents: &[("agent_id", "agent"), ("account_id", "account")],
            indexes: vec![index("account_id")],
        },
        Shape {
            name: "journal",
            columns: vec![
                text("id"),
                text("run_id"),
                text("conversation_id"),
                text("account_id"),
                text("user_id"),
                text("edits"),
                text_null("outcomes"),
                text("undone"),
                big_integer("created_at"),
            ],
            key: &["id"],
            parents: &[("run_id", "run")],
            indexes: vec![index("run_id"), index("conversation_id")],
        },
    ]
}
