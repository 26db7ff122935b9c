//! Two copies of one process, which is what two resumed copies of a virtual machine are to plyfs.
//!
//! This file has one test, so that no other thread holds a lock at the fork.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use plyfs_core::{Access, NewNode, PAGE, Ply, tree};
use plyfs_crypto::Key;
use plyfs_plies::encrypt;
use plyfs_testkit::MemoryStore;

/// Changes a file and makes another, and a symlink. Returns 12 bytes for each id and nonce that this has drawn.
fn draw(ply: &dyn Ply, store: &MemoryStore, name: &str) -> Vec<u8> {
    let mut drawn = Vec::new();
    for (name, is_new) in [("old", false), (name, true)] {
        tree::write_durably(&*ply.root(), name, &[1; 20_000]).unwrap();
        let mut stored = vec![0; 5 * PAGE];
        let file = store.root().lookup(name.as_ref()).unwrap().node.open(Access::Read).unwrap();
        file.read_at(0, &mut stored).unwrap();
        let places = is_new.then_some(16).into_iter().chain([32, PAGE, 2 * PAGE, 4 * PAGE]);
        drawn.extend(places.flat_map(|at| stored[at..at + 12].to_vec()));
    }
    let link = format!("{name}-link");
    ply.root().create(link.as_ref(), &NewNode::symlink("target".as_ref())).unwrap();
    let target = store.root().lookup(link.as_ref()).unwrap().node.read_link().unwrap();
    [&drawn, &target.as_encoded_bytes()[..12]].concat()
}

#[test]
#[expect(unsafe_code)]
fn they_never_draw_the_same_nonce_or_file_id() {
    let (store, mut options) = (MemoryStore::default(), encrypt::Options::default());
    (options.names, options.settle_period) = (false, Duration::ZERO);
    let ply = encrypt::over(Arc::new(store.clone()), &Key::filled(|key| key.fill(7)), options);
    draw(&*ply, &store, "before");

    let (mut reader, mut writer) = std::io::pipe().unwrap();
    // SAFETY: the only other thread waits for this test to end, and holds no lock.
    let child = unsafe { libc::fork() };
    let mut drawn = draw(&*ply, &store, "after");
    if child == 0 {
        let status = i32::from(writer.write_all(&drawn).is_err());
        // SAFETY: ending the process touches no memory.
        unsafe { libc::_exit(status) };
    }
    drop(writer);
    reader.read_to_end(&mut drawn).unwrap();
    assert_eq!(drawn.chunks(12).collect::<BTreeSet<_>>().len(), 20);
}
