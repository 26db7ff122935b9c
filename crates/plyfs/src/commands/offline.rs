//! `plyfs offline`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::place::Place;
use crate::control::{OfflineRequest, Reply, Request};
use crate::failure::{Context, Failure, Result};
use crate::output::{note, print, print_json, put_name, shown, size};
use crate::progress::syncing_line;

#[derive(clap::Subcommand)]
pub enum Offline {
    /// Fetch files or folders of a mount, and keep them in the cache and current
    Add {
        /// A file or folder in a mount
        #[arg(required = true)]
        path: Vec<PathBuf>,
    },
    /// Let the cache drop them again
    Remove {
        /// A path that `offline list` shows
        #[arg(required = true)]
        path: Vec<PathBuf>,
    },
    /// Show what a mount keeps, and how much of it is still to be fetched
    List {
        /// A mount, or a path in one
        dir: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl Offline {
    pub fn run(self) -> Result {
        match self {
            Self::Add { path } => path.iter().try_for_each(|path| add(path)),
            Self::Remove { path } => path.iter().try_for_each(|path| remove(path)),
            Self::List { dir, json } => list(&dir, json),
        }
    }
}

fn ask(place: &mut Place, request: OfflineRequest) -> Result<Reply> {
    let reply = place.client.follow(&Request::Offline(request), syncing_line);
    match reply.or_fail(&place.what, "`plyfs status` shows how the mount is doing")? {
        Reply::Refused { message, hint } => Err(Failure::new(format!("{}: {message}", place.what), hint)),
        reply => Ok(reply),
    }
}

fn add(path: &Path) -> Result {
    let mut place = Place::find(path, "keep", true)?;
    let request = OfflineRequest::Add { path: place.inner.clone() };
    if let Reply::Unchanged = ask(&mut place, request)? {
        note(format!("{} needs no copy: the volume's stores are on this machine", path.display()));
    }
    Ok(())
}

fn remove(path: &Path) -> Result {
    // The path may be gone, and its folders too.
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let there = absolute.ancestors().find(|part| part.exists()).unwrap_or(&absolute);
    let mut place = Place::find(there, "release a path in", true)?;
    let inner = as_path(&place.inner).join(absolute.strip_prefix(there).unwrap_or(Path::new("")));
    match ask(&mut place, OfflineRequest::Remove { path: inner.as_os_str().as_bytes().into() })? {
        Reply::Unchanged => Err(Failure::new(
            format!("{} is not marked for offline use", path.display()),
            "`plyfs offline list DIR` shows the paths that are",
        )),
        _ => Ok(()),
    }
}

fn list(dir: &Path, json: bool) -> Result {
    let mut place = Place::find(dir, "list the offline files of", true)?;
    let Reply::Offline { paths } = ask(&mut place, OfflineRequest::List)? else {
        return Err(place.mounted.in_the_way("list the offline files"));
    };
    let (mut entries, mut text) = (Vec::new(), String::new());
    for (inner, missing) in paths {
        // A bind mount shows only a part of the volume.
        let whole = Path::new("/").join(as_path(&inner));
        let Ok(below) = whole.strip_prefix(&place.mounted.root) else { continue };
        let path: PathBuf = place.mounted.mountpoint.join(below).components().collect();
        let (state, remark) = match missing {
            Some(0) => ("complete", String::new()),
            Some(bytes) => ("incomplete", format!("  ({} to fetch)", size(bytes))),
            None => ("gone", "  (gone)".into()),
        };
        text += &format!("{}{remark}\n", shown(&path));
        let mut entry = json!({"state": state, "missing_bytes": missing.unwrap_or(0)});
        put_name(&mut entry, "path", &path);
        entries.push(entry);
    }
    if json { print_json(&json!({"entries": entries})) } else { print(&text) }
}

fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}
