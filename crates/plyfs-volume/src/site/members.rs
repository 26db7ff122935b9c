//! The group under an objects ply: its plan, and reaching each member whenever the group asks.

use std::sync::{Arc, Weak};

use plyfs_core::health::{Condition, MemberHealth};
use plyfs_core::{Access, Errno};
use plyfs_crypto::Key;
use plyfs_objects::Store;
use plyfs_objects::store::group::{Group, Member, Plan, Scheme, Setup};
use plyfs_objects::store::{FileStore, Reach, Url};
use plyfs_plies::tower::Beneath;
use plyfs_plies::trace::Probe;

use super::Site;
use super::member_store::MemberStore;
use crate::grouping::Tree;
use crate::home::Home;
use crate::pointers::refuse_retired;
use crate::remote::Remote;
use crate::remotes::Purpose;
use crate::vacancy::scheme_of;
use crate::{Error, ErrorKind, Layer, LayerKind, Result, objects_folder};

impl Site {
    pub(crate) fn tree_key(&self, tree: Tree<'_>) -> Result<Key> {
        Ok(Remote::tree_key(tree.name, self.stack_key()?))
    }

    /// Opens it with the members that are there.
    pub(crate) fn open_group(
        self: &Arc<Self>,
        tree: Tree<'_>,
        beneath: &Beneath,
        has_threads: bool,
    ) -> Result<Arc<Group>> {
        if let Some(url) = tree.lone_url() {
            // For the error, which the group would give only as text.
            self.places().remote(&tree.members()[0].name, url, Purpose::Use)?;
        }
        let mut setup = Setup::new(self.group_plan(tree, beneath), tree.name, self.tree_key(tree)?);
        (setup.access, setup.background) = (self.locks.access, has_threads);
        Group::open(setup).map_err(|error| self.tree_failed(tree, "open", &error))
    }

    pub(crate) fn group_plan(self: &Arc<Self>, tree: Tree<'_>, beneath: &Beneath) -> Plan {
        self.plan_at(tree, tree.head, beneath, &[])
    }

    /// Only members are called, so a measured ply in between is measured on the way to each: `probes` are those above.
    fn plan_at(self: &Arc<Self>, tree: Tree<'_>, layer: &Layer, beneath: &Beneath, probes: &[Probe]) -> Plan {
        // The tower measures these.
        let is_on_files = layer.name == tree.head.name || matches!(layer.kind, LayerKind::Encrypt { .. });
        let own = beneath.probe(&layer.name).filter(|_| !is_on_files);
        let probes: Vec<_> = probes.iter().cloned().chain(own).collect();
        let (below, width) = (|child| self.plan_at(tree, child, beneath, &probes), layer.over.len());
        let scheme = match layer.kind {
            // So that a URL whose copy has been removed is called just as before.
            LayerKind::Mirror if width == 1 && layer.over[0].ends_group() => return below(&layer.over[0]),
            LayerKind::Mirror => Scheme::mirror(width),
            LayerKind::Erasure { parity } => Scheme::erasure(width - parity, parity),
            LayerKind::Split => Scheme::split(width),
            LayerKind::Trace => return below(&layer.over[0]),
            _ => return Plan::Member(self.member(tree, layer, beneath, probes.clone())),
        };
        Plan::Coded(scheme, layer.over.iter().map(below).collect())
    }

    fn member(
        self: &Arc<Self>,
        tree: Tree<'_>,
        layer: &Layer,
        beneath: &Beneath,
        probes: Vec<Probe>,
    ) -> Member {
        let (site, planned, beneath) = (Arc::downgrade(self), layer.clone(), beneath.clone());
        let connect = move || {
            let site = Weak::upgrade(&site).ok_or(Errno::NODEV)?;
            let connected = site.connect_member(&planned, &beneath, probes.clone());
            connected.map_err(|error| plyfs_core::Error::new(Errno::NODEV, error.to_string()))
        };
        let mut member = Member::new(&layer.name, connect);
        (member.is_masked, member.reach) = (layer.is_masked, reach(layer));
        member.is_local_disk = tree.members().len() > 1 && self.is_on_local_disk(layer);
        member
    }

    fn is_on_local_disk(&self, member: &Layer) -> bool {
        let (places, id) = (self.places(), self.document.lock().id);
        // An empty mount point says nothing of what will be mounted there.
        let folder = match &member.kind {
            _ if places.is_ejected(&member.name) => None,
            LayerKind::Folder { path } => places.present(&id, &member.name, path),
            _ => places.local_path(member).and_then(|path| places.open(&path).ok()),
        };
        let is_url = matches!(member.kind, LayerKind::Objects { .. });
        let ask = move |home: &Home| {
            (!is_url || scheme_of(&home.path).is_some())
                && plyfs_plies::folder::is_local(&home.folder) == Ok(true)
        };
        folder.and_then(|folder| folder.call(ask)) == Some(true)
    }

    fn connect_member(
        self: &Arc<Self>,
        planned: &Layer,
        beneath: &Beneath,
        probes: Vec<Probe>,
    ) -> Result<Arc<dyn Store>> {
        let (stack, places, name) = (self.stack(), self.places(), planned.name.as_str());
        // It may have moved. One that is being added to a mirror of files is not in the volume file yet.
        let layer = stack.layer(name).unwrap_or(planned);
        let is_lone = stack.tree_of(name).is_none_or(|tree| tree.lone_url().is_some());
        if is_lone && let LayerKind::Objects { url } = &layer.kind {
            let store = places.remote(name, url, Purpose::Use)?.store;
            return Ok(MemberStore::wrap(store, probes, None, None));
        }
        places.refuse_ejected(layer)?;
        if self.joining.lock().as_deref() == Some(name) {
            return Err(Error::refused("it is being started afresh", "wait for `plyfs store replace`"));
        }
        let (store, folder): (Arc<dyn Store>, _) = match &layer.kind {
            LayerKind::Objects { url } => {
                // A volume that is being made has no records yet.
                if self.document.lock().revision > 0 {
                    match (places.visit(name, url, Purpose::Look), stack.tree_of(name)) {
                        (Err(error), Some(tree)) if error.kind() == ErrorKind::NotFound => {
                            self.recognise_by_objects(tree, name, url).map_err(|_| error)?;
                        }
                        (visit, _) => drop(visit?),
                    }
                }
                (places.remote(name, url, Purpose::Use)?.store, None)
            }
            LayerKind::Folder { path } => {
                let (folder, makes) = (Arc::new(self.find(name, path)?), self.locks.access == Access::Write);
                self.member_folders.lock().insert(name.into(), Arc::downgrade(&folder));
                (objects_folder::open(&folder, makes)?, Some(folder))
            }
            _ => {
                let ply = beneath.open(name).map_err(|error| self.explain("open a part of", &error))?;
                self.member_plies.lock().insert(name.into(), Arc::downgrade(&ply));
                (Arc::new(FileStore::new(ply)), None)
            }
        };
        if self.is_standing() {
            // It has been away, and may have an old volume file.
            self.tend_aside();
        }
        Ok(MemberStore::wrap(store, probes, Some(self.use_store(name)), folder))
    }

    /// For a URL that has lost its record: fails unless it has objects of the member `name`. A writer then gives it a
    /// record again.
    fn recognise_by_objects(&self, tree: Tree<'_>, name: &str, url: &Url) -> Result<()> {
        let (places, remote) = (self.places(), self.places().remote(name, url, Purpose::Look)?);
        refuse_retired(&remote, &self.stack(), self.stack_key()?)?;
        let store = remote.store.clone();
        let plan = Plan::Member(Member::new(name, move || Ok(store.clone())));
        let mut setup = Setup::new(plan, tree.name, self.tree_key(tree)?);
        (setup.access, setup.background) = (Access::Read, false);
        // One that has the tree's own name would list strangers' objects too, and is known by its tree.
        let has_objects = |names: Vec<_>| {
            if names.is_empty() || name == tree.name { Err(Errno::NOENT.into()) } else { Ok(()) }
        };
        let listed = Group::open(setup).and_then(|group| group.list()).and_then(has_objects);
        listed.map_err(|error| remote.failed("list", &error))?;
        if self.locks.access == Access::Write {
            remote.save(&places.origin, &self.document(), None).unwrap_or_else(|error| log::warn!("{error}"));
        }
        Ok(())
    }

    /// Settles the file plies beneath a member. All its objects are durable without that.
    pub(crate) fn settle_member(&self, name: &str) -> plyfs_core::Result<()> {
        let ply = self.member_plies.lock().get(name).and_then(Weak::upgrade);
        ply.map_or(Ok(()), |ply| ply.settle())
    }
}

/// What reading from a member costs, whether it is there or not.
fn reach(member: &Layer) -> Reach {
    match &member.kind {
        LayerKind::Objects { url } if url.holds_pictures() => Reach::Objects,
        _ if member.stores().iter().all(|store| store.is_local()) => Reach::Local,
        _ => Reach::Ranges,
    }
}

/// Says how the members are that are not current, unless all are there.
pub(crate) fn absentees(group: &Group) -> Option<String> {
    let is_there =
        |condition| matches!(condition, Condition::Current | Condition::Stale | Condition::CatchingUp);
    let mut members = group.health();
    members.retain(|health| health.condition != Condition::Current);
    let describe = |health: &MemberHealth| {
        let state = if is_there(health.condition) { "is stale" } else { "is missing" };
        format!("`{}` {state} ({})", health.name, health.reason)
    };
    (members.iter().any(|health| !is_there(health.condition)))
        .then(|| members.iter().map(describe).collect::<Vec<_>>().join("; "))
}
