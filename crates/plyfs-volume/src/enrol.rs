//! Giving an empty store, which stands in for a lost one, to the ply that can fill it.

use std::sync::Arc;

use plyfs_core::health::Condition;
use plyfs_core::litter::is_litter;
use plyfs_core::{Access, Kind, Node};
use plyfs_objects::store::group::Group;
use plyfs_plies::tower::Beneath;

use crate::remotes::Purpose;
use crate::{Assembly, Error, ErrorKind, Layer, LayerKind, Result, Stack, objects_folder};

/// What has enough without one branch of the stack.
pub(crate) enum Rescuer<'a> {
    /// A mirror of files, with the index of that child.
    Mirror(&'a Layer, usize),
    /// A group, with that member.
    Group(Arc<Group>, &'a Layer),
}

impl<'a> Rescuer<'a> {
    fn branch(&self) -> &'a Layer {
        match *self {
            Self::Mirror(mirror, index) => &mirror.over[index],
            Self::Group(_, member) => member,
        }
    }
}

impl Assembly {
    /// The nearest above the store `name`.
    pub(crate) fn rescuer<'a>(&self, stack: &'a Stack, name: &str) -> Result<Rescuer<'a>> {
        let by_group = |member: &'a Layer| {
            let tree = stack.tree_of(&member.name).filter(|tree| member.ends_group() && tree.is_spread())?;
            let group = self.site.trees.opened(tree.name)?.group;
            group.can_spare(&member.name).then_some(Rescuer::Group(group, member))
        };
        let by_mirror = |mirror: &'a Layer, index| {
            let mut members = self.members(stack, mirror).into_iter().enumerate();
            let has_copy =
                members.any(|(other, health)| other != index && health.condition == Condition::Current);
            has_copy.then_some(Rescuer::Mirror(mirror, index))
        };
        let mut above = stack.above(name).into_iter();
        (by_group(stack.store(name)?))
            .or_else(|| above.find_map(|(layer, index)| by_mirror(layer, index).or_else(|| by_group(layer))))
            .ok_or_else(|| {
                let message = format!("the other stores are not enough to rebuild `{name}`");
                Error::new(
                    ErrorKind::TooFewStores,
                    message,
                    "attach the disks of the stores that are missing",
                )
            })
    }

    /// Whether the store `name`, which is missing from its ply though it is there, is yet to be [enrolled](Self::enrol).
    pub(crate) fn awaits_enrolment(&self, stack: &Stack, name: &str) -> Result<bool> {
        if let Some(tree) = stack.tree_of(name).filter(|_| stack.is_member(name)) {
            let failure = self.site.trees.failure(tree.name).map(|error| error.kind());
            return Ok(matches!(failure, Some(ErrorKind::NotFound | ErrorKind::DamagedStore)));
        }
        let store = self.site.connect(stack.store(name)?, Access::Read, false, &Beneath::default())?;
        Ok(store.root().list().is_ok_and(|entries| entries.iter().all(|entry| is_litter(&entry.name))))
    }

    /// Gives the empty store `name` to its rescuer. What lies between the two starts afresh.
    pub(crate) fn enrol(&self, name: &str) -> Result<()> {
        let stack = self.stack();
        match self.rescuer(&stack, name)? {
            rescuer @ Rescuer::Mirror(mirror, index) => {
                self.restart(&stack, rescuer.branch(), name)?;
                self.tower.replace(&mirror.name, index).map_err(|error| self.failed(error))
            }
            Rescuer::Group(group, member) => {
                let restart = || {
                    group.release(&member.name);
                    self.restart(&stack, member, name)
                };
                if member.name != name {
                    self.site.while_joining(&member.name, restart)?;
                }
                group.reconnect();
                Ok(())
            }
        }
    }

    /// Empties the stores of `branch`, and readies its plies. `name` is the store that this is done for.
    fn restart(&self, stack: &Stack, branch: &Layer, name: &str) -> Result<()> {
        let (site, mut plies, mut folders) = (&self.site, Vec::new(), Vec::new());
        for store in branch.stores() {
            let reached = match &store.kind {
                _ if !stack.is_member(&store.name) => {
                    site.connect(store, Access::Write, false, &Beneath::default()).map(|ply| plies.push(ply))
                }
                LayerKind::Folder { path } => site.find(&store.name, path).map(|folder| folders.push(folder)),
                LayerKind::Objects { url } => site.places().visit(&store.name, url, Purpose::Look).map(drop),
                _ => Ok(()),
            };
            reached.map_err(|error| {
                let message = format!(
                    "`{name}` is in the stack, but cannot be filled without `{}`: {error}",
                    store.name
                );
                Error::new(ErrorKind::TooFewStores, message, "attach or replace that store too")
            })?;
        }
        // Under new keys, so that nothing of the old trees is taken for a part of the new ones, here or elsewhere.
        let renewed = stack.with_new_trees(branch)?;
        if renewed.table != stack.table {
            self.restack(stack, &renewed)?;
        }
        folders.iter().try_for_each(objects_folder::remove)?;
        let start = || {
            // The records go first, so that no mirror opens what is half gone.
            plies
                .iter()
                .try_for_each(|ply| empty(ply.private(Access::Write)?).and_then(|()| ply.settle()))?;
            plies.iter().try_for_each(|ply| empty(ply.root()).and_then(|()| ply.settle()))?;
            self.tower.create(&branch.name)
        };
        start().map_err(|error| self.failed(error))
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
