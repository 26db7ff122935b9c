//! Whether a folder may become a store: it holds nothing of the user's, and is apart from the other stores.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use plyfs_core::litter::is_litter;
use plyfs_objects::store::{LOG, Name, Url};
use plyfs_plies::folder::{PRIVATE, VOLUME_FILE};

use crate::document::Document;
use crate::home::Home;
use crate::mark::Mark;
use crate::objects_folder::OBJECTS;
use crate::paths::{is_within, real};
use crate::transparent::refuse_lookalikes;
use crate::{Error, Result};

/// Refuses a `store` that overlaps one of `others`, or that has the folder `volume` inside.
pub(crate) fn refuse_overlap(store: &Path, others: &[PathBuf], volume: Option<&Path>) -> Result<()> {
    let refuse = |how: &str, other: &Path| {
        let message = format!("the store {} {how} {}", store.display(), other.display());
        Err(Error::refused(message, "give each store a folder of its own, beside the others"))
    };
    for other in others {
        match (is_within(store, other), is_within(other, store)) {
            (true, true) => return refuse("is the same folder as the store", other),
            (true, false) => return refuse("is inside the store", other),
            (false, true) => return refuse("contains the store", other),
            (false, false) => {}
        }
    }
    let Some(volume) = volume else { return Ok(()) };
    if is_within(volume, store) && !is_within(store, volume) {
        return refuse("contains the volume's folder", volume);
    }
    match [PRIVATE, VOLUME_FILE].map(|name| volume.join(name)).iter().find(|own| is_within(store, own)) {
        Some(own) => refuse("is in the way of", own),
        None => Ok(()),
    }
}

/// Refuses a folder that holds anything but litter, the ways to the real paths `stores` and, if `plain`, plain files.
pub(crate) fn refuse_unfit(folder: &Home, stores: &[PathBuf], plain: bool) -> Result<()> {
    let refuse = |what: &str, hint| Err(Error::refused(format!("{} {what}", folder.path.display()), hint));
    if folder.has_file() {
        return refuse(
            &format!("is already a volume, or a store of one: it holds {VOLUME_FILE}"),
            "use `plyfs mount`, or choose another folder",
        );
    }
    let failed = |error| Error::system("list", &folder.path, error);
    let mut names = folder.path.read_dir().map_err(failed)?.map(|entry| entry.map(|entry| entry.file_name()));
    let leads_on = |name: &OsStr| stores.iter().any(|store| store.starts_with(real(&folder.path.join(name))));
    // A killed `init` leaves a mark, and no spare. Its objects are so much chaff.
    let is_own = |name: &OsStr| name == PRIVATE || name == OBJECTS && Mark::read(folder).is_some();
    let occupies = |name: &OsStr| !is_own(name) && !is_litter(name) && !leads_on(name);
    let first =
        names.find(|name| name.as_ref().map_or(true, |name| occupies(name))).transpose().map_err(failed)?;
    let elsewhere = |spare: &Document| !spare.stack.is_in_place() || spare.stack.has_objects();
    match (first, folder.spare()) {
        (Some(_), Ok(None)) if plain => refuse_lookalikes(&folder.path),
        (None, Ok(spare)) if !spare.as_ref().is_some_and(elsewhere) => {
            rustix::fs::access(&folder.path, rustix::fs::Access::WRITE_OK)
                .map_err(|errno| Error::system("write in", &folder.path, errno))
        }
        (Some(name), Ok(None)) => refuse(
            &format!("is not empty: it holds `{}`", name.display()),
            "choose an empty folder, then mount the volume and move your files in; or see `init --transparent`",
        ),
        _ => refuse(
            "holds a volume that has lost its volume file",
            "run `plyfs recover` with its recovery key",
        ),
    }
}

/// The scheme of the stores whose objects have such names.
fn scheme_by_name(name: &OsStr) -> Option<&'static str> {
    let name = name.to_str()?;
    match name.strip_suffix(".png") {
        Some(stem) => Name::parse(stem).map(|_| "album"),
        None => Name::parse(name).map(|_| "packed"),
    }
}

/// A killed run may have left a part of an object.
fn is_leftover(name: &OsStr) -> bool {
    is_litter(name) || Path::new(name).extension() == Some("part".as_ref())
}

fn names_in(folder: &Path) -> impl Iterator<Item = OsString> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name())
}

/// The scheme of the object store in `folder`, if it holds any object.
pub(crate) fn scheme_of(folder: &Path) -> Option<&'static str> {
    names_in(folder).find_map(|name| scheme_by_name(&name))
}

/// The same, if it holds nothing else.
pub fn object_store_in(folder: &Path) -> Option<&'static str> {
    let is_log = |name: &OsStr| name == LOG && folder.join(LOG).is_dir();
    let names = names_in(folder).filter(|name| !is_leftover(name) && !is_log(name));
    let mut schemes = names.map(|name| scheme_by_name(&name));
    let first = schemes.next()??;
    schemes.all(|scheme| scheme == Some(first)).then_some(first)
}

/// Refuses to start a store in a folder that is in use for something else.
pub(crate) fn refuse_strangers(url: &Url) -> Result<()> {
    let Some(folder) = url.local_path().filter(|folder| scheme_of(folder) != Some(url.scheme())) else {
        return Ok(());
    };
    names_in(folder).find(|name| !is_leftover(name)).map_or(Ok(()), |name| {
        let message = format!("{url} is neither empty nor such a store: it holds `{}`", name.display());
        Err(Error::refused(message, "choose an empty folder"))
    })
}
