//! Borrows the terminal, and gives it back as it was.

use std::sync::mpsc::{self, Receiver};
use std::time::Instant;
use std::{io, iter, thread};

use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::execute;
use crossterm::terminal::{
    self, Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen,
    LeaveAlternateScreen,
};
use nix::sys::signal::{SigSet, Signal};

use crate::failure::Failure;
use crate::present;

pub(super) enum Input {
    Quit,
    /// By no rows, if the frame only needs drawing again.
    Scroll(isize),
    Timeout,
}

pub(super) struct Terminal(Receiver<Input>);

impl Terminal {
    pub(super) fn take_over() -> Result<Self, Failure> {
        use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
        let endings = SigSet::from_iter([SIGHUP, SIGINT, SIGQUIT, SIGTERM]);
        endings.thread_block()?;
        terminal::enable_raw_mode()?;
        let (keys, inputs) = mpsc::channel();
        let (signals, terminal) = (keys.clone(), Self(inputs));
        thread::Builder::new().spawn(move || endings.wait().map(|_| signals.send(Input::Quit)))?;
        // On a thread of its own, because a read never returns once the terminal has hung up.
        let mut events = iter::repeat_with(|| event::read().map_or(Input::Quit, meaning));
        thread::Builder::new().spawn(move || events.try_for_each(|it| keys.send(it)))?;
        execute!(io::stdout(), EnterAlternateScreen, Hide, DisableLineWrap)?;
        Ok(terminal)
    }

    pub(super) fn size(&self) -> (usize, usize) {
        let size = terminal::window_size().ok().filter(|it| it.columns > 0 && it.rows > 0);
        size.map_or((present::WIDTH, 24), |it| (it.columns.into(), it.rows.into()))
    }

    pub(super) fn show(&self, lines: &[String]) -> Result<(), Failure> {
        // Cleared first, because clearing after a full line would take its last character.
        let [line, rest] = [ClearType::UntilNewLine, ClearType::FromCursorDown].map(Clear);
        let lines = lines.join(&format!("\r\n{line}"));
        present::print(&format!("{}{line}{lines}{rest}", MoveTo(0, 0)))
    }

    pub(super) fn next_input(&self, deadline: Instant) -> Input {
        let left = deadline.saturating_duration_since(Instant::now());
        self.0.recv_timeout(left).unwrap_or(Input::Timeout)
    }
}

fn meaning(event: Event) -> Input {
    let Event::Key(key) = event else { return Input::Scroll(0) };
    match key.code {
        KeyCode::Char('q' | 'Q') | KeyCode::Esc => Input::Quit,
        KeyCode::Char('c' | 'd') if key.modifiers == KeyModifiers::CONTROL => Input::Quit,
        KeyCode::Char('k') | KeyCode::Up => Input::Scroll(-1),
        KeyCode::Char('j') | KeyCode::Down => Input::Scroll(1),
        KeyCode::PageUp => Input::Scroll(-16),
        KeyCode::Char(' ') | KeyCode::PageDown => Input::Scroll(16),
        _ => Input::Scroll(0),
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), EnableLineWrap, Show, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
