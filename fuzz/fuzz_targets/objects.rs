//! The objects of a tree, as anyone can change them and as only a holder of the key can: nothing panics, and
//! without the key no byte is read wrong.
#![no_main]

use std::sync::Arc;

use arbitrary::Arbitrary;
use plyfs_core::{Access, Inspect, Ply, tree};
use plyfs_crypto::{Key, ObjectKeys};
use plyfs_fuzz::{Edit, edited};
use plyfs_objects::store::{Memory, Put, WHOLE};
use plyfs_objects::{Layout, Objects, Options, Store};

const CONTENT: &[u8] = &[b'x'; 5000];

#[derive(Arbitrary, Debug)]
struct Input {
    object: u8,
    with_key: bool,
    edits: Vec<Edit>,
}

fn key() -> Key {
    Key::filled(|key| key.fill(1))
}

fn options(access: Access) -> Options {
    let mut options = Options::default();
    (options.access, options.background, options.pack_size) = (access, false, 256 << 10);
    options
}

/// A store as a kill leaves it: with commits after the checkpoint, in a chain that has not ended.
fn sample() -> Memory {
    let store = Arc::new(Memory::default());
    Objects::create(store.clone(), &key(), Layout::default()).unwrap();
    let ply = Objects::open(store.clone(), &key(), options(Access::Write)).unwrap();
    tree::write_durably(&*ply.root(), "file", CONTENT).unwrap();
    tree::subdirectory(&*ply.root(), "folder", Access::Write).unwrap();
    (*store).clone()
}

static SAMPLE: std::sync::LazyLock<Memory> = std::sync::LazyLock::new(sample);

libfuzzer_sys::fuzz_target!(|input: Input| {
    let store = Arc::new(SAMPLE.clone());
    let is_small = |name: &_| store.get(name, 0..4097).unwrap().len() == 4096;
    let names = [store.list().unwrap(), store.list_log().unwrap()].concat();
    let names: Vec<_> = names.into_iter().filter(is_small).collect();
    let name = names[usize::from(input.object) % names.len()];
    let mut object = store.get(&name, WHOLE).unwrap();
    let (stamp, frame) = object.split_at_mut(16);
    let cipher = ObjectKeys::new(&key()).cipher(&[&name.0[..], stamp].concat());
    if input.with_key && cipher.open(0, frame) {
        let mut changed = edited(frame, &input.edits);
        changed.resize(frame.len(), 0);
        frame.copy_from_slice(&changed);
        cipher.seal(0, frame);
    } else {
        object = edited(&object, &input.edits);
    }
    store.put(&name, &object, Put::Replace).unwrap();

    let Ok(ply) = Objects::open(store, &key(), options(Access::Read)) else { return };
    for entry in ply.root().list().unwrap_or_default() {
        let _ = ply.root().lookup(&entry.name).and_then(|found| found.node.inspect(Inspect::Look, None));
    }
    let read = tree::read_small(&*ply.root(), "file", CONTENT.len());
    assert!(input.with_key || read.map_or(true, |read| read == CONTENT));
});
