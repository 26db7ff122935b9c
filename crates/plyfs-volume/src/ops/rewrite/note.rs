//! The `[rewrite]` table, which the volume file has for as long as `upgrade` or `rekey` is unfinished.
//!
//! It holds the volume file as it was and as it will be. So whichever of the two a store has, the secret of the new one is
//! enough to go on. No old secret leads to a new key.

use std::path::Path;

use plyfs_crypto::Key;
use toml::Table;

use crate::document::Document;
use crate::fields::{Fields, encode, hex, table};
use crate::{Error, ErrorKind, Result, Volume};

pub(crate) const FIELD: &str = "rewrite";
const MAC: &str = "rewrite note";

/// What a rewrite is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Upgrade,
    Rekey,
}

impl Purpose {
    /// Its command.
    pub fn name(self) -> &'static str {
        match self {
            Self::Upgrade => "upgrade",
            Self::Rekey => "rekey",
        }
    }
}

/// How far a rewrite has got.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// Nothing has been moved.
    Begun,
    /// The new stack has been made, and no other device writes any more.
    Moving,
    /// The new stack has everything.
    Moved,
}

const STAGES: [(Stage, &str); 3] =
    [(Stage::Begun, "begun"), (Stage::Moving, "moving"), (Stage::Moved, "moved")];

#[derive(Clone)]
pub(super) struct Note {
    pub(super) stage: Stage,
    /// Without its slots.
    pub(super) old: Document,
    pub(super) new: Document,
}

impl Note {
    /// The note in `document`, if it has one that is well formed. With a `stack_key`, it must be authentic too.
    pub(super) fn read(document: &Document, stack_key: Option<&Key>) -> Option<Self> {
        let mut all = document.extra(FIELD)?.as_table()?.clone();
        let mac = Fields::root(&all).bytes("mac").ok()?;
        all.remove("mac");
        let fields = Fields::root(&all);
        let file = |key| Document::parse(fields.text(key).ok()?.as_bytes(), Path::new("")).ok();
        let stage = STAGES.iter().find(|(_, word)| fields.text("stage").is_ok_and(|text| text == *word))?.0;
        let is_authentic = stack_key.is_none_or(|key| key.verifies(MAC, &canonical(&all), &mac));
        Some(Self { stage, old: file("old")?, new: file("new")? }).filter(|_| is_authentic)
    }

    /// `document` with this note, under the stack key of the new volume file.
    pub(super) fn put_in(&self, document: Document, stack_key: &Key) -> Document {
        let stage = STAGES.iter().find(|(stage, _)| *stage == self.stage).map_or("", |(_, word)| word);
        let mut all = table([
            ("stage", stage.into()),
            ("old", self.old.spare_text().into()),
            ("new", self.new.text().into()),
        ]);
        all.insert("mac".into(), hex(&stack_key.mac(MAC, &canonical(&all))));
        document.with_extra(FIELD, Some(all.into()))
    }

    pub(super) fn purpose(&self) -> Purpose {
        if self.old.id == self.new.id { Purpose::Upgrade } else { Purpose::Rekey }
    }
}

fn canonical(note: &Table) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode(&note.clone().into(), &mut bytes);
    bytes
}

impl Volume {
    /// The rewrite that its volume file says is unfinished.
    #[doc(hidden)]
    pub fn unfinished(&self) -> Option<Purpose> {
        Note::read(&self.versions().main, None).map(|note| note.purpose())
    }

    /// Fails if a part of the files may be in another stack than that of `document`.
    pub(crate) fn refuse_unfinished(&self, document: &Document) -> Result<()> {
        if document.extra(FIELD).is_none() {
            return Ok(());
        }
        let path = self.path().display();
        let (command, hint) = match Note::read(document, None).map(|note| note.purpose()) {
            Some(Purpose::Upgrade) => ("upgrade", "run it again; it goes on where it stopped"),
            Some(Purpose::Rekey) => {
                ("rekey", "run it again, with the same new passphrase; it goes on where it stopped")
            }
            None => return Err(Error::damaged(format!("the note of a rewrite of {path} is malformed"))),
        };
        Err(Error::new(ErrorKind::Refused, format!("`plyfs {command}` has not finished with {path}"), hint))
    }
}
