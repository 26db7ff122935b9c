//! The ply over a group, whose members vanish, rot, fill up and lag.

mod faults;
pub mod rack;
mod slow;
mod suites;
