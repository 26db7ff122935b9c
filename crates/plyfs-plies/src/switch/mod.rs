//! Stands where a mirror could be, and passes every call on. It stores nothing.
//!
//! When a store gains a copy while it is in use, the switch is thrown: its nodes and open files are then those of a
//! mirror over the store, and the plies above notice nothing.

mod forward;

use std::sync::{Arc, OnceLock, Weak};

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use plyfs_core::{Access, Node, Ply, Result, Vitals};

use self::forward::{SwitchFile, SwitchNode};
use crate::mirror::Mirror;
use crate::registry::Registry;

pub(crate) struct Switch {
    board: Arc<Board>,
    root: Arc<dyn Node>,
    mirror: OnceLock<Arc<Mirror>>,
}

/// What the nodes and files of one switch share.
struct Board {
    /// Shared by every call, and held alone to throw the switch.
    child: RwLock<Arc<dyn Ply>>,
    /// A mirror of this level may have left files of its own in the private directory.
    level: u8,
    /// The live nodes, by the address of the node that each stands on.
    nodes: Mutex<HashMap<usize, Weak<SwitchNode>>>,
    files: Registry<SwitchFile>,
}

/// Gives the mirror's node for one of the old child's.
pub(crate) type Adopt = Box<dyn Fn(Arc<dyn Node>) -> Arc<dyn Node>>;

fn address(node: &Arc<dyn Node>) -> usize {
    Arc::as_ptr(node).addr()
}

impl Switch {
    pub(crate) fn new(child: Arc<dyn Ply>, level: u8) -> Arc<Self> {
        let (root, (nodes, files)) = (child.root(), Default::default());
        let board = Arc::new(Board { child: RwLock::new(child), level, nodes, files });
        Arc::new(Self { root: board.node(root, false), board, mirror: OnceLock::new() })
    }

    /// The mirror under it, once it has been thrown.
    pub(crate) fn mirror(&self) -> Option<Arc<Mirror>> {
        self.mirror.get().cloned()
    }

    /// Puts the mirror that `over` builds on the child in its place. If that fails, nothing has changed.
    pub(crate) fn throw(
        &self,
        over: impl FnOnce(Arc<dyn Ply>) -> Result<(Arc<Mirror>, Adopt)>,
    ) -> Result<Arc<Mirror>> {
        let mut child = self.board.child.write();
        let (new, adopt) = over(child.clone())?;
        let nodes: Vec<_> = self.board.nodes.lock().values().filter_map(Weak::upgrade).collect();
        let adopted: Vec<_> = nodes.iter().map(|node| adopt(node.child.read().clone())).collect();
        let files = self.board.files.live();
        let reopen = |file: &Arc<SwitchFile>| {
            file.child.read().flush()?;
            adopt(file.node.child.read().clone()).open(file.access)
        };
        let reopened = files.iter().map(reopen).collect::<Result<Vec<_>>>()?;
        files.iter().zip(reopened).for_each(|(file, new)| *file.child.write() = new);
        let table =
            nodes.iter().zip(&adopted).map(|(node, new)| (address(new), Arc::downgrade(node))).collect();
        *self.board.nodes.lock() = table;
        nodes.iter().zip(adopted).for_each(|(node, new)| *node.child.write() = new);
        *child = new.clone();
        Ok(self.mirror.get_or_init(|| new).clone())
    }
}

impl Ply for Switch {
    fn root(&self) -> Arc<dyn Node> {
        self.root.clone()
    }

    fn private(&self, access: Access) -> Result<Arc<dyn Node>> {
        let child = self.board.child.read();
        child.private(access).map(|node| self.board.node(node, true))
    }

    fn settle(&self) -> Result<()> {
        let child = self.board.child.read().clone();
        child.settle()
    }

    fn vitals(&self) -> Vitals {
        self.board.child.read().vitals()
    }
}
