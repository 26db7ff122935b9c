//! Turns the changes since the last commit, or the whole tree, into records.
//!
//! Records state what is there now, not what was done. A node without a name is left out, as if it were closed.

use std::ops::Range;

use foldhash::HashSet;

use super::content::Edit;
use super::inode::Meta;
use super::records::{Record, Writer};
use super::{Changes, Id, Inode, Stage, Tree, Usage, bound};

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
    /// `None` if nothing has changed.
    pub records: Option<Vec<u8>>,
    /// The packs that it is the first to name.
    pub fresh: Vec<u64>,
    /// The stored packs that nothing needs once it is stored.
    released: Vec<u64>,
    changes: Changes,
}

impl Tree {
    pub fn snapshot(&mut self, scope: Scope) -> Snapshot {
        let edited = self.changes.edits.keys().copied();
        let left: Vec<_> = edited.filter(|&id| scope != Scope::All && self.is_unsent(id)).collect();
        let mut changes = std::mem::take(&mut self.changes);
        for &id in &left {
            self.changes.edits.extend(changes.edits.remove_entry(&id));
            self.changes.named.extend(changes.named.take(&id));
            let extents = self.get(id).map_or(0, Inode::extents_bound);
            self.changes.bound += bound::NODE + extents + self.changes.edits[&id].len() * bound::EDIT;
        }
        // The store keeps the old content of those files, which undoing would also bring back.
        let displaced = self.changes.edits.values().flatten().flat_map(|edit| &edit.displaced);
        let held: HashSet<_> = displaced.map(|(_, extent)| extent.pack).collect();

        let (mut fresh, mut released) = (Vec::new(), Vec::new());
        for (&number, pack) in &self.packs {
            match (pack.stage, pack.live > 0 || held.contains(&number)) {
                (Stage::Unsent, true) if scope == Scope::All => fresh.push(number),
                (Stage::Sent, true) => fresh.push(number),
                (Stage::Sent | Stage::Committed, false) => released.push(number),
                _ => {}
            }
        }
        changes.nodes.extend(changes.edits.keys());
        let is_empty = changes.nodes.is_empty() && fresh.is_empty() && released.is_empty();
        let mut snapshot = Snapshot { records: None, fresh, released, changes };
        snapshot.records = (!is_empty).then(|| self.differences(&snapshot));
        snapshot
    }

    /// Returns the packs to delete.
    pub fn confirm(&mut self, snapshot: &Snapshot) -> Vec<(u64, Usage)> {
        for &number in &snapshot.fresh {
            self.packs.entry(number).and_modify(|pack| pack.stage = Stage::Committed);
        }
        snapshot.released.iter().filter_map(|number| self.packs.remove_entry(number)).collect()
    }

    pub fn put_back(&mut self, snapshot: Snapshot) {
        let Changes { nodes, entries, xattrs, edits, named, replacing, replacing_len, bound } =
            snapshot.changes;
        self.changes.replacing_len += replacing_len;
        self.changes.bound += bound;
        self.changes.nodes.extend(nodes);
        self.changes.entries.extend(entries);
        self.changes.xattrs.extend(xattrs);
        self.changes.named.extend(named);
        self.changes.replacing.extend(replacing);
        for (id, older) in edits.into_iter().filter(|(id, _)| self.inodes.contains_key(id)) {
            self.changes.edits.entry(id).or_default().splice(..0, older);
        }
    }

    fn named(&self, id: Id) -> Option<&Inode> {
        self.get(id).ok().filter(|inode| inode.meta.links > 0)
    }

    fn differences(&self, Snapshot { fresh, released, changes, .. }: &Snapshot) -> Vec<u8> {
        let mut out = Writer::default();
        out.push(&Record::Counters { last_node: self.last, next_pack: self.next_pack });
        fresh.iter().for_each(|&number| out.push(&pack_record(number, &self.packs[&number])));
        for id in sorted(changes.nodes.iter().copied()) {
            let Some(inode) = self.named(id) else {
                out.push(&Record::NodeGone(id));
                continue;
            };
            // Edits that are still among the changes have been left out.
            let size = match self.changes.edits.get(&id).and_then(|edits| edits.first()) {
                Some(_) if self.changes.named.contains(&id) => 0,
                Some(first) => first.size_before,
                None => inode.meta.size,
            };
            out.push(&Record::Node { id, meta: Meta { size, ..inode.meta }, target: inode.target() });
            if changes.named.contains(&id) {
                content(&mut out, id, inode, 0..u64::MAX);
            } else {
                for range in merged(changes.edits.get(&id).map_or(&[], Vec::as_slice)) {
                    out.push(&Record::Hole { id, range: range.clone() });
                    content(&mut out, id, inode, range);
                }
            }
        }
        for &(directory, ref name) in sorted(&changes.entries) {
            if let Some(Ok(parent)) = self.named(directory).map(Inode::directory) {
                out.push(&Record::Entry { directory, name, id: parent.entries.get(name).copied() });
            }
        }
        for &(id, ref name) in &changes.xattrs {
            if let Some(inode) = self.named(id) {
                out.push(&Record::Xattr { id, name, value: inode.xattrs.get(name).map(|value| &**value) });
            }
        }
        released.iter().for_each(|&number| out.push(&Record::PackGone(number)));
        out.finish()
    }

    /// The whole tree, as a snapshot of [`Scope::All`] would leave it in the store.
    pub fn checkpoint(&self) -> Vec<u8> {
        let mut out = Writer::default();
        out.push(&Record::Counters { last_node: self.last, next_pack: self.next_pack });
        for (&number, pack) in self.packs.iter().filter(|(_, pack)| pack.live > 0) {
            out.push(&pack_record(number, pack));
        }
        let ids = sorted(self.inodes.keys().copied());
        let inodes = || ids.iter().filter_map(|&id| Some((id, self.named(id)?)));
        for (id, inode) in inodes() {
            out.push(&Record::Node { id, meta: inode.meta, target: inode.target() });
            content(&mut out, id, inode, 0..u64::MAX);
            for (name, value) in &inode.xattrs {
                out.push(&Record::Xattr { id, name, value: Some(value) });
            }
        }
        for (directory, parent) in inodes().filter_map(|(id, inode)| Some((id, inode.directory().ok()?))) {
            for (name, &id) in &parent.entries {
                out.push(&Record::Entry { directory, name, id: Some(id) });
            }
        }
        out.finish()
    }
}

fn pack_record(number: u64, &Usage { id, used, logical, .. }: &Usage) -> Record<'static> {
    Record::Pack { number, id, used, logical }
}

fn content(out: &mut Writer, id: Id, inode: &Inode, range: Range<u64>) {
    for (offset, extent) in inode.extents().into_iter().flat_map(|extents| extents.slice(range.clone())) {
        out.push(&Record::Extent { id, offset, extent });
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
