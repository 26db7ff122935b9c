//! Moves a file that there may be no room for twice.
//!
//! Each piece is copied, made durable and read back. Then the ledger records that it has arrived, and only then is it
//! punched out of the old file. So after a kill the new file counts up to the record, and the old one from there on.

use plyfs_core::{Access, Errno, Error, Ply, Result, Seek};

use super::Mover;
use super::batch::{Copy, Unit, verify};
use super::ledger::Stamp;

impl Mover<'_> {
    /// How much of it earlier runs have moved, if any, and what it was like before.
    pub(super) fn arrived(&self, unit: &Unit) -> Result<Option<(u64, Stamp)>> {
        let records =
            unit.names.iter().map(|name| self.ledger.arrived(&name.path)).collect::<Result<Vec<_>>>()?;
        Ok(records.into_iter().flatten().max_by_key(|(len, _)| *len))
    }

    pub(super) fn move_in_pieces(
        &self,
        unit: &Unit,
        arrived: Option<(u64, Stamp)>,
        piece: u64,
    ) -> Result<Copy> {
        let old = unit.source.node.open(Access::Read)?;
        let (mut at, stamp) = arrived.unwrap_or((0, Stamp::of(&unit.source.attr)));
        let (found, new) = match unit.earlier_copy()? {
            _ if at == 0 => unit.create()?,
            Some(found) => (found.clone(), found.node.open(Access::Write)?),
            None => return Err(Error::new(Errno::IO, "the part of it that has been moved is gone")),
        };
        if new.len()? < at {
            return Err(Error::new(Errno::IO, "the part of it that has been moved is cut short"));
        }
        new.set_len(at)?;
        self.observer.advanced(0, at);
        let (len, mut copy) = (old.len()?, Copy { found, unverified: Vec::new() });
        while at < len {
            let end =
                old.seek(at, Seek::Data)?.map_or(len, |data| data.max(at).saturating_add(piece).min(len));
            copy.unverified = self.copy_part(unit, [&*old, &*new], at..end)?;
            new.sync(false)?;
            self.confirm()?;
            verify(unit, &copy)?;
            unit.names.iter().try_for_each(|name| self.ledger.save_arrived(&name.path, end, stamp))?;
            self.confirm()?;
            // A name outside the store may be a backup's.
            if end < len && unit.has_all_names() {
                // Not every store can, and then the move only needs more room.
                let _ = unit.source.node.open(Access::Write).and_then(|old| old.punch_hole(at, end - at));
                self.source.ply.settle()?;
            }
            at = end;
        }
        Ok(Copy { unverified: Vec::new(), ..copy })
    }
}
