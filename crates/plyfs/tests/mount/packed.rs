//! `packed:` and `album:` stores on real file systems that fill up, die and return.

use crate::harness::Volume;

/// Runs `script` with a new volume of `scheme` in `disk/store` mounted on `vault`, once `make` has mounted `disk`.
fn on_disk(scheme: &str, make: &str, script: &str) {
    Volume::new().outside(&format!(
        r#"mkdir disk vault
        {make}
        trap 'cd "$SANDBOX"; plyfs unmount --lazy vault 2> /dev/null || true; umount --lazy disk' EXIT
        url={scheme}:$SANDBOX/disk/store
        plyfs init "$url" --kdf cheap --passphrase-file passphrase > /dev/null
        attach "$url" vault
        remount() {{ plyfs unmount vault; attach "$url" vault; }}
        # Another program takes all that is free, down to the last block.
        fill() {{
            for size in 16M 1M 64K 4K; do
                while fallocate -o "$(stat -c %s disk/hog 2> /dev/null || echo 0)" -l $size disk/hog; do :; done
            done 2> /dev/null
            fails 'No space left' dd if=/dev/zero of=disk/hog bs=4K oflag=append conv=notrunc
        }}
        {script}
        plyfs unmount vault; plyfs check "$url" --passphrase-file passphrase
        equal "$(find disk/store -name '*.part')" ''"#
    ));
}

const EXT4: &str = "truncate -s 64M image; mkfs.ext4 -q -b 4096 -m 0 image; mount -o loop image disk";
const XFS: &str = "truncate -s 300M image; mkfs.xfs -q image; mount -o loop image disk";

/// The disk fills between the last `close` and the unmount.
const FILLED_AFTERWARDS: &str = r#"
    work() (
        cd "$1"; chmod 755 .
        noise 5000000 > next; mv next replaced
        mkdir folder; for index in {1..100}; do echo "$index" > "folder/$index"; done
        ln -s replaced link; chmod 600 replaced; setfattr -n user.note -v text folder
    )
    echo old > vault/replaced; remount
    work plain; work vault; fill
    stat -c '%n %y %z' vault/* > times
    remount
    same_trees plain vault; diff times <(stat -c '%n %y %z' vault/*)

    noise 3000000 > only-copy
    fails 'No space left' mv only-copy vault; test -s only-copy
    mv vault/folder vault/renamed; rm -f vault/replaced vault/only-copy
    mv only-copy vault
    remount
    cmp vault/only-copy <(noise 3000000); equal "$(cat vault/renamed/100)" 100
"#;

#[test]
fn a_disk_that_fills_afterwards_takes_nothing_away() {
    for (scheme, disk) in [("packed", EXT4), ("album", EXT4), ("packed", XFS)] {
        on_disk(scheme, disk, FILLED_AFTERWARDS);
    }
}

#[test]
fn every_write_that_succeeds_on_a_filling_disk_is_kept() {
    let script = r#"
        noise 0
        for step in 1000 10240 1M; do
            fallocate -l $(($(df -B1 --output=avail disk | tail -1) - 3000000)) disk/hog
            dd if=noise of=vault/file bs=$step 2> said && false
            grep -q 'error writing.*No space left' said
            written=$(sed -n 's/ bytes.*copied.*//p' said); ((written > 2000000))
            fill; remount
            cmp -n "$written" vault/file noise
            rm vault/file disk/hog; remount
        done"#;
    on_disk("packed", EXT4, script);
}

#[test]
fn a_disk_that_cannot_allocate_ahead_refuses_writes_too() {
    let exfat = r#"truncate -s 48M image; mkfs.exfat image > /dev/null; loop=$(losetup --find --show image)
        mount.exfat-fuse "$loop" disk || { losetup --detach "$loop"; false; }
        losetup --detach "$loop""#;
    let script = r#"
        dd if=/dev/urandom of=vault/file bs=1M 2> said && false
        grep -q 'error writing.*No space left' said; sum=$(cksum < vault/file)
        remount
        equal "$(cksum < vault/file)" "$sum"
        rm vault/file; noise 5000000 > vault/next"#;
    on_disk("packed", exfat, script);
}

#[test]
fn a_store_that_takes_only_sequential_writes_is_left_without_litter() {
    let rclone = "mkdir far; setpriv --pdeathsig KILL rclone mount far disk --config= &> rclone.log &
        soon mountpoint -q disk";
    let script = "noise 5000000 > vault/file; remount; cmp vault/file <(noise 5000000); rm vault/file";
    on_disk("packed", rclone, script);
}

#[test]
fn a_store_whose_file_system_returns_is_taken_up_again_and_no_other() {
    let bound = r#"mkdir far
        bind() { setpriv --pdeathsig KILL bindfs -f "$1" disk & binder=$!; soon mountpoint -q disk; }
        cut() { kill -9 $binder; wait $binder || true; fusermount3 -uz disk; }
        bind far"#;
    let script = r#"
        cp -a far older
        echo synced > vault/synced; sync vault/synced; echo accepted > vault/accepted
        cut; mkdir disk/store
        fails 'Input/output error' sync vault/accepted; rmdir disk/store
        ls older/store > before; bind older
        fails 'Input/output error' sync vault/accepted; diff before <(ls older/store)
        cut; bind far
        sync vault/accepted; echo later > vault/later
        remount
        equal "$(cat vault/{synced,accepted,later} | xargs)" 'synced accepted later'"#;
    on_disk("packed", bound, script);
}

#[test]
fn refused_bytes_are_not_read_back() {
    let holes = crate::full_disk::FILL_HOLES;
    on_disk("packed", EXT4, &format!("truncate -s 2M vault/file; remount; fill; (cd vault; {holes})"));
}
