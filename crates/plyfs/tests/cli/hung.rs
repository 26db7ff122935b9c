//! A store of a mirror that stops answering. Each `timeout` is a promised bound, with room for a busy machine.

use crate::scene::Scene;

/// `share` is a bindfs mount that `hang` stops.
const SHARE: &str = r#"mkdir far share; bindfs -f far share > /dev/null 2>&1 & server=$!
    hang() { kill -STOP $server; }; wake() { kill -CONT $server; }
    trap 'kill -9 $server' EXIT; soon mountpoint -q share"#;

/// `share` is a disk that `hang` freezes, so that it reads but does not write.
const FROZEN: &str = r#"new_disk image; mkdir share; mount -o loop image share
    hang() { fsfreeze -f share; }; wake() { fsfreeze -u share; }
    trap 'wake 2> /dev/null || true' EXIT"#;

fn is_done_without(disk: &str, store: &str) {
    Scene::empty().script(&format!(
        r#"{disk}
        bounded() {{ echo "$*" >&2; timeout -s KILL 25 "$@"; }}
        make_volume --mirror a {store} c; mv c away; ply mount vault mnt; both 'echo one > one'
        hang; status 4 timeout 8 "$PLYFS" status mnt
        echo two > in/two; bounded dd if=in/two of=mnt/two conv=fsync
        warns 'is out of use' timeout 8 "$PLYFS" status vault
        mv away c; is_back() {{ {{ "$PLYFS" status mnt || true; }} | grep -q "/c, ok"; }}; soon is_back || soon is_back
        bounded "$PLYFS" unmount mnt
        bounded "$PLYFS" mount vault mnt --passphrase-file pw; both 'echo three > three'
        wake; healthy || healthy || healthy; "$PLYFS" unmount mnt
        without 'vault a c' whole {store}"#
    ));
}

#[test]
fn a_share_whose_server_has_stopped() {
    is_done_without(SHARE, "share/copy");
}

#[test]
fn a_frozen_disk() {
    is_done_without(FROZEN, "share/copy");
}

#[test]
fn a_packed_store_on_such_a_share() {
    is_done_without(SHARE, "packed:share/copy");
}

#[test]
fn status_answers_when_the_only_store_hangs() {
    Scene::empty().script(&format!(
        r#"{SHARE}
        make_at share/vault; ply mount share/vault mnt; hang
        for place in mnt share/vault; do warns 'share/vault does not answer' timeout 10 "$PLYFS" status $place; done
        wake; "$PLYFS" status mnt; "$PLYFS" unmount mnt"#
    ));
}

/// The disk's image lies on a frozen one, so it takes writes into its cache and finishes none.
#[test]
fn a_disk_that_stops_with_much_unsynced() {
    Scene::empty().script(
        r#"truncate -s 96M outer; mkfs.ext4 -q outer; mkdir far share; mount -o loop outer far
        truncate -s 48M far/image; mkfs.ext4 -q far/image; mount -o loop far/image share
        trap 'fsfreeze -u far 2> /dev/null || true' EXIT
        make_volume --mirror a share/copy; ply mount vault mnt
        head -c 20M /dev/urandom > in/big; cp in/big mnt/big; fsfreeze -f far
        timeout -s KILL 25 dd if=in/big of=mnt/big conv=notrunc,fsync bs=1M count=1
        status 4 "$PLYFS" status mnt
        fsfreeze -u far; healthy || healthy || healthy; "$PLYFS" unmount mnt
        without 'vault a' whole share/copy; umount share"#,
    );
}
