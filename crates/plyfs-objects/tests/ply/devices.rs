//! Several devices on one tree: each rule of the merge, and what is kept for whom.

use std::sync::Arc;

use plyfs_core::{Access, Errno, Inspect, Kind, NewNode, Node, Ply, Rename, SetAttr, tree};
use plyfs_crypto::Cipher;
use plyfs_objects::store::{Area, Reach, WHOLE};
use plyfs_objects::{Layout, Objects, Store};
use plyfs_testkit::noise;

use crate::rig::*;

fn remote(line: Arc<Line>) -> Arc<Line> {
    line.switches.lock().reach = Some(Reach::Ranges);
    line
}

/// Two devices that have both seen what `setup` has made.
fn pair(setup: impl Fn(&dyn Ply)) -> [Arc<Objects>; 2] {
    let line = Line::new();
    let both = [1, 2].map(|device| remote(line.another()).try_open(on_device(device)).unwrap());
    setup(&*both[0]);
    meet(&both);
    both
}

fn meet(devices: &[Arc<Objects>]) {
    devices.iter().for_each(|device| device.root().sync_entries().unwrap());
    (0..3).for_each(|_| devices.iter().for_each(|device| device.refresh().unwrap()));
}

fn node(ply: &dyn Ply, path: &str) -> Arc<dyn Node> {
    path.split_terminator('/').fold(ply.root(), |node, name| node.lookup(name.as_ref()).unwrap().node)
}

fn mkdir(ply: &dyn Ply, name: &str) -> Arc<dyn Node> {
    ply.root().create(name.as_ref(), &NewNode::new(Kind::Directory, 0o750)).unwrap().node
}

/// Each path, with a file's text after it.
fn shown(directory: &dyn Node) -> Vec<String> {
    let entry = |name: String| match directory.lookup(name.as_ref()).unwrap() {
        found if found.attr.kind == Kind::Directory => [String::new()]
            .into_iter()
            .chain(shown(&*found.node))
            .map(|path| format!("{name}/{path}"))
            .collect(),
        _ => vec![format!(
            "{name}={}",
            String::from_utf8(tree::read_small(directory, &name, 99).unwrap()).unwrap()
        )],
    };
    directory.list().unwrap().into_iter().flat_map(|it| entry(it.name.into_string().unwrap())).collect()
}

fn merged(both: &[Arc<Objects>; 2]) -> Vec<String> {
    meet(both);
    assert_eq!(shown(&*both[0].root()), shown(&*both[1].root()));
    shown(&*both[0].root())
}

fn rename(ply: &dyn Ply, name: &str, into: &str, new_name: &str) {
    ply.root().rename(name.as_ref(), &*node(ply, into), new_name.as_ref(), Rename::Replace).unwrap();
}

#[test]
fn two_edits_of_a_file_give_two_whole_files_and_each_handle_keeps_its_own() {
    let both = pair(|ply| save(ply, "report.txt", b"......").unwrap());
    let files = both.each_ref().map(|ply| file(&**ply, "report.txt"));
    files[0].write_at(0, b"aa").and_then(|()| files[1].write_at(4, b"bb")).unwrap();
    meet(&both);
    files[0].write_at(6, b"A").and_then(|()| files[1].write_at(6, b"B")).unwrap();
    let all = merged(&both);
    let mut texts: Vec<_> = all.iter().map(|line| line.split_once('=').unwrap().1).collect();
    texts.sort_unstable();
    assert_eq!(texts, ["....bbB", "aa....A"]);
    let conflicts = both[1].status().conflicts;
    assert!(conflicts.len() == 1 && all[0].starts_with(conflicts[0].to_str().unwrap()));
    assert!(all[0].starts_with("report (conflict ") && all[1].starts_with("report.txt="));
}

#[test]
fn a_conflict_copy_that_was_deleted_does_not_return_from_a_device_that_lags() {
    let line = Line::new();
    save(&*line.open(Access::Write), "file", b"old").unwrap();
    let lines = [line.copy(), line];
    let both = [0, 1].map(|device| lines[device].try_open(on_device(device)).unwrap());
    let swap = || [(0, 1), (1, 0)].into_iter().for_each(|(one, other)| lines[one].take_from(&lines[other]));
    both.iter().for_each(|ply| save(&**ply, "file", b"new").unwrap());
    swap();
    meet(&both);
    both[0].root().unlink(both[0].status().conflicts[0].as_ref()).and_then(|()| both[0].settle()).unwrap();
    swap();
    assert_eq!(merged(&both), ["file=new"]);
}

#[test]
fn an_edit_beats_a_deletion_and_follows_a_rename() {
    let both = pair(|ply| {
        tree::write_durably(&*mkdir(ply, "folder"), "deleted", b"old").unwrap();
        save(ply, "moved", b"old").unwrap();
    });
    let (one, other) = (&*both[0], &*both[1]);
    node(one, "folder")
        .unlink("deleted".as_ref())
        .and_then(|()| one.root().rmdir("folder".as_ref()))
        .unwrap();
    rename(one, "moved", "", "renamed");
    node(one, "renamed").set_attr(&SetAttr { mode: Some(0o400), ..SetAttr::default() }).unwrap();
    for path in ["folder/deleted", "moved"] {
        node(other, path).open(Access::Write).unwrap().write_at(0, b"new").unwrap();
    }
    assert_eq!(merged(&both), ["folder/", "folder/deleted=new", "renamed=new"]);
    assert_eq!(
        [node(one, "folder"), node(other, "renamed")].map(|it| it.attr().unwrap().mode),
        [0o750, 0o400]
    );
}

#[test]
fn two_new_folders_of_one_name_become_one_also_for_those_inside() {
    let both = pair(|_| {});
    let folders = both.each_ref().map(|ply| mkdir(&**ply, "new"));
    tree::write_durably(&*folders[0], "a", b"a")
        .and_then(|()| tree::write_durably(&*folders[1], "b", b"b"))
        .unwrap();
    assert_eq!(merged(&both), ["new/", "new/a=a", "new/b=b"]);
    assert!(folders.iter().all(|folder| shown(&**folder) == ["a=a", "b=b"]));
}

#[test]
fn folders_that_are_moved_into_each_other_stay_reachable() {
    let both = pair(|ply| ["a", "b"].into_iter().for_each(|name| drop(mkdir(ply, name))));
    rename(&*both[0], "a", "b", "a");
    rename(&*both[1], "b", "a", "b");
    assert_eq!(merged(&both), ["a/", "a/b/"]);
}

#[test]
fn a_pack_stays_until_each_device_has_let_go_of_it() {
    let content = noise(1, 100_000);
    let both = pair(|ply| save(ply, "file", &content).unwrap());
    let (open, mut read) = (file(&*both[1], "file"), vec![0; content.len()]);
    both[0].root().unlink("file".as_ref()).and_then(|()| both[0].settle()).unwrap();
    assert!(load(&*both[1], "file").unwrap() == content);
    assert_eq!(merged(&both), [""; 0]);
    assert!(open.read_at(0, &mut read).is_ok() && read == content);
    drop(open);
    meet(&both);
    assert_eq!(both[0].status().stored, 0);
    let clocks = both.each_ref().map(|ply| ply.status().clock);
    meet(&both);
    assert_eq!(both.map(|ply| ply.status().clock), clocks, "acknowledging comes to an end");
}

#[test]
fn a_device_counts_while_it_is_unmounted_until_it_is_forgotten() {
    let [stays, leaves] = pair(|ply| save(ply, "file", b"text").unwrap());
    leaves.close().unwrap();
    stays.root().unlink("file".as_ref()).and_then(|()| stays.refresh()).unwrap();
    let other = || stays.devices().into_iter().find(|device| !device.is_this).unwrap();
    assert!(stays.status().stored > 0 && other().is_counted && !other().is_mounted);
    stays.forget(other().id).unwrap();
    assert!(stays.status().stored == 0 && !other().is_counted);
}

#[test]
fn a_change_made_offline_arrives_whole_after_its_device_was_forgotten() {
    let (line, mut content) = (remote(Line::new()), noise(1, 900_000));
    let stays = line.try_open(on_device(1)).unwrap();
    save(&*stays, "file", &content).unwrap();
    line.try_open(on_device(2)).unwrap().close().unwrap();
    // The copy stands for the device's cache and spool.
    let apart = remote(line.copy());
    let mut options = on_device(2);
    let (folder, roles) =
        (tempfile::tempdir().unwrap(), Arc::new(plyfs_objects::Vault::new(apart.clone(), &key())));
    let spool = plyfs_objects::store::Spool::open(
        apart.clone(),
        roles,
        folder.path(),
        Access::Write,
        Default::default(),
    );
    options.spool = Some(Arc::new(spool.unwrap()));
    apart.switches.lock().knows_outage = true;
    let offline = apart.try_open(options).unwrap();
    let before = apart.list().unwrap();
    file(&*offline, "file").write_at(5, b"edit").and_then(|()| offline.close()).unwrap();
    content[5..9].copy_from_slice(b"edit");

    stays.refresh().and_then(|()| stays.forget(on_device(2).device.id)).unwrap();
    stays.root().unlink("file".as_ref()).and_then(|()| stays.settle()).unwrap();
    assert_eq!(stays.status().stored, 0);
    before.iter().filter(|name| kind(name) == 5).for_each(|name| apart.delete(name).unwrap());
    line.take_from(&apart);
    stays.refresh().unwrap();
    assert!(load(&*stays, "file").unwrap() == content);
}

#[test]
fn a_new_device_behind_a_sync_client_builds_on_no_pack_of_another() {
    let (line, mut content) = (Line::new(), noise(1, 900_000));
    let known = line.try_open(on_device(1)).unwrap();
    save(&*known, "file", &content).unwrap();
    let (apart, before) = (line.copy(), line.list().unwrap());
    file(&*apart.try_open(on_device(2)).unwrap(), "file").write_at(5, b"edit").unwrap();
    content[5..9].copy_from_slice(b"edit");
    known.root().unlink("file".as_ref()).and_then(|()| known.settle()).unwrap();
    before.iter().filter(|name| kind(name) == 5).for_each(|name| apart.delete(name).unwrap());
    line.take_from(&apart);
    known.refresh().unwrap();
    assert!(load(&*known, "file").unwrap() == content);
}

#[test]
fn a_pack_that_only_its_commit_carries_outlasts_that_commit() {
    let line = remote(Line::new());
    let ply = line.try_open(on_device(1)).unwrap();
    line.switches.lock().fuse = Some(1);
    assert!(save(&*ply, "file", b"carried").is_err());
    line.kill(ply);
    assert!(line.list().unwrap().iter().all(|name| kind(name) != 5));
    for _ in 0..2 {
        assert_eq!(load(&*line.try_open(on_device(2)).unwrap(), "file").unwrap(), b"carried");
    }
    assert_eq!(inspect(&*line.open(Access::Read), Inspect::Look), []);
}

#[test]
fn past_mounts_leave_no_objects_and_cost_no_requests() {
    let line = Line::new();
    let cost = || {
        line.switches.lock().calls = 0;
        line.open(Access::Read);
        let calls = line.switches.lock().calls;
        (calls, line.list().unwrap().iter().filter(|name| kind(name) != 5).count())
    };
    let at_first = cost();
    (0..60).for_each(|round| save(&*line.try_open(on_device(round % 3)).unwrap(), "file", b"").unwrap());
    assert_eq!((cost(), line.open(Access::Read).devices().len()), (at_first, 3));
}

#[test]
fn without_a_spool_a_known_outage_fails_write_and_close() {
    let line = Line::new();
    let ply = line.open(Access::Write);
    let file = file(&*ply, "file");
    file.write_at(0, b"accepted").unwrap();
    line.switches.lock().knows_outage = true;
    assert!(
        [file.write_at(8, b"!"), file.flush()].iter().all(|it| it.as_ref().is_err_and(|it| it.is(Errno::IO)))
    );
    line.switches.lock().knows_outage = false;
    ply.close().unwrap();
    assert_eq!(load(&*line.open(Access::Read), "file").unwrap(), b"accepted");
}

#[test]
fn the_layout_chooses_the_area_of_the_history_and_the_cipher_of_packs() {
    let chacha = Cipher::named("chacha20-poly1305").unwrap();
    for (area, cipher) in [(Area::Log, chacha), (Area::Flat, Cipher::standard())] {
        let line = Arc::<Line>::default();
        line.switches.lock().has_log = true;
        Objects::create(line.clone(), &key(), Layout { area, cipher }).unwrap();
        save(&*line.open(Access::Write), "file", b"text").unwrap();
        assert_eq!(line.list_log().unwrap().len(), if area == Area::Log { 2 } else { 0 });
        let pack = line.list().unwrap().into_iter().find(|name| kind(name) == 5).unwrap();
        let mut frame = line.get(&pack, WHOLE).unwrap();
        assert!(plyfs_crypto::ObjectKeys::new(&key()).cipher_of(cipher, &pack.0).open(0, &mut frame));
        assert!(frame.starts_with(b"text") && load(&*line.open(Access::Read), "file").unwrap() == b"text");
    }
}

#[test]
fn a_birth_time_outlasts_edits_on_any_device() {
    let both = pair(|ply| save(ply, "file", b"first").unwrap());
    let attr = |device: usize| node(&*both[device], "file").attr().unwrap();
    let born = attr(0).btime.unwrap();
    assert!((0..60).contains(&(attr(0).ctime.seconds - born.seconds)));
    node(&*both[1], "file").open(Access::Write).unwrap().write_at(0, b"later").unwrap();
    assert_eq!(merged(&both), ["file=later"]);
    assert_eq!([attr(0).btime, attr(1).btime], [Some(born); 2]);
}
