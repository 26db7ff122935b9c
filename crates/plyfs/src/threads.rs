//! The `--threads` flag.

use std::num::NonZeroUsize;

#[derive(clap::Args)]
pub struct Threads {
    /// The most threads that work on files at once; by default 16 in a mount, and otherwise one a core, from 4 to 16
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    threads: Option<u16>,
}

impl Threads {
    /// Call it before the volume is opened.
    pub fn apply(&self) {
        self.threads
            .and_then(|threads| NonZeroUsize::new(threads.into()))
            .into_iter()
            .for_each(plyfs_core::pool::limit);
    }
}
