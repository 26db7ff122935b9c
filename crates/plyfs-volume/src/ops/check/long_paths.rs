//! Finds the files whose stored paths are too long for a program that may copy the store.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::{Finding, Kind};
use plyfs_plies::encrypt::Keyring;

use crate::Assembly;
use crate::ops::walk::Place;

/// The longest path that each takes, the longest first.
const LIMITS: [(usize, &str); 2] = [(4095, "rsync and OneDrive"), (400, "OneDrive")];
/// How many files are named for each limit, unless all are asked for.
const NAMED: usize = 10;

pub struct LongPaths {
    /// The ply that makes names longer, if one does.
    keyring: Option<Arc<Keyring>>,
    /// The length of the store's own name, with which a copy's paths start. `None` if no store holds files.
    top: Option<usize>,
    names_all: bool,
    /// For each limit, how many files pass it and no longer one, and the first of them.
    found: Mutex<[(u64, BTreeSet<PathBuf>); 2]>,
}

impl LongPaths {
    pub fn new(ply: &Assembly, names_all: bool) -> Self {
        let exposed = ply.stack().exposure();
        let folders =
            ply.stores().into_iter().filter(|store| exposed.iter().any(|seen| seen.store == store.name()));
        let top = folders.map(|store| store.path().file_name().map_or(0, |name| name.len())).max();
        Self { keyring: ply.keyring().ok(), top, names_all, found: Mutex::default() }
    }

    /// Notes a file whose stored path is too long. Returns that path's length, as a directory's state must be.
    pub fn measure(&self, place: &Place<usize>, kind: Kind) -> usize {
        let (Some(parent), Some(_)) = (&place.parent, self.top) else { return self.top.unwrap_or(0) };
        let stored =
            self.keyring.as_ref().and_then(|ply| ply.stored_name(&*parent.found.node, &place.name).ok());
        let len = parent.state + 1 + stored.as_ref().unwrap_or(&place.name).len();
        if let Some(limit) =
            LIMITS.iter().position(|(most, _)| len > *most).filter(|_| kind != Kind::Directory)
        {
            let (files, named) = &mut self.found.lock()[limit];
            *files += 1;
            named.insert(place.path());
            if !self.names_all && named.len() > NAMED {
                named.pop_last();
            }
        }
        len
    }

    pub fn notices(&self) -> Vec<(PathBuf, Finding)> {
        let mut notices = Vec::new();
        let mut add = |path, problem| notices.push((path, Finding::notice(problem)));
        for ((most, programs), (files, named)) in
            LIMITS.into_iter().zip(std::mem::take(&mut *self.found.lock()))
        {
            let rest = if files > named.len() as u64 { " (--json names them all)" } else { "" };
            named
                .into_iter()
                .for_each(|path| add(path, format!("its stored path is too long for {programs}")));
            if files > 0 {
                let have = if files == 1 { "file has a stored path" } else { "files have stored paths" };
                add(
                    PathBuf::new(),
                    format!(
                        "{files} {have} of over {most} characters, which {programs} cannot copy{rest}; to sync that way, \
                         use a `packed:` volume"
                    ),
                );
            }
        }
        notices
    }
}
