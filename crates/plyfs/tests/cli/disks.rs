//! Disks that come and go: `store eject`, `store move`, and taking turns at one path.

use crate::scene::Scene;

#[test]
fn an_ejected_disk_unmounts_and_is_resynced_when_it_returns() {
    for store in ["usb/copy", "packed:usb/copy"] {
        Scene::empty().script(&format!(
            r#"new_disk image; mkdir usb; mount -o loop image usb
            make_volume --mirror a {store}; ply mount vault mnt
            both 'echo one > one'; exec 3< mnt/deep/er/large
            fails busy umount usb
            says 'may be unmounted' "$PLYFS" store eject mnt {store}
            "$PLYFS" store eject mnt store-2
            fails 'cannot eject' "$PLYFS" store eject mnt a
            before=$(manifest usb); both 'echo two > two'
            warns 'is ejected' "$PLYFS" status mnt; warns '; last current 2' "$PLYFS" status mnt
            warns '"health": "ejected"' "$PLYFS" status mnt --json
            equal "$(manifest usb)" "$before"
            umount usb; cmp - in/deep/er/large <&3; exec 3<&-
            mount -o loop image usb; healthy; "$PLYFS" unmount mnt
            without 'vault a' whole {store}"#
        ));
    }
}

#[test]
fn eject_brings_a_store_up_to_date_with_no_mount() {
    Scene::empty().script(
        r#"make_volume --mirror a b; echo more > in/more
        without b ply import vault in
        without b fails 'attach its disk' ply store eject vault b
        ply store eject vault b; without 'vault a' whole b
        ply mount b mnt; fails 'by way of' "$PLYFS" store eject mnt b
        "$PLYFS" store eject mnt a; both 'echo most > most'
        "$PLYFS" store move mnt a a; healthy; "$PLYFS" unmount mnt
        without 'vault b' whole a
        make_at shared --split x y; fails 'cannot do without' ply store eject shared x"#,
    );
}

#[test]
fn move_takes_only_that_very_store() {
    Scene::empty().script(
        r#"make_volume --split a b; make_at other --mirror x y; mkdir empty; cp -a b copy
        fails 'it is the store `store-1`' ply store move vault b a
        fails 'no mark' ply store move vault b y
        fails 'no mark' ply store move vault b empty
        fails 'move the store there first' ply store move vault b nowhere
        fails 'different things' ply store move vault b packed:copy
        fails 'still at' ply store move vault b copy
        sed -i 's/store-2/store-1/' copy/.plyfs/store.toml; mv a moved
        fails 'does not vouch' ply store move vault a copy
        status 1 ply ls vault; test ! -e nowhere
        ply store move vault a moved; whole vault; cmp vault/plyfs.toml moved/plyfs.toml

        make_at objects --mirror packed:p packed:q; mv q r
        fails 'does not vouch' ply store move objects store-2 packed:empty
        ply store move objects store-2 packed:r; without p whole objects
        make_at plain; fails 'own folder' ply store move plain store plain"#,
    );
}

#[test]
fn a_store_moves_under_a_mount() {
    Scene::empty().script(
        r#"make_volume --mirror a b; mv b c; ply mount vault mnt; both 'echo one > one'
        "$PLYFS" store move mnt b c; healthy
        mv c d; ply store move vault c d; both 'echo two > two'; says "$PWD/d" "$PLYFS" status mnt
        "$PLYFS" store eject mnt d; cp -a d e; rm -r d; both 'echo three > three'
        "$PLYFS" store move mnt store-2 e; healthy; "$PLYFS" unmount mnt
        without a whole vault"#,
    );
}

#[test]
fn disks_take_turns_at_one_path() {
    Scene::empty().script(
        r#"for disk in odd even third; do new_disk $disk; done; mkdir usb
        swap() { umount usb; mount -o loop "$1" usb; }
        lagging() { { "$PLYFS" status mnt || true; } | sed -n 's/^degraded: `\([^`]*\)`.*/\1/p' | xargs; }
        only_lags() { equal "$(lagging)" "$1"; }
        mount -o loop odd usb; make_volume --mirror a usb/copy
        swap even; ply store add vault usb/copy
        even=$(sed -n 's/^name = "\(.*\)"/\1/p' usb/copy/.plyfs/store.toml)

        ply mount vault mnt; only_lags store-2; both 'echo one > one'
        "$PLYFS" store eject mnt usb/copy; both 'echo two > two'
        umount usb; fails 'take turns' "$PLYFS" store eject mnt usb/copy
        mount -o loop odd usb; soon only_lags "$even"; "$PLYFS" unmount mnt
        without 'vault a' whole usb/copy

        swap third; ply store replace vault "$even" usb/copy; without 'vault a' whole usb/copy
        swap even; says 'no longer a store' ply store remove vault usb/copy; test ! -e usb/copy/plyfs.toml
        swap third; says 'no longer a store' ply store remove vault usb/copy
        swap odd; ply check vault --repair; without 'vault a' whole usb/copy; umount usb"#,
    );
}

#[test]
fn a_mount_point_stands_for_the_volume_with_no_secret() {
    Scene::empty().script(
        r#"make_volume; ply mount vault mnt
        "$PLYFS" store add mnt b; "$PLYFS" store replace mnt b c; "$PLYFS" store add mnt d
        "$PLYFS" store remove mnt d
        fails 'no store `typo`' "$PLYFS" store remove mnt typo
        fails 'already mounted' ply store prefer mnt c
        status 1 "$PLYFS" store add mnt packed:e; ply store add mnt packed:e
        "$PLYFS" unmount mnt; without vault whole c; whole packed:e"#,
    );
}

#[test]
fn a_disk_that_was_full_catches_up_by_the_unmount_after_a_deletion() {
    Scene::empty().script(
        r#"new_disk image; mkdir small; mount -o loop image small
        make_volume --mirror a small/copy; ply mount vault mnt
        head -c 40M /dev/urandom > mnt/fill; sync mnt/fill; "$PLYFS" unmount mnt
        ply mount vault mnt; is_full() { { "$PLYFS" status mnt 2>&1 || true; } | grep -q 'No space left'; }; soon is_full
        rm mnt/fill; "$PLYFS" unmount mnt; ply check vault"#,
    );
}
