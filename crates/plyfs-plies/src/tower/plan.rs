//! A tree of plies that is yet to be built, and the two that it leaves unsaid.
//!
//! A store that is not under a mirror gets a switch, which lets it gain a copy while it is in use. And an encrypt ply
//! needs pages that are written whole, which another encrypt ply does not give it, so release 0.1.0 put a split of one
//! member on top of the lower one, unless a code stood between them. Today an objects ply always does.
//! These rules, and the names by which plies know their members, look through a trace as if it were not there.

use std::sync::Arc;

use plyfs_core::{Access, Ply, Result};

use super::Tree;
use crate::{encrypt, v1};

/// One ply, and those under it.
#[derive(Clone)]
pub struct Plan {
    /// Unique in the tree.
    pub name: String,
    /// What it does.
    pub shape: Shape,
    /// Its children, in order.
    pub over: Vec<Plan>,
}

/// A kind of ply, with its settings.
#[derive(Clone)]
#[non_exhaustive]
pub enum Shape {
    /// The bottom of a stack. The function opens it, and is called again if it has failed.
    Store(Arc<dyn Fn(Access) -> Result<Arc<dyn Ply>> + Send + Sync>),
    /// An objects ply. Its children are those of the head of its group, or the head itself if that is an encrypt ply.
    Tree(Arc<dyn Tree>),
    /// A store, mirror or code inside such a group.
    Grouped,
    /// See [`encrypt`].
    Encrypt(encrypt::Options),
    /// See [`mirror`](crate::mirror).
    Mirror,
    /// An erasure or split of the released format. See [`v1`].
    Released(v1::Code),
    /// See [`trace`](crate::trace).
    Trace,
}

/// What is above a ply.
#[derive(Clone, Copy, Default)]
pub(super) struct Above {
    /// How many mirrors, groups and switches there are.
    pub(super) level: u8,
    mirror: bool,
    needs_whole_pages: bool,
}

impl Plan {
    /// Whether its keys can come and go: it has one encrypt ply, on top and with encrypted names. Anywhere else,
    /// a group above would take the entries of an absent key for lost.
    pub fn has_keyring(&self) -> bool {
        fn encrypts(plan: &Plan) -> bool {
            matches!(plan.shape, Shape::Encrypt(_)) || plan.over.iter().any(encrypts)
        }
        let top = self.past_traces();
        matches!(top.shape, Shape::Encrypt(options) if options.names) && !top.over.iter().any(encrypts)
    }

    /// Whether it is the bottom of a stack, and works on files.
    pub(super) fn is_store(&self) -> bool {
        matches!(self.shape, Shape::Store(_) | Shape::Tree(_)) && self.over.is_empty()
    }

    /// Whether a mirror, group or switch is built for this ply: its own, or an unsaid one on top of it.
    pub(super) fn has_level(&self, above: Above) -> bool {
        match self.shape {
            _ if self.is_store() => !above.mirror,
            Shape::Store(_) | Shape::Tree(_) | Shape::Grouped => false,
            Shape::Encrypt(_) => above.needs_whole_pages,
            Shape::Mirror | Shape::Released(_) => true,
            Shape::Trace => false,
        }
    }

    /// Whether it, or any ply under it, is of the released format.
    pub(super) fn has_released(&self, above: Above) -> bool {
        (self.has_level(above) && matches!(self.shape, Shape::Encrypt(_) | Shape::Released(_)))
            || self.over.iter().any(|child| child.has_released(self.below(above)))
    }

    /// What is above its children.
    pub(super) fn below(&self, above: Above) -> Above {
        let needs_whole_pages = match self.shape {
            Shape::Trace => return above,
            Shape::Encrypt(_) => true,
            Shape::Released(_) | Shape::Tree(_) => false,
            _ => above.needs_whole_pages,
        };
        // A mirror names its files by its level, which an upgrade of the plies above it must not change.
        let counts = self.has_level(above) || matches!(self.shape, Shape::Tree(_) | Shape::Grouped);
        Above {
            level: above.level.saturating_add(counts.into()),
            mirror: matches!(self.shape, Shape::Mirror),
            needs_whole_pages,
        }
    }

    /// This ply, or for a trace the first one under it that is none.
    pub(super) fn past_traces(&self) -> &Self {
        match (&self.shape, &self.over[..]) {
            (Shape::Trace, [child]) => child.past_traces(),
            _ => self,
        }
    }

    /// The ply `name`, and those above it from the nearest.
    pub(super) fn path(&self, name: &str) -> Option<Vec<&Self>> {
        let mut path = if self.name == name {
            Vec::new()
        } else {
            self.over.iter().find_map(|child| child.path(name))?
        };
        path.push(self);
        Some(path)
    }

    pub(super) fn find(&self, name: &str, above: Above) -> Option<(&Self, Above)> {
        if self.name == name {
            Some((self, above))
        } else {
            self.over.iter().find_map(|child| child.find(name, self.below(above)))
        }
    }
}
