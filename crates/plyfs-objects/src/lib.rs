//! A plyfs tree on an object store. `docs/objects-format.md` gives the bytes, and why they are safe.
//!
//! A [`Store`] keeps named objects and knows nothing of them. A [`Vault`] is one key's view of a store.
//! [`Objects`] is the ply that keeps a tree in a vault. Any number of [`Device`]s can have it open at once.

#![forbid(unsafe_code)]

mod chaff;
mod crew;
mod device;
pub mod door;
mod history;
mod pack;
mod ply;
pub mod rekey;
mod sizes;
pub mod store;
mod tree;
mod v1;
mod vault;

pub use chaff::add_chaff;
pub use device::{Device, DeviceInfo};
pub use history::{Head, Layout};
pub use ply::{Objects, Options, Status, Witness};
pub use sizes::{SIZES, Sizes};
pub use store::Store;
pub use vault::Vault;
