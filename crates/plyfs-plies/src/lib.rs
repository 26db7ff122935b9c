//! The layers that a volume is stacked from, one module each.
//!
//! Only what `docs/library.md` calls stable is.

mod copy;
pub mod encrypt;
mod faults;
pub mod folder;
mod frame;
pub mod mirror;
mod registry;
mod switch;
pub mod tower;
pub mod trace;
pub mod v1;
mod watchdog;
mod workers;

pub use plyfs_core::health;
