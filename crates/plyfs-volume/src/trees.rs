//! The trees of a volume's objects plies, while it is in use.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use plyfs_core::{Access, Errno, Ply};
use plyfs_objects::store::group::Group;
use plyfs_objects::store::{Area, Name};
use plyfs_objects::{Objects, Store};
use plyfs_plies::tower::Beneath;

use crate::grouping::Tree;
use crate::heads::Heads;
use crate::remotes::Purpose;
use crate::site::Site;
use crate::site::members::absentees;
use crate::state::Local;
use crate::watchdog::{self, PATIENCE};
use crate::{Error, ErrorKind, LayerKind, Result};

const STALE_HINT: &str = "if a sync client is still copying it, wait; if you have restored it yourself, or its newest \
    objects are lost, add --degraded to go on from the older state";

const LAG_HINT: &str = "if sync clients carry the stores, wait until each has finished; otherwise put the objects back \
    from a backup, or go on without what is lost, with `plyfs check --repair`";

/// How a volume's object stores are used.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ObjectOptions {
    /// A folder for the cache in place of the device's own, and the most bytes that each store may keep there. It is
    /// used for a deniable volume too.
    pub cache: Option<(PathBuf, u64)>,
    /// The most bytes that each store may keep in the device's own cache. Without it, that cache is only read.
    pub cache_size: Option<u64>,
    /// A file that remembers the newest commits of each store, beside the device's own memory of them.
    pub remember: Option<PathBuf>,
    /// Whether to delete what crashes have left and, in a lone store, to go on without what is lost.
    pub salvage: bool,
    /// Whether the stores are being checked, so that no copy on this device stands in for them.
    pub checks: bool,
    /// Whether a sync returns once the spool is durable, also while the store answers.
    pub waits_only_for_spool: bool,
    /// Whether the files that are marked for offline use are kept current in the background.
    pub follows_marks: bool,
}

/// A tree, its group, and what this device has put between the two.
#[derive(Clone)]
pub(crate) struct OpenTree {
    pub(crate) tree: Arc<Objects>,
    pub(crate) local: Arc<Local>,
    pub(crate) group: Arc<Group>,
}

impl OpenTree {
    fn close(&self) -> plyfs_core::Result<()> {
        let close = || self.tree.close();
        let closed = match self.local.spool.as_ref().filter(|spool| !spool.is_drained()) {
            Some(spool) => spool.taking_all(close),
            None => close(),
        };
        self.local.close();
        closed
    }
}

#[derive(Default)]
pub(crate) struct Trees {
    options: ObjectOptions,
    heads: Option<Heads>,
    /// A tree stays open while a mirror above does without it, since it may hold what is not sent yet.
    open: Mutex<BTreeMap<String, OpenTree>>,
    /// Why a tree could not be opened.
    failures: Mutex<BTreeMap<String, Error>>,
    /// The damage that made a lone store go on from an earlier state.
    pub(crate) salvaged: OnceLock<String>,
    /// The trees that are to be accepted in the state that is there, and whether one was older than what had been seen.
    pub(crate) preferred: Mutex<BTreeSet<String>>,
    pub(crate) has_gone_back: AtomicBool,
    /// Each is held while the tree of that name is opened.
    opening: Mutex<BTreeMap<String, Arc<Mutex<()>>>>,
    /// It is set under the lock on `open`.
    closed: AtomicBool,
}

impl Trees {
    pub(crate) fn new(options: &ObjectOptions) -> Result<Self> {
        let heads = options.remember.as_deref().map(Heads::named).transpose()?;
        Ok(Self { options: options.clone(), heads, ..Self::default() })
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Objects>> {
        Some(self.opened(name)?.tree)
    }

    pub(crate) fn opened(&self, name: &str) -> Option<OpenTree> {
        self.open.lock().get(name).cloned()
    }

    pub(crate) fn failures(&self) -> Vec<Error> {
        self.failures.lock().values().cloned().collect()
    }

    pub(crate) fn failure(&self, name: &str) -> Option<Error> {
        self.failures.lock().get(name).cloned()
    }

    /// The trees that are open and `wanted`. Asking one whose disk hangs may hang too.
    pub(crate) fn some(&self, wanted: impl Fn(&str) -> bool) -> Vec<OpenTree> {
        self.open.lock().iter().filter(|(name, _)| wanted(name)).map(|(_, open)| open.clone()).collect()
    }

    /// Opens `tree`, unless it is open. If it is not `alone`, a ply above can do without it.
    pub(crate) fn connect(
        &self,
        site: &Arc<Site>,
        tree: Tree<'_>,
        beneath: &Beneath,
        alone: bool,
    ) -> Result<Arc<Objects>> {
        let (places, name) = (site.places(), tree.name);
        if let Some(open) = self.opened(name).filter(|_| !alone && tree.head.tree.is_some()) {
            open.group.reconnect();
            let shortfall = absentees(&open.group).filter(|_| open.group.is_away());
            shortfall
                .map_or(Ok(()), |absentees| Err(too_few(site, &open.group, Errno::NODEV, &absentees)))?;
        }
        // First, since the tree itself cannot be asked while its disk hangs.
        if !alone && let LayerKind::Objects { url } = &tree.head.kind {
            let (remote, _) = places.visit(name, url, Purpose::Look)?;
            // A frozen disk still reads. Loading a tree may rightly take long, so it has no deadline of its own.
            if site.locks.access == Access::Write && url.local_path().is_some() {
                remote
                    .store
                    .delete(&Name(rand::random(), Area::Flat))
                    .map_err(|error| remote.failed("write to", &error))?;
            }
        }
        let is_well = |tree: &Arc<Objects>| alone || tree.status().trouble.is_none() || tree.settle().is_ok();
        if let Some(tree) = self.get(name).filter(is_well) {
            return Ok(tree);
        }
        let opening = self.opening.lock().entry(name.into()).or_default().clone();
        let (_opening, closed) = (opening.lock(), || Error::refused("the volume is closed", "open it again"));
        if self.closed.load(Ordering::Relaxed) {
            return Err(closed());
        }
        self.disconnect(name);
        let opened =
            site.open_group(tree, beneath, true).and_then(|group| self.open(site, tree, group, alone));
        let opened =
            opened.inspect_err(|error| _ = self.failures.lock().insert(name.into(), error.clone()))?;
        let mut open = self.open.lock();
        if self.closed.load(Ordering::Relaxed) {
            drop(open);
            return Err(closed());
        }
        open.insert(name.into(), opened.clone());
        Ok(opened.tree)
    }

    fn open(&self, site: &Site, own: Tree<'_>, group: Arc<Group>, alone: bool) -> Result<OpenTree> {
        let (access, key) = (site.locks.access, site.tree_key(own)?);
        let absent = || absentees(&group).filter(|_| own.lone_url().is_none());
        let failed = |error: plyfs_core::Error| {
            // The stores that are away may have what seems to be lost.
            let seems_lost = error.is_outage() || error.is_damage() || error.is(Errno::NOENT);
            match absent().filter(|_| seems_lost) {
                Some(absentees) => too_few(site, &group, Errno::NODEV, &absentees),
                None if error.is_damage() && own.is_spread() => {
                    site.tree_failed(own, "open", &error).with_hint(LAG_HINT)
                }
                None => site.tree_failed(own, "open", &error),
            }
        };
        let options = (&self.options, self.heads.as_ref());
        let local = Local::new(site, own, (group.clone(), &key), options, alone).map_err(failed)?;
        for member in own.members().into_iter().filter(|_| local.works_offline()) {
            if let LayerKind::Objects { url } = &member.kind {
                site.places().remotes.set_expendable(&site.places().url_of(&member.name, url), true);
            }
        }
        let attempt = |access, salvage, remembered: &[_]| {
            let mut options = local.options(remembered);
            (options.access, options.salvage, options.is_exclusive) = (access, salvage, !alone);
            options.area = if site.is_deniable() { Area::Flat } else { Area::Log };
            options.group = Some(group.clone());
            Objects::open(local.store.clone(), &key, options)
        };
        let open = |access, salvage, remembered: &[_]| match attempt(access, salvage, remembered) {
            // What was kept may be of a time when the store was damaged.
            Err(error) if error.is_damage() && local.prefer_store(&self.options) => {
                attempt(access, salvage, remembered)
            }
            opened => opened,
        };
        let (mut remembered, salvages) = (local.remembered()?, self.options.salvage && absent().is_none());
        let whole =
            |tree: Arc<Objects>| if tree.status().waiting == 0 { Ok(tree) } else { Err(lost_commit()) };
        let (mut damage, waiting) = match salvages.then(|| open(Access::Read, false, &[])) {
            // A member that went back to an older state would still pass for current in its group.
            Some(probe) if !alone => probe.and_then(whole).map(|_| (None, 0)).map_err(failed)?,
            Some(Err(error)) if !error.is_damage() => return Err(failed(error)),
            Some(Err(damage)) => (Some(damage), 0),
            Some(Ok(tree)) => (None, tree.status().waiting),
            None => (None, 0),
        };
        let mut opened = open(access, salvages, &remembered);
        let is_stale = opened.as_ref().is_err_and(|error| error.is(Errno::STALE));
        if is_stale && waiting > 0 {
            damage = Some(plyfs_core::Error::damage("a commit that this device has seen is lost"));
        }
        // In an outage it is only this device's copy of the history that falls short.
        if is_stale
            && local.outage().is_none()
            && (damage.is_some() || self.may_go_back(site, own, alone, salvages))
        {
            local.go_back(access, failed)?;
            self.has_gone_back.store(true, Ordering::Relaxed);
            remembered.clear();
            opened = open(access, salvages, &remembered);
        }
        let opened = if alone { opened } else { opened.and_then(whole) };
        let tree = opened.map_err(|error| match local.outage() {
            Some(outage) if error.is(Errno::STALE) || error.is_damage() => failed(outage),
            _ if error.is(Errno::STALE) => match absent() {
                Some(absentees) => too_few(site, &group, Errno::STALE, &absentees),
                None => self.stale(&site.place_of(own)),
            },
            _ => failed(error),
        })?;
        if let Some(damage) = damage.or_else(|| (tree.status().waiting < waiting).then(lost_commit)) {
            self.salvaged.get_or_init(|| format!("{}: {damage}", site.place_of(own)));
        }
        local.start(&tree, &remembered, self.options.follows_marks).map_err(failed)?;
        Ok(OpenTree { tree, local: Arc::new(local), group })
    }

    /// Whether a store may be opened in an older state than this device has seen of it.
    fn may_go_back(&self, site: &Site, tree: Tree<'_>, alone: bool, salvages: bool) -> bool {
        match self.heads {
            _ if site.accepts_stale || self.preferred.lock().contains(tree.name) => true,
            Some(_) => salvages,
            // A mirror has its own memory, and a group that stands without the store will resync it.
            None => !alone && (site.stack().is_mirrored(&tree.head.name) || site.is_standing()),
        }
    }

    fn stale(&self, place: &str) -> Error {
        let kind = if self.options.checks { ErrorKind::DamagedStore } else { ErrorKind::Stale };
        let message = format!(
            "cannot open {place}: it lacks commits that this device has seen, so it has been rolled back"
        );
        Error::new(kind, message, STALE_HINT)
    }

    /// Tells a tree whether it has all the volume's stores. Says whether the volume then works without them.
    pub(crate) fn set_alone(&self, name: &str, is_alone: bool) -> bool {
        let Some(OpenTree { tree, local, .. }) = self.opened(name) else { return false };
        if local.set_alone(is_alone) {
            tree.set_exclusive(!is_alone);
        }
        local.works_offline()
    }

    /// Lets go of a tree and its stores, whatever it has not sent.
    pub(crate) fn disconnect(&self, name: &str) {
        self.failures.lock().remove(name);
        let open = self.open.lock().remove(name);
        open.into_iter().for_each(|open| abandon(open, PATIENCE));
    }

    /// From now on, no tree is opened.
    pub(crate) fn bar(&self) {
        let _open = self.open.lock();
        self.closed.store(true, Ordering::Relaxed);
    }

    /// With a `patience`, it waits no longer than that, and only warns of a failure.
    pub(crate) fn close(&self, name: &str, patience: Option<Duration>) -> plyfs_core::Result<()> {
        match (self.opened(name), patience) {
            (Some(open), None) => return open.close(),
            (Some(open), Some(patience)) => abandon(open, patience),
            (None, _) => {}
        }
        Ok(())
    }

    /// Each closes when the last of its nodes is dropped.
    pub(crate) fn drop_all(&self) {
        let open = std::mem::take(&mut *self.open.lock());
        self.failures.lock().clear();
        drop(open);
    }

    /// Makes the memory of the trees' commits durable. It asks no tree, so it does not hang.
    pub(crate) fn remember(&self) -> Result<()> {
        self.some(|_| true).iter().map(|open| open.local.remember()).fold(Ok(()), Result::and)
    }
}

fn too_few(site: &Site, group: &Group, errno: Errno, absentees: &str) -> Error {
    let what = match errno {
        Errno::STALE => "the stores that are there lack changes that this device has seen",
        _ if group.is_away() => "too few stores are there",
        _ => "the stores that are there are not enough, since one of them is stale or damaged",
    };
    site.explain("open", &plyfs_core::Error::new(errno, format!("{what}: {absentees}")))
}

fn lost_commit() -> plyfs_core::Error {
    plyfs_core::Error::damage("a commit is missing")
}

/// Closes a tree, but does not wait for a store that is in trouble.
fn abandon(open: OpenTree, patience: Duration) {
    watchdog::aside(patience, move || {
        let is_well = open.tree.status().trouble.is_none();
        let close =
            move || open.close().unwrap_or_else(|error| log::warn!("a store was not closed: {error}"));
        if is_well { close() } else { drop(std::thread::Builder::new().spawn(close)) }
    });
}
