//! Volume files that were saved again, edited, damaged, or written by another version.

use plyfs_volume::{Secret, Volume};

use crate::keys::recover;
use crate::scene::{Scene, VOLUME_FILE};

/// The volume file with other plies in place of its own.
fn restacked(good: &str, plies: &str) -> String {
    let (start, end) = (good.find("[stack.").unwrap(), good.find("[[key]]").unwrap());
    format!("{}[stack]\n{plies}\n{}", &good[..start], &good[end..])
}

#[test]
fn the_documented_example_opens() {
    let manual = include_str!("../../../../docs/volume-file.md");
    let scene = Scene::empty();
    scene.write(VOLUME_FILE, manual.split("```toml\n").nth(1).unwrap().split("```").next().unwrap());
    scene.write("key", manual.split('`').find(|code| code.starts_with("PLYFS1-")).unwrap());
    for secret in ["pw", "key"] {
        scene.try_mount(secret).ok();
        scene.unmount();
    }
}

#[test]
fn it_means_the_same_however_it_is_written() {
    let scene = Scene::filled();
    let good = scene.read(VOLUME_FILE);
    let is_hex = |part: &str| part.bytes().all(|byte| byte.is_ascii_hexdigit());
    let upper: Vec<_> =
        good.split('"').map(|part| if is_hex(part) { part.to_uppercase() } else { part.into() }).collect();
    let plies = "store = { path = '.', kind = 'folder' } # mine\n\
                 secret = { cipher = 'aes-256-gcm', over = 'store', kind = 'encrypt' }";
    for form in [format!("\u{feff}{}", good.replace('\n', "\r\n")), upper.join("\""), restacked(&good, plies)]
    {
        scene.write(VOLUME_FILE, form);
        scene.opens_with("pw");
    }
}

#[test]
fn an_altered_stack_is_refused_and_recover_undoes_it() {
    let scene = Scene::filled();
    let good = scene.read(VOLUME_FILE);
    for altered in [
        restacked(&good, "store = { kind = 'folder', path = '.' }"),
        good.replace("cipher =", "names = false\ncipher ="),
        good.replace("aes-256-gcm", "chacha20-poly1305"),
        good.replace("path = \".\"", "path = \".plyfs/..\""),
    ] {
        scene.write(VOLUME_FILE, altered);
        scene.try_mount("pw").fails(1, "was altered");
        scene.try_mount("key").fails(1, "was altered");
        recover(&scene, "key").ok();
        scene.opens_with("pw");
    }
}

#[test]
fn a_bad_stack_is_refused_with_its_line() {
    let scene = Scene::new();
    let good = scene.read(VOLUME_FILE);
    let over = |name: &str, child: &str| format!("{name} = {{ kind = 'encrypt', over = '{child}' }}\n");
    let folder = "z = { kind = 'folder', path = '.' }\n";
    let chain =
        |len: usize| (0..len).map(|n| over(&format!("p{n}"), &format!("p{}", n + 1))).collect::<String>();
    for (plies, culprit, error) in [
        (over("a", "a"), 0, "cycle"),
        (folder.to_owned() + &over("a", "b") + &over("b", "a"), 1, "cycle"),
        (over("a", "b") + &over("b", "c") + &over("c", "b"), 2, "cycle"),
        (folder.to_owned() + &over("a", "y"), 1, "no ply named `y`"),
        (folder.to_owned() + &folder.replace('z', "y"), 1, "two tops"),
        (chain(20) + &folder.replace('z', "p20"), 16, "at most 16"),
        (chain(300), 256, "at most 256"),
        (folder.replace("folder", "cloud"), 0, "no ply of kind `cloud`"),
        (folder.replace("path", "pth"), 0, "unknown key `pth`"),
        ("a = { kind = 'encrypt' }".into(), 0, "exactly 1"),
        (folder.to_owned() + "[stack.a]\nkind = 'encrypt'\nover = 'z'\ncipher = 1.5", 4, "aes-256-gcm"),
    ] {
        let text = restacked(&good, &plies);
        let line = text.lines().position(|line| line == "[stack]").unwrap() + 2 + culprit;
        scene.write(VOLUME_FILE, text);
        scene.run("mount vault mnt").fails(1, error).says(&format!("plyfs.toml, line {line}: "));
    }
}

#[test]
fn what_is_over_a_limit_is_refused_and_can_be_recovered() {
    let scene = Scene::filled();
    let good = scene.read(VOLUME_FILE);
    let slot = &good[good.find("[[slot]]").unwrap()..];
    let costly = slot.replace("memory_kib = 64", "memory_kib = 2097152").replace("passes = 1", "passes = 8");
    for (text, error) in [
        (good.replace("memory_kib = 64", "memory_kib = 4000000000"), "cost is out of bounds"),
        (good.replace("passes = 1", "passes = 4000000000"), "cost is out of bounds"),
        (good.replace("lanes = 1", "lanes = 0"), "cost is out of bounds"),
        (good.clone() + &slot.repeat(64), "at most 64"),
        (good.clone() + &costly.repeat(9), "together cost"),
        (good.clone() + &"#".repeat(1 << 20), "larger than 1 MiB"),
        (format!("deep = {}", "[".repeat(500_000)), "line 1"),
        (format!("deep = {}", "{a=".repeat(300_000)), "line 1"),
        (format!("[{}a]", "a.".repeat(400_000)), "line 1"),
        (format!("{}a = 1", "a.".repeat(400_000)), "line 1"),
        (String::new(), "`format` is missing"),
    ] {
        scene.write(VOLUME_FILE, text);
        scene.try_mount("pw").fails(1, error);
        recover(&scene, "key").ok();
    }
    for make in ["mkfifo", "mkdir", "ln -s /dev/zero", "ln -s plyfs.toml"] {
        scene.shell(&format!("rm vault/plyfs.toml; {make} vault/plyfs.toml")).ok();
        scene.try_mount("pw").fails(1, "not a regular file");
        recover(&scene, "key").ok();
    }
    scene.opens_with("new");
}

#[test]
fn a_newer_format_is_refused_by_name() {
    let scene = Scene::new();
    for text in [scene.read(VOLUME_FILE).replace("format = 1", "format = 7"), "format = 7\n<not TOML>".into()]
    {
        scene.write(VOLUME_FILE, &text);
        for command in ["mount vault mnt", "passwd vault", "recover vault"] {
            scene.run(command).fails(1, "is of format 7").says("upgrade");
        }
        assert_eq!(scene.read(VOLUME_FILE), text);
    }
}

#[test]
fn what_a_later_version_added_is_skipped_and_kept() {
    let scene = Scene::filled();
    let later = "[[chain]]\nlink = \"kept-1\"\n[[slot]]\nkind = \"later\"\nblob = \"kept-2\"\n[[slot]]";
    scene.write(VOLUME_FILE, scene.read(VOLUME_FILE).replace("[[slot]]", later));
    scene.opens_with("pw");
    scene.run("passwd vault --passphrase-file pw --new-passphrase-file new --kdf cheap").ok();
    recover(&scene, "key").ok();
    assert_eq!(scene.read(VOLUME_FILE).matches("kept-").count(), 2);
}

#[test]
fn no_changed_byte_panics_or_opens_another_stack() {
    let scene = Scene::new();
    let good = scene.read(VOLUME_FILE).into_bytes();
    let secret = Secret::new(b"correct horse").unwrap();
    let open = || {
        let volume = Volume::open(&scene.path("vault")).ok()?;
        volume.unlock(&secret).ok()?;
        Some(format!("{} {:?}", volume.id(), volume.stack().top()))
    };
    let original = open().unwrap();
    for at in 0..good.len() {
        let flipped = [1, 4, 0x80].map(|bit| [&good[..at], &[good[at] ^ bit], &good[at + 1..]].concat());
        for changed in flipped.into_iter().chain([good[..at].to_vec()]) {
            scene.write(VOLUME_FILE, changed);
            assert!(open().is_none_or(|opened| opened == original));
        }
    }
}

#[test]
fn recover_leaves_a_later_versions_stack_alone() {
    for (known, new) in
        [("\"folder\"", "\"later\""), ("aes-256-gcm", "later"), ("over =", "later = 1\nover =")]
    {
        let scene = Scene::filled();
        let later = |file| scene.write(file, scene.read(file).replace(known, new));
        later(VOLUME_FILE);
        recover(&scene, "key").ok();
        later(VOLUME_FILE);
        later("vault/.plyfs/spare.toml");
        recover(&scene, "key").fails(1, "plyfs.toml, line").says("upgrade");
    }
}

#[test]
fn a_store_that_a_later_version_has_written_is_neither_used_nor_changed() {
    Scene::empty().script(
        r#"make_volume --mirror a b; mkdir start; mv vault a b start; echo more > in/more
        newer() {
          rm -rf vault a b state; cp -a start/* .; sed -i "${@:2}"; before=$(manifest b)
          ply import vault in; ply passwd vault --new-passphrase-file pw --kdf cheap
          warns "$1" ply check vault --repair
          equal "$(manifest b)" "$before"
        }
        for file in plyfs.toml .plyfs/spare.toml .plyfs/store.toml; do
          newer "$file is of format 2" 's/^format = 1/format = 2/' b/$file
        done
        newer 'kind `later`' 's/"mirror"/"later"/' b/plyfs.toml b/.plyfs/spare.toml"#,
    );
}

#[test]
fn remembered_commits_of_a_later_version_are_refused_and_kept() {
    Scene::empty().script(
        r#"ply init packed:a --kdf cheap; echo 'plyfs commits 3' > seen
        fails 'seen is of format 3' ply check packed:a --remember seen; equal "$(< seen)" 'plyfs commits 3'"#,
    );
}

#[test]
fn a_volume_file_that_gives_eio_is_recovered() {
    let scene = Scene::filled();
    // Reading this at its start, where nothing is mapped, gives EIO.
    scene.shell("ln -sf /proc/self/mem vault/plyfs.toml").ok();
    scene.try_mount("pw").fails(1, "Input/output error");
    recover(&scene, "key").ok();
    scene.opens_with("new");
}

#[test]
fn a_symlink_in_its_place_hands_nothing_to_the_store() {
    Scene::empty().script(
        r#"make_volume; echo 'not for the store' > private
        ln -sf "$PWD/private" vault/plyfs.toml; by key recover vault --new-passphrase-file pw --kdf cheap
        status 1 grep -r 'not for the store' vault; equal "$(< private)" 'not for the store'; whole vault
        ln -sf /dev/null vault/plyfs.toml
        fails 'not a regular file' strace -o calls -e trace=openat "$PLYFS" ls vault
        status 1 grep plyfs.toml calls"#,
    );
}

/// `forge FOLDER SED…` edits a store's copy, and lets it claim to be the newest.
const FORGE: &str = r#"
    forge() { sed -i -e 's/^revision = .*/revision = 99/' "${@:2}" "$1/plyfs.toml"; }
"#;

#[test]
fn a_forged_copy_reaches_no_object_store() {
    let script = r#"make_volume --mirror packed:a b; cp -a a decoy; before=$(objects decoy)
        forge b -e "s|$PWD/a|$PWD/decoy|" -e '/^\[\[slot/,$d'
        says passphrase ply slot list packed:a
        strace -f -o calls -e trace=%file "$PLYFS" import packed:a in --passphrase-file pw
        status 1 grep decoy calls; equal "$(objects decoy)" "$before"
        without 'vault b' whole packed:a"#;
    Scene::empty().script(&[FORGE, script].concat());
}

#[test]
fn a_forged_copy_costs_the_right_passphrase_nothing() {
    let script = r#"make_volume --mirror a b
        peak() { /usr/bin/python3 -c 'import os, sys
print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)' "$@"; }
        forge b -e 's/^memory_kib = .*/memory_kib = 262144/'
        test "$(peak "$PLYFS" slot fingerprint vault --passphrase-file pw | tail -1)" -lt 200000"#;
    Scene::empty().script(&[FORGE, script].concat());
}

#[test]
fn a_locked_mount_keeps_a_forged_stack_from_the_other_stores() {
    let script = r#"make_volume --mirror a b; echo more > in/more; without a ply import vault in
        before=$(manifest a); forge b -e 's/^cipher = .*/cipher = "deterministic"/'
        says 'has another stack' "$PLYFS" mount --locked vault mnt
        fails 'does not vouch' ply key add mnt; "$PLYFS" unmount mnt
        equal "$(manifest a)" "$before""#;
    Scene::empty().script(&[FORGE, script].concat());
}
