//! A store that a sync client changes while it is mounted.

use crate::harness::Volume;

/// Makes `NAME.plain` and `NAME.stored` for versions of one file that another device might send: the same file
/// longer, shorter or edited, and new files of those sizes. `deliver HOW VERSION STORED` does what a client does.
const VERSIONS: &str = r#"
    versions=(longer shorter edited new-longer new-shorter new-edited)
    keep() { cp mount/draft "$1.plain"; sync mount/draft; cp -p "$(stored mount/draft)" "$1.stored"; }
    noise 20000 > mount/draft; keep base
    echo edit | dd of=mount/draft bs=1 seek=19990 conv=notrunc status=none; keep edited
    noise 9000 >> mount/draft; keep longer
    truncate -s 5000 mount/draft; keep shorter
    for version in longer shorter edited; do cp $version.plain mount/draft; keep new-$version; done
    rm mount/draft
    clock=0
    deliver() {
        touch -d "@$((++clock))" "$2.stored"
        if [ "$1" = rename ]; then cp -p "$2.stored" next; mv next "$3"; else cp -p "$2.stored" "$3"; fi
    }
    declare -A place
    cases=()
    for how in rename overwrite; do for version in "${versions[@]}"; do
        cases+=("$how.$version")
        touch "mount/$how.$version"
        place[$how.$version]=$(stored "mount/$how.$version")
        deliver overwrite base "${place[$how.$version]}"
        cmp "mount/$how.$version" base.plain
    done; done
    send() { deliver "${1%.*}" "${1#*.}" "${place[$1]}"; }
    has_size() { equal "$(stat -c %s "mount/$1")" "$(stat -c %s "${1#*.}.plain")"; }
"#;

/// Runs a script that ends with `appended` added to every case, and checks that after a remount.
fn ends_with_an_append(script: &str) {
    let mut volume = Volume::new();
    volume.outside(&format!("{VERSIONS}{script}"));
    let check = r#"for file in mount/*; do cmp "$file" <(cat "${file#*.}.plain"; echo appended); done"#;
    volume.outside(check);
    volume.remount();
    volume.outside(check);
}

#[test]
fn a_changed_file_shows_soon() {
    ends_with_an_append(
        r#"for case in "${cases[@]}"; do send "$case"; done
        for case in "${cases[@]}"; do
            soon has_size "$case"
            cmp "mount/$case" "${case#*.}.plain"
            echo appended >> "mount/$case"
        done"#,
    );
}

#[test]
fn an_append_at_once_loses_nothing() {
    ends_with_an_append(
        r#"for case in "${cases[@]}"; do send "$case"; echo appended >> "mount/$case"; done"#,
    );
}

#[test]
fn nor_does_one_while_a_reader_has_the_file_open() {
    ends_with_an_append(
        r#"for case in "${cases[@]}"; do
            exec 3< "mount/$case"
            send "$case"
            echo appended >> "mount/$case"
            cat <&3 > /dev/null
        done"#,
    );
}

#[test]
fn a_change_shows_while_a_reader_has_the_file_open() {
    ends_with_an_append(
        r#"for case in "${cases[@]}"; do exec {reader}< "mount/$case"; send "$case"; done
        for case in "${cases[@]}"; do soon has_size "$case"; echo appended >> "mount/$case"; done"#,
    );
}

#[test]
fn a_file_that_is_still_in_flight_may_be_changed() {
    let grow = r#"for case in "${cases[@]}"; do
        echo local >> "mount/$case"
        soon eval 'plyfs status mount --json | grep "\"open_handles\": 0" > /dev/null'
        send "$case""#;
    ends_with_an_append(&format!(r#"{grow}; echo appended >> "mount/$case"; done"#));
    ends_with_an_append(&format!(
        r#"{grow}; done; sleep 1.5; for case in "${{cases[@]}}"; do echo appended >> "mount/$case"; done"#
    ));
}

#[test]
fn a_reader_that_keeps_a_file_open_sees_an_append_and_an_edit() {
    Volume::new().outside(&format!(
        r#"{VERSIONS}
        reads() {{ python3 -c 'import os; os.write(1, os.pread(3, 1 << 20, 0))' | cmp - "$1.plain"; }}
        for version in edited longer; do
            exec 3< mount/overwrite.$version; reads base
            send overwrite.$version; soon reads $version
        done"#
    ));
}

#[test]
fn an_edit_that_keeps_the_size_and_the_mtime_shows_at_the_next_open() {
    Volume::new().outside(&format!(
        r#"{VERSIONS}
        touch -r "${{place[overwrite.edited]}}" edited.stored
        cp -p edited.stored "${{place[overwrite.edited]}}"
        cmp mount/overwrite.edited edited.plain"#
    ));
}

#[test]
fn entries_that_come_and_go_show_soon() {
    Volume::new().outside(
        r#"long=$(printf 'l%.0s' {1..200})
        mkdir -p mount/{here,elsewhere/folder,swapped}
        echo old | tee mount/here/{doc,deleted} > mount/swapped/old
        echo new | tee mount/elsewhere/{new,folder/new} > "mount/elsewhere/$long"
        here=$(stored mount/here) swapped=$(stored mount/swapped) doc=$(stored mount/here/doc)
        test ! -e mount/here/new
        rm -r "$(stored mount/here/deleted)" "$swapped"
        cp -r "$(stored mount/elsewhere)"/* "$here"
        cp -r "$(stored mount/elsewhere/folder)" "$swapped"
        cp "$doc" "$doc.conflict1"
        # By name, since a listing would bring the news by itself.
        for file in here/new here/folder/new "here/$long" swapped/new; do soon grep -qx new "mount/$file"; done
        soon test ! -e mount/here/deleted
        equal "$(cat mount/here/doc* | xargs) $(ls mount/swapped)" 'old old new'"#,
    );
}

#[test]
fn deleting_a_changed_file_frees_its_room() {
    Volume::new().outside(
        r#"mkdir disk; mount -t tmpfs -o size=6M small disk
        trap 'plyfs unmount --lazy small; umount --lazy disk' EXIT
        plyfs init disk/store --kdf cheap --passphrase-file passphrase > /dev/null
        attach disk/store small
        touched() { noise 4M > small/big; sync small/big; sleep 0.1; touch -d @1 "$(STORE=disk stored small/big)"; }
        overfull() { fails 'No space left' dd if=<(noise 8M) of=small/big bs=1M conv=fsync; sleep 0.1; }
        removed() { rm small/big; }
        replaced() { touch small/next; mv small/next small/big; }
        has_room() { test "$(df --output=used disk | tail -1)" -lt 1000; }
        for change in overfull touched; do for end in removed replaced; do
            $change; head -c 1 small/big > /dev/null; $end
            soon has_room
        done; done"#,
    );
}

#[test]
fn a_file_that_shrinks_beneath_its_reader_never_reads_as_zeros() {
    let mut volume = Volume::new();
    volume
        .inside("for size in 0 9000; do yes | head -c 1M > long-$size || :; noise $size > short-$size; done");
    volume.remount();
    volume.inside(
        r#"for size in 0 9000; do
            exec 3< long-$size
            cat "$(stored short-$size)" > "$(stored long-$size)"
            cmp long-$size short-$size
            dd bs=4k skip=100 status=none <&3 > "$SANDBOX/read" || :
            test ! -s "$SANDBOX/read"
        done"#,
    );
}

#[test]
fn a_busy_writer_does_not_undo_a_change_in_place_to_a_block_that_it_leaves_alone() {
    Volume::new().inside(
        r#"noise 20000 > log; cp "$(stored log)" ../before
        printf changed | dd of=log conv=notrunc status=none; cp "$(stored log)" ../after
        dd if=../before of="$(stored log)" conv=notrunc status=none
        python3 - "$(stored log)" <<'END'
import os, sys, time
log = os.open("log", os.O_WRONLY | os.O_APPEND)
for round in range(20):
    os.write(log, b"line\n")
    # This seals the file, which rewrites block 0.
    os.fchmod(log, 0o644)
    if round == 10:
        with open(sys.argv[1], "r+b") as stored:
            stored.write(open("../after", "rb").read(4096))
    time.sleep(0.02)
END
        equal "$(head -c 7 log)" changed"#,
    );
}
