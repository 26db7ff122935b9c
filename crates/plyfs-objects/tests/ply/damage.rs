//! Objects that have been changed, swapped, deleted or put back.

use plyfs_core::{Access, Errno, Inspect, Ply};
use plyfs_crypto::ObjectKeys;
use plyfs_objects::Store;
use plyfs_objects::store::{Name, Put, WHOLE};
use plyfs_testkit::noise;

use crate::rig::*;

#[test]
fn no_harm_to_one_object_gives_wrong_bytes_or_goes_unrepaired() {
    let (line, contents) = (Line::new(), [noise(1, 300_000), prose(2, 600_000), noise(3, 5000)]);
    let ply = line.open(Access::Write);
    contents
        .iter()
        .enumerate()
        .for_each(|(index, content)| save(&*ply, &index.to_string(), content).unwrap());
    ply.close().unwrap();
    let (names, mut noticed) = (line.list().unwrap(), 0);
    for (index, name) in names.iter().enumerate() {
        for harm in 0..4 {
            let (line, mut object) = (line.copy(), line.get(name, WHOLE).unwrap());
            match harm {
                0 => object[100] ^= 1,
                1 => object.truncate(1000),
                _ => object = line.get(&names[(index + 1) % names.len()], WHOLE).unwrap(),
            }
            if harm == 3 { line.delete(name) } else { line.objects.put(name, &object, Put::Replace) }
                .unwrap();
            let reader = line.open(Access::Read);
            let is_damaged = !inspect(&*reader, Inspect::Look).is_empty();
            for (index, content) in contents.iter().enumerate() {
                let read = load(&*reader, &index.to_string());
                assert!(read.map_or_else(|error| error.is_damage() && is_damaged, |read| read == *content));
            }
            noticed += usize::from(is_damaged);

            assert!(
                inspect(&*line.open(Access::Write), Inspect::Repair)
                    .iter()
                    .all(|found| found.repair.is_some())
            );
            let reader = line.open(Access::Read);
            assert_eq!(inspect(&*reader, Inspect::Look), []);
            let read = (0..3).flat_map(|index| load(&*reader, &index.to_string()).unwrap());
            let lost = read.zip(contents.concat()).filter(|(read, was)| read != was);
            let lost: Vec<_> = lost.map(|(read, _)| read).collect();
            assert!(lost.iter().all(|&byte| byte == 0) && (harm > 0 || lost.len() <= 64 << 10));
        }
    }
    assert_eq!(noticed, 4 * (names.len() - 3), "all but the reserve");
}

#[test]
fn commits_after_a_gap_wait_until_it_is_salvaged() {
    let line = Line::new();
    let ply = line.open(Access::Write);
    save(&*ply, "early", b"early").unwrap();
    let before = line.list().unwrap();
    save(&*ply, "lost", b"").unwrap();
    let commit = line.list().unwrap().into_iter().find(|name| !before.contains(name)).unwrap();
    save(&*ply, "late", b"late").unwrap();
    line.kill(ply);
    line.delete(&commit).unwrap();
    for access in [Access::Read, Access::Write] {
        let ply = line.try_open(options(access)).unwrap();
        assert_eq!((names(&*ply), ply.status().waiting), (vec!["early".into()], 1));
        assert!(inspect(&*ply, Inspect::Look)[0].problem.contains("one before them is missing"));
    }
    let (mut salvage, mut before) = (options(Access::Write), line.list().unwrap());
    before.retain(|name| kind(name) == 5);
    salvage.salvage = true;
    let ply = line.try_open(salvage).unwrap();
    assert!(before.iter().all(|name| line.get(name, 0..1).is_ok()));
    save(&*ply, "new", b"new").unwrap();
    line.kill(ply);
    let ply = line.open(Access::Write);
    assert_eq!(names(&*ply), ["early", "late", "new"]);
    assert!(names(&*ply).iter().all(|name| load(&*ply, name).unwrap() == name.as_bytes()));
    assert_eq!(inspect(&*ply, Inspect::Look), []);
}

#[test]
fn a_corrupt_commit_is_refused_until_it_is_salvaged() {
    let line = Line::new();
    let ply = line.open(Access::Write);
    save(&*ply, "early", b"early").unwrap();
    let before = line.list().unwrap();
    save(&*ply, "lost", b"").unwrap();
    line.kill(ply);
    let commit = line.list().unwrap().into_iter().find(|name| !before.contains(name)).unwrap();
    line.put(&commit, &[0; 4096], Put::Replace).unwrap();
    for access in [Access::Read, Access::Write] {
        assert!(line.try_open(options(access)).is_err_and(|error| error.is_damage()));
    }
    let mut salvage = options(Access::Write);
    salvage.salvage = true;
    line.kill(line.try_open(salvage).unwrap());
    assert_eq!(names(&*line.open(Access::Read)), ["early"]);
}

#[test]
fn an_older_or_forked_store_is_told_from_a_remembered_commit() {
    let line = Line::new();
    let old = line.copy();
    let ply = line.open(Access::Write);
    save(&*ply, "file", b"new").unwrap();
    let mut remembering = options(Access::Read);
    remembering.remembered = ply.status().heads;
    assert!(line.try_open(remembering.clone()).is_ok());
    let is_refused =
        || old.try_open(remembering.clone()).is_err_and(|error| error.to_string().contains("rolled back"));
    assert!(is_refused());
    let fork = old.open(Access::Write);
    (0..3).for_each(|_| save(&*fork, "file", b"forked").unwrap());
    assert!(is_refused());
}

#[test]
fn a_writer_puts_back_a_root_that_has_vanished() {
    let line = Line::new();
    let (made, ply) = (line.list().unwrap(), line.open(Access::Write));
    made.iter().for_each(|name| line.delete(name).unwrap());
    save(&*ply, "file", b"synced").unwrap();
    ply.refresh().unwrap();
    assert_eq!(load(&*line.copy().open(Access::Read), "file").unwrap(), b"synced");
}

#[test]
fn a_failed_replacement_never_takes_the_last_root() {
    let whole = Line::new();
    save(&*whole.open(Access::Write), "file", b"synced").unwrap();
    for lost in whole.list().unwrap() {
        for calls in 0.. {
            let line = whole.copy();
            line.delete(&lost).unwrap();
            *line.switches.lock() =
                Switches { removes_first: true, fuse: Some(calls), ..Switches::default() };
            drop(line.try_open(options(Access::Write)));
            assert_eq!(line.copy().open(Access::Read).root().list().unwrap().len(), 1, "call {calls}");
            if !line.switches.lock().away {
                break;
            }
        }
    }
}

#[test]
fn a_store_that_passes_for_empty_for_a_while_is_not_repaired() {
    for blind in 1..8 {
        let (line, content) = (Line::new(), noise(1, 600_000));
        let ply = line.open(Access::Write);
        save(&*ply, "file", &content).unwrap();
        line.switches.lock().blind = blind;
        let found = ply.root().lookup("file".as_ref()).unwrap().node.inspect(Inspect::Repair, None);
        line.switches.lock().blind = 0;
        assert!(found.map_or_else(|error| !error.is_damage(), |found| found.is_empty()), "{blind} reads");
        assert!(load(&*ply, "file").unwrap() == content);
    }
}

#[test]
fn a_newer_version_in_any_object_of_the_history_is_refused_untouched() {
    let (whole, keys) = (Line::new(), ObjectKeys::new(&key()));
    let ply = whole.open(Access::Write);
    save(&*ply, "file", b"synced").unwrap();
    whole.kill(ply);
    let mut refused = 0;
    // The root, the commits, and the copy of the checkpoint that is read first.
    let is_read = |name: &Name| kind(name) == 1 || kind(name) == 7 && keys.label(&name.0).unwrap()[13] < 2;
    for name in whole.list().unwrap().into_iter().filter(is_read) {
        let (line, mut object) = (whole.copy(), whole.get(&name, WHOLE).unwrap());
        let (stamp, frame) = object.split_at_mut(16);
        let cipher = keys.cipher(&[&name.0[..], stamp].concat());
        assert!(cipher.open(0, frame));
        frame[0] += 1;
        cipher.seal(0, frame);
        line.put(&name, &object, Put::Replace).unwrap();
        let mut salvage = options(Access::Write);
        salvage.salvage = true;
        for options in [options(Access::Read), salvage] {
            let error = line.try_open(options).err().unwrap();
            assert!(error.is(Errno::PROTO) && error.to_string().contains("format 3"), "{error}");
        }
        assert!(line.list().unwrap() == whole.list().unwrap() && line.get(&name, WHOLE).unwrap() == object);
        refused += 1;
    }
    assert_eq!(refused, 5);
}
