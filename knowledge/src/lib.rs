//! Bytes to text, text to passages, and the index that finds them. Also the files that an agent makes.

mod chart;
mod encoder;
mod extract;
pub mod generate;
mod index;
mod office;
mod passages;
mod rank;
mod search;
mod table;
mod terms;

pub use encoder::{Encoder, Vector, quantize};
pub use extract::{Format, Unusable, extract};
pub use index::{Index, IndexError, Writer};
pub use office::any_packed_part;
pub use passages::Passage;
pub use rank::rank;
pub use search::{Hit, Scope, Source};
