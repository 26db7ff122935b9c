//! The steps of copying one node from any ply to any other.

pub mod bytes;
mod metadata;
mod nodes;

pub use self::metadata::Metadata;
pub use self::nodes::{create_like, same};
