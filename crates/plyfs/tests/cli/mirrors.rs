//! A mirror never destroys a good copy: damage beside a crash or an absence, backups, and merges.

use crate::scene::Scene;

/// `photo STORE SIZE` is the stored file of about that many KiB. Each store gets `$harm` in another.
const PHOTOS: &str = r#"mkdir in/photos; noise 1000000 > in/photos/one; noise 3000000 | tail -c 2000000 > in/photos/two
    make_volume --mirror a b
    photo() { find "$1" -name .plyfs -prune -o -type f -size "+$2k" -size "-$(($2 + 200))k" -print | grep .; }
    rot() { printf rot | dd of="$1" bs=1 seek=409700 conv=notrunc status=none; }
    cut() { truncate -s 200K "$1"; }
    # Each store alone must hold all, once a repair has run.
    mended() { ply check vault --repair; without a whole vault; without b whole vault; }"#;

const HARMS: [&str; 3] = ["rot", "cut", "rm"];

#[test]
fn damage_does_not_spread_after_a_kill() {
    for harm in HARMS {
        Scene::empty().script(&format!(
            r#"{PHOTOS}
            {harm} "$(photo a 900)"; {harm} "$(photo b 1900)"
            ply mount vault mnt; both 'echo hello > photos/note; sync photos/note'; kill_daemon
            ply mount vault mnt; healthy; "$PLYFS" unmount mnt; mended"#
        ));
    }
}

#[test]
fn damage_does_not_spread_to_a_store_that_was_away() {
    for harm in HARMS {
        Scene::empty().script(&format!(
            r#"{PHOTOS}
            {harm} "$(photo a 900)"
            echo hello > in/photos/note; mv in/photos in/moved
            without b session 'echo hello > photos/note; mv photos moved'
            ply mount vault mnt; healthy; "$PLYFS" unmount mnt; mended"#
        ));
    }
}

#[test]
fn a_renamed_folder_is_renamed_in_the_store_that_returns() {
    Scene::empty().script(
        r#"make_volume --mirror a b
        inodes() { find b -name .plyfs -prune -o \( -type d -o -size +200k \) -printf '%i %B@\n' | sort; }
        # An open file keeps its number from being used again.
        before=$(inodes); exec 3< "$(find b -size +200k)"
        without b session 'mv deep moved; mv moved/er moved/est'; mv in/deep in/moved; mv in/moved/er in/moved/est
        ply mount vault mnt; healthy; "$PLYFS" unmount mnt
        equal "$(inodes)" "$before"; without a whole vault"#,
    );
}

#[test]
fn a_store_from_a_backup_is_seen_to_be_stale() {
    Scene::empty().script(
        r#"make_volume --mirror a b; cp -a a backup
        ply mount vault mnt; both 'printf new > note; rm link; echo more > more'; "$PLYFS" unmount mnt
        rm -r a; mv backup a
        without b fails 'add --degraded' ply cat vault note
        elsewhere says "at $PWD/a is stale" ply ls vault; elsewhere whole vault
        ply mount vault mnt; healthy; "$PLYFS" unmount mnt; without b whole vault"#,
    );
}

#[test]
fn stores_that_diverged_merge_by_themselves() {
    for merge in [
        "mv away a; fails 'merged by a writable mount' ply ls vault; ply check vault --repair",
        "mv away a; session :",
        r#"ply mount vault mnt --degraded; cat mnt/one; mv away a; healthy
           merged() { equal "$(cat mnt/one)" a; }; soon merged; "$PLYFS" unmount mnt"#,
    ] {
        Scene::empty().script(&format!(
            r#"for name in one two both gone; do echo old > in/$name; done; make_volume --mirror a b
            without b session 'echo a > one; echo a > both; rm gone'
            mv a away; session 'echo b > two; echo b > both' --degraded
            {merge}
            for store in a b; do
              rm -rf out; without $store ply export vault out
              equal "$(cat out/one out/two | xargs)" 'a b'; equal "$(cat out/both* | sort | xargs)" 'a b'
              equal "$(find out -maxdepth 1 -type f | wc -l)" 5
            done"#
        ));
    }
}

#[test]
fn a_store_that_was_changed_from_outside_is_noticed() {
    Scene::empty().script(&format!(
        r#"{PHOTOS}
        rm "$(photo a 900)" "$(photo b 1900)"; ply mount vault mnt; diff -r --no-dereference in mnt
        warns '`store-1` differs from the other copies' "$PLYFS" status mnt
        warns '"differences": ' "$PLYFS" status mnt --json
        "$PLYFS" check mnt --repair; "$PLYFS" status mnt; "$PLYFS" unmount mnt; mended"#
    ));
}
