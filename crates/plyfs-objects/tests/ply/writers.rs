//! One writer, its rivals and its readers.

use plyfs_core::{Access, Errno, Inspect, Ply};
use plyfs_objects::store::{Put, WHOLE};
use plyfs_objects::{Objects, Options, Store};
use plyfs_testkit::noise;

use crate::rig::*;

fn exclusive(device: usize) -> Options {
    let mut options = on_device(device);
    options.is_exclusive = true;
    options
}

#[test]
fn a_device_has_one_writer_and_so_has_an_exclusive_tree() {
    let line = Line::new();
    assert!(
        Objects::create(line.clone(), &key(), Default::default()).is_err_and(|error| error.is(Errno::EXIST))
    );
    let first = line.try_open(on_device(1)).unwrap();
    let before = line.list().unwrap();
    for rival in [on_device(1), exclusive(2)] {
        let error = line.another().try_open(rival).err().unwrap();
        assert!(
            error.is(Errno::BUSY) && error.to_string().contains(&format!("process {}", std::process::id()))
        );
    }
    let mut elsewhere = exclusive(2);
    elsewhere.device.boot += 1;
    assert!(line.try_open(elsewhere).is_err_and(|error| error.to_string().contains("try again in")));
    assert!(save(&*line.open(Access::Read), "file", b"").is_err_and(|error| error.is(Errno::ROFS)));
    assert_eq!(line.list().unwrap(), before);
    line.kill(first);
    for next in [on_device(1), exclusive(2)] {
        save(&*line.try_open(next).unwrap(), "file", b"").unwrap();
    }
}

/// It takes the writer of the same device for dead, since the machine seems to have restarted.
fn successor() -> Options {
    let mut options = exclusive(1);
    options.device.boot += 1;
    options
}

#[test]
fn an_exclusive_writer_that_was_taken_for_dead_is_fenced_off() {
    for (overwrites, rival_stays) in [(false, false), (false, true), (true, false), (true, true)] {
        let (line, content) = (Line::new(), noise(1, 600_000));
        let other = line.another();
        (line.switches.lock().overwrites, other.switches.lock().overwrites) = (overwrites, overwrites);
        let stalled = line.try_open(exclusive(1)).unwrap();
        let rival = other.try_open(successor()).unwrap();
        save(&*rival, "file", &content).unwrap();
        if !rival_stays {
            rival.close().unwrap();
        }
        assert!(save(&*stalled, "file", b"stale").is_err_and(|error| error.is(Errno::ROFS)));
        assert!(stalled.close().is_err() && stalled.status().trouble.unwrap().contains("another writer"));
        rival.close().unwrap();
        let ply = line.open(Access::Write);
        assert!(load(&*ply, "file").unwrap() == content && names(&*ply) == ["file"]);
    }
}

#[test]
fn a_reader_follows_when_its_packs_are_deleted() {
    let line = Line::new();
    let mut writer = line.open(Access::Write);
    save(&*writer, "file", &noise(0, 300_000)).unwrap();
    let reader = line.another().open(Access::Read);
    let file = reader.root().lookup("file".as_ref()).unwrap().node.open(Access::Read).unwrap();
    for round in 1..5 {
        save(&*writer, "file", &noise(round, 300_000)).unwrap();
        // Closing deletes the commits that the reader has yet to see.
        if round % 2 == 0 {
            writer.close().unwrap();
            writer = line.open(Access::Write);
        }
        if round > 2 {
            assert_eq!(inspect(&*reader, Inspect::Look), []);
        }
        let mut read = vec![0; 300_000];
        file.read_at(0, &mut read).unwrap();
        assert!(read == noise(round, 300_000));
    }
}

#[test]
fn a_writer_that_stalls_at_any_call_harms_no_rival() {
    for calls in 0.. {
        let line = Line::new();
        let (stalled, other) = (line.open(Access::Write), line.another());
        // So that a checkpoint falls among the calls.
        (0..61).for_each(|round| save(&*stalled, "early", &[round]).unwrap());
        let rival = move || {
            let rival = other.try_open(on_device(2)).unwrap();
            save(&*rival, "early", b"rival").unwrap();
            rival.close().unwrap();
        };
        line.switches.lock().stall = Some((calls, Box::new(rival)));
        let saved = ["a", "b", "c"];
        saved.iter().for_each(|name| save(&*stalled, name, b"x").unwrap());
        drop(stalled);
        if line.switches.lock().stall.take().is_some() {
            break;
        }
        let ply = line.open(Access::Read);
        assert_eq!(load(&*ply, "early").unwrap(), b"rival", "call {calls}");
        assert!(saved.iter().all(|name| load(&*ply, name).is_ok_and(|read| read == b"x")), "call {calls}");
    }
}

#[test]
fn a_read_that_its_reader_overtakes_gives_no_bytes_of_another_file() {
    let (line, old) = (Line::new(), noise(1, 300_000));
    save(&*line.open(Access::Write), "file", &old).unwrap();
    let (other, reader) = (line.another(), line.open(Access::Read));
    let file = reader.root().lookup("file".as_ref()).unwrap().node.open(Access::Read).unwrap();
    let follower = reader.clone();
    let meanwhile = move || {
        let before = other.objects.clone().as_ref().clone();
        other.open(Access::Write).root().unlink("file".as_ref()).unwrap();
        save(&*other.open(Access::Write), "secret", &noise(2, 300_000)).unwrap();
        // Finding its packs gone makes it follow. Then they are put back for the read that is held up.
        assert!(load(&*follower, "file").is_err());
        for name in before.list().unwrap() {
            let _ = other.put(&name, &before.get(&name, WHOLE).unwrap(), Put::New);
        }
    };
    line.switches.lock().stall = Some((0, Box::new(meanwhile)));
    let mut read = vec![0; old.len()];
    assert!(file.read_at(0, &mut read).is_err() || read == old);
}
