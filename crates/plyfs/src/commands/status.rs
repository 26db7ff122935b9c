//! `plyfs status`. It asks the daemons, not the mounts, so looking does not count as use.

use std::path::PathBuf;

use plyfs_volume::Volume;
use serde::Serialize;
use serde_json::{Value, json};

use crate::control::{PATIENCE, Reply, Request};
use crate::deadline::briefly;
use crate::failure::{Failure, Result};
use crate::mounts::{self, Mounted, State};
use crate::output::{count, date, escape, print, print_json, put_name, quoted, size, tree};
use crate::report::{Live, ObjectsReport, PlyReport};

#[derive(clap::Args)]
pub struct Status {
    /// A mount, a path in one, a mounted volume or a kernel volume; all mounts if left out
    dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct MountReport {
    #[serde(skip)]
    mountpoint: PathBuf,
    #[serde(skip)]
    volume: PathBuf,
    /// Whether its daemon would let this user in.
    #[serde(skip)]
    is_own: bool,
    state: Condition,
    read_only: bool,
    #[serde(flatten)]
    live: Option<Box<Live>>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
enum Condition {
    Mounted,
    Dead,
    Unreachable,
}

impl Status {
    pub fn run(self) -> Result {
        let chosen = match &self.dir {
            None => mounts::all()?,
            Some(dir) => match mounts::meant(dir)? {
                Some(mounted) => vec![mounted],
                // Only now, since nothing is asked of a mount, which may hang.
                None => {
                    let own = dir.clone();
                    let volume = briefly(move || Volume::open(&own).ok()).flatten().filter(Volume::is_kernel);
                    return super::kernel::status(
                        &volume.ok_or_else(|| mounts::not_a_mount(dir))?,
                        self.json,
                    );
                }
            },
        };
        // All at once, since each may take seconds.
        let reports: Vec<_> = std::thread::scope(|scope| {
            let start =
                |mounted| std::thread::Builder::new().spawn_scoped(scope, move || MountReport::new(mounted));
            let threads: Vec<_> = chosen.iter().map(start).collect();
            let asked = threads.into_iter().map(|thread| thread.ok()?.join().ok());
            asked
                .zip(&chosen)
                .map(|(report, mounted)| report.unwrap_or_else(|| MountReport::new(mounted)))
                .collect()
        });
        self.show(&reports)?;
        let troubles: Vec<_> = reports.iter().filter_map(MountReport::trouble).collect();
        if troubles.is_empty() {
            return Ok(());
        }
        Err(Failure::degraded(troubles.join("; "), "the report of `plyfs status` says why, and what to do"))
    }

    fn show(&self, reports: &[MountReport]) -> Result {
        if self.json {
            return print_json(
                &json!({ "mounts": reports.iter().map(MountReport::json).collect::<Vec<_>>() }),
            );
        }
        let mut lines = reports.iter().map(MountReport::lines).collect::<Vec<_>>().join(&String::new());
        if lines.is_empty() {
            lines.push("nothing is mounted".into());
        }
        print(&lines.iter().map(|line| escape(line) + "\n").collect::<String>())
    }
}

impl MountReport {
    fn new(mounted: &Mounted) -> Self {
        let (state, live) = match mounted.state() {
            State::Live(mut client) => match client.ask(&Request::Status, Some(PATIENCE)) {
                Ok(Reply::Status(live)) => (Condition::Mounted, Some(live)),
                _ => (Condition::Unreachable, None),
            },
            State::Dead => (Condition::Dead, None),
            State::Unreachable => (Condition::Unreachable, None),
        };
        let (mountpoint, volume) = (mounted.mountpoint.clone(), mounted.volume.clone());
        let is_own = [0, mounted.owner].contains(&rustix::process::geteuid().as_raw());
        Self { mountpoint, volume, is_own, state, read_only: mounted.read_only, live }
    }

    /// Why the mount is not as safe as it should be, if it is not.
    fn trouble(&self) -> Option<String> {
        let what = match (&self.state, &self.live) {
            (_, Some(live)) => (!live.stack.is_healthy()).then_some("has a store that is not healthy"),
            (Condition::Dead, _) => Some("is dead"),
            _ => self.is_own.then_some("does not answer"),
        };
        Some(format!("{} {}", self.mountpoint.display(), what?))
    }

    fn json(&self) -> Value {
        let mut value = json!(self);
        put_name(&mut value, "mountpoint", &self.mountpoint);
        put_name(&mut value, "volume", &self.volume);
        value
    }

    fn lines(&self) -> Vec<String> {
        let head = format!("{} on {}", self.volume.display(), self.mountpoint.display());
        let Some(live) = &self.live else {
            return vec![match self.state {
                Condition::Dead => {
                    format!("{head}: dead; `plyfs unmount {}` clears it", quoted(&self.mountpoint))
                }
                _ => format!("{head}: unreachable; its daemon is another user's, or does not answer"),
            }];
        };
        let access = if self.read_only { "read-only" } else { "read-write" };
        let degraded = if live.degraded { ", degraded" } else { "" };
        let mut lines = vec![format!("{head}: mounted {access}{degraded}, process {}", live.pid)];
        let groups = live.stack.all().into_iter().filter(|ply| ply.objects.is_some());
        let grouped: Vec<_> = groups.flat_map(PlyReport::all).map(|ply| &ply.name).collect();
        let line =
            |(branch, ply): (String, &PlyReport)| branch + &describe(ply, grouped.contains(&&ply.name));
        lines.extend(tree(&live.stack, |ply| &ply.over).into_iter().map(line));
        let trees = live.stack.all().into_iter().filter_map(PlyReport::tree);
        // The copies of a mirror have the same conflicts.
        lines.extend(trees.max_by_key(|tree| tree.conflict_count).into_iter().flat_map(conflicts));
        lines.extend(live.stack.shortfalls().iter().map(|shortfall| format!("degraded: {shortfall}")));
        lines.extend(live.stack.advice().iter().map(|advice| format!("hint: {advice}")));
        lines.extend(live.stack.cautions().iter().map(|caution| format!("warning: {caution}")));
        lines.extend(live.volume_file.iter().map(|notice| format!("note: {notice}")));
        if live.damage.count > 0 {
            lines.push(format!("damage met: {}, most recently", live.damage.count));
            lines.extend(live.damage.recent.iter().map(|damage| format!("  {damage}")));
        }
        lines
    }
}

fn conflicts(tree: &ObjectsReport) -> Vec<String> {
    let more = tree.conflict_count.saturating_sub(tree.conflicts.len());
    let named = tree.conflicts.iter().map(|path| format!("conflict: {path}"));
    named.chain((more > 0).then(|| format!("conflict: and {more} more"))).collect()
}

/// The figures of a group are given once, at its head.
fn describe(ply: &PlyReport, is_grouped: bool) -> String {
    let mut facts = vec![ply.kind.clone()];
    facts.extend(ply.cipher.clone().filter(|_| ply.store.is_none()));
    facts.extend((ply.names == Some(false)).then(|| "plain names".into()));
    facts.extend(ply.parity.map(|parity| format!("parity {parity}")));
    if let Some(store) = &ply.store {
        let room = format!("{} free of {}", size(store.available_bytes), size(store.total_bytes));
        facts.extend([store.path.clone(), store.health.clone()]);
        if !is_grouped {
            facts.extend(ply.cipher.clone());
            // Only a store that tells no room is a server.
            facts.extend(store.objects.iter().flat_map(|objects| figures(objects, store.total_bytes == 0)));
        }
        facts.extend((store.total_bytes > 0).then_some(room));
    } else {
        facts.extend(ply.objects.iter().flat_map(|objects| figures(objects, objects.has_spool)));
        facts.extend(ply.lag.as_ref().map(|lag| lag.condition.clone()));
    }
    facts.extend(ply.differences.map(|number| count(number, "difference", "differences")));
    format!("{}: {}", ply.name, facts.join(", "))
}

fn figures(objects: &ObjectsReport, is_remote: bool) -> Vec<String> {
    let mut facts = vec![
        format!("commit {}", objects.commit),
        format!("{} stored ({} live)", size(objects.stored_bytes), size(objects.live_bytes)),
    ];
    facts.extend((objects.unsent_bytes > 0).then(|| format!("{} unsent", size(objects.unsent_bytes))));
    facts
        .extend((objects.spooled_bytes > 0).then(|| format!("{} in the spool", size(objects.spooled_bytes))));
    let reached = objects.last_reached.filter(|_| is_remote);
    facts.extend(reached.map(|time| format!("last reached {}", date(time.cast_signed()))));
    facts
}
