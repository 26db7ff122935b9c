//! Making volumes of several stores, and using them while some are away.

use crate::scene::Scene;

const INIT: &str = "init vault --kdf cheap --passphrase-file pw";

#[test]
fn a_mistake_in_a_stack_file_has_its_line_and_leaves_nothing() {
    let scene = Scene::empty();
    let folders: String =
        ["a", "b", "c"].map(|n| format!("{n} = {{ kind = 'folder', path = '{n}' }}\n")).concat();
    for (top, line, error) in [
        ("[Top]\nKIND = 'mirror'\nOver = ['a', 'b', 'x']", 6, "no ply named `x`"),
        ("[top]\nkind = 'erasure'\nover = ['a', 'b', 'c']\nparity = 2", 7, "1 to 1"),
        ("[top]\nkind = 'split'\nover = ['a', 'b', 'c']\nparity = 1", 7, "unknown key `parity`"),
        ("[top]\nkind = 'split'\nKind = 'split'", 6, "twice"),
        (
            "top = { kind = 'split', over = ['a', 'b', 'm'] }\nm = { kind = 'mirror', over = 'c' }",
            5,
            "2 to 16",
        ),
        ("[top]\nkind = 'mirror'\nover = ['a', 'a']", 6, "under two plies"),
        ("[top]\nkind = mirror", 5, ""),
    ] {
        scene.write("stack", format!("{folders}{top}"));
        scene.run("init vault --stack stack").fails(1, error).says(&format!("stack, line {line}: "));
    }
    scene.run("init vault --stack /dev/zero").fails(1, "larger than");
    let many: String = (0..17).map(|n| format!(" s{n}")).collect();
    for flags in
        ["--mirror a", "--erasure a b c --parity 2", "--mirror a b --split c d", "--mirror a b --parity 1"]
    {
        scene.run(&format!("init vault {flags}")).fails(2, "");
    }
    scene.run(&format!("init vault --mirror {many}")).fails(2, "");
    assert_eq!(scene.shell("ls").out, "new\npw\nstack\n");
}

#[test]
fn a_stack_file_means_the_same_however_it_is_saved() {
    let scene = Scene::empty();
    scene.write(
        "stack",
        "\u{feff}[Secret]\r\nKind = 'Encrypt'\r\nOVER = 'COPIES'\r\n[copies]\r\nkind = 'MIRROR'\r\n\
         over = ['cl\u{e9}', \"it's\"]\r\n['cle\u{301}']\r\nkind = 'folder'\r\npath = 'e\u{301}\"\\'\r\n\
         [\"it's\"]\r\nkind = 'folder'\r\npath = '../b'\r\n",
    );
    scene.script("make_volume --stack stack; whole vault/e*; without 'vault' whole b");
    assert!(scene.read("vault/plyfs.toml").is_ascii());
    scene.run("store remove vault cle\u{301} --passphrase-file pw").ok();
}

#[test]
fn stores_that_overlap_or_are_occupied_are_refused() {
    let scene = Scene::empty();
    scene.script("mkdir -p a/inner bound; ln -s a link; mount --bind a/inner bound; echo mine > in/mine");
    for (stores, error) in [
        ("x x/", "same folder"),
        ("x x/y", "is inside"),
        ("x/y x", "contains"),
        ("a link", "same folder"),
        ("a link/y", "is inside"),
        ("a bound", "is inside"),
        ("x .", "contains"),
        ("vault vault/x", "is inside"),
        ("x vault/.plyfs", "in the way"),
        ("x in", "holds `mine`"),
        ("x pw", "pw"),
    ] {
        scene.run(&format!("{INIT} --mirror {stores}")).fails(1, error);
        assert!(!scene.path("x").exists() && !scene.path("vault").exists(), "{stores}");
    }
    scene.script(
        "mkdir full; mount -t tmpfs -o size=12k none full
         fails 'No space' ply init vault --kdf cheap --mirror x/y full
         test ! -e x; test ! -e vault; equal \"$(ls -A full)\" ''",
    );
}

#[test]
fn init_says_what_each_store_sees() {
    let scene = Scene::empty();
    scene.write(
        "stack",
        "top = { kind = 'mirror', over = ['outer', 'open', 'shares', 'pieces', 'h'] }
         outer = { kind = 'encrypt', over = 'inner' }
         inner = { kind = 'encrypt', over = 'a', names = false }
         open = { kind = 'encrypt', over = 'b', names = false }
         shares = { kind = 'split', over = ['c', 'd'] }
         pieces = { kind = 'erasure', over = ['e', 'f', 'g'] }\n"
            .to_owned()
            + &('a'..='h')
                .map(|n| format!("{n} = {{ kind = 'folder', path = '{n}' }}\n"))
                .collect::<String>(),
    );
    let made = scene.script("make_volume --stack stack; whole vault; ! grep -r canary vault/[a-g]");
    let made = made.says("vault/b will see the shape").says("vault/b will receive plaintext: names\n");
    let made = made.says("vault/h will receive plaintext: file contents, names, symlink targets");
    for store in ["a", "c", "d", "e", "f", "g"] {
        assert!(
            made.err.contains(&format!("vault/{store} will see only the stack, how many objects")),
            "{made:?}"
        );
        assert!(!made.err.contains(&format!("vault/{store} will receive")), "{made:?}");
    }
    // A store cannot pass for one that is trusted with more.
    scene.script(
        r#"sed -i 's/name = "b"/name = "h"/' vault/b/.plyfs/store.toml; rm -r vault/h
           warns 'lost the mark' ply check vault/b"#,
    );
}

#[test]
fn a_missing_store_degrades_and_too_few_are_named() {
    Scene::empty().script(
        r#"make_volume --erasure a b c
        use() {
          says "degraded: \`store-2\` at $PWD/b is missing" ply mount vault mnt
          warns 'read-write, degraded' "$PLYFS" status mnt
          warns '"health": "missing"' "$PLYFS" status mnt --json
          echo more | tee in/more > mnt/more
          "$PLYFS" unmount mnt
        }
        without b use
        before=$(manifest b)
        warns 'is stale' ply check vault
        equal "$(manifest b)" "$before"
        without a fails "$PWD/a holds none" ply ls vault
        without a fails 'the stores that are there are not enough' ply ls vault
        says '0 notices' ply check vault --repair
        without 'vault a' whole b"#,
    );
}

#[test]
fn a_store_that_comes_back_is_locked_and_gets_the_newest_volume_file() {
    Scene::empty().script(
        r#"make_volume --mirror a b
        mv b b.away; ply mount vault mnt
        ply passwd vault --new-passphrase-file new --kdf cheap
        echo more | tee in/more > mnt/more
        mv b.away b; healthy
        cmp vault/plyfs.toml b/plyfs.toml
        status 1 flock -n b true
        cp new pw; fails 'already mounted' ply mount b other
        "$PLYFS" unmount mnt
        without 'vault a' whole b"#,
    );
}

#[test]
fn an_old_or_forged_volume_file_does_not_win() {
    Scene::empty().script(
        r#"make_volume --mirror a b
        without b ply passwd vault --new-passphrase-file new --kdf cheap
        status 12 ply ls b
        sed -i 's/^revision = .*/revision = 99/' b/plyfs.toml
        status 12 ply ls vault
        cp new pw; whole vault
        rm vault/plyfs.toml; ply check vault --repair
        cmp a/plyfs.toml b/plyfs.toml; cmp a/plyfs.toml vault/plyfs.toml
        rm {vault,a,b}/plyfs.toml
        "$PLYFS" recover a --passphrase-file key --new-passphrase-file pw --kdf cheap
        without 'vault a' whole b"#,
    );
}

#[test]
fn any_store_opens_the_volume_wherever_it_is() {
    Scene::empty().script(
        r#"echo "top = { kind = 'encrypt', over = 'both' }
              both = { kind = 'split', over = ['near', 'far'] }
              near = { kind = 'folder', path = 'data' }
              far = { kind = 'folder', path = '$PWD/far' }" > stack
        make_volume --stack stack
        whole far
        mv vault moved; whole moved/data
        ply mount moved moved; cmp in/note moved/note; "$PLYFS" unmount moved
        mv far farther; whole farther
        cp -a farther far; fails 'is a copy of the store' ply mount farther mnt"#,
    );
}
