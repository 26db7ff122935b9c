//! The stores during a rewrite: finding all of them, keeping the note in them, and readying them.

use std::time::Duration;

use plyfs_crypto::Key;
use plyfs_objects::store::lease;
use plyfs_objects::{Store, rekey};

use super::note::{self, Note, Stage};
use super::staging::Staging;
use super::{Purpose, Rewrite, Role};
use crate::copies::Disputed;
use crate::home::Home;
use crate::mark::Mark;
use crate::pointers::door;
use crate::record::Record;
use crate::vacancy::refuse_unfit;
use crate::{Error, ErrorKind, Layer, LayerKind, Result, editions, remotes};

impl Rewrite {
    /// The folder of a store, if it bears the mark of either side.
    fn folder(&self, name: &str, path: &std::path::Path) -> Result<Home> {
        let (places, Note { old, new, .. }) = (&self.old.places, &self.note);
        let folder = places.open(&places.path_of(name, path)).map_err(|error| self.absent(name, &error))?;
        let is_it = match Mark::read(&folder) {
            Some(mark) => {
                mark.name == name && [&self.old, &self.new].iter().any(|it| mark.is_authentic(&it.stack_key))
            }
            None => folder.holds(&old.id) || folder.holds(&new.id),
        };
        if is_it || self.replaces_missing() && refuse_unfit(&folder, &[], false).is_ok() {
            return Ok(folder);
        }
        Err(self.absent(name, &format!("{} holds none of the volume", folder.path.display())))
    }

    /// Each folder store, by name.
    pub(super) fn folders(&self) -> Result<Vec<(&str, Home)>> {
        self.note.old.stack.folders().map(|(name, path)| Ok((name, self.folder(name, path)?))).collect()
    }

    /// A released group can gain no store, so an upgrade takes an empty one in the place of one that is lost.
    fn replaces_missing(&self) -> bool {
        self.claim.accepts_stale && self.purpose() == Purpose::Upgrade
    }

    /// Whether the ply `name`, which is missing, is to be done without. A tree that is there but does not open may have
    /// what no other has.
    pub(super) fn is_replaced(&self, name: &str) -> bool {
        let is_empty = |store: &&Layer| match &store.kind {
            LayerKind::Objects { url } => (self.old.places.remote(&store.name, url, remotes::Purpose::Look))
                .and_then(|remote| remote.has_tree())
                .is_ok_and(|has_tree| !has_tree),
            _ => true,
        };
        self.replaces_missing()
            && self.note.old.stack.layer(name).is_ok_and(|layer| layer.stores().iter().all(is_empty))
    }

    fn absent(&self, name: &str, why: &dyn std::fmt::Display) -> Error {
        let (verb, path) = (self.purpose().name(), self.old.places.name.display());
        let hint = match self.purpose() {
            Purpose::Upgrade => {
                "attach it; if it is lost, put an empty folder or store in its place, and add --degraded"
            }
            Purpose::Rekey => "attach it; if it is lost, run `plyfs store replace` or `store remove` first",
        };
        Error::new(
            ErrorKind::TooFewStores,
            format!("cannot {verb} {path} without its store `{name}`: {why}"),
            hint,
        )
    }

    /// Fails unless every store is there.
    pub(super) fn check_stores(&self) -> Result<()> {
        for (name, url) in self.note.old.stack.urls() {
            let visit = |side: &super::Side| side.places.visit(name, url, remotes::Purpose::Use).map(drop);
            match visit(&self.old) {
                Err(_) if self.note.stage == Stage::Moved && visit(&self.new).is_ok() => {}
                Err(error) if error.kind() == ErrorKind::NotFound && self.replaces_missing() => {}
                visited => visited.map_err(|error| self.absent(name, &error))?,
            }
        }
        for (_, folder) in self.folders()?.iter().filter(|_| !self.found.1) {
            if self.staging(folder, Staging::is_taken)? {
                let message =
                    format!("{} holds files of an earlier rewrite, in .plyfs", folder.path.display());
                return Err(Error::refused(
                    message,
                    "put back the plyfs.toml that has its `[rewrite]` table",
                ));
            }
        }
        Ok(())
    }

    pub(super) fn staging<T>(
        &self,
        folder: &Home,
        work: impl FnOnce(&Staging) -> plyfs_core::Result<T>,
    ) -> Result<T> {
        let done = Staging::open(folder).and_then(|staging| work(&staging));
        done.map_err(|error| {
            self.stopped_by(&format!("cannot write in {}: {error}", folder.path.display()), &error)
        })
    }

    /// Puts the note in the volume file. From then on nothing else opens the volume.
    pub(super) fn announce(&mut self) -> Result<()> {
        let (places, file) = (&self.old.places, &self.found.0);
        for (name, folder) in self.folders()?.iter().filter(|_| !places.is_all(&file.stack)) {
            Mark::new(file.id, name, &places.origin, &self.old.stack_key).put(folder)?;
        }
        for (name, url) in
            file.stack.urls().filter(|(name, url)| places.visit(name, url, remotes::Purpose::Use).is_err())
        {
            if self.replaces_missing() {
                places.remotes.admit(&places.url_of(name, url))?;
                places.remote(name, url, remotes::Purpose::Use)?.save(&places.origin, file, None)?;
            }
        }
        self.advance(Stage::Begun)
    }

    /// Notes `stage` in every store.
    pub(super) fn advance(&mut self, stage: Stage) -> Result<()> {
        self.note.stage = stage;
        let (places, stack_key) = (&self.old.places, &self.old.stack_key);
        let known =
            Some(&self.found.0).filter(|found| found.id == self.note.old.id).unwrap_or(&self.note.old);
        let is_own = |file: &_| Note::read(file, Some(&self.new.stack_key)).is_some();
        let written = editions::revise(places, known, stack_key, |now| {
            let is_rival =
                |file: &crate::document::Document| file.extra(note::FIELD).is_some() && !is_own(file);
            if now.main.stack.table != self.note.old.stack.table || now.all().any(is_rival) {
                let message =
                    format!("the volume file of {} has been changed elsewhere", places.name.display());
                return Err(Error::refused(message, "let that command finish, and run this again"));
            }
            Ok(self.note.put_in(now.merged(stack_key, Some(Disputed::Keep)), &self.new.stack_key))
        })?;
        for (_, folder) in self.folders()? {
            if folder.document().ok().flatten().is_none_or(|file| file.digest() != written.digest()) {
                folder.edit()?.save(&written)?;
            }
        }
        for (name, url) in written.stack.urls() {
            let (remote, record) = places.visit(name, url, remotes::Purpose::Use)?;
            if !record.is_some_and(|record| record.is_current(&places.origin, &written)) {
                remote.save(&places.origin, &written, None)?;
            }
        }
        self.found = (written, true);
        Ok(())
    }

    pub(super) fn make_new_stack(&self) -> Result<()> {
        self.folders()?.iter().try_for_each(|(_, folder)| self.staging(folder, Staging::make))?;
        if self.purpose() == Purpose::Rekey {
            let (places, stack_key) = (&self.new.places, &self.new.stack_key);
            let file =
                self.note.put_in(self.note.new.clone(), stack_key).next(stack_key, &places.file_path())?;
            for (name, url) in file.stack.urls() {
                let remote = places.remote(name, url, remotes::Purpose::Use)?;
                let mut record = remote.read()?.unwrap_or_else(|| Record::new(name, &places.origin, &file));
                remote.write(&mut record)?;
                if let Some((passphrase, cost)) = &self.way_in {
                    let slot = (file.slots[0].id(), *cost);
                    remote.point(&mut record, &mut door(&remote, passphrase), slot, &self.new.keys[0])?;
                }
            }
        }
        if self.moves_objects() { Ok(()) } else { self.create_stack() }
    }

    fn create_stack(&self) -> Result<()> {
        let (site, stack) = (self.site(Role::New)?, &self.note.new.stack);
        for tree in stack.trees() {
            let LayerKind::Objects { url } = &tree.head.kind else { continue };
            let remote = self.new.places.remote(tree.name, url, remotes::Purpose::Use)?;
            if !remote.has_tree()? {
                remote.create_tree(stack.layout(tree, site.is_deniable()))?;
            }
        }
        let tower = site.tower(self.new.keys.clone(), self.new.keys.iter().map(Key::fingerprint).collect());
        let made = tower.create(&stack.top().name).and_then(|()| site.close_trees(|_| None, |_| true));
        made.map_err(|error| self.stopped(&error))
    }

    /// Gives each old tree its marker, and waits until every writer must have seen that.
    pub(super) fn shut_out_writers(&self) -> Result<()> {
        let stack = &self.note.old.stack;
        // A released group lets nobody write.
        if stack.needs_upgrade() || !stack.has_objects() {
            return Ok(());
        }
        let longest = self.with(self.site(Role::Old)?, &self.old, |old| {
            let mut longest = Duration::ZERO;
            for (tree, open) in
                stack.trees().into_iter().filter_map(|it| Some((it, old.site.trees.opened(it.name)?)))
            {
                let retired = rekey::retire(open.group.clone(), &old.site.tree_key(tree)?);
                retired.map_err(|error| self.stopped(&error))?;
                longest = longest.max(lease(open.group.reach()));
            }
            self.bring_up_to_date(old).map(|()| longest)
        })?;
        std::thread::sleep(longest);
        Ok(())
    }

    /// A released group changes no mode, and only root can empty a directory that is read-only.
    pub(super) fn open_up_pieces(&self) -> Result<()> {
        if !self.note.old.stack.needs_upgrade() || rustix::process::geteuid().is_root() {
            return Ok(());
        }
        self.folders()?.iter().try_for_each(|(_, folder)| self.staging(folder, Staging::make_writable))
    }
}
