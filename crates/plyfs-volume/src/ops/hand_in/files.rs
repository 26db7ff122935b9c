//! Repeats in the volume what a device has changed between two states of an old tree.
//!
//! The device has the bytes that it wrote, and few others. Those come from the volume's own copy of the file. What both have
//! changed gets a conflict copy, and an entry is deleted only if it is as the device had seen it. A second run after a kill
//! finds each entry as it should be, and leaves it.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use plyfs_core::{Access, Attr, Errno, Error, File, Found, Kind, NewNode, Node, Ply, Rename, Result, tree};

use crate::ops::copy::{Metadata, bytes, create_like};
use crate::ops::walk::{Place, Visitor, walk};

const DRAFT: &str = ".plyfs-handed-in-";

/// All entries of a tree that can be read, parents first, and the paths of those that cannot.
#[derive(Default)]
struct Index {
    entries: Mutex<BTreeMap<PathBuf, Found>>,
    unread: Mutex<Vec<PathBuf>>,
}

impl Visitor for Index {
    type State = ();

    fn visit(&self, place: &Place<()>, found: &Found) -> Result<Option<()>> {
        self.entries.lock().insert(place.path(), found.clone());
        Ok(Some(()))
    }

    fn fail(&self, place: &Place<()>, _: Error) {
        self.unread.lock().push(place.path());
    }
}

fn index(ply: &dyn Ply) -> (BTreeMap<PathBuf, Found>, Vec<PathBuf>) {
    let index = Index::default();
    walk(&ply.root(), &index);
    (index.entries.into_inner(), index.unread.into_inner())
}

/// Whether two are one version of a file, as far as this device has the bytes of `own`. A rekey keeps no ctime, and an
/// edit may keep the size and the mtime.
fn is_alike(own: &Found, other: &Found) -> bool {
    let stamp = |attr: &Attr| (attr.kind, attr.size, attr.mtime);
    let has_same_bytes = || -> Result<bool> {
        let Ok(file) = own.node.open(Access::Read) else { return Ok(true) };
        let (len, mut start) = (file.len()?, 0);
        let lost = bytes::read(&*file, 0..len, |_, _| Ok(()))?.into_iter().map(|lost| lost.range);
        for gap in lost.chain(std::iter::once(len..len)) {
            let part = std::mem::replace(&mut start, gap.end)..gap.start;
            if !part.is_empty() && !bytes::same_in([&*file, &*other.node.open(Access::Read)?], part)? {
                return Ok(false);
            }
        }
        Ok(true)
    };
    stamp(&own.attr) == stamp(&other.attr)
        && match own.attr.kind {
            Kind::File => has_same_bytes().unwrap_or(false),
            Kind::Symlink => {
                own.node.read_link().ok().is_none_or(|it| other.node.read_link().ok() == Some(it))
            }
            _ => true,
        }
}

/// A copy's directory, its name for now, and the name that it is to get.
type Draft = (Arc<dyn Node>, OsString, OsString);

struct Repeater<'a> {
    before: BTreeMap<PathBuf, Found>,
    target: &'a dyn Ply,
    /// Whether the device has all that it has written, so that bytes which are out of reach have not changed.
    has_all_new: bool,
    is_whole: AtomicBool,
}

/// Says whether every change has been repeated whole.
pub(super) fn repeat([before, after]: [&dyn Ply; 2], has_all_new: bool, target: &dyn Ply) -> Result<bool> {
    let ((before, unread_before), (after, unread)) = (index(before), index(after));
    let is_unchanged = |path: &PathBuf| {
        let [old, new] =
            [&before, &after].map(|all| all.get(path).map(|found| (found.attr.serial, found.attr.ctime)));
        old == new
    };
    let is_whole = unread.iter().all(|path| unread_before.contains(path) && is_unchanged(path)).into();
    let changed: Vec<_> = after.iter().filter(|(path, _)| !is_unchanged(path)).collect();
    let repeater = Repeater { before, target, has_all_new, is_whole };
    let paths: HashMap<_, _> =
        repeater.before.iter().map(|(path, found)| (found.attr.serial, path)).collect();
    // All are made before any replaces another, from which one may have to be read.
    let (mut drafts, mut copies) = (Vec::new(), HashMap::new());
    for (path, found) in &changed {
        if found.attr.kind == Kind::Directory {
            repeater.directory(path)?;
        } else {
            drafts.extend(repeater.draft(
                path,
                found,
                paths.get(&found.attr.serial).copied(),
                &mut copies,
            )?);
        }
    }
    target.settle()?;
    for (parent, draft, name) in drafts {
        parent.rename(&draft, &*parent, &name, Rename::Replace)?;
    }
    // A copy that lacks something may be all that is left of a file that was renamed.
    let is_gone = |path: &Path| {
        repeater.is_whole.load(Relaxed)
            && !after.contains_key(path)
            && !unread.iter().any(|dark| path.starts_with(dark))
    };
    for (path, found) in repeater.before.iter().rev().filter(|(path, _)| is_gone(path)) {
        repeater.delete(path, found)?;
    }
    for (path, found) in changed.iter().filter(|(_, found)| found.attr.kind == Kind::Directory) {
        repeater.copy_metadata(found, &*repeater.directory(path)?);
    }
    Ok(repeater.is_whole.into_inner())
}

impl Repeater<'_> {
    fn find(&self, path: &Path) -> Result<Option<Found>> {
        let top = Found { attr: self.target.root().attr()?, node: self.target.root() };
        match path.iter().try_fold(top, |found, name| found.node.lookup(name)) {
            Err(error) if error.is(Errno::NOTDIR) => Ok(None),
            found => tree::optional(found),
        }
    }

    /// Makes it if need be, under a conflict name where something else is in the way.
    fn directory(&self, path: &Path) -> Result<Arc<dyn Node>> {
        path.iter().try_fold(self.target.root(), |parent, name| {
            match tree::subdirectory(&*parent, name, Access::Write) {
                Err(error) if error.is(Errno::NOTDIR) => {
                    tree::subdirectory(&*parent, conflict_name(name, 0), Access::Write)
                }
                found => found,
            }
        })
    }

    /// The volume's entry at `path`, if it is as the device had seen it.
    fn as_seen(&self, path: &Path) -> Result<Option<Found>> {
        let seen = self.before.get(path);
        Ok(self.find(path)?.filter(|there| seen.is_some_and(|seen| is_alike(seen, there))))
    }

    /// Whether all that cannot be read of a changed entry is as it was before.
    fn lacks_only_old(&self, source: &Found) -> bool {
        let is_old = |error: &Error| self.has_all_new && !error.is_damage();
        let lost = || {
            let file = source.node.open(Access::Read)?;
            bytes::read(&*file, 0..file.len()?, |_, _| Ok(()))
        };
        source.attr.kind != Kind::File
            || lost().map_or_else(|error| is_old(&error), |all| all.iter().all(|lost| is_old(&lost.error)))
    }

    fn lacks(&self, what: &str) {
        log::warn!("a change from before the volume's rekey is not handed in whole: {what}");
        self.is_whole.store(false, Relaxed);
    }

    fn copy_metadata(&self, source: &Found, copy: &dyn Node) {
        Metadata::of(source).apply(copy, |_| self.lacks("an attribute cannot be set"));
    }

    /// Copies an entry, which was at `origin`.
    fn draft(
        &self,
        path: &Path,
        source: &Found,
        origin: Option<&PathBuf>,
        copies: &mut HashMap<u64, Arc<dyn Node>>,
    ) -> Result<Option<Draft>> {
        let (Some(above), Some(name)) = (path.parent(), path.file_name()) else { return Ok(None) };
        let (parent, serial) = (self.directory(above)?, source.attr.serial);
        let is_sound = self.lacks_only_old(source);
        if !is_sound {
            self.lacks("this device has lost some of the bytes that it wrote");
        }
        let is_taken =
            tree::optional(parent.lookup(name))?.is_some() && (!is_sound || self.as_seen(path)?.is_none());
        let other = conflict_name(name, serial);
        let is_same_node = origin.is_some_and(|origin| origin == path);
        for name in [name, &other] {
            // A file that has replaced another may have its size and its time.
            let there =
                tree::optional(parent.lookup(name))?.filter(|there| is_sound && is_alike(source, there));
            if let Some(there) = there.filter(|_| is_taken || is_same_node || !self.before.contains_key(path))
            {
                self.copy_metadata(source, &*there.node);
                copies.insert(serial, there.node);
                return Ok(None);
            }
        }
        let is_same_content = origin.is_some_and(|origin| is_sound && is_alike(source, &self.before[origin]));
        if is_same_node && is_same_content {
            // Only its attributes were changed here, and elsewhere it has been changed or deleted.
            return Ok(None);
        }
        let draft = OsString::from(format!("{DRAFT}{:016x}", fingerprint(path)));
        tree::optional(parent.unlink(&draft))?;
        let base = origin.filter(|_| is_sound).map(|origin| self.as_seen(origin)).transpose()?.flatten();
        if let Some(copy) = copies.get(&serial) {
            parent.link(&draft, &**copy)?;
        } else if let Some(copy) = self.copy(&*parent, &draft, source, base, is_same_content)? {
            self.copy_metadata(source, &*copy);
            copies.insert(serial, copy);
        } else {
            return Ok(None);
        }
        Ok(Some((parent, draft, if is_taken { other } else { name.into() })))
    }

    fn copy(
        &self,
        parent: &dyn Node,
        name: &OsStr,
        source: &Found,
        base: Option<Found>,
        is_same_content: bool,
    ) -> Result<Option<Arc<dyn Node>>> {
        let readable = base.as_ref().filter(|_| is_same_content).unwrap_or(source);
        let opened = match source.attr.kind {
            Kind::File => readable.node.open(Access::Read).map(Some),
            Kind::Symlink => readable.node.read_link().map(|_| None),
            _ => Ok(None),
        };
        let from = match opened {
            Ok(Some(file)) => file,
            Ok(None) => return create_like(parent, name, readable).map(|made| Some(made.node)),
            Err(_) => {
                self.lacks("this device has none of a file's bytes");
                return Ok(None);
            }
        };
        let (made, to) = parent.create_open(Some(name), &NewNode::new(Kind::File, 0o600))?;
        let base: Option<Arc<dyn File>> = base.map(|base| base.node.open(Access::Read)).transpose()?;
        for lost in bytes::copy(&*from, &*to, |_| ())?.1 {
            let fill =
                |base: &Arc<dyn File>| bytes::read(&**base, lost.range, |at, piece| to.write_at(at, piece));
            match base.as_ref().map(fill).transpose()?.as_deref() {
                Some([]) => {}
                Some([lost, ..]) => return Err(lost.error.clone()),
                None => self.lacks("this device lacks some of a file's bytes, which are now zeros"),
            }
        }
        Ok(Some(made.node))
    }

    fn delete(&self, path: &Path, seen: &Found) -> Result<()> {
        let (Some(above), Some(name)) = (path.parent(), path.file_name()) else { return Ok(()) };
        let Some((parent, there)) = self.find(above)?.zip(self.find(path)?) else { return Ok(()) };
        match there.attr.kind {
            Kind::Directory if seen.attr.kind == Kind::Directory => match parent.node.rmdir(name) {
                Err(error) if error.is(Errno::NOTEMPTY) => Ok(()),
                removed => removed,
            },
            _ if is_alike(seen, &there) => parent.node.unlink(name),
            _ => Ok(()),
        }
    }
}

fn fingerprint(path: &Path) -> u64 {
    use sha2::Digest;
    let hash = sha2::Sha256::digest(path.as_os_str().as_encoded_bytes());
    u64::from_le_bytes(std::array::from_fn(|index| hash[index]))
}

fn conflict_name(name: &OsStr, serial: u64) -> OsString {
    plyfs_core::names::conflict_name(name.as_encoded_bytes(), (serial % 1_000_000) as u32)
}
