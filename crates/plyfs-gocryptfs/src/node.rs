//! One node of the plain tree, over the stored node that has its kind, mode, owner, times and links.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::{Arc, OnceLock};

use plyfs_core::{
    Access, Attr, DirEntry, Errno, Error, File, Finding, Found, Inspect, Judge, Kind, NewNode, Node, Rename,
    Result, Seek, SetAttr, SetXattr, Space,
};

use crate::file::{BLOCK, PlainFile, plain_len};
use crate::listing::{Listing, Xattr, xattrs};
use crate::{Naming, Volume};

pub(crate) struct PlainNode {
    volume: Arc<Volume>,
    stored: Arc<dyn Node>,
    listing: OnceLock<Listing>,
}

impl PlainNode {
    pub fn over(volume: &Arc<Volume>, stored: Arc<dyn Node>) -> Arc<Self> {
        volume.nodes.intern(stored, |_, stored| Self {
            volume: volume.clone(),
            stored,
            listing: OnceLock::new(),
        })
    }

    /// Gives the directory its listing, unless it has one.
    pub fn set_listing(&self, listing: Listing) -> &Listing {
        self.listing.get_or_init(|| listing)
    }

    fn listing(&self) -> Result<&Listing> {
        match self.listing.get() {
            Some(listing) => Ok(listing),
            None => Ok(self.set_listing(Listing::of(&self.volume, &*self.stored)?)),
        }
    }

    fn plain_attr(&self, stored: Attr) -> Attr {
        let size = match stored.kind {
            Kind::File => plain_len(&self.volume, stored.size),
            // A damaged target is for `read_link` to report.
            Kind::Symlink => self.read_link().map_or(0, |target| target.len() as u64),
            _ => stored.size,
        };
        Attr { size, ..stored }
    }

    fn inspect_content(&self, findings: &mut Vec<Finding>) -> Result<()> {
        let (file, mut buffer, mut from) = (self.open(Access::Read)?, [0; BLOCK as usize], 0);
        while let Some(at) = file.seek(from, Seek::Data)? {
            from = file.len()?.min(at + BLOCK);
            let Err(error) = file.read_at(at, &mut buffer) else { continue };
            match findings.last_mut().and_then(|last| last.range.as_mut()) {
                Some(range) if range.end == at => range.end = from,
                _ => findings.push(Finding::damage(error.to_string()).at(at..from)),
            }
        }
        Ok(())
    }
}

impl Drop for PlainNode {
    fn drop(&mut self) {
        self.volume.nodes.forget(&self.stored);
    }
}

fn read_only<T>() -> Result<T> {
    Err(Errno::ROFS.into())
}

impl Node for PlainNode {
    fn kind(&self) -> Kind {
        self.stored.kind()
    }

    fn attr(&self) -> Result<Attr> {
        Ok(self.plain_attr(self.stored.attr()?))
    }

    fn lookup(&self, name: &OsStr) -> Result<Found> {
        let entry = self.listing()?.0.get(name).ok_or(Errno::NOENT)?;
        let found = self.stored.lookup(entry.stored.as_ref().map_err(Error::clone)?)?;
        let node = Self::over(&self.volume, found.node);
        Ok(Found { attr: node.plain_attr(found.attr), node })
    }

    fn list(&self) -> Result<Vec<DirEntry>> {
        let entries = self.listing()?.0.iter();
        Ok(entries.map(|(name, entry)| DirEntry { name: name.clone(), kind: entry.kind }).collect())
    }

    fn read_link(&self) -> Result<OsString> {
        let stored = self.stored.read_link()?;
        if self.volume.naming == Naming::Plain {
            return Ok(stored);
        }
        let sealed = self.volume.names.decode(stored.as_bytes());
        let target = sealed.and_then(|sealed| self.volume.cipher.open_value(&sealed));
        target.map(OsString::from_vec).ok_or_else(|| Error::damage("its target does not authenticate"))
    }

    fn open(&self, access: Access) -> Result<Arc<dyn File>> {
        Ok(Arc::new(PlainFile::new(self.volume.clone(), self.stored.open(access)?)?))
    }

    fn xattr(&self, name: &OsStr) -> Result<Vec<u8>> {
        let sealed = match xattrs(&self.volume, &*self.stored)?.get(name).ok_or(Errno::NODATA)? {
            Xattr::Plain => return self.stored.xattr(name),
            Xattr::Sealed(stored) => self.stored.xattr(stored)?,
            Xattr::Unreadable => return Err(Error::damage("an extended attribute's name does not decrypt")),
        };
        // An empty value is stored empty.
        let value = if sealed.is_empty() { Some(sealed) } else { self.volume.cipher.open_value(&sealed) };
        value.ok_or_else(|| Error::damage("an extended attribute does not authenticate"))
    }

    fn list_xattrs(&self) -> Result<Vec<OsString>> {
        Ok(xattrs(&self.volume, &*self.stored)?.into_keys().collect())
    }

    fn space(&self) -> Result<Space> {
        self.stored.space()
    }

    fn inspect(&self, how: Inspect, _: Option<&dyn Judge>) -> Result<Vec<Finding>> {
        if how == Inspect::Repair {
            return read_only();
        }
        let mut findings = Vec::new();
        let whole = match self.kind() {
            Kind::File => self.inspect_content(&mut findings),
            Kind::Symlink => self.read_link().map(drop),
            Kind::Directory => self.listing().map(|listing| {
                for (name, entry) in &listing.0 {
                    if let Err(error) = &entry.stored {
                        findings.push(Finding::damage(error.to_string()).about(name));
                    }
                }
            }),
            _ => Ok(()),
        };
        let attributes = self.list_xattrs()?.into_iter().filter_map(|name| self.xattr(&name).err());
        for error in whole.err().into_iter().chain(attributes) {
            if !error.is_damage() {
                return Err(error);
            }
            findings.push(Finding::damage(error.to_string()));
        }
        Ok(findings)
    }

    fn mark_read(&self) -> Result<()> {
        Ok(())
    }

    fn sync_entries(&self) -> Result<()> {
        Ok(())
    }

    fn set_attr(&self, _: &SetAttr) -> Result<Attr> {
        read_only()
    }

    fn create(&self, _: &OsStr, _: &NewNode<'_>) -> Result<Found> {
        read_only()
    }

    fn create_open(&self, _: Option<&OsStr>, _: &NewNode<'_>) -> Result<(Found, Arc<dyn File>)> {
        read_only()
    }

    fn link(&self, _: &OsStr, _: &dyn Node) -> Result<Attr> {
        read_only()
    }

    fn unlink(&self, _: &OsStr) -> Result<()> {
        read_only()
    }

    fn rmdir(&self, _: &OsStr) -> Result<()> {
        read_only()
    }

    fn rename(&self, _: &OsStr, _: &dyn Node, _: &OsStr, _: Rename) -> Result<()> {
        read_only()
    }

    fn set_xattr(&self, _: &OsStr, _: &[u8], _: SetXattr) -> Result<()> {
        read_only()
    }

    fn remove_xattr(&self, _: &OsStr) -> Result<()> {
        read_only()
    }
}
