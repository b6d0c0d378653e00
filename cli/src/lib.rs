//! `lbctl`: the command line.

mod commands;
mod completion;
mod examples;
mod import;
mod input;
mod output;
mod session;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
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

/// Every command in full, with its examples. It takes longer to make than a change does.
fn in_full(mut command: clap::Command) -> clap::Command {
    command.build();
    examples::attach(command, "")
}

fn definition() -> clap::Command {
    in_full(Cli::command())
}

fn manual() -> clap::Command {
    in_full(Cli::command().disable_help_subcommand(true))
}

pub fn main() -> ExitCode {
    completion::answer_the_shell();
    // Only help and errors need the whole definition.
    let Cli { command, globals } = Cli::try_parse().unwrap_or_else(|_| {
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
