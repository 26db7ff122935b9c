//! A directory with very many entries, in the default stack: the memory that it takes, and what a sync client does to it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::DirEntryExt;
use std::path::PathBuf;
use std::sync::Arc;

use plyfs_core::{Access, Errno, Kind, NewNode, Node, Rename, tree};
use plyfs_crypto::Key;
use plyfs_plies::tower::{Ground, Plan, Shape, Tower};
use plyfs_plies::{encrypt, folder};
use tempfile::TempDir;

/// Counts the bytes that each thread has allocated.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

thread_local! {
    /// Those that are held now, and the most that have been.
    static BYTES: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

fn count(more: usize, fewer: usize) {
    let (held, most) = BYTES.get();
    let held = held + more as isize - fewer as isize;
    BYTES.set((held, most.max(held)));
}

#[expect(unsafe_code)]
// SAFETY: each call goes to the system's allocator as it came, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size(), 0);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(0, layout.size());
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size, layout.size());
        // SAFETY: the caller keeps the same contract.
        unsafe { System.realloc(block, layout, size) }
    }
}

/// The most bytes that `work` holds at once.
fn peak(work: impl FnOnce()) -> usize {
    BYTES.set((0, 0));
    work();
    BYTES.get().1 as usize
}

struct Volume(TempDir);

impl Volume {
    fn new() -> Self {
        let volume = Self(tempfile::tempdir().unwrap());
        volume.tower().create("secret").unwrap();
        volume
    }

    fn tower(&self) -> Arc<Tower> {
        let path = self.0.path().to_owned();
        let store = Shape::Store(Arc::new(move |_| folder::open(&path, Access::Write)));
        let over = vec![Plan { name: "store".into(), shape: store, over: Vec::new() }];
        let plan = Plan { name: "secret".into(), shape: Shape::Encrypt(encrypt::Options::default()), over };
        Tower::new(plan, Ground::new(Key::filled(|key| key.fill(7)), [1; 16]))
    }

    /// Runs `work` on a directory in the top, of which nothing is remembered.
    fn within<T>(&self, directory: &str, work: impl FnOnce(&dyn Node) -> T) -> T {
        let ply = self.tower().open().unwrap();
        work(&*tree::subdirectory(&*ply.root(), directory, Access::Write).unwrap())
    }

    /// Gives one new file all these names, and returns its serial number.
    fn fill(&self, directory: &str, numbers: std::ops::Range<usize>) -> u64 {
        self.within(directory, |directory| {
            let file =
                directory.create(name(numbers.start).as_ref(), &NewNode::new(Kind::File, 0o600)).unwrap();
            numbers
                .skip(1)
                .for_each(|number| _ = directory.link(name(number).as_ref(), &*file.node).unwrap());
            file.attr.serial
        })
    }

    fn stored(&self, directory: &str) -> PathBuf {
        let serial = self.within(directory, |directory| directory.attr().unwrap().serial);
        self.0.path().read_dir().unwrap().flatten().find(|entry| entry.ino() == serial).unwrap().path()
    }
}

fn name(number: usize) -> String {
    format!("entry-{number:07}")
}

#[test]
fn a_listing_holds_each_name_once_and_a_miss_or_a_create_holds_none() {
    const STEP: usize = 1 << 13;
    let volume = Volume::new();
    let peaks = |directory, count| {
        let mut seen = 0;
        let scan = volume.within(directory, |wide| peak(|| wide.scan(&mut |_, _| seen += 1).unwrap()));
        assert_eq!(seen, count);
        let change = volume.within(directory, |wide| {
            peak(|| {
                assert!(wide.lookup("new".as_ref()).is_err_and(|error| error.is(Errno::NOENT)));
                wide.create("new".as_ref(), &NewNode::new(Kind::File, 0o600)).unwrap();
                wide.unlink("new".as_ref()).unwrap();
            })
        });
        (scan, change)
    };
    volume.fill("wide", 0..STEP);
    let before = peaks("wide", STEP);
    volume.fill("wide", STEP..2 * STEP);
    // Its entries then have another id than the one that it would derive.
    let top = volume.tower().open().unwrap().root();
    top.rename("wide".as_ref(), &*top, "moved".as_ref(), Rename::NoReplace).unwrap();
    let after = peaks("moved", 2 * STEP);
    // A name and its place take 30 bytes, and a vector may have as much again to spare.
    assert!(after.0 < before.0 + 60 * STEP && after.1 < before.1 + 2 * STEP, "{before:?}, then {after:?}");
}

#[test]
fn merged_directories_and_conflict_copies_show_without_a_listing() {
    let volume = Volume::new();
    let (ours, theirs) = (volume.fill("wide", 0..5000), volume.fill("other", 4900..5100));
    let (wide, other) = (volume.stored("wide"), volume.stored("other"));
    let original = wide.read_dir().unwrap().next().unwrap().unwrap().path();
    fs::hard_link(&original, original.with_extension("sync-conflict-1")).unwrap();
    fs::write(wide.join(".DS_Store"), "").unwrap();
    for entry in other.read_dir().unwrap().flatten() {
        fs::rename(entry.path(), wide.join(entry.file_name())).unwrap();
    }

    let listed = volume.within("wide", |wide| wide.list().unwrap());
    let names: BTreeSet<_> = listed.iter().map(|entry| entry.name.to_str().unwrap().to_owned()).collect();
    let (copies, plain): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| name.contains(" (conflict "));
    assert_eq!((listed.len(), copies.len()), (5201, 101));
    assert!(plain.into_iter().eq((0..5100).map(name)));
    volume.within("wide", |wide| {
        let serial = |name: &str| wide.lookup(name.as_ref()).unwrap().attr.serial;
        assert_eq!(copies.iter().filter(|copy| serial(copy) == theirs).count(), 100);
        assert_eq!([4899, 4900, 4999, 5000].map(|number| serial(&name(number))), [ours, ours, ours, theirs]);
        copies.iter().for_each(|copy| wide.unlink(copy.as_ref()).unwrap());
        assert_eq!(wide.list().unwrap().len(), 5100);
    });
}
