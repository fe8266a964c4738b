//! Files that people attach to a message. Text that is short enough is kept with the message too.

use ambit_entity::{ConversationFileKind, conversation_file};
use ambit_knowledge::Format;
use serde::{Deserialize, Serialize};

use super::files::new_file;
use crate::document::{Document, Tool};
use crate::{FaultCode, Result, Service};

const MOST_ATTACHMENTS: usize = 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attachment {
    pub name: String,
    pub sha256: String,
    /// Absent for a picture, and for a file that a tool must read.
    pub text: Option<String>,
}

impl Service {
    /// Call it under `Blobs::keep`.
    pub(super) async fn read_attachments(
        &self,
        conversation_id: &str,
        document: &Document,
        files: Vec<(String, std::fs::File)>,
    ) -> Result<(Vec<Attachment>, Vec<conversation_file::Model>)> {
        FaultCode::LimitReached.unless(
            files.len() <= MOST_ATTACHMENTS,
            "attachments",
            format!("A message has at most {MOST_ATTACHMENTS} files."),
        )?;
        let (mut attachments, mut rows, most) = (Vec::new(), Vec::new(), self.limits.message_chars);
        let (has_reader, mut left) = (document.has(Tool::Code) || document.has(Tool::KnowledgeBase), most);
        for (at, (name, bytes)) in files.into_iter().enumerate() {
            let (field, blob) = (format!("attachments.{at}"), self.store_blob(&name, bytes).await?);
            let (format, mut text) = (Format::of(&blob.name), None);
            match self.read_text(format, &self.blobs.path(&blob.key).await?).await? {
                Ok(passages) => {
                    let mut count = 0;
                    let fitting = passages
                        .map(|passage| passage.text)
                        .take_while(|text| (count += text.chars().count(), count <= left).1);
                    text = Some(fitting.collect::<Vec<_>>().join("\n\n")).filter(|_| count <= left);
                    FaultCode::LimitReached.unless(
                        text.is_some() || has_reader,
                        &field,
                        format!("A message's files have at most {most} characters of text."),
                    )?;
                    left = left.checked_sub(count).unwrap_or(left);
                }
                Err(_) if format == Format::Image || document.has(Tool::Code) => {}
                Err(why) => return Err(FaultCode::Invalid.at(&field, format!("{}: {}", blob.name, why.reason()))),
            }
            rows.push(conversation_file::Model {
                size: blob.size,
                blob: Some(blob.key),
                ..new_file(conversation_id, ConversationFileKind::Attachment, blob.name.clone())
            });
            attachments.push(Attachment { name: blob.name, sha256: blob.sha256, text });
        }
        Ok((attachments, rows))
    }
}
