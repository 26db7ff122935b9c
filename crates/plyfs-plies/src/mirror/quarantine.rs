//! Keeps what a resync or a repair takes out of a member, unless a change of the user's explains it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::Arc;

use plyfs_core::{Access, File, Kind, NAME_MAX, NewNode, Node, Ply, Rename, Result, SetAttr, Time, tree};

use crate::faults::if_supported;

pub(super) fn directory_name(level: u8) -> String {
    format!("aside-{level}")
}

/// That of one member.
#[derive(Clone, Copy)]
pub(super) struct Quarantine<'a> {
    pub(super) member: &'a dyn Ply,
    pub(super) level: u8,
}

impl Quarantine<'_> {
    fn directory(self, access: Access) -> Result<Arc<dyn Node>> {
        tree::subdirectory(&*self.member.private(access)?, directory_name(self.level), access)
    }

    /// Its directory, and a free name there for something that was stored as `name`.
    pub(super) fn place_for(self, name: &OsStr) -> Result<(Arc<dyn Node>, OsString)> {
        let directory = self.directory(Access::Write)?;
        // What comes here may be plain, and have had no shelter but the mode of its directory.
        if directory.attr()?.mode & 0o077 != 0 {
            if_supported(directory.set_attr(&SetAttr { mode: Some(0o700), ..SetAttr::default() }))?;
        }
        let mut free = format!("{}-{:08x}-", Time::now().seconds, rand::random::<u32>()).into_bytes();
        free.extend(name.as_bytes().iter().take(NAME_MAX - free.len()));
        Ok((directory, OsString::from_vec(free)))
    }

    /// Moves an entry of the member here.
    pub(super) fn take(self, parent: &dyn Node, name: &OsStr) -> Result<()> {
        let (directory, free) = self.place_for(name)?;
        parent.rename(name, &*directory, &free, Rename::NoReplace)
    }

    /// A new file, for parts of the one stored as `name`. Sync it before those are overwritten.
    pub(super) fn new_file(self, name: &OsStr) -> Result<Arc<dyn File>> {
        self.new_file_like(name, &NewNode::new(Kind::File, 0o600))
    }

    /// The same, with that owner and mode.
    pub(super) fn new_file_like(self, name: &OsStr, new: &NewNode<'_>) -> Result<Arc<dyn File>> {
        let (directory, free) = self.place_for(name)?;
        Ok(directory.create_open(Some(&free), new)?.1)
    }

    pub(super) fn count(self) -> Result<usize> {
        tree::optional(self.directory(Access::Read))?.map_or(Ok(0), |directory| Ok(directory.list()?.len()))
    }
}
