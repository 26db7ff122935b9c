//! A store made of any file ply: a file for each object.

use std::ops::Range;
use std::sync::{Arc, Once};

use plyfs_core::tree::{optional, subdirectory};
use plyfs_core::{Access, Errno, Kind, NewNode, Node, Ply, Rename, Result, Space};

use super::{Area, LOG, LONGEST, Name, Put, Reach, Store, clip, is_part, part_name};

const SUFFIX: &str = ".part";

/// Keeps objects in the top directory of a ply, and in its `log`. The ply must have no other writer.
pub struct FileStore {
    ply: Arc<dyn Ply>,
    swept: Once,
}

impl FileStore {
    /// Reads and writes nothing yet.
    pub fn new(ply: Arc<dyn Ply>) -> Self {
        Self { ply, swept: Once::new() }
    }

    fn directory(&self, area: Area, access: Access) -> Result<Arc<dyn Node>> {
        match area {
            Area::Flat => Ok(self.ply.root()),
            Area::Log => subdirectory(&*self.ply.root(), LOG, access),
        }
    }

    /// Removes what killed writers have left, the first time.
    fn sweep(&self) {
        self.swept.call_once(|| {
            let root = self.ply.root();
            let entries = root.list().unwrap_or_default();
            let parts =
                entries.iter().filter(|it| it.name.to_str().is_some_and(|name| is_part(name, SUFFIX)));
            parts.for_each(|part| _ = root.unlink(&part.name));
        });
    }

    fn names_in(&self, area: Area) -> Result<Vec<Name>> {
        let entries = optional(self.directory(area, Access::Read))?.map(|it| it.list()).transpose()?;
        Ok(entries.iter().flatten().filter_map(|it| Name::parse_in(area, it.name.to_str()?)).collect())
    }
}

impl Store for FileStore {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        self.sweep();
        let (root, directory, part) =
            (self.ply.root(), self.directory(name.1, Access::Write)?, part_name(SUFFIX));
        let publish = || {
            let (_, file) = root.create_open(Some(part.as_ref()), &NewNode::new(Kind::File, 0o644))?;
            file.write_at(0, bytes)?;
            file.sync(true)?;
            file.flush()?;
            drop(file);
            let how = if how == Put::New { Rename::NoReplace } else { Rename::Replace };
            root.rename(part.as_ref(), &*directory, name.to_string().as_ref(), how)
        };
        publish().inspect_err(|_| _ = root.unlink(part.as_ref()))?;
        // The object is there, so a failure must not be one of those that say that nothing was stored.
        directory.sync_entries().map_err(|error| plyfs_core::Error::new(Errno::IO, error.to_string()))
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        let found = self.directory(name.1, Access::Read)?.lookup(name.to_string().as_ref())?;
        let range = clip(range, found.attr.size.min(LONGEST as u64) as usize);
        let mut bytes = vec![0; range.len()];
        let len = found.node.open(Access::Read)?.read_at(range.start as u64, &mut bytes)?;
        bytes.truncate(len);
        Ok(bytes)
    }

    fn delete(&self, name: &Name) -> Result<()> {
        let delete =
            |it: Arc<dyn Node>| it.unlink(name.to_string().as_ref()).and_then(|()| it.sync_entries());
        optional(self.directory(name.1, Access::Read).and_then(delete)).map(drop)
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.names_in(Area::Flat)
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        self.names_in(Area::Log)
    }

    fn space(&self) -> Option<Space> {
        self.ply.root().space().ok()
    }

    fn reach(&self) -> Reach {
        Reach::Local
    }
}
