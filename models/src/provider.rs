//! The model providers, and how each one is reached.

use genai::adapter::AdapterKind;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString, strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Provider {
    Anthropic,
    Openai,
    Gemini,
    Cohere,
    Xai,
    Huggingface,
    Ollama,
    OpenaiCompatible,
    #[serde(skip)]
    Offline,
}

impl Provider {
    /// The variables that this provider's own tools read a key from.
    pub(crate) fn key_variables(self) -> &'static [&'static str] {
        match self {
            Self::Anthropic => &["ANTHROPIC_API_KEY"],
            Self::Openai => &["OPENAI_API_KEY"],
            Self::Gemini => &["GEMINI_API_KEY"],
            Self::Cohere => &["COHERE_API_KEY", "CO_API_KEY"],
            Self::Xai => &["XAI_API_KEY"],
            Self::Huggingface => &["HF_TOKEN"],
            Self::Ollama | Self::OpenaiCompatible | Self::Offline => &[],
        }
    }

    pub(crate) fn default_url(self) -> Option<&'static str> {
        match self {
            Self::Anthropic => Some("https://api.anthropic.com/v1"),
            Self::Openai => Some("https://api.openai.com/v1"),
            Self::Gemini => Some("https://generativelanguage.googleapis.com/v1beta"),
            // genai's own Cohere adapter cannot call tools.
            Self::Cohere => Some("https://api.cohere.ai/compatibility/v1"),
            Self::Xai => Some("https://api.x.ai/v1"),
            Self::Huggingface => Some("https://router.huggingface.co/v1"),
            Self::Ollama => Some("http://localhost:11434/v1"),
            Self::OpenaiCompatible | Self::Offline => None,
        }
    }

    pub(crate) fn adapter(self) -> AdapterKind {
        match self {
            Self::Anthropic => AdapterKind::Anthropic,
            Self::Gemini => AdapterKind::Gemini,
            _ => AdapterKind::OpenAI,
        }
    }
}
