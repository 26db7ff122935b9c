//! Work on whole trees, for the `plyfs` command and its daemon.

pub mod check;
pub mod copy;
pub(crate) mod hand_in;
pub mod links;
pub mod rewrite;
pub mod walk;
