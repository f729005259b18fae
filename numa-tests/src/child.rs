//! Runs part of a test in another process.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};

use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid};

use crate::sys;

/// How a child ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Its body returned.
    Success,
    /// It exited with this status; a panic gives 101.
    Failed(i32),
    /// A signal ended it.
    Killed(Signal),
}

/// One end of a line that carries numbers between a child and its parent.
#[derive(Debug)]
pub struct Link(UnixStream);

impl Link {
    /// Sends a number.
    pub fn send(&self, number: usize) {
        (&self.0).write_all(&number.to_ne_bytes()).expect("the other process has ended");
    }

    /// Waits for a number. `None` once the other process has ended or waits for this one to.
    pub fn receive(&self) -> Option<usize> {
        let mut bytes = [0; size_of::<usize>()];
        (&self.0).read_exact(&mut bytes).ok().map(|()| usize::from_ne_bytes(bytes))
    }
}

/// A forked copy of the test's process.
#[derive(Debug)]
#[must_use = "a child's failure shows only in `wait`"]
pub struct Child {
    pid: Pid,
    /// The line to the child.
    pub link: Link,
}

impl Child {
    /// Runs `body` in a child. No other thread may be running.
    pub fn start(body: impl FnOnce(&Link)) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        match sys::fork() {
            ForkResult::Parent { child } => Self { pid: child, link: Link(ours) },
            ForkResult::Child => {
                drop(ours);
                let outcome = catch_unwind(AssertUnwindSafe(|| body(&Link(theirs))));
                sys::exit_child(if outcome.is_ok() { 0 } else { 101 })
            }
        }
    }

    /// Runs `body` in a child and waits for it.
    #[must_use]
    pub fn run(body: impl FnOnce()) -> Exit {
        Self::start(|_| body()).wait()
    }

    /// The child's process id.
    pub fn pid(&self) -> i32 {
        self.pid.as_raw()
    }

    /// Ends the child's `receive`, then waits for it to exit.
    #[must_use]
    pub fn wait(self) -> Exit {
        // Closing would not do: children started later hold copies of this end.
        self.link.0.shutdown(Shutdown::Write).unwrap();
        match waitpid(self.pid, None).unwrap() {
            WaitStatus::Exited(_, 0) => Exit::Success,
            WaitStatus::Exited(_, code) => Exit::Failed(code),
            WaitStatus::Signaled(_, signal, _) => Exit::Killed(signal),
            other => unreachable!("waitpid gave {other:?}"),
        }
    }
}
