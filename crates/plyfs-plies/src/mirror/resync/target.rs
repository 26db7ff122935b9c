//! The member that is being resynced: finds its entries, and takes them out.

use std::cell::{Cell, RefCell};
use std::ffi::OsStr;
use std::sync::Arc;

use plyfs_core::{Access, Errno, Error, Found, Kind, NewNode, Node, Result, tree};

use super::marks::{Mark, Marks};
use crate::mirror::Shared;
use crate::mirror::changelog::{History, Path, Top};
use crate::mirror::members::{Link, Resyncing};

/// Finds directories by their paths. Paths come in order, so it starts from the last one if it can.
#[derive(Default)]
pub struct Cursor(RefCell<Option<(Path, Arc<dyn Node>)>>);

impl Cursor {
    /// Call after a directory may have moved or gone.
    pub fn reset(&self) {
        self.0.take();
    }

    /// The deepest directory on the way to `path`, and where that is.
    fn nearest(
        &self,
        path: &Path,
        top: impl FnOnce(Top) -> Result<Arc<dyn Node>>,
    ) -> Result<(Path, Arc<dyn Node>)> {
        let known = self.0.take().filter(|(known, _)| path.is_within(known));
        let (mut at, mut directory) =
            known.map_or_else(|| Ok::<_, Error>((Path::of(path.top()), top(path.top())?)), Ok)?;
        for name in path.names_from(&at) {
            let Some(found) =
                tree::optional(directory.lookup(name))?.filter(|found| found.attr.kind == Kind::Directory)
            else {
                break;
            };
            at.push(name);
            directory = found.node;
        }
        self.0.replace(Some((at.clone(), directory.clone())));
        Ok((at, directory))
    }

    pub fn find(&self, path: &Path, top: impl FnOnce(Top) -> Result<Arc<dyn Node>>) -> Result<Option<Entry>> {
        let Some((above, name)) = path.split() else {
            let node = top(path.top())?;
            return Ok(Some(Entry { parent: node.clone(), found: Found { attr: node.attr()?, node } }));
        };
        let (at, parent) = self.nearest(&above, top)?;
        let found = if at == above { tree::optional(parent.lookup(name))? } else { None };
        Ok(found.map(|found| Entry { parent, found }))
    }
}

pub struct Entry {
    /// A top is its own.
    pub parent: Arc<dyn Node>,
    pub found: Found,
}

pub fn name_of(path: &Path) -> &OsStr {
    path.split().map_or("".as_ref(), |(_, name)| name)
}

pub fn top_of(link: &Link, top: Top) -> Result<Arc<dyn Node>> {
    if top == Top::Root { Ok(link.ply.root()) } else { link.ply.private(Access::Read) }
}

pub struct Target<'a> {
    shared: &'a Shared,
    pub link: &'a Link,
    /// What its state says until it is current.
    history: History,
    resyncing: Cell<Resyncing>,
    is_marked: Cell<bool>,
    pub cursor: Cursor,
}

impl<'a> Target<'a> {
    pub fn new(shared: &'a Shared, link: &'a Link, history: History, resyncing: Resyncing) -> Self {
        Self {
            shared,
            link,
            history,
            resyncing: resyncing.into(),
            is_marked: false.into(),
            cursor: Cursor::default(),
        }
    }

    /// Call before each write to it. From then on it is not believed, until the resync has ended.
    pub fn disturb(&self) -> Result<()> {
        if self.is_marked.get() { Ok(()) } else { self.note(|_| {}) }
    }

    /// Records, durably, how far the resync has got.
    pub fn note(&self, change: impl FnOnce(&mut Resyncing)) -> Result<()> {
        let mut resyncing = self.resyncing.get();
        change(&mut resyncing);
        self.link.save(&self.history, Some(resyncing))?;
        self.resyncing.set(resyncing);
        self.is_marked.set(true);
        Ok(())
    }

    pub fn find(&self, path: &Path) -> Result<Option<Entry>> {
        self.cursor.find(path, |top| top_of(self.link, top))
    }

    /// The directory at `path`. What is missing on the way is made, and marked to get its attributes.
    pub fn make_directory(&self, path: &Path, marks: &mut Marks) -> Result<Arc<dyn Node>> {
        let (mut at, mut directory) = self.cursor.nearest(path, |top| top_of(self.link, top))?;
        for name in path.names_from(&at) {
            at.push(name);
            self.disturb()?;
            if let Some(found) = tree::optional(directory.lookup(name))? {
                let mark = marks.get(&at).cloned().unwrap_or_default();
                self.discard(&at, &Entry { parent: directory.clone(), found }, &mark, marks)?;
            }
            directory = directory.create(name, &NewNode::new(Kind::Directory, 0o700))?.node;
            marks.at(&at).is_unsure = true;
            marks.add_parent(&at);
        }
        Ok(directory)
    }

    /// Takes an entry out. What the user has deleted of it is deleted, and the rest goes to the quarantine.
    pub fn discard(&self, path: &Path, entry: &Entry, mark: &Mark, marks: &mut Marks) -> Result<()> {
        // A store that has been wiped must not empty the others.
        self.shared.members.probe_all()?;
        self.disturb()?;
        marks.add_parent(path);
        let (Entry { parent, found }, name) = (entry, name_of(path));
        if found.attr.kind != Kind::Directory {
            // A private file with nothing in it is a note that a crash has left.
            let holds_nothing = found.attr.links > 1 || (found.attr.size == 0 && path.top() == Top::Private);
            return if mark.is_expendable || holds_nothing {
                parent.unlink(name)
            } else {
                self.link.quarantine().take(&**parent, name)
            };
        }
        let within = marks.take_within(path);
        for (inner, _) in within.iter().rev().filter(|(inner, mark)| inner != path && mark.is_expendable) {
            match self.find(inner)? {
                Some(Entry { parent, found }) if found.attr.kind == Kind::Directory => {
                    self.cursor.reset();
                    _ = remove_if_empty(&*parent, name_of(inner))?;
                }
                entry => entry.map_or(Ok(()), |entry| entry.parent.unlink(name_of(inner)))?,
            }
        }
        self.cursor.reset();
        if remove_if_empty(&**parent, name)? { Ok(()) } else { self.link.quarantine().take(&**parent, name) }
    }
}

/// Says whether the directory has gone.
pub fn remove_if_empty(parent: &dyn Node, name: &OsStr) -> Result<bool> {
    match parent.rmdir(name) {
        Err(error) if error.is(Errno::NOTEMPTY) || error.is(Errno::EXIST) => Ok(false),
        removed => removed.map(|()| true),
    }
}
