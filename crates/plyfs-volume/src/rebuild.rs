//! Changing the stores of a volume that is in use, so that a kill at any point loses nothing.
//!
//! | To | Order | After a kill between the two |
//! |---|---|---|
//! | Add to a mirror of files | The mirror, then the volume file: a lone store has no log until the mirror gives it one. | No stack names the new store, and another run takes it afresh. |
//! | Remove from one | The mirror, which refuses to lose its last current copy; then the volume file. | The old store is stale, and catches up. |
//! | Add to a group, or remove from one | The volume file, then the group. | A new store is stale, and any writer resyncs it. |
//! | Rebuild | The volume file, so that the old store cannot come back among wiped ones; then the ply that fills it. | The new store is empty, and another run enrols it. |
//!
//! A store that is well is replaced by adding and then removing, so that no redundancy is given up.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use plyfs_core::{Access, Ply};
use plyfs_objects::store::group::Group;
use plyfs_plies::health::Condition;
use plyfs_plies::health::MEMBERS_MAX;

use crate::change::is_same;
use crate::grouping::Tree;
use crate::record::Record;
use crate::remotes::Purpose;
use crate::{Assembly, Change, Error, ErrorKind, LayerKind, Result, Stack, state};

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

    pub(crate) fn failed(&self, error: plyfs_core::Error) -> Error {
        self.site.explain("change the stores of", &error)
    }

    fn can_be_copied(&self, stack: &Stack, name: &str) -> bool {
        let is_there = stack.store(name).is_ok_and(|store| self.site.is_there(store));
        let has_room = stack.mirror_of(name).is_none_or(|mirror| mirror.over.len() < MEMBERS_MAX);
        let is_read = |condition| matches!(condition, Condition::Stale | Condition::CatchingUp);
        is_there && has_room && self.lagging().get(name).is_none_or(|health| is_read(health.condition))
    }

    /// Gives the store `name`, which `stack` has and the volume file has not, what it is known by: a folder its mark, and
    /// a URL its tree or, in a group, its record.
    fn mark(&self, stack: &Stack, name: &str) -> Result<()> {
        let (places, store) = (self.site.places(), stack.store(name)?);
        if let LayerKind::Objects { url } = &store.kind {
            places.remotes.admit(url)?;
            let remote = places.remote(name, url, Purpose::Use)?;
            return match Tree::at(store).filter(|_| !stack.is_member(name)) {
                Some(tree) => remote.create_tree(stack.layout(tree, self.is_deniable())),
                None => remote.write(&mut Record::new(name, &places.origin, &self.site.document())),
            };
        }
        let folder = self.site.locks.take(&places.open(&places.address(store))?)?;
        self.site.mark(name)?.put(&folder)
    }

    pub(crate) fn replan(&self, stack: &Stack) {
        self.tower.replan(self.site.plan(stack.top()));
    }

    /// Writes the volume file with `stack`, has the groups in use follow it, and lets go of what only `old` has.
    pub(crate) fn restack(&self, old: &Stack, stack: &Stack) -> Result<()> {
        self.site.record(stack)?;
        self.replan(stack);
        let names = |tree: Tree<'_>| tree.plies().iter().map(|ply| ply.name.clone()).collect::<Vec<_>>();
        let is_same = |tree| old.trees().into_iter().any(|was| names(was) == names(tree));
        let mut reshaped = Ok(());
        for tree in stack.trees().into_iter().filter(|tree| !is_same(*tree)) {
            if let Some(open) = self.site.trees.opened(tree.name) {
                reshaped =
                    reshaped.and(open.group.reshape(self.site.group_plan(tree, &self.tower.beneath())));
            }
        }
        self.release(old, stack);
        reshaped.map_err(|error| self.failed(error))
    }

    fn add(&self, beside: &str, new: &Path) -> Result<String> {
        self.refuse_other_writers()?;
        let old = self.stack();
        let name = old.fresh_name("store");
        let stack = old.with_copy(beside, &name, new)?;
        let (mirror, index) = stack.above(&name)[0];
        if stack.is_member(&name) && self.group_of(&old, beside).is_none() {
            let message = format!("`{beside}` cannot be copied, since its group is not in use");
            return Err(Error::new(ErrorKind::TooFewStores, message, "`plyfs check` says why"));
        }
        if self.site.places().is_all(&old) {
            self.site.mark_all()?;
        }
        self.mark(&stack, &name)?;
        if stack.is_member(&name) {
            return self.restack(&old, &stack).map(|()| name);
        }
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
        // It shows below if those that have caught up are not enough.
        let _ = self.catch_up();
        if !old.is_file_mirror(mirror) {
            self.refuse_other_writers()?;
            let (settled, lagging) = (self.settle(), self.lagging());
            let is_left = |name: &str| !lagging.contains_key(name) && stack.layer(name).is_ok();
            let can_spare = |group: Arc<Group>| copy.all().iter().all(|ply| group.can_spare(&ply.name));
            if !mirror.has_enough(&is_left) || !self.group_of(&old, &mirror.name).is_some_and(can_spare) {
                let message = format!("no other copy of `{}` is current", copy.name);
                return Err(Error::refused(message, "attach the other stores first"));
            }
            return settled.map_err(|error| self.failed(error)).and_then(|()| self.restack(&old, &stack));
        }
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
        let kept: Vec<_> = stack.trees().into_iter().map(|tree| tree.name).collect();
        for tree in old.trees().iter().filter(|tree| !kept.contains(&tree.name)) {
            self.site.trees.disconnect(tree.name);
        }
        self.site
            .stack_key
            .get()
            .into_iter()
            .for_each(|key| state::discard(&places.remotes.folders(), old, stack, key));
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

    fn substitute(&self, lost: &str, new: &Path) -> Result<String> {
        let old = self.stack();
        let name = old.fresh_name("store");
        let stack = old.with_substitute(lost, &name, new)?;
        // After a crash, or an absence, the others may not be current yet. A group knows only once it has compared them.
        let _ = self.catch_up();
        self.rescuer(&old, lost)?;
        self.mark(&stack, &name)?;
        self.restack(&old, &stack)?;
        self.enrol(&name).map(|()| name)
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
        if health.condition == Condition::Missing && self.awaits_enrolment(&stack, name)? {
            self.enrol(name)?;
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
