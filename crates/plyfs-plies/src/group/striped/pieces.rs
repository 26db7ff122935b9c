//! Puts the pieces of one file back in agreement after a crash.

use std::ffi::OsStr;
use std::ops::Range;

use plyfs_core::{Access, Errno, Error, Found, NewNode, Node, PAGE, Rename, Result};

use super::PAGE_LEN;
use super::header::{self, Claim};
use super::reconcile::{Row, Walk};
use crate::faults::{is_full, is_unsupported};
use crate::group::chores::copy_attributes;
use crate::group::node::GroupNode;
use crate::group::overwrite::{Piece, WHOLE, overwrite};

impl Walk<'_> {
    /// Whether a piece may hold what was synced, and has no other name.
    pub(super) fn is_worth_keeping(&self, piece: &Found, claim: Option<Claim>) -> bool {
        let header = claim.and_then(|claim| claim.header);
        piece.attr.links == 1 && header.is_some_and(|header| !header.born_since(self.since))
    }

    /// `None` for a piece that its member cannot vouch for, as an encrypted one may not for the ends of a fresh file.
    pub(super) fn examine(&self, piece: &Found) -> Result<Option<Claim>> {
        let examine = || {
            let file = piece.node.open(Access::Read)?;
            let claim = header::examine(&*file)?;
            if claim.header.is_some_and(|header| header.born_since(self.since)) {
                file.read_at(claim.stored_len.saturating_sub(1), &mut [0])?;
            }
            Ok(Some(claim))
        };
        examine().or_else(|error: Error| if error.is_damage() { Ok(None) } else { Err(error) })
    }

    /// Applies what the journal holds for a piece, and returns what it claims afterwards.
    fn replay(&self, at: usize, piece: &Found) -> Result<Option<Claim>> {
        let claim = self.examine(piece)?;
        let Some(overlay) = claim.and_then(|claim| self.leftovers.changes.get(&claim.header?.id)) else {
            return Ok(claim);
        };
        match piece
            .node
            .open(Access::Write)
            .and_then(|file| overlay.apply(self.code, self.links[at].index, &*file))
        {
            Err(error) if error.is_damage() => Ok(None),
            applied => self.on(at, applied).and_then(|()| self.examine(piece)),
        }
    }

    /// Leaves only sound pieces of one file under the name. If it had gone from one file to another, returns a
    /// member that had the later, whose attributes are the ones to keep.
    pub(super) fn file(&self, row: &mut Row) -> Result<Option<usize>> {
        let replay = |(at, piece): (usize, &Option<Found>)| {
            piece.as_ref().map_or(Ok(None), |piece| self.replay(at, piece))
        };
        let claims = row.held.iter().enumerate().map(replay).collect::<Result<Vec<_>>>()?;
        let Some((Some(header), sound)) = header::elect(self.code, &claims) else {
            let born = |at: &usize| {
                claims[*at].and_then(|claim| claim.header).map_or(i64::MAX, |header| header.born)
            };
            let newest = (0..claims.len()).rev().filter(|&at| row.held[at].is_some()).max_by_key(born);
            return self.empty(row, &claims).map(|()| newest);
        };
        for at in (0..sound.len()).filter(|&at| !sound[at] && row.may_be_another(at)).collect::<Vec<_>>() {
            row.held[at] = None;
            self.on(at, row.parents[at].unlink(&row.name))?;
        }
        let node = row.node()?;
        let _open = node.striped(Access::Read)?;
        for (at, piece) in row.held.iter().enumerate().filter_map(|(at, piece)| Some((at, piece.as_ref()?))) {
            // Only a fresh file is written with no durable journal, which can leave its parity stale.
            let (index, fresh) = (self.links[at].index, header.born_since(self.since));
            let parity = index >= self.code.data() && self.code.has_parity();
            if !sound[at] {
                self.on(at, piece.node.open(Access::Write).and_then(|file| file.set_len(0)))?;
                self.fill(at, &node, &*piece.node)?;
            } else if (parity && fresh) || claims[at].is_some_and(|claim| claim.header != Some(header)) {
                self.write(
                    at,
                    &*node.striped_piece(index)?,
                    &*piece.node,
                    if parity && fresh { WHOLE } else { 0..PAGE_LEN },
                )?;
            }
        }
        Ok(sound.iter().position(|&sound| sound))
    }

    fn empty(&self, row: &mut Row, claims: &[Option<Claim>]) -> Result<()> {
        let others: Vec<_> = (0..claims.len()).map(|at| row.may_be_another(at)).collect();
        for (at, piece) in row
            .held
            .iter_mut()
            .enumerate()
            .filter(|(at, _)| claims[*at].is_none_or(|claim| claim.stored_len > 0))
        {
            let Some(piece) = piece else { continue };
            let old = piece.clone();
            let mut renew = |how| {
                let (aside, name) = self.shared.aside(&self.links[at])?;
                let new = aside.create(name.as_ref(), &NewNode::like(&old.attr, OsStr::new("")))?.node;
                if how == Rename::Exchange {
                    copy_attributes(&*old.node, &old.attr, &*new)?;
                }
                aside.rename(name.as_ref(), &*row.parents[at], &row.name, how).map(|()| piece.node = new)
            };
            let cut = || old.node.open(Access::Write)?.set_len(0);
            let cannot = |error: &Error| is_full(error) || is_unsupported(error) || error.is(Errno::INVAL);
            let emptied = if others[at] {
                renew(Rename::Replace)
            } else if self.is_worth_keeping(&old, claims[at]) {
                renew(Rename::Exchange).or_else(|error| if cannot(&error) { cut() } else { Err(error) })
            } else {
                cut()
            };
            self.on(at, emptied)?;
        }
        Ok(())
    }

    /// Fills an empty piece. The header comes last, when the rest is durable: another crash must not find it sound.
    pub(super) fn fill(&self, at: usize, node: &GroupNode, piece: &dyn Node) -> Result<()> {
        let expected = node.striped_piece(self.links[at].index)?;
        self.write(at, &HeaderLater(&*expected), piece, WHOLE)?;
        self.on(at, piece.open(Access::Write).and_then(|file| file.sync(false)))?;
        self.write(at, &*expected, piece, 0..PAGE_LEN)
    }

    /// An encrypted member may have lost blocks of a fresh file. That costs the file, not the recovery.
    fn write(&self, at: usize, expected: &dyn Piece, piece: &dyn Node, range: Range<u64>) -> Result<()> {
        let written =
            piece.open(Access::Write).and_then(|file| Ok(overwrite(expected, &*file, &[range], |_| Ok(()))?));
        self.on(at, written.or_else(|error| if error.is_damage() { Ok(()) } else { Err(error) }))
    }
}

impl Row {
    /// Whether a piece may be of a file that lives on under another name, and has lost this one on the other members.
    fn may_be_another(&self, at: usize) -> bool {
        let linked = |piece: &Found| piece.attr.links > 1;
        self.held[at].as_ref().is_some_and(linked) && !self.held.iter().flatten().all(linked)
    }
}

/// A piece with zeros for its header.
struct HeaderLater<'a>(&'a dyn Piece);

impl Piece for HeaderLater<'_> {
    fn len(&self) -> Result<u64> {
        self.0.len()
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.0.read(offset, bytes)?;
        bytes.iter_mut().take(if offset == 0 { PAGE } else { 0 }).for_each(|byte| *byte = 0);
        Ok(())
    }

    fn next_data(&self, offset: u64) -> Result<Option<u64>> {
        self.0.next_data(offset)
    }
}
