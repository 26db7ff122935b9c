//! What this device has kept of a tree under a key that `rekey` has replaced.

use std::path::PathBuf;
use std::sync::Arc;

use plyfs_core::Access;
use plyfs_crypto::Key;
use plyfs_objects::store::{Await, Cached, Kept, Retired, Roles, Serving, Spool, Store};
use plyfs_objects::{Head, Objects, Options, Vault};

use super::Folders;
use super::marks::List;
use super::shelf::Shelf;
use crate::Result;
use crate::heads::Heads;

pub(crate) struct Handover {
    shelf: Shelf,
    /// The tree's old key.
    pub(crate) key: Key,
}

impl Handover {
    pub(crate) fn find(folders: &Folders, key: Key) -> Option<Self> {
        let shelf = Shelf::of(folders, key.fingerprint()).ok().filter(Shelf::exists)?;
        // A shelf that has been cleared may still hold what could never be sent.
        ["seen", "spool", "offline"]
            .iter()
            .any(|name| shelf.file(name).exists())
            .then_some(Self { shelf, key })
    }

    pub(crate) fn spool(&self) -> PathBuf {
        self.shelf.spool()
    }

    pub(crate) fn has_backlog(&self) -> bool {
        Spool::has_backlog(&self.spool())
    }

    pub(crate) fn seen(&self) -> Result<Vec<Head>> {
        Heads::own(self.shelf.file("seen")).get(self.key.fingerprint())
    }

    /// The history that this device has kept, and the spool on top of that, which is locked.
    pub(crate) fn stores(&self) -> plyfs_core::Result<(Arc<Kept>, Arc<Spool>)> {
        let roles: Arc<dyn Roles> = Arc::new(Vault::new(Arc::new(Retired), &self.key));
        let kept = Arc::new(Kept::new(
            Arc::new(Retired),
            roles.clone(),
            &self.shelf.file("history"),
            Serving::First,
        )?);
        Ok((kept.clone(), Arc::new(Spool::open(kept, roles, &self.spool(), Access::Write, Await::Spool)?)))
    }

    /// The tree in one of those, with whatever content the cache has.
    pub(crate) fn tree(&self, store: Arc<dyn Store>) -> plyfs_core::Result<Arc<Objects>> {
        let mut options = Options::default();
        (options.access, options.background) = (Access::Read, false);
        let cache = self.shelf.cache.as_ref().and_then(|folder| Cached::guest(store.clone(), folder).ok());
        options.cache = cache.map(|cache| Arc::new(cache) as _);
        Objects::open(store, &self.key, options)
    }

    /// Passes on the offline list and, if the tree `is_same`, the memory of its commits.
    pub(crate) fn finish(self, folders: &Folders, heir: Option<&Key>, is_same: bool) -> Result<()> {
        let shelf = heir.and_then(|key| Some((Shelf::of(folders, key.fingerprint()).ok()?, key)));
        if let Some((shelf, key)) = shelf.filter(|(shelf, _)| shelf.make().is_ok()) {
            if is_same {
                Heads::own(shelf.file("seen")).update(key.fingerprint(), &self.seen()?, |_| false)?;
            }
            let list = List::new(shelf.file("offline"), key);
            let paths = List::new(self.shelf.file("offline"), &self.key).paths();
            let saved = paths
                .and_then(|old| if old.is_empty() { Ok(()) } else { list.save(&(&old | &list.paths()?)) });
            saved.unwrap_or_else(|error| log::warn!("the offline files are no longer kept: {error}"));
        }
        Ok(())
    }
}
