//! The daemon's threads: whichever serves a request, every request is answered and every mount ends.

use crate::harness::Volume;

/// Each thread takes its part with its first request, so a mount may end when only some have one.
#[test]
fn a_mount_ends_after_any_number_of_requests() {
    Volume::new().outside(
        r#"plyfs init brief --kdf cheap --passphrase-file passphrase &> /dev/null; mkdir at
        for count in {0..8}; do
            attach brief at --threads 3 --foreground 2> /dev/null &
            soon grep -q "$SANDBOX/at " /proc/self/mounts
            for _ in $(seq "$count"); do stat -f at > /dev/null; done
            soon umount -ci at
            wait $!
        done"#,
    );
}

#[test]
fn one_thread_gives_up_its_priority_and_none_stays_on_one_core() {
    Volume::unprivileged().inside(
        r#"daemon=$(plyfs status . --json | grep -o '"pid": *[0-9]*' | tr -dc 0-9)
        for round in {1..40}; do stat -f . . . . . . . . . . > /dev/null; done
        cp -r /usr/include/linux tree; noise 8M > large; cmp large <(noise 8M); rm -r tree
        equal "$(cut -d' ' -f41 /proc/"$daemon"/task/*/stat | grep -v '^0$')" 5
        cores() { grep -h Cpus_allowed: "$@" | sort -u; }
        is_free() { equal "$(cores /proc/"$daemon"/task/*/status)" "$(cores /proc/self/status)"; }; soon is_free"#,
    );
}

/// The kernel does not say where a program runs while that program is in `execve`, where it asks the mount for things.
#[test]
fn programs_start_from_the_mount_with_files_to_close() {
    Volume::shared().inside(
        r#"cp /bin/true program; chmod 755 . program
        python3 - <<'END'
import mmap, os
for round in range(300):
    if not (child := os.fork()):
        for _ in range(round % 20):
            os.statvfs(".")
        file = os.open("mapped", os.O_RDWR | os.O_CREAT)
        os.ftruncate(file, 4096)
        mapping = mmap.mmap(file, 4096)
        mapping[:2] = round.to_bytes(2)
        os.execv("program", ["program"])
    assert os.waitpid(child, 0)[1] == 0
assert open("mapped", "rb").read(2) == (299).to_bytes(2)
END"#,
    );
}
