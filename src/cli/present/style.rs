//! Colour, for terminals that want it.

use std::env;
use std::io::{self, IsTerminal};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Style {
    #[default]
    Plain,
    Heading,
    Faint,
    Good,
    Warning,
    Bad,
}

impl Style {
    /// `text` in this style, for stdout.
    pub fn paint(self, text: &str) -> String {
        self.paint_for(&io::stdout(), text)
    }

    /// `text` in this style, for stderr.
    pub fn on_stderr(self, text: &str) -> String {
        self.paint_for(&io::stderr(), text)
    }

    fn paint_for(self, stream: &impl IsTerminal, text: &str) -> String {
        let code = match self {
            Self::Plain => return text.to_owned(),
            Self::Heading => "1",
            Self::Faint => "2",
            Self::Good => "32",
            Self::Warning => "33",
            Self::Bad => "1;31",
        };
        let declined = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || env::var_os("TERM").is_some_and(|term| term == "dumb");
        if declined || !stream.is_terminal() || text.is_empty() {
            return text.to_owned();
        }
        format!("\x1b[{code}m{text}\x1b[0m")
    }
}
