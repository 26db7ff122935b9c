//! The commands and long flags that the pages name, against `--help`.

use std::collections::BTreeMap;
use std::process::Command;

use super::assert_no_faults;
use crate::scene::{Outcome, PLYFS};

/// Pages where a flag that stands alone is another program's.
const OF_OTHER_PROGRAMS: &[&str] = &["benchmark", "comparison", "reader", "testing"];

struct Help {
    flags: Vec<String>,
    commands: BTreeMap<String, Help>,
}

fn flags(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    words.filter(|word| word.starts_with("--") && word.len() > 2)
}

impl Help {
    fn of(command: &[&str]) -> Self {
        let text = Outcome::of(Command::new(PLYFS).args(command).arg("--help"), "").ok().out;
        let listed = text.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names = listed
            .take_while(|line| !line.is_empty())
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        let mut names: Vec<_> = names.filter(|name| !["", "help"].contains(name)).collect();
        if command.is_empty() {
            // It is hidden.
            names.push("pam");
        }
        Self {
            flags: flags(&text).map(Into::into).collect(),
            commands: names
                .iter()
                .map(|&name| (name.into(), Self::of(&[command, &[name]].concat())))
                .collect(),
        }
    }

    /// A text may name only the start of a flag, as `--new-` does.
    fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|known| known == flag || flag.ends_with('-') && known.starts_with(flag))
            || self.commands.values().any(|help| help.has(flag))
    }

    /// Whether it takes these arguments, of which the first may be a choice such as `add|remove`.
    fn takes(&self, arguments: &str) -> bool {
        let (first, rest) = arguments.split_once(' ').unwrap_or((arguments, ""));
        if self.commands.is_empty() || !first.starts_with(|c: char| c.is_ascii_lowercase()) {
            return flags(arguments).all(|flag| self.has(flag));
        }
        first.split('|').all(|name| self.commands.get(name).is_some_and(|help| help.takes(rest)))
    }

    fn is_wrong(&self, code: &str, owns_lone_flags: bool) -> bool {
        match code.split_once(' ').unwrap_or((code, "")) {
            // The formats have labels such as `plyfs pin 1`.
            ("plyfs", rest) => {
                !rest.split(' ').take(2).any(|word| ["1", "2"].contains(&word)) && !self.takes(rest)
            }
            (first, _) if self.commands.contains_key(first) => !self.takes(code),
            (first, _) => owns_lone_flags && first.starts_with("--") && !self.takes(code),
        }
    }
}

#[test]
fn every_command_and_flag_exists() {
    let help = Help::of(&[]);
    for code in ["plyfs none", "plyfs key add|none", "plyfs ls --cipher", "slot list --repair", "--none X"] {
        assert!(help.is_wrong(code, true), "{code}");
    }
    assert_no_faults(|page| {
        // These too, since not every block is run.
        let lines = page.shell_blocks().into_iter().flat_map(str::lines);
        let commands =
            lines.filter(|line| line.starts_with("plyfs ")).flat_map(|line| line.split(" #").next());
        let all = page.inline_code.iter().map(String::as_str).chain(commands);
        let wrong = all.filter(|code| help.is_wrong(code, !OF_OTHER_PROGRAMS.contains(&page.name())));
        wrong.map(|code| format!("the help does not know `{code}`")).collect()
    });
}
