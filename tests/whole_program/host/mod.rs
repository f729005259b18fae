//! A program that works on glibc's `malloc` works on ours. Each case runs on glibc first, as the
//! control. `docs/host.md` says what is held here.

mod descriptors;
mod fork;
mod glibc_heap;
mod other_preloads;
mod system_calls;

use std::ffi::OsStr;
use std::process::Command;

use crate::support::{Scratch, bounded, succeed};

/// The program on glibc's `malloc`, and on ours.
fn both(scratch: &Scratch, program: impl AsRef<OsStr>) -> [Command; 2] {
    let mut commands = [bounded(&program), scratch.preloaded(&program)];
    commands[0].env("IS_CONTROL", "1");
    for command in &mut commands {
        command.current_dir(scratch.path());
    }
    commands
}

/// What the program prints on glibc's `malloc`, and on ours. It must succeed on each.
#[track_caller]
fn succeed_on_both(
    scratch: &Scratch,
    program: impl AsRef<OsStr>,
    prepare: impl Fn(&mut Command) -> &mut Command,
) -> [String; 2] {
    both(scratch, program).map(|mut command| succeed(prepare(&mut command)))
}
