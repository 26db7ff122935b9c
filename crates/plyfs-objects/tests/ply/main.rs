//! The objects ply, over stores in memory that have faults on demand.

mod conformance;
mod crash;
mod damage;
mod faults;
mod rig;
mod room;
mod small_writes;
mod space;
mod stress;
mod writers;
