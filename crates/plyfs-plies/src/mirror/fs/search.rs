//! Finds names of a node that no lookup has shown, by walking the whole tree.
//!
//! The log needs a name for each change. A node has none that is known if it was in use before its store became a
//! mirror, or if it was opened under one of several names and that one has gone. Both are rare.

use std::sync::Arc;

use foldhash::HashMap;
use plyfs_core::{Attr, Errno, Kind, Node, Result, tree};

use super::{MirrorNode, Nodes, Place, address};
use crate::mirror::Shared;
use crate::mirror::changelog::Top;

/// The files with several names that the last walk met. They are held, so that they keep their places.
#[derive(Default)]
pub(super) struct LinkedNodes {
    nodes: HashMap<usize, Arc<MirrorNode>>,
    is_used: bool,
}

impl Nodes {
    pub fn forget_links(&self) {
        let linked = std::mem::take(&mut *self.linked.lock());
        drop(linked);
    }

    /// Forgets them unless they have been of use since the last call, and says whether any are left.
    pub fn age_links(&self) -> bool {
        let is_used = std::mem::take(&mut self.linked.lock().is_used);
        if !is_used {
            self.forget_links();
        }
        is_used
    }
}

impl Shared {
    /// Looks up every entry, which gives each live node all its places.
    fn walk(self: &Arc<Self>) -> Result<()> {
        let (_names, mut nodes) = (self.gate.hold_names(), HashMap::default());
        self.each_leaf(|node, attr, _| {
            nodes.extend((attr.links > 1).then(|| (Arc::as_ptr(&node).addr(), node)));
        })?;
        // A name that the lead has lost is found as a node of its own. Only another member knows whose name it is.
        let links = self.members.current();
        let is_lost = |node: &&Arc<MirrorNode>| node.part(&links[0]).is_err();
        let by_part = |node: &Arc<MirrorNode>| {
            links.iter().find_map(|link| Some((address(&node.part(link).ok()?), node.clone())))
        };
        let lost: HashMap<_, _> = nodes.values().filter(is_lost).filter_map(by_part).collect();
        if !lost.is_empty() {
            self.each_leaf(|_, _, Place { parent, name }| {
                let held = links
                    .iter()
                    .filter_map(|link| parent.part(link).and_then(|part| part.lookup(&name)).ok());
                held.filter_map(|held| lost.get(&address(&held.node)))
                    .for_each(|node| node.add_place(&parent, &name, None));
            })?;
        }
        let earlier = std::mem::replace(&mut *self.nodes.linked.lock(), LinkedNodes { nodes, is_used: true });
        drop(earlier);
        self.keeper.wake();
        Ok(())
    }

    /// Visits every entry that is not a directory.
    fn each_leaf(self: &Arc<Self>, mut visit: impl FnMut(Arc<MirrorNode>, Attr, Place)) -> Result<()> {
        let mut pending = Vec::from([Top::Root, Top::Private].map(|top| MirrorNode::of_top(self, top)));
        while let Some(directory) = pending.pop() {
            let entries = match directory.list() {
                Err(error) if error.is(Errno::STALE) => continue,
                entries => tree::optional(entries)?.unwrap_or_default(),
            };
            for entry in entries {
                match tree::optional(directory.child(&entry.name))?.flatten() {
                    Some((node, _)) if node.kind == Kind::Directory => pending.push(node),
                    Some((node, attr)) => {
                        visit(node, attr, Place { parent: directory.clone(), name: entry.name.into() })
                    }
                    None => {}
                }
            }
        }
        Ok(())
    }
}

impl MirrorNode {
    /// Whether a way from a top to it is known, or there is none.
    pub(super) fn is_placed(&self) -> bool {
        let (mut place, mut is_placed) = self.standing();
        while let Some(Place { parent, .. }) = place {
            (place, is_placed) = parent.standing();
        }
        is_placed
    }

    fn standing(&self) -> (Option<Place>, bool) {
        let state = self.state.lock();
        (state.places.last().cloned(), self.top.is_some() || state.is_nameless)
    }

    /// Call outside the gate.
    pub(super) fn find_a_name(&self) -> Result<()> {
        if self.is_placed() {
            return Ok(());
        }
        let _names = self.shared.gate.hold_names();
        if !self.is_placed() && self.attr()?.links > 0 {
            self.shared.walk()?;
        }
        if !self.is_placed() {
            let mut state = self.state.lock();
            let _gone = std::mem::take(&mut state.places);
            state.is_nameless = true;
            drop(state);
        }
        Ok(())
    }

    /// Whether all of its `links` names are known.
    pub fn knows_names(&self, links: u32) -> bool {
        let mut linked = self.shared.nodes.linked.lock();
        let is_walked = linked.nodes.contains_key(&std::ptr::from_ref(self).addr());
        linked.is_used |= is_walked;
        drop(linked);
        is_walked || self.state.lock().places.len() >= links as usize
    }

    /// Makes all of its `links` names known. Call outside the gate.
    pub fn find_names(&self, links: u32) -> Result<()> {
        if self.knows_names(links) { Ok(()) } else { self.shared.walk() }
    }
}
