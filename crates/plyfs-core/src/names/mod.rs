//! The adapter for a ply that changes names.
//!
//! Every sealed name carries its directory's id, so there is no file that a directory cannot do without, and
//! `mkdir`, `rmdir` and `rename` stay single calls to the child. The price is that a directory's ids have to be
//! learned from its entries. Only directories are wrapped; every other node is the child's own.

mod aliases;
mod catalog;
mod covered;
mod directory;
mod inspect;
mod listing;
mod recent;
mod shown;
mod sides;
mod spares;
mod stored;

use std::sync::Arc;

use self::catalog::Catalog;
pub(crate) use self::directory::Directory;
use self::recent::Recent;
use self::spares::Spares;
use self::stored::Scope;
pub use self::stored::conflict_name;
use crate::ring::Keys;
use crate::{Access, Cover, Node, NodeTable, Ply, Result, Ring, tree};

/// What the root and the private directory count as having been named under.
const TOP: Scope = (Cover::Plain, [0; 8]);
/// The name from which the private directory derives its id. No entry can have it.
const PRIVATE: &[u8] = b"/";

/// How the name starts that a repair gives to an entry that has lost its own.
pub(crate) const RECOVERED: &str = "recovered-";

type NameKeys = Keys<dyn NameCodec>;

/// The id that the entries of one directory share.
pub type DirId = [u8; 8];

/// What a ply supplies to have its names changed.
pub trait NameCodec: Send + Sync {
    /// Seals `name` together with `directory`. Equal inputs must give equal outputs, of 40 to 512 bytes and 8
    /// more than a multiple of 16.
    fn seal(&self, directory: DirId, name: &[u8]) -> Vec<u8>;

    /// Undoes [`seal`](Self::seal), if `sealed` is authentic.
    fn open(&self, sealed: &[u8]) -> Option<(DirId, Vec<u8>)>;

    /// The id of an empty directory, from its name and the id that is sealed with that name.
    fn directory_id(&self, parent: DirId, name: &[u8]) -> DirId;
}

/// The ply that shows the tree of `child` under the names that the codecs of `ring` open. Entries that none of
/// them opens are hidden, unless the ring is empty.
pub fn adapt_ring(child: Arc<dyn Ply>, ring: Arc<Ring<dyn NameCodec>>) -> Arc<dyn Ply> {
    let names = Arc::new(Names {
        ring,
        spares: Spares::new(child.clone()),
        recent: Recent::default(),
        directories: NodeTable::default(),
    });
    let root = names.wrap(child.root(), TOP, b"");
    Arc::new(NamesPly { child, names, root })
}

/// Whether `name` has the shape of a sealed name or a side file, so that it cannot be that of a plain entry.
#[doc(hidden)]
pub fn is_stored_name(name: &std::ffi::OsStr) -> bool {
    !matches!(stored::parse(name), stored::Spelling::Litter | stored::Spelling::Foreign)
}

/// Whether `codec` opens any name in the top of `child`, or `None` if no sealed name is there.
#[doc(hidden)]
pub fn recognises(child: &dyn Ply, codec: Box<dyn NameCodec>) -> Result<Option<bool>> {
    let listing = listing::read(&*child.root(), &Ring::single(codec).keys(), None, 0)?;
    let opened = !listing.shown.scopes().is_empty();
    Ok((opened || !listing.unopened.is_empty()).then_some(opened))
}

/// What the directories of one ply share.
struct Names {
    ring: Arc<Ring<dyn NameCodec>>,
    spares: Spares,
    recent: Recent,
    directories: NodeTable<Directory>,
}

impl Names {
    fn wrap(self: &Arc<Self>, child: Arc<dyn Node>, scope: Scope, name: &[u8]) -> Arc<Directory> {
        let make = |_: &_, child| Directory {
            names: self.clone(),
            child,
            only: None,
            changing: Default::default(),
            catalog: Catalog::new(scope, name).into(),
        };
        let directory = self.directories.intern(child, make);
        directory.catalog.lock().found_as(scope, name);
        directory
    }
}

struct NamesPly {
    child: Arc<dyn Ply>,
    names: Arc<Names>,
    root: Arc<Directory>,
}

impl Ply for NamesPly {
    fn root(&self) -> Arc<dyn Node> {
        self.root.clone()
    }

    fn private(&self, access: Access) -> Result<Arc<dyn Node>> {
        let child = tree::subdirectory(&*self.child.private(access)?, "names", access)?;
        Ok(self.names.wrap(child, TOP, PRIVATE))
    }

    fn settle(&self) -> Result<()> {
        self.names.spares.expire();
        self.child.settle()
    }

    fn vitals(&self) -> crate::Vitals {
        self.child.vitals()
    }
}
