//! The `plyfs` command. `docs/commands.md` is its manual.

mod checking;
mod commands;
mod control;
mod daemon;
mod deadline;
mod failure;
mod folders;
mod heap;
mod identities;
mod lines;
mod logger;
mod memory;
mod mount_helper;
mod mount_point;
mod mounts;
mod offline;
mod opening;
mod output;
mod progress;
mod report;
mod secrets;
mod threads;

use std::process::ExitCode;

use clap::Parser;

/// An encrypted, stackable file system
#[derive(Parser)]
#[command(version, after_help = "Start with:\n  plyfs init ~/vault\n  plyfs mount ~/vault ~/private")]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
}

fn run() -> failure::Result {
    mount_helper::command_line().map_or(Ok(()), |words| Arguments::parse_from(words).command.run())
}

fn main() -> ExitCode {
    memory::protect();
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            output::tell(
                if failure.status == failure::DEGRADED { "warning" } else { "error" },
                &failure.message,
            );
            output::tell("hint", &failure.hint);
            ExitCode::from(failure.status)
        }
    }
}
