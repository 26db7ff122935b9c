//! The stores, on real folders and real servers.

mod cache;
mod faults;
mod folders;
mod hostile;
mod outage;
mod photos;
mod pictures;
mod reads;
mod s3;
mod spool;
mod suite;
mod urls;
mod webdav;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use plyfs_core::{Errno, Result};
use plyfs_objects::store::{Area, Cached, Carrier, Memory, Name, Settings, Store, Url};
use tempfile::TempDir;

use crate::suite::{New, conform};

/// Enough for a busy machine. A request that stalls is given up after a third of it.
const PATIENCE: Duration = Duration::from_secs(30);

/// Opens a store, and makes it if need be. It sees only these variables.
fn open_with(url: &str, patience: Duration, variables: &[(&str, String)]) -> Result<Arc<dyn Store>> {
    let lookup = |name: &str| Ok(variables.iter().rfind(|pair| pair.0 == name).map(|pair| pair.1.clone()));
    Url::parse(url)
        .expect("a URL")?
        .open_with(&Settings { patience, create: true, ..Settings::default() }, &lookup)
}

fn open(url: &str, variables: &[(&str, String)]) -> Arc<dyn Store> {
    open_with(url, PATIENCE, variables).unwrap()
}

fn local(scheme: &str, folder: &Path) -> Arc<dyn Store> {
    open(&format!("{scheme}:{}", folder.display()), &[])
}

fn name(number: u64) -> Name {
    Name(plyfs_testkit::noise(!number, 32).try_into().unwrap(), Area::Flat)
}

fn log_name(number: u64) -> Name {
    Name(name(number).0, Area::Log)
}

/// Requires an error with this errno, whose message holds these words.
#[track_caller]
fn fails<T>(result: Result<T>, errno: Errno, words: &str) {
    let Err(error) = result else { panic!("expected {errno:?}, but the call succeeded") };
    assert!(error.is(errno) && error.to_string().contains(words), "expected {errno:?} {words:?}: {error:?}");
}

#[test]
fn memory_conforms() {
    let store = Arc::new(Memory::default());
    conform(New::Enforced, || store.clone());
}

#[test]
fn packed_conforms() {
    let folder = TempDir::new().unwrap();
    conform(New::Enforced, || local("packed", folder.path()));
}

#[test]
fn album_conforms() {
    let folder = TempDir::new().unwrap();
    conform(New::Enforced, || local("album", folder.path()));
}

#[test]
fn carrier_conforms() {
    let store = Arc::new(Memory::default());
    conform(New::Enforced, || Arc::new(Carrier::new(store.clone())));
}

#[test]
fn cache_conforms() {
    let (store, folder) = (Arc::new(Memory::default()), TempDir::new().unwrap());
    conform(New::Enforced, || Arc::new(Cached::new(store.clone(), folder.path(), 3 << 20).unwrap()));
}
