//! Embeddings from a sentence-transformers model of the BERT family, on the CPU.

use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use candle_core::{DType, Device, Module, Tensor};
use candle_nn::{Embedding, LayerNorm, Linear, VarBuilder, embedding, layer_norm, linear};
use serde::Deserialize;
use tokenizers::{Tokenizer, TruncationParams};

const MOST_TOKENS: usize = 384;

/// A direction, in a byte for each dimension.
#[derive(Clone, Debug, PartialEq)]
pub struct Vector {
    pub parts: Box<[i8]>,
    inverse_length: f32,
}

impl Vector {
    pub fn new(parts: Box<[i8]>) -> Self {
        let length = parts.iter().map(|part| f32::from(*part).powi(2)).sum::<f32>().sqrt();
        Self { parts, inverse_length: 1.0 / length.max(1.0) }
    }
}

pub fn quantize(parts: &[f32]) -> Vector {
    let largest = parts.iter().fold(f32::EPSILON, |largest, part| largest.max(part.abs()));
    Vector::new(parts.iter().map(|part| (part / largest * 127.0).round() as i8).collect())
}

/// The cosine.
pub(crate) fn similarity(a: &Vector, b: &Vector) -> f32 {
    let dot = |a: &[i8], b: &[i8]| a.iter().zip(b).map(|(a, b)| i32::from(*a) * i32::from(*b)).sum::<i32>();
    // Pieces of a fixed length compile to far quicker code.
    let ((x, x_rest), (y, y_rest)) = (a.parts.as_chunks::<32>(), b.parts.as_chunks::<32>());
    let product = x.iter().zip(y).map(|(a, b)| dot(a, b)).sum::<i32>() + dot(x_rest, y_rest);
    product as f32 * a.inverse_length * b.inverse_length
}

#[derive(Deserialize)]
struct Config {
    model_type: String,
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    max_position_embeddings: usize,
    type_vocab_size: usize,
    layer_norm_eps: f64,
}

struct Layer {
    query_key_value: [Linear; 3],
    attended: (Linear, LayerNorm),
    widen: Linear,
    narrow: (Linear, LayerNorm),
}

pub struct Encoder {
    tokenizer: Tokenizer,
    words: Embedding,
    /// Each position's embedding, with the first token type's added.
    positions: Tensor,
    norm: LayerNorm,
    layers: Vec<Layer>,
    heads: usize,
    /// Threads that yield to all others, for passages.
    background: rayon::ThreadPool,
}

impl Encoder {
    pub const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];

    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let [config, tokenizer, weights] =
            Self::FILES.map(|name| std::fs::read(folder.join(name)).with_context(|| format!("cannot read {name}")));
        let config: Config = serde_json::from_slice(&config?).context("config.json is not a BERT model's")?;
        ensure!(config.model_type == "bert", "the model's type is {}, not bert", config.model_type);
        let mut tokenizer = Tokenizer::from_bytes(tokenizer?).map_err(|error| anyhow!(error))?;
        let truncation =
            TruncationParams { max_length: MOST_TOKENS.min(config.max_position_embeddings), ..Default::default() };
        tokenizer.with_padding(None).with_truncation(Some(truncation)).map_err(|error| anyhow!(error))?;

        let weights = VarBuilder::from_buffered_safetensors(weights?, DType::F32, &Device::Cpu)?;
        let (width, wide, start) = (config.hidden_size, config.intermediate_size, weights.pp("embeddings"));
        let norm = |of: &VarBuilder| layer_norm(width, config.layer_norm_eps, of.pp("LayerNorm"));
        let layer = |at| {
            let of = weights.pp(format!("encoder.layer.{at}"));
            let projection = |name| linear(width, width, of.pp("attention.self").pp(name));
            let output = |from, of: VarBuilder| anyhow::Ok((linear(from, width, of.pp("dense"))?, norm(&of)?));
            anyhow::Ok(Layer {
                query_key_value: [projection("query")?, projection("key")?, projection("value")?],
                attended: output(width, of.pp("attention.output"))?,
                widen: linear(width, wide, of.pp("intermediate.dense"))?,
                narrow: output(wide, of.pp("output"))?,
            })
        };
        let first_type = start.get((config.type_vocab_size, width), "token_type_embeddings.weight")?.get(0)?;
        let positions = start.get((config.max_position_embeddings, width), "position_embeddings.weight")?;
        // Only Linux gives each thread a priority of its own.
        let lower_priority = |_| _ = cfg!(target_os = "linux").then(|| rustix::process::nice(19));
        Ok(Self {
            tokenizer,
            words: embedding(config.vocab_size, width, start.pp("word_embeddings"))?,
            positions: positions.broadcast_add(&first_type)?,
            norm: norm(&start)?,
            layers: (0..config.num_hidden_layers).map(layer).collect::<anyhow::Result<_>>()?,
            heads: config.num_attention_heads,
            background: rayon::ThreadPoolBuilder::new().start_handler(lower_priority).build()?,
        })
    }

    /// Uses only time that nothing else wants.
    pub fn embed_in_background(&self, texts: &[String]) -> anyhow::Result<Vec<Vector>> {
        use rayon::prelude::*;
        self.background.install(|| texts.par_iter().map(|text| self.embed(text)).collect())
    }

    pub fn embed(&self, text: &str) -> anyhow::Result<Vector> {
        let tokens = self
            .tokenizer
            .encode(&text[..text.floor_char_boundary(MOST_TOKENS * 16)], true)
            .map_err(|error| anyhow!(error))?;
        let (ids, count) = (Tensor::new(tokens.get_ids(), &Device::Cpu)?, tokens.len());
        let mut state = self.norm.forward(&(self.words.forward(&ids)? + self.positions.narrow(0, 0, count)?)?)?;
        for Layer { query_key_value, attended, widen, narrow } in &self.layers {
            let by_head = |projection: &Linear| {
                projection.forward(&state)?.reshape((count, self.heads, ()))?.transpose(0, 1)?.contiguous()
            };
            let [query, key, value] = query_key_value.each_ref().map(by_head);
            let (query, key) = (query?, key?);
            let attention = (&query / (query.dim(2)? as f64).sqrt())?.matmul(&key.t()?)?;
            let mixed =
                candle_nn::ops::softmax_last_dim(&attention)?.matmul(&value?)?.transpose(0, 1)?.reshape((count, ()))?;
            state = attended.1.forward(&(attended.0.forward(&mixed)? + state)?)?;
            state = narrow.1.forward(&(narrow.0.forward(&widen.forward(&state)?.gelu_erf()?)? + state)?)?;
        }
        Ok(quantize(&state.mean(0)?.to_vec1()?))
    }
}
