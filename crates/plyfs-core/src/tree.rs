//! Small compound operations on any ply's nodes.

use std::ffi::OsStr;
use std::sync::Arc;

use crate::{Access, Errno, Error, File, Kind, NewNode, Node, Result};

/// Turns `ENOENT` into `None`.
pub fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is(Errno::NOENT) => Ok(None),
        other => other.map(Some),
    }
}

/// The subdirectory `name`. With [`Access::Write`] it is made, durably, if it is missing.
pub fn subdirectory(parent: &dyn Node, name: impl AsRef<OsStr>, access: Access) -> Result<Arc<dyn Node>> {
    let name = name.as_ref();
    let found = match parent.lookup(name) {
        Err(error) if error.is(Errno::NOENT) && access == Access::Write => {
            // Root may be the first to write to a user's volume.
            let owner = Some(parent.attr()?.owner);
            match parent.create(name, &NewNode { owner, ..NewNode::new(Kind::Directory, 0o755) }) {
                Err(error) if error.is(Errno::EXIST) => parent.lookup(name),
                made => made.and_then(|found| parent.sync_entries().map(|()| found)),
            }
        }
        found => found,
    }?;
    if found.attr.kind == Kind::Directory { Ok(found.node) } else { Err(Errno::NOTDIR.into()) }
}

/// Opens the file `name` for writing, and makes it if it is missing.
pub fn open_or_create(parent: &dyn Node, name: impl AsRef<OsStr>) -> Result<Arc<dyn File>> {
    match parent.create_open(Some(name.as_ref()), &NewNode::new(Kind::File, 0o644)) {
        Err(error) if error.is(Errno::EXIST) => parent.lookup(name.as_ref())?.node.open(Access::Write),
        made => made.map(|(_, file)| file),
    }
}

/// Writes a file whose name determines its content, durably. Writing it again mends a torn one.
pub fn write_durably(parent: &dyn Node, name: impl AsRef<OsStr>, content: &[u8]) -> Result<()> {
    let file = open_or_create(parent, name)?;
    file.write_at(0, content)?;
    file.set_len(content.len() as u64)?;
    file.sync(true)?;
    parent.sync_entries()
}

/// The whole of the file `name`, which must not be longer than `limit`.
pub fn read_small(parent: &dyn Node, name: impl AsRef<OsStr>, limit: usize) -> Result<Vec<u8>> {
    let mut content = vec![0; limit + 1];
    let len = parent.lookup(name.as_ref())?.node.open(Access::Read)?.read_at(0, &mut content)?;
    if len > limit {
        return Err(Error::damage(format!("a file of plyfs's own is longer than {limit} bytes")));
    }
    content.truncate(len);
    Ok(content)
}
