//! A member that hangs holds up no other. Were it waited for, these would never end.

use plyfs_core::health::Condition;
use plyfs_core::{Access, Ply};
use plyfs_objects::store::{Hold, Reach};
use plyfs_testkit::noise;

use super::rack::*;
use crate::rig::*;

#[test]
fn writes_and_reads_go_on_beside_a_member_that_hangs_and_it_catches_up_by_itself() {
    let run = |shape, reach| {
        let (rack, mut options) = (Rack::new(shape), options(Access::Write));
        options.background = true;
        rack.switches.lock().reach = Some(reach);
        rack.switches.lock().holds = (reach == Reach::Local).then_some(Hold::Allocated);
        save(&*rack.open(Access::Write).ply, "old", &noise(1, 400_000)).unwrap();
        let mount = rack.try_open(options).unwrap();
        let brake = rack.plugs[0].brake.write();
        assert!(load(&*mount.ply, "old").unwrap() == noise(1, 400_000));
        // More than can wait for it.
        for index in 0..200 {
            save(&*mount.ply, &index.to_string(), &noise(index, 5000)).unwrap();
        }
        assert_ne!(mount.conditions()[0], Condition::Current);
        drop(brake);
        mount.ply.settle().unwrap();
        for _ in 0..600 {
            if mount.is_current() {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        assert!(mount.is_current());
        drop(mount);
        rack.unplug(&[1]);
        let mount = rack.open(Access::Read);
        assert!((0..200).all(|index| load(&*mount.ply, &index.to_string()).unwrap() == noise(index, 5000)));
    };
    std::thread::scope(|scope| {
        scope.spawn(|| run("1(...)", Reach::Local));
        scope.spawn(|| run("m(..)", Reach::Ranges));
    });
}
