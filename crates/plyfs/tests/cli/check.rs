//! `plyfs check`, and what a mount does with damage. Each kind of damage is tested with the encrypt ply.

mod busy;
mod mounted;
mod user;

use serde_json::{Value, json};

use crate::scene::Scene;

/// `dir/bad` has a spoilt block 2, and a second name. The others are whole.
const SPOILT_FILE: &str = r#"
    mkdir -p in/dir; noise 100000 > in/dir/bad; ln in/dir/bad in/twin; noise 5000 > in/good
    ply import vault in; spoil 100000 9000
"#;

fn report(scene: &Scene, flags: &str, status: i32) -> Value {
    let outcome = scene.run(&format!("check vault --json --passphrase-file pw {flags}"));
    assert_eq!(outcome.status, Some(status), "{outcome:?}");
    serde_json::from_str(&outcome.out).unwrap()
}

#[test]
fn damage_is_named_once_and_only_a_repair_writes() {
    let scene = Scene::new();
    scene.script(SPOILT_FILE);
    let snapshot = || scene.script(r"find vault -printf '%p %s %T@ %C@\n' | sort").out;
    let before = snapshot();
    let out = scene.run("check vault --passphrase-file pw").fails(3, "--repair").out;
    assert!(
        out.contains("dir/bad") && out.contains("twin") && out.contains(": bytes 8080 to 12143: "),
        "{out}"
    );
    assert!(out.ends_with("checked 4 entries, 102.5 KiB: 1 damaged, 0 repaired, 1 notice\n"), "{out}");
    assert_eq!(snapshot(), before);

    let repaired = report(&scene, "--repair", 0);
    assert_eq!([&repaired["damage"], &repaired["repaired"]], [0, 1]);
    assert_eq!(report(&scene, "", 0)["findings"], json!([]));
    scene.script(
        "dd if=/dev/zero of=in/twin bs=1 seek=8080 count=4064 conv=notrunc status=none
        ply export vault out; same_trees in out",
    );
}

#[test]
fn names_are_escaped_for_terminals_and_whole_in_json() {
    let scene = Scene::new();
    scene.script(r"noise 20000 > in/$'\e[2J\n\\\xff'; ply import vault in; spoil 20000 5000");
    let out = scene.run("check vault --passphrase-file pw").fails(3, "1 place").out;
    assert!(out.starts_with(r"damage: \u{1b}[2J\n\\\xff: bytes 4016 to 8079: "), "{out}");
    let finding = report(&scene, "", 3)["findings"][0].take();
    assert_eq!(finding["path_base64"], data_encoding::BASE64.encode(b"\x1b[2J\n\\\xff"));
    assert_eq!(finding["range"], json!({"start": 4016, "end": 8080}));
}

#[test]
fn a_notice_is_no_damage_and_an_unreadable_node_stops_nothing() {
    let scene = Scene::new();
    scene.script(SPOILT_FILE);
    scene.script(
        r#"
        chmod 755 .; chmod -R a+rX vault pw; chmod 600 "$(stored_of_size 5000)"; touch vault/stranger
        install -m 755 "$PLYFS" binary
        status 3 as 1001 ./binary check vault --passphrase-file pw > said
        grep '^damage: good: cannot read it: Permission denied' said; grep 'bytes 8080 to' said

        chown -R 1001 "$(stored_of_size 100000)" "$(stored_of_size 5000)"
        status 3 as 1001 ./binary check vault --repair --passphrase-file pw > said
        grep '^damage: .*bytes 8080 to' said; grep '^notice: .*cannot repair it' said

        ply check vault --repair; ply check vault | grep '^notice: stranger: '
        "#,
    );
}

#[test]
fn spoilt_names_and_symlinks_are_repaired() {
    Scene::new().script(
        r#"
        mkdir -p in/dir; ln -s somewhere in/dir/link; echo kept > in/dir/file; ply import vault in
        ln -sfn AAAA "$(find vault -type l)"
        folder=$(find vault -mindepth 1 -maxdepth 1 -type d ! -name .plyfs); mv "$folder" "vault/$(printf 'a%.0s' {1..64})"
        fails 'its entry is hidden' ply check vault
        ply check vault --repair | grep '^repaired: recovered-[0-9]*/link: .*quarantine'
        equal "$(find vault/.plyfs -type l -printf %l)" AAAA
        equal "$(ply cat vault "$(ply ls vault)/file")" kept
        ply check vault | grep '0 damaged, 0 repaired, 0 notices'
        "#,
    );
}

#[test]
fn a_mount_confines_damage_and_tells_of_it() {
    let scene = Scene::new();
    scene.script(SPOILT_FILE);
    scene.script(
        r#"
        mkdir more; noise 50000 | tee in/cut > more/cut; ply import vault more; truncate -s 8192 "$(stored_of_size 50000)"
        mkdir mnt; ply mount vault mnt --foreground > log 2>&1 &
        timeout 60 sh -c 'until mountpoint -q mnt; do sleep 0.02; done'
        status 3 ply check vault
        for file in dir/bad cut; do fails 'Input/output error' cmp "mnt/$file" "in/$file"; done
        cmp mnt/good in/good; cmp -i 16384 mnt/twin in/twin
        "$PLYFS" status mnt > said; grep '^damage met' said; grep 'bytes 8080 to 12143' said
        echo new > mnt/cut; rm mnt/twin mnt/dir/bad
        "$PLYFS" unmount mnt; wait
        grep '^error: damage in .*bytes 8080 to 12143' log; grep '^error: damage in .*bytes 8080 to 49999' log
        status 1 grep -w -e bad -e cut log
        ply check vault; equal "$(ply cat vault cut)" new
        "#,
    );
}

#[test]
fn progress_shows_only_on_a_terminal() {
    let scene = Scene::new();
    assert_eq!(scene.run("check vault --passphrase-file pw").ok().err, "");
    let screen = scene.script(r#"script -qec '"$PLYFS" check vault --passphrase-file pw' /dev/null"#).out;
    assert!(screen.contains("\rchecking: ") && screen.contains("\r\x1b[Kchecked "), "{screen:?}");
}

/// The zeros of a repair would be copied over the good block when its store returns.
#[test]
fn nothing_is_repaired_while_a_store_is_away() {
    for (shape, away) in [("--mirror vault b", "b"), ("--erasure vault b c", "c")] {
        Scene::empty().script(&format!(
            r#"make_volume {shape}
            file=$(bulk vault)
            printf 'spoilt!!' | dd of="$file" bs=1 seek=9000 conv=notrunc status=none
            without {away} status 3 ply check vault --repair 2> said; grep 'may have the good bytes' said
            ply check vault --repair; whole vault"#
        ));
    }
}

#[test]
fn json_holds_nothing_that_a_terminal_acts_on() {
    let (scene, name) = (Scene::new(), "\u{7f}\u{9b}2J\u{202e}é");
    scene.write(&format!("in/{name}"), [1; 20000]);
    scene.script("ply import vault in; spoil 20000 5000");
    for (command, list) in [("check", "findings"), ("ls", "entries")] {
        let out = scene.run(&format!("{command} vault --json --passphrase-file pw")).out;
        assert!(out.contains(r"\u007f\u009b2J\u202eé"), "{out}");
        assert_eq!(serde_json::from_str::<Value>(&out).unwrap()[list][0]["path"], name);
    }
}

#[test]
fn files_whose_stored_paths_are_too_long_to_sync_are_named() {
    let scene = Scene::new();
    scene.script(
        r#"deep() { echo "in/$(printf 'd/%.0s' $(seq $(($1 - 1))))"; }
        mkdir -p "$(deep 63)"; touch "$(deep 6)"six "$(deep 7)"seven{10..39} "$(deep 62)"x62 "$(deep 63)"x63
        ply import vault in; ply init packed:pack --kdf cheap > /dev/null; ply import packed:pack in
        ply check packed:pack | grep ' 0 notices'
        fails '' rsync -a "$PWD/vault" copy; equal "$(find copy/vault/[a-z2-7]* -type f ! -name '*.toml' | wc -l)" 32"#,
    );
    let out = scene.run("check vault --passphrase-file pw").ok().out;
    assert!(out.contains("notice: d/d/d/d/d/d/seven10: its stored path is too long for OneDrive\n"), "{out}");
    assert!(out.contains("/x63: its stored path is too long for rsync and OneDrive\n"), "{out}");
    assert!(out.contains("31 files have stored paths of over 400") && out.contains("`packed:`"), "{out}");
    assert!(out.ends_with(" 0 damaged, 0 repaired, 13 notices\n") && !out.contains("six"), "{out}");
    assert_eq!(report(&scene, "", 0)["notices"], 34);
}
