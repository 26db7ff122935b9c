//! One kind of fault at a time, on every shape.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use plyfs_core::health::Condition;
use plyfs_core::{Access, Errno, Inspect, Ply};
use plyfs_objects::store::group::{Group, Member, Plan, Scheme, Setup};
use plyfs_objects::store::{Memory, Put, Reach, WHOLE};
use plyfs_objects::{Layout, Objects, Store};
use plyfs_testkit::{noise, seeds};
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::rack::*;
use crate::rig::*;

fn filled(shape: &'static str) -> (Rack, Vec<u8>) {
    let (rack, content) = (Rack::new(shape), noise(1, 600_000));
    let mount = rack.open(Access::Write);
    save(&*mount.ply, "large", &content).unwrap();
    save(&*mount.ply, "small", b"old").unwrap();
    (rack, content)
}

fn copy_into(from: &Memory, to: &Memory) {
    for name in [from.list().unwrap(), from.list_log().unwrap()].concat() {
        to.put(&name, &from.get(&name, WHOLE).unwrap(), Put::Replace).unwrap();
    }
}

#[test]
fn rot_in_any_spare_member_is_read_around_found_and_mended() {
    for (seed, shape) in seeds(2).flat_map(|seed| SHAPES.map(|shape| (seed, shape))) {
        let ((rack, content), mut dice) = (filled(shape), StdRng::seed_from_u64(seed));
        rack.switches.lock().reach = Some(if seed % 2 == 0 { Reach::Local } else { Reach::Ranges });
        for member in rack.spare() {
            println!("seed {seed}, {shape}, member {member}");
            rack.rot(member, &mut dice, 1);
            let rotten = (**rack.store(member)).clone();
            let reader = rack.open(Access::Read);
            assert!(load(&*reader.ply, "large").unwrap() == content);
            let findings = inspect(&*reader.ply, Inspect::Look);
            // Of the shares of a split, nothing can tell which is wrong.
            let blames = findings.iter().any(|it| it.problem.contains(&format!("`{member}`")));
            assert!(blames && (findings.len() == 1 || shape.contains('s')), "{findings:?}");
            assert!(
                rack.names(member)
                    .iter()
                    .all(|it| rack.store(member).get(it, WHOLE).ok() == rotten.get(it, WHOLE).ok())
            );
            let writer = rack.open(Access::Write);
            assert!(inspect(&*writer.ply, Inspect::Repair).iter().all(|finding| finding.repair.is_some()));
            drop(writer);
            let reader = rack.open(Access::Read);
            assert_eq!(inspect(&*reader.ply, Inspect::Look), []);
            assert!(reader.is_current());
        }
    }
}

#[test]
fn rot_in_every_member_at_other_places_loses_nothing_and_a_read_mends_it() {
    for shape in ["m(..)", "1(...)", "2(.....)", "s(m(..)m(..))"] {
        let (rack, content) = filled(shape);
        for member in 0..width(shape) {
            for name in rack.store(member).list().unwrap() {
                let mut bytes = rack.store(member).get(&name, WHOLE).unwrap();
                bytes.get_mut(4096 * (member + 1)).into_iter().for_each(|byte| *byte ^= 1);
                rack.store(member).put(&name, &bytes, Put::Replace).unwrap();
            }
        }
        let mount = rack.open(Access::Write);
        assert!(load(&*mount.ply, "large").unwrap() == content, "{shape}");
        assert_eq!(inspect(&*mount.ply, Inspect::Look), [], "{shape}");
    }
}

#[test]
fn a_frame_that_is_lost_costs_only_itself_and_is_no_damage_while_a_member_is_away() {
    let (rack, content) = filled("1(...)");
    let spoil = |member: usize| {
        for name in rack.store(member).list().unwrap() {
            let mut bytes = rack.store(member).get(&name, WHOLE).unwrap();
            bytes.get_mut(20_000).into_iter().for_each(|byte| *byte ^= 1 << member);
            rack.store(member).put(&name, &bytes, Put::Replace).unwrap();
        }
    };
    spoil(0);
    rack.unplug(&[2]);
    let mount = rack.open(Access::Write);
    assert!(!load(&*mount.ply, "large").unwrap_err().is_damage());
    assert!(mount.ply.root().lookup("large".as_ref()).unwrap().node.inspect(Inspect::Repair, None).is_err());
    drop(mount);
    rack.unplug(&[]);
    spoil(2);
    let mount = rack.open(Access::Write);
    assert!(load(&*mount.ply, "large").unwrap_err().is_damage());
    inspect(&*mount.ply, Inspect::Repair);
    let read = load(&*mount.ply, "large").unwrap();
    let holes = read.chunks(4096).zip(content.chunks(4096)).filter(|(read, written)| read != written).count();
    // One frame in each of ten packs, which may lie across two pages.
    assert!((1..=20).contains(&holes), "{holes}");
    assert_eq!(inspect(&*mount.ply, Inspect::Look), []);
}

#[test]
fn a_member_that_was_away_or_is_restored_gets_what_it_lacks_and_brings_nothing_back() {
    for (shape, is_restored) in SHAPES.into_iter().flat_map(|shape| [(shape, false), (shape, true)]) {
        for member in Rack::new(shape).spare() {
            println!("{shape}, member {member}, restored: {is_restored}");
            let (rack, _) = filled(shape);
            let (backup, old) = ((**rack.store(member)).clone(), BTreeSet::from_iter(rack.names(member)));
            rack.unplug(&Vec::from_iter((!is_restored).then_some(member)));
            let mount = rack.open(Access::Write);
            mount.ply.root().unlink("large".as_ref()).unwrap();
            save(&*mount.ply, "small", b"new").unwrap();
            drop(mount);
            rack.unplug(&[]);
            rack.names(member).iter().for_each(|name| rack.store(member).delete(name).unwrap());
            copy_into(&backup, rack.store(member));

            let reader = rack.open(Access::Read);
            assert_eq!(names(&*reader.ply), ["small"]);
            let stale =
                Vec::from_iter((0..width(shape)).filter(|&it| reader.conditions()[it] == Condition::Stale));
            assert_eq!(stale, [member]);
            let mount = rack.open(Access::Write);
            mount.ply.resync().unwrap();
            assert!(mount.is_current() && mount.group.can_spare(&member.to_string()));
            drop(mount);
            // Only the roots and the reserve are as they were.
            assert_eq!(old.intersection(&rack.names(member).into_iter().collect()).count(), 5);
            assert!((0..width(shape)).all(|other| rack.names(other).len() == rack.names(member).len()));
            for other in rack.spare() {
                rack.unplug(&[other]);
                assert_eq!(load(&*rack.open(Access::Read).ply, "small").unwrap(), b"new");
            }
        }
    }
}

#[test]
fn members_that_were_changed_apart_merge_and_an_edit_gets_its_deleted_pack_back() {
    for (shape, one, other) in
        [("m(..)", &[0][..], &[1][..]), ("2(....)", &[0, 1], &[2, 3]), ("1(...)", &[0], &[2])]
    {
        let (rack, mut content) = filled(shape);
        rack.unplug(one);
        let mount = rack.open(Access::Write);
        file(&*mount.ply, "large").write_at(5, b"edit").unwrap();
        content[5..9].copy_from_slice(b"edit");
        let heads = mount.ply.close().map(|()| mount.ply.status().heads).unwrap();
        rack.unplug(other);
        let mut fresh = options(Access::Write);
        fresh.remembered = heads;
        assert!(rack.try_open(fresh).is_err(), "{shape}");
        // Of three, the second pair has no whole checkpoint, and rightly refuses.
        if let Ok(mount) = rack.try_open(options(Access::Write)) {
            mount.ply.root().unlink("large".as_ref()).unwrap();
            save(&*mount.ply, "apart", b"apart").unwrap();
        }
        rack.unplug(&[]);
        rack.open(Access::Write).ply.resync().unwrap();
        for away in [one, other] {
            rack.unplug(away);
            let mount = rack.open(Access::Read);
            assert!(load(&*mount.ply, "large").unwrap() == content, "{shape}");
            assert_eq!(load(&*mount.ply, "apart").is_ok(), shape != "1(...)", "{shape}");
        }
    }
}

#[test]
fn a_share_that_a_sync_client_brings_late_is_waited_for_and_nothing_is_deleted() {
    let (here, _) = filled("s(..)");
    let stores = here.stores().map(|store| Arc::new((*store).clone()));
    let there = Rack::over(here.shape, stores, here.switches.clone());
    let (writer, other) = (here.try_open(on_device(1)).unwrap(), there.try_open(on_device(2)).unwrap());
    save(&*writer.ply, "new", &noise(2, 300_000)).unwrap();
    copy_into(here.store(0), there.store(0));
    let before = there.names(0);
    other.ply.refresh().unwrap();
    other.ply.resync().unwrap();
    assert!(load(&*other.ply, "new").unwrap_err().is(Errno::NOENT));
    assert!(before.iter().all(|name| there.names(0).contains(name)));
    copy_into(here.store(1), there.store(1));
    other.ply.refresh().unwrap();
    assert!(load(&*other.ply, "new").unwrap() == noise(2, 300_000));
}

#[test]
fn a_full_member_is_left_behind_and_filled_once_it_has_room() {
    let (rack, _) = filled("1(...)");
    let mount = rack.open(Access::Write);
    rack.plugs[1].is_full.store(true, Relaxed);
    save(&*mount.ply, "more", &noise(3, 400_000)).unwrap();
    assert_eq!(mount.conditions(), [Condition::Current, Condition::Failed, Condition::Current]);
    assert!(mount.ply.resync().unwrap_err().is(Errno::NOSPC));
    rack.plugs[1].is_full.store(false, Relaxed);
    mount.ply.resync().unwrap();
    assert!(mount.is_current());
    rack.unplug(&[0]);
    assert!(load(&*rack.open(Access::Read).ply, "more").unwrap() == noise(3, 400_000));
}

#[test]
fn no_two_members_share_a_name_or_a_page_and_a_share_differs_each_time() {
    for shape in SHAPES {
        let (rack, _) = filled(shape);
        let (mut names, mut pages) = (HashSet::new(), HashSet::new());
        for (member, name) in
            (0..width(shape)).flat_map(|it| rack.names(it).into_iter().map(move |name| (it, name)))
        {
            let shard = rack.store(member).get(&name, WHOLE).unwrap();
            assert!(
                names.insert(name) && shard.chunks(4096).all(|page| pages.insert(page[..32].to_vec())),
                "{shape}"
            );
        }
    }
    let (rack, _) = filled("s(..)");
    let group = rack.group(&options(Access::Write));
    let shares = || {
        Vec::from_iter([0, 1].map(|it| {
            Vec::from_iter(rack.names(it).iter().map(|name| rack.store(it).get(name, WHOLE).unwrap()))
        }))
    };
    let before = shares();
    for name in [group.list().unwrap(), group.list_log().unwrap()].concat() {
        let object = group.get(&name, WHOLE).unwrap();
        group.delete(&name).and_then(|()| group.put(&name, &object, Put::New)).unwrap();
    }
    assert!(before.concat().iter().zip(shares().concat()).all(|(old, new)| old[..32] != new[..32]));
}

#[test]
fn erasure_takes_no_more_room_than_its_code_needs_and_a_small_read_asks_one_member() {
    for (shape, data) in [("1(...)", 2), ("1(....)", 3), ("2(.......)", 5)] {
        let (rack, mut options) = (Rack::new(shape), options(Access::Write));
        options.pack_size = 8 << 20;
        let used = || rack.stores().map(|store| store.used()).sum::<usize>();
        let (mount, before) = (rack.try_open(options).unwrap(), used());
        // Whole packs, so that the padding of the last does not count.
        let len = 2 * [0, 0, 8 << 20, 6 << 20, 0, 5 << 20][data] / 100 * 98;
        save(&*mount.ply, "file", &noise(4, len)).unwrap();
        assert!((used() - before) * data * 100 <= len * width(shape) * 105, "{shape}: {}", used() - before);
        let (file, calls) = (file(&*mount.ply, "file"), rack.switches.lock().calls);
        (1..=100).for_each(|step| _ = file.read_at(step * 77_777, &mut [0; 4096]).unwrap());
        assert!(rack.switches.lock().calls - calls <= 102, "{shape}");
    }
}

#[test]
fn a_lone_store_gains_a_copy_while_in_use_and_can_then_be_dropped() {
    let (first, second) = (Line::new(), Arc::new(Line::default()));
    let member = |name: &str, line: &Arc<Line>| {
        let line = line.clone();
        let mut member = Member::new(name, move || Ok(line.clone() as _));
        member.is_masked = name != "first";
        Plan::Member(member)
    };
    let open = |plan| {
        let (mut setup, mut options) = (Setup::new(plan, "first", key()), options(Access::Write));
        setup.background = false;
        let group = options.group.insert(Group::open(setup).unwrap()).clone();
        (Objects::open(group.clone(), &key(), options).unwrap(), group)
    };
    let (ply, group) = open(member("first", &first));
    save(&*ply, "before", &noise(5, 300_000)).unwrap();
    group
        .reshape(Plan::Coded(Scheme::mirror(2), vec![member("first", &first), member("second", &second)]))
        .unwrap();
    save(&*ply, "after", b"after").unwrap();
    assert!(!group.can_spare("first"));
    ply.resync().unwrap();
    assert!(group.can_spare("first"));
    drop(ply);
    let (alone, _) = open(Plan::Coded(Scheme::mirror(1), vec![member("second", &second)]));
    for ply in [alone, first.open(Access::Read)] {
        assert!(
            load(&*ply, "before").unwrap() == noise(5, 300_000) && load(&*ply, "after").unwrap() == b"after"
        );
    }
    assert!(Objects::create(group, &key(), Layout::default()).unwrap_err().is(Errno::EXIST));
}

fn contents(rack: &Rack, member: usize) -> Vec<Vec<u8>> {
    rack.store(member)
        .list()
        .unwrap()
        .iter()
        .map(|name| rack.store(member).get(name, WHOLE).unwrap())
        .collect()
}

#[test]
fn mending_never_costs_a_good_shard_its_bytes() {
    // A shard is cut to the size of a smaller one, with no member to make that good.
    for (shape, away) in [("s(..)", &[][..]), ("1(...)", &[2])] {
        let (rack, _) = filled(shape);
        let before = contents(&rack, 1);
        for name in rack.store(0).list().unwrap() {
            rack.store(0).put(&name, &rack.store(0).get(&name, 0..16 << 10).unwrap(), Put::Replace).unwrap();
        }
        rack.unplug(away);
        assert!(load(&*rack.open(Access::Write).ply, "large").is_err());
        assert!(before.iter().all(|shard| contents(&rack, 1).contains(shard)), "{shape}");
    }
    // One copy has rot, and the other a bad sector: elsewhere, and then in the same place.
    for (bad_byte, is_readable) in [(200_000, true), (20_000, false)] {
        let (rack, content) = filled("m(..)");
        let before = contents(&rack, 1);
        for name in rack.store(0).list().unwrap() {
            let mut bytes = rack.store(0).get(&name, WHOLE).unwrap();
            bytes.get_mut(20_000).into_iter().for_each(|byte| *byte ^= 1);
            rack.store(0).put(&name, &bytes, Put::Replace).unwrap();
        }
        *rack.plugs[1].bad_byte.lock() = Some(bad_byte);
        assert_eq!(load(&*rack.open(Access::Write).ply, "large").is_ok_and(|it| it == content), is_readable);
        assert!(before.iter().all(|shard| contents(&rack, 1).contains(shard)));
    }
}

#[test]
fn a_resync_that_is_cut_short_anywhere_leaves_no_member_current_that_is_not() {
    for (shape, victim) in [("m(..)", 0), ("m(..)", 1), ("1(...)", 1), ("m(s(..).)", 1)] {
        let (full, content) = filled(shape);
        for calls in 0.. {
            let stores = full
                .stores()
                .enumerate()
                .map(|(index, it)| if index == 1 { Memory::default() } else { (*it).clone() });
            let rack = Rack::over(shape, stores.map(Arc::new), full.switches.clone());
            let (mount, plug) = (rack.open(Access::Write), rack.plugs[victim].clone());
            rack.switches.lock().stall = Some((calls, Box::new(move || plug.is_out.store(true, Relaxed))));
            let _ = mount.ply.resync();
            let is_over = rack.switches.lock().stall.take().is_some();
            rack.unplug(&[]);
            mount.group.reconnect();
            let is_current = mount.is_current();
            drop(mount);
            let reader = rack.open(Access::Read);
            let has_packs = rack.store(1).list().unwrap().len() + 3 >= rack.store(0).list().unwrap().len();
            assert!(has_packs || !is_current && !reader.is_current(), "{shape}, {calls} calls, {is_current}");
            rack.open(Access::Write).ply.resync().unwrap();
            rack.unplug(&[if shape.contains('s') { 2 } else { 0 }]);
            assert!(
                load(&*rack.open(Access::Read).ply, "large").unwrap() == content,
                "{shape}, {calls} calls"
            );
            if is_over {
                break;
            }
        }
    }
}
