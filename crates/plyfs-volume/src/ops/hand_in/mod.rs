//! Takes in what this device has written under a key that `rekey` has replaced since.
//!
//! If only the tree's objects were sealed anew, so are those of the spool, and they merge as ever. Under an encrypt ply the
//! volume has a new tree, and the device's changes are [repeated](files) in that.

mod files;

use std::collections::HashSet;
use std::sync::Arc;

use plyfs_core::{Access, Errno, Ply};
use plyfs_crypto::Key;
use plyfs_objects::rekey::Move;
use plyfs_objects::store::FileStore;
use plyfs_objects::{Objects, Options, Store};
use plyfs_plies::encrypt::Keyring;
use plyfs_plies::tower::Beneath;

use crate::former::Former;
use crate::remote::Remote;
use crate::site::Site;
use crate::state::{self, Handover};
use crate::{Assembly, Error, ErrorKind, LayerKind, Result, Stack};

/// The volume's former keys, each with what is still to be handed in once the stack is open.
pub(crate) struct HandIn(Vec<(Former, Option<Handover>)>);

impl HandIn {
    /// Hands in what has to be in the store before the tree is opened: a new writer would take its packs for litter.
    pub(crate) fn begin(site: &Arc<Site>, keys: &[Key]) -> Result<Self> {
        let (document, folders, mut later) = (site.document(), site.places().remotes.folders(), Vec::new());
        let Some(stack_key) = site.stack_key.get().filter(|_| site.role.is_none()) else {
            return Ok(Self(later));
        };
        for former in document.formers(stack_key, keys).into_iter().rev() {
            let tree_key = former.tree.as_ref().map(|name| Remote::tree_key(name, &former.stack_key));
            let mut kept = tree_key.and_then(|key| Handover::find(&folders, key));
            if site.locks.access == Access::Read {
                if kept.is_some_and(|kept| kept.has_backlog()) {
                    log::warn!(
                        "changes from before the volume's rekey wait on this device; `plyfs sync` hands them in"
                    );
                }
                continue;
            }
            let same_tree =
                document.stack.bare_tree().filter(|tree| former.tree.as_deref() == Some(tree.name));
            if let Some((tree, kept)) = same_tree.and_then(|tree| Some((tree, kept.take()?))) {
                let (group, key) = (site.open_group(tree, &Beneath::default(), true)?, site.tree_key(tree)?);
                let seen = kept.seen()?;
                (group.under(&kept.key))
                    .and_then(|old| Move::new((old, &kept.key), (group.clone(), &key)))
                    .and_then(|all| all.hand_in(&kept.spool(), &seen))
                    .map_err(failed)?;
                group.flush();
                kept.finish(&folders, Some(&key).filter(|_| !site.is_deniable()), true)?;
            }
            later.push((former, kept));
        }
        Ok(Self(later))
    }

    pub(crate) fn finish(self, ply: &Assembly) -> Result<()> {
        let (site, stack, folders) = (&ply.site, ply.stack(), ply.site.places().remotes.folders());
        for (former, kept) in self.0 {
            if let Some(kept) = kept {
                if kept.has_backlog() {
                    repeat(&former, &kept, ply).map_err(failed)?;
                }
                let heir =
                    stack.lowest_lone_tree().filter(|_| !site.is_deniable()).map(|tree| site.tree_key(tree));
                kept.finish(&folders, heir.transpose()?.as_ref(), false)?;
            }
            state::forget_key(&folders, &stack, &former.stack_key);
        }
        Ok(())
    }
}

fn repeat(former: &Former, kept: &Handover, ply: &Assembly) -> plyfs_core::Result<()> {
    let (history, spool) = kept.stores()?;
    let open = || -> plyfs_core::Result<_> {
        let (before, after) = (kept.tree(history)?, kept.tree(spool.clone())?);
        let has_all_new = has_all_new(&before, &after, &*spool)?;
        Ok((old_stack(before, &ply.stack(), former)?, old_stack(after, &ply.stack(), former)?, has_all_new))
    };
    let is_whole = match open() {
        Ok((before, after, has_all_new)) => files::repeat([&*before, &*after], has_all_new, ply)?,
        Err(error) => {
            log::warn!("changes from before the volume's rekey cannot be read: {error}");
            false
        }
    };
    ply.settle()?;
    match is_whole {
        // Entries under a key that is not at hand are hidden, and wait for a mount that has it.
        _ if !ply.missing_keys().is_empty() => Ok(()),
        true => spool.discard(),
        false => spool.set_aside(),
    }
}

/// Whether `spool` has every pack that only `after` needs. One that was sent without its commit is gone.
fn has_all_new(before: &Objects, after: &Objects, spool: &dyn Store) -> plyfs_core::Result<bool> {
    let packs = |tree: &Objects| -> plyfs_core::Result<HashSet<_>> {
        Ok(tree.content_of(None)?.into_iter().map(|(name, _)| name).collect())
    };
    Ok(packs(after)?.difference(&packs(before)?).all(|name| spool.get(name, 0..1).is_ok()))
}

/// The plies that stood on `tree`, with their old keys. No change of stores moves those.
fn old_stack(tree: Arc<dyn Ply>, stack: &Stack, former: &Former) -> plyfs_core::Result<Arc<dyn Ply>> {
    let trunk = std::iter::successors(Some(stack.top()), |layer| {
        layer.over.first().filter(|_| layer.over.len() == 1)
    });
    let above: Vec<_> = trunk.take_while(|layer| layer.tree != former.tree).collect();
    above.into_iter().rev().try_fold(tree, |mut ply, layer| {
        if let LayerKind::Encrypt { .. } = layer.kind {
            let keyring = Keyring::new(ply, layer.kind.encrypt_options());
            former.keys.iter().for_each(|(old, _)| _ = keyring.add(old));
            ply = keyring;
        }
        let Some(name) = &layer.tree else { return Ok(ply) };
        let mut options = Options::default();
        (options.access, options.background) = (Access::Read, false);
        Ok(Objects::open(Arc::new(FileStore::new(ply)), &Remote::tree_key(name, &former.stack_key), options)?
            as _)
    })
}

fn failed(cause: plyfs_core::Error) -> Error {
    let message = format!("cannot hand in what this device has written before the volume's rekey: {cause}");
    match cause.errno() {
        Errno::BUSY => {
            Error::new(ErrorKind::InUse { process: None }, message, "end the mount that has the old key")
        }
        _ => {
            Error::new(ErrorKind::System, message, "check the store and try again, or mount with --read-only")
        }
    }
}
