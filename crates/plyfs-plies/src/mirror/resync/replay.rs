//! Turns records into marks, and repeats renames and links on the member as it comes to them.
//!
//! A move must not be made twice. So the member's state names the last of a batch before the first is made, and
//! again once all are durable. A batch that was cut short leaves both ends of each of its moves in doubt.

use std::collections::BTreeMap;
use std::sync::Arc;

use plyfs_core::{Kind, Node, Rename, Result};

use super::Resync;
use super::marks::{Marks, Role};
use super::script::move_id;
use super::target::name_of;
use crate::mirror::changelog::{Change, How, Move, Path, Record, Scope};
use crate::mirror::members::Resyncing;

/// What a batch has done so far.
#[derive(Default)]
struct Batch {
    is_begun: bool,
    /// By their addresses.
    directories: BTreeMap<usize, Arc<dyn Node>>,
}

impl Resync<'_> {
    /// `earlier` says which of the moves an earlier resync has made.
    pub(super) fn replay(&mut self, steps: Vec<(Role, Record)>, earlier: Resyncing) -> Result<()> {
        let position = |id: Option<u64>| {
            steps.iter().position(|(role, record)| id.is_some() && move_id(*role, record) == id)
        };
        let [done, begun] =
            [earlier.moves_done, earlier.moves_begun].map(|id| position(id).map_or(0, |index| index + 1));
        let (last, mut batch) =
            (steps.iter().rev().find_map(|(role, record)| move_id(*role, record)), Batch::default());
        for (index, (role, Record { path, change })) in steps.into_iter().enumerate() {
            self.go_on()?;
            if matches!(change, Change::Move(_) | Change::Remove | Change::Doubt(_)) {
                self.source.reset();
            }
            let Change::Move(moved) = change else {
                self.marks.note(&path, &change, role);
                continue;
            };
            if !moved.is_sure || (done..begun).contains(&index) {
                doubt_move(&mut self.marks, &path, &moved);
                continue;
            }
            let mut repeat = |this: &mut Self, (from, to): (&Path, &Path), how: How| {
                if follow_new_file(&mut this.marks, (from, to), how, moved.is_directory) {
                    return Ok(());
                }
                if index >= done {
                    this.begin(&mut batch, last, done < begun)?;
                    this.repeat(&mut batch, (from, to), how)?;
                }
                follow(&mut this.marks, (from, to), how);
                Ok::<_, plyfs_core::Error>(())
            };
            match (role, moved.how) {
                (Role::Undone, How::Link) => {
                    self.marks.pass_on(&moved.to, &path);
                    self.marks.note(&moved.to, &Change::Create(moved.id), role);
                }
                (Role::Undone, How::Replace) => {
                    repeat(self, (&moved.to, &path), How::Rename)?;
                    self.marks.note(&moved.to, &Change::Remove, role);
                }
                (Role::Undone, how) => repeat(self, (&moved.to, &path), how)?,
                (_, how) => repeat(self, (&path, &moved.to), how)?,
            }
        }
        if batch.is_begun {
            batch.directories.values().try_for_each(|directory| directory.sync_entries())?;
            let is_clear = !self.has_doubtful_moves;
            self.target.note(|resyncing| {
                resyncing.moves_done = if is_clear { last } else { resyncing.moves_done }
            })?;
        }
        self.has_doubtful_moves |= done < begun;
        Ok(())
    }

    fn begin(&mut self, batch: &mut Batch, last: Option<u64>, has_doubtful_moves: bool) -> Result<()> {
        // Those stay in doubt if this resync is cut short too, and so must all that follow them.
        self.has_doubtful_moves |= has_doubtful_moves;
        if !std::mem::replace(&mut batch.is_begun, true) {
            // The next resync has to find that move in the log.
            self.shared.log.sync()?;
            self.target.note(|resyncing| resyncing.moves_begun = last)?;
        }
        Ok(())
    }

    /// Makes a move on the member, as far as that has what is moved.
    fn repeat(&mut self, batch: &mut Batch, (from, to): (&Path, &Path), how: How) -> Result<()> {
        let (moving, held) = (self.target.find(from)?, self.target.find(to)?);
        let (moving, (from, to), rename) = match (moving, held) {
            (Some(moving), Some(_)) if how == How::Exchange => (moving, (from, to), Rename::Exchange),
            (None, Some(held)) if how == How::Exchange => (held, (to, from), Rename::NoReplace),
            (moving, held) => {
                if let Some(held) = held {
                    let mut mark = self.marks.effective(to);
                    mark.is_expendable |= how == How::Replace && !mark.is_created && mark.doubt.is_none();
                    self.target.discard(to, &held, &mark, &mut self.marks)?;
                    batch.directories.insert(Arc::as_ptr(&held.parent).addr(), held.parent);
                }
                let Some(moving) = moving else { return Ok(()) };
                (moving, (from, to), Rename::NoReplace)
            }
        };
        if how == How::Link && moving.found.attr.kind == Kind::Directory {
            return Ok(());
        }
        let directory = self.target.make_directory(&to.parent().unwrap_or_default(), &mut self.marks)?;
        self.target.cursor.reset();
        match how {
            How::Link => directory.link(name_of(to), &*moving.found.node).map(drop),
            _ => moving.parent.rename(name_of(from), &*directory, name_of(to), rename),
        }?;
        batch.directories.extend([moving.parent, directory].map(|node| (Arc::as_ptr(&node).addr(), node)));
        Ok(())
    }

    /// Renames what only the member has, at one end of a doubtful move, to the other end if only the others have that.
    /// Both ends are compared all the same, so a wrong guess costs only time.
    pub(super) fn guess_moves(&mut self) -> Result<()> {
        let mut pairs: BTreeMap<u64, Vec<Path>> = BTreeMap::new();
        self.marks.iter().for_each(|(path, mark)| {
            mark.pair.into_iter().for_each(|pair| pairs.entry(pair).or_default().push(path.clone()))
        });
        for paths in pairs.values() {
            let (mut spare, mut wanted) = (None, None);
            for path in paths {
                match (self.find_source(path)?, self.target.find(path)?) {
                    (None, Some(held)) => spare = Some((path, held)),
                    (Some((_, attr)), None) => wanted = Some((path, attr.kind)),
                    _ => {}
                }
            }
            let Some(((from, held), (to, kind))) = spare.zip(wanted) else { continue };
            if held.found.attr.kind == kind && !to.is_within(from) {
                self.target.disturb()?;
                let directory =
                    self.target.make_directory(&to.parent().unwrap_or_default(), &mut self.marks)?;
                self.target.cursor.reset();
                held.parent.rename(name_of(from), &*directory, name_of(to), Rename::NoReplace)?;
            }
        }
        Ok(())
    }
}

/// Notes a move that either side may have made or not.
pub fn doubt_move(marks: &mut Marks, from: &Path, moved: &Move) {
    let pair = marks.get(from).and_then(|mark| mark.pair).unwrap_or(moved.id);
    for end in [from, &moved.to] {
        marks.doubt(end, if moved.is_directory { Scope::Tree } else { Scope::Entry }, true);
        marks.at(end).pair = Some(pair);
    }
    marks.copy_writes(from, &moved.to);
    if moved.how == How::Exchange {
        marks.copy_writes(&moved.to, from);
    }
}

/// Notes a move that the member has made.
pub fn follow(marks: &mut Marks, (from, to): (&Path, &Path), how: How) {
    if how != How::Exchange {
        marks.take_within(to);
    }
    if how == How::Link {
        marks.pass_on(from, to);
        return marks.add_parent(to);
    }
    marks.rename(from, to, how == How::Exchange);
}

/// Notes the move of a file that the member has yet to get, if it is one. What it replaces stays until then.
fn follow_new_file(marks: &mut Marks, (from, to): (&Path, &Path), how: How, is_directory: bool) -> bool {
    let moving = marks.effective(from);
    if is_directory || how == How::Exchange || !moving.is_created || moving.doubt.is_some() {
        return false;
    }
    if how != How::Link {
        marks.remove(from);
    }
    if how == How::Replace {
        marks.remove(to);
    }
    let mark = marks.at(to);
    mark.inherit(&moving);
    (mark.is_created, mark.is_fresh) = (true, moving.is_fresh);
    marks.add_parent(to);
    true
}
