//! Tests through real mounts of the `plyfs` binary. They need root: `scripts/test` runs them.

mod beneath;
mod cloud;
mod crash;
mod examples;
mod files;
mod harness;
mod limits;
mod listings;
mod names;
mod packed;
mod permissions;
mod poor_stores;
mod programs;
mod reader;
mod secrecy;
mod stats;
mod suites;
mod sync_clients;
mod unprivileged;
