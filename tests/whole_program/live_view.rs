//! `stat`, `top` and `where` on a preloaded program, and a real Prometheus scraping it.

mod accounts;
mod kernel_figures;
mod service;

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::{NUMAPOOL, Running, Scratch, bounded, installed, succeed, text};

pub const MIB: u64 = 1 << 20;
/// For a program with one thread.
const BOUND: u64 = 256 << 10;

/// `c/observed.c`, at the point where it waits.
pub struct Observed {
    pub program: Running,
    /// The process that waits: the child, if it has forked.
    pub pid: u32,
}

impl Observed {
    pub fn start(scratch: &Scratch, prepare: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let mut command = Command::new(scratch.compile("observed.c", "a\x1b[2J\"b", &[]));
        command.env("LD_PRELOAD", scratch.library()).current_dir(scratch.path());
        let program = prepare(&mut command).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut program = Running(program.unwrap());
        let pid = first_line(program.0.stdout.take().unwrap()).parse().unwrap();
        Self { program, pid }
    }

    pub fn finish(mut self) {
        assert!(self.program.0.wait().unwrap().success());
    }
}

pub fn first_line(output: impl Read) -> String {
    BufReader::new(output).lines().next().unwrap().unwrap()
}

fn numapool(arguments: &str) -> String {
    succeed(bounded(NUMAPOOL).args(arguments.split(' ')))
}

pub fn total(command: &str, key: &str) -> u64 {
    let document: Value = serde_json::from_str(&numapool(&format!("{command} --json"))).unwrap();
    document["nodes"].as_array().unwrap().iter().map(|node| node[key].as_u64().unwrap()).sum()
}

#[track_caller]
fn assert_live_and_peak(pid: u32, expected_mib: [u64; 2]) {
    for (key, mib) in ["live_bytes", "peak_bytes"].into_iter().zip(expected_mib) {
        let bytes = total(&format!("stat {pid}"), key);
        assert!(bytes.abs_diff(mib * MIB) <= BOUND, "{key} is {bytes}, not {mib} MiB");
    }
}

#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(seen) => assert!(Instant::now() < deadline, "gave up, having seen: {seen}"),
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[test]
fn a_preloaded_program_is_read_with_nothing_set_up() {
    let scratch = Scratch::new();
    let Observed { program: _program, pid } = Observed::start(&scratch, |it| it);
    assert_live_and_peak(pid, [4, 12]);
    assert!(total(&format!("top {pid}"), "held_bytes") >= 4 * MIB);
    assert!(total(&format!("where {pid}"), "file_bytes") > 0);
    for command in ["stat", "where", "top --interval 0.1"] {
        let shown = numapool(&format!("{command} {pid}"));
        assert!(shown.contains(r#"(a\u{1b}[2J"b)"#) && !shown.contains('\x1b'), "{shown}");
    }
    assert!(numapool("top --interval 0.1").contains(&format!("{pid:>8} ")));
}

#[test]
fn a_forked_childs_figures_are_its_own() {
    let scratch = Scratch::new();
    let observed = Observed::start(&scratch, |it| it.arg("fork"));
    assert_live_and_peak(observed.program.0.id(), [4, 12]);
    assert_live_and_peak(observed.pid, [14, 14]);
    assert_eq!(segments(observed.pid).len(), 1);
    observed.finish();
}

/// The ids of the System V segments that a process has attached.
fn segments(pid: u32) -> Vec<String> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let lines = maps.lines().filter(|line| line.contains("/SYSV"));
    lines.map(|line| line.split_whitespace().nth(4).unwrap().to_owned()).collect()
}

/// The key and the mode of a System V segment, while it exists.
fn key_and_mode(id: &str) -> Option<[String; 2]> {
    let table = fs::read_to_string("/proc/sysvipc/shm").unwrap();
    let mut rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.find(|row| row[1] == id).map(|row| [row[0].to_owned(), row[2].to_owned()])
}

#[test]
fn the_figures_are_read_only_and_go_with_a_process_that_is_killed() {
    let scratch = Scratch::new();
    let observed = Observed::start(&scratch, |it| it);
    let [segment] = &segments(observed.pid)[..] else { panic!("not one segment") };
    // No key, and the mode's leading 1 says that it is removed when its last user goes.
    assert_eq!(key_and_mode(segment).unwrap(), ["0", "1400"]);
    drop(observed);
    eventually(|| key_and_mode(segment).map_or(Ok(()), |row| Err(format!("{row:?}"))));
}

#[test]
fn a_program_that_has_taken_over_every_descriptor_is_still_read() {
    let scratch = Scratch::new();
    let observed = Observed::start(&scratch, |it| it.args(["reuse", "own"]));
    let snapshot = numapool::Snapshot::of_process(observed.pid).unwrap();
    let peak: usize = snapshot.pools().iter().map(|pool| pool.stats().peak_bytes()).sum();
    assert!((peak as u64).abs_diff(14 * MIB) <= BOUND, "{peak}");
}

#[test]
fn processes_that_cannot_be_read_are_told_apart() {
    let scratch = Scratch::new();
    let observed = Observed::start(&scratch, |it| it.env("NUMAPOOL_STAT", "off"));
    for (pid, words) in [(observed.pid, "shares no figures"), (u32::MAX, "there is no process")] {
        let output = bounded(NUMAPOOL).args(["stat", &pid.to_string()]).output().unwrap();
        assert!(
            output.status.code() == Some(1) && text(&output.stderr).contains(words),
            "{output:?}"
        );
    }
    // A limit on file sizes must not kill a program that writes no file.
    succeed(bounded("sh").args(["-c", "ulimit -f 0; LD_PRELOAD=$0 ls /"]).arg(scratch.library()));
}

#[test]
fn top_draws_in_a_terminal_and_gives_it_back() {
    let Some(tmux) = installed("tmux") else { return };
    let scratch = Scratch::new();
    let observed = Observed::start(&scratch, |it| it);
    let tmux = |arguments: &[&str]| {
        let socket = scratch.path().join("tmux");
        succeed(bounded(&tmux).args(["-u", "-f", "/dev/null", "-S"]).arg(socket).args(arguments))
    };
    let script =
        "before=$(stty -g); \"$0\" top $1; [ $before = $(stty -g) ] && echo restored; read -r _";
    let pid = observed.pid.to_string();
    tmux(&["new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", script, NUMAPOOL, &pid]);
    let await_words = |words| {
        eventually(|| match tmux(&["capture-pane", "-p"]) {
            screen if screen.contains(words) => Ok(screen),
            screen => Err(screen),
        })
    };
    let screen = await_words("q quits");
    assert!(screen.contains(" 12.0M") && screen.contains("Frgn/s"), "{screen}");
    tmux(&["send-keys", "q"]);
    assert_eq!(await_words("restored").trim(), "restored");
    tmux(&["send-keys", "Enter"]);
}

/// Starts `stat --listen` with these arguments. Returns the server and its address.
pub fn listen(arguments: &str) -> (Running, String) {
    let mut stat = Command::new(NUMAPOOL);
    stat.arg("stat").args(arguments.split(' ')).args(["--listen", "0"]).stderr(Stdio::piped());
    let mut stat = Running(stat.spawn().unwrap());
    let lines = BufReader::new(stat.0.stderr.take().unwrap()).lines();
    let announced = lines.map(Result::unwrap).find(|it| it.starts_with("Serving")).unwrap();
    (stat, announced.split('/').nth(2).unwrap().to_owned())
}

pub fn get(address: &str, path: &str) -> Result<String, String> {
    let mut response = String::new();
    let mut stream = TcpStream::connect(address).map_err(|error| error.to_string())?;
    let request = format!("GET {path} HTTP/1.0\r\n\r\n");
    let outcome =
        stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_string(&mut response));
    outcome.map_err(|error| error.to_string())?;
    response.split_once("\r\n\r\n").map(|(_, body)| body.to_owned()).ok_or(response)
}

#[test]
fn prometheus_scrapes_the_peak_and_promtool_has_no_complaint() {
    let (Some(prometheus), Some(promtool)) = (installed("prometheus"), installed("promtool"))
    else {
        return;
    };
    let scratch = Scratch::new();
    let observed = Observed::start(&scratch, |it| it);
    let (mut stat, target) = listen(&observed.pid.to_string());
    assert!(target.starts_with("127.0.0.1:"));
    let target = target.as_str();
    let _silent_client = TcpStream::connect(target).unwrap();

    let (metrics, config) = (scratch.path().join("metrics"), scratch.path().join("config"));
    fs::write(&metrics, get(target, "/metrics").unwrap()).unwrap();
    let metrics = fs::File::open(metrics).unwrap();
    assert_eq!(succeed(bounded(promtool).args(["check", "metrics"]).stdin(metrics)), "");

    let job = format!(
        "{{job_name: it, scrape_interval: 1s, static_configs: [{{targets: ['{target}']}}]}}"
    );
    fs::write(&config, format!("scrape_configs: [{job}]")).unwrap();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut server = Command::new(prometheus);
    server.current_dir(scratch.path()).stderr(Stdio::null());
    server.args([
        "--config.file=config",
        "--storage.tsdb.path=data",
        "--web.listen-address",
        &address,
    ]);
    let _server = Running(server.spawn().unwrap());
    let scraped = eventually(|| {
        let body = get(&address, "/api/v1/query?query=sum(numapool_peak_bytes)")?;
        let answer: Value = serde_json::from_str(&body).unwrap_or_default();
        answer["data"]["result"][0]["value"][1].as_str().map(str::to_owned).ok_or(body)
    });
    assert_eq!(scraped, total(&format!("stat {}", observed.pid), "peak_bytes").to_string());

    observed.finish();
    assert!(eventually(|| stat.0.try_wait().unwrap().ok_or("a server".to_owned())).success());
}
