//! The adapter for a ply that changes content: that of files, symlinks and extended attributes.
//!
//! It assumes that the child writes an aligned page of 4096 bytes whole or not at all, and keeps no order
//! among unsynced writes in a power cut, except that it empties a file in one step, before what is written next.
//! A block is exactly one such page, so it is always its old or its new self, with no journal. `docs/format.md`
//! gives the layout and argues the order of writes.

mod block;
mod drain;
mod durability;
mod finish;
mod gaps;
mod handle;
mod headless;
mod in_order;
mod inspect;
mod inspect_file;
mod judge;
mod keys;
mod layout;
mod lost;
mod node;
mod note;
mod notes;
mod read;
mod recent;
mod recovery;
mod repair;
mod reseal;
mod scan;
mod settler;
mod spare;
mod state;
mod survey;
mod symlink;
mod verifier;
mod watch;
mod write;
mod xattr;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;

use self::keys::own_directory;
pub use self::layout::{HEADER_LEN, NONCE_LEN, TAG_LEN};
use self::lost::LostSyncs;
use self::node::ContentNode;
use self::notes::Notes;
use self::recovery::Recovery;
use self::settler::Settler;
use self::watch::Watches;
use crate::{Access, Errno, Error, Node, NodeTable, Ply, Result, Ring, Vitals};

/// What a ply supplies to have its content changed.
pub trait BlockCodec: Send + Sync {
    /// The codec of a file that is about to get its first block.
    fn create(&self) -> Box<dyn FileCodec>;

    /// The codec of the file with this header, if the header is one of this ply's.
    fn resume(&self, header: &[u8; HEADER_LEN]) -> Option<Box<dyn FileCodec>>;

    /// The codecs that a file with this header may have, supposing that the header is partly spoilt.
    fn guess(&self, header: &[u8; HEADER_LEN]) -> Vec<Box<dyn FileCodec>>;

    /// Whether a header that [`resume`](Self::resume) refuses looks like a later version's.
    fn is_newer(&self, header: &[u8; HEADER_LEN]) -> bool;

    /// The codec of symlink targets.
    fn symlinks(&self) -> &dyn ValueCodec;

    /// The codec of extended attributes.
    fn xattrs(&self) -> &dyn ValueCodec;
}

/// Seals the blocks of one file. A *frame* is [`NONCE_LEN`] bytes, a body, and [`TAG_LEN`] bytes.
pub trait FileCodec: Send + Sync {
    /// What to store in front of the first frame. Its last 16 bytes should be enough for [`BlockCodec::guess`].
    fn header(&self) -> &[u8; HEADER_LEN];

    /// Transforms the body in place, and fills in the tag. The frame starts with a fresh nonce, or with zeros if
    /// the codec is repeatable. Keep that nonce: it is also what shows that a power cut took a new file's block 0.
    fn seal(&self, index: u64, frame: &mut [u8]);

    /// Restores the body in place, and says whether the frame is block `index` of this file.
    fn open(&self, index: u64, frame: &mut [u8]) -> bool;

    /// Whether equal bodies give equal frames. If so, closing a file wipes the traces of how it was written.
    fn is_repeatable(&self) -> bool;
}

/// Seals small values.
pub trait ValueCodec: Send + Sync {
    /// How much longer every sealed value is than its plaintext.
    fn overhead(&self) -> usize;

    /// Seals `plain`. If `repeatable`, equal values give equal results.
    fn seal(&self, plain: &[u8], repeatable: bool) -> Vec<u8>;

    /// The plaintext, if `sealed` is authentic. One of a later version gives [`Error::newer`](crate::Error::newer).
    fn open(&self, sealed: &[u8]) -> Result<Option<Vec<u8>>>;

    /// A hash of `name` that does not reveal it.
    fn label(&self, name: &[u8]) -> [u8; 16];
}

/// The ply that shows the tree of `child` with the content that `codec` opens.
///
/// About every `period` while files grow, a thread settles the child, which ends their time in flight. With zero
/// there is no thread, and only [`Ply::settle`] does that.
pub fn adapt(child: Arc<dyn Ply>, codec: Box<dyn BlockCodec>, period: Duration) -> Arc<dyn Ply> {
    let ply = adapt_ring(child, Ring::single(codec), period);
    ply.keys_added();
    ply
}

/// The same with many keys. Directly over a names adapter whose ring has the same keys, each node is under the key
/// of its name.
pub fn adapt_ring(child: Arc<dyn Ply>, ring: Arc<Ring<dyn BlockCodec>>, period: Duration) -> Arc<Covered> {
    let root = child.root();
    let content = Arc::new_cyclic(|this| Content {
        is_local: child.vitals().is_local,
        is_draining: child.vitals().is_draining,
        notes: Notes::new(child.clone(), ring.clone()),
        child,
        ring,
        nodes: NodeTable::default(),
        settler: Settler::new(this.clone(), period),
        recovery: Recovery::default(),
        lost_syncs: LostSyncs::default(),
        watches: Watches::default(),
        replacing: RwLock::new(()),
    });
    Arc::new(Covered { root: content.wrap(root), content })
}

/// What the nodes of one ply share.
struct Content {
    child: Arc<dyn Ply>,
    /// Whether the child was a local folder at the start, which takes several writes as cheaply as one.
    is_local: bool,
    is_draining: bool,
    ring: Arc<Ring<dyn BlockCodec>>,
    nodes: NodeTable<ContentNode>,
    notes: Notes,
    settler: Settler,
    recovery: Recovery,
    lost_syncs: LostSyncs,
    watches: Watches,
    /// Shared by the calls that remove or replace an entry or an extended attribute. A repair holds it alone, so that
    /// what it moves is what it has found damaged.
    replacing: RwLock<()>,
}

impl Content {
    fn wrap(self: &Arc<Self>, child: Arc<dyn Node>) -> Arc<ContentNode> {
        self.nodes.intern(child, |this, child| ContentNode::new(self.clone(), this.clone(), child))
    }

    fn private(self: &Arc<Self>, access: Access) -> Result<Arc<dyn Node>> {
        Ok(self.wrap(own_directory(&*self.child, self.ring.first()?, "content", access)?))
    }
}

impl Drop for Content {
    fn drop(&mut self) {
        self.end_periods(false);
    }
}

/// Fills `bytes` from the kernel, which reseeds when a virtual machine is resumed. A generator in the process would
/// give two copies of that machine the same nonces.
fn random(bytes: &mut [u8]) -> Result<()> {
    getrandom::fill(bytes).map_err(|error| Error::new(Errno::IO, format!("cannot get random bytes: {error}")))
}

/// The ply that [`adapt_ring`] makes. Its methods take its own nodes.
pub struct Covered {
    content: Arc<Content>,
    root: Arc<ContentNode>,
}

impl Ply for Covered {
    fn root(&self) -> Arc<dyn Node> {
        self.root.clone()
    }

    fn private(&self, access: Access) -> Result<Arc<dyn Node>> {
        self.root.key().and_then(|_| self.content.private(access))
    }

    fn settle(&self) -> Result<()> {
        self.content.settle().and(self.content.lost_syncs.report_all())
    }

    fn vitals(&self) -> Vitals {
        self.content.child.vitals()
    }
}

impl Drop for Covered {
    fn drop(&mut self) {
        self.content.settler.stop();
    }
}
