//! Changing the stores of a volume that is in use, so that a kill at any point loses nothing.
//!
//! | To | Order | After a kill between the two |
//! |---|---|---|
//! | Add | The group, then the volume file: a lone store has no record until the group gives it one. | No stack names the new store, and another run takes it afresh. |
//! | Remove | The group, which refuses to lose its last current copy; then the volume file. | The old store is stale, and catches up. |
//! | Rebuild | The volume file, so that the old store cannot come back among wiped ones; then the group. | The new store is empty and counts as missing, and another run enrols it. |
//!
//! A store that is well is replaced by adding and then removing, so that no redundancy is given up.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use plyfs_core::litter::is_litter;
use plyfs_core::{Access, Kind, Node, Ply};
use plyfs_plies::health::Condition;
use plyfs_plies::health::MEMBERS_MAX;

use crate::change::is_same;
use crate::remotes::Purpose;
use crate::{Assembly, Change, Error, ErrorKind, Layer, LayerKind, Result, Stack, state};

impl Assembly {
    /// Makes `change`, and waits until all is copied; [`copied`](Self::copied) shows progress. Files may be in
    /// use meanwhile. Called again after an interruption, it goes on. Gives the paths and URLs that are no longer
    /// stores, whose files it leaves as they are. For a URL, call [`Unlocked::release`](crate::Unlocked::release).
    pub fn change(&self, change: &Change) -> Result<Vec<PathBuf>> {
        if self.site.locks.access == Access::Read {
            return Err(Error::refused("the volume is open read-only", "unmount it, and run this again"));
        }
        self.site.stack_key()?;
        let _alone = self.changing.lock();
        let before = self.site.document();
        let resumed = change.check(self.site.places(), &before)?;
        let stack = &before.stack;
        match change {
            Change::Add { new, beside } => {
                let add = || self.add(stack.copies(beside.as_deref())?[0], new);
                self.fill(&resumed.map_or_else(add, Ok)?)?;
            }
            Change::Replace { old, new } => {
                let name = match resumed {
                    Some(name) => name,
                    None if stack.urls().any(|(name, _)| name == old) && self.is_at(stack, old, new)? => {
                        if self.can_be_copied(stack, old) {
                            old.clone()
                        } else {
                            self.substitute(old, new)?
                        }
                    }
                    None if self.can_be_copied(stack, old) => self.add(old, new)?,
                    None => self.substitute(old, new)?,
                };
                self.fill(&name)?;
                if name != *old && self.stack().layer(old).is_ok() {
                    self.remove(old)?;
                }
            }
            Change::Remove { old } => self.remove(old)?,
            Change::Eject { store } => return self.eject(store).map(|()| Vec::new()),
            Change::Move { store, to } => return self.move_store(store, to).map(|()| Vec::new()),
        }
        self.settle().map_err(|error| self.failed(error))?;
        let (now, places) = (self.stack(), self.site.places());
        let paths: Vec<_> = now.top().stores().into_iter().map(|store| places.address(store)).collect();
        let former = stack.top().stores().into_iter().map(|store| places.address(store));
        Ok(former.filter(|path| !paths.contains(path)).collect())
    }

    fn is_at(&self, stack: &Stack, name: &str, address: &Path) -> Result<bool> {
        Ok(is_same(&self.site.places().address(stack.store(name)?), address))
    }

    fn failed(&self, error: plyfs_core::Error) -> Error {
        self.site.explain("change the stores of", &error)
    }

    fn can_be_copied(&self, stack: &Stack, name: &str) -> bool {
        let is_there = stack.store(name).is_ok_and(|store| self.site.is_there(store));
        let has_room = stack.mirror_of(name).is_none_or(|mirror| mirror.over.len() < MEMBERS_MAX);
        let is_read = |condition| matches!(condition, Condition::Stale | Condition::CatchingUp);
        is_there && has_room && self.lagging().get(name).is_none_or(|health| is_read(health.condition))
    }

    /// Marks the empty folder, or starts the tree, of the store `name`, which `stack` has and the volume file has not.
    fn mark(&self, stack: &Stack, name: &str) -> Result<()> {
        let (places, store) = (self.site.places(), stack.store(name)?);
        if let LayerKind::Objects { url } = &store.kind {
            places.remotes.admit(url)?;
            return places
                .remote(name, url, Purpose::Use)?
                .create_tree(stack.layout(name, self.is_deniable()));
        }
        let folder = self.site.locks.take(&places.open(&places.address(store))?)?;
        self.site.mark(name)?.put(&folder)
    }

    pub(crate) fn replan(&self, stack: &Stack) {
        self.tower.replan(self.site.plan(stack.top()));
    }

    fn add(&self, beside: &str, new: &Path) -> Result<String> {
        self.refuse_other_writers()?;
        let old = self.stack();
        let name = old.fresh_name("store");
        let stack = old.with_copy(beside, &name, new)?;
        let (mirror, index) = stack.above(&name)[0];
        if self.site.places().is_all(&old) {
            self.site.mark_all()?;
        }
        self.mark(&stack, &name)?;
        self.replan(&stack);
        let added = self.site.while_joining(&name, || {
            self.tower.add(&mirror.name, index).map_err(|error| self.failed(error))?;
            self.site.record(&stack)
        });
        if added.is_err() {
            let _ = self.tower.remove(&mirror.name, &name);
            self.replan(&old);
            self.site.trees.disconnect(&name);
        }
        added.map(|()| name)
    }

    fn remove(&self, name: &str) -> Result<()> {
        let old = self.stack();
        let (mirror, copy) = old.copy_with(name)?;
        let (stack, index) = (old.without(mirror, copy)?, old.above(&copy.name)[0].1);
        // The group says below if those that have caught up are not enough.
        let _ = self.catch_up();
        self.tower
            .remove(&mirror.name, copy.member_name())
            .map_err(|error| Error::refused(error.to_string(), "attach the other stores first"))?;
        if let Err(error) = self.site.record(&stack) {
            let _ = self.tower.add(&mirror.name, index);
            return Err(error);
        }
        self.replan(&stack);
        self.release(&old, &stack);
        Ok(())
    }

    fn release(&self, old: &Stack, stack: &Stack) {
        let places = self.site.places();
        for (name, _) in old.urls().filter(|(name, _)| stack.layer(name).is_err()) {
            self.site.trees.disconnect(name);
            self.site
                .stack_key
                .get()
                .into_iter()
                .for_each(|key| state::discard(&places.remotes.folders(), name, key));
        }
        // The disk of one that is ejected may be unplugged at any moment.
        let dropped =
            old.folders().filter(|(name, _)| stack.layer(name).is_err() && !places.is_ejected(name));
        for folder in dropped.filter_map(|(name, path)| self.site.find(name, path).ok()) {
            // A failing disk is the usual reason to drop a store.
            places
                .release(&folder)
                .unwrap_or_else(|error| log::warn!("a former store keeps its volume file: {error}"));
        }
    }

    /// The nearest group above `name` that has enough without the child on the way there, and that child's index.
    fn rescuer<'a>(&self, stack: &'a Stack, name: &str) -> Result<(&'a Layer, usize)> {
        let has_enough = |(layer, index): &(&Layer, usize)| {
            let needed = match layer.kind {
                LayerKind::Mirror => 1,
                LayerKind::Erasure { parity } => layer.over.len() - parity,
                _ => return false,
            };
            let members = self.members(layer).into_iter().enumerate();
            members.filter(|(other, health)| other != index && health.condition == Condition::Current).count()
                >= needed
        };
        stack.above(name).into_iter().find(has_enough).ok_or_else(|| {
            let message = format!("the other stores are not enough to rebuild `{name}`");
            Error::new(ErrorKind::TooFewStores, message, "attach the disks of the stores that are missing")
        })
    }

    fn substitute(&self, lost: &str, new: &Path) -> Result<String> {
        let old = self.stack();
        let name = old.fresh_name("store");
        let stack = old.with_substitute(lost, &name, new)?;
        // After a crash, or an absence, the others may not be current yet.
        self.rescuer(&old, lost).or_else(|_| {
            let _ = self.catch_up();
            self.rescuer(&old, lost)
        })?;
        self.mark(&stack, &name)?;
        self.site.record(&stack)?;
        self.replan(&stack);
        self.release(&old, &stack);
        self.enrol(&stack, &name).map(|()| name)
    }

    /// Gives the empty store `name` to the group that can fill it. What lies between the two starts afresh.
    fn enrol(&self, stack: &Stack, name: &str) -> Result<()> {
        let (rescuer, index) = self.rescuer(stack, name)?;
        let child = &rescuer.over[index];
        let mut stores = Vec::new();
        for layer in child.stores() {
            stores.push(self.site.connect(layer, Access::Write, false).map_err(|error| {
                let message = format!(
                    "`{name}` is in the stack, but cannot be filled without `{}`: {error}",
                    layer.name
                );
                Error::new(ErrorKind::TooFewStores, message, "attach or replace that store too")
            })?);
        }
        let start = || {
            // The records go first, so that no group opens what is half gone.
            stores
                .iter()
                .try_for_each(|store| empty(store.private(Access::Write)?).and_then(|()| store.settle()))?;
            stores.iter().try_for_each(|store| empty(store.root()).and_then(|()| store.settle()))?;
            self.tower.create(&child.name)?;
            self.tower.replace(&rescuer.name, index)
        };
        start().map_err(|error| self.failed(error))
    }

    /// Waits until the store `name` is current.
    fn fill(&self, name: &str) -> Result<()> {
        let stack = self.stack();
        if self.site.places().is_ejected(name) {
            self.reattach(name);
        }
        let lag = || {
            // Another store's failure is not this one's.
            let _ = self.catch_up();
            self.lagging().remove(name)
        };
        let Some(health) = lag() else { return Ok(()) };
        let entries = self.site.connect(stack.store(name)?, Access::Read, false)?.root().list();
        if health.condition == Condition::Missing
            && entries.is_ok_and(|entries| entries.iter().all(|entry| is_litter(&entry.name)))
        {
            self.enrol(&stack, name)?;
        }
        lag().map_or(Ok(()), |health| {
            let path = self.site.places().address(stack.store(name)?);
            let message = format!("cannot fill the store `{name}` at {}: {}", path.display(), health.reason);
            Err(Error::new(
                ErrorKind::System,
                message,
                "put that right and run this again, or remove the store",
            ))
        })
    }
}

/// Deletes all under `top` but its own litter. A tree may be of any depth, so nothing recurses.
fn empty(top: Arc<dyn Node>) -> plyfs_core::Result<()> {
    let mut entries = top.list()?;
    entries.retain(|entry| !is_litter(&entry.name));
    let mut way = vec![(top, entries)];
    while let Some((directory, entries)) = way.last_mut() {
        let Some(entry) = entries.last() else {
            way.pop();
            continue;
        };
        let found = directory.lookup(&entry.name)?;
        let inner = if found.attr.kind == Kind::Directory { found.node.list()? } else { Vec::new() };
        if inner.is_empty() {
            if found.attr.kind == Kind::Directory {
                directory.rmdir(&entry.name)
            } else {
                directory.unlink(&entry.name)
            }?;
            entries.pop();
        } else {
            way.push((found.node, inner));
        }
    }
    Ok(())
}
