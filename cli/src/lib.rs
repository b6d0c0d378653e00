//! `lbctl`: the command line.

mod commands;
mod completion;
mod examples;
mod import;
mod input;
mod output;
mod session;

use std::process::ExitCode;

use clap::{Args, CommandFactory, FromArgMatches, Parser};
use session::{Globals, Session};

const FOUND_SOMETHING: u8 = 9;

/// Load balancers on plain Linux hosts.
///
/// A change returns once it is live. Refer to a resource by name, parent/name, id, or the first 8
/// characters of its id.
#[derive(Parser)]
#[command(name = "lbctl", version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    #[command(flatten)]
    globals: Globals,
}

fn definition() -> clap::Command {
    examples::attach(Cli::command(), "")
}

/// Defining every command takes longer than a change does, so this defines only the one that was
/// typed. None for help and errors, which need them all.
fn parse_quickly() -> Option<Cli> {
    let command = commands::define_alone(std::env::args_os().nth(1)?.to_str()?)?;
    let lbctl = Globals::augment_args(clap::Command::new("lbctl")).subcommand(command);
    Cli::from_arg_matches(&lbctl.try_get_matches().ok()?).ok()
}

pub fn main() -> ExitCode {
    completion::answer_the_shell();
    let Cli { command, globals } = parse_quickly().unwrap_or_else(|| {
        Cli::from_arg_matches(&definition().get_matches()).unwrap_or_else(|error| error.exit())
    });
    let mut session = Session::new(globals);
    match command.run(&mut session) {
        Ok(()) if session.has_found => ExitCode::from(FOUND_SOMETHING),
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            session.out.error(&error);
            ExitCode::from(error.kind.exit_code())
        }
    }
}
