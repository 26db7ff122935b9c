//! Tests through real mounts of the `plyfs` binary. They need root: `scripts/test` runs them.

mod atimes;
mod beneath;
mod cloud;
mod crash;
mod examples;
mod file_flags;
mod files;
mod full_disk;
mod harness;
mod limits;
mod listings;
mod names;
mod offline;
mod packed;
mod permissions;
mod poor_stores;
mod programs;
mod reader;
mod scheduling;
mod secrecy;
mod stats;
mod suites;
mod sync_clients;
mod two_devices;
mod unprivileged;
mod waits;
