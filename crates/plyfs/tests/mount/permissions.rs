//! Owners, modes and ACLs on a mount that root shares with other users.

use crate::harness::Volume;

#[test]
fn only_a_shared_mount_admits_other_users() {
    Volume::new().outside(r#"fails 'Permission denied' as 1001 ls "$MOUNT""#);
    Volume::shared().outside(r#"as 1001 ls "$MOUNT""#);
}

#[test]
fn users_own_what_they_make_and_modes_are_enforced() {
    Volume::shared().like_a_plain_folder(
        r#"mkdir -m 1777 open
        fails 'Permission denied' as 1001 touch intruder
        cd open
        as 1001 sh -ec 'umask 077; echo mine > file; mkdir folder; ln -s file link; mkfifo fifo'
        equal "$(stat -c %u:%g file folder link fifo | uniq)" 1001:1001
        fails 'Permission denied' as 1002 cat file
        fails 'Permission denied' as 1002 ls folder
        fails 'Operation not permitted' as 1002 rm -f file
        fails 'Operation not permitted' as 1002 chmod 666 file
        fails 'Operation not permitted' as 1001 chown 1002 file

        install -d -m 770 -g 2000 team
        setpriv --reuid=1002 --regid=1002 --groups=2000 sh -ec 'echo ours > team/file; chgrp 2000 team/file'
        chown -h 1003:1004 link"#,
    );
}

#[test]
fn the_umask_is_the_callers() {
    Volume::shared().like_a_plain_folder(
        r#"for mask in 000 022 027 077 777; do
            (umask $mask; touch file$mask; mkdir folder$mask; mkfifo fifo$mask)
        done
        equal "$(stat -c %a file000 folder027 fifo077 | xargs)" '666 750 600'"#,
    );
}

#[test]
fn a_set_group_id_directory_passes_on_its_group() {
    Volume::shared().like_a_plain_folder(
        r#"install -d -m 2777 -g 2000 team
        as 1001 sh -ec 'cd team; touch file; mkdir -p sub/sub; ln -s file link; mkfifo fifo'
        equal "$(stat -c %u:%g team/* | uniq)" 1001:2000
        equal "$(stat -c %a team/sub/sub)" 2755
        as 1001 chmod 2755 team/file
        equal "$(stat -c %a team/file)" 755"#,
    );
}

#[test]
fn set_id_bits_work_and_are_cleared_by_changes() {
    Volume::shared().like_a_plain_folder(
        r#"for file in written emptied cut allocated given by-root read; do
            echo content > $file
            chmod 6777 $file
        done
        as 1001 sh -ec 'echo >> written; : > emptied; truncate -s 3 cut; fallocate -l 9000 allocated; cat read'
        chown 1001 given
        echo >> by-root
        equal "$(stat -c %a written emptied cut allocated given | uniq)" 777
        equal "$(stat -c %a by-root read | uniq)" 6777"#,
    );
    Volume::shared().inside(r#"install -m 4755 -o 1002 /usr/bin/id id; equal "$(as 1001 ./id -u)" 1002"#);
}

#[test]
fn a_write_clears_file_capabilities() {
    Volume::shared().like_a_plain_folder(
        "echo program | tee kept > written
        setfattr -n security.capability -v 0x0100000200040000000000000000000000000000 kept written
        echo >> written
        fails 'No such attribute' getfattr -n security.capability written",
    );
}

#[test]
fn acls_grant_deny_and_follow_the_mode() {
    let mut volume = Volume::shared();
    volume.like_a_plain_folder(
        r#"echo text | tee granted denied masked > stripped
        chmod 600 granted masked stripped
        setfacl -m u:1001:rw granted masked stripped
        setfacl -m u:1001:- denied
        equal "$(stat -c %a granted)" 660
        chmod g-w masked
        setfacl -b stripped
        getfacl -n granted denied masked stripped"#,
    );
    volume.inside(
        "as 1001 tee -a granted
        as 1001 cat masked
        as 1002 cat denied
        fails 'Permission denied' as 1002 cat granted
        fails 'Permission denied' as 1001 cat denied
        fails 'Permission denied' as 1001 tee -a masked
        fails 'Permission denied' as 1001 cat stripped",
    );
}

#[test]
fn an_acl_set_from_outside_the_group_clears_set_group_id() {
    Volume::shared().like_a_plain_folder(
        r#"install -m 2755 -o 1001 -g 2000 /dev/null file
        as 1001 setfacl -m u:1002:r file
        equal "$(stat -c %a file)" 755"#,
    );
}

#[test]
fn a_default_acl_is_inherited_and_overrides_the_umask() {
    Volume::shared().like_a_plain_folder(
        r#"mkdir -m 777 team
        setfacl -d -m u::rwx,u:1002:rwx,g::rx,o::- team
        as 1001 sh -ec 'umask 077; cd team; mkdir sub; echo text > sub/file; mkfifo fifo; ln -s fifo link'
        equal "$(stat -c %a team/sub team/sub/file team/fifo | xargs)" '770 660 660'
        as 1002 tee -a team/sub/file
        fails 'Permission denied' as 1003 ls team/sub
        setfacl -k team
        as 1001 sh -ec 'umask 077; touch team/later'
        equal "$(stat -c %a team/later)" 600"#,
    );
}

/// Some stores refuse every change of owner, and so do all if the daemon is not root.
#[test]
fn a_file_that_cannot_be_given_to_its_maker_gets_no_set_id_bits() {
    let make = r#"install -d -m 777 open; cd open
        as 1001 perl -MFcntl -e 'umask 0; sysopen(F, $_, O_CREAT | O_WRONLY, oct) or die $! for 2777, 4777, 6777'"#;
    let mut volume = Volume::shared();
    volume.like_a_plain_folder(make);
    volume.unmount();
    volume.outside(&format!(
        r#"setpriv --bounding-set=-chown plyfs mount store mount --allow-other -o suid --passphrase-file passphrase
        trap 'cd "$SANDBOX"; plyfs unmount mount' EXIT
        cd mount; rm -r open
        {make}
        equal "$(stat -c '%u %a' ./* | uniq)" '0 777'"#
    ));
}

#[test]
fn acls_are_kept_on_a_mount_for_one_user() {
    for mut volume in [Volume::new(), Volume::unprivileged()] {
        volume.like_a_plain_folder(
            r#"mkdir -p ../source; echo text > ../source/file
            setfacl -m u:1001:rw ../source/file; setfacl -d -m u:1002:rwx,g::rwx ../source
            cp -a ../source copy; touch copy/new
            getfacl -n copy copy/file copy/new"#,
        );
    }
}
