//! Borrows the terminal, and gives it back as it was.

use std::io;
use std::os::fd::AsFd;
use std::time::Instant;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use nix::sys::termios::{self, LocalFlags, SetArg, Termios};

use crate::failure::Failure;
use crate::present;

/// The alternate screen, with no cursor and no wrapping.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";

pub(super) enum Input {
    Quit,
    /// By no rows, if the frame only needs drawing again.
    Scroll(isize),
    Timeout,
}

pub(super) struct Terminal {
    before: Termios,
    signals: SignalFd,
}

impl Terminal {
    pub(super) fn take_over() -> Result<Self, Failure> {
        use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH};
        let handled = SigSet::from_iter([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGWINCH]);
        handled.thread_block()?;
        let signals = SignalFd::new(&handled)?;
        let terminal = Self { before: termios::tcgetattr(io::stdin())?, signals };
        let mut raw = terminal.before.clone();
        raw.local_flags.remove(LocalFlags::ICANON | LocalFlags::ECHO | LocalFlags::ISIG);
        termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &raw)?;
        present::print(ENTER).map(|()| terminal)
    }

    pub(super) fn size(&self) -> (usize, usize) {
        terminal_size::terminal_size()
            .map_or((present::WIDTH, 24), |(width, height)| (width.0.into(), height.0.into()))
    }

    pub(super) fn show(&self, lines: &[String]) -> Result<(), Failure> {
        // Cleared first, because clearing after a full line would take its last character.
        present::print(&format!("\x1b[H\x1b[K{}\x1b[J", lines.join("\n\x1b[K")))
    }

    pub(super) fn next_input(&self, deadline: Instant) -> Result<Input, Failure> {
        let stdin = io::stdin();
        let left = deadline.saturating_duration_since(Instant::now());
        let mut sources =
            [stdin.as_fd(), self.signals.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLIN));
        match poll(&mut sources, PollTimeout::try_from(left)?) {
            Ok(0) => return Ok(Input::Timeout),
            Err(Errno::EINTR) => return Ok(Input::Scroll(0)),
            outcome => outcome?,
        };
        if sources[1].any() == Some(true) {
            let signal = self.signals.read_signal()?.map(|it| it.ssi_signo);
            let is_resize = signal == Some(Signal::SIGWINCH as u32);
            return Ok(if is_resize { Input::Scroll(0) } else { Input::Quit });
        }
        let mut keys = [0; 64];
        let len = nix::unistd::read(&stdin, &mut keys).unwrap_or(0);
        let keys = &keys[..len];
        if matches!(keys, [] | [0x1b]) || keys.iter().any(|key| b"qQ\x03\x04".contains(key)) {
            return Ok(Input::Quit);
        }
        // Arrows end in A and B, and the page keys hold 5 and 6.
        let rows = keys.iter().map(|key| match key {
            b'k' | b'A' => -1,
            b'j' | b'B' => 1,
            b'5' => -16,
            b'6' | b' ' => 16,
            _ => 0,
        });
        Ok(Input::Scroll(rows.sum()))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = present::print(LEAVE);
        let _ = termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &self.before);
    }
}
