//! The changes that docs/login.md gives for each distribution, made to that distribution's stacks.

use std::collections::BTreeMap;

use super::with_pam;

const PAGE: &str = include_str!("../../../../../docs/login.md");

/// The lines under each `--- FILE` or `--- FILE and FILE`, by the file's last name. A line has single spaces.
fn files(text: &str) -> Vec<(&str, Vec<String>)> {
    let mut files = Vec::new();
    for part in text.split("--- ").skip(1) {
        let (names, body) = part.split_once('\n').unwrap();
        let tidy = |line: &str| {
            line[..1].to_owned()
                + &line[1..].split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
        };
        for name in names.split(" and ") {
            files.push((name.rsplit('/').next().unwrap(), body.lines().map(tidy).collect()));
        }
    }
    files
}

/// A script that writes `stacks`, changed by the diff under the page's `heading`.
fn set_up(heading: &str, stacks: &str) -> String {
    let section = PAGE.split_once(&format!("\n### {heading}\n")).unwrap().1;
    let diff = section.split_once("```diff\n").unwrap().1.split_once("```").unwrap().0;
    let mut stacks = BTreeMap::from_iter(files(stacks));
    for (name, change) in files(diff) {
        let without =
            |sign| change.iter().filter(move |line| !line.starts_with(sign)).map(|line| line[1..].to_owned());
        let (old, lines): (Vec<_>, _) = (without('+').collect(), stacks.get_mut(name).unwrap());
        let at = lines.windows(old.len()).position(|run| run == old);
        let at = at.unwrap_or_else(|| panic!("{name} has no {old:?}"));
        lines.splice(at..at + old.len(), without('-'));
    }
    let write = |(name, lines): (&&str, &Vec<String>)| {
        let text = lines.join("\n").replace(r#"{if not "without-nullok":nullok}"#, "nullok");
        let text = text.replace("pam_plyfs.so", "$PWD/pam_plyfs.so program=$PWD/plyfs");
        format!("cat > /etc/pam.d/{name} << EOF\n{text}\nEOF\n")
    };
    stacks.iter().map(write).collect()
}

/// Needs `$logins`, the services that log in.
const LOGINS: &str = r#"
    alice init home/vault --kdf cheap
    is_open() { equal "$(as 54321 cat home/private/note)" canary; }
    is_closed() { fails 'No such file' as 54321 cat home/private/note; }
    # A login in the tests lasts as long as its last `account` step.
    use() { { cat "/etc/pam.d/$1"; echo "account required pam_exec.so $PWD/hold"; } > /etc/pam.d/plyfs-test; }
    # As the set-user-id `passwd` runs.
    as_alice() { setpriv --ruid 54321 pamtester plyfs-test alice "$@"; }
    echo 'third time lucky' > third; echo 'four-leaf clover' > fourth

    use login; log_in pw; as 54321 sh -c 'echo canary > home/private/note'; log_out $session; is_closed
    fails 'Authentication failure' pam authenticate open_session < new; is_closed

    echo bob:x:54323:54321::/:/bin/sh >> /etc/passwd; sed -n 's/^alice:/bob:/p' /etc/shadow > entry; cat entry >> /etc/shadow
    pamtester plyfs-test bob authenticate open_session close_session < pw 2> said; status 1 grep plyfs: said
    use passwd; cat pw new new | setpriv --ruid 54323 pamtester plyfs-test bob chauthtok 2> said; status 1 grep plyfs: said

    # A change that fails, early or only when it is stored, leaves the volume alone.
    cp home/vault/plyfs.toml before
    cat pw new third | status 1 as_alice chauthtok
    mount --bind /etc/shadow /etc/shadow; cat pw new new | status 1 as_alice chauthtok; umount /etc/shadow
    cmp before home/vault/plyfs.toml

    cat pw new new | as_alice chauthtok; old=new next=third
    for login in $logins; do
      use $login; log_in $old; is_open; log_out $session; is_closed
      # A password that has expired is changed within the login.
      cat $old $old $next $next | as_alice authenticate chauthtok open_session
      is_open; log_in $next; log_out $session; is_closed; old=$next next=fourth
    done
"#;

fn logs_in(heading: &str, stacks: &str, logins: &str) {
    with_pam(&format!("{}logins='{logins}'{LOGINS}", set_up(heading, stacks)));
}

#[test]
fn debian() {
    logs_in("Debian and Ubuntu", include_str!("debian.txt"), "login");
}

#[test]
fn arch() {
    logs_in("Arch", include_str!("arch.txt"), "login");
}

#[test]
fn fedora() {
    logs_in("Fedora", include_str!("fedora.txt"), "login sshd");
}
