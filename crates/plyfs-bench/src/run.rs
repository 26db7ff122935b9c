//! Runs a suite: round after round, and in each every workload on every system in turn.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use plyfs_testkit::{Line, Seaweed};

use crate::busy::Loops;
use crate::data::{Data, Sizes};
use crate::disk::{Disk, Room};
use crate::host::peak_mib;
use crate::process::stop_if_interrupted;
use crate::results::{Cell, Column, Results, Row, Stop};
use crate::scene::{CPU, Notes, PEAK, SECONDS, Scene, watched};
use crate::stats::rotation;
use crate::subject::Subject;
use crate::suites::{Suite, WEED};
use crate::volume::{Mount, Volume};
use crate::workloads::Workload;

/// For the journal, the inode tables and the files that all systems share.
const SHARED: Room = Room { mib: 768, inodes: 20_000 };
/// How many time limits a step may take in all, with what it does off the clock.
const LENIENCE: u32 = 5;

/// What is left of a suite after the command line has had its say.
pub struct Plan {
    pub suite: &'static Suite,
    pub subjects: Vec<Subject>,
    pub workloads: Vec<&'static Workload>,
    pub sizes: Sizes,
    pub seed: u64,
    pub limit: Duration,
    /// A time above this many seconds is not taken again: noise weighs little in it, and it costs the most.
    pub long: f64,
}

/// A volume, and the workloads that it has had.
struct Used<'a> {
    volume: Volume<'a>,
    had: Vec<&'static str>,
}

/// The server of the remote systems.
struct Remote {
    seaweed: Seaweed,
    line: Option<Line>,
}

impl Remote {
    fn start(disk: &Disk, round_trip: Option<Duration>) -> Self {
        let seaweed = Seaweed::start_in(WEED, disk.path());
        Self { line: round_trip.map(|time| Line::long(seaweed.address(), time)), seaweed }
    }

    fn address(&self, is_direct: bool) -> SocketAddr {
        self.line.as_ref().filter(|_| !is_direct).map_or(self.seaweed.address(), Line::address)
    }
}

/// One system's part in the run.
struct Lane<'a> {
    plan: &'a Plan,
    subject: &'a Subject,
    disk: &'a Disk,
    server: Option<&'a Remote>,
    data: &'a Data,
    used: Option<Used<'a>>,
    /// Workloads that failed or took too long, and are not tried again.
    stopped: Vec<&'static str>,
    cells: Vec<Cell>,
}

impl Plan {
    pub fn room(&self) -> Room {
        let stores = |Subject { system, rounds, .. }: &Subject| {
            // The server keeps the volumes of earlier rounds.
            system.stores * system.size * if system.remote { *rounds as u64 } else { 1 }
        };
        let stores: u64 = self.subjects.iter().map(stores).sum();
        let scaled = |each: u64| self.sizes.of((each * stores) as usize) as u64;
        // Some need does not shrink with the size.
        let spare = if self.sizes.factor < 1.0 { 32 * stores } else { 0 };
        let Room { mib, inodes } = self.suite.room;
        let mut room = Room { mib: SHARED.mib + scaled(mib) + spare, inodes: SHARED.inodes + scaled(inodes) };
        let all = self.workloads.iter().flat_map(|workload| [Some(*workload), workload.needs]).flatten();
        for workload in all.map(|workload| (workload.name, workload)).collect::<BTreeMap<_, _>>().values() {
            let own = (workload.room)(&self.sizes);
            room = Room { mib: room.mib + own.mib * stores, inodes: room.inodes + own.inodes * stores };
        }
        room
    }

    /// Only an interruption or a fault of the disk is an error. A system that fails gets that in its cell.
    pub fn run(&self, disk: &Disk) -> Result<Results> {
        let mut data = BTreeMap::new();
        for subject in &self.subjects {
            if let Entry::Vacant(entry) = data.entry(subject.system.size) {
                entry.insert(Data::new(
                    self.seed,
                    self.sizes.times(subject.system.size as f64),
                    disk.path(),
                )?);
            }
        }
        let remote = self.subjects.iter().any(|subject| subject.system.remote);
        let remote = remote.then(|| Remote::start(disk, self.suite.round_trip));
        let server = remote.as_ref();
        let mut lanes: Vec<_> =
            self.subjects.iter().map(|s| Lane::new(self, s, disk, server, &data[&s.system.size])).collect();
        let rounds = self.subjects.iter().map(|subject| subject.rounds).max().unwrap_or(0);
        for round in 0..rounds {
            // Removing the old volumes is left until now, since after the last round it is not needed.
            lanes.iter_mut().for_each(|lane| lane.used = None);
            for (row, workload) in self.workloads.iter().enumerate() {
                let mut progress = String::new();
                for place in rotation(lanes.len(), round + row) {
                    if let Some(outcome) = lanes[place].take_turn(row, round)? {
                        progress += &format!("  {} {outcome}", self.subjects[place].name());
                    }
                }
                if !progress.is_empty() {
                    eprintln!("{} {}/{rounds} {:<12}{progress}", self.suite.name, round + 1, workload.name);
                }
            }
        }
        let row = |workload: &&Workload| Row {
            name: workload.name,
            title: workload.titled(&self.sizes),
            items: (workload.count)(&self.sizes),
            wall_clock: workload.wall_clock,
        };
        Ok(Results {
            workloads: self.workloads.iter().map(row).collect(),
            systems: lanes.into_iter().map(Lane::finish).collect(),
            limit_seconds: self.limit.as_secs_f64(),
        })
    }
}

impl<'a> Lane<'a> {
    fn new(
        plan: &'a Plan,
        subject: &'a Subject,
        disk: &'a Disk,
        server: Option<&'a Remote>,
        data: &'a Data,
    ) -> Self {
        let cells = vec![Cell::default(); plan.workloads.len()];
        Self { plan, subject, disk, server, data, used: None, stopped: Vec::new(), cells }
    }

    /// Returns a word for the progress line, if anything ran.
    fn take_turn(&mut self, row: usize, round: usize) -> Result<Option<String>> {
        let (workload, cell) = (self.plan.workloads[row], &self.cells[row]);
        // A workload that has to be prepared by a long one costs as much.
        let long = |(other, cell): (&&Workload, &Cell)| {
            [Some(workload), workload.needs].iter().flatten().any(|own| own.name == other.name)
                && other.wall_clock
                && cell.median(SECONDS).is_some_and(|seconds| seconds > self.plan.long)
        };
        let long = round > 0 && self.plan.workloads.iter().zip(&self.cells).any(long);
        if round >= self.subject.rounds || cell.stop.is_some() || long {
            return Ok(None);
        }
        if workload.needs.is_some_and(|needed| self.stopped.contains(&needed.name)) {
            self.cells[row].stop = cell.samples.is_empty().then_some(Stop::Unprepared);
            return Ok(None);
        }
        let notes = Notes::default();
        let Err(error) = self.sample(workload, round == 0, &notes) else {
            let figures = notes.figures.take();
            for (&figure, &value) in &figures {
                self.cells[row].samples.entry(figure).or_default().push(value);
            }
            let cpu = figures.get(CPU).map(|cpu| format!(" (CPU {cpu:.3})")).unwrap_or_default();
            return Ok(figures.get(SECONDS).map(|seconds| format!("{seconds:.3}{cpu}")));
        };
        stop_if_interrupted()?;
        self.stopped.push(workload.name);
        // Nothing is known of its state now.
        self.used = None;
        if notes.over.get() {
            self.cells[row].stop = Some(Stop::OverTheLimit);
            return Ok(Some("over the limit".into()));
        }
        eprintln!("error: {} on {}: {error:#}", workload.name, self.subject.name());
        self.cells[row].stop = Some(Stop::Failed(format!("{error:#}")));
        Ok(Some("failed".into()))
    }

    /// Each step has a mount of its own, so that none is served from what the one before left in a cache.
    fn sample(&mut self, workload: &Workload, verify: bool, notes: &Notes) -> Result<()> {
        let mut used = match self.used.take() {
            Some(used) => used,
            None => {
                let server = self.server.map(|server| server.address(true));
                Used { volume: Volume::create(self.subject, self.disk, server)?, had: Vec::new() }
            }
        };
        if (workload.applies)(&used.volume) {
            if let Some(needed) = workload.needs.filter(|needed| !used.had.contains(&needed.name)) {
                let prepared = self.step(&used.volume, needed, false, &Notes::default());
                prepared.inspect_err(|_| self.stopped.push(needed.name)).context("preparing")?;
                used.had.push(needed.name);
            }
            self.step(&used.volume, workload, self.plan.suite.busy, notes)?;
            if workload.with_unmount {
                *notes.figures.borrow_mut().entry(SECONDS).or_default() +=
                    used.volume.unmounting.get().as_secs_f64();
            }
            used.had.push(workload.name);
            if let Some(step) = workload.verify.filter(|_| verify) {
                let verifying =
                    Workload { mounts: true, maps: false, is_direct: true, run: step, ..*workload };
                self.step(&used.volume, &verifying, false, &Notes::default()).context("verifying")?;
            }
        }
        self.used = Some(used);
        Ok(())
    }

    fn step(&self, volume: &Volume, workload: &Workload, busy: bool, notes: &Notes) -> Result<()> {
        volume.server.set(self.server.map(|server| server.address(workload.is_direct)));
        let line = self.server.and_then(|server| server.line.as_ref());
        let work = |mount: &Mount| {
            self.disk.sync()?;
            let loops = busy.then(Loops::start).transpose()?;
            let (limit, with_unmount) = (self.plan.limit, workload.with_unmount);
            let scene = Scene { volume, mount, data: self.data, line, limit, busy, with_unmount, notes };
            // The floor keeps a short --limit from failing the work that is off the clock.
            let patience = LENIENCE * self.plan.limit.max(Duration::from_secs(self.plan.suite.limit));
            let (result, stuck) =
                watched(mount.daemon_id().filter(|_| !workload.maps), patience, || (workload.run)(&scene));
            ensure!(!stuck, "gave up after {patience:?}");
            result?;
            loops.map_or(Ok(()), Loops::stop)?;
            if let Some(daemon) = mount.daemon_id() {
                scene.note(PEAK, peak_mib(daemon)?);
            }
            Ok(())
        };
        if workload.mounts { volume.mounted(work) } else { work(&volume.unmounted()) }
    }

    fn finish(self) -> Column {
        if let Some(used) = self.used {
            used.volume.abandon();
        }
        let (system, build) =
            (self.subject.system, self.subject.build.as_ref().map(|build| build.label.clone()));
        Column { name: self.subject.name(), system: system.name, build, size: system.size, cells: self.cells }
    }
}
