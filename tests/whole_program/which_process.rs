//! `stat`, `top` and `where` on ids that are not simply a running program's.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::{Command, Stdio};

use crate::live_view::{MIB, eventually, first_line, get, listen, total};
use crate::support::{NUMAPOOL, Running, Scratch, bounded, text};

/// The process, and the id of the thread that holds 4 MiB.
fn start(command: &mut Command) -> (Running, u32) {
    let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut program = Running(command.spawn().unwrap());
    let thread = first_line(program.0.stdout.take().unwrap()).parse().unwrap();
    (program, thread)
}

fn under_run(scratch: &Scratch, words: &[&str]) -> Command {
    let mut command = Command::new(NUMAPOOL);
    command.env("NUMAPOOL_LIBRARY", scratch.library()).arg("run").args(words);
    command.arg(scratch.compile("threads_left.c", "holder", &[]));
    command
}

#[track_caller]
fn assert_is_shown(id: u32) {
    for (command, key) in
        [("stat", "live_bytes"), ("top", "live_bytes"), ("where", "anonymous_bytes")]
    {
        let bytes = total(&format!("{command} {id}"), key);
        assert!(bytes >= 4 * MIB - (256 << 10), "{command} shows {bytes}");
    }
    let (mut server, address) = listen(&id.to_string());
    assert!(get(&address, "/metrics").unwrap().contains("numapool_live_bytes{"));
    assert_eq!(server.0.try_wait().unwrap(), None);
}

#[track_caller]
fn assert_refused(commands: &[&str], id: u32, words: &str) {
    for command in commands {
        let mut words_typed = command.split(' ');
        let mut numapool = bounded(NUMAPOOL);
        numapool.args(words_typed.next()).arg(id.to_string()).args(words_typed);
        let output = numapool.output().unwrap();
        let message = text(&output.stderr);
        assert!(output.status.code() == Some(1) && message.contains(words), "{command}: {message}");
        assert!(!message.contains("start it with `numapool run`"), "{command}: {message}");
    }
}

#[test]
fn a_process_is_read_after_its_main_thread_has_ended() {
    let scratch = Scratch::new();
    // The log's writer is then the oldest thread, and lacks the program's descriptors.
    let log = scratch.path().join("log");
    let (program, _) = start(under_run(&scratch, &[]).arg("exit").env("NUMAPOOL_LOG", log));
    let pid = program.0.id();
    eventually(|| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        status.contains("zombie").then_some(()).ok_or(status)
    });
    assert_is_shown(pid);
}

#[test]
fn a_thread_id_stands_for_its_process() {
    let scratch = Scratch::new();
    let (program, thread) = start(&mut under_run(&scratch, &[]));
    assert_is_shown(thread);
    let output = bounded(NUMAPOOL).args(["stat", &thread.to_string()]).output().unwrap();
    let pid = program.0.id();
    assert!(text(&output.stdout).starts_with(&format!("Process {pid} (holder)")));
    assert_eq!(text(&output.stderr), format!("{thread} is a thread of process {pid} (holder)\n"));
}

#[test]
fn run_with_a_summary_stands_for_its_program() {
    let scratch = Scratch::new();
    let (program, _) = start(&mut under_run(&scratch, &["--summary"]));
    assert_is_shown(program.0.id());
}

#[test]
fn a_wrapper_points_to_the_program_that_it_started() {
    let scratch = Scratch::new();
    let mut shell = Command::new("sh");
    shell.args(["-c", "LD_PRELOAD=$0 \"$1\"; true"]).arg(scratch.library());
    let (shell, _) = start(shell.arg(scratch.compile("threads_left.c", "holder", &[])));
    assert_refused(&["stat", "top"], shell.0.id(), "(holder), which it started, does");
}

#[test]
fn a_zombie_is_said_to_have_ended() {
    let scratch = Scratch::new();
    let (mut program, _) = start(&mut under_run(&scratch, &[]));
    let pid = program.0.id();
    let (mut server, _) = listen(&pid.to_string());
    drop(program.0.stdin.take());
    assert!(server.0.wait().unwrap().success());
    assert_refused(&["stat", "stat --listen 0", "top", "where"], pid, "has ended");
}

#[test]
fn a_program_under_run_that_has_no_figures_is_told_why() {
    let scratch = Scratch::new();
    let (hidden, _) = start(under_run(&scratch, &[]).env("NUMAPOOL_STAT", "off"));
    assert_refused(&["stat"], hidden.0.id(), "without NUMAPOOL_STAT");
    let mut fixed = Command::new(scratch.compile("threads_left.c", "static", &["-static"]));
    let (fixed, _) = start(fixed.env("LD_PRELOAD", scratch.library()));
    assert_refused(&["stat"], fixed.0.id(), "statically linked");
}

#[test]
fn the_server_answers_each_kind_of_request_while_a_slow_client_waits() {
    let scratch = Scratch::new();
    let (program, _) = start(&mut under_run(&scratch, &[]));
    let (_server, address) = listen(&program.0.id().to_string());
    let mut slow = TcpStream::connect(&address).unwrap();
    slow.write_all(b"GET /metr").unwrap();
    for (request, status, has_body) in [
        ("GET /metrics?name=x", 200, true),
        ("HEAD /", 200, false),
        ("GET /other", 404, true),
        ("POST /metrics", 405, true),
    ] {
        let (mut stream, mut response) = (TcpStream::connect(&address).unwrap(), String::new());
        write!(stream, "{request} HTTP/1.1\r\nHost: here\r\n\r\n").unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        stream.read_to_string(&mut response).unwrap();
        assert!(response.starts_with(&format!("HTTP/1.1 {status} ")), "{request}: {response}");
        assert_eq!(!response.ends_with("\r\n\r\n"), has_body, "{request}: {response}");
    }
    // It was still connected while the others were served, and is then sent away.
    slow.set_nonblocking(true).unwrap();
    assert_eq!(slow.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    eventually(|| slow.read(&mut [0]).map_err(|error| error.to_string()));
}
