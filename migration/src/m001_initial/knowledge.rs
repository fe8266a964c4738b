use sea_orm_migration::schema::*;

use crate::shape::{Shape, index, unique};

pub(super) fn shapes() -> Vec<Shape> {
    vec![
        Shape {
            name: "content",
            columns: vec![
                text("id"),
                text("organization_id"),
                text("sha256"),
                text("format"),
                big_integer("size"),
                text("status"),
                text_null("reason"),
                text("blob"),
                integer("passages"),
                integer("embedded"),
                text("embedded_by"),
                big_integer("claimed_until"),
            ],
            key: &["id"],
            parents: &[("organization_id", "organization")],
            indexes: vec![unique("sha256, organization_id, format"), index("status")],
        },
        Shape {
            name: "file",
            columns: vec![text("id"), text("agent_id"), text("content_id"), text("name"), big_integer("created_at")],
            key: &["id"],
            parents: &[("agent_id", "agent"), ("content_id", "content")],
            indexes: vec![index("agent_id"), index("content_id")],
        },
        Shape {
            name: "passage",
            columns: vec![
                text("content_id"),
                integer("ordinal"),
                integer_null("page"),
                text_null("heading"),
                text("text"),
            ],
            key: &["content_id", "ordinal"],
            parents: &[("content_id", "content")],
            indexes: vec![],
        },
        Shape {
            name: "holding",
            columns: vec![
                text("version_id"),
                text("file_id"),
                integer("added_in"),
                integer("removed_in"),
                text("agent_id"),
                text("name"),
                boolean("searchable"),
            ],
            key: &["version_id", "file_id", "added_in"],
            parents: &[("agent_id", "agent")],
            indexes: vec![index("version_id, removed_in, name"), index("file_id"), index("agent_id")],
        },
        Shape {
            name: "embedding",
            columns: vec![text("content_id"), integer("first"), integer("count"), blob("vectors")],
            key: &["content_id", "first"],
            parents: &[("content_id", "content")],
            indexes: vec![],
        },
    ]
}
