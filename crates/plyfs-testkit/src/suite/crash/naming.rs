//! The steps of the work that change names.

use std::ffi::OsString;

use plyfs_core::{Access, Kind, NewNode, Owner, Ply, Rename, Result, SetAttr};

use super::Run;
use super::choose::Open;
use super::promises::{FILE_MODE, Id, Place, show};
use super::wounds::Effect;

impl Run<'_> {
    pub(super) fn create_file(&mut self, ply: &dyn Ply) -> Result<()> {
        let place = self.place(Kind::File);
        if self.promises.names().contains_key(&place) {
            Ok(())
        } else {
            self.create_at(ply, &place).map(drop)
        }
    }

    pub(super) fn populate(&mut self, ply: &dyn Ply) -> Result<()> {
        let place = self.place(Kind::File);
        if !self.promises.names().contains_key(&place) {
            let (open, len) = (self.create_at(ply, &place)?, 5000 + self.cue.dice.below(15_000));
            self.write_at(&open, 0, len)?;
            self.open.pop();
        }
        Ok(())
    }

    fn create_at(&mut self, ply: &dyn Ply, place: &Place) -> Result<Open> {
        let directory = self.directory(ply, place.0)?;
        let (id, new) = self.announce(place, NewNode::new(Kind::File, FILE_MODE));
        let (_, file) = directory.create_open(Some(&place.1), &new)?;
        Ok(self.hold(Open { id, access: Access::Write, file }))
    }

    pub(super) fn create_other(&mut self, ply: &dyn Ply) -> Result<()> {
        let target = OsString::from("t".repeat(self.cue.dice.one_of([9, 1000, 4095])));
        let new = self.cue.dice.one_of([NewNode::new(Kind::Directory, 0o755), NewNode::symlink(&target)]);
        let place = self.place(new.kind);
        if self.promises.names().contains_key(&place) {
            return Ok(());
        }
        let directory = self.directory(ply, place.0)?;
        directory.create(&place.1, &self.announce(&place, new).1).map(drop)
    }

    fn announce<'n>(&mut self, place: &Place, new: NewNode<'n>) -> (Id, NewNode<'n>) {
        let id = self.cue.index + 1;
        self.promises.add(id, new.kind, new.target.as_encoded_bytes().to_vec());
        self.effects.extend([Effect::Named(id, place.clone()), Effect::Stored]);
        self.note(format!("create {:?} {id} as {}", new.kind, show(place)));
        self.promises.change_names(|names| _ = names.insert(place.clone(), id));
        (id, NewNode { owner: Some(Owner { uid: id as u32, gid: 0 }), ..new })
    }

    /// Saves a file as editors do.
    pub(super) fn replace(&mut self, ply: &dyn Ply) -> Result<()> {
        let (draft, place) = (self.place(Kind::File), self.place(Kind::File));
        if self.promises.names().contains_key(&draft) {
            return Ok(());
        }
        let (open, len) = (self.create_at(ply, &draft)?, self.span(0));
        self.write_at(&open, 0, len)?;
        self.sync_file(&open)?;
        self.rename_to(ply, &draft, &place, Rename::Replace)
    }

    pub(super) fn rename(&mut self, ply: &dyn Ply) -> Result<()> {
        let Some((from, id)) = self.entry(&[Kind::File, Kind::Symlink, Kind::Directory]) else {
            return Ok(());
        };
        let kind = self.promises.node(id).kind;
        let to = self.place(kind);
        let how = match self.promises.names().get(&to) {
            None => self.cue.dice.one_of([Rename::Replace, Rename::NoReplace]),
            Some(_) if kind == Kind::Directory || self.cue.dice.percent(20) => Rename::Exchange,
            Some(_) => Rename::Replace,
        };
        self.rename_to(ply, &from, &to, how)
    }

    fn rename_to(&mut self, ply: &dyn Ply, from: &Place, to: &Place, how: Rename) -> Result<()> {
        let (source, target) = (self.directory(ply, from.0)?, self.directory(ply, to.0)?);
        self.note(format!("rename {} to {}: {how:?}", show(from), show(to)));
        let (id, other) = (self.promises.names()[from], self.promises.names().get(to).copied());
        self.effects.push(Effect::Named(id, to.clone()));
        self.effects.extend(other.filter(|&other| other != id).map(|other| match how {
            Rename::Exchange => Effect::Named(other, from.clone()),
            _ => Effect::Removed(other),
        }));
        self.promises.change_names(|names| {
            match names.insert(to.clone(), id) {
                Some(other) if other == id || how == Rename::Exchange => names.insert(from.clone(), other),
                _ => names.remove(from),
            };
        });
        source.rename(&from.1, &*target, &to.1, how)
    }

    pub(super) fn link(&mut self, ply: &dyn Ply) -> Result<()> {
        let (Some((from, id)), to) = (self.entry(&[Kind::File]), self.place(Kind::File)) else {
            return Ok(());
        };
        if self.promises.names().contains_key(&to) {
            return Ok(());
        }
        let (node, directory) = (self.node(ply, &from)?, self.directory(ply, to.0)?);
        self.note(format!("link {id} as {}", show(&to)));
        self.effects.push(Effect::Named(id, to.clone()));
        self.promises.change_names(|names| _ = names.insert(to.clone(), id));
        directory.link(&to.1, &*node).map(drop)
    }

    pub(super) fn remove(&mut self, ply: &dyn Ply) -> Result<()> {
        let Some((place, id)) = self.entry(&[Kind::File, Kind::Symlink, Kind::Directory]) else {
            return Ok(());
        };
        if self.promises.names().keys().any(|inside| inside.0 == id) {
            return Ok(());
        }
        self.remove_at(ply, &place, id)
    }

    pub(super) fn remove_written_off(&mut self, ply: &dyn Ply) -> Result<()> {
        for (place, id) in self.entries(&[Kind::File]) {
            if self.promises.node(id).is_written_off {
                self.remove_at(ply, &place, id)?;
            }
        }
        Ok(())
    }

    fn remove_at(&mut self, ply: &dyn Ply, place: &Place, id: Id) -> Result<()> {
        let directory = self.directory(ply, place.0)?;
        self.note(format!("remove {}", show(place)));
        self.effects.push(Effect::Removed(id));
        self.promises.change_names(|names| _ = names.remove(place));
        if self.promises.node(id).kind == Kind::Directory {
            directory.rmdir(&place.1)
        } else {
            directory.unlink(&place.1)
        }
    }

    pub(super) fn sync_entries(&mut self, ply: &dyn Ply) -> Result<()> {
        let (id, _) = self.place(Kind::File);
        self.note(format!("sync the entries of {id}"));
        self.directory(ply, id)?.sync_entries()?;
        if !self.machine.is_dead() {
            self.promises.directory_synced(id);
        }
        Ok(())
    }

    /// Sets any mtime, which a recovery must therefore not trust.
    pub(super) fn touch(&mut self, ply: &dyn Ply) -> Result<()> {
        let Some((place, id)) = self.entry(&[Kind::File, Kind::Directory]) else { return Ok(()) };
        self.note(format!("set the mtime of {id}"));
        self.effects.push(Effect::Changed(id, 0..0));
        self.node(ply, &place)?
            .set_attr(&SetAttr { mtime: Some(self.cue.dice.time()), ..SetAttr::default() })
            .map(drop)
    }
}
