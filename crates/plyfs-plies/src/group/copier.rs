//! Makes one member's tree hold what it should, writing only what differs.
//!
//! The source is the group itself, read as any caller would. It may change meanwhile: what goes missing is skipped,
//! since the change has been marked for the next pass.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::{HashMap, HashSet};
use plyfs_core::litter::is_litter;
use plyfs_core::{Access, Attr, Errno, Error, Found, Kind, NewNode, Node, Result, tree};

use super::Shared;
use super::chores::{copy_attributes, remove_tree};
use super::node::{Anchor, GroupNode, address};
use super::overwrite::{Failed, WHOLE, overwrite};
use super::slot::Link;
use super::touched::Marks;
use super::twins::Twins;
use crate::faults::is_full;

/// What to look at.
pub(super) enum Scope {
    /// Every name, and the content of what has changed since a second. If directories may have been `renamed`,
    /// anything under one that has changed may be another file with an old time.
    Changed {
        since: i64,
        renamed: bool,
        under_renamed: bool,
    },
    Marked(Marks),
}

impl Scope {
    pub(super) const ALL: Self = Self::Changed { since: i64::MIN, renamed: false, under_renamed: false };
}

impl From<Marks> for Scope {
    fn from(marks: Marks) -> Self {
        if marks.everything { Self::ALL } else { Self::Marked(marks) }
    }
}

/// A directory whose entries are still to be done.
pub(super) type Pending = (Arc<GroupNode>, Arc<dyn Node>, Scope);

pub(super) struct Copier<'a> {
    shared: &'a Shared,
    link: &'a Link,
    copied: &'a AtomicU64,
    /// If only a part of the tree is copied, finds the files that have names outside it.
    pub(super) twins: Option<Twins>,
    /// The member's file for each of the group's that has several names. Both are held, to keep their addresses.
    linked: HashMap<usize, (Arc<GroupNode>, Arc<dyn Node>)>,
    claimed: HashSet<usize>,
}

impl<'a> Copier<'a> {
    pub(super) fn new(shared: &'a Shared, link: &'a Link, copied: &'a AtomicU64) -> Self {
        Self { shared, link, copied, twins: None, linked: HashMap::default(), claimed: HashSet::default() }
    }

    /// A lack of room is only reported at the end, since what is still to be deleted may free it.
    pub(super) fn tree(&mut self, source: &Arc<GroupNode>, dest: &Arc<dyn Node>, scope: Scope) -> Result<()> {
        let (mut pending, mut room) = (vec![(source.clone(), dest.clone(), scope)], Ok(()));
        let mut unless_full = |error: Error| {
            if !is_full(&error) {
                return Err(error);
            }
            room = Err(error);
            Ok(())
        };
        while let Some((source, dest, scope)) = pending.pop() {
            let Some(attr) = vanishing(source.attr())? else { continue };
            for (name, scope) in agenda(&source, &attr, &*dest, scope)? {
                match self.entry(&source, &*dest, &name, scope) {
                    Ok(directory) => pending.extend(directory),
                    Err(error) => unless_full(error)?,
                }
            }
            vanishing(copy_attributes(&*source, &attr, &*dest)).map(drop).or_else(&mut unless_full)?;
        }
        room
    }

    fn go_on(&self) -> Result<()> {
        if self.shared.keeper.interruptions.load(Ordering::Relaxed) > 0 {
            Err(Errno::INTR.into())
        } else {
            Ok(())
        }
    }

    /// Puts right one entry of `dest`. A directory is only made, and returned.
    pub(super) fn entry(
        &mut self,
        source: &GroupNode,
        dest: &dyn Node,
        name: &OsStr,
        scope: Scope,
    ) -> Result<Option<Pending>> {
        self.go_on()?;
        let wanted = {
            let _order = source.order.read();
            vanishing(source.find(name))?.flatten()
        };
        let mut held = tree::optional(dest.lookup(name))?;
        let Some((node, attr)) = wanted else {
            if held.is_some() {
                self.shared.probe_all()?;
                remove_tree(dest, name)?;
            }
            return Ok(None);
        };
        if let (Some(twins), None) = (&mut self.twins, &held)
            && let Some(twin) = twins.of(&node, &attr, self.link)?
        {
            return dest.link(name, &*twin).map(|_| None);
        }
        let key = Arc::as_ptr(&node).addr();
        let twin = self
            .linked
            .get(&key)
            .map(|(_, twin)| twin.clone())
            .filter(|twin| twin.attr().is_ok_and(|attr| attr.links > 0));
        let Some(target) =
            vanishing(if attr.kind == Kind::Symlink { node.read_link() } else { Ok(OsString::new()) })?
        else {
            return Ok(None);
        };
        let fits = |held: &Found| match &twin {
            Some(twin) => Arc::ptr_eq(twin, &held.node),
            None if held.attr.kind != attr.kind => false,
            None if attr.kind == Kind::Directory => true,
            // Writing to it would change another file too.
            None if held.attr.links > 1
                && (attr.links == 1 || self.claimed.contains(&address(&held.node))) =>
            {
                false
            }
            None if attr.kind == Kind::Symlink => held.node.read_link().is_ok_and(|held| held == target),
            None => held.attr.device == attr.device,
        };
        if held.take_if(|held| !fits(held)).is_some() {
            remove_tree(dest, name)?;
        }

        let (copy, scope) = match (held, &twin, scope) {
            (Some(held), _, scope) if attr.kind == Kind::Directory => {
                return Ok(Some((node, held.node, scope)));
            }
            (Some(_), Some(_), Scope::Changed { since, .. }) if since != i64::MIN => return Ok(None),
            (Some(held), None, Scope::Changed { since, under_renamed: false, .. })
                if attr.ctime.max(held.attr.ctime).seconds < since && (attr.size == held.attr.size) =>
            {
                self.remember_links(node, &attr, held.node);
                return Ok(None);
            }
            (Some(held), _, scope) => (held.node, scope),
            (None, Some(twin), _) => dest.link(name, &**twin).map(|_| (twin.clone(), Scope::ALL))?,
            (None, None, _) => (dest.create(name, &NewNode::like(&attr, &target))?.node, Scope::ALL),
        };
        if attr.kind == Kind::Directory {
            return Ok(Some((node, copy, scope)));
        }
        if attr.kind == Kind::File {
            let ranges = if let Scope::Marked(marks) = scope { marks.ranges } else { vec![WHOLE] };
            if let Some(error) = self.content(&node, &*copy, &ranges)? {
                // What the member has may be older, and must not be served. But it may be all that is left.
                log::warn!(
                    "store `{}` goes without a file that the others cannot read: {error}",
                    self.link.name
                );
                return self.shared.set_aside(self.link, dest, name).map(|()| None);
            }
        }
        vanishing(copy_attributes(&*node, &attr, &*copy))?;
        self.remember_links(node, &attr, copy);
        Ok(None)
    }

    fn remember_links(&mut self, node: Arc<GroupNode>, attr: &Attr, copy: Arc<dyn Node>) {
        if attr.links > 1 {
            self.claimed.insert(address(&copy));
            if let Some((_, earlier)) = self
                .linked
                .insert(Arc::as_ptr(&node).addr(), (node, copy.clone()))
                .filter(|(_, earlier)| !Arc::ptr_eq(earlier, &copy))
            {
                self.claimed.remove(&address(&earlier));
            }
        }
    }

    /// Puts right the content of `copy`. Returns the reason if it is the source that is damaged.
    fn content(&self, node: &GroupNode, copy: &dyn Node, ranges: &[Range<u64>]) -> Result<Option<Error>> {
        let attempt = |ranges: &[Range<u64>], afresh| {
            let piece = node.striped_piece(self.link.index).map_err(Failed::Source)?;
            let file = copy.open(Access::Write)?;
            if afresh {
                file.set_len(0)?;
            }
            let progress = |len: usize| {
                self.copied.fetch_add(len as u64, Ordering::Relaxed);
                self.go_on()
            };
            overwrite(&*piece, &*file, ranges, progress)
        };
        let copied = match attempt(ranges, false) {
            Err(Failed::Dest(error)) if error.is(Errno::IO) => attempt(&[WHOLE], true),
            Err(Failed::Source(error)) if error.is(Errno::IO) => attempt(ranges, false),
            copied => copied,
        };
        match copied {
            Ok(()) => Ok(None),
            Err(Failed::Source(error)) if error.is(Errno::IO) => {
                self.shared.probe_all().map(|()| Some(error))
            }
            Err(Failed::Source(error)) => vanishing::<()>(Err(error)).map(|_| None),
            Err(Failed::Dest(error)) => Err(error),
        }
    }
}

/// The entries of a directory that have to be looked at.
fn agenda(source: &GroupNode, attr: &Attr, dest: &dyn Node, scope: Scope) -> Result<Vec<(OsString, Scope)>> {
    let (since, renamed, under_renamed) = match scope {
        Scope::Marked(marks) => {
            return Ok(marks.entries.into_iter().map(|(name, marks)| (name, marks.into())).collect());
        }
        Scope::Changed { since, renamed, under_renamed } => (since, renamed, under_renamed),
    };
    let under_renamed = under_renamed || (renamed && source.anchor.is_none() && attr.ctime.seconds >= since);
    let Some(wanted) = vanishing(source.list())? else { return Ok(Vec::new()) };
    let names: HashSet<_> = wanted.iter().map(|entry| &entry.name).collect();
    // A disk's `lost+found` and a sync client's marker are that store's own.
    let own = |name: &OsStr| source.hides(name) || (source.anchor == Some(Anchor::Root) && is_litter(name));
    // If nothing has gone from the directory, it is the source that has lost them.
    let changed = under_renamed || attr.ctime.max(dest.attr()?.ctime).seconds >= since;
    let mut extra = dest.list()?;
    extra.retain(|entry| changed && !names.contains(&entry.name) && !own(&entry.name));
    // Removals first: they may free the room that the rest needs.
    let all = extra.into_iter().chain(wanted);
    Ok(all.map(|entry| (entry.name, Scope::Changed { since, renamed, under_renamed })).collect())
}

fn vanishing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is(Errno::STALE) || error.is(Errno::NODATA) => Ok(None),
        result => tree::optional(result),
    }
}
