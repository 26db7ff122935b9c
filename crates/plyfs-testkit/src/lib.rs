//! Tools for testing plies: a reference tree, a store that keeps one in memory, a conformance suite, a crash
//! suite and a merge suite. For object stores: real servers, a mock server and a proxy that injects faults.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! let store = plyfs_testkit::MemoryStore::default();
//! plyfs_testkit::conform(|| Arc::new(store.clone()));
//! ```

#![forbid(unsafe_code)]

mod history;
pub mod http;
mod line;
mod memory;
pub mod photos;
mod proxy;
mod reference;
mod seeds;
mod servers;
mod suite;
mod syncthing;

pub use history::History;
pub use line::{Line, Traffic};
pub use memory::{Device, Machine, MemoryStore, Ports};
pub use proxy::{Fault, Proxy};
pub use seeds::{noise, seeds};
pub use servers::{Seaweed, Webdav};
pub use suite::crash::{Layout, Tally, Trial, survive, survive_stack};
pub use suite::merge::{Merges, merge, merge_seeds};
pub use suite::stack::{Stack, Start};
pub use suite::{conform, conform_with_seeds};
pub use syncthing::Syncthings;
