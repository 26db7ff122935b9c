//! Copies the other side's versions into a directory of the mirror's own, from where a rename puts each in place.

use std::cell::Cell;
use std::ffi::OsString;
use std::sync::Arc;

use plyfs_core::{Access, Attr, File, Kind, NewNode, Node, Result, SetXattr, Verifier, tree};

use super::plan::{Item, Ours};
use crate::copy::{copy_all_attributes, copy_attr, copy_bytes, is_same_bytes, make_like, target_of};
use crate::faults::if_supported;
use crate::mirror::Tops;
use crate::mirror::changelog::{Path, Top};
use crate::mirror::resync::{Hooks, Mark, Outcome, Update, readable};

pub struct Stage<'a> {
    tops: &'a Tops,
    verifier: Option<&'a dyn Verifier>,
    pub directory: Arc<dyn Node>,
    count: Cell<u64>,
}

fn directory_name(tops: &Tops) -> OsString {
    format!("merging-{}", tops.shared.setup.level).into()
}

pub fn path(tops: &Tops) -> Path {
    Path::of(Top::Private).child(&directory_name(tops))
}

impl Hooks for Stage<'_> {
    fn advance(&self, _: u64, _: u64) -> Result<()> {
        self.tops.shared.keeper.go_on()
    }

    fn disturb(&self) -> Result<()> {
        Ok(())
    }

    fn check_steady(&self) -> Result<()> {
        Ok(())
    }

    fn keep(&self) -> Result<Arc<dyn File>> {
        self.tops.shared.members.current()[0].quarantine().new_file("merged".as_ref())
    }
}

impl<'a> Stage<'a> {
    /// Empties what an earlier merge has left.
    pub fn new(tops: &'a Tops, verifier: Option<&'a dyn Verifier>) -> Result<Self> {
        let directory = tree::subdirectory(&*tops.private, directory_name(tops), Access::Write)?;
        let stage = Self { tops, verifier, directory, count: Cell::new(0) };
        stage.empty().map(|()| stage)
    }

    fn empty(&self) -> Result<()> {
        self.directory.list()?.iter().try_for_each(|entry| match entry.kind {
            Kind::Directory => self.directory.rmdir(&entry.name),
            _ => self.directory.unlink(&entry.name),
        })
    }

    pub fn remove(self) -> Result<()> {
        self.empty()?;
        self.tops.private.rmdir(&directory_name(self.tops))
    }

    fn name(&self) -> OsString {
        self.count.replace(self.count.get() + 1).to_string().into()
    }

    /// Another name here for a node that has been staged.
    pub fn link(&self, node: &dyn Node) -> Result<OsString> {
        let name = self.name();
        self.directory.link(&name, node).map(|_| name)
    }

    /// An empty copy of the other side's directory. Its owner may write to it, which a move takes.
    pub fn copy_directory(&self, item: &Item) -> Result<(OsString, Arc<dyn Node>)> {
        let (name, theirs) = (self.name(), &item.theirs);
        let attr = Attr { mode: theirs.attr.mode | 0o200, ..theirs.attr };
        let node = make_like(&*theirs.node, &attr, &*self.directory, &name)?.node;
        copy_all_attributes(&*theirs.node, &attr, &*node).map(|()| (name, node))
    }

    fn update(&self, item: &Item, mark: &Mark, file: &dyn File) -> Result<Outcome> {
        self.update_from(&*item.theirs.node.open(Access::Read)?, mark, mark.doubt.is_some()).apply(file)
    }

    fn update_from<'b>(&'b self, source: &'b dyn File, mark: &'b Mark, is_whole: bool) -> Update<'b> {
        Update { source, mark, is_whole, is_wary: false, has_gap: true, verifier: self.verifier, hooks: self }
    }

    /// A copy of the other side's entry. `None` if that cannot be read.
    pub fn copy(&self, item: &Item) -> Result<Option<(OsString, Arc<dyn Node>)>> {
        let (name, theirs) = (self.name(), &item.theirs);
        let copy = || {
            let node = make_like(&*theirs.node, &theirs.attr, &*self.directory, &name)?.node;
            let is_done = node.kind() != Kind::File
                || self.update(item, &Mark::default(), &*node.open(Access::Write)?)? == Outcome::Done;
            copy_all_attributes(&*theirs.node, &theirs.attr, &*node).map(|()| is_done.then_some(node))
        };
        Ok(readable(copy())?.flatten().map(|node| (name, node)))
    }

    /// This side's file with the other side's edits, so that a page which only that side has lost is not lost to both.
    pub fn edited(&self, item: &Item, ours: &Ours) -> Result<Option<OsString>> {
        let name = self.name();
        let edit = || {
            let (found, file) =
                self.directory.create_open(Some(&name), &NewNode::like(&ours.attr, "".as_ref()))?;
            copy_bytes(&*ours.node.open(Access::Read)?, &*file, &|| self.advance(0, 0))?;
            if !self.apply(item, &*file)? {
                return Ok(None);
            }
            drop(file);
            copy_all_attributes(&*ours.node, &ours.attr, &*found.node)?;
            merge_attributes(item, ours, &*found.node, true).map(Some)
        };
        Ok(readable(edit())?.flatten().map(|()| name))
    }

    /// Makes the other side's edits in `file`, and says whether it could.
    pub fn apply(&self, item: &Item, file: &dyn File) -> Result<bool> {
        match self.update(item, &Mark { is_created: false, ..item.mark.clone() }, file)? {
            Outcome::Unrelated => {
                let (source, mark) = (item.theirs.node.open(Access::Read)?, &item.mark);
                let update = self.update_from(&*source, mark, true);
                // Otherwise both versions are kept.
                if !(mark.cut == Some(0) || mark.is_created) || !update.is_sound()? {
                    return Ok(false);
                }
                file.set_len(0).and_then(|()| update.apply(file)).map(|outcome| outcome == Outcome::Done)
            }
            outcome => Ok(outcome == Outcome::Done),
        }
    }
}

/// Gives `node` the attributes that the other side has changed, unless this side has changed the same.
pub fn merge_attributes(item: &Item, ours: &Ours, node: &dyn Node, is_edited: bool) -> Result<()> {
    // As it is now, since it may have been merged under another name already.
    let (theirs, before) = (&item.theirs, if is_edited { ours.attr } else { node.attr()? });
    let mut attr = before;
    if item.mark.has_mode && !ours.mark.has_mode {
        attr = Attr { mode: theirs.attr.mode, owner: theirs.attr.owner, ..attr };
    }
    // One record stands for a change of both mode and times.
    if is_edited || ((item.mark.has_times || item.mark.has_mode) && !ours.mark.has_times && !ours.is_edited())
    {
        attr = Attr { atime: theirs.attr.atime, mtime: theirs.attr.mtime, ..attr };
    }
    if is_edited || attr != before {
        copy_attr(&attr, node)?;
    }
    for name in &item.mark.xattrs {
        let (name, is_contested) =
            (std::os::unix::ffi::OsStrExt::from_bytes(name), ours.mark.xattrs.contains(name));
        match (theirs.node.xattr(name).ok(), node.xattr(name).is_ok()) {
            (Some(value), is_held) if !is_contested || !is_held => {
                if_supported(node.set_xattr(name, &value, SetXattr::Any))?
            }
            (None, true) if !is_contested => if_supported(node.remove_xattr(name))?,
            _ => {}
        }
    }
    Ok(())
}

/// Whether two entries that are not directories hold the same.
pub fn is_same(a: &dyn Node, b: &dyn Node) -> Result<bool> {
    let compare = || match a.kind() {
        kind if kind != b.kind() || kind == Kind::Directory => Ok(false),
        Kind::File => is_same_bytes(&*a.open(Access::Read)?, &*b.open(Access::Read)?),
        _ => Ok(target_of(a)? == target_of(b)? && a.attr()?.device == b.attr()?.device),
    };
    Ok(readable(compare())?.unwrap_or(false))
}
