//! Kills, full disks and power cuts, through a mount whose store is an image of ext4, XFS or btrfs.
//!
//! In each round, writers run until the daemon is killed. What each was told is durable stays in this process,
//! outside the volume. Then the volume is mounted again, and all of it is read. No round syncs for the next,
//! so a power cut also meets what earlier kills have left.

mod database;
mod disk;
mod files;
mod unsynced;

use std::collections::BTreeMap;
use std::env;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::harness::{Setup, Volume};
use database::Database;
use disk::Disk;
use files::{Editor, Replacer, Style};
use unsynced::Unpacker;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    FullDisk,
    PowerCut,
}

/// One user of the volume.
trait Writer: Send {
    /// Writes until a call fails. Reports to [`Round::acknowledged`] whatever has become durable.
    fn write(&mut self, round: &Round, rng: &mut StdRng) -> io::Error;

    /// Reads what is left, and panics if a promise is broken.
    fn verify(&mut self, round: &Round);
}

struct Round<'a> {
    fault: Fault,
    mount: PathBuf,
    killed: AtomicBool,
    /// How many writers have neither had anything acknowledged nor failed.
    starting: AtomicUsize,
    tally: &'a Mutex<BTreeMap<String, u64>>,
}

thread_local!(static STARTED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

impl Round<'_> {
    fn count(&self, event: impl Into<String>) {
        *self.tally.lock().entry(event.into()).or_default() += 1;
    }

    fn started(&self) {
        if !STARTED.replace(true) {
            self.starting.fetch_sub(1, Ordering::SeqCst);
        }
    }

    fn acknowledged(&self, what: &str) {
        self.count(format!("acknowledged: {what}"));
        self.started();
    }

    /// Reads a file that nobody has synced since it was empty. Under a code a power cut may spoil it, and
    /// then this deletes it.
    fn read_unsynced(&self, path: &Path) -> io::Result<Vec<u8>> {
        fs::read(path).inspect_err(|error| {
            assert!(
                error.kind() == io::ErrorKind::NotFound,
                "after a {:?}, {path:?} gives {error}",
                self.fault
            );
        })
    }

    /// Runs the writers, and kills the daemon under them.
    fn run(&self, volume: &mut Volume, writers: &mut [Box<dyn Writer>], rng: &mut StdRng) {
        thread::scope(|scope| {
            let spawn = |writer| {
                let (writer, mut rng): (&mut Box<dyn Writer>, _) =
                    (writer, StdRng::seed_from_u64(rng.random()));
                scope.spawn(move || {
                    let error = writer.write(self, &mut rng);
                    let early = !self.killed.load(Ordering::SeqCst);
                    self.started();
                    early.then_some(error)
                })
            };
            let threads: Vec<_> = writers.iter_mut().map(spawn).collect();
            let wait = |seconds, done: &dyn Fn() -> bool| {
                let end = Instant::now() + Duration::from_secs(seconds);
                while !done() && Instant::now() < end {
                    thread::sleep(Duration::from_millis(1));
                }
            };
            if self.fault == Fault::FullDisk {
                wait(20, &|| threads.iter().any(|thread| thread.is_finished()));
            } else if rng.random_bool(0.85) {
                wait(20, &|| self.starting.load(Ordering::SeqCst) == 0);
            }
            thread::sleep(Duration::from_micros(rng.random_range(0..30_000)));
            self.killed.store(true, Ordering::SeqCst);
            let early = volume
                .kill_and(|| threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Vec<_>>());
            for error in early.into_iter().flatten() {
                assert_eq!(self.fault, Fault::FullDisk, "a writer failed before the kill: {error}");
                self.count(format!("told on a full disk: {error}"));
            }
        });
    }
}

fn rounds(variable: &str, default: usize) -> usize {
    env::var(variable)
        .map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{variable} must be a number")))
}

#[test]
fn nothing_acknowledged_is_lost() {
    let counts = [
        rounds("PLYFS_CRASH_KILLS", 8),
        rounds("PLYFS_CRASH_FULL_DISKS", 2),
        rounds("PLYFS_CRASH_POWER_CUTS", 6),
    ];
    let file_system = env::var("PLYFS_CRASH_FS").unwrap_or("ext4".into());
    survives(&file_system, &env::var("PLYFS_CRASH_INIT").unwrap_or_default(), counts);
}

#[test]
fn nor_on_xfs() {
    survives("xfs", "", [1, 1, 3]);
}

#[test]
fn nor_on_btrfs() {
    survives("btrfs", "", [1, 1, 3]);
}

#[test]
fn nor_on_a_mirror() {
    survives("ext4", "--mirror disk/a disk/b", [1; 3]);
}

#[test]
fn nor_under_an_erasure_code() {
    survives("ext4", "--erasure disk/a disk/b disk/c", [1; 3]);
}

#[test]
fn nor_when_split() {
    survives("ext4", "--split disk/a disk/b disk/c", [1; 3]);
}

fn survives(file_system: &str, init_flags: &str, [kills, full_disks, power_cuts]: [usize; 3]) {
    let mut rng = StdRng::seed_from_u64(plyfs_testkit::seeds(1).start);
    let mut faults =
        [vec![Fault::Kill; kills], vec![Fault::FullDisk; full_disks], vec![Fault::PowerCut; power_cuts]]
            .concat();
    faults.shuffle(&mut rng);

    let mut volume = Volume::prepared(Setup::default(), &disk::recipe(file_system), init_flags);
    let disk = Disk::of(&volume, file_system);
    let mount = volume.path("");
    let mut writers: Vec<Box<dyn Writer>> = vec![
        Box::new(Editor::new(&mount, "appended", Style::Append)),
        Box::new(Editor::new(&mount, "overwritten", Style::Overwrite)),
        Box::new(Editor::new(&mount, "rewritten", Style::Rewrite)),
        Box::new(Editor::new(&mount, "large", Style::Large)),
        Box::new(Replacer::new(&mount)),
        Box::new(Unpacker::new(&mount)),
        Box::new(Database::new(&mount, "delete")),
        Box::new(Database::new(&mount, "wal")),
    ];
    volume.remount();

    let tally = Mutex::default();
    for (number, fault) in faults.into_iter().enumerate() {
        println!("round {number}: {fault:?}");
        let starting = AtomicUsize::new(writers.len());
        let round =
            Round { fault, mount: mount.clone(), killed: AtomicBool::new(false), starting, tally: &tally };
        round.count(format!("rounds: {fault:?}"));
        if fault == Fault::FullDisk {
            disk.fill(&mut rng);
        }
        round.run(&mut volume, &mut writers, &mut rng);
        if fault == Fault::PowerCut {
            disk.cut_power(&volume, &mut rng);
        }
        volume.mount();
        if fault == Fault::FullDisk {
            // Reading needs no room. SQLite's recovery does.
            volume.inside("find . -type f -exec cat {} + > /dev/null");
            disk.make_room();
        }
        writers.iter_mut().for_each(|writer| writer.verify(&round));
    }

    volume.unmount();
    volume.outside("plyfs check store --passphrase-file passphrase");
    for (event, count) in tally.into_inner() {
        println!("{count:>8}  {event}");
    }
}
