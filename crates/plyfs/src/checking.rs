//! A check of an open volume, its stores and then its tree. The command runs it, or else the daemon.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use plyfs_core::{Finding, Node};
use plyfs_fuse::Caches;
use plyfs_volume::ops::check::{Observer, check};
use plyfs_volume::{Assembly, Volume};
use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::offline::located::Located;
use crate::output::shown;
use crate::progress::{Progress, copied_line};
use crate::report::PlyReport;

/// What a check is to do.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Scope {
    pub repair: bool,
    /// Whether to name every file whose stored path is too long.
    pub names_all: bool,
}

/// What is known at the end, beside the findings.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Outcome {
    pub entries: u64,
    pub bytes: u64,
    pub degraded: bool,
    pub stack: Option<PlyReport>,
    pub volume_file: Vec<String>,
    /// The keys whose files were left out.
    pub missing_keys: Vec<String>,
}

/// What a read-only mount says to `--repair`.
pub fn refuse_repair() -> Failure {
    Failure::new(
        "cannot repair a volume that is mounted read-only",
        "leave out --repair; or unmount the volume, or mount it for writing, and run this again",
    )
}

/// How far a check has got.
#[derive(Default)]
pub struct Standing {
    is_resyncing: AtomicBool,
    checked: Progress,
}

impl Standing {
    pub fn line(&self, ply: &Assembly) -> String {
        if self.is_resyncing.load(Ordering::Relaxed) {
            let copied = ply.copied();
            copied_line(copied.done, copied.total)
        } else {
            format!("checking: {}", self.checked.amount())
        }
    }
}

pub struct Checking<'a> {
    pub volume: &'a Volume,
    pub ply: &'a Assembly,
    /// Those of the mount, if there is one.
    pub caches: Option<&'a Caches>,
    pub standing: &'a Standing,
    pub report: &'a (dyn Fn(Located) + Sync),
}

impl Checking<'_> {
    /// It fails only in a daemon, which may stop it.
    pub fn run(&self, Scope { repair, names_all }: Scope) -> plyfs_core::Result<Outcome> {
        let Self { ply, standing, .. } = *self;
        let missing_keys = ply.missing_keys().iter().map(ToString::to_string).collect();
        standing.is_resyncing.store(repair, Ordering::Relaxed);
        let behind = repair.then(|| ply.catch_up().err()).flatten();
        standing.is_resyncing.store(false, Ordering::Relaxed);

        let lagging = ply.lagging();
        PlyReport::of(ply).shortfalls().into_iter().for_each(|shortfall| self.notice(shortfall));
        self.report_stores(behind);
        check(ply, repair, names_all, self)?;
        let (now, stack) = (ply.lagging(), PlyReport::of(ply));
        // A store may be found to have failed only when it is read.
        if now.keys().any(|name| !lagging.contains_key(name)) {
            stack.shortfalls().into_iter().for_each(|shortfall| self.notice(shortfall));
        }
        Ok(Outcome {
            entries: standing.checked.entries(),
            bytes: standing.checked.bytes(),
            degraded: !now.is_empty(),
            stack: Some(stack),
            volume_file: ply.notices(),
            missing_keys,
        })
    }

    fn notice(&self, problem: String) {
        self.found(PathBuf::new(), Finding::notice(problem));
    }

    /// Reports what concerns no one file. `behind` is why a resync has failed.
    fn report_stores(&self, behind: Option<plyfs_volume::Error>) {
        let ply = self.ply;
        let mut notices = Vec::from_iter(behind.map(|error| error.to_string()));
        notices.extend(self.volume.url_notices());
        notices.into_iter().for_each(|notice| self.notice(notice));
        for error in ply.damaged_stores() {
            self.found(
                PathBuf::new(),
                Finding::damage(format!("{error}; `plyfs store replace` rebuilds it")),
            );
        }
        if let Some(damage) = ply.salvaged() {
            let mut finding = Finding::damage(damage);
            finding.repair = Some("went on without the changes that were lost with it".into());
            self.found(PathBuf::new(), finding);
        }
    }
}

impl Observer for Checking<'_> {
    fn checked(&self, entries: u64, bytes: u64) {
        self.standing.checked.add(entries, bytes);
    }

    fn found(&self, path: PathBuf, finding: Finding) {
        (self.report)(Located::new(path, finding));
    }

    fn mended(&self, node: &Arc<dyn Node>, findings: &[Finding]) {
        if let Some(caches) = self.caches {
            let repaired = findings.iter().filter(|finding| finding.repair.is_some());
            caches.refresh(node, repaired.filter_map(|finding| finding.entry.as_deref()));
        }
    }

    fn shown(&self, path: &Path) -> String {
        shown(path)
    }
}
