//! Names, links, renames, special files and extended attributes.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::{UnixListener, UnixStream};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use crate::harness::Volume;

#[test]
fn names_have_any_bytes_and_up_to_255_of_them() {
    let mut volume = Volume::new();
    let bytes = || (1..=255).filter(|&byte| byte != b'/');
    let every_byte = bytes().map(|byte| vec![b'-', byte]);
    let every_length = (1..=255).map(|len| bytes().rev().cycle().take(len).collect());
    let names: BTreeSet<_> = every_byte.chain(every_length).map(OsString::from_vec).collect();
    for name in &names {
        fs::write(volume.path(name), name.as_encoded_bytes()).unwrap();
    }
    volume.inside(r#"fails 'File name too long' touch "$(printf %0256d 0)""#);
    volume.remount();
    let listed = fs::read_dir(volume.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(listed.collect::<BTreeSet<_>>(), names);
    for name in &names {
        assert_eq!(fs::read(volume.path(name)).unwrap(), name.as_encoded_bytes());
        fs::remove_file(volume.path(name)).unwrap();
    }
    volume.unmount();
    assert_eq!(volume.outside("ls store"), "plyfs.toml\n");
}

#[test]
fn hard_links_are_one_file() {
    let mut volume = Volume::new();
    volume.like_a_plain_folder(
        r#"mkdir a b
        echo one > a/first
        ln a/first b/second
        ln a/first third
        echo two >> b/second
        chmod 600 third
        equal "$(stat -c '%h %a %s' a/first)" '3 600 8'
        rm -r a
        fails 'Operation not permitted' ln -d b c"#,
    );
    volume.inside(
        r#"test third -ef b/second
        cat third > /dev/null
        echo three > b/second
        equal "$(cat third)" three"#,
    );
}

#[test]
fn symlinks_keep_their_targets() {
    Volume::new().like_a_plain_folder(
        r#"mkdir folder
        echo found > folder/file
        ln -s folder/file relative
        ln -s $'/no\nsuch\xff//place/' dangling
        ln -s loop loop
        ln -s "$(printf './%.0s' {1..2042})folder/file" longest
        equal "$(stat -c %s longest)" 4095
        equal "$(cat relative longest)" $'found\nfound'
        fails 'Too many levels' cat loop
        ln -P longest folder/twin
        mv dangling folder"#,
    );
}

#[test]
fn fifos_devices_and_sockets_work() {
    let mut volume = Volume::shared();
    volume.inside("mkfifo fifo; mknod zero c 1 5; mknod disk b 4000 70000");
    volume.remount();
    volume.inside(
        r#"echo through > fifo &
        equal "$(cat fifo)" through
        cmp -n 100 zero /dev/zero
        equal "$(stat -c '%F %t %T' disk)" 'block special file fa0 11170'"#,
    );
    let listener = UnixListener::bind(volume.path("socket")).unwrap();
    UnixStream::connect(volume.path("socket")).unwrap().write_all(b"hello").unwrap();
    let mut heard = String::new();
    listener.accept().unwrap().0.read_to_string(&mut heard).unwrap();
    assert_eq!(heard, "hello");
}

#[test]
fn extended_attributes_stay_with_their_node() {
    Volume::new().like_a_plain_folder(
        r#"mkdir folder
        touch file
        setfattr -n user.empty file
        setfattr -n user.binary -v "0s$(noise 2000 | base64 -w0)" file
        setfattr -n "user.$(printf %0250d 0)" -v 'the longest name' folder
        setfattr -n trusted.note -v first folder
        setfattr -n trusted.note -v second folder
        setfattr -n user.removed -v soon file
        setfattr -x user.removed file
        fails 'No such attribute' getfattr -n user.removed file
        ln file folder/link
        mv folder moved
        echo rewritten > file"#,
    );
}

#[test]
fn renameat2_refuses_and_exchanges() {
    let mut volume = Volume::new();
    let long = "n".repeat(255);
    volume.inside(&format!("mkdir -p a/folder b; echo inner > a/folder/inner; echo file > b/{long}"));
    let rename =
        |from: &str, to: &str, flags| renameat_with(CWD, volume.path(from), CWD, volume.path(to), flags);
    let file = format!("b/{long}");
    assert_eq!(rename("a/folder/inner", &file, RenameFlags::NOREPLACE), Err(Errno::EXIST));
    assert_eq!(rename(&file, "absent", RenameFlags::EXCHANGE), Err(Errno::NOENT));
    rename("a/folder", &file, RenameFlags::EXCHANGE).unwrap();
    rename("a/folder", "free", RenameFlags::NOREPLACE).unwrap();
    for _ in ["as cached", "as stored"] {
        assert_eq!(volume.inside(&format!("ls a; cat free {file}/inner")), "file\ninner\n");
        volume.remount();
    }
}

#[test]
fn a_working_directory_follows_renames_and_survives_removal() {
    Volume::new().like_a_plain_folder(
        r#"top=$PWD
        mkdir -p a/b/c empty full/entry doomed
        cd a/b/c
        mv -T "$top/a/b" "$top/empty"
        echo here > file
        equal "$(cat "$top/empty/c/file")" here
        fails 'Directory not empty' mv -T "$top/empty" "$top/full"
        cd "$top/doomed"
        rmdir "$top/doomed"
        equal "$(ls -A)" ''
        fails 'No such file' touch file"#,
    );
}

#[test]
fn a_mount_can_be_the_upper_layer_of_overlayfs() {
    for volume in [Volume::new(), Volume::packed()] {
        volume.inside(
            r#"mkdir -p lower/folder upper work ../merged; echo old | tee lower/{moved,deleted,edited} > lower/folder/file
            overlay() { mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=work ../merged; }
            overlay; trap 'umount ../merged' EXIT
            (cd ../merged; mv moved renamed; rm -r deleted folder; mkdir folder; echo new >> edited)
            umount ../merged; overlay
            equal "$(cd ../merged; find . -mindepth 1 | sort | xargs; cat edited | xargs)" $'./edited ./folder ./renamed\nold new'
            equal "$(stat -c '%F %t:%T' upper/moved; ls -A upper | xargs)" $'character special file 0:0\ndeleted edited folder moved renamed'"#,
        );
    }
}
