//! The layers that a volume is stacked from, one module each.
//!
//! Only what `docs/library.md` calls stable is.

pub mod encrypt;
pub mod erasure;
pub mod folder;
pub mod group;
pub mod health;
pub mod mirror;
pub mod split;
pub mod tower;
pub mod trace;
