//! Turning a tree of format 1 into one of format 2. No pack is touched.
//!
//! First a marker takes the number of the next commit, which stops any writer of format 1. Then the tree is stored as
//! a checkpoint, and from there on it is of format 2. Then the root is replaced. The first writer deletes the old history.

use plyfs_core::{Errno, Error, Result};

use super::State;
use super::lease::Lease;
use crate::history::{Checkpoint, Layout, mend_roots};
use crate::ply::RESERVE;
use crate::store::Put;
use crate::vault::{Label, Vault};

pub fn migrate(vault: &Vault, state: &State, checkpoint: Checkpoint, wished: Layout) -> Result<()> {
    Lease::read(vault)?.iter().try_for_each(Lease::check_free)?;
    let layout = state.marker.map_or_else(|| wished.fitted(vault), Ok)?;
    if state.marker.is_none() {
        let overtaken = || Error::new(Errno::BUSY, "another writer has just opened it");
        // Some stores ignore the condition, and a writer deletes the commits behind its root.
        if state.has_moved(vault)? {
            return Err(overtaken());
        }
        let put = put_vital(vault, state.next(), &layout.to_bytes(), Put::New);
        put.map_err(|error| if error.is(Errno::EXIST) { overtaken() } else { error })?;
    }
    let checkpoint = checkpoint.seal(vault, 0)?;
    let label = |entry| Label::Log(layout.area, entry);
    checkpoint.store(1, |entry, body| put_vital(vault, label(entry), body, Put::Replace))?;
    match checkpoint.store(2, |entry, body| vault.put(label(entry), body, Put::Replace)) {
        // There will be room once the old history has gone.
        Err(error) if error.is(Errno::NOSPC) => {}
        stored => stored?,
    }
    mend_roots(vault, layout, |label, body| put_vital(vault, label, body, Put::Replace))
}

/// On a full store it gives up the reserve, but for what the first commit needs.
fn put_vital(vault: &Vault, label: Label, body: &[u8], how: Put) -> Result<()> {
    for index in 0..RESERVE.len() as u64 - 1 {
        match vault.put(label, body, how) {
            Err(error) if error.is(Errno::NOSPC) => vault.delete(Label::Reserve(index))?,
            put => return put,
        }
    }
    vault.put(label, body, how)
}
