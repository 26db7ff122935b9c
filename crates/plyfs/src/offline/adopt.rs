//! Encrypts the plain entries of a transparent volume where they are, through its top ply.
//!
//! A directory is renamed under a key. Anything else is copied to a draft, which is synced and compared, and then
//! renamed over it. The next run finishes whatever a kill leaves:
//!
//! | Left behind | What is done |
//! |---|---|
//! | A draft | It is removed, since its original is still there. |
//! | The plain entry beside its copy, and so shown as a conflict | It is removed, if the two are alike. |
//! | Some names of a file encrypted, and others plain | They are linked to its anchor: a further name of the copy, in the top. |
//! | A directory with other times, or made writable | They are put back from its record in the private directory. |

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use plyfs_core::litter::is_litter;
use plyfs_core::{Access, Errno, Error, Finding, Found, Kind, NewNode, Node, Ply, Rename, Result, tree};
use plyfs_volume::ops::copy::{Metadata, bytes, create_like, same};
use plyfs_volume::{Keyring, Protection};

use super::located::Located;
use super::restore::Restore;
use super::walk::{self, Visitor};
use crate::output::tell;
use crate::progress::{Progress, aside};

const DRAFT: &str = ".plyfs-adopt-draft-";
const ANCHOR: &str = ".plyfs-adopt-link-";

type Place = walk::Place<Restore>;
type Directory = walk::Directory<Restore>;

pub struct Adopter {
    ply: Arc<Keyring>,
    records: Arc<dyn Node>,
    /// Files with several names take turns.
    linking: Mutex<()>,
    stopped: AtomicBool,
    pub progress: Progress,
    /// How many entries have been left as they were. Each has been reported on standard error.
    pub problems: AtomicU64,
}

impl Adopter {
    pub fn run(ply: Arc<Keyring>) -> Result<Self> {
        let records = tree::subdirectory(&*ply.private(Access::Write)?, "adopt", Access::Write)?;
        let (linking, stopped, progress, problems) = Default::default();
        let adopter = Self { ply, records, linking, stopped, progress, problems };
        adopter.progress.during("encrypting", || walk::walk(&adopter.ply.root(), &adopter));
        Ok(adopter)
    }

    fn report(&self, place: &Place, label: &str, finding: Finding) {
        aside(|| tell(label, &Located::new(place.path(), finding).text()));
    }

    fn prepare(&self, directory: &Directory) -> Result<()> {
        directory.state.prepare(&*self.records, &*directory.found.node)
    }

    /// It takes the key of its parent.
    fn directory(&self, place: &Place, parent: &Directory, found: &Found, restore: &Restore) -> Result<()> {
        let key = match self.ply.protection_of(&*parent.found.node)? {
            Protection::Key(key) => key,
            _ => *self.ply.list().first().ok_or(Errno::NOKEY)?,
        };
        self.prepare(parent)?;
        restore.prepare(&*self.records, &*found.node)?;
        self.ply.set_key(&place.path(), key)
    }

    fn leaf(&self, place: &Place, parent: &Directory, plain: &Found) -> Result<()> {
        let (directory, name) = (&*parent.found.node, &place.name);
        self.prepare(parent)?;
        let true_name = self.ply.stored_name(directory, name)?;
        if true_name != *name
            && let Some(twin) = tree::optional(directory.lookup(&true_name))?
            && self.ply.protection_of(&*twin.node)? != Protection::Plain
            && alike(plain, &twin)?
        {
            return directory.sync_entries().and_then(|()| directory.unlink(name));
        }
        let draft = OsString::from(format!("{DRAFT}{:016x}", rand::random::<u64>()));
        let replaced = self.draft(parent, &draft, plain).and_then(|()| {
            directory.sync_entries()?;
            // Other programs can still reach the plain one.
            let now = directory.lookup(name)?.attr;
            if (now.serial, now.size, now.mtime) != (plain.attr.serial, plain.attr.size, plain.attr.mtime) {
                return Err(Error::new(Errno::AGAIN, "it changed while it was being copied"));
            }
            directory.rename(&draft, directory, name, Rename::Replace)
        });
        replaced.inspect_err(|_| _ = directory.unlink(&draft))
    }

    /// Gives the name `draft` to a whole copy of `plain`, which is the same node for all its names.
    fn draft(&self, parent: &Directory, draft: &OsStr, plain: &Found) -> Result<()> {
        let (directory, top) = (&*parent.found.node, top_of(parent));
        let anchor = OsString::from(format!("{ANCHOR}{:016x}", plain.attr.serial));
        let _turn = (plain.attr.links > 1).then(|| self.linking.lock());
        if let Some(copy) = tree::optional(top.found.node.lookup(&anchor))? {
            if alike(plain, &copy)? {
                return directory.link(draft, &*copy.node).map(drop);
            }
            // One of them has been changed since an earlier run.
            self.prepare(top)?;
            top.found.node.unlink(&anchor)?;
        }
        let copy = self.copy(directory, draft, plain)?;
        if plain.attr.links > 1 {
            self.prepare(top)?;
            top.found.node.link(&anchor, &*copy)?;
            top.found.node.sync_entries()?;
        }
        Ok(())
    }

    fn copy(&self, directory: &dyn Node, name: &OsStr, plain: &Found) -> Result<Arc<dyn Node>> {
        let kind = plain.attr.kind;
        let (copy, file) = if kind == Kind::File {
            let from = plain.node.open(Access::Read)?;
            let (copy, to) = directory.create_open(Some(name), &NewNode::new(kind, 0o600))?;
            let (_, lost) = bytes::copy(&*from, &*to, |bytes| self.progress.add(0, bytes))?;
            lost.into_iter().next().map_or(Ok(()), |lost| Err(lost.error))?;
            (copy, Some(to))
        } else {
            (create_like(directory, name, plain)?, None)
        };
        if !same(plain, &copy)? {
            return Err(Error::new(Errno::AGAIN, "it changed while it was being copied"));
        }
        let (metadata, problem) = (Metadata::of(plain), Mutex::new(None));
        metadata.drop_inherited(&*copy.node)?;
        metadata.apply(&*copy.node, |what| *problem.lock() = Some(what));
        if copy.node.attr()?.owner != plain.attr.owner {
            return Err(Error::new(Errno::PERM, "only root can keep its owner and group"));
        }
        problem.into_inner().map_or(Ok(()), |what| Err(Error::new(Errno::IO, what)))?;
        file.map_or(Ok(()), |file| file.sync(true))?;
        Ok(copy.node)
    }

    /// Only after a whole run, since a plain name may still need its anchor.
    fn weigh_anchors(&self, top: &Directory) -> Result<()> {
        for entry in top.found.node.list()?.iter().filter(|entry| is_own(&entry.name, ANCHOR)) {
            self.prepare(top)?;
            top.found.node.unlink(&entry.name)?;
        }
        Ok(())
    }
}

impl Visitor for Adopter {
    type State = Restore;

    fn visit(&self, place: &Place, found: &Found) -> Result<Option<Restore>> {
        if self.stopped.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let restore = (found.attr.kind == Kind::Directory)
            .then(|| Restore::of(&*self.records, found.attr))
            .transpose()?;
        let Some(parent) = &place.parent else { return Ok(restore) };
        if self.ply.protection_of(&*found.node)? != Protection::Plain {
            if restore.is_none() && is_own(&place.name, DRAFT) {
                self.prepare(parent)?;
                parent.found.node.unlink(&place.name)?;
            }
            return Ok(restore);
        }
        if parent.place.parent.is_none() && is_litter(&place.name) {
            self.report(place, "note", Finding::notice("it stays plain, for the program that put it there"));
            return Ok(None);
        }
        let adopted = match &restore {
            Some(restore) => self.directory(place, parent, found, restore),
            None => self.leaf(place, parent, found),
        };
        // A directory that stays plain may still hold encrypted entries.
        adopted.map_or_else(|error| self.fail(place, error), |()| self.progress.add(1, 0));
        Ok(restore)
    }

    fn leave(&self, directory: &Directory) {
        let is_done = directory.place.parent.is_none() && self.problems.load(Ordering::Relaxed) == 0;
        let weighed = if is_done { self.weigh_anchors(directory) } else { Ok(()) };
        if let Err(error) = directory.state.finish(&*self.records, &*directory.found.node).and(weighed) {
            self.fail(&directory.place, error);
        }
    }

    fn fail(&self, place: &Place, error: Error) {
        if error.is(Errno::ROFS) {
            self.stopped.store(true, Ordering::Relaxed);
        }
        self.problems.fetch_add(1, Ordering::Relaxed);
        self.report(place, "problem", Finding::damage(format!("cannot encrypt it: {error}")));
    }
}

fn top_of(mut directory: &Directory) -> &Directory {
    while let Some(parent) = &directory.place.parent {
        directory = parent;
    }
    directory
}

fn is_own(name: &OsStr, prefix: &str) -> bool {
    let number = name.as_bytes().strip_prefix(prefix.as_bytes());
    number.is_some_and(|number| number.len() == 16 && number.iter().all(u8::is_ascii_hexdigit))
}

fn alike(plain: &Found, copy: &Found) -> Result<bool> {
    let traits = |found: &Found| (found.attr.mtime, found.attr.mode, found.attr.owner);
    Ok(traits(plain) == traits(copy) && same(plain, copy)?)
}
