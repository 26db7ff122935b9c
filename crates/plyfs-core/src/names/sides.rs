//! Keeps a directory's side files in step with its entries.

use std::ffi::OsStr;

use super::directory::Directory;
use super::listing::{self, Listing};
use super::stored::{self, Stored};
use crate::{Errno, Result, SetAttr, Time, tree};

impl Directory {
    /// Runs `call`, which makes the entry `stored`, or else the same in a spelling that the child has room for.
    pub(super) fn taking<T>(
        &self,
        name: &OsStr,
        stored: &Stored,
        call: impl Fn(&Stored) -> Result<T>,
    ) -> Result<T> {
        if let Some(sealed) = &stored.long {
            return self.taking_long(name, stored, sealed, call);
        }
        let Some(hashed) = stored.hashed() else { return call(stored) };
        // A lookup first, since a mirror would leave out a store that alone refuses a rename.
        match tree::optional(self.child.lookup(&stored.entry)).and_then(|_| call(stored)) {
            Err(error) if error.is(Errno::NAMETOOLONG) => self.taking(name, &hashed, call),
            done => done,
        }
    }

    fn taking_long<T>(
        &self,
        name: &OsStr,
        stored: &Stored,
        sealed: &[u8],
        call: impl Fn(&Stored) -> Result<T>,
    ) -> Result<T> {
        let mtime = self.child.attr()?.mtime;
        // Durable before its entry is, or a power cut could leave the entry without a name.
        let result = self.write_side(sealed).and_then(|()| call(stored));
        if result.is_ok() {
            self.names.spares.keep(sealed);
        } else {
            if let Some(hash) = self.forget_entry(name, stored) {
                let _ = self.child.unlink(stored::side_file(&hash).as_ref());
            }
            self.restore_mtime(mtime);
        }
        result
    }

    fn write_side(&self, sealed: &[u8]) -> Result<()> {
        tree::write_durably(&*self.child, stored::side_file(&stored::hash(sealed)), sealed)
    }

    /// To the caller nothing has happened, though side files have come or gone.
    fn restore_mtime(&self, mtime: Time) {
        let _ = self.child.set_attr(&SetAttr { mtime: Some(mtime), ..SetAttr::default() });
    }

    /// Cleans up after `name` may have lost its entry. A side file that stays behind does no harm.
    pub(super) fn vacated(&self, name: &OsStr, stored: &Stored) {
        if let Some(hash) = self.forget_entry(name, stored) {
            let _ = self.names.spares.retire(&*self.child, stored::side_file(&hash).as_ref(), &hash);
        }
    }

    /// Drops the alias of an entry that has gone, and returns the hash of a side file that it was the last to need.
    fn forget_entry(&self, name: &OsStr, stored: &Stored) -> Option<String> {
        let hash = stored.long_hash();
        let aliased = self.catalog().0.aliases.get(name).is_some_and(|alias| alias.entry == stored.entry);
        let gone = |entry: &OsStr| self.child.lookup(entry).is_err_and(|error| error.is(Errno::NOENT));
        if (hash.is_none() && !aliased) || !gone(&stored.entry) {
            return None;
        }
        if aliased {
            self.catalog().0.aliases.remove(name);
        }
        let hash = hash?;
        // Conflict copies share the side file of their original.
        let shared = self.refresh().is_err()
            || self.catalog().0.aliases.share_side(&stored.entry, &hash)
            || (aliased && !(gone(&stored::long_entry(&hash)) && gone(&stored::hashed_entry(&hash))));
        (!shared).then_some(hash)
    }

    /// Writes the side files again that a listing had to take from the spares, which do not last for ever.
    pub(super) fn restore_sides(&self, listing: &Listing) {
        for (entry, sealed) in &listing.from_spares {
            // The entry may have been deleted since it was listed.
            if let Ok(attr) = self.child.lookup(entry).and_then(|_| self.child.attr())
                && self.write_side(sealed).is_ok()
            {
                self.names.spares.keep(sealed);
                self.restore_mtime(attr.mtime);
            }
        }
    }

    /// Makes the spares that the entries of a listing lack.
    pub(super) fn keep_spares(&self, listing: &Listing) {
        for (side, hash) in listing.sides.iter().filter(|(_, hash)| listing.long_hashes.contains(hash)) {
            if let Ok(Some(sealed)) = listing::read_side(&*self.child, side, hash) {
                self.names.spares.keep(&sealed);
            }
        }
    }
}
