//! An objects ply as the tower sees it, and what messages call it.

use std::sync::Arc;
use std::time::Duration;

use plyfs_core::{Errno, Ply};
use plyfs_objects::Objects;
use plyfs_plies::tower::{self, Beneath};

use super::Site;
use super::members::absentees;
use crate::grouping::Tree;
use crate::{Error, Layer, LayerKind};

pub(super) struct PlannedTree {
    pub(super) site: Arc<Site>,
    pub(super) head: Layer,
    pub(super) is_alone: bool,
}

impl tower::Tree for PlannedTree {
    fn create(&self, beneath: &Beneath) -> plyfs_core::Result<()> {
        // An `objects` ply gets its tree before any stack names it.
        let (Self { site, head, .. }, Some(_)) = (self, &self.head.tree) else { return Ok(()) };
        let tree = Tree::at(head).ok_or(Errno::INVAL)?;
        let as_text = |error: Error| plyfs_core::Error::new(Errno::NODEV, error.to_string());
        let (key, group) = (site.tree_key(tree), site.open_group(tree, beneath, false).map_err(as_text)?);
        if let Some(absentees) = absentees(&group) {
            return Err(plyfs_core::Error::new(Errno::NODEV, absentees));
        }
        let layout = site.stack().layout(tree, site.is_deniable());
        match Objects::create(group.clone(), &key.map_err(as_text)?, layout) {
            // A rewrite that was interrupted has made it.
            Err(error) if error.is(Errno::EXIST) && site.role.is_some() => {}
            made => made?,
        }
        group.flush();
        tree.members().iter().try_for_each(|member| site.settle_member(&member.name))
    }

    fn open(&self, beneath: &Beneath) -> plyfs_core::Result<Arc<dyn Ply>> {
        let connected = self.site.connect(&self.head, self.site.locks.access, self.is_alone, beneath);
        connected.map_err(|error| plyfs_core::Error::new(Errno::NODEV, error.to_string()))
    }
}

impl Site {
    /// The URL of its only store, or else the volume or the head of its group.
    pub(crate) fn place_of(&self, tree: Tree<'_>) -> String {
        match tree.members()[..] {
            [store] if matches!(store.kind, LayerKind::Objects { .. }) => {
                self.places().address(store).display().to_string()
            }
            _ if self.stack().is_alone(tree) => self.places().name.display().to_string(),
            _ => format!("the stores under `{}`", tree.head.name),
        }
    }

    pub(crate) fn tree_failed(&self, tree: Tree<'_>, verb: &str, error: &plyfs_core::Error) -> Error {
        let is_local = tree.head.stores().iter().all(|store| store.is_local());
        Error::of_objects(verb, &self.place_of(tree), is_local, error)
    }

    /// Closes the trees, each before those that it stands on. `patience` gives how long to wait for one that the volume
    /// can do without, and `None` for any other, whose failure is returned.
    pub(crate) fn close_trees(
        &self,
        patience: impl Fn(Tree<'_>) -> Option<Duration>,
        is_current: impl Fn(&str) -> bool,
    ) -> plyfs_core::Result<()> {
        self.trees.bar();
        let close = |tree: Tree<'_>| {
            let closed = self.trees.close(tree.name, patience(tree));
            for member in tree.members().iter().filter(|member| is_current(&member.name)) {
                if let Err(error) = self.settle_member(&member.name) {
                    log::warn!("`{}` was not closed: {error}", member.name);
                }
            }
            closed
        };
        self.stack().trees().into_iter().map(close).fold(Ok(()), Result::and)
    }
}
