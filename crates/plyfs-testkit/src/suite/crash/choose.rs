//! Chooses what a step works on.

use std::sync::Arc;

use plyfs_core::{Access, File, Kind, Node, Ply, Result};

use super::Run;
use super::promises::{Id, Place, ROOT};
use super::wounds::Effect;
use crate::suite::script::mix;

/// Each is a letter and how often it is repeated. Names over 96 bytes need side files.
const NAMES: [(&str, usize); 4] = [("a", 1), ("b", 1), ("c", 97), ("d", 255)];
const DIRECTORY_NAMES: [(&str, usize); 2] = [("x", 1), ("y", 200)];
const OPEN_MAX: usize = 3;

#[derive(Clone)]
pub(super) struct Open {
    pub id: Id,
    pub access: Access,
    pub file: Arc<dyn File>,
}

impl Run<'_> {
    pub(super) fn entries(&self, kinds: &[Kind]) -> Vec<(Place, Id)> {
        let fitting =
            self.promises.names().iter().filter(|(_, id)| kinds.contains(&self.promises.node(**id).kind));
        fitting.map(|(place, &id)| (place.clone(), id)).collect()
    }

    /// Leaving out a step that made another node does not change the choice.
    fn pick<T>(&self, items: impl IntoIterator<Item = T>, id: impl Fn(&T) -> Id) -> Option<T> {
        items.into_iter().min_by_key(|item| mix(self.cue.salt, id(item) as u64))
    }

    pub(super) fn entry(&mut self, kinds: &[Kind]) -> Option<(Place, Id)> {
        let mut entries = self.entries(kinds);
        if self.cue.salt & 1 << 20 != 0 {
            entries.reverse();
        }
        self.pick(entries, |entry| entry.1).inspect(|entry| self.effects.push(Effect::Used(entry.1)))
    }

    /// A place for such a node, which may be taken. Directories lie in the root.
    pub(super) fn place(&mut self, kind: Kind) -> Place {
        let (directory, (letter, len)) = if kind == Kind::Directory {
            (ROOT, self.cue.dice.one_of(DIRECTORY_NAMES))
        } else {
            let is_inner = self.cue.dice.percent(25);
            let inner = self.entry(&[Kind::Directory]).filter(|_| is_inner);
            (inner.map_or(ROOT, |(_, id)| id), self.cue.dice.one_of(NAMES))
        };
        (directory, letter.repeat(len).into())
    }

    pub(super) fn directory(&self, ply: &dyn Ply, id: Id) -> Result<Arc<dyn Node>> {
        match self.promises.names().iter().find(|(_, named)| **named == id) {
            Some((place, _)) => self.node(ply, place),
            None => Ok(ply.root()),
        }
    }

    pub(super) fn node(&self, ply: &dyn Ply, place: &Place) -> Result<Arc<dyn Node>> {
        Ok(self.directory(ply, place.0)?.lookup(&place.1)?.node)
    }

    /// Opens a file. One that a power cut has spoilt is emptied, which must mend it.
    pub(super) fn open_at(&mut self, ply: &dyn Ply, place: &Place, id: Id, access: Access) -> Result<Open> {
        let spoilt = self.promises.node(id).forfeit;
        self.effects.push(Effect::Used(id));
        let access = if spoilt { Access::Write } else { access };
        self.note(format!("open {id} for {access:?}"));
        let open = Open { id, access, file: self.node(ply, place)?.open(access)? };
        if spoilt {
            self.set_len(&open, 0)?;
        }
        Ok(self.hold(open))
    }

    pub(super) fn hold(&mut self, open: Open) -> Open {
        if self.open.len() == OPEN_MAX {
            self.close_at(0);
        }
        self.open.push(open.clone());
        open
    }

    pub(super) fn open_any(&mut self, ply: &dyn Ply) -> Result<Option<Open>> {
        let access = if self.cue.salt >> 24 & 3 == 0 { Access::Read } else { Access::Write };
        let entry = self.entry(&[Kind::File]).filter(|(_, id)| self.promises.node(*id).is_workable());
        entry.map(|(place, id)| self.open_at(ply, &place, id, access)).transpose()
    }

    /// An open file, if there is any file.
    pub(super) fn handle(&mut self, ply: &dyn Ply) -> Result<Option<Open>> {
        let Some(index) = self.any_open() else { return self.open_any(ply) };
        self.effects.push(Effect::Used(self.open[index].id));
        Ok(Some(self.open[index].clone()))
    }

    pub(super) fn any_open(&self) -> Option<usize> {
        self.pick(0..self.open.len(), |&index| 2 * self.open[index].id + self.open[index].access as usize)
    }

    /// A file that is open for writing, if one is at hand.
    pub(super) fn writer(&mut self, ply: &dyn Ply) -> Result<Option<Open>> {
        match self.handle(ply)? {
            Some(open) if open.access == Access::Read => self.open_any(ply),
            open => Ok(open),
        }
        .map(|open| open.filter(|open| open.access == Access::Write))
    }

    pub(super) fn len(&self, open: &Open) -> u64 {
        self.promises.node(open.id).present().len() as u64
    }

    /// A place in or beyond a file.
    pub(super) fn offset(&mut self, open: &Open) -> u64 {
        let len = self.len(open);
        if self.trial.large_files && self.cue.dice.percent(50) {
            // Around the end, and often so that the last block holds only a few bytes.
            let near = len.max(1 << 20) - 9000 + self.cue.dice.below(20_000);
            let edge = (near + 48) / 4064 * 4064 - 48;
            return if self.cue.dice.percent(50) { near } else { edge + self.cue.dice.below(20) };
        }
        match self.cue.dice.weighted(&[(1, "start"), (2, "end"), (5, "inside"), (4, "edge"), (2, "gap")]) {
            "start" => self.cue.dice.below(2) * self.cue.dice.below(4000),
            "end" => len.saturating_sub(self.cue.dice.below(3000)),
            "inside" => self.cue.dice.below(len + 1),
            "edge" => self.cue.dice.edge_after(0),
            _ => self.cue.dice.edge_after(len.min(30_000)),
        }
    }

    /// A length above zero for a range that starts at `offset`. In some seeds it may span a ply's batches.
    pub(super) fn span(&mut self, offset: u64) -> u64 {
        if self.trial.large_files && offset < 20_000 && self.cue.dice.percent(20) {
            return (1 << 20) + self.cue.dice.below(9000);
        }
        let long = u32::from(self.seed % 8 == 6);
        match self.cue.dice.weighted(&[
            (20, "short"),
            (15, "to an edge"),
            (15, "some blocks"),
            (long, "long"),
        ]) {
            "short" => 1 + self.cue.dice.below(2000),
            "to an edge" => self.cue.dice.edge_after(offset).saturating_sub(offset).max(1),
            "some blocks" => 1 + self.cue.dice.below(12_000),
            _ => 260_000 + self.cue.dice.below(40_000),
        }
    }
}
