//! `mount --stats` and `stats`.

use serde_json::Value;

use crate::harness::{Setup, Volume};

const STACK: &str = r#"cat > stack.toml << EOF
secret = { kind = "encrypt", over = "copies" }
copies = { kind = "mirror", over = ["laptop", "watch"] }
watch = { kind = "trace", over = "usb" }
laptop = { kind = "folder", path = "a" }
usb = { kind = "folder", path = "b" }
EOF"#;
const LEN: u64 = 1 << 20;

/// A mount that has been written to, and its plies: secret, copies, laptop, watch and usb.
fn used(flags: &'static [&'static str]) -> (Volume, [Value; 5]) {
    let volume = Volume::prepared(Setup { flags, ..Setup::default() }, STACK, "--stack stack.toml");
    let report = volume.inside(&format!(
        "noise {LEN} > file; sync file; dd if=file of=/dev/null bs=1M iflag=direct status=none; plyfs stats . --json"
    ));
    let report: Value = serde_json::from_str(&report).unwrap();
    let plies = ["", "/over/0", "/over/0/over/0", "/over/0/over/1", "/over/0/over/1/over/0"];
    (volume, plies.map(|path| report["stack"].pointer(path).unwrap().clone()))
}

#[test]
fn every_ply_is_measured_under_its_name() {
    let (volume, plies) = used(&["--stats"]);
    let figure = |ply: usize, key: &str| plies[ply]["figures"][key].as_u64().unwrap();
    assert_eq!((figure(0, "written_bytes"), figure(0, "read_bytes")), (LEN, LEN));
    let text = volume.outside("plyfs stats store");
    let labels = ["secret: encrypt", "copies: mirror", "laptop: folder", "watch: trace", "usb: folder"];
    for (ply, label) in labels.iter().enumerate() {
        assert!(text.lines().nth(ply + 1).unwrap().contains(label), "{text}");
        assert!(figure(ply, "calls") > 0 && figure(ply, "written_bytes") >= LEN, "{text}");
        assert!(figure(ply, "own_ns") > 0 && figure(ply, "p50_ns") <= figure(ply, "p99_ns"), "{text}");
    }
}

#[test]
fn a_trace_measures_without_the_flag() {
    let (_volume, plies) = used(&[]);
    assert_eq!(plies.each_ref().map(|ply| ply["figures"].is_null()), [true, true, true, false, true]);
    assert!(plies[3]["figures"]["written_bytes"].as_u64().unwrap() >= LEN);
}

#[test]
fn with_nothing_measured_it_says_how_to() {
    let mut volume = Volume::new();
    volume.outside(
        r#"fails "plyfs mount $STORE $MOUNT --stats" plyfs stats mount
        fails 'not a plyfs mount' plyfs stats plain"#,
    );
    volume.unmount();
    volume.outside("fails 'not a plyfs mount' plyfs stats mount");
}

#[test]
fn stores_under_a_trace_are_managed_like_any_other() {
    for flags in [&[][..], &["--stats"]] {
        let (mut volume, _) = used(flags);
        let store = r#"store() { plyfs store "$1" "$STORE" "${@:2}" --passphrase-file passphrase; }"#;
        volume.outside(&format!(
            r#"{store}
            store add d --beside usb
            plyfs stats mount | grep 'watch: trace'
            store remove d"#
        ));
        volume.unmount();
        volume.outside(&format!(
            r#"{store}
            for side in store/a store/b; do
                mv $side away
                attach store mount --degraded; basename $side > mount/side; plyfs unmount mount
                mv away $side
            done
            store prefer usb
            attach store mount; equal "$(cat mount/side)" a; plyfs unmount mount
            store replace usb c"#
        ));
        volume.mount();
        volume.outside("cmp mount/file <(noise 1M)");
    }
}
