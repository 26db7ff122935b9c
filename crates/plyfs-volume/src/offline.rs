//! A volume that may be away from its store: what waits on this device, and the files that are kept for that time.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use plyfs_core::{Access, Errno, Ply};
use plyfs_objects::store::{Backlog, Spool};
use plyfs_objects::{Objects, Store};

use crate::remotes::Purpose;
use crate::state::Marks;
use crate::trees::OpenTree;
use crate::{Assembly, Error, ErrorKind, Layer, LayerKind, Result};

/// A file or folder that is kept in the cache.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OfflinePath {
    /// From the top of the volume, for which it is empty.
    pub path: PathBuf,
    /// The bytes that the cache still lacks, or `None` if the volume no longer has that path.
    pub missing: Option<u64>,
}

impl Assembly {
    fn spools(&self) -> Vec<Arc<Spool>> {
        self.site.trees.some(|_| true).iter().filter_map(|open| open.local.any_spool()).collect()
    }

    /// Whether it takes writes while its store is away.
    pub fn has_spool(&self) -> bool {
        self.site.trees.some(|_| true).iter().any(|open| open.local.works_offline())
    }

    /// The changes that exist nowhere but in this device's spool, if there are any. It makes no request.
    pub fn backlog(&self) -> Option<Backlog> {
        self.spools().iter().map(|spool| spool.backlog()).find(|backlog| backlog.has_changes)
    }

    /// Has every sync wait only for the spool once `grace` is over, also for the uploads that are under way by then.
    pub fn spool_after(&self, grace: Duration) {
        self.spools().iter().for_each(|spool| spool.hurry(Instant::now() + grace));
    }

    /// Settles `top`. What a full store refuses goes into the spool, since it has been accepted.
    pub(crate) fn settle_or_spool(&self, top: &dyn Ply) -> plyfs_core::Result<()> {
        match (top.settle(), self.spools().first()) {
            (Err(error), Some(spool)) if error.is(Errno::NOSPC) => spool.taking_all(|| top.settle()),
            (settled, _) => settled,
        }
    }

    /// Settles, and tries once to send what waits in the spool. [`backlog`](Self::backlog) tells what is left.
    pub fn send(&self) -> plyfs_core::Result<()> {
        let away = self.site.trees.some(|_| true).into_iter().filter(|open| open.group.is_away());
        away.for_each(|open| open.group.reconnect());
        self.settle()?;
        self.spools().iter().for_each(|spool| _ = spool.send());
        Ok(())
    }

    /// Whether `failure`, which settling gave, is that of an object store which may yet take what is in memory.
    pub fn may_recover_from(&self, failure: &plyfs_core::Error) -> bool {
        let is_held_up = |open: &OpenTree| {
            let status = open.tree.status();
            status.full || status.trouble.is_some() || open.local.store.is_away()
        };
        let is_final = failure.is(Errno::ROFS) || failure.is_damage();
        !is_final && self.site.trees.some(|_| true).iter().any(is_held_up)
    }

    /// Sends what waits, resyncs the stores that are stale, and fetches other devices' changes and the offline files.
    /// It succeeds with a [`backlog`](Self::backlog) if the store answers and takes nothing.
    pub fn sync(&self) -> Result<()> {
        let (stack, places) = (self.stack(), self.site.places());
        self.spread_trees(&stack).iter().for_each(|(_, open)| open.group.reconnect());
        let lagging = self.lagging();
        self.send().map_err(|error| self.site.explain("sync", &error))?;
        for own in stack.trees().into_iter().rev().filter(|tree| !lagging.contains_key(&tree.head.name)) {
            let Some(OpenTree { tree, local, .. }) = self.site.trees.opened(own.name) else { continue };
            let failed = |error| self.site.tree_failed(own, "fetch from", &error);
            let refreshed = tree.refresh();
            // The history that this device keeps answers for a store that is away.
            local.outage().map_or(refreshed, Err).map_err(failed)?;
            // So that a passphrase that was removed elsewhere no longer opens what this device keeps.
            for member in own.members().into_iter().filter(|member| !lagging.contains_key(&member.name)) {
                match &member.kind {
                    LayerKind::Objects { url } if own.is_spread() => {
                        _ = places.visit(&member.name, url, Purpose::Look)
                    }
                    LayerKind::Objects { url } => _ = places.visit(&member.name, url, Purpose::Use)?,
                    _ => {}
                }
            }
            local.marks.iter().try_for_each(|marks| marks.fetch(&tree, true)).map_err(failed)?;
        }
        if self.site.locks.access == Access::Write && !lagging.is_empty() {
            // A store that stays behind is reported as ever.
            let _ = self.catch_up();
        }
        self.send().map_err(|error| self.site.explain("sync", &error))
    }

    /// `None` if all the stores are on this machine.
    fn marks(&self) -> Result<Option<(Arc<Marks>, Arc<Objects>)>> {
        let stack = self.stack();
        let stores = stack.top().stores();
        if stores.iter().all(|store| store.is_local()) {
            return Ok(None);
        }
        let mut open = self.site.trees.some(|_| stack.is_one_tree()).into_iter();
        if let Some((marks, tree)) = open.find_map(|open| Some((open.local.marks.clone()?, open.tree))) {
            return Ok(Some((marks, tree)));
        }
        let (why, hint) = match () {
            () if !stack.is_one_tree() => {
                ("the volume is a mirror of files", "give it a copy on this machine, with `plyfs store add`")
            }
            () if self.is_deniable() => {
                ("the volume is deniable", "run `plyfs deniable VOLUME off`, and mount it again")
            }
            () => ("this mount has no cache or no spool", "mount again, and see to its warnings"),
        };
        Err(Error::refused(format!("nothing can be kept for offline use: {why}"), hint))
    }

    /// Keeps a file or folder in the cache from now on, and fetches it. Says whether that is needed at all, which it
    /// is not if the stores are on this machine.
    pub fn keep_offline(&self, path: &Path) -> Result<bool> {
        let (Some((marks, tree)), path) = (self.marks()?, from_top(path)) else { return Ok(false) };
        let encrypts = |layer: &&Layer| matches!(layer.kind, LayerKind::Encrypt { .. });
        let stack = self.stack();
        let lowest = stack.lowest_lone_tree();
        let above = lowest.map(|tree| stack.above(&tree.head.name)).unwrap_or_default();
        if above.iter().map(|(layer, _)| layer).any(encrypts) && !path.as_os_str().is_empty() {
            let message = "under an encrypt ply, only the whole volume can be kept for offline use";
            return Err(Error::refused(message, "name the mount point"));
        }
        marks.set(&path, true).map_err(list_failure)?;
        marks.fetch(&tree, true).map(|()| true).map_err(|error| {
            let message = format!("it is marked for offline use, but not all of it is here: {error}");
            Error::new(
                ErrorKind::System,
                message,
                "put that right; the mount or `plyfs sync` fetches the rest",
            )
        })
    }

    /// Lets the cache drop a file or folder again. Says whether it was marked.
    pub fn release_offline(&self, path: &Path) -> Result<bool> {
        let Some((marks, tree)) = self.marks()? else { return Ok(false) };
        let was_marked = marks.set(&from_top(path), false).map_err(list_failure)?;
        marks.pin(&tree).map(|_| was_marked).map_err(list_failure)
    }

    /// The files and folders that are marked for offline use.
    pub fn offline_paths(&self) -> Result<Vec<OfflinePath>> {
        let Ok(Some((marks, tree))) = self.marks() else { return Ok(Vec::new()) };
        let list = marks.list(&tree).map_err(list_failure)?;
        Ok(list.into_iter().map(|(path, missing)| OfflinePath { path, missing }).collect())
    }

    /// The bytes of offline files that are still to be fetched, while that is under way.
    pub fn unfetched(&self) -> u64 {
        let trees = self.site.trees.some(|_| true);
        trees.iter().flat_map(|open| &open.local.marks).map(|marks| marks.left()).sum()
    }
}

fn from_top(path: &Path) -> PathBuf {
    path.components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

fn list_failure(error: plyfs_core::Error) -> Error {
    Error::new(ErrorKind::System, error.to_string(), "check the state folder, and that its disk is not full")
}
