//! Compression, dead space and full stores.

use plyfs_core::{Access, Errno, Kind, NewNode, Ply, Rename, SetAttr, SetXattr};
use plyfs_objects::store::{Hold, Reach};
use plyfs_testkit::noise;

use crate::rig::*;

#[test]
fn what_shrinks_is_compressed() {
    let line = Line::new();
    let ply = line.open(Access::Write);
    save(&*ply, "prose", &prose(1, 4 << 20)).unwrap();
    assert!(ply.status().stored < 3 << 20);
    assert!(load(&*ply, "prose").unwrap() == prose(1, 4 << 20));
}

#[test]
fn dead_space_and_tiny_packs_are_reclaimed() {
    let line = Line::new();
    let (empty, ply) = (line.objects.used(), line.open(Access::Write));
    for index in 0..400 {
        file(&*ply, &index.to_string()).write_at(0, &noise(index, 20_000)).unwrap();
    }
    ply.settle().unwrap();
    for index in (0..400).filter(|index| index % 8 != 0) {
        ply.root().unlink(index.to_string().as_ref()).unwrap();
    }
    (0..300).for_each(|index| save(&*ply, &format!("tiny{index}"), b"tiny").unwrap());
    ply.close().unwrap();
    assert!(line.objects.used() - empty < 2 << 20, "{}", line.objects.used() - empty);
    assert!(plyfs_objects::Store::list(&*line).unwrap().len() < 40);
    let ply = line.open(Access::Read);
    assert!(
        (0..400).step_by(8).all(|index| load(&*ply, &index.to_string()).unwrap() == noise(index, 20_000))
    );
}

#[test]
fn many_small_files_take_few_requests() {
    let line = Line::new();
    line.switches.lock().reach = Some(Reach::Ranges);
    let mut options = options(Access::Write);
    options.pack_size = 8 << 20;
    let ply = line.try_open(options).unwrap();
    line.switches.lock().calls = 0;
    (0..4000).for_each(|index| file(&*ply, &index.to_string()).write_at(0, &noise(index, 3000)).unwrap());
    ply.close().unwrap();
    let ply = line.open(Access::Read);
    assert!((0..4000).all(|index| load(&*ply, &index.to_string()).unwrap() == noise(index, 3000)));
    assert!(line.switches.lock().calls < 50);
}

#[test]
fn a_tree_too_large_for_one_object_is_stored_in_parts() {
    let line = Line::new();
    let (empty, ply) = (line.objects.used(), line.open(Access::Write));
    let value = |index| noise(index, 60_000);
    for index in 0..150 {
        let made = ply.root().create(index.to_string().as_ref(), &NewNode::new(Kind::File, 0o644)).unwrap();
        made.node.set_xattr("user.big".as_ref(), &value(index), SetXattr::Any).unwrap();
    }
    ply.close().unwrap();
    let ply = line.open(Access::Write);
    for index in 0..150 {
        let node = ply.root().lookup(index.to_string().as_ref()).unwrap().node;
        assert!(node.xattr("user.big".as_ref()).unwrap() == value(index));
        ply.root().unlink(index.to_string().as_ref()).unwrap();
    }
    ply.close().unwrap();
    assert_eq!(line.objects.used(), empty);
}

#[test]
fn a_full_store_drops_only_what_its_writer_was_told_of() {
    let holds = [None, Some(Hold::Counted), Some(Hold::Allocated)];
    for (holds, background) in holds.into_iter().flat_map(|holds| [(holds, false), (holds, true)]) {
        let (line, mut options) = (Line::new(), options(Access::Write));
        options.background = background;
        let capacity = line.objects.used() + (3 << 20) + 12_345;
        *line.switches.lock() = Switches { capacity: Some(capacity), holds, ..Switches::default() };
        let (mut ply, piece) = (line.try_open(options.clone()).unwrap(), noise(1, 100_000));
        save(&*ply, "kept", b"synced").unwrap();
        for round in 0..3 {
            let (big, twin) = (file(&*ply, "big"), file(&*ply, "big"));
            let refusal = (0..100).find_map(|index| {
                // These share packs with what will be dropped, and nobody is told about them.
                if index < 8 {
                    file(&*ply, &format!("small{index}")).write_at(0, &[round; 100]).unwrap();
                }
                big.write_at(index * 100_000, &piece).err().map(|error| (index as usize * 100_000, error))
            });
            let (accepted, error) = refusal.unwrap();
            assert!(error.is(Errno::NOSPC));
            let is_told = twin.sync(true).is_err_and(|error| error.is(Errno::NOSPC));
            assert!(if holds.is_some() { !is_told } else { is_told || round > 0 });
            drop((big, twin));
            if round > 0 {
                ply.close().unwrap();
                ply = line.try_open(options.clone()).unwrap();
            }
            let stored = load(&*ply, "big").unwrap();
            assert!(piece.repeat(100).starts_with(&stored));
            // Uploads in the background may overtake the first one, and leave it no room.
            assert!(stored.len() > 1 << 20 || background && holds.is_none(), "{} bytes", stored.len());
            assert!(is_told || stored.len() >= accepted);
            assert!((0..8).all(|index| load(&*ply, &format!("small{index}")).unwrap() == [round; 100]));
            ply.root().unlink("big".as_ref()).unwrap();
            save(&*ply, "next", &noise(2, 1 << 20)).unwrap();
            ply.root().unlink("next".as_ref()).unwrap();
        }
        assert_eq!(load(&*ply, "kept").unwrap(), b"synced");
    }
}

#[test]
fn a_store_without_a_free_byte_can_be_opened_and_emptied() {
    let line = Line::new();
    save(&*line.open(Access::Write), "big", &noise(1, 2 << 20)).unwrap();
    line.switches.lock().capacity = Some(line.objects.used());
    let ply = line.open(Access::Write);
    assert!(save(&*ply, "more", b"more").is_err_and(|error| error.is(Errno::NOSPC)) && ply.status().full);
    ply.close().unwrap();
    let ply = line.open(Access::Write);
    ply.root().unlink("big".as_ref()).unwrap();
    save(&*ply, "more", &noise(2, 1 << 20)).unwrap();
}

#[test]
fn compaction_comes_to_an_end() {
    for piece in [1000, 40_000, 65_536] {
        let line = Line::new();
        let ply = line.open(Access::Write);
        let (file, content) = (file(&*ply, "file"), noise(1, 4 << 20));
        (0..)
            .step_by(piece)
            .zip(content.chunks(piece))
            .for_each(|(at, bytes)| file.write_at(at, bytes).unwrap());
        (0..3).for_each(|_| ply.settle().unwrap());
        let heads = ply.status().heads;
        ply.settle().unwrap();
        assert_eq!(ply.status().heads, heads, "pieces of {piece}");
    }
}

#[test]
fn no_failed_call_keeps_a_full_store_from_being_emptied() {
    for (calls, lands) in (0..8).flat_map(|calls| [(calls, false), (calls, true)]) {
        let line = Line::new();
        let ply = line.open(Access::Write);
        save(&*ply, "big", &noise(1, 600_000)).unwrap();
        // The commit will need the largest part of the reserve.
        for index in 0..12 {
            let made =
                ply.root().create(index.to_string().as_ref(), &NewNode::new(Kind::File, 0o644)).unwrap();
            made.node.set_xattr("user.big".as_ref(), &noise(index, 60_000), SetXattr::Any).unwrap();
        }
        ply.root().unlink("big".as_ref()).unwrap();
        let capacity = Some(line.objects.used());
        *line.switches.lock() = Switches { capacity, fuse: Some(calls), lands, ..Switches::default() };
        let _ = ply.root().sync_entries();
        *line.switches.lock() = Switches { capacity, ..Switches::default() };
        assert!(ply.root().sync_entries().is_ok(), "call {calls}");
    }
}

#[test]
fn what_is_left_of_a_refused_file_is_what_the_store_holds() {
    let line = Line::new();
    let ply = line.open(Access::Write);
    let (found, file) = ply.root().create_open(None, &NewNode::new(Kind::File, 0o644)).unwrap();
    file.write_at(0, b"synced").and_then(|()| file.sync(true)).unwrap();
    file.write_at(6, b"dropped").and_then(|()| file.set_len(0)).unwrap();
    ply.root().link("file".as_ref(), &*found.node).unwrap();
    file.write_at(0, &noise(1, 100_000)).unwrap();
    line.switches.lock().capacity = Some(line.objects.used() + 50_000);
    assert!(file.sync(true).is_err_and(|error| error.is(Errno::NOSPC)));
    file.sync(true).unwrap();
    assert_eq!(load(&*line.copy().open(Access::Read), "file").unwrap(), load(&*ply, "file").unwrap());
}

#[test]
fn every_close_of_a_file_that_has_lost_writes_fails() {
    let line = Line::new();
    let ply = line.open(Access::Write);
    let (writer, twin) = (file(&*ply, "file"), file(&*ply, "file"));
    writer.write_at(0, &noise(1, 30_000)).unwrap();
    line.fill(5000);
    assert!(twin.sync(true).is_err() && writer.needs_flush());
    assert!((0..2).all(|_| writer.flush().is_err_and(|error| error.is(Errno::NOSPC))));
}

#[test]
fn changes_that_free_nothing_leave_room_for_a_deletion() {
    let line = Line::new();
    let ply = line.open(Access::Write);
    let root = ply.root();
    save(&*ply, "big", &noise(1, 6 << 20)).unwrap();
    file(&*ply, "0").write_at(0, &noise(2, 1000)).unwrap();
    // As on a store that others fill too: each commit finds no room but the reserve's.
    let mut refusal = None;
    for round in 0..8 {
        let (from, to) = (round.to_string(), (round + 1).to_string());
        refusal = root.rename(from.as_ref(), &*root, to.as_ref(), Rename::Replace).err();
        if refusal.is_some() {
            break;
        }
        line.switches.lock().capacity = Some(line.objects.used());
        root.sync_entries().unwrap();
    }
    assert!(refusal.unwrap().is(Errno::NOSPC));
    assert!(root.set_attr(&SetAttr::default()).is_err_and(|error| error.is(Errno::NOSPC)));
    root.unlink("big".as_ref()).unwrap();
    save(&*ply, "next", b"next").unwrap();
}

#[test]
fn on_a_full_store_a_renamed_file_is_the_old_one_or_the_new() {
    for (is_known, len) in [(false, 10), (false, 700_000), (true, 10), (true, 700_000)] {
        let (line, new) = (Line::new(), noise(1, len));
        let ply = line.open(Access::Write);
        let root = ply.root();
        save(&*ply, "file", b"old").unwrap();
        file(&*ply, "draft").write_at(0, &new).unwrap();
        file(&*ply, "other").write_at(0, &noise(2, 600_000)).unwrap();
        let capacity = line.objects.used() + 20_000;
        line.switches.lock().capacity = Some(capacity);
        if is_known {
            root.sync_entries().unwrap();
        }
        let renamed = root.rename("draft".as_ref(), &*root, "file".as_ref(), Rename::Replace);
        assert_eq!(renamed.is_err_and(|error| error.is(Errno::NOSPC)), is_known);
        root.sync_entries().unwrap();
        let stored = load(&*line.copy().open(Access::Read), "file").unwrap();
        assert!(stored == if is_known { b"old".into() } else { new }, "{len} bytes");
    }
}
