//! An object store in a local folder, with the [watchdog](crate::watchdog) on each call.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use plyfs_core::{Errno, Error, Result, Space};
use plyfs_objects::Store;
use plyfs_objects::store::{Name, Put, Reach};

use crate::watchdog;

pub(crate) struct WatchedStore {
    folder: PathBuf,
    store: Arc<dyn Store>,
}

fn run<T: Send + 'static>(folder: &Path, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    watchdog::run(folder, work).unwrap_or_else(|| Err(Error::new(Errno::IO, "it does not answer")))
}

impl WatchedStore {
    pub(crate) fn open(
        folder: &Path,
        open: impl FnOnce() -> Result<Arc<dyn Store>> + Send + 'static,
    ) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(Self { folder: folder.into(), store: run(folder, open)? }))
    }

    fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store.clone();
        run(&self.folder, move || work(&*store))
    }
}

impl Store for WatchedStore {
    fn put(&self, &name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        let bytes = bytes.to_vec();
        self.call(move |store| store.put(&name, &bytes, how))
    }

    fn get(&self, &name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        self.call(move |store| store.get(&name, range))
    }

    fn delete(&self, &name: &Name) -> Result<()> {
        self.call(move |store| store.delete(&name))
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.call(|store| store.list())
    }

    fn list_log(&self) -> Result<Vec<Name>> {
        self.call(|store| store.list_log())
    }

    fn space(&self) -> Option<Space> {
        self.call(|store| Ok(store.space())).ok().flatten()
    }

    fn reach(&self) -> Reach {
        self.store.reach()
    }
}
