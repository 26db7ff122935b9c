//! A volume in use: its top ply, and how its stores are doing.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use plyfs_core::{Access, Node, Ply};
use plyfs_crypto::{Fingerprint, Key};
use plyfs_plies::health::{Condition, MemberHealth, Progress};
use plyfs_plies::trace::Figures;

use crate::grouping::Tree;
use crate::ops::hand_in::HandIn;
use crate::site::{OwnTower, Site};
use crate::trees::OpenTree;
use crate::watchdog::{self, GLANCE, PATIENCE};
use crate::{
    Error, ErrorKind, Layer, LayerKind, Result, Stack, Store, StoreState, TreeHealth, copies, sync_clients,
};

/// A stack that has been built. It is its top ply, and keeps the locks. Call [`Ply::settle`] before dropping it.
pub struct Assembly {
    top: Arc<dyn Ply>,
    pub(crate) tower: OwnTower,
    pub(crate) site: Arc<Site>,
    /// Held throughout a change of stores.
    pub(crate) changing: Mutex<()>,
    /// Held while keys are added.
    pub(crate) all_keys: Mutex<Vec<Fingerprint>>,
    /// Found before a mount could cover a store.
    sync_clients: BTreeMap<String, &'static str>,
    /// The outcome of closing. A second try would pass over the store that made the first fail.
    closed: OnceLock<plyfs_core::Result<()>>,
}

impl Assembly {
    pub(crate) fn open(site: Arc<Site>, keys: Vec<Key>, all_keys: Vec<Fingerprint>) -> Result<Arc<Self>> {
        let hand_in = HandIn::begin(&site, &keys)?;
        let tower = site.tower(keys, all_keys.clone());
        let (top, stack) = (tower.open(), site.stack());
        for tree in stack.trees().into_iter().rev() {
            // Going on without a store that has another writer would make the stores diverge.
            let is_fatal =
                |error: &Error| stack.is_alone(tree) || matches!(error.kind(), ErrorKind::InUse { .. });
            site.trees.failure(tree.name).filter(is_fatal).map_or(Ok(()), Err)?;
        }
        let is_stale = |error: &Error| error.kind() == ErrorKind::Stale;
        let stale = || site.trees.failures().into_iter().find(is_stale);
        let top = top.map_err(|error| stale().unwrap_or_else(|| site.explain("open", &error)))?;
        let (all_keys, (changing, sync_clients, closed)) = (Mutex::new(all_keys), Default::default());
        let mut assembly = Self { top, tower, site, changing, all_keys, sync_clients, closed };
        let (site, lagging) = (&assembly.site, assembly.lagging());
        site.trees.remember()?;
        site.keep_entrance();
        if lagging.keys().any(|name| has_failed(&lagging, name)) {
            site.tend_aside()
        } else {
            site.tend()
        }
        assembly.sync_clients = sync_clients::of_copies(site, |name| !lagging.contains_key(name));
        hand_in.finish(&assembly).map(|()| Arc::new(assembly))
    }

    /// The sync client that manages the folder of the store `name`, if that is a copy of a mirror.
    pub fn sync_client(&self, name: &str) -> Option<&'static str> {
        self.sync_clients.get(name).copied()
    }

    /// The stack as it is now.
    pub fn stack(&self) -> Stack {
        self.site.stack()
    }

    /// The stores, in the order of the stack. It waits for none longer than two seconds.
    pub fn stores(&self) -> Vec<Store> {
        self.site.stores()
    }

    /// The plies that are not current, by name, with all that is under them. If there are any, the volume is
    /// degraded.
    pub fn lagging(&self) -> BTreeMap<String, MemberHealth> {
        let mut lagging = self.healths();
        lagging.retain(|_, health| health.condition != Condition::Current);
        for layer in self.stack().top().all() {
            let Some(inherited) = lagging.get(&layer.name).cloned() else { continue };
            for child in &layer.over {
                lagging.entry(child.name.clone()).or_insert_with(|| inherited.clone());
            }
        }
        for (name, health) in &mut lagging {
            if self.site.places().is_ejected(name) {
                (health.condition, health.reason) = (Condition::Ejected, "its disk may be unplugged".into());
            }
        }
        lagging
    }

    /// How often each copy of a mirror has been found to differ from the others, by name, if it has.
    pub fn differences(&self) -> BTreeMap<String, u64> {
        let differing = self.healths().into_iter().filter(|(_, health)| health.differences > 0);
        differing.map(|(name, health)| (name, health.differences)).collect()
    }

    /// How the children of a mirror, erasure or split of files are doing, in their order, if it is in use.
    pub(crate) fn members(&self, stack: &Stack, layer: &Layer) -> Vec<MemberHealth> {
        let is_on_files = layer.kind.is_group() && stack.tree_of(&layer.name).is_none();
        if is_on_files { self.tower.members(&layer.name) } else { Vec::new() }
    }

    /// How those children are doing, and the members of each group that has several, by the names of their plies.
    fn healths(&self) -> BTreeMap<String, MemberHealth> {
        let (stack, mut healths) = (self.stack(), BTreeMap::new());
        for layer in stack.top().all() {
            healths
                .extend(layer.over.iter().map(|child| child.name.clone()).zip(self.members(&stack, layer)));
        }
        for open in self.spread_trees(&stack).into_iter().map(|(_, open)| open) {
            healths.extend(open.group.health().into_iter().map(|health| (health.name.clone(), health)));
        }
        healths
    }

    /// The trees in use that have several members, parents first.
    pub(crate) fn spread_trees<'a>(&self, stack: &'a Stack) -> Vec<(Tree<'a>, OpenTree)> {
        let spread = stack.trees().into_iter().filter(|tree| tree.is_spread());
        spread.filter_map(|tree| Some((tree, self.site.trees.opened(tree.name)?))).collect()
    }

    /// How the objects plies in use are doing that are not the tree of one URL, which [`stores`](Self::stores) tells of.
    /// Each goes by the name of the ply that it is on top of. Being full is no trouble.
    pub fn tree_healths(&self) -> BTreeMap<String, TreeHealth> {
        let (stack, lagging) = (self.stack(), self.lagging());
        let health = |tree: Tree<'_>| {
            let is_told = matches!(tree.members()[..], [Layer { kind: LayerKind::Objects { .. }, .. }]);
            let open = self.site.trees.opened(tree.name);
            let (state, health) =
                open.filter(|_| !is_told && !has_failed(&lagging, &tree.head.name))?.health();
            let trouble = health.trouble.filter(|_| state != StoreState::Full);
            Some((tree.head.name.clone(), TreeHealth { trouble, ..health }))
        };
        stack.trees().into_iter().filter_map(health).collect()
    }

    /// How far the resyncs that are under way have got. The total is 0 if it is not known.
    pub fn copied(&self) -> Progress {
        let mut sum = Progress::default();
        for health in self.healths().values().filter(|health| health.condition == Condition::CatchingUp) {
            let Progress { done, total } =
                health.progress.unwrap_or(Progress { done: health.copied, total: 0 });
            sum = Progress { done: sum.done.saturating_add(done), total: sum.total.saturating_add(total) };
        }
        sum
    }

    /// What the ply `name` has done so far, if it is a trace or [every ply is measured](crate::Claim::measure).
    pub fn figures(&self, name: &str) -> Option<Figures> {
        self.tower.figures(name)
    }

    /// Brings every store that is there up to date, and waits for it.
    pub fn catch_up(&self) -> Result<()> {
        let stack = self.stack();
        self.spread_trees(&stack).iter().for_each(|(_, open)| open.group.reconnect());
        let (on_files, lagging) = (self.tower.catch_up(), self.lagging());
        let trees = self.spread_trees(&stack).into_iter().rev();
        let in_use = trees.filter(|(tree, _)| !lagging.contains_key(&tree.head.name));
        let resync = |open: OpenTree| {
            open.tree.resync().or_else(|_| {
                // Only the first write shows that a store's folder is not the one that was opened.
                open.group.reconnect();
                open.tree.resync()
            })
        };
        (in_use.map(|(_, open)| resync(open)).fold(on_files, Result::and))
            .map_err(|error| self.site.explain("update the stores of", &error))
    }

    /// Why object stores that are there could not be opened, where the cause is damage.
    pub fn damaged_stores(&self) -> Vec<Error> {
        self.site
            .trees
            .failures()
            .into_iter()
            .filter(|error| error.kind() == ErrorKind::DamagedStore)
            .collect()
    }

    /// The damage that [salvage](crate::ObjectOptions::salvage) has got past, at the cost of the later changes.
    pub fn salvaged(&self) -> Option<&str> {
        self.site.trees.salvaged.get().map(String::as_str)
    }

    /// How many bytes the object stores are still to be sent.
    pub fn unsent(&self) -> u64 {
        let (stack, lagging) = (self.stack(), self.lagging());
        let trees = stack.trees().into_iter().filter(|tree| !has_failed(&lagging, &tree.head.name));
        trees
            .filter_map(|tree| self.site.trees.opened(tree.name))
            .map(|open| open.tree.status().unsent + open.local.backlog().bytes)
            .sum()
    }

    /// Settles, and closes the object stores, as dropping it would. Then nothing can be written.
    /// A later call gives the same outcome. Changes may be left in the spool: see [`backlog`](Self::backlog).
    pub fn close(&self) -> plyfs_core::Result<()> {
        if !self.stack().has_objects() {
            return self.settle().inspect(|()| self.erase_if_deniable());
        }
        self.closed.get_or_init(|| self.close_stores()).clone()
    }

    fn close_stores(&self) -> plyfs_core::Result<()> {
        let (settled, lagging) = (self.settle(), self.lagging());
        let (stack, places) = (self.stack(), self.site.places());
        // All is stored by now, so a copy that is not closed loses nothing.
        for (name, url) in stack.urls().filter(|(name, _)| stack.can_lose(name)) {
            places.remotes.set_expendable(&places.url_of(name, url), true);
        }
        let patience = |Tree { head, .. }: Tree<'_>| match () {
            () if has_failed(&lagging, &head.name) => Some(Duration::ZERO),
            () if settled.is_ok() && !lagging.contains_key(&head.name) && !stack.can_lose(&head.name) => None,
            () if head.stores().into_iter().all(Layer::is_local) => Some(PATIENCE),
            // A server that is dead is given up by itself.
            () => Some(Duration::MAX),
        };
        let closed = self.site.close_trees(patience, |name| !lagging.contains_key(name));
        self.remember();
        self.erase_if_deniable();
        self.site.locks.release_objects();
        settled.and(closed)
    }

    fn remember(&self) {
        // The files are stored all the same.
        self.site.trees.remember().unwrap_or_else(|error| log::warn!("{error}"));
    }

    /// The volume may have become deniable while it was in use, or have had changes in the spool.
    fn erase_if_deniable(&self) {
        self.site.erase_if_deniable(false);
    }

    /// For a process that has [closed](Self::close) the volume, and exits next. A store that hangs can keep that
    /// process from ending, so this unlocks the others. Says whether there may be such a store.
    pub fn leave(self: Arc<Self>) -> bool {
        if self.stack().top().stores().len() == 1 {
            return false;
        }
        let (locks, lagging) = (self.site.locks.clone(), self.lagging());
        let kept: Vec<_> = lagging.keys().filter_map(|name| self.site.folder_in_use(name)).collect();
        let has_failure = lagging.keys().any(|name| has_failed(&lagging, name));
        let is_dropped = watchdog::aside(if has_failure { GLANCE / 2 } else { PATIENCE }, move || drop(self));
        let may_linger = has_failure || !is_dropped || watchdog::is_busy();
        if may_linger {
            locks.release(&kept);
        }
        may_linger
    }

    /// The [`notices`](Self::notices), or none if they take longer than two seconds.
    pub fn prompt_notices(&self) -> Vec<String> {
        let (places, document) = (self.site.locks.places.clone(), self.site.document());
        let call = watchdog::start(&places.file_path(), move || copies::notices(&places, &document));
        call.wait_until(Instant::now() + GLANCE).unwrap_or_default()
    }

    /// Like [`Volume::notices`](crate::Volume::notices), for the stack as it is now.
    pub fn notices(&self) -> Vec<String> {
        copies::notices(self.site.places(), &self.site.document())
    }
}

fn has_failed(lagging: &BTreeMap<String, MemberHealth>, name: &str) -> bool {
    lagging.get(name).is_some_and(|health| health.condition == Condition::Failed)
}

impl Ply for Assembly {
    fn root(&self) -> Arc<dyn Node> {
        self.top.root()
    }

    fn private(&self, access: Access) -> plyfs_core::Result<Arc<dyn Node>> {
        self.top.private(access)
    }

    fn settle(&self) -> plyfs_core::Result<()> {
        self.settle_or_spool(&*self.top).inspect(|()| self.remember())
    }

    fn vitals(&self) -> plyfs_core::Vitals {
        self.top.vitals()
    }
}
