//! The interface that every ply of a plyfs volume offers, and uses of its children.
//!
//! A [`Ply`] hands out [`Node`]s, and a node that is a regular file opens as a [`File`]. No method that
//! carries data defaults to a child's: a forgotten one would bypass encryption. A ply that transforms what passes through it
//! supplies a codec to one of the two adapters, [`content`] and [`names`], which do all the forwarding.

#![forbid(unsafe_code)]

mod attr;
#[doc(hidden)]
pub mod background;
pub mod content;
#[doc(hidden)]
pub mod draining;
mod error;
mod finding;
pub mod health;
mod interface;
#[doc(hidden)]
pub mod litter;
#[doc(hidden)]
pub mod name_list;
pub mod names;
mod pages;
#[doc(hidden)]
pub mod pool;
mod ring;
mod table;
mod text;
#[doc(hidden)]
pub mod threads;
pub mod tree;

pub use attr::{Attr, Kind, NewNode, Owner, SetAttr, Space, Time};
pub use error::{Errno, Error, Result};
pub use finding::{Examined, Finding, Inspect, Judge, Severity, Verifier};
pub use interface::{
    Access, DirEntry, File, Found, NAME_MAX, Node, Ply, Rename, Seek, SetXattr, TARGET_MAX, Verify, Visit,
    Vitals, check_name, downcast,
};
pub use pages::{PAGE, Pages, is_zero};
pub use ring::{Cover, KeyId, Ring};
pub use table::NodeTable;
