//! How a subcommand ends when it does not succeed.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use crate::present::{Style, escape};

/// Any error converts into this, so `?` works throughout a subcommand.
#[derive(Debug)]
pub enum Failure {
    /// What was asked for cannot be done: status 1.
    Cannot(String),
    /// Whoever read the output has seen enough, as `head` does: status 0, and no message.
    OutputClosed,
}

impl Failure {
    pub fn new(message: impl Display) -> Self {
        Self::Cannot(message.to_string())
    }

    pub fn cannot(verb: &str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| Self::new(format_args!("cannot {verb} {}: {error}", path.display()))
    }

    pub fn report(self) -> ExitCode {
        let Self::Cannot(message) = self else { return ExitCode::SUCCESS };
        // If stderr is closed too, the status is all that is left to tell.
        let _ = writeln!(io::stderr(), "{} {}", Style::Bad.on_stderr("error:"), escape(&message));
        ExitCode::FAILURE
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(error)
    }
}
