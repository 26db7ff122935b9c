//! A node whose content is sealed.

use std::ffi::{OsStr, OsString};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::handle::Handle;
use super::state::{OpenFile, State};
use super::survey::Survey;
use super::xattr::Stored;
use super::{Content, layout};
use crate::names::Directory;
use crate::{
    Access, Attr, Cover, DirEntry, Errno, File, Finding, Found, Inspect, Judge, Kind, NewNode, Node, Rename,
    Result, SetAttr, SetXattr, Space, downcast,
};

pub(super) struct ContentNode {
    pub(super) content: Arc<Content>,
    this: Weak<Self>,
    pub(super) child: Arc<dyn Node>,
    open: Mutex<Weak<OpenFile>>,
    /// A stored length that does not tell the size, with the size that opening the file found.
    corrected: Mutex<Option<Box<(u64, u64)>>>,
    /// What its name is under, if a names adapter has said.
    pub(super) cover: Mutex<Option<Cover>>,
}

impl ContentNode {
    pub(super) fn new(content: Arc<Content>, this: Weak<Self>, child: Arc<dyn Node>) -> Self {
        Self {
            content,
            this,
            child,
            open: Mutex::default(),
            corrected: Mutex::default(),
            cover: Mutex::default(),
        }
    }

    fn arc(&self) -> Arc<Self> {
        self.this.upgrade().expect("a node is only reached through its Arc")
    }

    pub(super) fn remember(&self, stored: &Survey) {
        let size = stored.reported_size();
        *self.corrected.lock() =
            (layout::told_size(stored.len) != Some(size)).then(|| Box::new((stored.len, size)));
    }

    pub(super) fn open_file(&self) -> Option<Arc<OpenFile>> {
        self.open.lock().upgrade()
    }

    /// Runs `call` while the stored file cannot change. It gets the file's state, if the file is open.
    pub(super) fn unchanging<T>(&self, call: impl FnOnce(Option<&State>) -> T) -> T {
        let slot = self.open.lock();
        let Some(open) = slot.upgrade() else { return call(None) };
        drop(slot);
        call(Some(&open.0.read()))
    }

    pub(super) fn handle(&self, access: Access) -> Result<Handle> {
        if access == Access::Write && self.content.is_draining {
            return Err(Errno::ROFS.into());
        }
        let mut slot = self.open.lock();
        let earlier = slot.upgrade();
        let reused = earlier.is_some();
        let open = match earlier {
            Some(open) => open,
            None => {
                let file = self.child.open(access)?;
                let stored = self.survey(&*file)?;
                OpenFile::new(self.arc(), file, access, stored)
            }
        };
        *slot = Arc::downgrade(&open);
        drop(slot);
        if reused {
            // Only opening the child tells that something else has replaced it.
            drop(self.child.open(access)?);
            open.recheck()?;
        }
        Handle::new(open, access)
    }

    /// Gets the child's attributes from `call`, which comes after the housekeeping of an open file.
    fn attr_from(&self, call: impl FnOnce() -> Result<Attr>) -> Result<Attr> {
        let slot = self.open.lock();
        let Some(open) = slot.upgrade() else {
            let attr = call()?;
            drop(slot);
            return Ok(self.translate(attr));
        };
        drop(slot);
        let state = open.finished()?;
        let attr = call()?;
        if state.writers == 0 && attr.size != state.stored.len {
            drop(state);
            open.recheck()?;
            return Ok(Attr { size: open.shared()?.stored.reported_size(), ..attr });
        }
        Ok(Attr { size: state.stored.reported_size(), ..attr })
    }

    /// The attributes of a closed node. If the size cannot be had, any will do: opening it will say why.
    fn translate(&self, attr: Attr) -> Attr {
        let size = match attr.kind {
            _ if self.is_plain() => None,
            Kind::File => {
                if let Some(recovered) = (attr.size > 0).then(|| self.recovered_attr()).flatten() {
                    return recovered;
                }
                let corrected = self
                    .corrected
                    .lock()
                    .as_deref()
                    .copied()
                    .filter(|&(len, _)| len == attr.size)
                    .map(|(_, size)| size);
                let opened = || self.handle(Access::Read).and_then(|file| file.len()).ok();
                corrected.or_else(|| layout::told_size(attr.size)).or_else(opened)
            }
            Kind::Symlink => self.target_len(attr.size).or_else(|| Some(self.read_link().ok()?.len() as u64)),
            _ => None,
        };
        Attr { size: size.unwrap_or(attr.size), ..attr }
    }

    /// The attributes of a node for which the child has just reported `attr`.
    fn current(&self, attr: Attr) -> Result<Attr> {
        if self.open.lock().ptr_eq(&Weak::new()) { Ok(self.translate(attr)) } else { self.attr() }
    }

    fn wrap(&self, child: Arc<dyn Node>, cover: Option<Cover>) -> Arc<Self> {
        let node = self.content.wrap(child);
        *node.cover.lock() = cover;
        node
    }

    fn found(&self, (child, cover): (Found, Option<Cover>)) -> Result<Found> {
        let node = self.wrap(child.node, cover);
        Ok(Found { attr: node.current(child.attr)?, node })
    }
}

impl Drop for ContentNode {
    fn drop(&mut self) {
        self.content.nodes.forget(&self.child);
    }
}

impl Node for ContentNode {
    fn kind(&self) -> Kind {
        self.child.kind()
    }

    fn attr(&self) -> Result<Attr> {
        self.attr_from(|| self.child.attr())
    }

    fn set_attr(&self, change: &SetAttr) -> Result<Attr> {
        self.unlocked()?.attr_from(|| self.child.set_attr(change))
    }

    fn lookup(&self, name: &OsStr) -> Result<Found> {
        self.found(self.find(name)?)
    }

    fn list(&self) -> Result<Vec<DirEntry>> {
        self.child.list()
    }

    fn scan(&self, visit: &mut crate::Visit<'_>) -> Result<()> {
        self.child.scan(visit)
    }

    fn create(&self, name: &OsStr, new: &NewNode<'_>) -> Result<Found> {
        let cover = self.cover_of_new()?;
        let key = if let Some(Cover::Key(key)) = cover { key } else { self.content.ring.first()? };
        let target =
            if new.kind == Kind::Symlink { self.seal_target(key, new.target)? } else { OsString::new() };
        self.found((self.child.create(name, &NewNode { target: &target, ..*new })?, cover))
    }

    fn create_open(&self, name: Option<&OsStr>, new: &NewNode<'_>) -> Result<(Found, Arc<dyn File>)> {
        let cover = self.cover_of_new()?;
        let (Found { node, attr }, file) = self.child.create_open(name, new)?;
        let node = self.wrap(node, cover);
        let mut slot = node.open.lock();
        // Another thread may have found the new entry and opened it already.
        let open = slot
            .upgrade()
            .unwrap_or_else(|| OpenFile::new(node.clone(), file, Access::Write, Survey::default()));
        *slot = Arc::downgrade(&open);
        drop(slot);
        Ok((Found { node, attr }, Arc::new(Handle::new(open, Access::Write)?)))
    }

    fn link(&self, name: &OsStr, node: &dyn Node) -> Result<Attr> {
        let node = downcast::<Self>(node)?;
        let link = || match Directory::of(&*self.unlocked()?.child) {
            Some(directory) => directory.link_covered(name, &*node.child, node.cover()),
            None => self.child.link(name, &*node.child),
        };
        node.current(self.content.recovery.moving(&[(self, name)], link)?)
    }

    fn unlink(&self, name: &OsStr) -> Result<()> {
        let _replacing = self.content.replacing.read();
        self.unlocked()?.child.unlink(name)
    }

    fn rmdir(&self, name: &OsStr) -> Result<()> {
        let _replacing = self.content.replacing.read();
        self.unlocked()?.child.rmdir(name)
    }

    fn rename(&self, name: &OsStr, directory: &dyn Node, new_name: &OsStr, how: Rename) -> Result<()> {
        let directory = downcast::<Self>(directory)?;
        let rename = || {
            let _replacing = self.content.replacing.read();
            self.unlocked()?.child.rename(name, &*directory.child, new_name, how)
        };
        self.content.recovery.moving(&[(directory, new_name), (self, name)], rename)
    }

    fn read_link(&self) -> Result<OsString> {
        let stored = self.child.read_link()?;
        if let Cover::Key(key) = self.cover() { self.open_target(key, &stored) } else { Ok(stored) }
    }

    fn open(&self, access: Access) -> Result<Arc<dyn File>> {
        if access == Access::Write {
            self.unlocked()?;
        }
        match access {
            _ if self.is_plain() => self.child.open(access),
            Access::Write if self.content.is_draining => self.open_to_drain(),
            _ => Ok(Arc::new(self.handle(access)?)),
        }
    }

    fn xattr(&self, name: &OsStr) -> Result<Vec<u8>> {
        self.read_xattr(name)
    }

    fn list_xattrs(&self) -> Result<Vec<OsString>> {
        let named = |stored| if let Stored::Named(name) = stored { Some(name) } else { None };
        Ok(self.stored_xattrs()?.into_iter().filter_map(named).collect())
    }

    fn set_xattr(&self, name: &OsStr, value: &[u8], how: SetXattr) -> Result<()> {
        let _replacing = self.content.replacing.read();
        self.unlocked()?.write_xattr(name, value, how)
    }

    fn remove_xattr(&self, name: &OsStr) -> Result<()> {
        let _replacing = self.content.replacing.read();
        self.unlocked()?.child.remove_xattr(&self.stored_xattr_name(name)?)
    }

    fn mark_read(&self) -> Result<()> {
        self.child.mark_read()
    }

    fn sync_entries(&self) -> Result<()> {
        self.child.sync_entries()
    }

    fn space(&self) -> Result<Space> {
        self.child.space()
    }

    fn inspect(&self, how: Inspect, _: Option<&dyn Judge>) -> Result<Vec<Finding>> {
        if self.is_plain() { self.child.inspect(how, None) } else { self.inspect_content(how) }
    }
}
