//! Programs that wait for a server, and get a signal or have to be frozen.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use plyfs_testkit::Webdav;
use plyfs_testkit::http::{Request, Server};
use rustix::mount::{MountFlags, mount};

use crate::harness::{Setup, Volume, isolate_this_thread};

/// While the file `hold` exists, the server answers only probes and listings. So there is no outage to end a wait,
/// and a program that is not let go waits for as long as the test does.
fn held_volume(server: &Webdav) -> (Server, Volume) {
    let (upstream, hold) = (server.address(), Arc::new(OnceLock::<PathBuf>::new()));
    let held = hold.clone();
    let front = Server::start(move |request: Request| {
        let is_held = !["OPTIONS", "PROPFIND"].contains(&&*request.method);
        while is_held && held.get().is_some_and(|file| file.exists()) {
            thread::sleep(Duration::from_millis(20));
        }
        request.send(upstream).unwrap()
    });
    let environment = [Webdav::environment(), vec![("PLYFS_PATIENCE", "1h".into())]].concat();
    let volume = Volume::at(Setup::default(), &format!("webdav://{}/v", front.address()), environment);
    hold.get_or_init(|| volume.beside("hold"));
    (front, volume)
}

/// `ends SIGNAL COMMAND...`: the command is still waiting after a moment, and ends on the signal.
const ENDS: &str = r#"
    trap 'rm -f hold' EXIT
    has_ended() { ! kill -0 "$1" 2> /dev/null; }
    ends() {
        env --default-signal "${@:2}" > /dev/null 2>&1 &
        sleep 0.5; kill -"$1" $!; soon has_ended $!
        if wait $!; then echo "it did not wait: $*" >&2; return 1; fi
    }
"#;

#[test]
fn a_wait_ends_on_a_kill_or_ctrl_c_and_on_no_other_signal() {
    isolate_this_thread();
    let server = Webdav::start();
    let (_front, mut volume) = held_volume(&server);
    volume.inside("noise 1000000 > cold");
    volume.unmount();
    volume.outside(r#"rm -rf "${XDG_CACHE_HOME:-$HOME/.cache}/plyfs""#);
    volume.mount();
    volume.outside(&format!(
        r#"{ENDS}
        touch hold
        for signal in KILL INT; do
            ends $signal dd if=mount/cold bs=64K iflag=direct
            ends $signal cat mount/cold
            ends $signal dd if=/dev/zero of=mount/$signal count=1 conv=fsync
        done

        # The call is made as C makes it, since Python would make it again after EINTR.
        python3 -c 'if True:
            import ctypes, os, signal
            signal.signal(signal.SIGALRM, lambda *_: None)
            file = os.open("mount/timer", os.O_WRONLY | os.O_CREAT)
            os.write(file, b"kept")
            signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
            result = ctypes.CDLL(None).fsync(file)
            signal.setitimer(signal.ITIMER_REAL, 0)
            assert result == 0 and not os.path.exists("hold")' &
        sleep 1.5; rm hold; wait $!"#
    ));
    volume.remount();
    volume.inside("cmp cold <(noise 1000000); equal $(cat timer) kept; cmp KILL INT; test -s INT");
}

#[test]
fn a_write_whose_program_was_killed_does_not_land_on_a_later_one() {
    isolate_this_thread();
    let server = Webdav::start();
    let (_front, mut volume) = held_volume(&server);
    volume.outside(&format!(
        r#"{ENDS}
        touch hold
        dd if=/dev/urandom of=mount/file bs=1M count=500 2> /dev/null &
        is_stuck() {{ local size; size=$(stat -c %s mount/file); sleep 1; ((size > 0 && size == $(stat -c %s mount/file))); }}
        soon is_stuck; kill -KILL $!; soon has_ended $!
        (echo last > mount/file) &
        sleep 0.5; rm hold; wait $!; sync mount/file"#
    ));
    volume.remount();
    volume.inside("cmp file <(echo last)");
}

#[test]
fn no_call_waits_while_the_machine_goes_to_sleep() {
    isolate_this_thread();
    // The sign must not reach the machine's own mounts.
    mount("run", "/run", "tmpfs", MountFlags::empty(), c"mode=755").unwrap();
    let server = Webdav::start();
    let (_front, mut volume) = held_volume(&server);
    volume.outside(&format!(
        r#"{ENDS}
        touch hold
        noise 100000 > mount/file; sync mount/file &
        sleep 0.5; fails '' has_ended $!
        mkdir /run/plyfs-sleep; soon has_ended $!; wait $!
        echo more > mount/more; timeout 10 sync mount/more
        rmdir /run/plyfs-sleep"#
    ));
    volume.remount();
    volume.inside("cmp file <(noise 100000); test -s more");
}
