//! Gives orders to `c/service.c`. The tests in guests include this file too.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

/// It ends, and its workers with it, when this is dropped.
pub struct Service {
    program: Child,
    answers: BufReader<ChildStdout>,
}

impl Service {
    pub fn start(command: &mut Command) -> Self {
        let mut program = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { answers: BufReader::new(program.stdout.take().unwrap()), program }
    }

    pub fn pid(&self) -> u32 {
        self.program.id()
    }

    /// Returns once all of `orders`, which commas separate, have been carried out.
    #[track_caller]
    pub fn order(&mut self, orders: &str) {
        for order in orders.split(',') {
            writeln!(self.program.stdin.as_mut().unwrap(), "{order}").unwrap();
            let mut answer = String::new();
            self.answers.read_line(&mut answer).unwrap();
            assert_eq!(answer, "done\n", "{order}");
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        drop(self.program.stdin.take());
        let _ = self.program.wait();
    }
}
