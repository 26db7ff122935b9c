//! What the members' journals hold after a crash. An entry counts only if every current member has it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use plyfs_core::{Access, PAGE, Rename, Result, tree};

use super::Top;
use super::link::Link;
use super::piece::{Header, LEN_MAX};
use super::rename::{self, Move};
use crate::copy::PAGE_LEN;
use crate::frame::{Magic, Reader, refuse_newer};

const START: Magic = *b"pgj1";
const ENTRY: Magic = *b"pge1";
/// A journal was started afresh at 8 MiB, and no entry was longer than 4.
const JOURNAL_MAX: u64 = 12 << 20;

pub(super) fn file_name(level: u8) -> String {
    format!("journal-{level}")
}

enum Entry<'a> {
    /// A change to the file with this id: a hole, then pages, then a header.
    Change { id: u64, hole: Range<u64>, first: u64, pages: &'a [u8], header: Option<Header> },
    /// A rename that was about to be made.
    Rename(Move<'a>),
    /// That rename is over.
    Done,
}

/// The changes to one piece that may not have reached it.
#[derive(Clone, Default)]
pub(super) struct Changes {
    /// Older than any page that lies within them.
    holes: Vec<Range<u64>>,
    /// By stripe.
    pages: BTreeMap<u64, Box<[u8]>>,
    pub(super) header: Option<Header>,
}

impl Changes {
    /// Lays them over what has been read of the piece, from stripe `first` on.
    pub(super) fn patch(&self, first: u64, shard: &mut [u8]) {
        for (stripe, page) in (first..).zip(shard.chunks_mut(PAGE)) {
            match self.pages.get(&stripe) {
                Some(newer) => page.copy_from_slice(newer),
                None if self.holes.iter().any(|hole| hole.contains(&stripe)) => page.fill(0),
                None => {}
            }
        }
    }

    /// The first stripe from `from` on that they give a page.
    pub(super) fn next_page(&self, from: u64) -> Option<u64> {
        self.pages.range(from..).next().map(|(stripe, _)| *stripe)
    }
}

/// Has each of the current members show what its journal would make of it.
pub(super) fn replay(mut links: Vec<&mut Link>, level: u8) -> Result<()> {
    let stored = links.iter().map(|link| read(link, level)).collect::<Result<Vec<_>>>()?;
    let journals: Vec<_> = stored.iter().map(|stored| entries(stored)).collect();
    let tag = |journal: &[(u64, Entry<'_>)], at: usize| journal.get(at).map(|(tag, _)| *tag);
    let is_agreed = |&at: &usize| journals.iter().all(|own| tag(own, at) == tag(&journals[0], at));
    let agreed = (0..journals.first().map_or(0, Vec::len)).take_while(is_agreed).count();
    for (link, journal) in links.iter_mut().zip(&journals) {
        for (_, entry) in &journal[..agreed] {
            let Entry::Change { id, hole, first, pages, header } = entry else { continue };
            let changes = Arc::make_mut(link.changes.entry(*id).or_default());
            if !hole.is_empty() {
                changes.pages.retain(|stripe, _| !hole.contains(stripe));
                changes.holes.push(hole.clone());
            }
            changes.pages.extend((*first..).zip(pages.chunks(PAGE).map(Box::from)));
            changes.header = header.or(changes.header);
        }
    }
    // Nothing else was journalled between a rename and its end.
    for (link, journal) in links.iter().zip(&journals) {
        if let Some((_, Entry::Rename(rename))) = journal[..agreed].last() {
            rename::finish(link, rename, links[0])?;
        }
    }
    Ok(())
}

/// The journal of one member, up to the first page that fails: an encrypted member may have lost an unsynced one.
fn read(link: &Link, level: u8) -> Result<Vec<u8>> {
    let find = || link.top(Top::Private)?.lookup(file_name(level).as_ref())?.node.open(Access::Read);
    let Some(file) = tree::optional(find())? else { return Ok(Vec::new()) };
    let mut stored = vec![0; file.len()?.min(JOURNAL_MAX) as usize];
    let read = |(index, page): (usize, &mut [u8])| file.read_at((index * PAGE) as u64, page);
    match stored.chunks_mut(PAGE).enumerate().map(read).find_map(Result::err) {
        Some(error) if !error.is_damage() => Err(error),
        _ => refuse_newer(START, &stored, "a store's journal").map(|()| stored),
    }
}

/// The entries that follow on from one another, each with its tag.
fn entries(stored: &[u8]) -> Vec<(u64, Entry<'_>)> {
    let start = Reader::open(START, stored).and_then(|(mut body, _)| body.number());
    let Some((mut previous, mut rest)) = start.zip(stored.get(PAGE..)) else { return Vec::new() };
    let next = || {
        let (mut body, after) = Reader::open(ENTRY, rest)?;
        let tag = body.number().filter(|&tag| tag == previous).and(body.number())?;
        (previous, rest) = (tag, after);
        Some((tag, parse(body)?))
    };
    std::iter::from_fn(next).collect()
}

fn parse(mut body: Reader<'_>) -> Option<Entry<'_>> {
    fn one_of<T: Copy>(choices: &[T], number: u64) -> Option<T> {
        choices.get(usize::try_from(number).ok()?).copied()
    }
    match body.number()? {
        1 => {
            let (id, _serial) = (body.number()?, body.number()?);
            let mut stripe = || body.number().filter(|&stripe| stripe <= LEN_MAX / PAGE_LEN);
            let (hole, first) = (stripe()?..stripe()?, stripe()?);
            let header = Header::parse(body.bytes()?);
            let pages = body.bytes().filter(|pages| pages.len() % PAGE == 0)?;
            Some(Entry::Change { id, hole, first, pages, header })
        }
        2 => {
            let how = one_of(&[Rename::Replace, Rename::NoReplace, Rename::Exchange], body.number()?)?;
            let serial = body.number()?;
            let mut path = || {
                Some((one_of(&[Top::Root, Top::Private], body.number()?)?, OsStr::from_bytes(body.bytes()?)))
            };
            Some(Entry::Rename(Move { from: path()?, to: path()?, how, serial }))
        }
        3 => Some(Entry::Done),
        _ => None,
    }
}
