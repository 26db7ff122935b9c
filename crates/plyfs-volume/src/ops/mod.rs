//! Work on whole trees, for the `plyfs` command and its daemon.

pub mod check;
pub mod links;
pub mod walk;
