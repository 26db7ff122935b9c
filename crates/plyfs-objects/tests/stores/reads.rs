//! What cold reads fetch from a server.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use plyfs_core::{Access, Error, File, Ply, Result, Space, tree};
use plyfs_crypto::Key;
use plyfs_objects::store::{Memory, Name, Put, Reach};
use plyfs_objects::{Objects, Options, Store};
use plyfs_testkit::noise;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const MIB: usize = 1 << 20;

#[derive(Default)]
struct Metered {
    objects: Memory,
    /// The length of each answer.
    fetched: Mutex<Vec<usize>>,
    /// If set, it stands for a disk cache in an outage, which has no range that is longer than this.
    longest: Mutex<Option<usize>>,
}

impl Store for Metered {
    fn put(&self, name: &Name, bytes: &[u8], how: Put) -> Result<()> {
        self.objects.put(name, bytes, how)
    }

    fn get(&self, name: &Name, range: Range<usize>) -> Result<Vec<u8>> {
        if self.longest.lock().is_some_and(|longest| range.len() > longest) {
            return Err(Error::outage("the server is away"));
        }
        self.objects.get(name, range).inspect(|bytes| self.fetched.lock().push(bytes.len()))
    }

    fn delete(&self, name: &Name) -> Result<()> {
        self.objects.delete(name)
    }

    fn list(&self) -> Result<Vec<Name>> {
        self.objects.list()
    }

    fn space(&self) -> Option<Space> {
        None
    }

    fn reach(&self) -> Reach {
        Reach::Ranges
    }
}

impl Metered {
    /// Holds these files, each named by its place.
    fn with(files: &[Vec<u8>]) -> Arc<Self> {
        let store = Arc::<Self>::default();
        Objects::create(store.clone(), &key(), Default::default()).unwrap();
        let objects = Objects::open(store.clone(), &key(), options(Access::Write)).unwrap();
        for (place, content) in files.iter().enumerate() {
            tree::open_or_create(&*objects.root(), place.to_string()).unwrap().write_at(0, content).unwrap();
        }
        objects.close().unwrap();
        store
    }

    /// The requests and bytes that `read` takes in a tree that has just been opened.
    fn cost(self: &Arc<Self>, read: impl FnOnce(&Objects)) -> (usize, usize) {
        let mut options = options(Access::Read);
        options.cache = Some(self.clone());
        let objects = Objects::open(self.clone(), &key(), options).unwrap();
        self.fetched.lock().clear();
        read(&objects);
        let fetched = self.fetched.lock();
        (fetched.len(), fetched.iter().sum())
    }
}

fn key() -> Key {
    Key::filled(|key| key.fill(7))
}

fn options(access: Access) -> Options {
    let mut options = Options::default();
    options.access = access;
    options
}

fn open(objects: &Objects, place: usize) -> Arc<dyn File> {
    objects.root().lookup(place.to_string().as_ref()).unwrap().node.open(Access::Read).unwrap()
}

fn expect(file: &dyn File, content: &[u8], range: Range<usize>) {
    let mut read = vec![0; range.len()];
    assert_eq!(file.read_at(range.start as u64, &mut read).unwrap(), range.len());
    assert!(read == content[range]);
}

#[test]
fn random_reads_fetch_little_and_a_sequential_one_seldom() {
    let files = [noise(0, 64 * MIB)];
    let (store, content) = (Metered::with(&files), &files[0]);
    for seed in 0..4 {
        let mut dice = StdRng::seed_from_u64(seed);
        let (requests, bytes) = store.cost(|objects| {
            let file = open(objects, 0);
            for start in (0..200).map(|_| dice.random_range(0..content.len() / 4096) * 4096) {
                expect(&*file, content, start..start + 4096);
            }
        });
        assert!(requests < 210 && bytes < 20 * MIB, "seed {seed}: {requests} requests, {bytes} bytes");
    }
    let (requests, bytes) = store.cost(|objects| {
        let file = open(objects, 0);
        (0..content.len()).step_by(128 << 10).for_each(|at| expect(&*file, content, at..at + (128 << 10)));
    });
    assert!(requests < 32 && bytes < 66 * MIB, "{requests} requests, {bytes} bytes");
}

#[test]
fn small_files_that_were_written_together_come_together() {
    let files: Vec<_> = (0..500).map(|seed| noise(seed, 10_000)).collect();
    let read = |objects: &Objects, place| expect(&*open(objects, place), &files[place], 0..10_000);
    let (requests, _) = Metered::with(&files).cost(|objects| (0..500).for_each(|place| read(objects, place)));
    assert!(requests < 12, "{requests} requests");
}

#[test]
fn in_an_outage_a_read_needs_only_its_own_bytes_in_the_disk_cache() {
    let files = [noise(0, MIB)];
    let store = Metered::with(&files);
    store.cost(|objects| {
        let file = open(objects, 0);
        *store.longest.lock() = Some(8192);
        expect(&*file, &files[0], 100_000..104_000);
    });
}
