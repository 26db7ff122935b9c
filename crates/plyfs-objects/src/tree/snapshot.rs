//! Turns the changes since the last commit, or the whole tree, into records.
//!
//! Records state what is there now, and which versions and names that replaces. A node without a name is left out,
//! as if it were closed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foldhash::HashSet;

use super::content::Edit;
use super::extents::Extents;
use super::inode::{Body, Meta};
use super::records::{Layout, Record, Role, Writer};
use super::version::{Dot, Moment, Version};
use super::{Changes, Id, Inode, PRIVATE, Stage, Tree, Usage, bound};

/// A file with more extents is stated whole only once by each writer.
pub(super) const FEW_EXTENTS: usize = 128;

/// What a commit covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    All,
    /// All but the content of files that have bytes in no stored pack. For a full store.
    Sent,
    /// The same, but it covers this file, whose unsent content is dropped first.
    SentAnd(Id),
}

/// One commit's worth of changes. It must be [confirmed](Tree::confirm) or [put back](Tree::put_back).
pub struct Snapshot {
    pub records: Vec<u8>,
    /// The packs that it is the first to name.
    pub fresh: Vec<u64>,
    /// The packs that files without a name still need.
    pub holds: Vec<u64>,
    /// The stored packs that nothing here needs once it is stored.
    released: Vec<u64>,
    /// The versions that it replaces, and whether each was a base.
    replaced: Vec<(Id, Version, bool)>,
    moment: Moment,
    changes: Changes,
}

/// Writes records, with each pack before the first extent that lies in it.
struct Output<'a> {
    writer: Writer,
    packs: &'a BTreeMap<u64, Usage>,
    named: HashSet<u64>,
}

impl<'a> Output<'a> {
    fn new(packs: &'a BTreeMap<u64, Usage>) -> Self {
        Self { writer: Writer::default(), packs, named: HashSet::default() }
    }

    fn pack(&mut self, number: u64) {
        if self.named.insert(number)
            && let Some(&Usage { id, used, logical, dead_since, .. }) = self.packs.get(&number)
        {
            self.writer.push(&Record::Pack { number, id, used, logical, dead_since });
        }
    }

    fn node(&mut self, id: Id, role: Role, layout: Layout, inode: &Inode) {
        let Inode { version, meta, .. } = *inode;
        let meta = Meta { links: 0, ..meta };
        self.writer.push(&Record::Node {
            id,
            role,
            layout,
            version,
            meta,
            born: meta.born,
            target: inode.target(),
        });
        inode.xattrs.iter().for_each(|(name, value)| self.writer.push(&Record::Xattr { name, value }));
        if let (Layout::Whole | Layout::Base, Ok(extents)) = (layout, inode.extents()) {
            self.extents(extents, 0..u64::MAX);
        }
    }

    fn extents(&mut self, extents: &Extents, range: Range<u64>) {
        for (offset, extent) in extents.slice(range) {
            self.pack(extent.pack);
            self.writer.push(&Record::Extent { offset, extent });
        }
    }
}

impl Tree {
    pub fn has_changes(&self) -> bool {
        let Changes { nodes, entries, edits, retired, unnamed, forked, .. } = &self.changes;
        nodes.len() + entries.len() + edits.len() + retired.len() + unnamed.len() + forked.len() > 0
    }

    /// Packs that have been deleted are no news by themselves, so only a writer's last commit must tell of them.
    pub fn snapshot(&mut self, scope: Scope, moment: Moment, is_last: bool) -> Snapshot {
        let edited = self.changes.edits.keys().copied();
        let left: Vec<_> = edited.filter(|&id| scope != Scope::All && self.is_unsent(id)).collect();
        let mut changes = std::mem::take(&mut self.changes);
        for &id in &left {
            self.changes.edits.extend(changes.edits.remove_entry(&id));
            let node = self.get(id).map_or(0, |inode| inode.record_bound() + inode.extents_bound());
            self.changes.bound += node + self.changes.edits[&id].len() * bound::EDIT;
        }
        // The store keeps the old content of those files, which undoing would also bring back.
        let displaced = self.changes.edits.values().flatten().flat_map(|edit| &edit.displaced);
        let held: HashSet<_> = displaced.map(|(_, extent)| extent.pack).collect();

        let (mut fresh, mut released) = (Vec::new(), Vec::new());
        for (&number, pack) in self.packs.iter().filter(|(_, pack)| pack.dead_since.is_none()) {
            match (pack.stage, pack.live > 0 || held.contains(&number)) {
                (Stage::Unsent, true) if scope == Scope::All => fresh.push(number),
                (Stage::Sent, true) => fresh.push(number),
                (Stage::Sent | Stage::Committed, false) => released.push(number),
                _ => {}
            }
        }
        if !is_last && changes.nodes.is_empty() && changes.edits.is_empty() {
            self.changes.deleted = std::mem::take(&mut changes.deleted);
        }
        let (records, replaced) = self.differences(&changes, &fresh, moment);
        Snapshot { records, fresh, holds: self.holds_of_nameless(), released, replaced, moment, changes }
    }

    fn holds_of_nameless(&self) -> Vec<u64> {
        let files = self.nameless.iter().filter_map(|&id| self.get(id).and_then(Inode::extents).ok());
        let packs: BTreeSet<_> = files.flat_map(Extents::all).map(|(_, extent)| extent.pack).collect();
        packs.into_iter().filter(|number| self.packs.contains_key(number)).collect()
    }

    /// Returns the packs that no commit has named, and none will.
    pub fn confirm(&mut self, snapshot: &Snapshot) -> Vec<(u64, Usage)> {
        for &number in &snapshot.fresh {
            self.packs.entry(number).and_modify(|pack| pack.stage = Stage::Committed);
        }
        let mut unnamed = Vec::new();
        for number in &snapshot.released {
            match self.packs.get_mut(number) {
                Some(pack) if pack.stage == Stage::Committed => pack.dead_since = Some(snapshot.moment.clock),
                _ => unnamed.extend(self.packs.remove_entry(number)),
            }
        }
        unnamed
    }

    pub fn put_back(&mut self, snapshot: Snapshot) {
        let Snapshot { replaced, moment, changes, .. } = snapshot;
        for (id, version, was_base) in replaced {
            match self.inodes.get_mut(&id) {
                Some(inode) => inode.version = version,
                None => self.changes.retire(id, version.dot),
            }
            self.own_bases.remove(&id);
            self.own_bases.extend(was_base.then_some((id, version.layout)));
        }
        for (directory, name) in &changes.entries {
            let entry = self.entries_mut(*directory).and_then(|entries| entries.get_mut(name));
            if let Some(entry) = entry.filter(|entry| entry.dot == moment.dot(entry.dot)) {
                entry.dot = Dot { writer: Dot::NEW.writer, number: 0, ..entry.dot };
            }
        }
        let Changes { nodes, access, entries, edits, retired, unnamed, deleted, replacing, .. } = changes;
        self.changes.replacing_len += changes.replacing_len;
        self.changes.bound += changes.bound;
        self.changes.forked.extend(changes.forked);
        self.changes.nodes.extend(nodes);
        self.changes.access.extend(access);
        self.changes.entries.extend(entries);
        self.changes.retired.extend(retired);
        self.changes.unnamed.extend(unnamed);
        self.changes.deleted.extend(deleted);
        self.changes.replacing.extend(replacing);
        for (id, older) in edits.into_iter().filter(|(id, _)| self.inodes.contains_key(id)) {
            self.changes.edits.entry(id).or_default().splice(..0, older);
        }
    }

    /// Gives the changed nodes and names the dots and stamps of `moment`, and returns their records.
    fn differences(
        &mut self,
        changes: &Changes,
        fresh: &[u64],
        moment: Moment,
    ) -> (Vec<u8>, Vec<(Id, Version, bool)>) {
        // Readers drop a writer's base with any version of the file that it retires.
        changes.retired.iter().for_each(|(id, _)| _ = self.own_bases.remove(id));
        let ids: BTreeSet<_> = changes.nodes.iter().chain(changes.edits.keys()).copied().collect();
        let stamped: Vec<_> = ids.into_iter().filter_map(|id| self.stamp_node(id, changes, moment)).collect();
        let mut names = Vec::new();
        for (directory, name) in sorted(&changes.entries) {
            let entry = self.entries_mut(*directory).and_then(|entries| entries.get_mut(name));
            if let Some(entry) = entry.filter(|entry| entry.dot.is_new()) {
                entry.dot = moment.dot(entry.dot);
                names.push((*directory, &**name, *entry));
            }
        }

        let mut out = Output::new(&self.packs);
        fresh.iter().for_each(|&number| out.pack(number));
        changes.forked.iter().for_each(|&(id, dot)| out.writer.push(&Record::Fork { id, dot }));
        changes.retired.iter().for_each(|&(id, dot)| out.writer.push(&Record::Retire { id, dot }));
        for &(directory, ref name, entry) in &changes.unnamed {
            out.writer.push(&Record::Unname { directory, name, entry });
        }
        let mut edited = Vec::new();
        for &(id, old, was_base) in &stamped {
            let inode = &self.inodes[&id];
            if inode.version.dot != old.dot && !old.dot.is_new() {
                out.writer.push(&Record::Retire { id, dot: old.dot });
                edited.extend((inode.meta.links > 0).then_some(id));
            }
            if inode.meta.links > 0 {
                self.node_records(&mut out, id, (old, was_base), changes);
            }
        }
        for &(directory, name, entry) in &names {
            out.writer.push(&Record::Name { directory, name, entry });
        }
        self.reminders(&mut out, &edited, names.iter().map(|&(directory, ..)| directory), moment);
        changes.deleted.iter().for_each(|&number| out.writer.push(&Record::PackDeleted(number)));
        (out.writer.finish(), stamped)
    }

    /// Returns the version that it had, and whether that was a base.
    fn stamp_node(&mut self, id: Id, changes: &Changes, moment: Moment) -> Option<(Id, Version, bool)> {
        let inode = self.inodes.get_mut(&id)?;
        let (old, edits) = (inode.version, changes.edits.get(&id).map_or(&[][..], Vec::as_slice));
        let was_base = self.own_bases.get(&id) == Some(&old.layout);
        if inode.meta.links == 0 {
            inode.version = Version::NEW;
            self.own_bases.remove(&id);
            return (!old.dot.is_new()).then_some((id, old, was_base));
        }
        let is_edited = edits.iter().any(|edit| !edit.is_move);
        let (version, stamp) = (&mut inode.version, moment.stamp());
        if is_edited || old.dot.is_new() {
            version.dot = moment.dot(if is_edited { Dot::NEW } else { old.dot });
        }
        if old.dot.is_new() || !edits.is_empty() {
            version.layout = stamp;
        }
        if changes.nodes.contains(&id) {
            version.attributes = stamp;
        }
        if changes.access.contains(&id) {
            version.access = stamp;
        }
        if inode.version.layout != old.layout {
            // Edits that are still among the changes have been left out.
            let is_large = inode.extents().is_ok_and(|extents| extents.count() > FEW_EXTENTS);
            match is_large && !self.changes.edits.contains_key(&id) {
                true => self.own_bases.insert(id, stamp),
                false => self.own_bases.remove(&id),
            };
        }
        Some((id, old, was_base))
    }

    fn node_records(
        &self,
        out: &mut Output<'_>,
        id: Id,
        (old, was_base): (Version, bool),
        changes: &Changes,
    ) {
        let inode = &self.inodes[&id];
        let role = if inode.version.dot == old.dot { Role::Update } else { Role::Version };
        let layout = match (inode.version.layout != old.layout, self.own_bases.contains_key(&id)) {
            (false, _) if role == Role::Update => Layout::Absent,
            (_, true) if was_base => Layout::Changes(old.layout),
            (_, true) => Layout::Base,
            (_, false) => Layout::Whole,
        };
        match self.changes.edits.get(&id).filter(|_| layout != Layout::Absent) {
            Some(left_out) => out.node(id, role, layout, &inode.before(left_out)),
            None => out.node(id, role, layout, inode),
        }
        if let (Layout::Changes(_), Ok(extents)) = (layout, inode.extents()) {
            for range in merged(changes.edits.get(&id).map_or(&[], Vec::as_slice)) {
                out.writer.push(&Record::Hole(range.clone()));
                out.extents(extents, range);
            }
        }
    }

    /// Says where the edited files are, and the directories that lead to those and to the new names.
    fn reminders(
        &self,
        out: &mut Output<'_>,
        edited: &[Id],
        named_in: impl Iterator<Item = Id>,
        moment: Moment,
    ) {
        let files: HashSet<_> = edited.iter().copied().collect();
        let parents: BTreeSet<_> = edited.iter().map(|id| self.inodes[id].parent).collect();
        for &directory in &parents {
            let entries =
                self.get(directory).and_then(Inode::directory).into_iter().flat_map(|all| &all.entries);
            for (name, entry) in entries.filter(|(_, entry)| files.contains(&entry.id)) {
                out.writer.push(&Record::Place { directory, name, id: entry.id });
            }
        }
        let mut done = HashSet::default();
        for mut id in parents.into_iter().chain(named_in) {
            while id > PRIVATE
                && done.insert(id)
                && let Ok(inode) = self.get(id)
                && let Ok(directory) = inode.directory()
            {
                if inode.version.dot != moment.dot(inode.version.dot) {
                    out.node(id, Role::Reminder, Layout::Absent, inode);
                    out.writer.push(&Record::Place { directory: inode.parent, name: &directory.name, id });
                }
                id = inode.parent;
            }
        }
    }

    /// The whole tree. Nothing may have changed since a snapshot of [`Scope::All`].
    pub fn checkpoint(&mut self) -> Vec<u8> {
        // A reader of it has none of this writer's bases.
        self.forget_bases();
        let mut out = Output::new(&self.packs);
        let is_named = |pack: &Usage| pack.stage == Stage::Committed || pack.live > 0;
        self.packs.iter().filter(|(_, pack)| is_named(pack)).for_each(|(&number, _)| out.pack(number));
        let ids = sorted(self.inodes.iter().filter(|(_, inode)| inode.meta.links > 0).map(|(&id, _)| id));
        ids.iter().for_each(|&id| out.node(id, Role::Version, Layout::Whole, &self.inodes[&id]));
        for &directory in &ids {
            if let Body::Directory(parent) = &self.inodes[&directory].body {
                for (name, &entry) in &parent.entries {
                    out.writer.push(&Record::Name { directory, name, entry });
                }
            }
        }
        for (&(writer, id), base) in &self.bases {
            out.node(id, Role::Base(writer), Layout::Whole, base);
        }
        out.writer.finish()
    }
}

impl Snapshot {
    /// Whether a commit of it would tell anything.
    pub fn is_needed(&self) -> bool {
        !(self.records.is_empty() && self.released.is_empty())
    }
}

/// In order they compress better.
fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<_> = items.into_iter().collect();
    items.sort_unstable();
    items
}

fn merged(edits: &[Edit]) -> Vec<Range<u64>> {
    let mut ranges: Vec<Range<u64>> = Vec::new();
    for (start, end) in sorted(edits.iter().map(|edit| (edit.range.start, edit.range.end))) {
        match ranges.last_mut() {
            Some(last) if start <= last.end => last.end = last.end.max(end),
            _ => ranges.push(start..end),
        }
    }
    ranges
}
