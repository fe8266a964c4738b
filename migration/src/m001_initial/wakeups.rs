use sea_orm_migration::schema::*;

use crate::shape::{Shape, index};

pub(super) fn shapes() -> Vec<Shape> {
    vec![
        Shape {
            name: "alarm",
            columns: vec![
                text("id"),
                text("agent_id"),
                text_null("conversation_id"),
                text("principal"),
                text("purpose"),
                text("timing"),
                boolean("is_schedule"),
                integer_null("runs_left"),
                big_integer("next_at"),
                big_integer("created_at"),
            ],
            key: &["id"],
            parents: &[("agent_id", "agent"), ("conversation_id", "conversation")],
            indexes: vec![index("next_at"), index("agent_id, id"), index("conversation_id")],
        },
        Shape {
            name: "trigger",
            columns: vec![
                text("id"),
                text("agent_id"),
                text("principal"),
                text("settings"),
                text_null("key_hash"),
                text_null("sealed"),
                text("recent"),
                big_integer_null("revoked_at"),
                big_integer("created_at"),
            ],
            key: &["id"],
            parents: &[("agent_id", "agent")],
            indexes: vec![index("agent_id, id")],
        },
        Shape {
            name: "webhook",
            columns: vec![
                text("id"),
                text("organization_id"),
                text_null("agent_id"),
                text("url"),
                text("events"),
                text("sealed"),
                text_null("last_error"),
                big_integer("created_at"),
            ],
            key: &["id"],
            parents: &[("organization_id", "organization"), ("agent_id", "agent")],
            indexes: vec![index("organization_id"), index("agent_id")],
        },
        Shape {
            name: "job",
            columns: vec![text("id"), text("task"), big_integer("due_at"), integer("attempts")],
            key: &["id"],
            parents: &[],
            indexes: vec![index("due_at")],
        },
        Shape {
            name: "setting",
            columns: vec![text("name"), big_integer("number"), text("value")],
            key: &["name"],
            parents: &[],
            indexes: vec![],
        },
    ]
}
