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
    /// Black on this one of a terminal's 256 colours.
    Shaded(u8),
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

    /// Whether stdout shows styles at all.
    pub fn is_shown() -> bool {
        wants_colour(&io::stdout())
    }

    fn paint_for(self, stream: &impl IsTerminal, text: &str) -> String {
        let code = match self {
            Self::Plain => return text.to_owned(),
            Self::Heading => "1",
            Self::Faint => "2",
            Self::Good => "32",
            Self::Warning => "33",
            Self::Bad => "1;31",
            Self::Shaded(colour) => &format!("38;5;16;48;5;{colour}"),
        };
        if !wants_colour(stream) || text.is_empty() {
            return text.to_owned();
        }
        format!("\x1b[{code}m{text}\x1b[0m")
    }
}

fn wants_colour(stream: &impl IsTerminal) -> bool {
    let declined = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
        || env::var_os("TERM").is_some_and(|term| term == "dumb");
    !declined && stream.is_terminal()
}
