//! Copies one tree into another.
//!
//! The source is only read, and nothing in the target is replaced or removed. Every call on the target takes one
//! checked name in a directory's node, so no name or symlink leads out of it. A file gets its name only once it is
//! whole, and an entry that is there already is compared, so an interrupted copy can be run again.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use plyfs_core::{
    Access, Errno, Error, File, Finding, Found, Inspect, Kind, NewNode, Node, Rename, Result, Severity, tree,
};
use plyfs_volume::ops::copy::{Metadata, bytes, create_like, same};

use super::earlier::Earlier;
use super::links::Links;
use super::located::Located;
use super::privileges::is_device;
use super::walk::{self, Visitor};
use crate::output::tell;
use crate::progress::{Progress, aside, showing};

type Place = walk::Place<Entered>;

/// A directory that is being copied.
pub struct Entered {
    copy: Arc<dyn Node>,
    /// Read on the way down: on the way up, two deep trees would push each other's descriptors out of the cache.
    metadata: Metadata,
}

/// A directory to copy the entries of.
pub struct Source {
    pub top: Arc<dyn Node>,
    /// Whether it may hide damaged names and attributes, which only an inspection then finds.
    pub hides_damage: bool,
    /// Whether its [privileges](super::privileges) are left out.
    pub is_distrusted: bool,
}

pub struct Copier {
    source: Source,
    target: Arc<dyn Node>,
    /// The copies of nodes with several names.
    links: Links<Arc<dyn Node>>,
    earlier: Earlier,
    pub progress: Progress,
    /// How many things could not be copied as they are. Each has been reported on standard error.
    pub problems: AtomicU64,
    /// How many entries were left out, or lack something, because the source is distrusted. Each has been reported.
    pub withheld: AtomicU64,
    /// Whether the target is full or read-only, so that the rest was not tried.
    pub stopped: AtomicBool,
}

impl Copier {
    /// Copies the entries of `source` into `target`, which keeps its own attributes.
    pub fn run(source: Source, target: Arc<dyn Node>, doing: &str) -> Self {
        let (links, progress, problems, withheld, stopped) = Default::default();
        let find = || Earlier::find(&source.top, target.clone());
        let earlier = showing(|| "looking for what is there already".into(), find);
        let copier = Self { source, target, links, earlier, progress, problems, withheld, stopped };
        copier.progress.during(doing, || walk::walk(&copier.source.top, &copier));
        copier
    }

    fn report(&self, place: &Place, finding: Finding) {
        let failed = finding.severity == Severity::Damage;
        self.problems.fetch_add(failed.into(), Ordering::Relaxed);
        let text = Located::new(place.path(), finding).text();
        aside(|| tell(if failed { "problem" } else { "note" }, &text));
    }

    fn problem(&self, place: &Place, problem: impl Into<String>) {
        self.report(place, Finding::damage(problem));
    }

    fn withhold(&self, place: &Place, what: String) {
        self.withheld.fetch_add(1, Ordering::Relaxed);
        self.report(place, Finding::notice(what));
    }

    /// Gives `copy` the attributes of `source`, which is no directory.
    fn copy_metadata(&self, place: &Place, source: &Found, copy: &dyn Node) {
        let mut metadata = Metadata::of(source);
        if self.source.is_distrusted
            && let Some(dropped) = metadata.drop_privileges()
        {
            self.withhold(place, format!("its {dropped} were left out"));
        }
        metadata.apply(copy, |problem| self.problem(place, problem));
    }

    /// Copying reports the damage that it reads. This adds what no read meets.
    fn report_hidden(&self, place: &Place, source: &Found) -> Result<()> {
        if self.source.hides_damage {
            for finding in source.node.inspect(Inspect::Glance, None)? {
                if finding.severity == Severity::Damage && finding.range.is_none() {
                    self.report(place, finding);
                }
            }
        }
        Ok(())
    }

    /// The directory of that name, which stays private until it is left.
    fn directory(&self, place: &Place, parent: &dyn Node) -> Result<Option<Arc<dyn Node>>> {
        let found = match parent.create(&place.name, &NewNode::new(Kind::Directory, 0o700)) {
            Err(error) if error.is(Errno::EXIST) => parent.lookup(&place.name)?,
            made => made?,
        };
        if found.attr.kind != Kind::Directory {
            self.problem(place, "something else has this name in the target, so this folder was not copied");
            return Ok(None);
        }
        Ok(Some(found.node))
    }

    /// Copies anything but a directory. `copy` is the copy that another of its names has led to.
    fn leaf(
        &self,
        place: &Place,
        source: &Found,
        parent: &dyn Node,
        copy: &mut Option<Arc<dyn Node>>,
    ) -> Result<()> {
        if let Some(earlier) = self.earlier.take(source) {
            *copy = Some(earlier);
            self.report_hidden(place, source)?;
        }
        if let Some(there) = tree::optional(parent.lookup(&place.name))? {
            if copy.as_ref().is_some_and(|copy| Arc::ptr_eq(copy, &there.node)) {
                return Ok(());
            }
            let obstacle = match same(source, &there) {
                Ok(true) => None,
                Ok(false) => Some("something else has this name in the target, and is kept".into()),
                Err(error) => {
                    Some(format!("cannot compare it with what has this name in the target: {error}"))
                }
            };
            if let Some(obstacle) = obstacle {
                self.problem(place, obstacle);
                return Ok(());
            }
            if copy.replace(there.node).is_some() {
                self.report(place, Finding::notice("it is there already, but not with all its hard links"));
            }
            return self.report_hidden(place, source);
        }
        if let Some(copy) = copy {
            match parent.link(&place.name, &**copy) {
                Ok(_) => return Ok(()),
                Err(error) => self.problem(place, format!("cannot make it a hard link: {error}")),
            }
        }
        if source.attr.kind == Kind::File {
            *copy = self.file(place, source, parent)?;
        } else if self.source.is_distrusted && is_device(source.attr.kind) {
            self.withhold(place, "it is a device, and was left out".into());
        } else {
            let made = copy.insert(create_like(parent, &place.name, source)?.node);
            self.copy_metadata(place, source, &**made);
        }
        self.report_hidden(place, source)
    }

    /// Gives `None` for a file of which nothing can be read.
    fn file(&self, place: &Place, source: &Found, parent: &dyn Node) -> Result<Option<Arc<dyn Node>>> {
        let from = source.node.open(Access::Read)?;
        let (draft, to) = Draft::begin(parent)?;
        let (len, lost) = bytes::copy(&*from, &*to, |bytes| self.progress.add(0, bytes))?;
        drop(to);
        let nothing = matches!(&lost[..], [only] if only.range.start == 0 && only.range.end >= len);
        for lost in lost {
            let (cause, range) = (lost.cause(), lost.range);
            let outcome = match () {
                () if nothing => "there is no copy",
                () if range.start == len => "the copy ends before them",
                () => "the copy has zeros there",
            };
            self.report(place, Finding::damage(format!("{cause}, so {outcome}")).at(range));
        }
        if nothing {
            return Ok(None);
        }
        if source.node.attr()?.mtime != source.attr.mtime {
            self.problem(place, "it changed while it was being copied");
        }
        self.copy_metadata(place, source, &*draft.node);
        draft.finish(&place.name).map(Some)
    }
}

impl Visitor for Copier {
    type State = Entered;

    fn visit(&self, place: &Place, source: &Found) -> Result<Option<Self::State>> {
        if self.stopped.load(Ordering::Relaxed) {
            return Ok(None);
        }
        self.progress.add(place.parent.is_some().into(), 0);
        let copy = match &place.parent {
            None => Some(self.target.clone()),
            Some(parent) if source.attr.kind == Kind::Directory => {
                self.directory(place, &*parent.state.copy)?
            }
            Some(parent) => {
                self.links.share(source, |copy| self.leaf(place, source, &*parent.state.copy, copy))?;
                return Ok(None);
            }
        };
        self.report_hidden(place, source).unwrap_or_else(|error| self.fail(place, error));
        Ok(copy.map(|copy| Entered { copy, metadata: Metadata::of(source) }))
    }

    /// Only now, since each new entry changes the mtime, and would inherit a default ACL.
    fn leave(&self, walk::Directory { place, state, .. }: &walk::Directory<Entered>) {
        if place.parent.is_some() {
            state.metadata.apply(&*state.copy, |problem| self.problem(place, problem));
        }
    }

    fn fail(&self, place: &Place, error: Error) {
        if [Errno::NOSPC, Errno::DQUOT, Errno::ROFS].contains(&error.errno()) {
            self.stopped.store(true, Ordering::Relaxed);
        }
        self.problem(place, format!("cannot copy it: {error}"));
    }
}

/// A file that is being written. It has no name, or a temporary one where the target cannot do without.
struct Draft<'a> {
    parent: &'a dyn Node,
    node: Arc<dyn Node>,
    name: Option<OsString>,
}

impl<'a> Draft<'a> {
    fn begin(parent: &'a dyn Node) -> Result<(Self, Arc<dyn File>)> {
        let (new, mut name) = (NewNode::new(Kind::File, 0o600), None);
        let (found, file) = match parent.create_open(None, &new) {
            Err(error) if error.is(Errno::OPNOTSUPP) => {
                name = Some(format!(".plyfs-unfinished-{:016x}", rand::random::<u64>()).into());
                parent.create_open(name.as_deref(), &new)?
            }
            made => made?,
        };
        Ok((Self { parent, node: found.node, name }, file))
    }

    fn finish(mut self, name: &OsStr) -> Result<Arc<dyn Node>> {
        match &self.name {
            Some(temporary) => self.parent.rename(temporary, self.parent, name, Rename::NoReplace)?,
            None => drop(self.parent.link(name, &*self.node)?),
        }
        self.name = None;
        Ok(self.node.clone())
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if let Some(name) = &self.name {
            let _ = self.parent.unlink(name);
        }
    }
}
