//! What the user does between crashes.
//!
//! There are few names and short files, so that one step often meets what another has left unsynced. Each
//! change is noted before it is tried, and each sync only after it has succeeded in a living process.

use std::ops::Range;

use plyfs_core::{Access, File, Kind, Ply, Result};

use super::Run;
use super::choose::Open;
use super::plot::is_narrow;
use super::wounds::Effect;
use crate::suite::script::broken;

type Step<'a> = fn(&mut Run<'a>, &dyn Ply) -> Result<()>;

impl<'a> Run<'a> {
    pub(super) fn work(&mut self, ply: &dyn Ply) -> Result<()> {
        let wide = u32::from(!is_narrow(self.seed));
        if self.promises.names().is_empty() {
            return self.create_file(ply);
        }
        let steps: [(u32, Step<'a>); 18] = [
            (28, Self::write),
            (13, Self::resize),
            (8, Self::punch),
            (14, Self::sync),
            (14, Self::close),
            (3, |run, ply| run.open_any(ply).map(drop)),
            (3, Self::read),
            (5, Self::stat),
            (8, Self::visit),
            (3 * wide, Self::create_file),
            (wide, Self::create_other),
            (2 * wide, Self::replace),
            (3 * wide, Self::rename),
            (wide, Self::link),
            (4 * wide, Self::remove),
            (2 * wide, Self::sync_entries),
            (1, Self::touch),
            (1, |run, ply| {
                run.note("settle");
                run.settle(ply)
            }),
        ];
        self.cue.dice.weighted(&steps)(self, ply)
    }

    pub(super) fn settle(&mut self, ply: &dyn Ply) -> Result<()> {
        ply.settle()?;
        if !self.machine.is_dead() {
            self.promises.all_synced();
            self.effects.push(Effect::Settled);
        }
        Ok(())
    }

    pub(super) fn append_to_all(&mut self, ply: &dyn Ply) -> Result<()> {
        for (place, id) in self.entries(&[Kind::File]) {
            if self.promises.node(id).is_workable() {
                let open = self.open_at(ply, &place, id, Access::Write)?;
                self.write_at(&open, self.len(&open), 5000)?;
            }
        }
        self.open.clear();
        Ok(())
    }

    fn write(&mut self, ply: &dyn Ply) -> Result<()> {
        let Some(open) = self.writer(ply)? else { return Ok(()) };
        let offset = if self.cue.dice.percent(40) { self.len(&open) } else { self.offset(&open) };
        let len = self.span(offset);
        self.write_at(&open, offset, len)
    }

    pub(super) fn write_at(&mut self, open: &Open, offset: u64, len: u64) -> Result<()> {
        let (data, end) = (self.cue.dice.bytes(len as usize), (offset + len) as usize);
        self.note(format!("write {offset}..{end} of {}", open.id));
        let change = |bytes: &mut Vec<u8>| {
            bytes.resize(bytes.len().max(end), 0);
            bytes[offset as usize..end].copy_from_slice(&data);
        };
        self.effects.push(Effect::Stored);
        self.promises.node_mut(open.id).is_dense &= offset <= self.len(open);
        self.change(open, offset.min(self.len(open))..offset + len, change, |file| {
            file.write_at(offset, &data)
        })
    }

    fn resize(&mut self, ply: &dyn Ply) -> Result<()> {
        let Some(open) = self.writer(ply)? else { return Ok(()) };
        let len = if self.cue.dice.percent(12) { 0 } else { self.offset(&open) };
        self.set_len(&open, len)
    }

    pub(super) fn set_len(&mut self, open: &Open, len: u64) -> Result<()> {
        self.note(format!("set the length of {} to {len}", open.id));
        let old = self.len(open);
        self.promises.node_mut(open.id).is_dense &= len <= old;
        self.change(
            open,
            len.min(old).saturating_sub(1)..len.max(old),
            |bytes| bytes.resize(len as usize, 0),
            |file| file.set_len(len),
        )
    }

    fn punch(&mut self, ply: &dyn Ply) -> Result<()> {
        let Some(open) = self.writer(ply)? else { return Ok(()) };
        let start = self.offset(&open);
        let len = self.span(start) + self.cue.dice.one_of([0, 8128]);
        self.note(format!("punch {start}..{} of {}", start + len, open.id));
        self.promises.node_mut(open.id).is_dense = false;
        let zero = |bytes: &mut Vec<u8>| {
            let [start, end] = [start, start + len].map(|at| bytes.len().min(at as usize));
            bytes[start..end].fill(0);
        };
        self.change(&open, start..start + len, zero, |file| file.punch_hole(start, len))
    }

    fn change(
        &mut self,
        open: &Open,
        bytes: Range<u64>,
        expected: impl Fn(&mut Vec<u8>),
        call: impl FnOnce(&dyn File) -> Result<()>,
    ) -> Result<()> {
        self.effects.push(Effect::Changed(open.id, bytes));
        let node = self.promises.node_mut(open.id);
        node.change(self.wounds.shown(open.id), expected);
        call(&*open.file)?;
        if !self.machine.is_dead() {
            (node.in_doubt, node.forfeit) = (false, false);
        }
        Ok(())
    }

    fn sync(&mut self, ply: &dyn Ply) -> Result<()> {
        self.handle(ply)?.map_or(Ok(()), |open| self.sync_file(&open))
    }

    pub(super) fn sync_file(&mut self, open: &Open) -> Result<()> {
        self.note(format!("sync {}", open.id));
        open.file.sync(self.cue.dice.percent(50))?;
        if !self.machine.is_dead() {
            self.promises.file_synced(open.id);
        }
        Ok(())
    }

    fn read(&mut self, ply: &dyn Ply) -> Result<()> {
        let Some(open) = self.handle(ply)? else { return Ok(()) };
        self.note(format!("read {}", open.id));
        let expected = self.promises.node(open.id).present();
        let mut bytes = vec![0xa5; expected.len() + 1];
        let len = open.file.read_at(0, &mut bytes)?;
        // Whether a short copy may show is for the survey to judge.
        if !self.machine.is_dead() && bytes[..len] != *expected && self.wounds.shown(open.id).is_none() {
            broken("a file reads wrongly", format!("node {}", open.id));
        }
        Ok(())
    }

    /// A ply may bring what it has stored up to date when it is asked for a file's attributes.
    fn stat(&mut self, ply: &dyn Ply) -> Result<()> {
        let Some((place, id)) = self.entry(&[Kind::File]) else { return Ok(()) };
        self.note(format!("stat {id}"));
        let size = self.node(ply, &place)?.attr()?.size;
        let is_open = self.open.iter().any(|open| open.id == id && open.access == Access::Write);
        let node = self.promises.node(id);
        let is_right = size == node.present().len() as u64;
        if is_open && !is_right && !node.in_doubt && !self.wounds.has(id) && !self.machine.is_dead() {
            broken("an open file has a wrong size", format!("node {id} has {size}"));
        }
        Ok(())
    }

    /// Opens a file, perhaps appends to it, and closes it: what a shell's `>>` does.
    fn visit(&mut self, ply: &dyn Ply) -> Result<()> {
        let Some(open) = self.open_any(ply)? else { return Ok(()) };
        if open.access == Access::Write && self.cue.dice.percent(60) {
            let len = self.span(self.len(&open));
            self.write_at(&open, self.len(&open), len)?;
        }
        self.close_at(self.open.len() - 1);
        Ok(())
    }

    fn close(&mut self, _: &dyn Ply) -> Result<()> {
        if let Some(index) = self.any_open() {
            self.close_at(index);
        }
        Ok(())
    }

    pub(super) fn close_at(&mut self, index: usize) {
        let open = self.open.remove(index);
        self.note(format!("close {} for {:?}", open.id, open.access));
    }
}
