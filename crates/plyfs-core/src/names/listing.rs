//! Sorts the entries of a child's directory, and gives each of the user's a name of its own.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use foldhash::{HashMap, HashSet};

use super::spares::Spares;
use super::stored::{self, SEALED_MAX, Scope, Spelling, Variant};
use super::{DirId, NameKeys};
use crate::{Cover, DirEntry, Errno, Kind, Node, Result, check_name, tree};

/// An entry whose sealed name is authentic, or that is shown under its stored name.
pub(super) struct Opened {
    stored: DirEntry,
    pub(super) scope: Scope,
    name: OsString,
    variant: Variant,
}

/// An entry that cannot be found by sealing the name that it is shown under.
#[derive(Clone)]
pub(super) struct Alias {
    pub(super) entry: OsString,
    /// What is sealed in the entry's name, or zeros and the stored name if its side file is lost.
    pub(super) scope: Scope,
    pub(super) sealed_name: OsString,
}

#[derive(Default)]
pub(super) struct Listing {
    pub(super) opened: Vec<Opened>,
    /// Long names whose side file is missing, spoilt or unreadable.
    pub(super) nameless: Vec<DirEntry>,
    /// The hashes of the last kind.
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

pub(super) fn read(child: &dyn Node, keys: &NameKeys, spares: Option<&Spares>) -> Result<Listing> {
    let mut listing = Listing::default();
    let mut long = Vec::new();
    for stored in child.list()? {
        match stored::parse(&stored.name) {
            Spelling::Inline { .. } | Spelling::Long { .. } if keys.list.is_empty() => {
                listing.show(stored, Cover::Unknown)
            }
            Spelling::Litter | Spelling::Foreign if keys.transparent => listing.show(stored, Cover::Plain),
            Spelling::Inline { sealed, variant } => listing.open(keys, stored, &sealed, variant),
            Spelling::Long { hash, variant } => long.push((stored, hash, variant)),
            Spelling::Side { hash } if stored.kind == Kind::File => listing.sides.push((stored.name, hash)),
            Spelling::Litter => listing.litter.push(stored),
            Spelling::Side { .. } | Spelling::Foreign => listing.foreign.push(stored),
        }
    }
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
                listing.open(keys, stored, &sealed, variant);
            }
            None => listing.nameless.push(stored),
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
    fn show(&mut self, stored: DirEntry, cover: Cover) {
        self.opened.push(Opened {
            name: stored.name.clone(),
            stored,
            scope: (cover, DirId::default()),
            variant: Variant::Exact,
        });
    }

    fn open(&mut self, keys: &NameKeys, stored: DirEntry, sealed: &[u8], variant: Variant) {
        let opened = keys.list.iter().find_map(|(id, codec)| {
            codec.open(sealed).map(|(directory, name)| ((Cover::Key(*id), directory), name))
        });
        match opened.filter(|(_, name)| check_name(OsStr::from_bytes(name)).is_ok()) {
            Some((scope, name)) => {
                self.opened.push(Opened { stored, scope, name: OsString::from_vec(name), variant })
            }
            None => self.unopened.push(stored),
        }
    }

    /// Takes the user's entries and names them. Of two with one name, that under the earlier of `scopes` keeps it.
    pub(super) fn take_entries(&mut self, scopes: &[Scope]) -> (Vec<DirEntry>, HashMap<OsString, Alias>) {
        let (mut opened, mut nameless) =
            (std::mem::take(&mut self.opened), std::mem::take(&mut self.nameless));
        let mut aliases = HashMap::default();
        if scopes.len() == 1
            && nameless.is_empty()
            && opened.iter().all(|entry| entry.variant == Variant::Exact)
        {
            let entries =
                opened.into_iter().map(|entry| DirEntry { name: entry.name, kind: entry.stored.kind });
            return (entries.collect(), aliases);
        }

        let rank: HashMap<_, _> = scopes.iter().zip(0..).collect();
        opened.sort_by_cached_key(|entry| {
            (entry.variant, rank.get(&entry.scope).copied(), entry.stored.name.clone())
        });
        nameless.sort_by_cached_key(|stored| {
            (stored.name.len(), stored.name.to_ascii_lowercase() != stored.name, stored.name.clone())
        });
        let rightful = opened.into_iter().map(|entry| (entry.stored, entry.scope, entry.name, entry.variant));
        // Its key is lost with its name. Most likely it is that of the others.
        let likely = (scopes.first().map_or(Cover::Unknown, |scope| scope.0), DirId::default());
        let nameless = nameless.into_iter().map(|stored| {
            let name = stored::long_hash(&stored.name).unwrap_or_default().into();
            (stored, likely, name, Variant::OtherCase)
        });

        let mut shown: HashMap<OsString, Kind> = HashMap::default();
        let mut copies = Vec::new();
        for (stored, scope, name, variant) in rightful.chain(nameless) {
            let alias = Alias { entry: stored.name, scope, sealed_name: name.clone() };
            if variant == Variant::Suffixed || shown.contains_key(&name) {
                copies.push((alias, stored.kind));
                continue;
            }
            if variant == Variant::OtherCase {
                aliases.insert(name.clone(), alias);
            }
            shown.insert(name, stored.kind);
        }
        // Last, so that a made-up name never takes the place of a real one.
        for (alias, kind) in copies {
            let mut names = (stored::number(&alias.entry)..)
                .map(|number| stored::conflict_name(alias.sealed_name.as_bytes(), number));
            if let Some(name) = names.find(|name| !shown.contains_key(name)) {
                shown.insert(name.clone(), kind);
                aliases.insert(name, alias);
            }
        }
        (shown.into_iter().map(|(name, kind)| DirEntry { name, kind }).collect(), aliases)
    }
}
