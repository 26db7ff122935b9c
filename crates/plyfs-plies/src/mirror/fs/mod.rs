//! The tree that a mirror shows: what any current member has, so that a file which one has lost stays in sight.

mod changes;
mod drain;
mod entries;
mod file;
mod lengths;
mod moves;
mod node;
mod ops;
mod search;

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use plyfs_core::Node;

pub(super) use self::entries::Located;
use self::file::Handles;
pub(super) use self::file::MirrorFile;
pub(super) use self::node::{MirrorNode, Place};
use self::search::LinkedNodes;
use super::members::{Link, Links, Members};
use crate::registry::Registry;

/// The nodes and files of one mirror that are in use.
#[derive(Default)]
pub(super) struct Nodes {
    /// By the address of each member's node that they have reached.
    table: Mutex<HashMap<usize, Weak<MirrorNode>>>,
    /// The members for which the table was last put in order, and their version.
    keyed_for: RwLock<(u64, Links)>,
    tops: Mutex<[Weak<MirrorNode>; 2]>,
    files: Registry<Handles>,
    linked: Mutex<LinkedNodes>,
}

pub(super) fn address(node: &Arc<dyn Node>) -> usize {
    Arc::as_ptr(node).addr()
}

impl Nodes {
    /// The current members, with every live node known by its part in the lead, as a lookup needs.
    fn keyed(&self, members: &Members) -> RwLockReadGuard<'_, (u64, Links)> {
        let keyed = self.keyed_for.read();
        if keyed.0 == members.version() {
            return keyed;
        }
        drop(keyed);
        let mut keyed = self.keyed_for.write();
        let (version, current) = (members.version(), members.current());
        let is_current = |id: u64| current.iter().any(|link| link.id == id);
        let lead = |links: &Links| links.first().map(|lead| lead.id);
        if lead(&keyed.1) != lead(&current) || !keyed.1.iter().all(|old| is_current(old.id)) {
            let live: Vec<_> = self.table.lock().values().filter_map(Weak::upgrade).collect();
            for node in &live {
                // A node that the lead lacks stays known by its other parts.
                let _ = current.iter().any(|link| node.part(link).is_ok());
                node.retain_parts(is_current);
            }
        }
        *keyed = (version, current);
        parking_lot::RwLockWriteGuard::downgrade(keyed)
    }

    /// Lets go of the nodes and files of members that are no longer current. A ply may write when a file is closed,
    /// which must not happen through an old link once the member is being resynced through a new one.
    pub(super) fn let_go(&self, members: &Members) {
        drop(self.keyed(members));
        let current = members.current();
        self.files
            .live()
            .iter()
            .for_each(|handles| handles.keep(|id| current.iter().any(|link| link.id == id)));
    }

    /// Makes the open files of `node` open its part in `link` again, after a repair has replaced that.
    pub(super) fn reopen(&self, node: &MirrorNode, link: &Link) {
        let files = self.files.live();
        files
            .iter()
            .filter(|handles| handles.is_of(node))
            .for_each(|handles| handles.keep(|id| id != link.id));
    }
}
