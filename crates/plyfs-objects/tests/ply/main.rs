//! The objects ply, over stores in memory that have faults on demand.

mod conformance;
mod crash;
mod damage;
mod devices;
mod faults;
mod groups;
mod migration;
mod model;
mod rekey;
mod rig;
mod room;
mod small_writes;
mod space;
mod spooled;
mod stress;
mod writers;
