//! Stores that lack holes, attributes, links, long names or stable inode numbers, take only whole files, cannot be
//! written, are full, or die.

use crate::harness::Volume;

/// Runs `script` with a new volume in `disk/store` mounted on `poor`, once `make` has mounted `disk`.
fn on_disk(make: &str, script: &str) {
    Volume::new().outside(&format!(
        r#"mkdir disk far
        {SERVE}
        {make}
        trap 'cd "$SANDBOX"; plyfs unmount --lazy poor 2> /dev/null || true; umount --lazy disk' EXIT
        plyfs init disk/store --kdf cheap --passphrase-file passphrase > /dev/null 2> init-said
        attach disk/store poor
        remount() {{ cd "$SANDBOX"; plyfs unmount poor; attach disk/store poor; cd poor; }}
        cd poor
        {script}"#
    ));
}

/// `serve COMMAND...` starts a file system that mounts itself on `disk`, and `die` kills it and clears its mount.
const SERVE: &str = r#"serve() {
        env -C "$SANDBOX" setpriv --pdeathsig KILL "$@" <&0 >> "$SANDBOX/served.log" 2>&1 &
        server=$!
        soon mountpoint -q "$SANDBOX/disk"
    }
    die() { kill -9 "$server"; wait "$server" 2> /dev/null || true; umount --lazy "$SANDBOX/disk"; }"#;

const RCLONE: &str = "serve rclone mount --config= far disk";
const MERGERFS: &str =
    r#"serve mergerfs -f -o use_ino,inodecalc=path-hash,minfreespace=0 "$SANDBOX/far" disk"#;
/// Its answers choose names in blocks, which end at 143 bytes.
const ENCFS: &str = r#"serve encfs -f -S "$SANDBOX/far" "$SANDBOX/disk" < <(printf '%s\n' x 1 256 1024 2 n n n 0 y p)
    fails 'too long' touch "disk/$(printf %0144d 0)""#;
const RAMFS: &str = "mount -t ramfs ramfs disk";
/// A loop device that is detached while in use goes when its user does.
const EXFAT: &str = r#"truncate -s 128M image
    mkfs.exfat image > /dev/null
    loop=$(losetup --find --show image)
    mount.exfat-fuse "$loop" disk || { losetup --detach "$loop"; false; }
    losetup --detach "$loop""#;

const WORK: &str = r#"
    mkdir -p ../source/a/b
    for size in 0 1 4016 4017 100000; do noise $size > ../source/a/b/$size; done
    echo upper > ../source/Name; echo lower > ../source/name; echo odd > '../source/a:*?"<>|\.'
    echo long > "../source/$(printf 'l%.0s' {1..255})"
    cp -r ../source tree
    (cd tree; git init -q; git add .; git -c user.name=test -c user.email=test@example.org commit -qm one; git gc -q)
    for mode in delete wal; do
        sqlite3 $mode.db "pragma journal_mode = $mode; create table t(x); insert into t select value from
            generate_series(1, 5000); delete from t where x > 100; vacuum" > /dev/null
    done
    mv tree moved
    for line in {1..30}; do echo $line >> log; done
    noise 50000 > sparse; truncate -s 1M sparse; truncate -s 30000 sparse
    echo old > target; echo new > next; mv next target
    exec 3<> unlinked; rm unlinked; echo still >&3; exec 3>&-
    plyfs passwd ../disk/store --passphrase-file ../passphrase --new-passphrase-file ../passphrase --kdf cheap
    remount
    diff -r --exclude=.git ../source moved
    (cd moved; git fsck --strict; equal "$(git status --porcelain)" '')
    for db in *.db; do equal "$(sqlite3 $db 'pragma integrity_check; select sum(x) from t' | xargs)" 'ok 5050'; done
    cmp log <(seq 30); cmp sparse <(noise 30000); equal "$(cat target)" new

    fails supported fallocate --keep-size -l 1M sparse
    fails supported fallocate --punch-hole -o 5000 -l 20000 sparse
    fails 'not supported' setfattr -n user.note -v x sparse
    equal "$(getfattr --dump sparse)" ''
    cmp sparse <(noise 30000)
    mkdir busy; echo 1 > busy/file; sync busy/file; echo 2 >> busy/file
    rm -r busy ./*.db log moved sparse target
    equal "$(ls -A)" ''
"#;

#[test]
fn ramfs_serves_ordinary_work() {
    on_disk(RAMFS, WORK);
}

#[test]
fn exfat_serves_ordinary_work() {
    let lacks = "touch file
        fails 'not permitted' ln file link
        fails 'not supported' ln -s file link
        fails 'not supported' mkfifo fifo
        fails 'not permitted' chown 1001 file
        equal \"$(ls)\" file";
    on_disk(EXFAT, &format!("{WORK}{lacks}"));
}

#[test]
fn a_volume_file_in_capitals_is_no_copy_of_itself() {
    on_disk(
        EXFAT,
        "mv ../disk/store/{plyfs.toml,moving}; mv ../disk/store/{moving,PLYFS.TOML}
        equal \"$(plyfs status . | grep conflict)\" ''
        plyfs passwd ../disk/store --passphrase-file ../passphrase --new-passphrase-file ../passphrase --kdf cheap
        remount",
    );
}

#[test]
fn inode_numbers_that_change_do_no_harm() {
    on_disk(
        EXFAT,
        r#"numbers() { find ../disk/store -type f -exec stat -c %i {} +; }
        # A remount drops this file system's unused inodes, and the driver numbers them anew.
        renumbered() {
            local before; before=$(numbers)
            mount --internal-only --options-mode ignore -o remount "$SANDBOX/disk" && test "$(numbers)" != "$before"
        }
        renumber() { soon renumbered; }
        mkdir -p a/b
        for file in 1 2 3 4 5 6 a/b/deep open; do echo "$file" > $file; done
        exec 3>> open
        renumber; equal "$(cat 1 a/b/deep | xargs)" '1 a/b/deep'
        renumber; echo more >> 2; echo more >&3
        renumber; mv 3 4; mv a c
        renumber; truncate -s 1 5; touch 1; stat 6 > /dev/null
        renumber; rm 6; echo again >> open; echo last >&3; exec 3>&-
        remount
        equal "$(ls | xargs): $(cat 1 2 4 open c/b/deep 5 | xargs)" \
            '1 2 4 5 c open: 1 2 more 3 open more again last a/b/deep 5'"#,
    );
}

#[test]
fn a_read_only_store_is_mounted_read_only() {
    on_disk(
        "mount -t tmpfs tmpfs disk",
        r#"noise 9000 > file
        cd ..
        plyfs unmount poor
        rm disk/store/.plyfs/spare.toml
        mount -o remount,ro disk
        attach disk/store poor 2> said
        grep -q 'so the mount is read-only' said
        plyfs status poor | grep 'mounted read-only'
        cmp poor/file <(noise 9000)
        fails 'Read-only file system' touch poor/new
        fails 'Read-only file system' rm poor/file
        fails 'Read-only file system' plyfs init disk/other --kdf cheap --passphrase-file passphrase
        fails 'Read-only file system' \
            plyfs passwd disk/store --passphrase-file passphrase --new-passphrase-file passphrase --kdf cheap
        plyfs unmount poor"#,
    );
}

#[test]
fn a_store_of_short_names_takes_every_name_and_merges_with_another() {
    on_disk(
        ENCFS,
        r#"name() { printf "%0$1d" 0; }
        mkdir all; for len in {1..255}; do echo "$len" > "all/$(name "$len")"; done
        for len in 64 65 96 97; do
            n=$(name $len)
            mkdir "$n"; ln -s target "$n/$n"; mv "$n/$n" "$n/link"; ln "all/$n" "$n/$n"; mv "$n/link" "$n/$n"
            fails 'File exists' mkdir "$n"
            equal "$(ls "$n") $(readlink "$n/$n")" "$n target"
            rm -r "$n"
        done
        remount
        equal "$(cat all/* | sort -n)" "$(seq 255)"

        # On an ordinary disk the same names are found, and not made again.
        cd ..; plyfs unmount poor
        attach disk/store poor; mkdir poor/both; plyfs unmount poor
        cp -r disk/store ordinary
        attach disk/store poor; echo short > "poor/both/$(name 80)"; plyfs unmount poor
        attach ordinary poor
        for len in {60..100}; do echo more >> "poor/all/$(name "$len")"; done
        echo new > poor/new; mv poor/new "poor/all/$(name 70)"
        equal "$(ls poor/all | wc -l) $(cat poor/all/* | grep -c more)" '255 40'
        echo ordinary > "poor/both/$(name 80)"
        plyfs unmount poor
        plyfs check ordinary --passphrase-file passphrase | grep ' 0 notices'

        # Only a name that both have made is a conflict.
        cp -rn disk/store/. ordinary
        attach ordinary poor; cd poor/both
        equal "$(cat "$(name 80)" ./*conflict* | xargs)" 'ordinary short'
        rm ./*; equal "$(ls)" ''"#,
    );
}

#[test]
fn a_store_of_whole_files_serves_ordinary_work() {
    on_disk(
        RCLONE,
        r#"grep -q 'takes only whole files.*packed:/' ../init-said
        long=$(printf 'l%.0s' {1..200})
        work() {
            mkdir -p a/b
            for size in 0 1 4016 4017 3000000; do noise $size > a/b/$size; done
            echo long > "$long"
            for line in {1..5}; do echo $line >> log; done
            printf patch | dd of=a/b/3000000 bs=1 seek=70000 conv=notrunc status=none
            noise 50000 > cut; truncate -s 1M cut; truncate -s 30000 cut
            echo old > target; echo new > next; mv next target
            sqlite3 db 'create table t(x); insert into t select value from generate_series(1, 5000)'
            # A file that is open while it and its folder move, and is read meanwhile.
            exec 3> a/open 4< a/open 5< a/b/1; echo 1 >&3; sync a/open; echo 2 >&3; mv a/open a/moved; mv a c
            echo below > c/b/new; cat c/b/1 > c/b/copy
            echo 3 >&3; echo 4 >> c/moved; equal "$(xargs <&4)" '1 2 3 4'; exec 3>&- 4<&- 5<&-
            exec 3<> unlinked; rm unlinked; echo still >&3; exec 3>&-
            touch -d 2001-02-03 log; cp -p log dated
        }
        mkdir ../expected; (cd ../expected; work); work
        remount
        diff -r ../expected .
        equal "$(date -r dated +%F)" 2001-02-03
        rm -r ./*
        equal "$(find ../far -name '._*') $(ls ../far/store)" ' plyfs.toml'"#,
    );
}

#[test]
fn a_whole_file_that_the_store_refuses_fails_at_close_and_keeps_its_old_version() {
    on_disk(
        &format!("mount -t tmpfs -o size=2M tmpfs far; {RCLONE} --low-level-retries 1"),
        r#"noise 100K > file
        fails 'closing output' dd of=file oflag=append conv=notrunc bs=1M < <(noise 3M)
        cd ..; plyfs unmount poor 2> /dev/null || true
        attach disk/store poor
        cmp poor/file <(noise 100K)
        equal "$(find far -name '._*')" ''
        umount --lazy far"#,
    );
}

#[test]
fn no_note_outlasts_an_unmount_from_a_store_of_whole_files() {
    on_disk(
        RCLONE,
        r#"for size in 1 5000 9000 20000; do noise $size > $size; sync $size; done
        before=$(find ../far/store/.plyfs -type f | wc -l)
        remount
        equal "$(find ../far/store/.plyfs -type f | wc -l)" $((before - 1))
        for size in *; do cmp $size <(noise $size); done"#,
    );
}

#[test]
fn what_waits_for_a_store_of_whole_files_is_not_on_the_local_disk_in_the_clear() {
    on_disk(
        RCLONE,
        r#"cd ..; plyfs unmount poor; mkdir staging disk/bare
        echo 'disk = { kind = "folder", path = "." }' > stack
        plyfs init disk/bare --stack stack --kdf cheap --passphrase-file passphrase &> /dev/null
        PLYFS_STAGING_DIR=$PWD/staging attach disk/bare poor
        exec 3> poor/file; echo secret >&3
        copy=$(find /proc/[0-9]*/fd -lname "$PWD/staging/*" 2> /dev/null || true)
        test -s "$copy"; equal "$(grep -ac secret "$copy")" 0
        exec 3>&-
        equal "$(cat far/bare/file)" secret"#,
    );
}

#[test]
fn hard_links_work_where_each_has_its_own_inode_number() {
    on_disk(
        MERGERFS,
        r#"echo 1 > f; ln f g; echo 2 >> g; rm f; echo 3 >> g
        mkdir d; ln g d/h; mv g i; echo other > f; echo other > g
        equal "$(cat i d/h f g | xargs) $(stat -c %h i)" '1 2 3 1 2 3 other other 2'
        # A new mount does not know that the two are one file.
        remount
        ls -l i d/h > /dev/null
        for line in 4 5; do echo $line >> i; echo $line >> d/h; done
        exec 3>> i 4>> d/h
        for line in 6 7; do echo $line >&3; echo $line >&4; done
        mv d e; echo 8 >> e/h; echo 9 >&4
        exec 3>&- 4>&-
        remount
        for name in i e/h; do equal "$(xargs < $name)" '1 2 3 4 4 5 5 6 6 7 7 8 9'; done
        rm i; equal "$(wc -l < e/h)" 13
        # Files that only look alike stay apart.
        touch a b; ln a a2; ln b b2; remount
        exec 3>> a 4>> b; echo a >&3; echo b >&4; exec 3>&- 4>&-
        equal "$(cat a2 b2 | xargs)" 'a b'"#,
    );
}

#[test]
fn a_store_that_dies_is_picked_up_again_and_nothing_else_is() {
    on_disk(
        "serve bindfs -f far disk",
        r#"mkdir -p a/b; echo one > a/b/file; sync a/b/file
        exec 3>> open; echo early >&3; sync open
        cp -a ../far ../copy
        mkdir ../foreign; plyfs init ../foreign/store --kdf cheap --passphrase-file ../passphrase &> /dev/null
        state() { find ../copy ../foreign -printf '%p %s %C@\n' | sort; }
        before=$(state)
        refused() { ! { echo lost > lost || mkdir a/lost; } 2> /dev/null; }

        die; refused
        # An old copy in the bare mount point, and then another volume in the right place.
        cp -a ../copy/store ../disk; refused; diff -r ../copy ../disk; rm -r ../disk/store
        serve bindfs -f foreign disk 3>&-; refused; die
        equal "$(state)" "$before"

        serve bindfs -f far disk 3>&-
        echo two > a/b/new; sync a/b/new
        equal "$(cat a/b/file a/b/new | xargs)" 'one two'
        fails 'write error' bash -c 'echo late >&3'
        exec 3>&-
        soon bash -c 'echo again >> open'
        fails 'already mounted' attach ../disk/store ../plain
        is_well() { equal "$(plyfs status . 2>&1 | grep 'failed\|missing\|no longer\|lost')" ''; }; soon is_well
        cd ..; plyfs unmount poor 2> /dev/null || true
        attach disk/store poor
        equal "$(cat poor/open poor/a/b/new | xargs)" 'early again two'"#,
    );
}

#[test]
fn a_store_that_has_died_fails_the_unmount_only_if_something_was_not_synced() {
    on_disk(
        "serve bindfs -f far disk",
        r#"echo one > file; remount; cd ..
        die; fails 'not connected' mkdir poor/refused
        serve bindfs -f far disk
        mkdir poor/made; echo two >> poor/file
        plyfs unmount poor

        attach disk/store poor; mkdir poor/unsynced
        die; serve bindfs -f far disk
        fails 'may be' plyfs unmount poor"#,
    );
}

#[test]
fn deleting_works_on_a_full_btrfs() {
    Volume::new().outside(
        r#"truncate -s 120M image; mkfs.btrfs --quiet image; mkdir disk; mount -o loop image disk
        trap 'cd "$SANDBOX"; plyfs unmount --lazy poor 2> /dev/null || true; umount --lazy disk' EXIT
        make() { plyfs init "$@" --kdf cheap --passphrase-file passphrase &> /dev/null; }
        make disk/one; make disk/mirror --mirror "$PWD"/disk/m{1,2}; make disk/erasure --erasure "$PWD"/disk/e{1,2,3}
        make disk/older --mirror "$PWD"/disk/o{1,2}
        for state in disk/o?/.plyfs/plies/state-*; do cat "$state" > disk/copy; mv disk/copy "$state"; done
        volumes='one mirror erasure older' long=$(printf 'l%.0s' {1..200})
        for volume in $volumes; do
            attach "disk/$volume" poor; mkdir poor/d; noise 1M | tee poor/file > "poor/d/$long"; plyfs unmount poor
        done
        fill() { for _ in 1 2; do fails 'No space' dd if=/dev/zero of=disk/filler bs=4K oflag=append conv=notrunc; sync -f disk; done; }
        for volume in $volumes; do
            fill; attach "disk/$volume" poor
            rm -r poor/d; fill; rm poor/file; fill
            plyfs unmount poor
            plyfs check "disk/$volume" --passphrase-file passphrase | grep '^checked 0 entries.* 0 notices'
        done"#,
    );
}

#[test]
fn a_daemon_that_outlives_its_mount_does_not_speak_for_the_next() {
    on_disk(
        "serve bindfs -f far disk",
        r#"cd ..
        daemon() { plyfs status "$1" --json | grep -o '"pid": *[0-9]*' | grep -o '[0-9]*'; }
        old=$(daemon poor) device=$(stat -c %d poor)
        plyfs init next --kdf cheap --passphrase-file passphrase &> /dev/null
        kill -STOP "$server"
        trap 'kill -CONT "$server"; umount --lazy disk next-* 2> /dev/null || true' EXIT
        mkdir poor/stuck 2> /dev/null &
        stuck=$!
        soon grep -qs request_wait_answer /proc/"$old"/task/*/wchan
        umount -ci --force poor 2> /dev/null || { wait "$stuck" || true; umount -ci poor; }
        said=$(python3 -c 'if True:
            import socket, sys
            (line := socket.socket(socket.AF_UNIX)).connect("\0" + sys.argv[1])
            line.send(b"""{"request": "hello"}\n""")
            print(line.recv(100).decode())' "$(grep -om1 "plyfs/[^/]*/$old/.*" /proc/net/unix)")
        equal "$said" '{"reply":"ended"}'
        # The kernel hands out the lowest free number, which another test may take first.
        for try in 1 2 3 4; do
            cp -a next "copy-$try"; attach "copy-$try" "next-$try"
            [ "$(stat -c %d "next-$try")" != "$device" ] || break
        done
        [ "$(daemon "next-$try")" != "$old" ]
        kill "$old"; sleep 0.2
        for mount in next-*; do plyfs unmount "$mount"; done"#,
    );
}
