//! A store with no room: the call that loses bytes is the call that fails.

use crate::harness::{Setup, Volume};

/// The store is a tmpfs, of which `leave BYTES` takes all the rest.
fn on_a_small_disk(script: &str) {
    let volume = Volume::prepared(Setup::default(), "mkdir store; mount -t tmpfs -o size=8M small store", "");
    volume.inside(&format!(
        r#"trap 'umount --lazy "$STORE"' EXIT
        leave() {{ fallocate -l $(($(df -B1 --output=avail "$STORE" | tail -1) - $1)) "$STORE/.DS_Store"; }}
        {script}"#
    ));
}

#[test]
fn programs_that_delete_their_source_keep_it() {
    on_a_small_disk(
        r#"noise 1M > original; noise 1M > ../source; echo old > file; leave 200000
        fails 'No space left' mv ../source moved; rm -f moved
        fails 'No space left' gzip original
        fails 'No space left' bash -c 'echo "$(base64 original)" > draft && mv draft file'
        cmp ../source original; equal "$(cat file)" old"#,
    );
}

#[test]
fn a_file_holds_just_what_its_writes_have_reported() {
    on_a_small_disk(
        r#"leave 300000
        python3 - <<'PY'
import errno, os
for flags in os.O_WRONLY, os.O_WRONLY | os.O_APPEND, os.O_RDWR:
    for size in 1000, 70001, 1 << 20:
        file, taken = os.open("file", flags | os.O_CREAT | os.O_TRUNC), b""
        try:
            while True:
                data = os.urandom(size)
                taken += data[:os.write(file, data)]
        except OSError as error:
            assert error.errno == errno.ENOSPC, error
        os.close(file)
        assert open("file", "rb").read() == taken, (flags, size, len(taken), os.stat("file").st_size)
PY"#,
    );
}

#[test]
fn the_room_of_a_deleted_file_is_free_for_the_next_write() {
    on_a_small_disk(
        r#"noise 200K > old; touch new; leave 0
        python3 - <<'PY'
import os
data = os.urandom(150_000)
for _ in range(200):
    file = os.open("new", os.O_WRONLY)
    os.unlink("old")
    assert os.write(file, data) == len(data)
    os.close(file)
    os.rename("new", "old")
    open("new", "w").close()
    spare = os.statvfs(os.environ["STORE"]).f_bavail * 4096
    with open(os.environ["STORE"] + "/.DS_Store", "ab") as filler:
        filler.write(bytes(spare))
PY"#,
    );
}

/// Fills holes of `file` until the disk refuses, and compares what the kernel has cached with what was reported.
pub const FILL_HOLES: &str = r#"python3 - <<'PY'
import errno, os, random
random.seed(1)
file, model, refusals = os.open("file", os.O_RDWR), bytearray(2 << 20), 0
for _ in range(60):
    data = random.randbytes(random.choice([100, 4096, 70001]))
    at = random.randrange(len(model) - len(data))
    try:
        count = os.pwrite(file, data, at)
    except OSError as error:
        assert error.errno == errno.ENOSPC, error
        count, refusals = 0, refusals + 1
    model[at:at + count] = data[:count]
    assert os.pread(file, len(model), 0) == model, (at, len(data), count)
assert refusals > 0
PY
"#;

#[test]
fn so_does_one_whose_holes_are_filled_while_it_is_cached() {
    on_a_small_disk(&format!("truncate -s 2M file; leave 300000; {FILL_HOLES}"));
}

#[test]
fn a_mapping_reports_at_msync() {
    on_a_small_disk(
        r#"truncate -s 1M file; leave 100000
        fails 'No space left' python3 -c 'if True:
            import mmap, os
            mapping = mmap.mmap(os.open("file", os.O_RDWR), 0)
            mapping[:] = os.urandom(1 << 20)
            mapping.flush()'"#,
    );
}

/// As NFS does, this store takes every write. Once `full` exists it drops them, and says so at `close`.
const LATE_STORE: &str = r#"
import errno, os
from fusepy import FUSE, FuseOSError, Operations
top = os.getcwd()
class Store(Operations):
    dropped = set()
    def __call__(self, call, path, *rest): return super().__call__(call, f"{top}/disk{path or ''}", *rest)
    def getattr(self, path, file=None):
        status = os.lstat(path)
        return {key: getattr(status, key) for key in dir(status) if key.startswith("st_")}
    def readdir(self, path, file): return os.listdir(path)
    def create(self, path, mode): return os.open(path, os.O_RDWR | os.O_CREAT, mode)
    def read(self, path, size, offset, file): return os.pread(file, size, offset)
    def write(self, path, data, offset, file):
        if not os.path.exists(f"{top}/full") or ".plyfs" in path: return os.pwrite(file, data, offset)
        self.dropped.add(file)
        return len(data)
    def flush(self, path, file):
        if file in self.dropped:
            self.dropped.remove(file)
            raise FuseOSError(errno.EDQUOT)
    def release(self, path, file): os.close(file)
    def rename(self, path, to): os.rename(path, f"{top}/disk{to}")
    def truncate(self, path, size, file=None): os.truncate(path, size)
    open, mkdir, rmdir, unlink, chmod, chown, utimens = os.open, os.mkdir, os.rmdir, os.unlink, os.chmod, os.chown, os.utime
FUSE(Store(), "late", foreground=True, nothreads=True, use_ino=True, big_writes=True)
"#;

#[test]
fn what_a_store_reports_at_close_fails_our_close() {
    let volume = Volume::new();
    std::fs::write(volume.beside("late.py"), LATE_STORE).unwrap();
    volume.outside(
        r#"mkdir disk late; setpriv --pdeathsig KILL /usr/bin/python3 late.py > late.log 2>&1 &
        trap 'plyfs unmount --lazy live 2> /dev/null || true; umount --lazy late' EXIT
        soon mountpoint -q late; noise 50000 > source
        for stack in '' '--mirror late/a late/b'; do
            name=late/volume${#stack}
            plyfs init $name $stack --kdf cheap --passphrase-file passphrase > /dev/null
            attach $name live; cp source live/fits
            touch full; fails 'quota exceeded' mv source live; rm full
            cmp source live/fits
            plyfs unmount live
        done
        # An objects ply stores nothing at `close`. What it has accepted waits until the stores take it.
        plyfs init late/coded --erasure late/{c,d,e} --kdf cheap --passphrase-file passphrase > /dev/null
        attach late/coded live; touch full; cp source live
        fails 'No space' sync live/source; fails 'stays mounted' plyfs unmount live
        rm full; plyfs unmount live
        plyfs cat late/coded source --passphrase-file passphrase | cmp - source"#,
    );
}
