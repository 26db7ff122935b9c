//! What the journals hold after a crash.

use std::sync::Arc;

use foldhash::HashMap;
use plyfs_core::{Access, PAGE, Result, tree};

use super::entry::Entry;
use super::header::{self, Claim};
use super::journal::{ENTRY_MAX, LIMIT, MAGIC, journal_name};
use super::overlay::Overlay;
use crate::frame::{Reader, refuse_newer};
use crate::group::Code;
use crate::group::slot::Link;

/// The journal of one member, up to the first page that fails: an encrypted member may have lost an unsynced one.
pub(super) fn read(link: &Link, level: u8) -> Result<Vec<u8>> {
    let find =
        || link.ply.private(Access::Read)?.lookup(journal_name(level).as_ref())?.node.open(Access::Read);
    let Some(file) = tree::optional(find())? else { return Ok(Vec::new()) };
    let mut stored = vec![0; file.len()?.min(LIMIT + ENTRY_MAX) as usize];
    let read = |(index, page): (usize, &mut [u8])| file.read_at((index * PAGE) as u64, page);
    match stored.chunks_mut(PAGE).enumerate().map(read).find_map(Result::err) {
        Some(error) if !error.is_damage() => Err(error),
        _ => refuse_newer(MAGIC, &stored, "a store's journal").map(|()| stored),
    }
}

/// The entries that all of `journals` have, each as every one of them has it.
pub(super) fn agreed(journals: &[Vec<u8>]) -> Vec<Vec<Entry<'_>>> {
    fn start(stored: &[u8]) -> Option<(u64, &[u8])> {
        Some((Reader::open(MAGIC, stored)?.0.number()?, stored.get(PAGE..)?))
    }
    let mut agreed = Vec::new();
    let mut rests: Option<Vec<_>> = journals.iter().map(|stored| start(stored)).collect();
    while let Some(next) = rests.and_then(|rests| {
        rests.iter().map(|&(tag, rest)| Entry::parse(rest, tag)).collect::<Option<Vec<_>>>()
    }) {
        if next.is_empty() || next.iter().any(|(_, tag, _)| *tag != next[0].1) {
            break;
        }
        rests = Some(next.iter().map(|&(_, tag, rest)| (tag, rest)).collect());
        agreed.push(next.into_iter().map(|(entry, ..)| entry).collect());
    }
    agreed
}

/// The changes to apply, by the id of the file, and the serials of the pieces that they are for.
#[derive(Default)]
pub(super) struct Leftovers {
    pub(super) changes: HashMap<u64, Overlay>,
    pub(super) serials: foldhash::HashSet<u64>,
}

impl Leftovers {
    pub(super) fn new(agreed: &[Vec<Entry<'_>>], links: &[Arc<Link>], width: usize) -> Self {
        let mut all = Self::default();
        for versions in agreed {
            let Some(Entry::Change { id, hole, first, header, .. }) = versions.first() else { continue };
            let mut shards = vec![&[][..]; width];
            for (link, entry) in links.iter().zip(versions) {
                if let Entry::Change { pages, serial, .. } = entry {
                    shards[link.index] = pages;
                    all.serials.insert(*serial);
                }
            }
            all.changes.entry(*id).or_default().add(hole.clone(), *first, &shards, *header);
        }
        all
    }

    /// The changes to the file whose pieces make these claims. Mends the claims as applying them would.
    pub(super) fn foresee(&self, code: &dyn Code, claims: &mut [Option<Claim>]) -> Overlay {
        let mut ids = claims.iter().flatten().filter_map(|claim| claim.header).map(|header| header.id);
        let Some((&id, overlay)) = ids.find_map(|id| self.changes.get_key_value(&id)) else {
            return Overlay::default();
        };
        for claim in
            claims.iter_mut().flatten().filter(|claim| claim.header.is_some_and(|header| header.id == id))
        {
            if let Some(header) = overlay.header {
                *claim = Claim {
                    header: Some(header),
                    stored_len: claim.stored_len.max(header::piece_len(code, header.len)),
                };
            }
        }
        overlay.clone()
    }
}
