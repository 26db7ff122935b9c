//! What the user writes to name a volume or a store: a URL, a path, or a mistake that looks like a path.

use std::io::ErrorKind::NotFound;
use std::path::{Component, Path};

use plyfs_objects::store::Url;

use crate::error::URL_HINT;
use crate::{Error, Result, Stack};

/// Reads `text` as the URL of a store, unless it is a path. A relative folder starts at the working directory.
///
/// A folder that does not exist is refused if it looks like something else, as `gdrive:backup` and `me@nas:/srv` do.
pub fn parse_url(text: &Path) -> Result<Option<Url>> {
    let (here, refuse) =
        (Path::new(""), |error: plyfs_core::Error| Error::refused(error.to_string(), URL_HINT));
    let url = Url::parse(text).transpose().map_err(refuse)?;
    if let Some(folder) = url.as_ref().map_or(Some(text), Url::local_path) {
        refuse_mistaken(folder, here)?;
    }
    url.map(|url| url.absolute(here)).transpose().map_err(refuse)
}

/// Refuses a relative `path` whose first name is missing in the folder `start`, and was hardly meant as a name.
pub fn refuse_mistaken(path: &Path, start: &Path) -> Result<()> {
    let Some(Component::Normal(first)) = path.components().next() else { return Ok(()) };
    let (name, shown) = (first.to_string_lossy(), path.display());
    let (what, step) = if name.contains(':') {
        let step = "mount the remote first, as with sshfs or `rclone mount`, and name a folder in that mount; \
                    `plyfs init --help` lists the URLs that plyfs reaches by itself";
        ("looks like a remote of ssh or rclone, which plyfs cannot reach".into(), step)
    } else if name.starts_with(['~', '$']) {
        (format!("starts with `{name}`, which nothing has expanded"), "write the folder's full path")
    } else {
        return Ok(());
    };
    if !start.join(first).symlink_metadata().is_err_and(|error| error.kind() == NotFound) {
        return Ok(());
    }
    Err(Error::refused(
        format!("{shown} {what}"),
        format!("{step}. For a local folder of that very name, write ./{shown}"),
    ))
}

impl Stack {
    /// Refuses the paths that [`parse_url`] would, where relative paths start at the folder `volume`. Call it before
    /// the folders are made.
    pub fn check_paths(&self, volume: &Path) -> Result<()> {
        let objects = self.urls().filter_map(|(_, url)| url.local_path());
        self.folders().map(|(_, path)| path).chain(objects).try_for_each(|path| refuse_mistaken(path, volume))
    }
}
