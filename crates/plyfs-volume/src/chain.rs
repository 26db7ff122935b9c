//! The `[[chain]]` tables: each is one key wrapped under another, so it opens in that direction only.
//!
//! Only a holder of the upper key can make a link. One that is malformed or does not open is skipped.

use plyfs_crypto::{Fingerprint, Key, Wrapped};
use toml::Table;

use crate::document::VolumeId;
use crate::fields::{Fields, hex, table};
use crate::{Error, Result, Unlocked, Volume};

const WRAP: &str = "chain link";
pub(crate) const MAX_LINKS: usize = 256;

/// One key that opens another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// The key that opens.
    pub from: Fingerprint,
    /// The key that is opened.
    pub to: Fingerprint,
    wrapped: Wrapped,
}

impl Link {
    pub(crate) fn new(id: &VolumeId, from: &Key, to: &Key) -> Self {
        Self { from: from.fingerprint(), to: to.fingerprint(), wrapped: from.wrap(WRAP, id, to) }
    }

    /// The key that it leads to, if `key` opens it.
    pub(crate) fn open(&self, id: &VolumeId, key: &Key) -> Option<Key> {
        key.unwrap(WRAP, id, &self.wrapped).filter(|opened| opened.fingerprint() == self.to)
    }

    pub(crate) fn table(&self) -> Table {
        table([("from", hex(&self.from.0)), ("to", hex(&self.to.0)), ("wrapped", hex(&self.wrapped))])
    }

    pub(crate) fn read(table: &Table) -> Option<Self> {
        let fields = Fields::root(table);
        let fingerprint = |name| fields.bytes(name).ok().map(Fingerprint);
        Some(Self {
            from: fingerprint("from")?,
            to: fingerprint("to")?,
            wrapped: fields.bytes("wrapped").ok()?,
        })
    }
}

impl Volume {
    /// The links that its file has, none of which is known to be authentic.
    pub fn links(&self) -> Vec<Link> {
        self.versions().links()
    }
}

impl Unlocked<'_> {
    /// The key that the secret opens, then those that its chain leads to, nearest first. Each comes once, and
    /// has vouched for the stack.
    pub fn keys(&self) -> Vec<Key> {
        let (versions, mut keys) = (self.versions, vec![self.key.clone()]);
        let mut links = if versions.main.stack.has_keyring() { versions.links() } else { Vec::new() };
        let (mut seen, mut next) = (vec![self.fingerprint()], 0);
        while let Some(&from) = seen.get(next) {
            for link in links.extract_if(.., |link| link.from == from) {
                let key = link.open(&versions.main.id, &keys[next]);
                let counts = |key: &Key| versions.stack_key(key).is_ok();
                if let Some(key) = key.filter(|key| !seen.contains(&link.to) && counts(key)) {
                    seen.push(link.to);
                    keys.push(key);
                }
            }
            next += 1;
        }
        keys
    }

    /// Lets this key open `other`. Says whether the link is new.
    pub fn link(&self, other: &Self) -> Result<bool> {
        let (from, to) = (self.fingerprint(), other.fingerprint());
        let refuse = |message: &str, hint| Err(Error::refused(message, hint));
        if from == to {
            return refuse("both secrets open the same key", "make another key with `plyfs key new`");
        }
        if other.keys().iter().any(|key| key.fingerprint() == from) {
            let message = format!("the key {to} already opens {from}, so the chain would be a circle");
            return refuse(&message, "remove that link first; `plyfs chain list` shows them all");
        }
        let link = Link::new(&self.versions.main.id, &self.key, &other.key);
        if self.versions.main.chain.iter().any(|table| Link::read(table) == Some(link)) {
            return Ok(false);
        }
        self.revise_keys(|document| {
            document.chain.retain(|table| !joins(table, from, to));
            if document.chain.len() >= MAX_LINKS {
                let message = format!("a volume has at most {MAX_LINKS} links");
                return Err(Error::refused(message, "remove one that you no longer need"));
            }
            document.chain.push(link.table());
            Ok(())
        })?;
        Ok(true)
    }

    /// Removes the link from this key to the key `to`, unless that would leave no way to it.
    pub fn unlink(&self, to: Fingerprint) -> Result<()> {
        let from = self.fingerprint();
        self.revise_keys(|document| {
            if document.chain.extract_if(.., |table| joins(table, from, to)).count() == 0 {
                let message = format!("there is no link from the key {from} to {to}");
                return Err(Error::refused(message, "`plyfs chain list` shows the links"));
            }
            if document.has_slot_for(to)
                || document.chain.iter().filter_map(Link::read).any(|link| link.to == to)
            {
                return Ok(());
            }
            let hint = "give it a passphrase first, with `plyfs passwd` and its recovery key";
            Err(Error::refused(format!("that link is the last way to the key {to}"), hint))
        })
    }
}

fn joins(table: &Table, from: Fingerprint, to: Fingerprint) -> bool {
    Link::read(table).is_some_and(|link| (link.from, link.to) == (from, to))
}
