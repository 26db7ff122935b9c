//! The volume file that a rewrite leads to.

use plyfs_crypto::{Cost, Key};

use crate::chain::Link;
use crate::document::Document;
use crate::former::Former;
use crate::keys::KeyEntry;
use crate::slot::{Slot, random_key};
use crate::{Error, Result, Secret, Stack, Unlocked};

/// The stack in today's format, if that is another. None of its trees is one of the old stack's, beside which it is filled.
pub(super) fn upgraded(old: &Stack) -> Result<Option<Stack>> {
    let mut new = old.upgraded();
    if new.table == old.table {
        return Ok(None);
    }
    for tree in old.trees() {
        let kept =
            new.trees().into_iter().find(|kept| kept.name == tree.name).map(|kept| kept.head.name.clone());
        if let Some(head) = kept {
            new = new.with_fresh_tree(&head)?;
        }
    }
    Ok(Some(new.with_deniable(old.deniable)))
}

/// The volume file with a new key in the place of each old one, chained alike, and one slot. Gives its keys too.
pub(super) fn rekeyed(
    unlocked: &Unlocked<'_>,
    old: &Document,
    (passphrase, cost): (&Secret, Cost),
) -> Result<(Document, Vec<Key>)> {
    for slot in unlocked.versions.passphrase_slots() {
        if matches!(slot.open(&old.id, passphrase), Ok(Some(_))) {
            let message =
                "the new passphrase is one that the volume has already, and `rekey` ends all of those";
            return Err(Error::refused(message, "choose another passphrase"));
        }
    }
    let (old_keys, old_stack_key) = (unlocked.keys(), old.stack_key(&unlocked.key)?);
    let pairs = old_keys.iter().map(|old| Ok((old.clone(), random_key()?))).collect::<Result<Vec<_>>>()?;
    let heir = |old| pairs.iter().find(|(key, _)| key.fingerprint() == old).map(|(_, new)| new);
    let first = &pairs[0].1;
    let (mut new, stack_key) = (Document::new(first, old.stack.clone()), Document::first_stack_key(first));
    new.slots.push(Slot::new(&new.id, first, passphrase, cost)?);
    for (_, key) in &pairs[1..] {
        new.keys.push(KeyEntry::new(&new.id, &new.stack, key, &stack_key));
    }
    for link in unlocked.versions.links() {
        // Anyone can add a link that does not open, and it must not become one that does.
        let is_real = old_keys.iter().any(|key| link.open(&old.id, key).is_some());
        if let Some((from, to)) = heir(link.from).zip(heir(link.to)).filter(|_| is_real) {
            new.chain.push(Link::new(&new.id, from, to).table());
        }
    }
    let mut formers = old.formers(&old_stack_key, &old_keys);
    for (_, key) in formers.iter_mut().flat_map(|former| &mut former.keys) {
        *key = heir(key.fingerprint()).unwrap_or(first).clone();
    }
    let tree = old.stack.lowest_lone_tree().map(|tree| tree.name.to_owned());
    formers.insert(0, Former { id: old.id, stack_key: old_stack_key, tree, keys: pairs.clone() });
    Ok((new.with_formers(&formers, &stack_key), pairs.into_iter().map(|(_, new)| new).collect()))
}
