//! Inspects every node of a volume.
//!
//! In the [`background`] the tree may change meanwhile. The plies see to that within a node. Here, what has been
//! deleted is passed over, and so is an entry that moves to where the walk has already been.

mod long_paths;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use plyfs_core::{Errno, Error, Finding, Found, Inspect, Kind, Node, Ply, Result, Severity, background};

use self::long_paths::LongPaths;
use super::links::Links;
use super::walk::{Place, Visitor, walk};
use crate::Assembly;
use crate::editions::Editions;

/// Asking the stores how they are costs more than checking a small file. A ply that has just lost one refuses a repair
/// by itself.
const HEALTH_TRUSTED: Duration = Duration::from_millis(20);

/// Hears what a check finds, as it does.
pub trait Observer: Sync {
    /// So much more has been checked.
    fn checked(&self, entries: u64, bytes: u64);

    /// A finding of the node at `path`.
    fn found(&self, path: PathBuf, finding: Finding);

    /// A repair may have changed this node, and the entries that the findings are about.
    fn mended(&self, node: &Arc<dyn Node>, findings: &[Finding]);

    /// A path as text, for a finding that speaks of it.
    fn shown(&self, path: &Path) -> String;
}

/// Checks the whole tree. Unless it `names_all`, it names only the first few files whose stored paths are too long.
/// It fails only in the background: `ECANCELED` if it was stopped, and `ENOKEY` if a key was removed.
pub fn check(ply: &Assembly, repair: bool, names_all: bool, observer: &dyn Observer) -> Result<()> {
    let (links, long_paths) = (Links::default(), LongPaths::new(ply, names_all));
    let checker = Checker {
        ply,
        repair,
        observer,
        links,
        long_paths,
        interrupted: OnceLock::new(),
        asked: Mutex::default(),
    };
    walk(&ply.root(), &checker);
    checker.interrupted.into_inner().map_or_else(background::go_on, Err)?;
    checker.long_paths.notices().into_iter().for_each(|(path, notice)| observer.found(path, notice));
    Ok(())
}

struct Checker<'a> {
    ply: &'a Assembly,
    repair: bool,
    observer: &'a dyn Observer,
    /// For a node that has been inspected, the path under which damage was reported, if any was.
    links: Links<Option<PathBuf>>,
    long_paths: LongPaths,
    interrupted: OnceLock<Error>,
    /// When the stores were last asked, and whether all were current.
    asked: Mutex<Option<(Instant, bool)>>,
}

/// Whether the user has deleted a node since it was found. Its attributes alone may be those of one store that has
/// lost it.
fn is_deleted(place: &Place<usize>, node: &Arc<dyn Node>) -> bool {
    let Some(parent) = place.parent.as_ref().filter(|_| background::is_on()) else { return false };
    node.attr().map_or_else(|error| is_gone(&error), |attr| attr.links == 0)
        && !parent.found.node.lookup(&place.name).is_ok_and(|found| Arc::ptr_eq(&found.node, node))
}

fn is_gone(error: &Error) -> bool {
    error.is(Errno::NOENT) || error.is(Errno::STALE)
}

impl Assembly {
    /// Hears of the keys that the volume has been given since it was opened, perhaps on another device. A check would
    /// take their entries for damage. Nothing vouches for the list, which can only make a repair more careful.
    #[doc(hidden)]
    pub fn expect_new_keys(&self) -> crate::Result<()> {
        let Ok(keyring) = self.keyring() else { return Ok(()) };
        let now = Editions::again(self.site.places(), &self.site.document())?;
        let mut all_keys = self.all_keys.lock();
        let new: BTreeSet<_> = now
            .all()
            .flat_map(|versions| versions.fingerprints())
            .filter(|key| !all_keys.contains(key))
            .collect();
        if !new.is_empty() {
            all_keys.extend(new);
            keyring.expect(&all_keys);
        }
        Ok(())
    }
}

impl Checker<'_> {
    /// A store that is not read may hold what is damaged here, and would get the zeros of a repair on its return.
    fn how(&self) -> Inspect {
        if !self.repair {
            return Inspect::Look;
        }
        let mut asked = self.asked.lock();
        let recent = asked.filter(|(when, _)| when.elapsed() < HEALTH_TRUSTED);
        let ask = || {
            let are_current = self.ply.lagging().is_empty();
            (Instant::now(), are_current)
        };
        if asked.insert(recent.unwrap_or_else(ask)).1 { Inspect::Repair } else { Inspect::Look }
    }

    /// Notes an error that says nothing of the volume, but keeps the check from being complete.
    fn interrupts(&self, error: &Error) -> bool {
        let interrupts = background::go_on().is_err() || (background::is_on() && error.is(Errno::NOKEY));
        if interrupts {
            self.interrupted.get_or_init(|| error.clone());
        }
        interrupts
    }

    fn unreadable(&self, error: Error) -> Option<Finding> {
        (!self.interrupts(&error)).then(|| Finding::damage(format!("cannot read it: {error}")))
    }

    fn findings(&self, node: &Arc<dyn Node>, how: Inspect) -> Vec<Finding> {
        match node.inspect(how, None) {
            Ok(findings) => {
                if findings.iter().any(|finding| finding.repair.is_some()) {
                    self.observer.mended(node, &findings);
                }
                findings
            }
            // The error has taken the place of the findings.
            Err(error) if how == Inspect::Repair => {
                self.observer.mended(node, &[]);
                if self.interrupts(&error) {
                    return Vec::new();
                }
                let mut findings = self.findings(node, Inspect::Look);
                findings.push(Finding::notice(format!("cannot repair it: {error}")));
                findings
            }
            Err(error) => self.unreadable(error).into_iter().collect(),
        }
    }

    fn inspect(&self, place: &Place<usize>, Found { node, attr }: &Found) -> Option<PathBuf> {
        let mut findings = self.findings(node, self.how());
        if !findings.is_empty() && is_deleted(place, node) {
            findings.retain(|finding| finding.repair.is_some());
        }
        let is_damaged = findings.iter().any(|finding| finding.severity == Severity::Damage);
        findings.into_iter().for_each(|finding| self.observer.found(place.path(), finding));
        self.observer.checked(0, if attr.kind == Kind::File { attr.size } else { 0 });
        is_damaged.then(|| place.path())
    }
}

impl Visitor for Checker<'_> {
    /// The length of its stored path.
    type State = usize;

    fn visit(&self, place: &Place<usize>, found: &Found) -> Result<Option<usize>> {
        self.observer.checked(place.parent.is_some().into(), 0);
        self.links.share(found, |inspected| match inspected {
            Some(None) => {}
            Some(Some(first)) => {
                let notice = Finding::notice(format!("it is a hard link to {}", self.observer.shown(first)));
                self.observer.found(place.path(), notice);
            }
            None => *inspected = Some(self.inspect(place, found)),
        });
        Ok(Some(self.long_paths.measure(place, found.attr.kind)))
    }

    fn fail(&self, place: &Place<usize>, error: Error) {
        if !(background::is_on() && is_gone(&error) && has_changed(place)) {
            self.unreadable(error).into_iter().for_each(|finding| self.observer.found(place.path(), finding));
        }
    }
}

/// Whether a change by the user explains why an entry could not be found or listed.
fn has_changed(place: &Place<usize>) -> bool {
    let Some(parent) = &place.parent else { return false };
    let is_usable = |found: Found| {
        found.attr.kind != Kind::Directory || found.node.list().is_ok() || is_deleted(place, &found.node)
    };
    match parent.found.node.lookup(&place.name) {
        Ok(found) => is_usable(found),
        Err(error) => error.is(Errno::NOENT) || is_deleted(&parent.place, &parent.found.node),
    }
}
