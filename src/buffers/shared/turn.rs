//! Lets one thread of all processes fill a key at a time, by Lamport's one-bit algorithm.
//!
//! A thread raises its bit by opening a token, an empty memory file, and then searches for others. Of
//! two that do so at once, at least one sees the other, and the higher thread id gives way. The kernel
//! closes a killed process's token, and another user's is never seen, so nobody can block a name.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use super::builder::Cancel;
use super::label::Label;
use super::search::{Copies, Rival, Search};
use crate::os::process;
use crate::sub_allocator::memory_file;
use crate::types::{Error, ErrorKind, NodeSet};

const BETWEEN_LOOKS: Duration = Duration::from_millis(5);
/// A filler that Ctrl-Z or a debugger has stopped for this long is no longer waited for.
const LONGEST_STOP: Duration = Duration::from_secs(1);

/// The right to fill, until it is dropped.
pub(super) struct Turn {
    _token: File,
    /// No other open memory file has it.
    pub(super) inode: u64,
}

pub(super) fn search_failure(error: io::Error) -> Error {
    let remedy = match error.raw_os_error() {
        Some(libc::EMFILE | libc::ENFILE) => "raise `ulimit -n`",
        _ => "they need /proc to be mounted, and memfd_create to be allowed",
    };
    Error::new(ErrorKind::System, format!("cannot look for shared replicas: {error}; {remedy}"))
}

/// Gathers `copies` until they cover `wanted`, or else until it is this thread's turn to fill.
pub(super) fn copies_or_turn(
    search: &Search<'_>,
    wanted: &NodeSet,
    copies: &mut Copies,
    cancel: Cancel<'_>,
) -> Result<Option<Turn>, Error> {
    let (mut token, mut passed_over) = (None::<Turn>, Vec::new());
    loop {
        let mut rivals = search.run(wanted, copies).map_err(search_failure)?;
        if copies.cover(wanted) {
            return Ok(None);
        }
        let own = token.as_ref().map(|token| token.inode);
        rivals.retain(|rival| Some(rival.inode) != own && !passed_over.contains(&rival.inode));
        if rivals.iter().any(|rival| rival.thread == search.thread) {
            let message =
                "a shared replica's filling asked for that same replica; use another name";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        match rivals.into_iter().min_by_key(|rival| rival.thread) {
            Some(first) => {
                token = token.filter(|_| search.thread < first.thread);
                if !outlasts(&first, cancel)? {
                    passed_over.push(first.inode);
                }
            }
            None if token.is_none() => token = Some(raise(search).map_err(search_failure)?),
            None => {
                // A filler may have finished between the looks at its copies and at its token.
                search.run(wanted, copies).map_err(search_failure)?;
                return Ok(token.filter(|_| !copies.cover(wanted)));
            }
        }
    }
}

fn raise(search: &Search<'_>) -> io::Result<Turn> {
    let label = Label::Filling { thread: search.thread };
    let token = memory_file::create(&search.key.file_name(label))?;
    Ok(Turn { inode: token.metadata()?.ino(), _token: token })
}

/// Waits for the rival's token to go. Returns `false` if its thread is stopped instead.
fn outlasts(rival: &Rival, cancel: Cancel<'_>) -> Result<bool, Error> {
    let mut last_ran = Instant::now();
    while fs::metadata(&rival.link).is_ok_and(|token| token.ino() == rival.inode) {
        cancel.check()?;
        if is_running(rival) {
            last_ran = Instant::now();
        } else if last_ran.elapsed() > LONGEST_STOP {
            return Ok(false);
        }
        process::nap(BETWEEN_LOOKS);
    }
    Ok(true)
}

fn is_running(rival: &Rival) -> bool {
    // The state follows the thread's name, which is in brackets and may hold anything.
    let status = fs::read(rival.task.join("stat")).unwrap_or_default();
    let state = status.iter().rposition(|&byte| byte == b')').and_then(|at| status.get(at + 2));
    state.is_some_and(|state| !b"Tt".contains(state))
}
