//! The PAM module, through pamtester and pam_unix. `login.sh` sets the stage.

mod distributions;

use crate::scene::Scene;

fn with_pam(script: &str) {
    let scene = Scene::empty();
    let module = std::env::current_exe().unwrap().with_file_name("libpam_plyfs.so");
    let preludes =
        [include_str!("../mount/harness/prelude.sh"), include_str!("prelude.sh"), include_str!("login.sh")];
    scene.write("script", [&preludes.concat(), script].concat());
    scene
        .shell(&format!("MODULE='{}' unshare --mount --propagation private bash script", module.display()))
        .ok();
}

/// Needs `$files`, where the volume's files appear.
const SESSIONS: &str = r#"
    is_open() { equal "$(as 54321 cat $files/note)" canary; }
    is_closed() { fails 'No such file' as 54321 cat $files/note; }
    log_in pw; first=$session; as 54321 sh -c "echo canary > $files/note"
    log_in pw; log_out $first; is_open; log_out $session; is_closed

    log_in pw; first=$session; log_in pw; kill -9 $first; wait $first || true
    is_open; log_out $session; is_closed; equal "$(ls /run/pam_plyfs/54321)" ''
    fails 'Authentication failure' pam authenticate open_session < new; is_closed

    # As the set-user-id `passwd` runs.
    cat pw new new | setpriv --ruid 54321 pamtester plyfs-test alice chauthtok
    log_in new; is_open; log_out $session; is_closed

    # Root does not know the old password, so the two part ways, and logging in still works.
    cat pw pw | says 'keeps its old passphrase' pam chauthtok
    says 'could not be opened' pam authenticate open_session < pw; is_closed
"#;

#[test]
fn sessions_mount_a_volume() {
    with_pam(&["alice init home/vault --kdf cheap; files=home/private", SESSIONS].concat());
}

#[test]
fn the_mount_point_refuses_writes_while_the_volume_is_closed() {
    with_pam(
        r#"
        save() { as 54321 sh -c 'echo secret > home/private/note'; }
        alice init home/vault --kdf cheap
        for _ in first again; do log_in pw; save; log_out $session; fails 'Permission denied' save; done

        # A login that cannot open the volume, and a daemon that is killed, leave it closed.
        cat new new | pam chauthtok; says 'could not be opened' pam authenticate open_session close_session < new
        fails 'Permission denied' save
        cat pw pw | pam chauthtok; log_in pw
        kill -9 "$(as 54321 ./plyfs status home/private --json | sed -n 's/.*"pid": \([0-9]*\).*/\1/p')"
        soon fails 'not connected' as 54321 stat --file-system home/private
        log_out $session; fails 'Permission denied' save; equal "$(ls -A home/private)" ''
        "#,
    );
}

#[test]
fn sessions_unlock_a_kernel_volume() {
    let setup = "alice init home/alice --engine kernel --kdf cheap; files=home/alice; service 'volume=~/%u'";
    with_pam(&[setup, SESSIONS].concat());
}

#[test]
fn no_failure_blocks_a_login() {
    with_pam(
        r#"
        pam authenticate open_session close_session < pw 2> said; status 1 grep plyfs: said
        printf '#!/bin/sh\necho $$ > %s/home/pid; exec sleep 600\n' "$PWD" > hangs; chmod 755 hangs
        for arguments in program=/missing program=relative program=/bin/false "program=$PWD/hangs timeout=1" odd; do
          service $arguments
          says 'could not be opened' env --ignore-signal=CHLD pamtester plyfs-test alice \
            authenticate open_session close_session < pw
        done
        test ! -e "/proc/$(cat home/pid)"
        # By itself it lets nobody in.
        echo "auth sufficient $PWD/pam_plyfs.so" > /etc/pam.d/plyfs-test; fails pamtester: pam authenticate < pw
        "#,
    );
}

#[test]
fn the_program_gets_the_users_rights_the_password_and_nothing_else() {
    with_pam(
        r#"
        printf '#!/bin/sh\ncd; cat > input; ls -l /proc/self/fd > open; cat /proc/self/status > status; env > env\n' > spy
        chmod 755 spy; service "program=$PWD/spy"
        LEAK=1 env --ignore-signal=CHLD,TERM --block-signal=HUP pamtester plyfs-test alice \
          authenticate open_session < pw 9< image 2> said
        status 1 grep plyfs: said; cmp pw home/input; status 1 grep LEAK home/env; status 1 grep image home/open
        equal "$(grep -E '^(Uid|Gid|Groups):' home/status | xargs)" \
          'Uid: 54321 54321 54321 54321 Gid: 54321 54321 54321 54321 Groups: 54321 54322'
        equal "$(grep -cE '^Sig(Blk|Ign):.*0000000$' home/status)" 2
        "#,
    );
}

/// As `sudo` does it, which pamtester cannot.
#[test]
fn a_session_for_another_user_does_not_get_the_password() {
    with_pam(
        r#"
        echo bob:x:54323:54321::/:/bin/sh >> /etc/passwd; mkdir -m 777 got
        printf '#!/bin/sh\ncat >> %s/got/$(id -u)\n' "$PWD" > spy; chmod 755 spy; service "program=$PWD/spy"
        for user in alice bob; do /usr/bin/python3 -c '
import sys
from ctypes import *
pam, handle, PAM_USER = CDLL("libpam.so.0"), c_void_p(), 2
talk = (c_void_p * 2)(cast(CDLL("libpam_misc.so.0").misc_conv, c_void_p))
assert pam.pam_start(b"plyfs-test", b"alice", talk, byref(handle)) == pam.pam_authenticate(handle, 0) == 0
assert pam.pam_set_item(handle, PAM_USER, sys.argv[1].encode()) == pam.pam_open_session(handle, 0) == 0
        ' $user < pw; done
        equal "$(ls got)" 54321; cmp pw got/54321
        "#,
    );
}

/// A script stands in for `busctl`, and for the job that systemd runs some time after the call.
#[test]
fn under_systemd_the_daemon_is_born_in_a_scope_of_its_own() {
    with_pam(
        r#"
        alice init home/vault --kdf cheap; mkdir calls; cp /bin/false busctl; mount --bind busctl /usr/bin/busctl
        opens() { log_in pw; as 54321 test -w home/private/.; grep "$PWD/home/private" /proc/self/mounts; log_out $session; }
        cat > busctl << EOF
#!/bin/bash
cd $PWD/calls; echo "\$*" > arguments; cat > input; env > env; id -u > user; ls -l /proc/self/fd > open
process=\$(sed 's/.* PIDs au 1 \([0-9]*\) .*/\1/' arguments); grep -o 'plyfs-[0-9-]*.scope' arguments > unit
tr '\0' ' ' < /proc/\$process/cmdline > command
(sleep 0.5; grep -l "^PPid:.\$process\$" /proc/[0-9]*/status > children; mount --bind unit /proc/\$process/cgroup) &
EOF
        opens; equal "$(ls calls)" ''

        mkdir -p /run/systemd/system; opens
        grep 'StartTransientUnit .* plyfs-54321-.* Slice s user-54321.slice' calls/arguments
        grep 'plyfs pam open' calls/command; equal "$(cat calls/user)" 0
        test -e calls/children; equal "$(cat calls/{children,input})" ''
        status 1 grep -rf pw calls; status 1 grep pipe: calls/open

        # With no volume to mount there is no scope.
        rm calls/*; service volume=missing; pam authenticate open_session close_session < pw; equal "$(ls calls)" ''

        service timeout=9
        for trouble in 'exit 1' 'exit 0' 'exec sleep 600'; do printf '#!/bin/sh\n%s\n' "$trouble" > busctl; opens; done
        "#,
    );
}
