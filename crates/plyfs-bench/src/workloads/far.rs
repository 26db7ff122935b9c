//! Work on a volume whose server is far away: what it costs in round trips, requests and bytes.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use plyfs_testkit::Traffic;

use super::sqlite::sqlite;
use super::{WORKLOAD, Workload, expect_content, file, million, stored, tree};
use crate::data::MIB;
use crate::process::{output, stop_if_interrupted};
use crate::scene::Scene;
use crate::volume::Volume;

pub const ROUND_TRIP: Duration = Duration::from_millis(50);

pub const DOWNLOADED: &str = "downloaded_mib";
pub const ROUND_TRIPS: &str = "round_trips_each";
pub const REQUESTS_EACH: &str = "requests_each";
pub const DAILY: &str = "requests_a_day";
pub const WRITES: &str = "writes";

const LOG: &str = "synced";
const RECORD: usize = 100;
/// One in so many of the past mounts comes after the import. Each of those takes seconds.
const LATE_SHARE: usize = 250;
/// How long a mount is left to come to rest.
const SETTLING: Duration = Duration::from_secs(5);

pub const RANDOM_READ: Workload = Workload {
    name: "cold-reads",
    title: "{} cold random 4 KiB reads",
    count: |sizes| sizes.of(200),
    // Both of rclone's modes read in the same way.
    applies: |volume| volume.subject.system.name != "rclone-stream",
    run: |scene| {
        let read = counted(scene, || file::random_read(scene, (RANDOM_READ.count)(&scene.data.sizes)))?;
        scene.note(DOWNLOADED, read.received as f64 / MIB as f64);
        Ok(())
    },
    ..stored::DOWNLOAD
};

pub const LIST: Workload = Workload {
    name: "ls-stored",
    title: "`ls -l` of {} of those files",
    // rclone takes a round trip or two for each.
    count: |sizes| sizes.files.div_ceil(8),
    applies: stored::UNTAR.applies,
    needs: Some(&stored::UNTAR),
    run: |scene| {
        let (files, mut ls) = (first_files(scene), Command::new("ls"));
        ls.arg("-l").args(files.iter().map(|(path, _)| path));
        let listed = scene.timed(|| output(&mut ls))?.lines().filter(|line| line.starts_with('-')).count();
        ensure!(listed == files.len(), "{listed} files are listed");
        Ok(())
    },
    ..tree::LIST
};

pub const READ_TREE: Workload = Workload {
    name: "read-tree",
    title: "Read {} of those files",
    run: |scene| {
        let files = first_files(scene);
        scene.timed(|| files.iter().try_for_each(|(path, bytes)| expect_content(path, bytes)))
    },
    ..LIST
};

pub const FSYNC: Workload = Workload {
    name: "fsync",
    title: "{} appends of 100 bytes, each synced",
    count: |sizes| sizes.of(50),
    applies: syncs_to_the_server,
    run: sync_appends,
    verify: Some(|scene| expect_content(&scene.path(LOG), &records(scene))),
    ..WORKLOAD
};

pub const COMMITS: Workload = Workload {
    name: "commits",
    title: "SQLite, {} commits of one insert",
    count: |sizes| sizes.of(20),
    applies: syncs_to_the_server,
    programs: &["sqlite3"],
    run: |scene| {
        let count = (COMMITS.count)(&scene.data.sizes);
        sqlite(scene, "CREATE TABLE notes (body TEXT);")?;
        let inserts = "INSERT INTO notes VALUES ('note');".repeat(count);
        each(scene, count, || sqlite(scene, &inserts).map(drop))
    },
    verify: Some(|scene| {
        let found = sqlite(scene, "PRAGMA integrity_check; SELECT count(*) FROM notes;")?;
        let count = (COMMITS.count)(&scene.data.sizes);
        ensure!(
            found == format!("ok\n{count}\n"),
            "the database does not hold what was inserted: {found:.200}"
        );
        Ok(())
    }),
    ..WORKLOAD
};

pub const AGE: Workload = Workload {
    name: "age",
    title: "Mount, write and unmount {} times, and import the files",
    count: |sizes| sizes.of(1000),
    is_direct: true,
    run: age,
    ..million::FILL
};

pub const MOUNT: Workload = Workload {
    name: "mount-aged",
    title: "Mount {} files on a new device",
    needs: Some(&AGE),
    ..million::MOUNT
};

pub const IDLE: Workload = Workload {
    name: "idle",
    title: "Leave that mount idle for {} s",
    count: |sizes| sizes.of(30),
    run: idle,
    ..MOUNT
};

/// rclone's `fsync` only reaches its cache.
fn syncs_to_the_server(volume: &Volume) -> bool {
    volume.subject.system.is_plyfs()
}

fn first_files<'a>(scene: &Scene<'a>) -> Vec<(PathBuf, &'a [u8])> {
    let files = scene.data.tree().files.iter();
    let mut files: Vec<_> = files.map(|(path, bytes)| (scene.mount.path.join(path), &bytes[..])).collect();
    files.sort_unstable();
    files.truncate((LIST.count)(&scene.data.sizes));
    files
}

fn counted(scene: &Scene, work: impl FnOnce() -> Result<()>) -> Result<Traffic> {
    let line = scene.line.context("the suite has no line")?;
    line.take_traffic();
    work()?;
    Ok(line.take_traffic())
}

/// Times `work`, and notes the cost of each of its `count` items.
fn each(scene: &Scene, count: usize, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let timed = || {
        let start = Instant::now();
        work().map(|()| scene.note(ROUND_TRIPS, start.elapsed().div_duration_f64(ROUND_TRIP) / count as f64))
    };
    let traffic = counted(scene, || scene.timed(timed))?;
    ensure!(traffic.writes >= count, "{count} syncs made only {} writes", traffic.writes);
    scene.note(REQUESTS_EACH, traffic.requests as f64 / count as f64);
    Ok(())
}

fn records(scene: &Scene) -> Vec<u8> {
    scene.data.bytes("records", (FSYNC.count)(&scene.data.sizes) * RECORD)
}

fn sync_appends(scene: &Scene) -> Result<()> {
    let (records, mut file) = (records(scene), File::create_new(scene.path(LOG))?);
    let append = |record| file.write_all(record).and_then(|()| file.sync_all());
    each(scene, records.len() / RECORD, || Ok(records.chunks(RECORD).try_for_each(append)?))
}

fn age(scene: &Scene) -> Result<()> {
    let count = (AGE.count)(&scene.data.sizes);
    let visit = |number: usize| {
        scene.volume.mounted(|mount| Ok(fs::write(mount.path.join("visited"), number.to_string())?))
    };
    let early = count - count.div_ceil(LATE_SHARE);
    scene.timed_without_limit(|| {
        (0..early).try_for_each(visit)?;
        million::fill(scene)?;
        (early..count).try_for_each(visit)
    })?;
    // The next mount is then one of a device that has never seen the volume.
    Ok(fs::remove_dir_all(scene.volume.path("state"))?)
}

fn idle(scene: &Scene) -> Result<()> {
    let seconds = (IDLE.count)(&scene.data.sizes);
    ensure!(scene.mount.path.read_dir()?.count() > 0, "the volume is empty");
    sleep(SETTLING);
    let wait = |_| {
        sleep(Duration::from_secs(1));
        stop_if_interrupted()
    };
    let traffic = counted(scene, || (0..seconds).try_for_each(wait))?;
    scene.note(DAILY, traffic.requests as f64 * 86_400.0 / seconds as f64);
    scene.note(WRITES, traffic.writes as f64);
    Ok(())
}
