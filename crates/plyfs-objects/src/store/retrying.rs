//! Tries a remote store's calls again.

use std::ops::Range;

use plyfs_core::tree::optional;
use plyfs_core::{Errno, Error, Result, Space};

use super::patience::Patience;
use super::{Name, Put, Reach, Store, WHOLE};

/// Repeats the calls of a store that makes one attempt at each.
pub(super) struct Retrying<S> {
    store: S,
    patience: Patience,
}

impl<S: Store> Retrying<S> {
    pub fn new(store: S, patience: Patience) -> Self {
        Self { store, patience }
    }
}

impl<S: Store> Store for Retrying<S> {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        let mut may_have_landed = false;
        self.patience.persist(|| match self.store.put(name, bytes, how) {
            // These two promise that nothing was stored, which only the store can tell by now.
            Err(refusal) if may_have_landed && (refusal.is(Errno::EXIST) || refusal.is(Errno::NOSPC)) => {
                match optional(self.store.get(name, WHOLE))? {
                    Some(stored) if stored == bytes => Ok(()),
                    None if refusal.is(Errno::EXIST) => Err(Error::new(
                        Errno::AGAIN,
                        format!("the store both has and lacks the object {name}"),
                    )),
                    _ => Err(refusal),
                }
            }
            result => result.inspect_err(|_| may_have_landed = true),
        })
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        self.patience.persist(|| self.store.get(name, range.clone()))
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.patience.persist(|| self.store.delete(name))
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.patience.persist(|| self.store.list())
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        self.patience.persist(|| self.store.list_log())
    }

    fn is_away(&self) -> bool {
        self.patience.outage.is_away()
    }

    fn space(&self) -> Option<Space> {
        self.store.space()
    }

    fn reach(&self) -> Reach {
        self.store.reach()
    }
}
