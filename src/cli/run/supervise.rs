//! Stays beside the program as its parent, and is as little in the way as that allows.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Child, Command, ExitStatus};

use nix::sys::prctl::{set_dumpable, set_pdeathsig};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};

pub(super) struct Supervised {
    child: Child,
    signals: SignalFd,
}

pub(super) fn start(mut command: Command) -> io::Result<Supervised> {
    let mut caught = SigSet::all();
    // A shell sees a job stop only if its own child does.
    [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU].into_iter().for_each(|s| caught.remove(s));
    let signals = SignalFd::with_flags(&caught, SfdFlags::SFD_CLOEXEC)?;
    let inherited_mask = caught.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    // SAFETY: installs no handler. Were the signal ignored, the child's status would be lost.
    let on_child = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
    // SAFETY: makes only system calls, and `on_child` is the default or "ignore", as after any exec.
    unsafe {
        command.pre_exec(move || {
            // The one signal that cannot be passed on.
            set_pdeathsig(Signal::SIGKILL)?;
            signal(Signal::SIGCHLD, on_child)?;
            Ok(inherited_mask.thread_set_mask()?)
        })
    };
    Ok(Supervised { child: command.spawn()?, signals })
}

impl Supervised {
    pub(super) fn wait(mut self) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            if let Some(arrived) = self.signals.read_signal()?.filter(|it| self.is_for_child(it)) {
                // SAFETY: takes no pointers. The id is still the child's, which is not yet reaped.
                unsafe { libc::kill(self.child.id() as i32, arrived.ssi_signo as i32) };
            }
        }
    }

    fn is_for_child(&self, arrived: &siginfo) -> bool {
        let number = arrived.ssi_signo as i32;
        // The terminal sends these to the whole job, so the child has had its own.
        let is_from_terminal = arrived.ssi_code == libc::SI_KERNEL
            && [libc::SIGINT, libc::SIGQUIT, libc::SIGWINCH].contains(&number);
        number != libc::SIGCHLD && !is_from_terminal && arrived.ssi_pid != self.child.id()
    }
}

/// Ends this process as the child ended, so that a shell can tell a signal from a status.
pub(super) fn end_as(status: ExitStatus) -> ! {
    let Some(number) = status.signal() else { process::exit(status.code().unwrap_or(1)) };
    // A second core file could replace the child's.
    let _ = set_dumpable(false);
    // SAFETY: installs no handler, and the set is initialised before it is read.
    unsafe {
        let mut only = std::mem::zeroed();
        libc::sigemptyset(&mut only);
        libc::sigaddset(&mut only, number);
        libc::signal(number, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
        libc::raise(number);
    }
    process::exit(128 + number)
}
