//! Changes that are in the journal but not yet in the pieces. Reads see them on top of what the pieces hold.

use std::collections::BTreeMap;
use std::ops::Range;

use plyfs_core::{File, PAGE, Pages, Result};

use super::header::{self, Header};
use crate::copy::zero;
use crate::group::Code;

/// How many consecutive pages are applied in one write.
const RUN_MAX: usize = 64;

#[derive(Clone, Default)]
pub(super) struct Overlay {
    /// Older than any stripe that lies within them.
    holes: Vec<Range<u64>>,
    /// Every member's page, in the members' order.
    stripes: BTreeMap<u64, std::sync::Arc<[u8]>>,
    pub(super) header: Option<Header>,
}

impl Overlay {
    pub(super) fn is_empty(&self) -> bool {
        self.holes.is_empty() && self.stripes.is_empty() && self.header.is_none()
    }

    pub(super) fn add(&mut self, hole: Range<u64>, first: u64, shards: &[&[u8]], header: Option<Header>) {
        if !hole.is_empty() {
            self.stripes.retain(|stripe, _| !hole.contains(stripe));
            self.holes.push(hole);
        }
        let len = shards.iter().map(|shard| shard.len()).max().unwrap_or(0);
        for (stripe, at) in (first..).zip((0..len).step_by(PAGE)) {
            let pages: Vec<_> =
                shards.iter().map(|shard| shard.get(at..at + PAGE).unwrap_or(&[0; PAGE])).collect();
            self.stripes.insert(stripe, pages.concat().into());
        }
        self.header = header.or(self.header);
    }

    /// The part that concerns `stripes`. Take it before reading the pieces, which it may reach in between.
    pub(super) fn excerpt(&self, stripes: Range<u64>) -> Self {
        let pages = self.stripes.range(stripes).map(|(stripe, pages)| (*stripe, pages.clone()));
        Self { holes: self.holes.clone(), stripes: pages.collect(), header: None }
    }

    /// Lays it over what has been read, from stripe `first` on, of the member at `index`.
    pub(super) fn patch(&self, index: usize, first: u64, shard: &mut [u8]) {
        if self.is_empty() {
            return;
        }
        for (stripe, page) in (first..).zip(shard.chunks_mut(PAGE)) {
            match self.stripes.get(&stripe) {
                Some(pages) => page.copy_from_slice(&pages[index * PAGE..][..PAGE]),
                None if self.holes.iter().any(|hole| hole.contains(&stripe)) => page.fill(0),
                None => {}
            }
        }
    }

    /// Writes it to the piece of the member at `index`. The header goes last, since it vouches for the rest.
    pub(super) fn apply(&self, code: &dyn Code, index: usize, piece: &dyn File) -> Result<()> {
        for hole in &self.holes {
            zero(piece, header::offset(hole.start)..header::offset(hole.end))?;
        }
        let stripes: Vec<_> = self.stripes.iter().collect();
        for run in stripes.chunk_by(|a, b| a.0 + 1 == *b.0).flat_map(|run| run.chunks(RUN_MAX)) {
            let mut pages = Pages::new(run.len() * PAGE);
            pages
                .chunks_mut(PAGE)
                .zip(run)
                .for_each(|(page, (_, all))| page.copy_from_slice(&all[index * PAGE..][..PAGE]));
            piece.write_at(header::offset(*run[0].0), &pages)?;
        }
        self.header.map_or(Ok(()), |header| {
            let len = header::piece_len(code, header.len);
            if piece.len()? < len {
                piece.set_len(len)?;
            }
            piece.write_at(0, &header.to_bytes())
        })
    }
}
