//! The volumes that each release wrote, in `tests/samples`, must open whole in every later one.

use std::fs;
use std::path::{Path, PathBuf};

use crate::scene::Scene;

fn sorted_entries(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    entries.sort();
    entries
}

fn releases() -> Vec<PathBuf> {
    let mut releases = sorted_entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples"));
    releases.retain(|entry| entry.is_dir());
    assert!(!releases.is_empty());
    releases
}

/// Runs a script beside the unpacked sample, where `intact FOLDER` compares a tree with the one that was stored.
fn with_sample(archive: &Path, script: &str) {
    let setup = r#"
        tar --extract --file "$archive" --xattrs --xattrs-include='*' --numeric-owner --no-overwrite-dir
        volume=$(cat volume)
        intact() { describe "$1" | diff "${archive%/*}/tree.txt" - >&2; }
    "#;
    println!("{}", archive.display());
    let scene = Scene::empty();
    scene.write("archive", archive.to_str().unwrap());
    scene.script(&[include_str!("../samples/describe.sh"), "archive=$(cat archive)", setup, script].concat());
}

/// The samples of 0.1.0 that have an erasure, a split or a second encrypt ply.
const READ_ONLY: [&str; 9] = [
    "encrypt-twice",
    "erasure",
    "erasure-killed",
    "erasure-objects",
    "erasure-renaming",
    "erasure-stale",
    "nested",
    "split",
    "split-killed",
];

const DIVERGED: &str = "erasure-diverged";

fn first(name: &str) -> PathBuf {
    releases()[0].join(format!("{name}.tar.gz"))
}

#[test]
fn released_codes_are_whole_and_read_only() {
    for name in READ_ONLY {
        with_sample(
            &first(name),
            r#"
            before=$(objects vault | grep -v toml)
            by recovery-key export "$volume" out --keep-privileges; intact out
            by passphrase mount "$volume" mnt --allow-other; intact mnt
            [ "$(du -k mnt/holes | cut -f 1)" -lt 150 ]
            fails 'Read-only file system' touch mnt/new
            "$PLYFS" unmount mnt
            { by recovery-key check "$volume" || equal $? 4; } | grep ' 0 damaged'
            equal "$(objects vault | grep -v toml)" "$before"
            "#,
        );
    }
}

#[test]
fn released_codes_do_without_the_stores_that_they_can_spare() {
    let cases = [
        ("erasure-killed", "a"),
        ("erasure-objects", "b"),
        ("erasure-renaming", "b"),
        ("erasure-stale", "c"),
        ("nested", "{a,d,f,g}"),
    ];
    for (name, lost) in cases {
        let script = r#"by recovery-key export "$volume" out --keep-privileges; intact out"#;
        with_sample(&first(name), &format!("rm -r vault/{lost}; {script}"));
    }
}

#[test]
fn released_erasure_that_has_diverged_takes_a_choice_and_then_an_upgrade() {
    with_sample(
        &first(DIVERGED),
        r#"
        fails 'changed apart' by passphrase upgrade vault
        mv vault/{c,d} .; equal "$(by passphrase ls vault | grep -x 'first\|second')" first; mv c d vault
        by passphrase store prefer vault c
        by passphrase upgrade vault
        by recovery-key export vault out --keep-privileges; rm out/second; intact out
        "#,
    );
}

#[test]
fn rot_in_released_erasure_is_read_around_and_reported() {
    with_sample(
        &first("erasure"),
        r#"
        piece=$(find vault/a -name .plyfs -prune -o -type f -size -20k -size +12k -print | sed -n 1p)
        touch -r "$piece" times; printf rot | dd of="$piece" bs=1 seek=4200 conv=notrunc status=none
        touch -r times "$piece"
        by recovery-key export "$volume" out --keep-privileges; intact out
        fails 'in store `a`, they are wrong' by recovery-key check "$volume"
        "#,
    );
}

#[test]
fn every_other_sample_is_whole_and_can_be_changed() {
    let archives = releases().into_iter().flat_map(|release| sorted_entries(&release));
    let archives = archives.filter(|path| !READ_ONLY.map(first).contains(path) && *path != first(DIVERGED));
    for archive in archives.filter(|path| !path.ends_with("tree.txt") && !path.ends_with("kernel.tar.gz")) {
        with_sample(
            &archive,
            r#"
            by recovery-key export "$volume" out --keep-privileges; intact out
            by passphrase mount "$volume" mnt --allow-other; healthy; intact mnt
            [ "$(du -k mnt/holes | cut -f 1)" -lt 150 ]
            for top in out mnt; do
                echo more >> $top/size-4017; mv $top/holes $top/moved; rm $top/size-1; echo new > $top/new
            done
            "$PLYFS" unmount mnt
            says ' 0 damaged' by recovery-key check "$volume"
            by recovery-key export "$volume" changed --keep-privileges; same_trees out changed
            "#,
        );
    }
}

#[test]
fn released_object_stores_migrate_with_no_pack_rewritten() {
    for name in ["packed", "packed-killed", "album", "mirror-objects"] {
        with_sample(
            &first(name),
            r#"
            # Each store has one object of 16 KiB, which is a pack.
            packs=$(find vault -type f -size +10k); before=$(objects vault)
            by passphrase export "$volume" read --keep-privileges; intact read
            by passphrase mount "$volume" mnt --read-only --allow-other; intact mnt; "$PLYFS" unmount mnt
            equal "$(objects vault)" "$before"
            by passphrase mount "$volume" mnt --allow-other 2> said; healthy; "$PLYFS" unmount mnt
            grep 'plyfs deniable' said
            for pack in $packs; do mv "$pack" "$pack.away"; done
            status 1 by passphrase export "$volume" partly --keep-privileges
            for pack in $packs; do mv "$pack.away" "$pack"; done
            elsewhere by passphrase export "$volume" out --keep-privileges; intact out
            says ' 0 damaged, 0 repaired' by passphrase check "$volume"
            by passphrase mount "$volume" mnt 2> said; "$PLYFS" unmount mnt; test ! -s said
            echo other > other; by passphrase passwd "$volume" --new-passphrase-file other --kdf cheap
            status 12 by passphrase ls "$volume"; by other ls "$volume"
            "#,
        );
    }
}

/// They have no log of changes, so their first resync cannot tell which copy to trust but by verifying both.
#[test]
fn a_released_mirror_keeps_its_good_copies_through_its_first_resync() {
    for name in ["mirror-killed", "mirror-stale"] {
        for store in ["sed -n 1p", "sed -n 2p"] {
            with_sample(
                &first(name),
                &format!(
                    r#"
                    # The largest file of which both stores have the same copy.
                    twice=$(find . -name .plyfs -prune -o -type f -size +20k -exec cksum {{}} + | sort -k2,2nr -k1,1 -k3 |
                            uniq -D -w 12 | {store} | cut -d' ' -f3-)
                    touch -r "$twice" times; printf rot | dd of="$twice" bs=1 seek=9000 conv=notrunc status=none
                    touch -r times "$twice"
                    by passphrase mount "$volume" mnt --allow-other; healthy; intact mnt; "$PLYFS" unmount mnt
                    by passphrase check "$volume" --repair
                    by recovery-key export "$volume" out --keep-privileges; intact out
                    "#
                ),
            );
        }
    }
}

#[test]
fn further_keys_an_identity_and_a_grant_still_open_their_files() {
    for release in releases() {
        with_sample(
            &release.join("keys.tar.gz"),
            r#"
            "$PLYFS" export vault out --keep-privileges --identity identity; intact out
            equal "$(by second-passphrase ls vault)" folder
            "$PLYFS" receive grant shared --identity identity | cmp - out/compressible
            "#,
        );
    }
}

#[test]
fn a_folder_of_the_kernel_engine_still_unlocks() {
    for release in releases() {
        with_sample(
            &release.join("kernel.tar.gz"),
            r#"
            mkdir disk; mount -o loop image disk
            for secret in passphrase recovery-key; do
                by $secret unlock "$volume"; intact "$volume"; "$PLYFS" lock "$volume"
            done
            "#,
        );
    }
}

#[test]
fn every_cipher_has_a_sample() {
    for cipher in plyfs_volume::CIPHERS {
        let archive = format!("{}.tar.gz", cipher.name);
        assert!(releases().iter().any(|release| release.join(&archive).exists()), "there is no {archive}");
    }
}
