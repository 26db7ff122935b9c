//! `chattr +i` and `+a`. The plain folder shows what ext4 does.

use crate::harness::Volume;

/// Tries each kind of change on a fresh tree in which one entry has one flag, and prints whether it was allowed.
const TRIALS: &str = r#"python3 - <<'PY'
import ctypes, fcntl, os, shutil, subprocess
def write(flags, then=lambda file: None):
    file = os.open("d/f", flags)
    try:
        then(file)
        os.write(file, b"new")
    finally:
        os.close(file)
def fallocate(mode):
    def call(file):
        if ctypes.CDLL(None).fallocate(file, mode, ctypes.c_int64(0), ctypes.c_int64(2)): raise PermissionError
    return call
APPEND = os.O_WRONLY | os.O_APPEND
changes = """open("d/f").read()
write(os.O_RDWR)
write(APPEND)
write(APPEND | os.O_TRUNC)
write(APPEND, lambda file: fcntl.fcntl(file, fcntl.F_SETFL, 0))
write(APPEND, fallocate(1))
write(APPEND, fallocate(3))
os.truncate("d/f", 1)
os.chmod(it, 0o700)
os.chown(it, 1, 1)
os.utime(it)
os.utime(it, (1, 1))
os.setxattr(it, "user.new", b"")
os.removexattr(it, "user.old")
os.link("d/f", "link")
os.link("other", "d/link")
os.unlink("d/f")
os.rmdir("d/sub")
os.rename("d/f", "moved")
os.rename("d", "moved")
os.rename("other", "d/f")
os.rename("other", "d/new")
os.mkdir("d/new")
os.symlink("f", "d/new")
open("d/new", "w").close()""".splitlines()
for it in "d/f", "d":
    for flag in "ia":
        for change in changes:
            os.makedirs("t/d/sub"); os.chdir("t")
            for name in "d/f", "other": open(name, "w").write("old")
            os.setxattr(it, "user.old", b"")
            subprocess.run(["chattr", "+" + flag, it], check=True)
            try: eval(change); outcome = "allowed"
            except PermissionError: outcome = "refused"
            subprocess.run(["chattr", "-R", "-f", "-ia", "."])
            os.chdir(".."); shutil.rmtree("t")
            print(it, flag, change, outcome)
PY"#;

#[test]
fn flags_refuse_what_they_do_on_a_disk() {
    Volume::new().like_a_plain_folder(TRIALS);
}

#[test]
fn flags_last_and_are_no_extended_attribute() {
    for mut volume in [Volume::new(), Volume::packed()] {
        volume.inside("echo old | tee fixed > log; chattr +i fixed; chattr +a log");
        volume.remount();
        volume.inside(
            r#"equal "$(lsattr fixed log | tr -d - | xargs)" 'i fixed a log'
            fails 'not permitted' rm fixed; fails 'not permitted' tee log; echo new >> log
            fails 'No such device' python3 -c 'import mmap, os; mmap.mmap(os.open("log", os.O_RDWR | os.O_APPEND), 0)'
            equal "$(getfattr -m - fixed log)" ''
            fails 'not supported' setfattr -x trusted.plyfs-flags fixed
            fails 'not supported' chattr +s fixed
            chattr -i fixed; exec 3>> fixed; chattr +i fixed
            fails 'not permitted' bash -c 'echo late >&3'
            chattr -ia fixed log; rm fixed log"#,
        );
    }
}

#[test]
fn only_root_changes_them() {
    Volume::shared().inside(
        r#"install -o 1001 /dev/null file
        fails 'not permitted' as 1001 chattr +i file
        chattr +a file
        fails 'not permitted' as 1001 chattr -a file"#,
    );
}
