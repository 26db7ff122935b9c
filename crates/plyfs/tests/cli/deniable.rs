//! The setting that makes a volume leave nothing on the local disk.

use crate::scene::Scene;

#[test]
fn init_says_which_kind_it_makes() {
    Scene::empty().script(
        r#"kind() { says "$1" by "$3" init "${@:4}" --kdf cheap; equal "$(by "$3" deniable "$4")" "$2"; }
        kind 'is not deniable' off pw packed:usual
        kind 'since a store holds objects already' on new packed:usual
        equal "$(ply deniable packed:usual)" off
        kind 'since a store holds pictures' on pw album:pictures
        kind 'is deniable: ' on pw packed:asked --deniable
        kind 'is deniable: ' on pw folders --mirror a b --deniable
        kind 'made the volume' off pw vault
        test -d usual/log; test ! -e asked/log; test ! -e pictures/log
        fails 'cannot be deniable' ply init kernel --engine kernel --deniable
        status 2 ply deniable vault maybe; status 12 by new deniable vault on"#,
    );
}

#[test]
fn a_deniable_volume_leaves_nothing_here() {
    Scene::empty().script(
        r#"use() { make_at "$@"; ply mount "$1" mnt; echo more > mnt/more; cat mnt/note; "$PLYFS" unmount mnt; }
        use packed:store --deniable; use album:pictures; use vault --mirror a b --deniable
        use packed:c --mirror packed:c packed:d --deniable
        ply passwd packed:store --new-passphrase-file new --kdf cheap
        test ! -e state; test ! -e cache; test ! -e store/log; test ! -e d/log"#,
    );
}

#[test]
fn turning_it_on_removes_what_each_device_has_kept() {
    Scene::empty().script(
        r#"make_at packed:store; elsewhere ply mount packed:store mnt; "$PLYFS" unmount mnt
        test -n "$(traces)"; test -n "$(find other-state -type f)"
        says 'under log/' ply deniable packed:store on
        equal "$(traces)" ''; whole packed:store; equal "$(traces)" ''
        elsewhere ply mount packed:store mnt; "$PLYFS" unmount mnt
        equal "$(find other-* -type f)" ''

        ply deniable packed:store OFF; ply mount packed:store mnt; echo more | tee in/more > mnt/more
        equal "$("$PLYFS" deniable mnt)" off; test -n "$(traces)"
        says 'removed when it ends' "$PLYFS" deniable mnt on
        equal "$("$PLYFS" deniable mnt; ply deniable packed:store)" $'on\non'
        "$PLYFS" unmount mnt; equal "$(traces)" ''; whole packed:store"#,
    );
}

#[test]
fn a_mount_is_told_even_if_the_volume_is_named() {
    Scene::empty().script(
        r#"make_volume --mirror a b; ply mount vault mnt; test -n "$(traces)"
        ply deniable vault on; equal "$("$PLYFS" deniable mnt)" on
        "$PLYFS" unmount mnt; equal "$(traces)" ''
        ply store add vault c; equal "$(ply deniable c)" on"#,
    );
}

#[test]
fn nobody_without_a_key_changes_it() {
    Scene::empty().script(
        r#"make_volume --deniable; cp vault/plyfs.toml good
        for change in '/^deniable/d' '/^deniable/s/true/false/'; do
            sed "$change" good > vault/plyfs.toml; fails altered ply ls vault
        done
        by key recover vault --new-passphrase-file new --kdf cheap; equal "$(by new deniable vault)" on
        make_at usual; sed -i '/^format/a deniable = true' usual/plyfs.toml; fails altered ply ls usual"#,
    );
}

#[test]
fn a_change_made_apart_does_not_turn_it_off() {
    Scene::empty().script(
        r#"make_at packed:store; cp -a store copy
        elsewhere ply deniable packed:copy on
        for _ in 1 2; do ply passwd packed:store --new-passphrase-file pw --kdf cheap; done
        cp -a --no-clobber copy/. store/ || true
        equal "$(ply deniable packed:store)" on
        ply passwd packed:store --new-passphrase-file new --kdf cheap --conflicts drop
        equal "$(by new deniable packed:store)" on"#,
    );
}

#[test]
fn a_new_store_does_not_change_it() {
    Scene::empty().script(
        r#"make_volume; ply store add vault album:copy
        equal "$(ply deniable vault; ply deniable album:copy)" $'off\noff'"#,
    );
}
