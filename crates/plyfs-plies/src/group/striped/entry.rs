//! The entries of a member's journal.
//!
//! Every member has the same entries, but each only its own pages, so a journal reveals no more than its pieces do.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use plyfs_core::{PAGE, Rename};

use super::header::{Header, LEN_MAX};
use crate::frame::{Magic, Reader, Writer};
use crate::group::node::Anchor;

const MAGIC: Magic = *b"pge1";
const HOWS: [Rename; 3] = [Rename::Replace, Rename::NoReplace, Rename::Exchange];
const ANCHORS: [Anchor; 2] = [Anchor::Root, Anchor::Private];

/// A top, and the names from there joined by slashes.
pub(super) type Path<'a> = (Anchor, &'a OsStr);

#[derive(Clone, Debug)]
pub(super) enum Entry<'a> {
    /// A change to the file with this id, whose piece here has this serial: a hole, then pages, then a header.
    Change { id: u64, serial: u64, hole: Range<u64>, first: u64, pages: &'a [u8], header: Option<Header> },
    /// A rename that is about to be made. The serial, of what is moving, tells whether an exchange has been.
    Rename { from: Path<'a>, to: Path<'a>, how: Rename, serial: u64 },
    /// That rename is over.
    Done,
}

impl<'a> Entry<'a> {
    /// `tag` is random, and `previous` is the tag before it, so what is left of an older journal never follows on.
    pub(super) fn to_bytes(&self, previous: u64, tag: u64) -> Vec<u8> {
        let mut body = Writer::new(MAGIC);
        body.number(previous).number(tag);
        match self {
            Self::Change { id, serial, hole, first, pages, header } => {
                body.number(1).number(*id).number(*serial).number(hole.start).number(hole.end).number(*first);
                body.bytes(&header.map_or_else(Vec::new, Header::to_bytes)).bytes(pages)
            }
            Self::Rename { from, to, how, serial } => {
                body.number(2)
                    .number(HOWS.iter().take_while(|other| *other != how).count() as u64)
                    .number(*serial);
                [from, to].into_iter().fold(&mut body, |body, (anchor, names)| {
                    body.number(*anchor as u64).bytes(names.as_bytes())
                })
            }
            Self::Done => body.number(3),
        }
        .finish()
    }

    /// The entry that `stored` starts with, if it follows `previous`, with its tag and what comes after it.
    pub(super) fn parse(stored: &'a [u8], previous: u64) -> Option<(Self, u64, &'a [u8])> {
        let (mut body, rest) = Reader::open(MAGIC, stored)?;
        let tag = body.number().filter(|&stored| stored == previous).and(body.number())?;
        let entry = match body.number()? {
            1 => {
                let (id, serial) = (body.number()?, body.number()?);
                let mut stripe = || body.number().filter(|&stripe| stripe <= LEN_MAX / PAGE as u64);
                let (hole, first) = (stripe()?..stripe()?, stripe()?);
                let (header, pages) =
                    (Header::parse(body.bytes()?), body.bytes().filter(|pages| pages.len() % PAGE == 0)?);
                Self::Change { id, serial, hole, first, pages, header }
            }
            2 => {
                let (how, serial) = (*HOWS.get(usize::try_from(body.number()?).ok()?)?, body.number()?);
                let mut path = || {
                    Some((
                        *ANCHORS.get(usize::try_from(body.number()?).ok()?)?,
                        OsStr::from_bytes(body.bytes()?),
                    ))
                };
                Self::Rename { from: path()?, to: path()?, how, serial }
            }
            3 => Self::Done,
            _ => return None,
        };
        Some((entry, tag, rest))
    }
}
