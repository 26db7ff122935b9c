//! `plyfs check`. Findings are printed as they are made, so an interrupted repair has told what it did.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::{Access, Error, Finding, Found, Inspect, Kind, Node, Ply, Severity};
use plyfs_volume::{Assembly, ErrorKind, ObjectOptions, Sharing, Volume};
use serde::Serialize;
use serde_json::Value;

use crate::failure::{DAMAGE, Failure, Result};
use crate::offline::links::Links;
use crate::offline::located::Located;
use crate::offline::long_paths::LongPaths;
use crate::offline::stored;
use crate::offline::walk::{Place, Visitor, walk};
use crate::opening::{OpenArgs, Opening};
use crate::output::{count, print, print_json, quoted, shown};
use crate::progress::{Progress, aside, copying};
use crate::report::PlyReport;
use crate::threads::Threads;

#[derive(clap::Args)]
pub struct Check {
    /// The folder that holds plyfs.toml, or the URL of a store
    volume: PathBuf,
    /// Mend what another store can; of the rest, keep every authentic byte. It needs all the stores
    #[arg(long)]
    repair: bool,
    /// Refuse an object store that is older than this file remembers, and keep the file up to date
    #[arg(long, value_name = "FILE")]
    remember: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    threads: Threads,
    #[command(flatten)]
    secret: OpenArgs,
}

/// What `--json` prints.
#[derive(Default, Serialize)]
struct Report {
    entries: u64,
    bytes: u64,
    damage: u64,
    repaired: u64,
    notices: u64,
    degraded: bool,
    stack: Option<PlyReport>,
    volume_file: Vec<String>,
    findings: Vec<Value>,
}

impl Check {
    pub fn run(self) -> Result {
        self.threads.apply();
        let (volume, ply) = self.open().map_err(|failure| self.unopened(failure))?;
        let behind = self.repair.then(|| copying(|| ply.copied(), || ply.catch_up()).err()).flatten();
        let (progress, links, tally) = Default::default();
        let long_paths = LongPaths::new(&ply, self.json);
        let checker =
            Checker { ply: &ply, repair: self.repair, json: self.json, progress, links, long_paths, tally };
        checker.report_stores(&volume, behind);
        checker.progress.during("checking", || walk(&ply.root(), &checker));
        checker.long_paths.notices().into_iter().for_each(|notice| checker.report_located(notice));
        let (degraded, stack) = (!ply.lagging().is_empty(), PlyReport::of(&ply));
        let (progress, mut tally) = (checker.progress, checker.tally.into_inner());
        let closed = stored(ply.close());

        let Tally { damage, repaired, notices, .. } = tally;
        let printed = if self.json {
            tally.kept.sort_by(|a, b| a.path.cmp(&b.path));
            print_json(&Report {
                entries: progress.entries(),
                bytes: progress.bytes(),
                damage,
                repaired,
                notices,
                degraded,
                stack: Some(stack),
                volume_file: ply.notices(),
                findings: tally.kept.iter().map(Located::json).collect(),
            })
        } else {
            let (amount, notices) = (progress.amount(), count(notices, "notice", "notices"));
            print(&format!("checked {amount}: {damage} damaged, {repaired} repaired, {notices}\n"))
        };
        closed?;
        if damage == 0 {
            return printed;
        }
        let again = format!("`plyfs check {} --repair`", quoted(&self.volume));
        let hint = if self.repair && !degraded {
            "check that the store is readable, writable and not full, and run this again".into()
        } else if degraded {
            format!(
                "no file is repaired while a store is not current, since it may have the good bytes: attach it, or \
                 give it up with `plyfs store replace` or `remove`; then run {again}"
            )
        } else {
            format!("put back those files from a backup, or run {again} to keep what is left")
        };
        let message = format!("{} has damage in {}", self.volume.display(), count(damage, "place", "places"));
        Err(Failure { status: DAMAGE, ..Failure::new(message, hint) })
    }

    fn open(&self) -> Result<(Volume, Arc<Assembly>)> {
        let access = if self.repair { Access::Write } else { Access::Read };
        let mut opening = Opening::begin(&self.volume, &self.secret, access, Sharing::WithReaders, "check")?;
        let mut options = ObjectOptions::default();
        (options.remember, options.salvage) = (self.remember.clone(), self.repair);
        opening.claim.use_objects(&options)?;
        opening.unlock(&self.secret)
    }

    /// A store that is too damaged to be opened is a finding too.
    fn unopened(&self, failure: Failure) -> Failure {
        if failure.kind != Some(ErrorKind::DamagedStore) {
            return failure;
        }
        if self.json {
            let findings =
                vec![Located::new(PathBuf::new(), Finding::damage(failure.message.clone())).json()];
            // The damage matters more than a broken output.
            let _ = print_json(&Report { damage: 1, findings, ..Report::default() });
        }
        Failure { status: DAMAGE, ..failure }
    }
}

struct Checker<'a> {
    ply: &'a Assembly,
    repair: bool,
    json: bool,
    progress: Progress,
    /// For a node that has been inspected, the path under which damage was reported, if any was.
    links: Links<Option<PathBuf>>,
    long_paths: LongPaths,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    /// What is still there.
    damage: u64,
    repaired: u64,
    notices: u64,
    kept: Vec<Located>,
}

fn unreadable(error: Error) -> Finding {
    Finding::damage(format!("cannot read it: {error}"))
}

impl Checker<'_> {
    /// A store that is not read may hold what is damaged here, and would get the zeros of a repair on its return.
    fn how(&self) -> Inspect {
        if self.repair && self.ply.lagging().is_empty() { Inspect::Repair } else { Inspect::Look }
    }

    /// Reports what concerns no one file. `behind` is why catching up has failed.
    fn report_stores(&self, volume: &Volume, behind: Option<plyfs_volume::Error>) {
        let ply = self.ply;
        let mut notices = PlyReport::of(ply).shortfalls();
        notices.extend(behind.map(|error| error.to_string()));
        notices.extend(
            ply.awaits_recovery().then(|| "a crash has left work, which a mount or --repair finishes".into()),
        );
        notices.extend(volume.url_notices());
        let top = Place { parent: None, name: Default::default() };
        notices.into_iter().for_each(|notice| self.report(&top, Finding::notice(notice)));
        for error in ply.damaged_stores() {
            self.report(&top, Finding::damage(format!("{error}; `plyfs store replace` rebuilds it")));
        }
        if let Some(damage) = ply.salvaged() {
            let mut finding = Finding::damage(damage);
            finding.repair = Some("went on from the last whole state, without the later changes".into());
            self.report(&top, finding);
        }
    }

    fn findings(&self, node: &dyn Node, how: Inspect) -> Vec<Finding> {
        node.inspect(how, None).unwrap_or_else(|error| match how {
            // The error has taken the place of the findings.
            Inspect::Repair => {
                let mut findings = self.findings(node, Inspect::Look);
                findings.push(Finding::notice(format!("cannot repair it: {error}")));
                findings
            }
            _ => vec![unreadable(error)],
        })
    }

    fn report(&self, place: &Place<usize>, finding: Finding) {
        self.report_located(Located::new(place.path(), finding));
    }

    fn report_located(&self, located: Located) {
        let mut tally = self.tally.lock();
        let (label, counter) = match (located.finding.severity, &located.finding.repair) {
            (Severity::Damage, None) => ("damage", &mut tally.damage),
            (Severity::Damage, Some(_)) => ("repaired", &mut tally.repaired),
            _ => ("notice", &mut tally.notices),
        };
        *counter += 1;
        if self.json {
            tally.kept.push(located);
        } else {
            // If the output is broken, printing the summary will say so.
            let _ = aside(|| print(&format!("{label}: {}\n", located.text())));
        }
    }
}

impl Visitor for Checker<'_> {
    /// The length of its stored path.
    type State = usize;

    fn visit(&self, place: &Place<usize>, found: &Found) -> plyfs_core::Result<Option<usize>> {
        self.progress.add(place.parent.is_some().into(), 0);
        self.links.share(found, |inspected| match inspected {
            Some(None) => {}
            Some(Some(first)) => {
                self.report(place, Finding::notice(format!("it is a hard link to {}", shown(first))))
            }
            None => {
                let findings = self.findings(&*found.node, self.how());
                let damaged = findings.iter().any(|finding| finding.severity == Severity::Damage);
                *inspected = Some(damaged.then(|| place.path()));
                findings.into_iter().for_each(|finding| self.report(place, finding));
                self.progress.add(0, if found.attr.kind == Kind::File { found.attr.size } else { 0 });
            }
        });
        Ok(Some(self.long_paths.measure(place, found.attr.kind)))
    }

    fn fail(&self, place: &Place<usize>, error: Error) {
        self.report(place, unreadable(error));
    }
}
