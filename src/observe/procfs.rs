//! Finds another process in `/proc`. The command line includes this file too, so it uses only `std`.
//!
//! A process lives as long as any of its threads. Once the main thread has ended, `/proc/PID` reads
//! as a zombie's, and the memory shows only under `/proc/PID/task/TID`.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;

// The kernel's flags for a task.
const PF_EXITING: u64 = 0x4;
const PF_FORKNOEXEC: u64 = 0x40;
const PF_KTHREAD: u64 = 0x20_0000;

pub(crate) fn directory(pid: u32) -> PathBuf {
    format!("/proc/{pid}").into()
}

/// What follows `key` in the `status` file of this directory.
pub(crate) fn status_field<T: FromStr>(task: &Path, key: &str) -> Option<T> {
    let status = fs::read(task.join("status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|it| it.strip_prefix(key)?.trim().parse().ok())
}

/// A number in the `stat` file of this directory, counted as proc_pid_stat(5) does.
pub(crate) fn stat_field(task: &Path, number: usize) -> Option<u64> {
    let stat = fs::read(task.join("stat")).ok()?;
    // The second field is the name, which may hold spaces and brackets.
    let after_name = &stat[stat.iter().rposition(|&byte| byte == b')')? + 1..];
    str::from_utf8(after_name).ok()?.split_whitespace().nth(number - 3)?.parse().ok()
}

/// The directories of the threads that still have the process's memory, oldest first.
pub(crate) fn live_threads(pid: u32) -> impl Iterator<Item = PathBuf> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let is_live = |flags| flags & (PF_EXITING | PF_KTHREAD) == 0;
    threads.map(|it| it.path()).filter(move |it| stat_field(it, 9).is_some_and(is_live))
}

/// When the process started, which tells it from a later one with its id. `None` once it has ended.
pub(crate) fn birth(pid: u32) -> Option<u64> {
    live_threads(pid).next().and(stat_field(&directory(pid), 22))
}

/// The parent of a process that still runs the program that it was forked from.
pub(crate) fn forked_from(pid: u32) -> Option<u32> {
    stat_field(&directory(pid), 9).filter(|flags| flags & PF_FORKNOEXEC != 0)?;
    stat_field(&directory(pid), 4)?.try_into().ok()
}

/// Reads a file about the process's memory, such as `maps`. The error's message is for the user.
pub(crate) fn read_about_memory(pid: u32, name: &str) -> io::Result<Vec<u8>> {
    for thread in live_threads(pid) {
        match fs::read(thread.join(name)) {
            Ok(contents) if !contents.is_empty() => return Ok(contents),
            // Nothing but the end of the thread can leave the file empty.
            Ok(_) => {}
            Err(_) if live_threads(pid).all(|live| live != thread) => {}
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let message = format!(
                    "may not look into process {pid}; run this as its user, or as root if it has \
                     changed its user or is not dumpable"
                );
                return Err(io::Error::new(error.kind(), message));
            }
            Err(error) => {
                let message = format!("cannot read {}: {error}", thread.join(name).display());
                return Err(io::Error::other(message));
            }
        }
    }
    let message = match stat_field(&directory(pid), 9) {
        None => format!("there is no process {pid}"),
        Some(flags) if flags & PF_KTHREAD != 0 => {
            format!("process {pid} is part of the kernel, and has no memory of its own")
        }
        Some(_) => format!("process {pid} has ended: it is a zombie, whose memory is gone"),
    };
    Err(io::Error::new(io::ErrorKind::NotFound, message))
}
