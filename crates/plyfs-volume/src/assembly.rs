//! A volume in use: its top ply, and how its stores are doing.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use plyfs_core::{Access, Node, Ply};
use plyfs_crypto::{Fingerprint, Key};
use plyfs_plies::health::{Condition, MemberHealth};
use plyfs_plies::tower::Tower;
use plyfs_plies::trace::Figures;

use crate::site::Site;
use crate::{Error, ErrorKind, Layer, Result, Stack, Store, copies};

/// A stack that has been built. It is its top ply, and keeps the locks. Call [`Ply::settle`] before dropping it.
pub struct Assembly {
    top: Arc<dyn Ply>,
    pub(crate) tower: Arc<Tower>,
    pub(crate) site: Arc<Site>,
    /// Held throughout a change of stores.
    pub(crate) changing: Mutex<()>,
    /// Held while keys are added.
    pub(crate) all_keys: Mutex<Vec<Fingerprint>>,
    /// The outcome of closing. A second try would pass over the store that made the first fail.
    closed: OnceLock<plyfs_core::Result<()>>,
}

impl Assembly {
    pub(crate) fn open(site: Arc<Site>, keys: Vec<Key>, all_keys: Vec<Fingerprint>) -> Result<Arc<Self>> {
        let tower = site.tower(keys, all_keys.clone());
        let (top, alone) = (tower.open(), site.stack().top().stores().len() == 1);
        // Going on without a store that has another writer would make the stores diverge.
        let is_fatal = |error: &Error| alone || matches!(error.kind(), ErrorKind::InUse { .. });
        if let Some(error) = site.trees.failures().into_iter().find(is_fatal) {
            return Err(error);
        }
        let top = top.map_err(|error| site.explain("open", &error))?;
        site.trees.remember()?;
        site.tend();
        let (changing, closed) = Default::default();
        Ok(Arc::new(Self { top, tower, site, changing, all_keys: Mutex::new(all_keys), closed }))
    }

    /// The stack as it is now.
    pub fn stack(&self) -> Stack {
        self.site.stack()
    }

    /// The stores, in the order of the stack.
    pub fn stores(&self) -> Vec<Store> {
        self.site.stores()
    }

    /// The plies that are not current, by name, with all that is under them. If there are any, the volume is
    /// degraded.
    pub fn lagging(&self) -> BTreeMap<String, MemberHealth> {
        let mut lagging = BTreeMap::new();
        for layer in self.stack().top().all() {
            let (members, inherited) = (self.members(layer), lagging.get(&layer.name).cloned());
            for (index, child) in layer.over.iter().enumerate() {
                let own = members.get(index).filter(|health| health.condition != Condition::Current);
                lagging.extend(own.cloned().or(inherited.clone()).map(|health| (child.name.clone(), health)));
            }
        }
        lagging
    }

    /// How the children of a mirror, erasure or split are doing, in their order, if it is in use.
    pub(crate) fn members(&self, layer: &Layer) -> Vec<MemberHealth> {
        if layer.kind.is_group() { self.tower.members(&layer.name) } else { Vec::new() }
    }

    /// How many bytes the stores that are catching up have been given so far.
    pub fn copied(&self) -> u64 {
        let members =
            self.stack().top().all().into_iter().flat_map(|layer| self.members(layer)).collect::<Vec<_>>();
        members
            .iter()
            .filter(|health| health.condition == Condition::CatchingUp)
            .map(|health| health.copied)
            .sum()
    }

    /// What the ply `name` has done so far, if it is a trace or [every ply is measured](crate::Claim::measure).
    pub fn figures(&self, name: &str) -> Option<Figures> {
        self.tower.figures(name)
    }

    /// Whether a crash has left work that only opening the volume for writing can finish.
    pub fn awaits_recovery(&self) -> bool {
        self.tower.awaits_recovery()
    }

    /// Brings every store that is there up to date, and waits for it.
    pub fn catch_up(&self) -> Result<()> {
        self.tower.catch_up().map_err(|error| self.site.explain("update the stores of", &error))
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
        self.site.trees.unsent()
    }

    /// Settles, and gives up the leases of the object stores, as dropping it would. Then nothing can be written.
    /// A later call gives the same outcome.
    pub fn close(&self) -> plyfs_core::Result<()> {
        if !self.stack().has_objects() {
            return self.settle();
        }
        self.closed.get_or_init(|| self.close_stores()).clone()
    }

    fn close_stores(&self) -> plyfs_core::Result<()> {
        let (settled, lagging) = (self.settle(), self.lagging());
        let closed = self.site.trees.close(|name| settled.is_ok() && !lagging.contains_key(name));
        self.remember();
        settled.and(closed)
    }

    fn remember(&self) {
        // The files are stored all the same.
        self.site.trees.remember().unwrap_or_else(|error| log::warn!("{error}"));
    }

    /// Like [`Volume::notices`](crate::Volume::notices), for the stack as it is now.
    pub fn notices(&self) -> Vec<String> {
        copies::notices(self.site.places(), &self.site.document())
    }
}

impl Ply for Assembly {
    fn root(&self) -> Arc<dyn Node> {
        self.top.root()
    }

    fn private(&self, access: Access) -> plyfs_core::Result<Arc<dyn Node>> {
        self.top.private(access)
    }

    fn settle(&self) -> plyfs_core::Result<()> {
        self.top.settle().inspect(|()| self.remember())
    }
}
