//! The workloads. A new one is a constant and its functions, named in a suite.
//!
//! A volume lasts for a round, so workloads share the large file and the tree. A suite lists one that changes
//! or removes them after those that read them.

pub mod apps;
pub mod far;
pub mod file;
pub mod floor;
pub mod git;
mod listing;
pub mod million;
pub mod offline;
pub mod patterns;
pub mod rsync;
pub mod servers;
pub mod sqlite;
pub mod stored;
pub mod stream;
pub mod sweep;
pub mod tree;
pub mod wide;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::data::Sizes;
use crate::disk::Room;
use crate::scene::Scene;
use crate::stats::grouped;
use crate::volume::Volume;

pub type Step = fn(&Scene) -> Result<()>;

pub struct Workload {
    pub name: &'static str,
    /// `{}` stands for `count`.
    pub title: &'static str,
    /// How many items it handles.
    pub count: fn(&Sizes) -> usize,
    pub applies: fn(&Volume) -> bool,
    pub programs: &'static [&'static str],
    /// What it takes of each store, besides the room of its suite.
    pub room: fn(&Sizes) -> Room,
    /// What makes the files that it works on. That is run first, unless this volume has had it.
    pub needs: Option<&'static Workload>,
    /// Whether `run` gets a mount. `verify` always does.
    pub mounts: bool,
    /// Whether its seconds are the clock's, so that being stopped at the limit means at least that many.
    pub wall_clock: bool,
    /// Whether the time that the unmount takes is added.
    pub with_unmount: bool,
    /// Whether it maps a file, so that killing its daemon would raise SIGBUS.
    pub maps: bool,
    /// Whether it reaches the server without the suite's delay.
    pub is_direct: bool,
    /// Uses the scene's clock. One that reads checks what it got.
    pub run: Step,
    /// Checks what was stored.
    pub verify: Option<Step>,
}

/// The usual values.
const WORKLOAD: Workload = Workload {
    name: "",
    title: "",
    count: |_| 1,
    applies: |_| true,
    programs: &[],
    room: |_| Room { mib: 0, inodes: 0 },
    needs: None,
    mounts: true,
    wall_clock: true,
    with_unmount: false,
    maps: false,
    is_direct: false,
    run: |_| anyhow::bail!("the workload has no `run`"),
    verify: None,
};

impl Workload {
    pub fn titled(&self, sizes: &Sizes) -> String {
        self.title.replace("{}", &grouped((self.count)(sizes)))
    }
}

/// Not zeros, which would be mapped lazily and put page faults on the clock.
fn touched_buffer(length: usize) -> Vec<u8> {
    vec![1; length]
}

fn expect_content(path: &Path, expected: &[u8]) -> Result<()> {
    let found = fs::read(path).with_context(|| format!("cannot read {path:?}"))?;
    ensure!(found == expected, "{path:?} does not hold what was written");
    Ok(())
}
