//! The layers that a volume is stacked from, one module each.
//!
//! Only what `docs/library.md` calls stable is.

mod copy;
pub mod encrypt;
pub mod erasure;
mod faults;
pub mod folder;
mod frame;
pub mod group;
pub mod health;
pub mod mirror;
mod registry;
pub mod split;
mod switch;
pub mod tower;
pub mod trace;
mod watchdog;
mod workers;
