use sea_orm_migration::schema::*;

use crate::shape::{Shape, index};

pub(super) fn shapes() -> Vec<Shape> {
    vec![
        Shape {
            name: "conversation_file",
            columns: vec![
                text("id"),
                text("conversation_id"),
                text("run_id"),
                text("kind"),
                text("name"),
                big_integer("size"),
                text_null("blob"),
                text_null("draft_text"),
                big_integer("created_at"),
            ],
            key: &["id"],
            parents: &[("conversation_id", "conversation")],
            indexes: vec![index("conversation_id, id")],
        },
        Shape {
            name: "secret",
            columns: vec![text("id"), text("agent_id"), text_null("conversation_id"), text("name"), text("sealed")],
            key: &["id"],
            parents: &[("agent_id", "agent"), ("conversation_id", "conversation")],
            indexes: vec![index("agent_id"), index("conversation_id")],
        },
        Shape {
            name: "service_link",
            columns: vec![
                text("id"),
                text("agent_id"),
                text("settings"),
                text("sealed"),
                text("status"),
                big_integer_null("refreshing_since"),
            ],
            key: &["id"],
            parents: &[("agent_id", "agent")],
            indexes: vec![index("agent_id")],
        },
    ]
}
