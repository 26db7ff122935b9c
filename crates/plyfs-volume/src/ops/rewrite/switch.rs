//! The end of a rewrite: every store gets the new volume file, and loses all that belongs to the old one.

use plyfs_core::Finding;
use plyfs_objects::rekey::{Late, member_key, purge};
use plyfs_plies::folder::PRIVATE;

use super::note::{self, Note};
use super::staging::{LEFT_BEHIND, Remains, Staging};
use super::{Observer, Outcome, Purpose, Rewrite, files};
use crate::document::Document;
use crate::home::Home;
use crate::mark::Mark;
use crate::record::Notes;
use crate::remote::Remote;
use crate::{Error, ErrorKind, LayerKind, Result, copies, editions, objects_folder, remotes, state};

impl Rewrite {
    pub(super) fn switch(&self, observer: &dyn Observer) -> Result<Outcome> {
        let (places, stack_key) = (&self.new.places, &self.new.stack_key);
        let mut file = self.note.put_in(self.note.new.clone(), stack_key);
        // Above the record that the new passphrase has led to so far.
        file.revision = self.found.0.revision.max(1);
        let file = file.next(stack_key, &places.file_path())?;
        self.install(&file)?;
        self.purge_objects()?;
        let mut outcome = Outcome::default();
        for (name, folder) in self.folders()? {
            if self.staging(&folder, |staging| staging.lift(self.remains(name)))? {
                outcome.left_behind.push(folder.path.join(PRIVATE).join(LEFT_BEHIND));
            }
        }
        state::forget_mirrors(&places.remotes.folders(), &self.note.old.id);
        if self.purpose() == Purpose::Upgrade {
            state::discard(&places.remotes.folders(), &self.note.old.stack, &file.stack, stack_key);
        }
        let opened = self.with_usual(&self.new, &file, |ply| {
            if !self.moves_objects() {
                files::finish_top(ply).map_err(|error| self.stopped(&error))?;
            }
            self.bring_up_to_date(ply)
        });
        let is_damage = |error: &Error| matches!(error.kind(), ErrorKind::DamagedStore | ErrorKind::Stale);
        match opened {
            // All has been moved, and the note would keep out the command that mends this.
            Err(error) if self.moves_objects() && (self.salvages || is_damage(&error)) => {
                let problem = format!("{error}; run `plyfs check --repair`");
                observer.found(Default::default(), Finding::damage(problem));
            }
            opened => opened?,
        }
        editions::revise(places, &file, stack_key, |now| Ok(now.main.clone().with_extra(note::FIELD, None)))?;
        Ok(outcome)
    }

    fn install(&self, file: &Document) -> Result<()> {
        let (places, Note { old, new, .. }) = (&self.new.places, &self.note);
        for (name, url) in file.stack.urls() {
            places.remote(name, url, remotes::Purpose::Use)?.save(&places.origin, file, None)?;
        }
        let stores = self.folders()?;
        let is_no_store = |folder: &Home| stores.iter().all(|(_, store)| !store.is(folder));
        let others: Vec<_> =
            [old, new].into_iter().flat_map(|file| places.keepers(file)).filter(is_no_store).collect();
        for folder in stores.iter().map(|(_, store)| store).chain(&others) {
            let editor = folder.edit()?;
            editor.refuse_symlink()?;
            if self.purpose() == Purpose::Rekey {
                copies::names(folder).iter().try_for_each(|name| editor.remove_copy(name))?;
                self.staging(folder, Staging::remove_old_files)?;
            }
            editor.save(file)?;
        }
        let mut marked = stores.iter().filter(|_| !places.is_all(&file.stack));
        marked.try_for_each(|(name, folder)| {
            Mark::new(file.id, name, &places.origin, &self.new.stack_key).put(folder)
        })
    }

    fn purge_objects(&self) -> Result<()> {
        let (places, stack) = (&self.old.places, &self.note.old.stack);
        let folders = self.folders()?;
        let late = if self.moves_objects() { self.late_objects()? } else { Late::default() };
        for (tree, member) in
            stack.trees().into_iter().flat_map(|it| it.members().into_iter().map(move |m| (it, m)))
        {
            let store = match (&member.kind, folders.iter().find(|(name, _)| *name == member.name)) {
                (LayerKind::Objects { url }, _) => {
                    places.remote(&member.name, url, remotes::Purpose::Use)?.store
                }
                (_, Some((_, folder))) => objects_folder::open(folder, true)?,
                // Its objects are files of the stores beneath.
                _ => continue,
            };
            let key = member_key(tree.name, &Remote::tree_key(tree.name, &self.old.stack_key), &member.name);
            purge(store, &key, &late).map_err(|error| self.stopped(&error))?;
        }
        for (name, url) in stack.urls().filter(|_| self.purpose() == Purpose::Rekey) {
            places.remote(name, url, remotes::Purpose::Use)?.release()?;
        }
        // Only now, since two of its stores may be one.
        for (name, url) in stack.urls().filter(|_| self.purpose() == Purpose::Rekey) {
            let remote = places.remote(name, url, remotes::Purpose::Use)?;
            let purged = purge(remote.store, &Notes::key(&self.old.stack_key), &Late::default());
            purged.map_err(|error| Error::store("delete from", &remote.url, &error))?;
        }
        Ok(())
    }

    fn remains(&self, store: &str) -> Remains {
        let stack = &self.note.old.stack;
        if stack.tree_of(store).is_some() {
            return Remains { are_plain: false, are_pieces: false };
        }
        let above = stack.above(store);
        // The nearest ply that is in a group is an encrypt ply, which holds that group's objects as files.
        let member = above.iter().position(|(layer, _)| stack.tree_of(&layer.name).is_some());
        let kinds = || above[..member.map_or(above.len(), |at| at + 1)].iter().map(|(layer, _)| &layer.kind);
        Remains {
            are_plain: !kinds().any(|kind| matches!(kind, LayerKind::Encrypt { names: true, .. })),
            are_pieces: member.is_some()
                || kinds().any(|kind| matches!(kind, LayerKind::Erasure { .. } | LayerKind::Split)),
        }
    }
}
