//! A check of a mounted volume beside a busy user, on every kind of stack.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use plyfs_testkit::{noise, seeds};
use rustix::fs::{FallocateFlags, fallocate};
use serde_json::{Value, json};

use super::user::User;
use crate::scene::Scene;

struct Stack {
    volume: &'static str,
    flags: &'static str,
    /// The folder of the store that is damaged.
    store: &'static str,
    /// A store that the others can do without, if there is one.
    spare: Option<&'static str>,
    is_group: bool,
}

const DEFAULT: Stack = Stack { volume: "vault", flags: "", store: "vault", spare: None, is_group: false };
const MIRROR: Stack = Stack { flags: "--mirror a b", store: "a", spare: Some("b"), ..DEFAULT };
const ERASURE: Stack = Stack { flags: "--erasure a b c", is_group: true, ..MIRROR };
const SPLIT: Stack = Stack { flags: "--split a b", spare: None, ..ERASURE };
const OBJECTS: Stack = Stack { volume: "packed:a", flags: "", ..SPLIT };
const NESTED: Stack =
    Stack { flags: "--stack stack.toml", store: "vault/a", spare: Some("vault/c"), ..ERASURE };

const NESTED_FILE: &str = r#"
    top = { kind = "encrypt", over = "coded" }
    coded = { kind = "erasure", parity = 1, over = ["copies", "c", "inner"] }
    copies = { kind = "mirror", over = ["a", "b"] }
    inner = { kind = "encrypt", over = "d" }
    a = { kind = "folder", path = "a" }
    b = { kind = "folder", path = "b" }
    c = { kind = "folder", path = "c" }
    d = { kind = "folder", path = "d" }
"#;

const SIZE: u64 = 3_000_000;

/// Sets its flag however the thread that has it ends.
struct Done<'a>(&'a AtomicBool);

impl Drop for Done<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Runs `work` while each of `users` takes steps, on a thread of its own. It is told how many they have taken.
fn beside<T>(users: Vec<impl FnMut() + Send>, work: impl FnOnce(&dyn Fn() -> usize) -> T) -> T {
    let (is_done, steps) = (&AtomicBool::new(false), &AtomicUsize::new(0));
    thread::scope(|scope| {
        let _done = Done(is_done);
        for mut step in users {
            scope.spawn(move || {
                let _done = Done(is_done);
                while !is_done.load(Relaxed) {
                    step();
                    steps.fetch_add(1, Relaxed);
                }
            });
        }
        work(&|| if is_done.load(Relaxed) { usize::MAX } else { steps.load(Relaxed) })
    })
}

#[track_caller]
fn check(scene: &Scene, flags: &str, status: i32) -> Value {
    let outcome = scene.run(&format!("check mnt --json {flags}"));
    assert_eq!(outcome.status, Some(status), "{outcome:?}");
    serde_json::from_str(&outcome.out).unwrap()
}

/// The findings, but for the notice of a quarantine that is not empty.
fn findings(report: &Value) -> Vec<&Value> {
    let all = report["findings"].as_array().unwrap();
    all.iter().filter(|finding| finding["severity"] != "notice" || finding["path"] != ".").collect()
}

impl Stack {
    fn mount(&self) -> Scene {
        let (scene, Self { volume, flags, .. }) = (Scene::empty(), self);
        scene.write("stack.toml", NESTED_FILE);
        scene.script(&format!("ply init {volume} {flags} --kdf cheap; ply mount {volume} mnt"));
        scene
    }

    /// The mount holds what `in` does, and so do the stores, even without the spare one.
    fn verify(&self, scene: &Scene) {
        let (volume, spare) = (self.volume, self.spare.unwrap_or_default());
        scene.script(&format!(
            r#"diff -r --no-dereference in mnt; "$PLYFS" unmount mnt
            ply check {volume}; without '{spare}' whole {volume}"#
        ));
    }

    fn finds_nothing_beside_users(&self) {
        for seed in seeds(1) {
            let scene = self.mount();
            let user = |index| {
                let homes = ["mnt", "in"].map(|top| scene.path(&format!("{top}/{index}")));
                let mut user = User::new(seed * 2 + index, homes);
                move || user.step()
            };
            beside((0..2).map(user).collect(), |steps| {
                for round in (0..).take_while(|&round| round < 8 || steps() < 1500) {
                    let report = check(&scene, ["", "--repair"][round % 2], 0);
                    assert_eq!(report["findings"], json!([]), "seed {seed}");
                }
            });
            self.verify(&scene);
        }
    }

    /// The check is then always inside the one file that changes.
    fn finds_nothing_in_a_file_that_is_cut_and_rewritten(&self) {
        let (scene, bytes) = (self.mount(), noise(0, SIZE as usize));
        let file = File::create(scene.path("mnt/file")).unwrap();
        let mut step = 0;
        let rewrite = || {
            step += 1;
            let from = if step % 4 == 0 { 0 } else { step * 777_777 % SIZE };
            match step % 3 {
                0 => fallocate(&file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, from, SIZE)
                    .unwrap(),
                _ => file.set_len(from).unwrap(),
            }
            file.write_all_at(&bytes[from as usize..], from).unwrap();
        };
        beside(vec![rewrite], |steps| {
            for round in (0..).take_while(|&round| round < 20 || steps() < 20) {
                assert_eq!(check(&scene, ["", "--repair"][round % 2], 0)["findings"], json!([]));
            }
        });
        drop(file);
        scene.write("in/file", bytes);
        self.verify(&scene);
    }

    /// Has `spoil` damage the stored form of a file that is open, and whose end is then written all the time.
    fn mends_an_open_file(&self, spoil: &str) {
        let scene = self.mount();
        // An object store has large objects from the start.
        scene.script(&format!("find {} -size +700k > before", self.store));
        let open = |name| File::options().read(true).write(true).create_new(true).open(scene.path(name));
        let files = ["mnt/file", "in/file"].map(|name| open(name).unwrap());
        files.iter().for_each(|file| file.write_all_at(&noise(0, SIZE as usize), 0).unwrap());
        files[0].sync_all().unwrap();
        // Now the kernel has every page.
        scene.script("cmp mnt/file in/file");
        let find = format!("find {} -name .plyfs -prune -o -type f -size +700k -print", self.store);
        scene.script(&format!(r#"file=$({find} | grep -vxFf before); test -f "$file"; {spoil}"#));

        let mut step = 0;
        let write = || {
            step += 1;
            let (data, offset) = (noise(step, 5000), SIZE - 150_000 + step * 7919 % 200_000);
            files.iter().for_each(|file| file.write_all_at(&data, offset).unwrap());
            if step % 64 == 0 {
                files[0].sync_data().unwrap();
            }
        };
        let repaired = beside(vec![write], |_| {
            let looked = check(&scene, "", 3);
            assert_eq!(findings(&check(&scene, "", 3)), findings(&looked), "looking has changed it");
            let repaired = check(&scene, "--repair", 0);
            assert_eq!(findings(&check(&scene, "", 0)), [&Value::Null; 0]);
            repaired
        });
        // What a group can mend from its other stores concerns no one file.
        let place = if self.is_group && self.spare.is_some() { "." } else { "file" };
        let is_there = findings(&repaired).iter().all(|finding| finding["path"] == place);
        assert!(repaired["repaired"] != 0 && is_there, "{repaired}");
        if self.spare.is_none() {
            let range = &findings(&repaired).last().unwrap()["range"];
            let [start, end] = ["start", "end"].map(|edge| range[edge].as_u64().unwrap());
            assert!(end - start < 100_000, "{repaired}");
            files[1].write_all_at(&vec![0; (end - start) as usize], start).unwrap();
        }
        let [seen, expected] = files.map(|file| {
            let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
            file.read_exact_at(&mut bytes, 0).map(|()| bytes).unwrap()
        });
        assert!(seen == expected, "the open file does not show the repair: {repaired}");
        self.verify(&scene);
    }
}

const ROT: &str = r#"printf 'spoilt!!' | dd of="$file" bs=1 seek=600000 conv=notrunc status=none"#;

macro_rules! on_each_stack {
    ($($name:ident: $stack:ident),*) => {$(
        mod $name {
            #[test]
            fn a_busy_user_causes_no_finding_and_loses_no_write() {
                super::$stack.finds_nothing_beside_users();
            }

            #[test]
            fn a_file_that_is_cut_and_rewritten_is_not_damaged() {
                super::$stack.finds_nothing_in_a_file_that_is_cut_and_rewritten();
            }

            #[test]
            fn rot_is_found_and_mended_while_the_file_is_written() {
                super::$stack.mends_an_open_file(super::ROT);
            }
        }
    )*};
}

on_each_stack!(default: DEFAULT, mirror: MIRROR, erasure: ERASURE, split: SPLIT, objects: OBJECTS, nested: NESTED);

#[test]
fn a_deleted_piece_is_rebuilt_while_the_file_is_open() {
    let scene = ERASURE.mount();
    scene.script(
        r#"find a -size +700k > before; noise 3000000 > in/file
        exec 3> mnt/file; cat in/file >&3; sync mnt/file
        piece=$(find a -type f -size +700k | grep -vxFf before); rm "$piece"
        "$PLYFS" check mnt --repair; test -f "$piece"; echo more | tee -a in/file >&3"#,
    );
    ERASURE.verify(&scene);
}

#[test]
fn a_deleted_copy_is_restored_while_the_file_is_written() {
    MIRROR.mends_an_open_file(r#"rm "$file""#);
}
