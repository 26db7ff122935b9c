//! `device list` and `device forget`.

use serde_json::Value;

use crate::scene::Scene;

/// Whether each device is this one, mounted and counted.
fn states(scene: &Scene, volume: &str) -> Vec<[bool; 3]> {
    let report: Value =
        serde_json::from_str(&scene.run(&format!("device list {volume} --json")).ok().out).unwrap();
    let state =
        |device: &Value| ["this_device", "mounted", "counted"].map(|field| device[field].as_bool().unwrap());
    let mut states: Vec<_> = report["devices"].as_array().unwrap().iter().map(state).collect();
    states.sort();
    states
}

const OTHER: &str = r#"other=$(ply device list packed:store | grep -v 'this device' | cut -d' ' -f1)"#;

#[test]
fn a_device_is_listed_and_forgotten_mounted_or_not() {
    const URL: &str = "packed:store --passphrase-file pw";
    for forget in ["ply device forget packed:store", r#""$PLYFS" device forget mnt"#] {
        for is_mounted in
            [true, false].into_iter().filter(|&is_mounted| is_mounted || forget.starts_with("ply"))
        {
            let scene = Scene::empty();
            scene.script("make_at packed:store; elsewhere ply import packed:store in");
            if is_mounted {
                scene.script("ply mount packed:store mnt; echo more | tee in/more > mnt/more; sync mnt/more");
                assert_eq!(states(&scene, "mnt"), states(&scene, URL));
            }
            assert_eq!(states(&scene, URL), [[false, false, true], [true, is_mounted, true]]);
            scene.script(&format!(r#"{OTHER}; says forgot {forget} "$other""#));
            assert!(states(&scene, URL).iter().all(|&[is_this, _, is_counted]| is_this == is_counted));
            if is_mounted {
                scene.unmount();
            }
            scene.script("echo back > in/back; elsewhere ply import packed:store in; whole packed:store");
            assert_eq!(states(&scene, URL), [[false, false, true], [true, false, true]]);
        }
    }
}

#[test]
fn what_cannot_be_forgotten_says_why() {
    Scene::empty().script(&format!(
        r#"make_at packed:store; elsewhere ply import packed:store in; {OTHER}
        read -r own name _ < <(ply device list packed:store | grep 'this device')
        fails 'cannot forget itself' ply device forget packed:store "$own"
        fails 'has no device' ply device forget packed:store nobody
        fails "$other" ply device forget packed:store "$name"
        ply mount packed:store mnt --read-only; "$PLYFS" device list mnt | grep "$other"
        fails read-only "$PLYFS" device forget mnt "$other"; "$PLYFS" unmount mnt
        make_volume; fails 'no object store' "$PLYFS" device list vault"#
    ));
}

#[test]
fn no_store_is_added_while_another_device_writes() {
    Scene::empty().script(
        r#"make_at packed:store; elsewhere ply mount packed:store mnt
        fails 'would go on writing to the stores as they were' ply store add packed:store packed:more
        fails 'would go on writing to the stores as they were' ply store replace packed:store packed:store packed:more
        both 'echo late > late'; "$PLYFS" unmount mnt
        ply store replace packed:store packed:store packed:more; whole packed:more"#,
    );
}
