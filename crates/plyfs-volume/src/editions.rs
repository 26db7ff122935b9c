//! The copies of the volume file that a volume's folders keep: finding the newest, and writing to them all.
//!
//! The home's file counts if the key vouches for its stack. Another folder's counts only under its seal, which
//! covers the revision and the slots too. So a store cannot bring back an old passphrase, or take one away.
//! An object store's copy is in a record that only a holder of a key can write.

use plyfs_crypto::Key;

use crate::copies::{Source, Versions};
use crate::document::Document;
use crate::editor::Editor;
use crate::home::Home;
use crate::places::Places;
use crate::{Error, ErrorKind, Result};

/// Further copies that differ are not read.
const MAX_EDITIONS: usize = 32;

/// The copies that differ, newest first, and whether each counts with no seal. The home's comes first among equals.
pub(crate) struct Editions(Vec<(Versions, bool)>);

impl Editions {
    /// Looks in the stores of `seed`, and in those that their copies name.
    pub(crate) fn gather(places: &Places, seed: &Document, home: Option<Versions>) -> Self {
        Self::search(places, seed, home, true)
    }

    fn search(places: &Places, seed: &Document, home: Option<Versions>, ask_remotes: bool) -> Self {
        let mut found: Vec<_> = home.into_iter().map(|versions| (versions, true)).collect();
        let (mut pending, mut seen) = (vec![seed.clone()], Vec::new());
        seen.extend(found.iter().map(|(versions, _)| versions.main.text()));
        let mut conflicts = Vec::new();
        while let Some(document) = pending.pop() {
            places.watch(&document.stack);
            let folders = places.keepers(&document).into_iter().filter(|folder| !places.is_home(folder));
            let remotes = if ask_remotes { places.remote_keepers(&document) } else { Vec::new() };
            let versions =
                remotes.iter().filter_map(|(remote, record)| Some(record.as_ref()?.versions(&remote.url)));
            conflicts.extend(versions.filter(|versions| !versions.copies.is_empty()));
            let records = remotes.into_iter().filter_map(|(_, record)| Some((record?.document, true)));
            for (copy, counts) in
                records.chain(folders.filter_map(|folder| Some((folder.document().ok()??, false))))
            {
                let wanted = copy.id == seed.id && copy.revision >= seed.revision;
                if wanted && found.len() < MAX_EDITIONS && !seen.contains(&copy.text()) {
                    seen.push(copy.text());
                    pending.push(copy.clone());
                    found.push((Versions::alone(copy), counts));
                }
            }
        }
        for (versions, _) in &mut found {
            conflicts.iter().for_each(|record| share_conflict(record, versions));
        }
        found.sort_by_key(|(versions, _)| std::cmp::Reverse(versions.main.revision));
        Self(found)
    }

    /// With no look at the stores.
    pub(crate) fn only(versions: Versions) -> Self {
        Self(vec![(versions, true)])
    }

    /// `document` stands in if there is no copy at all. Says whether it does.
    pub(crate) fn fall_back_on(&mut self, document: Document) -> bool {
        let none = self.0.is_empty();
        self.0.extend(none.then(|| (Versions::alone(document), true)));
        none
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Versions> {
        self.0.iter().map(|(versions, _)| versions)
    }

    /// All, but first those that need no seal, so that no other store can put costly slots in their way.
    pub(crate) fn own_first(&self) -> impl Iterator<Item = &Versions> {
        let those =
            |own| self.0.iter().filter(move |(_, counts)| *counts == own).map(|(versions, _)| versions);
        those(true).chain(those(false))
    }

    /// The newest that `key` vouches for.
    pub(crate) fn trusted(&self, places: &Places, key: &Key) -> Result<&Versions> {
        let counts = |(versions, at_home): &&(Versions, bool)| {
            if *at_home {
                versions.main.is_authentic(key) || versions.stack_key(key).is_ok()
            } else {
                versions.main.is_sealed(key)
            }
        };
        self.0.iter().find(counts).map(|(versions, _)| versions).ok_or_else(|| {
            let path = places.name.display();
            Error::damaged(format!("the volume file of {path} was altered: its stack does not match its MAC"))
        })
    }

    /// As they are now. A home that cannot be read is an error only if no store has a copy.
    pub(crate) fn again(places: &Places, known: &Document) -> Result<Self> {
        Self::reread(places, known, true)
    }

    fn reread(places: &Places, known: &Document, ask_remotes: bool) -> Result<Self> {
        let (home, failure) = match places.home.as_ref().map_or(Ok(None), Versions::read) {
            Ok(home) => (home, None),
            Err(error) => (None, Some(error)),
        };
        let mut editions = Self::search(places, known, home, ask_remotes);
        let none = editions.fall_back_on(known.clone());
        failure.filter(|_| none).map_or(Ok(editions), Err)
    }
}

/// A conflict in an object store concerns every copy of the volume file that has the same revision.
fn share_conflict(record: &Versions, versions: &mut Versions) {
    let Some((source @ Source::Record(_), _)) = record.copies.first() else { return };
    for copy in record.all() {
        let is_new = versions.all().all(|known| known.digest() != copy.digest());
        if is_new && record.main.revision == versions.main.revision {
            versions.add(source.clone(), copy.clone());
        }
    }
}

/// Makes the next revision from the newest, under the locks of all the folders that are there, and writes it to
/// each. One that takes it is enough, since the others get it from there. Returns what was written.
pub(crate) fn revise(
    places: &Places,
    known: &Document,
    key: &Key,
    change: impl FnOnce(&Versions) -> Result<Document>,
) -> Result<Document> {
    let before = Editions::again(places, known)?.trusted(places, key)?.main.clone();
    let (keepers, remotes) = (places.keepers(&before), places.remote_keepers(&before));
    // All editors lock in one order, whichever folder they start from.
    let mut editors: Vec<_> = keepers.iter().enumerate().collect();
    editors.sort_by_key(|(_, folder)| folder.identity());
    let mut editors: Vec<_> = editors.into_iter().map(|(index, folder)| (index, folder.edit())).collect();
    editors.sort_by_key(|(index, _)| *index);
    let home = editors.iter().find(|(index, _)| places.is_home(&keepers[*index]));
    if let Some((_, Ok(home))) = home {
        home.refuse_symlink()?;
    }

    let now = Editions::again(places, known)?;
    let now = now.trusted(places, key)?;
    let document = change(now)?.next(key, &places.file_path())?;
    let save = |editor: &Result<Editor<'_>>| editor.as_ref().map_err(Error::clone)?.save(&document);
    let sent = remotes.iter().map(|(remote, _)| remote.save(&places.origin, &document, Some(now)));
    editors
        .iter()
        .map(|(_, editor)| save(editor))
        .chain(sent)
        .reduce(|first, next| next.or(first))
        .unwrap_or_else(|| {
            Err(Error::system("write in", &places.name, "none of the volume's stores is there"))
        })?;
    if let Some((_, Ok(home))) = home {
        for name in now.files() {
            home.remove_copy(name)?;
            log::warn!("merged {}, a copy of the volume file, and deleted it", name.display());
        }
    }
    Ok(document)
}

/// Gives the newest sealed copy to each store that is there and lacks it. A full disk must not stop a mount,
/// so a folder may be left out; [`notices`] then says so.
pub(crate) fn spread(places: &Places, known: &Document, key: &Key) {
    let Ok(editions) = Editions::again(places, known) else { return };
    let sealed = |document: &&Document| document.id == known.id && document.is_sealed(key);
    let Some(newest) = editions.all().map(|versions| &versions.main).find(sealed) else { return };
    let lacks = |folder: &&Home| match folder.document() {
        Ok(Some(copy)) if copy.id != newest.id => false,
        Ok(Some(copy)) if copy.revision < newest.revision => true,
        Ok(Some(copy)) if places.is_home(folder) => !copy.is_authentic(key),
        Ok(Some(copy)) => !copy.is_sealed(key),
        Ok(None) => true,
        Err(error) => error.kind() == ErrorKind::Damaged,
    };
    let keepers = places.keepers(newest);
    for (remote, record) in places.remote_keepers(newest) {
        // One of format 1 moves to the log area, where it is found with no listing of the whole store.
        if !record.is_some_and(|it| it.stored.area.is_some() && it.is_current(&places.origin, newest))
            && let Err(error) = remote.save(&places.origin, newest, None)
        {
            log::warn!("a store keeps an old volume file: {error}");
        }
    }
    for folder in keepers.iter().filter(|_| keepers.len() > 1 || newest.stack.has_urls()).filter(lacks) {
        // Another editor may have come first.
        let saved = folder.edit().and_then(|editor| match lacks(&folder) {
            true => editor.refuse_symlink().and_then(|()| editor.save(newest)),
            false => Ok(()),
        });
        if let Err(error) = saved {
            log::warn!("a store keeps an old volume file: {error}");
        }
    }
}

/// The folders that are there, but whose copy is not the newest. It waits for no object store.
pub(crate) fn notices(places: &Places, known: &Document) -> Vec<String> {
    let Ok(editions) = Editions::reread(places, known, false) else { return Vec::new() };
    let Some(newest) = editions.all().next().map(|versions| &versions.main) else { return Vec::new() };
    let notice = |folder: &Home| {
        if let Err(error) = folder.refuse_newer() {
            return Some(format!("{error}; the folder is left as it is"));
        }
        let what = match folder.document() {
            Ok(Some(copy)) if copy.text() == newest.text() => return None,
            Ok(Some(copy)) if copy.revision < newest.revision => "is out of date; a mount renews it",
            Ok(Some(_)) => "was changed apart from the other copies; `plyfs passwd` makes them alike",
            _ if places.is_home(folder) => return None,
            _ => "is missing or damaged; a mount writes it again",
        };
        Some(format!("{} {what}", folder.file_path().display()))
    };
    places.keepers(newest).iter().filter_map(notice).collect()
}
