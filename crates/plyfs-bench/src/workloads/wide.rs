//! One directory with very many entries, and what a daemon costs at rest.

use std::fs::{self, File};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::listing::{Totals, ls};
use super::{WORKLOAD, Workload};
use crate::cpu::Cpu;
use crate::host::resident_mib;
use crate::process::{output, stop_if_interrupted};
use crate::scene::Scene;

pub const IDLE_MIB: &str = "idle_mib";
pub const LISTED_MIB: &str = "listed_mib";
pub const IDLE_CPU: &str = "idle_cpu_ms";

const FOLDER: &str = "many";
/// Lets the daemon finish the requests that the kernel sends after a program has ended.
const SETTLE: Duration = Duration::from_secs(1);

/// Checked by listing, since a second listing would double the time of the suite.
pub const CREATE: Workload = Workload {
    name: "create",
    title: "Create {} entries",
    count: |sizes| sizes.entries,
    run: create,
    ..WORKLOAD
};

pub const LIST: Workload = Workload {
    name: "list",
    title: "`ls -l` of {} entries",
    needs: Some(&CREATE),
    run: |scene| check(scene, &scene.timed(|| ls("-l", &scene.path(FOLDER)))?),
    ..CREATE
};

pub const FIND: Workload =
    Workload { name: "find", title: "`find -size` over {} entries", run: find, ..LIST };

pub const REST: Workload = Workload {
    name: "rest",
    title: "Around `ls -l` of {} entries",
    applies: |volume| volume.subject.system.is_plyfs(),
    run: rest,
    ..LIST
};

fn create(scene: &Scene) -> Result<()> {
    let folder = scene.path(FOLDER);
    fs::create_dir(&folder)?;
    scene.timed(|| {
        (0..scene.data.sizes.entries).try_for_each(|number| {
            File::create_new(folder.join(format!("entry-{number:07}.txt")))?;
            stop_if_interrupted()
        })
    })
}

fn find(scene: &Scene) -> Result<()> {
    let mut command = Command::new("find");
    command.current_dir(&scene.mount.path).args([FOLDER, "-mindepth", "1", "-size", "0"]);
    let (found, entries) = (scene.timed(|| output(&mut command))?.lines().count(), scene.data.sizes.entries);
    ensure!(found == entries, "find gave {found} empty files instead of {entries}");
    Ok(())
}

fn check(scene: &Scene, listing: &str) -> Result<()> {
    Totals { files: scene.data.sizes.entries, ..Totals::default() }.check(listing)
}

fn rest(scene: &Scene) -> Result<()> {
    let daemon = scene.daemon()?;
    sleep(SETTLE);
    scene.note(IDLE_MIB, resident_mib(daemon)?);

    let listing = ls("-l", &scene.path(FOLDER))?;
    scene.note(LISTED_MIB, resident_mib(daemon)?);
    check(scene, &listing)?;

    // Idling comes last, when any timer or poll that work starts has been started.
    sleep(SETTLE);
    let before = Cpu::of(daemon)?.total;
    sleep(Duration::from_secs(3));
    scene.note(IDLE_CPU, ((Cpu::of(daemon)?.total - before) * 1000.0).round());
    Ok(())
}
