//! Which key a node is under, and what happens when that changes or goes.
//!
//! A node is under the key of its name, as the names adapter below reports it. Without that adapter, and for the
//! top directory, it is under the first key of the ring.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use super::node::ContentNode;
use super::{BlockCodec, Covered, HEADER_LEN};
use crate::names::Directory;
use crate::{Access, Cover, Errno, Found, KeyId, Kind, Node, Ply, Result, SetXattr, downcast, tree};

impl ContentNode {
    pub(super) fn cover(&self) -> Cover {
        let own = *self.cover.lock();
        own.unwrap_or_else(|| self.content.ring.first().map_or(Cover::Unknown, Cover::Key))
    }

    pub(super) fn is_plain(&self) -> bool {
        *self.cover.lock() == Some(Cover::Plain)
    }

    pub(super) fn key(&self) -> Result<KeyId> {
        if let Cover::Key(id) = self.cover() { Ok(id) } else { Err(Errno::NOKEY.into()) }
    }

    pub(super) fn codec(&self) -> Result<Arc<dyn BlockCodec>> {
        self.content.ring.get(self.key()?)
    }

    /// With no key at all, the tree is read-only.
    pub(super) fn unlocked(&self) -> Result<&Self> {
        self.content.ring.first().map(|_| self)
    }

    pub(super) fn find(&self, name: &OsStr) -> Result<(Found, Option<Cover>)> {
        match Directory::of(&*self.child) {
            Some(directory) => directory.find(name).map(|(found, cover)| (found, Some(cover))),
            None => self.child.lookup(name).map(|found| (found, None)),
        }
    }

    /// What a new entry of this directory will be under.
    pub(super) fn cover_of_new(&self) -> Result<Option<Cover>> {
        Directory::of(&*self.unlocked()?.child).map(Directory::new_cover).transpose()
    }

    pub(super) fn own(&self, key: KeyId, name: &str, access: Access) -> Result<Arc<dyn Node>> {
        own_directory(&*self.content.child, key, name, access)
    }
}

/// One of the adapter's own directories in the child. Each key has its own.
pub(super) fn own_directory(
    child: &dyn Ply,
    key: KeyId,
    name: &str,
    access: Access,
) -> Result<Arc<dyn Node>> {
    let private = child.private(access)?;
    let for_key = Directory::of(&*private).map(|private| private.only_for(key));
    tree::subdirectory(&*for_key.unwrap_or(private), name, access)
}

#[doc(hidden)]
impl Covered {
    /// To be called once keys have been added. Starts to recover the files that a crash left in flight.
    pub fn keys_added(&self) {
        self.content.start_recovery();
    }

    /// To be called while a key that is about to go can still reach its notes.
    pub fn key_leaving(&self) {
        self.content.end_periods(false);
    }

    /// Takes a key out of the ring, and wipes all that was derived from it. Files that are open under it are
    /// synced and sealed first, and then give `ENOKEY`.
    pub fn remove_key(&self, key: KeyId) {
        let under_key = || {
            self.content
                .nodes
                .live()
                .into_iter()
                .filter(|node| node.key().is_ok_and(|own| own == key))
                .collect::<Vec<_>>()
        };
        let before = under_key();
        before.iter().filter_map(|node| node.open_file()).for_each(|open| open.finish_now());
        self.content.ring.remove(key);
        // Those found since as well. No more can be opened now.
        before
            .into_iter()
            .chain(under_key())
            .filter_map(|node| node.open_file())
            .for_each(|open| open.forget());
    }

    /// What one of this ply's nodes is under.
    pub fn cover(&self, node: &dyn Node) -> Result<Cover> {
        downcast::<ContentNode>(node).map(ContentNode::cover)
    }

    /// The name that the child has for an entry.
    pub fn stored_name(&self, directory: &dyn Node, name: &OsStr) -> Result<OsString> {
        let child = &*downcast::<ContentNode>(directory)?.child;
        Directory::of(child)
            .map_or_else(|| child.lookup(name).map(|_| name.to_owned()), |child| child.stored_name(name))
    }

    /// The header of a file that opens, or `None` if it is empty and so has none.
    pub fn header(&self, file: &dyn Node) -> Result<Option<[u8; HEADER_LEN]>> {
        downcast::<ContentNode>(file)?.handle(Access::Read)?.header()
    }

    /// Puts the subdirectory `name` under `key`, and with it the entries made in it from now on. Those that it
    /// has keep their keys, but can only be reached with this one too.
    pub fn set_key(&self, directory: &dyn Node, name: &OsStr, key: KeyId) -> Result<()> {
        let directory = downcast::<ContentNode>(directory)?;
        let names = Directory::of(&*directory.child).ok_or(Errno::OPNOTSUPP)?;
        let (Found { node, .. }, codec) = (directory.lookup(name)?, self.content.ring.get(key)?);
        let node = downcast::<ContentNode>(&*node)?;
        if node.kind() != Kind::Directory {
            return Err(Errno::NOTDIR.into());
        }
        if node.cover() == Cover::Key(key) {
            return Ok(());
        }
        // Its extended attributes are under both keys while the name changes, so that a crash loses none.
        let mut old = Vec::new();
        for name in node.list_xattrs()?.into_iter().filter(|name| super::xattr::is_sealable(name)) {
            node.write_sealed_xattr(&*codec, &name, &node.xattr(&name)?, SetXattr::Any)?;
            old.push(node.stored_xattr_name(&name)?);
        }
        names.cover_anew(name, key)?;
        directory.lookup(name)?;
        old.iter().try_for_each(|stored| node.child.remove_xattr(stored))
    }
}
