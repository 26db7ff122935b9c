//! File content: holes, mappings, locks, open flags, times and durability.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use plyfs_testkit::noise;
use rustix::fs::{
    AtFlags, CWD, FallocateFlags, FlockOperation, Mode, OFlags, SeekFrom, Timespec, Timestamps, fallocate,
    fcntl_lock, flock, ftruncate, futimens, linkat, seek,
};
use rustix::io::Errno;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

use crate::harness::Volume;

const MIB: u64 = 1 << 20;

#[test]
fn holes_take_no_room_and_can_be_found() {
    let mut volume = Volume::new();
    volume.inside("noise 100 | dd of=sparse bs=1G seek=6 status=none; truncate -s 8G sparse");
    for _ in ["as written", "as stored"] {
        let file = File::open(volume.path("sparse")).unwrap();
        let data = seek(&file, SeekFrom::Data(MIB)).unwrap();
        let hole = seek(&file, SeekFrom::Hole(data)).unwrap();
        assert!(data <= 6 << 30 && (6 << 30) + 100 <= hole && hole - data < MIB, "data in {data}..{hole}");
        assert_eq!(seek(&file, SeekFrom::Data(8 << 30)), Err(Errno::NXIO));
        assert!(file.metadata().unwrap().blocks() * 512 < MIB);
        drop(file);
        volume.remount();
    }
    volume.outside(r#"test "$(du -sk "$STORE" | cut -f1)" -lt 1024"#);
}

#[test]
fn fallocate_reserves_and_punches() {
    Volume::new().like_a_plain_folder(
        r#"fallocate -l 1M grown
        equal "$(stat -c %s grown)" 1048576
        test "$(stat -c %b grown)" -ge 2048
        echo kept > reserved
        fallocate --keep-size -l 1M reserved
        equal "$(stat -c %s reserved)" 5

        noise 4M > punched
        fallocate --punch-hole -o 5000 -l 3M punched
        sync punched
        test "$(stat -c %b punched)" -lt 2500
        noise 9000 > edges
        fallocate --punch-hole -o 0 -l 10 edges
        fallocate --punch-hole -o 8000 -l 5000 edges"#,
    );
}

#[test]
#[expect(unsafe_code)]
fn a_shared_mapping_agrees_with_reads_and_writes_and_outlives_its_descriptor() {
    const LEN: usize = 100_001;
    let mut volume = Volume::new();
    let mut expected = noise(1, LEN);
    let file = File::create_new(volume.path("mapped")).unwrap();
    file.set_len(LEN as u64).unwrap();
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel picks the address, so no memory is replaced.
    let map = unsafe { mmap(std::ptr::null_mut(), LEN, protection, MapFlags::SHARED, &file, 0) }.unwrap();
    // SAFETY: the mapping has `LEN` bytes, and each slice is gone before the file is changed in another way.
    let bytes = || unsafe { std::slice::from_raw_parts_mut(map.cast::<u8>(), LEN) };

    bytes().copy_from_slice(&expected);
    assert!(fs::read(volume.path("mapped")).unwrap() == expected);
    file.write_all_at(b"written", 4093).unwrap();
    assert_eq!(&bytes()[4093..4100], b"written");
    drop(file);
    bytes()[LEN - 4..].copy_from_slice(b"late");
    // SAFETY: nothing uses the mapping after this.
    unsafe { munmap(map, LEN) }.unwrap();

    volume.remount();
    expected[4093..4100].copy_from_slice(b"written");
    expected[LEN - 4..].copy_from_slice(b"late");
    assert!(fs::read(volume.path("mapped")).unwrap() == expected);
}

#[test]
fn locks_hold_against_other_processes_under_every_name() {
    let volume = Volume::new();
    volume.inside("sqlite3 first 'create table t (a)'; ln first second");
    let file = File::options().read(true).write(true).open(volume.path("first")).unwrap();
    flock(&file, FlockOperation::LockShared).unwrap();
    fcntl_lock(&file, FlockOperation::LockExclusive).unwrap();
    volume.inside(
        "flock --nonblock --shared second true
        fails 'failed to get lock' flock --verbose --nonblock second true
        fails 'database is locked' sqlite3 second 'insert into t values (1)'",
    );
    drop(file);
    volume.inside("flock --nonblock second true; sqlite3 second 'insert into t values (1)'");
}

#[test]
fn appends_from_many_writers_and_names_all_arrive_whole() {
    let mut volume = Volume::new();
    volume.inside("touch 0; ln 0 1; ln 0 2; ln 0 3");
    let line = |writer: usize, number: usize| format!("{writer} {number:03} {:90}", "");
    std::thread::scope(|scope| {
        for writer in 0..4 {
            let mut file = File::options().append(true).open(volume.path(writer.to_string())).unwrap();
            let mut append = move |number| file.write_all((line(writer, number) + "\n").as_bytes()).unwrap();
            scope.spawn(move || (0..500).for_each(&mut append));
        }
    });
    volume.remount();
    volume.inside("echo last >> 2");
    let text = fs::read_to_string(volume.path("0")).unwrap();
    let mut lines: Vec<_> = text.strip_suffix("last\n").unwrap().lines().collect();
    lines.sort_unstable();
    assert!(lines.into_iter().eq((0..2000).map(|index| line(index / 500, index % 500))));
}

#[test]
fn direct_and_synchronous_io_agree_with_the_cache() {
    Volume::new().like_a_plain_folder(
        "noise 2M | dd of=file bs=256K iflag=fullblock oflag=direct status=none
        cmp file <(noise 2M)
        noise 5000 | dd of=file bs=1000 seek=3 conv=notrunc status=none
        dd if=file bs=64K iflag=direct status=none | cksum
        noise 8K | dd of=file bs=4K seek=1 iflag=fullblock oflag=direct conv=notrunc status=none
        cksum file
        noise 5000 | dd of=odd bs=1000 oflag=sync status=none
        dd if=odd bs=4K iflag=direct status=none | cmp - <(noise 5000)",
    );
}

#[test]
fn a_nameless_file_is_unseen_until_it_is_linked() {
    let mut volume = Volume::new();
    let nameless = || {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let mut file = File::from(rustix::fs::open(volume.path(""), flags, Mode::from(0o640)).unwrap());
        file.write_all(b"a draft").unwrap();
        file
    };
    let (kept, abandoned) = (nameless(), nameless());
    assert_eq!(kept.metadata().unwrap().nlink(), 0);
    assert_eq!(volume.inside("ls -A"), "");
    let source = format!("/proc/thread-self/fd/{}", kept.as_raw_fd());
    linkat(CWD, source, CWD, volume.path("kept"), AtFlags::SYMLINK_FOLLOW).unwrap();
    drop((kept, abandoned));
    volume.remount();
    assert_eq!(volume.inside("ls -A; stat -c '%a %h' kept; cat kept"), "kept\n640 1\na draft");
}

#[test]
fn an_unlinked_or_replaced_file_stays_usable_while_open() {
    Volume::new().like_a_plain_folder(
        r#"mkdir folder
        noise 100K > folder/gone
        echo old > replaced
        exec 3>> folder/gone 4< replaced
        rm -r folder
        echo new > draft
        mv draft replaced
        equal "$(ls -A)" replaced

        echo more >&3
        chmod 600 /dev/fd/3
        setfattr -n user.note -v kept /dev/fd/3
        sync /dev/fd/3
        equal "$(stat -L -c '%h %a %s' /dev/fd/3)" '0 600 102405'
        cmp /dev/fd/3 <(noise 100K; echo more)
        equal "$(cat <&4)" old"#,
    );
}

#[test]
fn times_keep_their_nanoseconds() {
    let mut volume = Volume::new();
    volume.inside(
        r#"noise 10000 > file
        mkdir folder
        ln -s nowhere link
        touch -h -m -d @1234567890.123456789 file folder link
        cp -p file copy
        touch -h -a -d @5000000000.000000001 copy file folder link
        touch -d @-1.75 early
        exec 3> open
        echo unflushed >&3
        touch -d @7.000000007 open"#,
    );
    for _ in ["as cached", "as stored"] {
        assert_eq!(
            volume.inside("stat -c '%.9X %.9Y' copy file folder link early open | uniq"),
            "5000000000.000000001 1234567890.123456789\n-1.750000000 -1.750000000\n7.000000007 7.000000007\n"
        );
        volume.remount();
    }
    volume.inside("echo >> file; touch folder/new");
    volume.remount();
    volume.inside(r#"equal "$(find file folder copy -maxdepth 0 -mmin -10 | xargs)" 'file folder'"#);
}

#[test]
fn what_was_synced_survives_a_kill() {
    let mut volume = Volume::new();
    let data = noise(2, 50_000);
    fs::create_dir(volume.path("folder")).unwrap();
    let mut file = File::create(volume.path("folder/draft")).unwrap();
    file.write_all(&data).unwrap();
    file.sync_data().unwrap();
    fs::rename(volume.path("folder/draft"), volume.path("folder/saved")).unwrap();
    File::open(volume.path("folder")).unwrap().sync_all().unwrap();
    volume.kill();
    drop(file);
    volume.mount();
    assert!(fs::read(volume.path("folder/saved")).unwrap() == data);
}

#[test]
fn statfs_reports_the_disk_of_the_store() {
    let volume = Volume::new();
    let [mount, disk] =
        [volume.path(""), std::env::temp_dir()].map(|path| rustix::fs::statvfs(path).unwrap());
    let [size, disk_size] = [&mount, &disk].map(|space| space.f_blocks * space.f_frsize);
    assert!((disk_size / 10 * 9..=disk_size).contains(&size), "{size} bytes on a disk of {disk_size}");
    assert!(0 < mount.f_bavail && mount.f_bavail <= mount.f_bfree && mount.f_bfree <= mount.f_blocks);
    assert_eq!(mount.f_namemax, 255);
}

/// Programs that skip holes trust `st_blocks` and `SEEK_DATA`, and the store has yet to see these bytes.
#[test]
fn bytes_written_to_a_mapping_never_pass_for_holes() {
    let packed = Volume::packed();
    for volume in [Volume::new(), packed] {
        volume.inside(
            r#"python3 - <<'PY'
import mmap, os
file = os.open("mapped", os.O_RDWR | os.O_CREAT)
os.ftruncate(file, 8 << 20)
mapping = mmap.mmap(file, 0)
mapping[4 << 20] = 1
assert os.fstat(file).st_blocks > 0
assert os.lseek(file, 4 << 20, os.SEEK_DATA) == 4 << 20
assert 4 << 20 < os.lseek(file, 4 << 20, os.SEEK_HOLE) < 6 << 20
PY"#,
        );
    }
}

#[test]
fn a_direct_writer_and_a_cached_reader_agree() {
    Volume::new().like_a_plain_folder(
        r#"python3 - <<'PY'
import mmap, os
writer = os.open("file", os.O_WRONLY | os.O_CREAT, 0o644)
os.write(writer, bytes(9000))
reader = os.open("file", os.O_RDWR)
mapping = mmap.mmap(reader, 0)
for round in range(1, 200):
    mapping[4000] = round
    os.pwrite(writer, bytes([round]) * 2, 4095)
    assert mapping[4095:4097] == os.pread(reader, 2, 4095) == bytes([round]) * 2
    assert os.pread(reader, 1, 4000)[0] == round
PY"#,
    );
}

/// Runs `script` beside a volume in `disk/store`, on an ext4 `image` whose journal no timer commits.
fn beside_a_disk(script: &str) {
    Volume::new().outside(&format!(
        r#"mkdir disk after; truncate -s 8M image; mkfs.ext4 -q -J size=1 -b 1024 image
        mount -o loop,commit=600 image disk
        trap 'plyfs unmount --lazy live 2> /dev/null || true; umount --lazy disk' EXIT
        plyfs init disk/store --kdf cheap --passphrase-file passphrase > /dev/null
        {script}"#
    ));
}

#[test]
fn synchronous_writes_survive_a_power_cut() {
    beside_a_disk(
        r#"survives() {
            attach disk/store live -o "$2"; touch "live/$1"; sync live "live/$1"; sync -f disk
            echo "$1" | dd of="live/$1" oflag="$3" conv=notrunc status=none
            cp image cut; mount -o loop cut after
            kept=$(plyfs cat after/store "$1" --passphrase-file passphrase); umount after; rm cut
            plyfs unmount live
            equal "$kept" "$1"
        }
        survives one async sync; survives two async dsync; survives three sync append"#,
    );
}

#[test]
fn all_times_are_the_same_after_a_remount() {
    let mut volume = Volume::new();
    let show = "stat -c '%n %.9W %.9X %.9Y %.9Z' small large edited linked cut folder";
    let before = volume.inside(&format!(
        r#"echo a > small; noise 3M > large; mkdir folder; noise 9000 | tee edited linked > cut
        born=$(stat -c %.9W small); test "${{born%.*}}" -gt 0; sleep 0.02
        echo b >> small; echo c 1<> edited; ln linked folder/link; truncate -s 5000 cut
        equal "$(stat -c %.9W small)" "$born"
        {show}"#
    ));
    volume.remount();
    assert_eq!(volume.inside(show), before);
}

#[test]
fn the_farthest_times_and_offsets_leave_the_mount_working() {
    let volume = Volume::new();
    let file = File::create_new(volume.path("file")).unwrap();
    for (tv_sec, tv_nsec) in
        [(i64::MIN, 0), (i64::MIN + 1, 999_999_999), (i64::MAX - 1, 999_999_999), (i64::MAX, 0)]
    {
        let time = Timespec { tv_sec, tv_nsec };
        futimens(&file, &Timestamps { last_access: time, last_modification: time }).unwrap();
    }
    assert_eq!(ftruncate(&file, i64::MAX as u64), Err(Errno::FBIG));
    assert_eq!(fallocate(&file, FallocateFlags::empty(), i64::MAX as u64 - 1, 1), Err(Errno::FBIG));
    drop(file);
    assert_eq!(volume.inside("echo works >> file; cat file"), "works\n");
}

#[test]
fn with_dirsync_or_sync_every_change_of_entries_survives_a_power_cut() {
    beside_a_disk(
        r#"survives() {
            (cd live; "$@")
            cp image cut; mount -o loop cut after
            kept=$(plyfs ls after/store --passphrase-file passphrase | sort); umount after; rm cut
            equal "$kept" "$(ls live)"
        }
        for option in dirsync sync; do
            attach disk/store live -o $option; sync -f disk
            survives mkdir a; survives rmdir a; survives eval ': > b'; survives ln b c
            survives mv c d; survives rm b d
            plyfs unmount live
        done"#,
    );
}

/// Each change of the stored length costs the store a commit of its journal.
#[test]
fn small_synced_appends_keep_the_stored_length_and_survive_a_kill() {
    use std::io::Write;
    let mut volume = Volume::new();
    let mut log = std::fs::File::create(volume.path("log")).unwrap();
    for _ in 0..5 {
        log.write_all(b"line\n").and_then(|()| log.sync_data()).unwrap();
        assert_eq!(volume.inside(r#"stat -c %s "$(stored log)""#), "4096\n");
    }
    volume.kill_and(|| drop(log));
    volume.mount();
    assert_eq!(volume.inside("stat -c %s log; echo more >> log; uniq -c log | xargs"), "25\n5 line 1 more\n");
}

#[test]
fn a_capability_given_to_a_file_that_is_still_being_created_shows_until_the_next_write() {
    Volume::new().inside(
        r#"exec 3> program; echo code >&3
        fails 'No such attribute' getfattr -n security.capability program
        setfattr -n security.capability -v 0x0100000200200000000000000000000000000000 program
        getfattr -n security.capability program
        echo more >&3
        fails 'No such attribute' getfattr -n security.capability program"#,
    );
}
