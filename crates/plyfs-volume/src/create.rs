//! Making a volume. All that can be refused is refused before a passphrase is needed.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use plyfs_core::{Access, Errno};
use plyfs_crypto::{Cost, Key};
use plyfs_objects::add_chaff;
use plyfs_objects::store::Url;
use plyfs_plies::folder::PRIVATE;

use crate::document::Document;
use crate::home::Home;
use crate::objects_folder::{self, OBJECTS};
use crate::paths::real;
use crate::places::Places;
use crate::pointers::door;
use crate::record::Record;
use crate::remote::Remote;
use crate::remotes::{Purpose, Remotes};
use crate::site::Site;
use crate::slot::{Slot, random_key};
use crate::sync_clients::refuse_synced_copies;
use crate::vacancy::{refuse_overlap, refuse_strangers, refuse_unfit};
use crate::{Claim, Deniability, Error, RecoveryKey, Result, Secret, Sharing, Stack, parse_url};

const MOST_CHAFF: u64 = 16 << 20;

/// A volume that has its stores and its key, but of which nothing is written yet.
pub struct NewVolume {
    key: Key,
    document: Document,
    /// In the order of the stack.
    stores: Vec<Home>,
    remotes: Vec<Remote>,
    deniability: Option<Deniability>,
    claim: Claim,
}

impl NewVolume {
    /// Claims the folder `path` and those of the stores. All must exist, and hold nothing but litter such as
    /// `lost+found`. The lone store of a transparent stack may hold plain files. Stores may be inside `path`, but not
    /// inside each other.
    ///
    /// `path` may instead be the URL of one of the stack's object stores. Those may hold other volumes, and each is
    /// tried with an object.
    pub fn begin(path: &Path, stack: Stack) -> Result<Self> {
        let places = Arc::new(match parse_url(path)? {
            Some(url) => without_folder(url, &stack)?,
            None => Places::at_origin(Home::find(path)?),
        });
        if places.home.as_ref().is_some_and(|home| home.kernel.is_some()) {
            return Err(crate::kernel::has_no_plies(&places.name));
        }
        let urls: Vec<Url> = stack.urls().map(|(name, url)| places.url_of(name, url)).collect();
        if let Some((_, url)) = urls.iter().enumerate().find(|(index, url)| urls[..*index].contains(url)) {
            return Err(Error::refused(
                format!("the store {url} is named twice"),
                "give each store a URL of its own",
            ));
        }
        let mut paths: Vec<PathBuf> = stack.folders().map(|(_, path)| places.declared(path)).collect();
        let folders = paths.len();
        paths.extend(urls.iter().filter_map(Url::local_path).map(Into::into));
        for (index, store) in paths.iter().enumerate() {
            refuse_overlap(store, &paths[..index], places.home.as_ref().map(|home| &*home.path))?;
        }
        refuse_synced_copies(&places, None, &stack)?;
        let stores = paths[..folders].iter().map(|path| places.open(path)).collect::<Result<Vec<_>>>()?;
        let key = random_key()?;
        let document = Document::new(&key, stack);
        let claim = Claim::take(&places, &document, Access::Write, Sharing::Alone)
            .and_then(|claim| places.home.iter().chain(&stores).try_fold(claim, Claim::and));
        // Looked at under the locks, but reported first: "already a volume" says more than "in use".
        let plain =
            |folder: &Home| document.stack.takes_plain_files() && stores.iter().any(|store| store.is(folder));
        let ways: Vec<_> = paths.iter().map(|path| real(path)).collect();
        places.home.iter().try_for_each(|home| refuse_unfit(home, &ways, plain(home)))?;
        stores.iter().try_for_each(|store| refuse_unfit(store, &[], plain(store)))?;
        let claim = claim?;

        let deniability = deniability(&places, &document.stack, &urls)?;
        let setting =
            (deniability.is_some() || document.stack.has_objects()).then_some(deniability.is_some());
        let document = Document::new(&key, document.stack.with_deniable(setting));
        urls.iter().try_for_each(|url| places.remotes.admit(url))?;
        places.remotes.stack_key.get_or_init(|| Document::first_stack_key(&key));
        let remotes = document.stack.urls().map(|(name, url)| places.remote(name, url, Purpose::Use));
        let remotes = remotes.collect::<Result<_>>()?;
        Ok(Self { key, document, stores, remotes, deniability, claim })
    }

    /// Why the volume will be deniable, if it will.
    pub fn deniability(&self) -> Option<Deniability> {
        self.deniability
    }

    /// The recovery key that the volume will have.
    pub fn recovery_key(&self) -> RecoveryKey {
        RecoveryKey(self.key.clone())
    }

    /// Fails, as [`create`](Self::create) would, if the passphrase opens another volume in one of the object stores.
    pub fn check(&self, passphrase: &Secret) -> Result<()> {
        self.remotes
            .iter()
            .try_for_each(|remote| remote.refuse_taken(&mut door(remote, passphrase)).map(drop))
    }

    /// Readies the stores, and writes the volume file to each, durably. After a failure the folders are empty again,
    /// and what is left in an object store is so much chaff.
    pub fn create(mut self, passphrase: &Secret, cost: Cost) -> Result<()> {
        self.document.slots.push(Slot::new(&self.document.id, &self.key, passphrase, cost)?);
        let site = Site::new(&self.claim, &self.document, Some(&self.key))?;
        let bare: Vec<_> = self.stores.iter().filter(|store| !store.path.join(OBJECTS).exists()).collect();
        self.write(&site, passphrase, cost).inspect_err(|_| {
            bare.iter().for_each(|store| _ = objects_folder::remove(store));
            for folder in site.places().home.iter().chain(&self.stores) {
                let _ = std::fs::remove_file(folder.file_path());
                let _ = std::fs::remove_dir_all(folder.path.join(PRIVATE));
            }
        })
    }

    /// The ways in come last, so that what a kill leaves is either a volume, or free for another try.
    fn write(&self, site: &Arc<Site>, passphrase: &Secret, cost: Cost) -> Result<()> {
        let (stack, places) = (&self.document.stack, site.places());
        if !places.is_all(stack) {
            stack
                .folders()
                .zip(&self.stores)
                .try_for_each(|((name, _), store)| site.mark(name)?.put(store))?;
        }
        let is_deniable = self.document.is_deniable(places);
        for tree in stack.trees() {
            let own = self.remotes.iter().find(|remote| remote.name == tree.head.name);
            own.map_or(Ok(()), |remote| remote.create_tree(stack.layout(tree, is_deniable)))?;
        }
        let tower = site.tower(vec![self.key.clone()], vec![self.key.fingerprint()]);
        (tower.create(&stack.top().name))
            .and_then(|()| site.close_trees(|_| None, |_| true))
            .map_err(|error| site.explain("make", &error))?;
        drop(tower);
        self.remotes.iter().try_for_each(scatter_chaff)?;

        let document = self.document.clone().next(&self.key, &places.file_path())?;
        let point = |remote: &Remote| {
            let mut record = Record::new(&remote.name, &places.origin, &document);
            // The record goes first here, since a pointer without one would block its passphrase.
            remote.write(&mut record)?;
            remote.point(
                &mut record,
                &mut door(remote, passphrase),
                (document.slots[0].id(), cost),
                &self.key,
            )
        };
        let mut folders = places.home.iter().chain(self.stores.iter().filter(|store| !places.is_home(store)));
        (self.remotes.iter().try_for_each(point))
            .and_then(|()| folders.try_for_each(|folder| folder.edit()?.save(&document)))
            .inspect_err(|_| self.remotes.iter().for_each(|remote| _ = remote.release()))
    }
}

fn deniability(places: &Places, stack: &Stack, urls: &[Url]) -> Result<Option<Deniability>> {
    if stack.deniable == Some(true) {
        return Ok(Some(Deniability::Asked));
    }
    if stack.has_pictures() {
        return Ok(Some(Deniability::Pictures));
    }
    for url in urls {
        refuse_strangers(url)?;
        let objects = places.remotes.open(url, Purpose::Make)?.list();
        if !objects.map_err(|error| Error::store("use", url, &error))?.is_empty() {
            return Ok(Some(Deniability::SharedStore));
        }
    }
    Ok(None)
}

/// The places of a volume that is made by the URL of one of its stores.
fn without_folder(url: Url, stack: &Stack) -> Result<Places> {
    let mut paths =
        stack.folders().map(|(_, path)| path).chain(stack.urls().filter_map(|(_, url)| url.local_path()));
    if let Some(path) = paths.find(|path| path.is_relative()) {
        let message =
            format!("the path {} is relative, but {url} is no folder to start from", path.display());
        return Err(Error::refused(message, "make it absolute"));
    }
    let Some((own, _)) = stack.urls().find(|(_, store)| **store == url) else {
        let message = format!("{url} is none of the stack's stores");
        return Err(Error::refused(message, "name it among them too, or give a folder as VOLUME"));
    };
    Ok(Places::at_url(url, own, PathBuf::new(), Remotes::default()))
}

/// So that every store holds objects that no passphrase explains. A store that is short of room gets less.
fn scatter_chaff(remote: &Remote) -> Result<()> {
    let most = remote.store.space().map_or(MOST_CHAFF, |space| MOST_CHAFF.min(space.available / 8));
    match add_chaff(&*remote.store, rand::random_range(most / 16..=most), &|_| ()) {
        Err(error) if !error.is(Errno::NOSPC) => Err(remote.failed("write to", &error)),
        _ => Ok(()),
    }
}
