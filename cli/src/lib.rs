//! `lbctl`: the command line.

mod commands;
mod completion;
mod definition;
mod examples;
mod flag_names;
mod import;
mod input;
mod output;
mod session;
mod takeover;
mod usage;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
pub use definition::definition;
use definition::{Cli, with_examples};
use session::Session;

const FOUND_SOMETHING: u8 = 9;

pub fn main() -> ExitCode {
    completion::complete_if_requested();
    let matches = match Cli::command().try_get_matches().or_else(|_| definition().try_get_matches())
    {
        Ok(matches) => matches,
        Err(error) => return usage::refuse(&error),
    };
    let Cli { command, globals } =
        Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let mut session = Session::new(globals);
    match command.run(&mut session, || with_examples(Cli::command().disable_help_subcommand(true)))
    {
        Ok(()) if session.has_findings => ExitCode::from(FOUND_SOMETHING),
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            session.out.error(&error, |error| flag_names::reword(&definition(), &matches, error));
            ExitCode::from(error.kind.exit_code())
        }
    }
}
