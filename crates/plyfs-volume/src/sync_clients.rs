//! Folders that a sync client manages. The client writes there too, so none can be one copy of a mirror: it would
//! bring deleted files back, and change one copy behind the others' backs.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use crate::home::Home;
use crate::paths::real;
use crate::places::Places;
use crate::site::Site;
use crate::{Error, Result, Stack, watchdog};

/// What each client keeps at the top of its folder.
const MARKERS: &[(&str, &str)] = &[
    (".dropbox.cache", "Dropbox"),
    (".stfolder", "Syncthing"),
    (".csync_journal.db", "Nextcloud or ownCloud"),
    (".tmp.drivedownload", "Google Drive"),
    (".tmp.driveupload", "Google Drive"),
    (".insync-trash", "Insync"),
    (".849C9593-D756-4E56-8D6E-42412F2A707B", "OneDrive"),
    (".sync/ID", "Resilio Sync"),
    (".debris", "MEGA"),
    (".megaignore", "MEGA"),
];

/// The client whose top folder is `folder`.
fn client_of(folder: &Path) -> Option<&'static str> {
    let has = |name: &str| folder.join(name).symlink_metadata().is_ok();
    let is_journal = |name: &OsStr| {
        let name = name.to_string_lossy();
        (name.starts_with(".sync_") || name.starts_with("._sync_")) && name.ends_with(".db")
    };
    let mut entries = folder.read_dir().into_iter().flatten().map_while(|entry| entry.ok());
    match MARKERS.iter().find(|(marker, _)| has(marker)) {
        Some((_, client)) => Some(client),
        // A folder of that name holds the client's settings, in the home folder.
        None if folder.join(".dropbox").is_file() => Some("Dropbox"),
        // The client for Linux leaves no marker, so only its default folder is known.
        None if folder.ends_with("OneDrive") && has("../.config/onedrive") => Some("OneDrive"),
        None => entries.any(|entry| is_journal(&entry.file_name())).then_some("Nextcloud or ownCloud"),
    }
}

/// The client that manages `path`, and its top folder. `opened` is that folder, which a mount may cover.
fn manager(path: &Path, opened: Option<&Home>) -> Option<(&'static str, PathBuf)> {
    let (resolved, descriptor) = (real(path), opened.map(|opened| opened.folder.clone()));
    let search = move || {
        let own =
            descriptor.as_ref().map(|folder| PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd())));
        let own = client_of(own.as_ref().unwrap_or(&resolved)).map(|client| (client, resolved.clone()));
        own.or_else(|| {
            resolved.ancestors().skip(1).find_map(|folder| Some((client_of(folder)?, folder.into())))
        })
    };
    watchdog::run(path, search).flatten()
}

/// The folders that are each one of several copies of a mirror of files. Objects are written once, so a client may
/// carry those of a group.
fn copies(stack: &Stack) -> impl Iterator<Item = (&str, &Path)> {
    stack.folders().filter(|(name, _)| {
        let group = stack.above(name).into_iter().find(|(layer, _)| layer.over.len() > 1);
        group.is_some_and(|(layer, _)| stack.is_file_mirror(layer))
    })
}

/// The clients that manage the `wanted` copies of a volume in use, by the names of the stores.
pub(crate) fn of_copies(site: &Site, wanted: impl Fn(&str) -> bool) -> BTreeMap<String, &'static str> {
    let client = |(name, _): (&str, &Path)| {
        let folder = site.folder_in_use(name)?;
        Some((name.to_owned(), manager(&folder.path, Some(&folder))?.0))
    };
    copies(&site.stack()).filter(|(name, _)| wanted(name)).filter_map(client).collect()
}

/// Refuses a stack in which a managed folder is a copy of a mirror, unless it was one in the `old` stack.
pub(crate) fn refuse_synced_copies(places: &Places, old: Option<&Stack>, new: &Stack) -> Result<()> {
    let known: Vec<_> = old.into_iter().flat_map(copies).collect();
    for copy @ (name, path) in copies(new).filter(|copy| !known.contains(copy)) {
        let path = places.path_of(name, path);
        let Some((client, top)) = manager(&path, places.open(&path).ok().as_ref()) else { continue };
        let (path, top) = (path.display(), top.display());
        let message = format!(
            "{path} cannot be one copy of a mirror: {client} syncs {top}, and would bring deleted files back"
        );
        let hint = if old.is_some_and(|old| old.folders().any(|folder| folder == copy)) {
            format!(
                "leave the volume to {client}, with no mirror; or move it out of {top} with `plyfs store replace`, \
                 and then add a copy there as packed:PATH"
            )
        } else {
            format!(
                "name it as packed:{path}, which {client} can carry; or keep the whole volume there, with no mirror"
            )
        };
        return Err(Error::refused(message, hint));
    }
    Ok(())
}
