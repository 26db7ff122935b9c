//! A daemon with no more rights than its user, which must still do all that the user may.

use crate::harness::Volume;

#[test]
fn it_mounts_without_root() {
    let mut volume = Volume::unprivileged();
    volume.like_a_plain_folder(
        "mkdir folder; noise 100K > folder/file; ln folder/file link; ln -s link symlink",
    );
    volume.outside(
        r#"equal "$(findmnt -no FSTYPE "$MOUNT")" fuse.plyfs
        equal "$(find "$STORE" -printf '%u\n' | uniq)" nobody"#,
    );
}

#[test]
fn a_write_only_file_can_be_changed() {
    let mut volume = Volume::unprivileged();
    volume.inside("noise 10000 > file; noise 4016 > full-block; chmod 200 file full-block");
    volume.remount();
    volume.inside(
        r#"equal "$(stat -c %s full-block)" 4016
        fails 'Permission denied' cat file
        echo appended >> file
        printf middle | dd of=file bs=1 seek=5000 conv=notrunc status=none
        setfattr -n user.note -v kept file
        truncate -s 10006 file"#,
    );
    volume.remount();
    volume.inside(
        r#"equal "$(stat -c %a file full-block | uniq)" 200
        chmod 600 file
        cmp file <(noise 5000; printf middle; noise 10000 | tail -c 4994; printf append)"#,
    );
}

#[test]
fn a_file_created_read_only_can_be_written() {
    let mut volume = Volume::unprivileged();
    volume.inside(
        r#"(umask 222; noise 10000 > read-only)
        (umask 777; noise 10000 > no-access)
        exec 3> changed
        chmod 0 changed
        noise 10000 >&3
        cp read-only copy
        fails 'Permission denied' tee -a read-only"#,
    );
    volume.remount();
    volume.inside(
        r#"equal "$(stat -c %a read-only copy no-access changed | xargs)" '444 444 0 0'
        chmod 400 ./*
        for file in *; do cmp "$file" <(noise 10000); done"#,
    );
}

#[test]
fn a_directory_that_cannot_be_listed_can_be_used() {
    let mut volume = Volume::unprivileged();
    volume.inside("mkdir -p drop/inner; echo old > drop/old; chmod 300 drop; mv drop box");
    volume.remount();
    volume.inside(
        r#"fails 'Permission denied' ls box
        equal "$(cat box/old)" old
        echo new > "box/$(printf %0255d 0)"
        mv box/old box/inner/moved
        chmod 100 box"#,
    );
    volume.remount();
    volume.inside(
        r#"equal "$(cat box/inner/moved box/"$(printf %0255d 0)")" $'old\nnew'
        equal "$(stat -c %a box)" 100"#,
    );
}

#[test]
fn directories_of_any_mode_can_be_made_renamed_and_removed() {
    let mut volume = Volume::unprivileged();
    volume.inside(
        "for mode in 000 100 200 300 400 500; do mkdir -m $mode $mode; done
        mkdir full
        touch full/file
        chmod 0 full",
    );
    volume.remount();
    volume.inside(
        r#"fails 'Directory not empty' rmdir full
        for mode in 000 100 200 300 400 500; do
            mv $mode moved
            equal "$(stat -c %03a moved)" $mode
            mkdir -m 0 replaced
            mv -T moved replaced
            rmdir replaced
        done
        equal "$(stat -c %a full)" 0"#,
    );
}

#[test]
fn a_file_stays_usable_when_its_directory_is_closed() {
    let mut volume = Volume::unprivileged();
    volume.inside("mkdir folder; exec 3> folder/file; chmod 0 folder; noise 10000 >&3; chmod 600 /dev/fd/3");
    volume.remount();
    volume.inside("chmod 700 folder; cmp folder/file <(noise 10000)");
}

/// The store clears these bits at any write by the daemon, also at one that the user never asked for.
#[test]
fn set_id_bits_outlast_closing() {
    Volume::unprivileged().like_a_plain_folder(
        r#"noise 10000 > after
        chmod 6755 after
        exec 3> before
        noise 10000 >&3
        chmod 6755 before
        exec 3>&-
        cp -p after copy
        cp -p after rewritten
        echo >> rewritten
        equal "$(stat -c %a after before copy rewritten | xargs)" '6755 6755 6755 755'"#,
    );
}

#[test]
fn a_mount_point_that_plyfs_made_takes_no_file_while_it_is_closed() {
    let mut volume = Volume::unprivileged();
    let is_closed = "fails 'Permission denied' touch mount/plaintext";
    volume.unmount();
    volume.outside("rmdir mount; attach store mount; echo kept > mount/note; plyfs unmount mount");
    volume.outside(is_closed);
    volume.mount();
    volume.inside("sync note");
    volume.kill();
    volume.outside(is_closed);
    volume.outside("fails 'wrong passphrase' plyfs mount store mount <<< wrong");
    volume.outside(is_closed);
    // As a kill at the very moment of mounting leaves it.
    volume.outside("chmod u+w mount");
    volume.mount();
    assert_eq!(volume.inside("cat note"), "kept\n");
    volume.unmount();
    volume.outside(is_closed);
}
