//! A store that holds room keeps all that it has accepted, whatever other programs take.

use std::collections::BTreeMap;
use std::sync::Arc;

use plyfs_core::{Access, Errno, Inspect, Kind, NewNode, Node, Ply, Rename, Result, SetAttr, SetXattr, Time};
use plyfs_objects::Objects;
use plyfs_objects::store::Hold;
use plyfs_testkit::{noise, seeds};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::rig::*;

const XATTR: &str = "user.note";

#[derive(Clone, Default, PartialEq)]
struct Entry {
    content: Vec<u8>,
    xattr: Option<Vec<u8>>,
    mode: u32,
}

type Model = BTreeMap<String, Entry>;
/// Adds the entry with this number to a directory.
type Change<'a> = dyn Fn(&dyn Node, u64) + 'a;

fn opened(hold: Hold) -> (Arc<Line>, Arc<Objects>) {
    let line = Line::new();
    line.switches.lock().holds = Some(hold);
    let ply = line.open(Access::Write);
    (line, ply)
}

fn nodes(ply: &dyn Ply) -> impl Iterator<Item = (String, Arc<dyn Node>)> {
    let root = ply.root();
    let names = root.list().unwrap().into_iter().map(|entry| entry.name);
    names.map(move |name| (name.to_str().unwrap().into(), root.lookup(&name).unwrap().node))
}

fn entries(ply: &dyn Ply) -> Model {
    let entry = |(name, node): (String, Arc<dyn Node>)| {
        let (content, xattr) = (load(ply, &name).unwrap(), node.xattr(XATTR.as_ref()).ok());
        (name, Entry { content, xattr, mode: node.attr().unwrap().mode })
    };
    nodes(ply).map(entry).collect()
}

fn times(ply: &dyn Ply) -> Vec<(Time, Time)> {
    let attrs = nodes(ply).map(|(_, node)| node).chain([ply.root()]).map(|node| node.attr().unwrap());
    attrs.map(|attr| (attr.mtime, attr.ctime)).collect()
}

/// Makes one change, which goes into the model if it is accepted.
fn change(ply: &dyn Ply, model: &mut Model, dice: &mut StdRng) -> Result<()> {
    let [name, other] = [(); 2].map(|()| format!("f{}", dice.random_range(0..8)));
    let root = ply.root();
    let Some(entry) = model.get_mut(&name) else {
        root.create(name.as_ref(), &NewNode::new(Kind::File, 0o600))?;
        model.insert(name, Entry { mode: 0o600, ..Entry::default() });
        return Ok(());
    };
    let node = root.lookup(name.as_ref()).unwrap().node;
    let (file, len) = (node.open(Access::Write).unwrap(), entry.content.len());
    match dice.random_range(0..24) {
        0 => {
            root.unlink(name.as_ref()).expect("deleting is never refused");
            model.remove(&name);
        }
        1 | 2 => {
            root.rename(name.as_ref(), &*root, other.as_ref(), Rename::Replace)?;
            model.remove(&name).and_then(|entry| model.insert(other, entry));
        }
        3 => {
            let value = noise(dice.random(), dice.random_range(0..60_000));
            node.set_xattr(XATTR.as_ref(), &value, SetXattr::Any)?;
            entry.xattr = Some(value);
        }
        4 => {
            let mode = dice.random_range(0..0o777);
            node.set_attr(&SetAttr { mode: Some(mode), ..SetAttr::default() })?;
            entry.mode = mode;
        }
        5 => {
            let len = dice.random_range(0..len + 1000);
            file.set_len(len as u64)?;
            entry.content.resize(len, 0);
        }
        6 => {
            let start = dice.random_range(0..=len);
            let end = dice.random_range(start..=len);
            file.punch_hole(start as u64, (end - start) as u64).expect("freeing is never refused");
            entry.content[start..end].fill(0);
        }
        7 => file.sync(true).expect("what was accepted can be synced"),
        kind => {
            let mut at = if kind % 2 == 0 { len } else { dice.random_range(0..len + 1000) };
            let size = [1, 100, 4096, 10_240, 65_535, 65_536, 200_000][dice.random_range(0..7)];
            for _ in 0..dice.random_range(1..=20.min(400_000 / size)) {
                let bytes = if kind < 14 { prose } else { noise }(dice.random(), size);
                let written = file.write_at(at as u64, &bytes);
                // A refused write may leave a leading part of itself.
                let mut now = vec![0; size];
                let read = file.read_at(at as u64, &mut now).unwrap();
                let kept = if written.is_ok() {
                    size
                } else {
                    now[..read].iter().zip(&bytes).take_while(|(a, b)| a == b).count()
                };
                if kept > 0 {
                    entry.content.resize(entry.content.len().max(at + kept), 0);
                    entry.content[at..at + kept].copy_from_slice(&bytes[..kept]);
                }
                written?;
                at += size;
            }
        }
    }
    Ok(())
}

#[test]
fn all_that_is_accepted_is_stored_however_the_disk_fills() {
    let mut refusals = 0;
    for seed in seeds(3) {
        println!("seed {seed}");
        let (line, mut ply) = opened(Hold::Allocated);
        let (mut dice, mut model) = (StdRng::seed_from_u64(seed), Model::new());
        for _ in 0..6 {
            line.fill(dice.random_range(5 << 20..8 << 20));
            let filled_at = dice.random_range(0..80);
            for step in 0..80 {
                if step == filled_at {
                    line.fill(dice.random_range(0..2) * dice.random_range(0..500_000));
                }
                if let Err(error) = change(&*ply, &mut model, &mut dice) {
                    assert!(error.is(Errno::NOSPC), "{error}");
                    refusals += 1;
                }
            }
            line.fill(0);
            assert!(entries(&*ply) == model);
            let before = times(&*ply);
            ply.close().unwrap();
            assert_eq!(line.switches.lock().held, 0);
            let stored = line.copy().open(Access::Read);
            assert!(entries(&*stored) == model);
            assert_eq!((times(&*stored), inspect(&*stored, Inspect::Look)), (before, vec![]));
            line.switches.lock().capacity = None;
            ply = line.open(Access::Write);
        }
    }
    assert!(refusals > 0);
}

#[test]
fn no_commit_outgrows_its_room() {
    let name = |index: u64| data_encoding::BASE64URL_NOPAD.encode(&noise(index, 190));
    let file = NewNode::new(Kind::File, 0o644);
    let changes: [&Change<'_>; 5] = [
        &|root, index| drop(root.create(name(index).as_ref(), &file).unwrap()),
        &|root, index| {
            let target = data_encoding::BASE64.encode(&noise(index, 3000));
            root.create(name(index).as_ref(), &NewNode::symlink(target.as_ref())).unwrap();
        },
        &|root, index| {
            let node = root.create(name(index).as_ref(), &file).unwrap().node;
            node.set_xattr(XATTR.as_ref(), &noise(index, 30_000), SetXattr::Any).unwrap();
        },
        // What a nameless file has is recorded only when it gets a name.
        &|root, index| {
            let (found, _file) = root.create_open(None, &file).unwrap();
            found.node.set_xattr(XATTR.as_ref(), &noise(index, 30_000), SetXattr::Any).unwrap();
            if index == 0 {
                root.sync_entries().unwrap();
            }
            root.link(name(index).as_ref(), &*found.node).unwrap();
        },
        &|root, index| {
            let (_, file) = root.create_open(Some(name(index).as_ref()), &file).unwrap();
            let mut dice = StdRng::seed_from_u64(index);
            (0..30).for_each(|_| file.write_at(dice.random_range(0..1 << 62), b"x").unwrap());
        },
    ];
    for (kind, change) in changes.into_iter().enumerate() {
        for count in [1, 20, 300] {
            let (line, ply) = opened(Hold::Allocated);
            (0..count).for_each(|index| change(&*ply.root(), index));
            line.fill(0);
            ply.root().sync_entries().unwrap();
            assert_eq!(line.switches.lock().outgrown, 0, "{count} of kind {kind}");
            assert_eq!(line.copy().open(Access::Read).root().list().unwrap().len() as u64, count);
        }
    }
}

#[test]
fn a_store_that_others_have_filled_can_be_rearranged_and_emptied() {
    for hold in [Hold::Allocated, Hold::Counted] {
        let (line, ply) = opened(hold);
        let root = ply.root();
        (0..300)
            .for_each(|index| file(&*ply, &index.to_string()).write_at(0, &noise(index, 10_000)).unwrap());
        ply.settle().unwrap();
        line.fill(0);
        assert!(save(&*ply, "more", b"more").is_err_and(|error| error.is(Errno::NOSPC)));
        root.rename("0".as_ref(), &*root, "kept".as_ref(), Rename::Replace).unwrap();
        (1..300).for_each(|index| root.unlink(index.to_string().as_ref()).unwrap());
        save(&*ply, "more", &noise(1, 1 << 20)).unwrap();
        assert!(load(&*line.copy().open(Access::Read), "kept").unwrap() == noise(0, 10_000));
    }
}

#[test]
fn where_room_is_only_counted_what_was_accepted_waits_and_replaces_nothing() {
    for len in [1000, 1 << 20, 5 << 20] {
        let (line, ply) = opened(Hold::Counted);
        let (root, new) = (ply.root(), noise(1, len));
        save(&*ply, "file", b"old").unwrap();
        file(&*ply, "next").write_at(0, &new).unwrap();
        root.rename("next".as_ref(), &*root, "file".as_ref(), Rename::Replace).unwrap();
        file(&*ply, "other").write_at(0, &noise(2, 100_000)).unwrap();
        line.switches.lock().capacity = Some(0);
        assert!(file(&*ply, "other").sync(true).is_err_and(|error| error.is(Errno::NOSPC)));
        assert!(ply.settle().is_err_and(|error| error.is(Errno::NOSPC)));
        // Enough for a commit, and not for a pack.
        line.fill(5000);
        let _ = root.sync_entries();
        let stored = load(&*line.copy().open(Access::Read), "file").unwrap();
        assert!(stored == b"old" || stored == new, "{len} bytes");

        line.switches.lock().capacity = None;
        ply.close().unwrap();
        let stored = line.open(Access::Read);
        assert!(
            load(&*stored, "file").unwrap() == new && load(&*stored, "other").unwrap() == noise(2, 100_000)
        );
    }
}
