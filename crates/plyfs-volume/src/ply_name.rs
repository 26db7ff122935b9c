//! Which ply the user means by a name, a path or a URL.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::change::is_same;
use crate::fields::folded;
use crate::home::Home;
use crate::mark::Mark;
use crate::{Error, Result, Url, Volume, parse_url, watchdog};

/// The one of `names` that `word` means. `stores` has the path or URL of each store of the volume `id`.
pub fn ply_called(word: &OsStr, id: &str, names: &[&str], stores: &[(&str, PathBuf)]) -> Result<String> {
    // A ply's name may hold a colon, and so may the path of a store that is lost.
    let url = if Url::parse(word).is_some() { parse_url(word.as_ref())? } else { None };
    let path =
        url.map_or_else(|| std::path::absolute(word).unwrap_or_default(), |url| url.to_string().into());
    let text = word.to_string_lossy();
    let by_name = names
        .iter()
        .find(|name| **name == text)
        .or_else(|| names.iter().find(|name| folded(name) == folded(&text)));
    let mut by_path: Vec<_> =
        stores.iter().filter(|(_, store)| is_same(store, &path)).map(|(name, _)| *name).collect();
    // Disks may take turns at one path, which then means the one that is there.
    if let Some(marked) = (!by_path.is_empty()).then(|| marked_as(&path, id)).flatten() {
        by_path.retain(|name| *name == marked);
    }
    match (by_name, &by_path[..]) {
        (Some(named), [placed, ..]) if !by_path.contains(named) => {
            let message = format!("`{text}` is the name of one ply, and the path of the store `{placed}`");
            Err(Error::refused(message, "give the store's absolute path"))
        }
        (Some(name), _) | (_, [name]) => Ok((*name).to_owned()),
        (None, []) => {
            let stores: Vec<_> =
                stores.iter().map(|(name, path)| format!("`{name}` at {}", path.display())).collect();
            Err(Error::refused(
                format!("the volume has no store `{text}`"),
                format!("it has {}", stores.join(", ")),
            ))
        }
        (None, several) => Err(Error::refused(
            format!("several stores take turns at {}, and none of them is there", path.display()),
            format!("name one: `{}`", several.join("`, `")),
        )),
    }
}

/// The store of the volume `id` that the folder at `path` says it is.
fn marked_as(path: &Path, id: &str) -> Option<String> {
    let own = path.to_owned();
    let mark = watchdog::run(path, move || Mark::read(&Home::open(&own).ok()?))??;
    (data_encoding::HEXLOWER.encode(&mark.id) == id).then_some(mark.name)
}

impl Volume {
    /// The name of the ply that the user means by `word`, which is a name, or a store's path or URL.
    #[doc(hidden)]
    pub fn ply_called(&self, word: &OsStr) -> Result<String> {
        let stack = self.stack();
        let stores = stack.top().stores().into_iter().map(|store| (&*store.name, self.places.address(store)));
        let names: Vec<_> = stack.table.keys().map(String::as_str).collect();
        ply_called(word, &self.id(), &names, &stores.collect::<Vec<_>>())
    }
}
