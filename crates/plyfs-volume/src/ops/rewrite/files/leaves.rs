//! Walks the old tree, makes its directories in the new one, and gathers all else into batches.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::{Error, Found, Kind, NewNode, Node, Ply, Result, SetAttr, tree};
use plyfs_crypto::Key;

use super::batch::{Batch, Name, Unit};
use super::{Mover, Stop};
use crate::ops::walk::{self, Visitor, walk};

pub(super) const OWNER_MAY_ALL: u32 = 0o700;

type Place = walk::Place<Arc<dyn Node>>;

struct Leaves<'a> {
    mover: &'a Mover<'a>,
    /// Only the entries that are to be under this key are moved.
    key: Option<&'a Key>,
    /// The nodes of which some names have yet to be met, by address. All names of a node are moved together.
    linked: Mutex<HashMap<usize, Unit>>,
    batch: Mutex<Batch<'a>>,
}

impl Mover<'_> {
    /// Says how many nodes it has moved.
    pub(super) fn move_leaves(&self, key: Option<&Key>) -> Result<u64, Stop> {
        let leaves =
            Leaves { mover: self, key, linked: Mutex::default(), batch: Mutex::new(Batch::new(self)) };
        walk(&self.source.ply.root(), &leaves);
        let mut batch = leaves.batch.into_inner();
        // Their other names are outside the store.
        leaves.linked.into_inner().into_values().for_each(|unit| batch.push(unit));
        let moved = batch.finish();
        self.outcome().map(|()| moved)
    }

    /// The new directory for the old one at `place`.
    pub(super) fn directory_for(&self, place: &Place) -> Result<Arc<dyn Node>> {
        let Some(parent) = &place.parent else { return Ok(self.target.root()) };
        let make = || parent.state.create(&place.name, &NewNode::new(Kind::Directory, OWNER_MAY_ALL));
        Ok(tree::optional(parent.state.lookup(&place.name))?.map_or_else(make, Ok)?.node)
    }
}

impl Visitor for Leaves<'_> {
    /// The new directory.
    type State = Arc<dyn Node>;

    fn visit(&self, place: &Place, found: &Found) -> Result<Option<Self::State>> {
        let mover = self.mover;
        if mover.is_stopped() || mover.source.stays(place, found) {
            return Ok(None);
        }
        let Some(parent) = place.parent.as_ref().filter(|_| found.attr.kind != Kind::Directory) else {
            if found.attr.mode & OWNER_MAY_ALL != OWNER_MAY_ALL {
                // Root needs none of this, and for anyone else the first deletion says if it has failed.
                let _ = found
                    .node
                    .set_attr(&SetAttr { mode: Some(found.attr.mode | OWNER_MAY_ALL), ..SetAttr::default() });
            }
            return mover.directory_for(place).map(Some);
        };
        if let Some(key) = self.key {
            if mover.key_for(found).fingerprint() != key.fingerprint() {
                return Ok(None);
            }
            mover.put_under(&parent.place.path(), &*parent.state, key)?;
        }
        let (address, mut linked) = (Arc::as_ptr(&found.node).addr(), self.linked.lock());
        let mut unit =
            linked.remove(&address).unwrap_or_else(|| Unit { source: found.clone(), names: Vec::new() });
        let (old, new) = (parent.found.node.clone(), parent.state.clone());
        unit.names.push(Name { old, new, name: place.name.clone(), path: place.path() });
        if unit.has_all_names() {
            drop(linked);
            self.batch.lock().push(unit);
        } else {
            linked.insert(address, unit);
        }
        Ok(None)
    }

    fn fail(&self, place: &Place, error: Error) {
        self.mover.fail(place.path(), error);
    }
}
