//! Finds the copies that an interrupted run has made of nodes with several names.
//!
//! The copy meets names in no fixed order. If it met a missing name first, it would make a second node.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::{Error, Found, Kind, Node, Result};
use plyfs_volume::ops::copy::same;

use super::walk::{Place, Visitor, walk};

/// A source is held, so that each of its names gives the same `Arc`.
struct Pair {
    _source: Arc<dyn Node>,
    copy: Arc<dyn Node>,
}

pub struct Earlier {
    target: Arc<dyn Node>,
    /// By the address of the source.
    pairs: Mutex<HashMap<usize, Pair>>,
}

impl Earlier {
    /// Walks only the directories that both trees have.
    pub fn find(source: &Arc<dyn Node>, target: Arc<dyn Node>) -> Self {
        let earlier = Self { target, pairs: Mutex::default() };
        walk(source, &earlier);
        earlier
    }

    pub fn take(&self, source: &Found) -> Option<Arc<dyn Node>> {
        self.pairs.lock().remove(&address(source)).map(|pair| pair.copy)
    }
}

fn address(found: &Found) -> usize {
    Arc::as_ptr(&found.node).addr()
}

impl Visitor for Earlier {
    /// The target's directory of the same path.
    type State = Arc<dyn Node>;

    fn visit(&self, place: &Place<Self::State>, source: &Found) -> Result<Option<Self::State>> {
        let Some(parent) = &place.parent else { return Ok(Some(self.target.clone())) };
        if source.attr.kind == Kind::Directory {
            let there = parent.state.lookup(&place.name)?;
            return Ok((there.attr.kind == Kind::Directory).then_some(there.node));
        }
        if source.attr.links > 1 && !self.pairs.lock().contains_key(&address(source)) {
            let there = parent.state.lookup(&place.name)?;
            if same(source, &there)? {
                let pair = Pair { _source: source.node.clone(), copy: there.node };
                self.pairs.lock().insert(address(source), pair);
            }
        }
        Ok(None)
    }

    /// Most names are just not there yet, and the copy reports any other failure when it meets it.
    fn fail(&self, _: &Place<Self::State>, _: Error) {}
}
