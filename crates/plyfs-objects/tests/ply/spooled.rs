//! A tree behind a spool, whose store fills up, goes back in time, or returns without its disk.

use std::sync::Arc;

use plyfs_core::{Access, Errno, Ply};
use plyfs_objects::store::{Await, Reach, Spool};
use plyfs_objects::{Objects, Store, Vault};
use plyfs_testkit::noise;

use crate::rig::*;

fn spooled(line: &Arc<Line>, device: usize) -> (tempfile::TempDir, Arc<Spool>, Arc<Objects>) {
    line.switches.lock().reach = Some(Reach::Ranges);
    let (folder, roles) = (tempfile::tempdir().unwrap(), Arc::new(Vault::new(line.clone(), &key())));
    let spool =
        Arc::new(Spool::open(line.clone(), roles, folder.path(), Access::Write, Await::Store).unwrap());
    let mut options = on_device(device);
    options.spool = Some(spool.clone());
    (folder, spool.clone(), Objects::open(spool, &key(), options).unwrap())
}

fn replace_objects(line: &Line, by: &Line) {
    line.objects.list().unwrap().iter().for_each(|name| line.objects.delete(name).unwrap());
    line.take_from(by);
}

#[test]
fn a_full_store_takes_nothing_back_from_a_file_that_was_closed() {
    for len in [100, 200_000] {
        let (line, content) = (Line::new(), noise(1, len));
        let (_folder, spool, ply) = spooled(&line, 1);
        file(&*ply, "file").write_at(0, &content).unwrap();
        file(&*ply, "ballast").write_at(0, &noise(2, 900_000)).unwrap();
        line.fill(0);
        let again = file(&*ply, "file");
        for refused in [again.sync(true), again.write_at(len as u64, b"more")] {
            assert!(refused.is_err_and(|error| error.is(Errno::NOSPC)));
        }
        spool.taking_all(|| ply.close()).unwrap();
        line.switches.lock().capacity = None;
        spool.send().unwrap();
        assert!(load(&*line.open(Access::Read), "file").unwrap() == content);
    }
}

#[test]
fn commits_that_a_restored_store_has_lost_are_stored_again() {
    let line = Line::new();
    let (_folder, spool, ply) = spooled(&line, 1);
    let backup = line.copy();
    save(&*ply, "before the outage", b"").unwrap();
    line.switches.lock().away = true;
    save(&*ply, "in the outage", b"").unwrap();
    replace_objects(&line, &backup);
    line.switches.lock().away = false;
    spool.send().and_then(|()| ply.refresh()).unwrap();
    assert_eq!(names(&*line.open(Access::Read)), ["before the outage", "in the outage"]);
}

#[test]
fn a_server_that_returns_without_its_disk_is_given_nothing() {
    for is_used in [true, false] {
        let line = Line::new();
        let (_folder, spool, ply) = spooled(&line, 1);
        let disk = line.copy();
        file(&*ply, "file").write_at(0, b"text").unwrap();
        replace_objects(&line, &Line::default());
        if is_used {
            assert!(ply.refresh().is_err() && ply.settle().is_ok());
        }
        ply.close().unwrap();
        assert!(spool.send().is_err() && line.objects.used() == 0);
        replace_objects(&line, &disk);
        spool.send().unwrap();
        assert_eq!(load(&*line.open(Access::Read), "file").unwrap(), b"text");
    }
}

#[test]
fn an_offline_change_to_a_file_of_the_same_mount_arrives_whole() {
    let (line, mut content) = (Line::new(), noise(1, 600_000));
    let (_folder, spool, ply) = spooled(&line, 1);
    save(&*ply, "file", &content).unwrap();
    // The store goes on answering reads, as a cache would.
    line.switches.lock().knows_outage = true;
    file(&*ply, "file").write_at(5, b"edit").and_then(|()| ply.settle()).unwrap();
    content[5..9].copy_from_slice(b"edit");

    let other = line.another().try_open(on_device(2)).unwrap();
    other.root().unlink("file".as_ref()).and_then(|()| other.forget(on_device(1).device.id)).unwrap();
    assert_eq!(other.status().stored, 0);
    line.switches.lock().knows_outage = false;
    spool.send().and_then(|()| other.refresh()).unwrap();
    assert!(load(&*other, "file").unwrap() == content);
}
