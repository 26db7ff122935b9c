//! The disk cache. What it serves after the store has lost the object must have come from the disk.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use plyfs_core::Errno;
use plyfs_objects::SIZES;
use plyfs_objects::store::{Cached, Memory, Put, Store, WHOLE};
use plyfs_testkit::noise;
use tempfile::TempDir;

use crate::suite::holds;
use crate::{fails, name};

/// Room for three entries.
const LIMIT: u64 = 64 << 10;

struct Setup {
    store: Arc<Memory>,
    folder: TempDir,
}

impl Setup {
    fn new() -> Self {
        let store = Arc::new(Memory::default());
        (0..5).for_each(|number| store.put(&name(number), &object(number), Put::New).unwrap());
        Self { store, folder: TempDir::new().unwrap() }
    }

    fn directory(&self) -> PathBuf {
        self.folder.path().join("cache")
    }

    fn open(&self, limit: u64) -> Cached<Arc<Memory>> {
        Cached::new(self.store.clone(), self.directory(), limit).unwrap()
    }

    fn files(&self) -> Vec<PathBuf> {
        fs::read_dir(self.directory()).unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

fn object(number: u64) -> Vec<u8> {
    noise(number, SIZES[1])
}

fn read(cache: &dyn Store, numbers: &[u64]) {
    numbers.iter().for_each(|&number| holds(cache, &name(number), &object(number), WHOLE));
}

#[test]
fn keeps_what_was_read_last_within_its_limit_and_across_mounts() {
    let setup = Setup::new();
    read(&setup.open(LIMIT), &[0, 1, 2, 0, 3, 4]);
    assert!(setup.files().iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() <= LIMIT);
    assert_eq!(setup.directory().metadata().unwrap().mode() & 0o077, 0);
    (0..5).for_each(|number| setup.store.delete(&name(number)).unwrap());
    let cache = setup.open(LIMIT);
    read(&cache, &[0, 3, 4]);
    fails(cache.get(&name(1), WHOLE), Errno::NOENT, "");

    let stranger = setup.directory().join("notes.txt");
    fs::write(&stranger, "mine").unwrap();
    setup.open(0);
    assert_eq!(setup.files(), [stranger]);
}

#[test]
fn a_spoiled_entry_is_a_miss() {
    let setup = Setup::new();
    let cache = setup.open(LIMIT);
    type Spoiler = fn(&[PathBuf]) -> std::io::Result<()>;
    let spoilers: [Spoiler; 5] = [
        |files| fs::write(&files[0], ""),
        |files| fs::write(&files[0], vec![0; SIZES[1] + 4]),
        |files| fs::copy(&files[1], &files[0]).map(drop),
        |files| fs::remove_file(&files[0]),
        |files| fs::remove_dir_all(files[0].parent().unwrap()),
    ];
    read(&cache, &[0, 1]);
    for spoil in spoilers {
        spoil(&setup.files()).unwrap();
        read(&cache, &[0, 1]);
    }
}

#[test]
fn a_file_in_place_of_the_folder_is_named() {
    let setup = Setup::new();
    fs::write(setup.directory(), "").unwrap();
    fails(Cached::new(Memory::default(), setup.directory(), LIMIT), Errno::EXIST, "cannot keep a cache in");
}

#[test]
fn pinned_ranges_outlast_the_limit_and_serve_any_part_of_them() {
    let setup = Setup::new();
    let (cache, wanted) = (setup.open(0), [(name(0), 100..9000), (name(1), 0..SIZES[1])]);
    assert_eq!(cache.lacks(&wanted), 8900 + SIZES[1] as u64);
    cache.fetch(&wanted, &|_| true).unwrap();
    (0..5).for_each(|number| setup.store.delete(&name(number)).unwrap());
    let cache = setup.open(0);
    assert_eq!(cache.lacks(&wanted), 0);
    holds(&cache, &name(0), &object(0), 4000..5000);
    fails(cache.get(&name(0), 8000..10000), Errno::NOENT, "");
    cache.pin(&wanted[1..]);
    assert_eq!(cache.lacks(&wanted), 8900);
}
