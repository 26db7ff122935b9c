//! What a directory remembers of its entries, in order to find one without listing them all.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;

use super::aliases::Aliases;
use super::directory::Directory;
use super::listing::{self, Listing};
use super::stored::{Scope, Stored};
use super::{DirId, NameKeys};
use crate::{Cover, Errno, Result, Time, check_name, tree};

/// A miss trusts the catalog for this long before it looks whether a sync client has changed the directory.
const TRUSTED: Duration = Duration::from_secs(1);
/// Or for this many times what the last listing took, so that a huge, busy directory is not mostly listed.
const TRUSTED_PER_LISTING: u32 = 30;
/// A listing that only renews the catalog keeps so many names. A larger directory that needs aliases is read again.
const NAMES_KEPT: usize = 4096;

pub(super) struct Catalog {
    /// What the directory's own name is sealed under, and that name.
    origin: (Scope, Box<[u8]>),
    /// The state of the ring that the rest is true for.
    generation: Option<u64>,
    /// A new entry takes the first that has its key. Until the directory has been listed, this is what it would
    /// derive. After that none is dropped, since an entry may be in the making under it.
    pub(super) scopes: Vec<Scope>,
    pub(super) aliases: Aliases,
    listed: Option<Listed>,
}

#[derive(Clone, Copy)]
struct Listed {
    /// The directory's times just before it was listed, if they were old enough to tell a later change by.
    times: Option<(Time, Time)>,
    until: Instant,
}

impl Catalog {
    pub(super) fn new(scope: Scope, name: &[u8]) -> Self {
        Self {
            origin: (scope, name.into()),
            generation: None,
            scopes: Vec::new(),
            aliases: Aliases::default(),
            listed: None,
        }
    }

    /// Starts afresh if the directory has been found under another key than before.
    pub(super) fn found_as(&mut self, scope: Scope, name: &[u8]) {
        if self.origin.0.0 != scope.0 {
            *self = Self::new(scope, name);
        }
    }

    pub(super) fn assume_empty(&mut self) {
        self.listed = Some(Listed { times: None, until: Instant::now() + TRUSTED });
    }

    /// What new entries are sealed under: the directory's own key, or else the first.
    pub(super) fn new_cover(&self, keys: &NameKeys) -> Result<Cover> {
        let first = keys.first()?;
        match self.origin.0.0 {
            Cover::Key(id) => keys.get(id).map(|_| Cover::Key(id)),
            Cover::Plain => Ok(Cover::Key(first)),
            Cover::Unknown => Err(Errno::NOKEY.into()),
        }
    }

    fn derive(&self, keys: &NameKeys, cover: Cover) -> Result<Scope> {
        let Cover::Key(id) = cover else { return Ok((cover, DirId::default())) };
        Ok((cover, keys.get(id)?.directory_id(self.origin.0.1, &self.origin.1)))
    }

    fn learn(&mut self, listing: &Listing) {
        let mut present = listing.shown.scopes();
        if self.listed.is_none() {
            self.scopes.retain(|derived| {
                present.contains(derived) || present.iter().all(|other| other.0 != derived.0)
            });
        }
        present.retain(|scope| !self.scopes.contains(scope));
        self.scopes.extend(present);
    }
}

impl Directory {
    /// The catalog, which a change to the ring empties, and the keys that it goes with.
    pub(super) fn catalog(&self) -> (MutexGuard<'_, Catalog>, NameKeys) {
        let (mut catalog, keys) = (self.catalog.lock(), self.keys());
        if catalog.generation != Some(keys.generation) {
            let derived = catalog.new_cover(&keys).and_then(|cover| catalog.derive(&keys, cover));
            (catalog.generation, catalog.scopes, catalog.listed) =
                (Some(keys.generation), derived.into_iter().collect(), None);
            catalog.aliases = Aliases::default();
        }
        (catalog, keys)
    }

    pub(crate) fn new_cover(&self) -> Result<Cover> {
        let (catalog, keys) = self.catalog();
        catalog.new_cover(&keys)
    }

    fn times(&self) -> Result<(Time, Time)> {
        self.child.attr().map(|attr| (attr.mtime, attr.ctime))
    }

    /// Lists the child and renews the catalog. The result may lack some of the user's entries.
    pub(super) fn relist(&self) -> Result<Listing> {
        self.relist_keeping(NAMES_KEPT)
    }

    /// The same, but the result has all the user's entries if there are no more than `room`.
    pub(super) fn relist_keeping(&self, room: usize) -> Result<Listing> {
        let (started, keys, attr) = (Instant::now(), self.keys(), self.child.attr()?);
        // FAT keeps times to two seconds, so a change in the same tick could go unseen.
        let times = Some((attr.mtime, attr.ctime))
            .filter(|(_, ctime)| ctime.seconds.abs_diff(Time::now().seconds) > 2);
        let read = |room| {
            crate::threads::listing(attr.size, || listing::read(&*self.child, &keys, Some(&self.names), room))
        };
        let mut listing = read(room)?;
        if !listing.shown.can_give_names() {
            drop(listing);
            listing = read(usize::MAX)?;
        }
        self.restore_sides(&listing);
        let (mut catalog, now) = self.catalog();
        if now.generation != keys.generation {
            drop((catalog, keys, now));
            return self.relist_keeping(room);
        }
        catalog.learn(&listing);
        catalog.aliases = listing.shown.give_names(&keys, &catalog.scopes);
        let until = Instant::now() + TRUSTED.max(started.elapsed() * TRUSTED_PER_LISTING);
        catalog.listed = Some(Listed { times: times.filter(|_| listing.unreadable.is_empty()), until });
        Ok(listing)
    }

    /// Renews the catalog if it may be out of date, and says whether it did.
    pub(super) fn refresh(&self) -> Result<bool> {
        let listed = self.catalog().0.listed;
        match listed {
            Some(Listed { until, .. }) if Instant::now() < until => Ok(false),
            Some(Listed { times: Some(times), .. }) if times == self.times()? => {
                self.catalog().0.listed.iter_mut().for_each(|listed| listed.until = Instant::now() + TRUSTED);
                Ok(false)
            }
            _ => self.relist().map(|_| true),
        }
    }

    /// Where `name` is by the catalog. If there is only one place where it could be, that is not looked at.
    fn locate(&self, name: &OsStr) -> Result<Option<Stored>> {
        check_name(name)?;
        let (catalog, keys) = self.catalog();
        if let Some(alias) = catalog.aliases.get(name) {
            return Ok(Some(Stored { entry: alias.entry.clone(), scope: alias.scope, long: None }));
        }
        let seal = |scope| self.names.recent.stored(&keys, scope, name);
        let mut places = Vec::new();
        if let [only] = catalog.scopes[..] {
            drop(catalog);
            let stored = seal(only);
            let Some(hashed) = stored.as_ref().and_then(Stored::hashed) else { return Ok(stored) };
            places.extend(stored.into_iter().chain([hashed]));
        } else {
            places.extend(catalog.scopes.iter().filter_map(|&scope| seal(scope)));
            drop(catalog);
            places.extend(places.iter().filter_map(Stored::hashed).collect::<Vec<_>>());
        }
        // A duplicate keeps its conflict name until the next listing, even if the original has gone.
        let catalog = self.catalog.lock();
        places.retain(|stored| !catalog.aliases.has_entry(&stored.entry));
        drop(catalog);
        for stored in places {
            if self.has(&stored)? {
                return Ok(Some(stored));
            }
        }
        Ok(None)
    }

    fn has(&self, stored: &Stored) -> Result<bool> {
        match tree::optional(self.child.lookup(&stored.entry)) {
            Err(error) if error.is(Errno::NAMETOOLONG) => Ok(false),
            found => Ok(found?.is_some()),
        }
    }

    /// Runs `call` on the stored form of an entry that should exist. A miss is checked against a fresh catalog.
    pub(super) fn existing<T>(&self, name: &OsStr, call: impl Fn(&Stored) -> Result<T>) -> Result<T> {
        let listed = self.catalog().0.listed.is_some();
        let attempt = || call(&self.locate(name)?.ok_or(Errno::NOENT)?);
        match attempt() {
            // Another thread may have made the first listing in the meantime.
            Err(error) if error.is(Errno::NOENT) && (self.refresh()? || !listed) => attempt(),
            result => result,
        }
    }

    /// Where `name` goes under `cover`, and the entry that has that name under another, if there is one.
    pub(super) fn vacancy(&self, name: &OsStr, cover: Cover) -> Result<(Stored, Option<Stored>)> {
        self.refresh()?;
        let other = match self.locate(name)? {
            Some(stored) if stored.scope.0 == cover => return Ok((stored, None)),
            Some(stored) => self.has(&stored)?.then_some(stored),
            None => None,
        };
        let (mut catalog, keys) = self.catalog();
        let scope = match catalog.scopes.iter().find(|scope| scope.0 == cover) {
            Some(&scope) => scope,
            None => catalog.derive(&keys, cover).inspect(|&scope| catalog.scopes.push(scope))?,
        };
        // Only a plain name can fail, by looking like a sealed one.
        Ok((Stored::new(&keys, scope, name).ok_or(Errno::XDEV)?, other))
    }

    /// Runs `call` on the stored form of a free name that it is going to take.
    pub(super) fn claiming<T>(
        &self,
        name: &OsStr,
        cover: Cover,
        call: impl Fn(&Stored) -> Result<T>,
    ) -> Result<T> {
        match self.vacancy(name, cover)? {
            (stored, None) => self.taking(name, &stored, call),
            _ => Err(Errno::EXIST.into()),
        }
    }

    /// The name from which a subdirectory derives its id.
    pub(super) fn sealed_name(&self, name: &OsStr) -> Box<[u8]> {
        self.catalog().0.aliases.get(name).map_or(name, |alias| &alias.sealed_name).as_bytes().into()
    }
}
