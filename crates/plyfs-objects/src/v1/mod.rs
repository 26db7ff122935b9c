//! Format 1 of a tree: one writer under a lease, one chain of commits, and a root that is replaced. It is only read.

mod history;
mod lease;
mod migrate;
mod records;

pub use self::history::{State, audit, read};
pub use self::migrate::migrate;
