//! Sorts the entries of a child's directory by what they are.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;

use foldhash::{HashMap, HashSet};

use super::recent;
use super::shown::Shown;
use super::stored::{self, SEALED_MAX, Scope, Spelling, Variant};
use super::{DirId, NameKeys, Names};
use crate::{Cover, DirEntry, Errno, Kind, Node, Result, check_name, tree};

#[derive(Default)]
pub(super) struct Listing {
    pub(super) shown: Shown,
    /// The hashes of the long names whose side file is unreadable.
    pub(super) unreadable: HashSet<String>,
    /// Shaped like sealed names, but not authentic.
    pub(super) unopened: Vec<DirEntry>,
    pub(super) sides: Vec<(OsString, String)>,
    /// Entries whose side file is missing or spoilt, with the sealed name that a spare had.
    pub(super) from_spares: Vec<(OsString, Vec<u8>)>,
    pub(super) long_hashes: HashSet<String>,
    pub(super) litter: Vec<DirEntry>,
    pub(super) foreign: Vec<DirEntry>,
}

/// Keeps the names of at most `room` of the entries that are spelt exactly.
pub(super) fn read(child: &dyn Node, keys: &NameKeys, names: Option<&Names>, room: usize) -> Result<Listing> {
    let mut listing = Listing { shown: Shown::new(room), ..Listing::default() };
    let (spares, mut long) = (names.map(|names| &names.spares), Vec::new());
    // More would only push each other out.
    let mut to_note = recent::PLACES;
    child.scan(&mut |entry, kind| {
        let stored = || DirEntry { name: entry.to_owned(), kind };
        let mut show =
            |cover| listing.shown.add(entry, kind, (cover, DirId::default()), entry, Variant::Exact);
        match stored::parse(entry) {
            Spelling::Inline { .. } | Spelling::Long { .. } if keys.list.is_empty() => show(Cover::Unknown),
            Spelling::Litter | Spelling::Foreign if keys.transparent => show(Cover::Plain),
            Spelling::Inline { sealed, variant } => {
                let opened = listing.open(keys, entry, kind, &sealed, variant);
                if let (Some((scope, name)), Some(names), Variant::Exact, 1..) =
                    (opened, names, variant, to_note)
                {
                    names.recent.note(keys, scope, &name, entry);
                    to_note -= 1;
                }
            }
            Spelling::Long { hash, variant } => long.push((stored(), hash, variant)),
            Spelling::Side { hash } if kind == Kind::File => listing.sides.push((entry.to_owned(), hash)),
            Spelling::Litter => listing.litter.push(stored()),
            Spelling::Side { .. } | Spelling::Foreign => listing.foreign.push(stored()),
        }
    })?;
    // A sync client may have renamed a side file, or changed its case. The hash vouches for any copy.
    let mut copies: HashMap<String, Vec<OsString>> = HashMap::default();
    for (side, hash) in listing.sides.iter().filter(|(side, hash)| *side != *stored::side_file(hash)) {
        copies.entry(hash.clone()).or_default().push(side.clone());
    }
    for (stored, hash, variant) in long {
        let own = OsString::from(stored::side_file(&hash));
        let mut sides = [&own].into_iter().chain(copies.get(&hash).into_iter().flatten());
        // Twice, so that a passing fault does not show the entry under another name.
        let read = |side: &OsString| {
            read_side(child, side, &hash).or_else(|error| {
                if error.is_bad_sector() { read_side(child, side, &hash) } else { Err(error) }
            })
        };
        let sealed = match sides.find_map(|side| read(side).transpose()) {
            Some(Ok(sealed)) => Some(sealed),
            Some(Err(error)) if error.is_bad_sector() => {
                let spare = spares.and_then(|spares| spares.find(&hash));
                listing.unreadable.extend(spare.is_none().then(|| hash.clone()));
                spare
            }
            // If the store is out of reach, no listing is better than a wrong one.
            Some(Err(error)) => return Err(error),
            None => (spares.and_then(|spares| spares.find(&hash)))
                .inspect(|sealed| listing.from_spares.push((stored.name.clone(), sealed.clone()))),
        };
        match sealed {
            Some(sealed) => {
                let variant = variant.of_long(&stored.name, &sealed);
                listing.open(keys, &stored.name, stored.kind, &sealed, variant);
            }
            None => listing.shown.add_nameless(stored),
        }
        listing.long_hashes.insert(hash);
    }
    Ok(listing)
}

/// The sealed name with this hash, or `None` if this side file is missing or holds anything else.
pub(super) fn read_side(child: &dyn Node, side: &OsStr, hash: &str) -> Result<Option<Vec<u8>>> {
    match tree::read_small(child, side, SEALED_MAX) {
        Ok(sealed) if stored::hash(&sealed) == hash => Ok(Some(sealed)),
        Ok(mut sealed) => {
            let file = child.lookup(side)?.node.open(crate::Access::Read)?;
            Ok(file.recover(0, &mut sealed, &|sealed| stored::hash(sealed) == hash)?.then_some(sealed))
        }
        Err(error)
            if error.is_damage()
                || [Errno::NOENT, Errno::STALE, Errno::ISDIR, Errno::INVAL].contains(&error.errno()) =>
        {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

impl Listing {
    /// Adds an entry, and returns what is sealed in its name if that is authentic.
    fn open(
        &mut self,
        keys: &NameKeys,
        entry: &OsStr,
        kind: Kind,
        sealed: &[u8],
        variant: Variant,
    ) -> Option<(Scope, OsString)> {
        let opened = keys.list.iter().find_map(|(id, codec)| {
            codec
                .open(sealed)
                .map(|(directory, name)| ((Cover::Key(*id), directory), OsString::from_vec(name)))
        });
        let opened = opened.filter(|(_, name)| check_name(name).is_ok());
        match &opened {
            Some((scope, name)) => self.shown.add(entry, kind, *scope, name, variant),
            None => self.unopened.push(DirEntry { name: entry.to_owned(), kind }),
        }
        opened
    }
}
