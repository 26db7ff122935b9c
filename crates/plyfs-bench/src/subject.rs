//! A system as it is found on this machine, and the commands that drive it.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::process::output;
use crate::systems::System;

/// One of the plyfs binaries under test.
#[derive(Clone)]
pub struct Build {
    pub label: String,
    pub path: PathBuf,
}

impl Build {
    /// Reads `PATH` or `LABEL=PATH`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (label, path) =
            text.split_once('=').filter(|(label, _)| !label.contains('/')).unwrap_or(("", text));
        if !label.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter)) {
            return Err("a label has only letters, digits, `-`, `_` and `.`".into());
        }
        Ok(Self { label: label.into(), path: path.into() })
    }
}

pub struct Subject {
    pub system: &'static System,
    /// None for a system that is not plyfs.
    pub build: Option<Build>,
    pub rounds: usize,
    pub version: Option<String>,
}

impl Subject {
    pub fn locate(system: &'static System, build: Option<Build>, rounds: usize) -> Result<Self> {
        let mut subject = Self { system, build, rounds, version: None };
        if let Some(mut command) = subject.command(system.version, &[("{dir}", "/nonexistent".into())]) {
            let printed =
                command.output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
            // EncFS prints it to standard error.
            let printed = String::from_utf8_lossy(&[printed.stdout, printed.stderr].concat()).into_owned();
            let own = printed.lines().next().unwrap_or_default();
            let package = subject.build.is_none().then(|| package(system.name)).flatten();
            subject.version = Some(package.map_or(own.into(), |package| format!("{package} ({own})")));
        }
        Ok(subject)
    }

    pub fn name(&self) -> String {
        labelled(self.system.name, self.build.as_ref().map_or("", |build| &build.label))
    }

    pub fn command(&self, line: &str, values: &[(&str, String)]) -> Option<Command> {
        let fill = |word: String, (key, value): &(&str, String)| word.replace(key, value);
        let fill = |word: &str| values.iter().fold(word.replace("{address}", self.system.address), fill);
        let mut words = line.split_whitespace();
        let mut command = match (words.next()?, &self.build) {
            ("plyfs", Some(build)) => Command::new(&build.path),
            ("plyfs-bench", _) => Command::new(env::current_exe().ok()?),
            (program, _) => Command::new(program),
        };
        command.args(words.map(fill));
        if self.system.remote {
            // The caller's own credentials, endpoints and proxies must play no part.
            let kept = ["PATH", "XDG_RUNTIME_DIR"].map(|name| Some((name, env::var_os(name)?)));
            command.env_clear().envs(kept.into_iter().flatten()).env("HOME", fill("{dir}"));
        }
        command.env("XDG_STATE_HOME", fill("{dir}/state")).env("XDG_CACHE_HOME", fill("{dir}/cache"));
        command.envs(self.system.environment.iter().map(|(name, value)| (name, fill(value))));
        Some(command)
    }
}

pub fn labelled(name: &str, label: &str) -> String {
    if label.is_empty() { name.into() } else { format!("{name}@{label}") }
}

pub fn find_program(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// The package that a program came from, since packaged builds of the peers do not know their own version.
fn package(name: &str) -> Option<String> {
    let program = find_program(name)?.canonicalize().ok()?;
    if let Ok(records) = fs::read_dir(program.parent()?.with_file_name("conda-meta")) {
        return records.flatten().find_map(|record| {
            let record: serde_json::Value = serde_json::from_slice(&fs::read(record.path()).ok()?).ok()?;
            let version = record["version"].as_str().filter(|_| record["name"] == name)?;
            Some(format!("conda package {version}"))
        });
    }
    output(Command::new("dpkg-query").arg("--search").arg(&program)).ok()?;
    output(Command::new("dpkg-query").args(["--show", "--showformat=Debian package ${Version}", name])).ok()
}
