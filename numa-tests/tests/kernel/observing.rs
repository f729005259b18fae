//! The API, `stat`, a scrape, `report`, `top` and `where`, on the same known workload.

mod kernel_figures;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Output, Stdio};

use numa_tests::Machine::{ManyNodes, TwoNodes};
use numa_tests::{MIB, NUMAPOOL, Test, nodes, sys};
use numapool::{Buffer, MemoryLog, PoolConfig, ProcessState, Step, WhenFull};
use serde_json::{Value, json};

pub fn tests() -> Vec<Test> {
    let tests = [
        Test::harmless(every_view_gives_the_same_peaks, &[TwoNodes]),
        Test::harmless(where_finds_memory_on_its_node, &[TwoNodes]),
        Test::harmless(top_fits_every_node_in_80_columns, &[ManyNodes]),
        Test::guest_only(another_user_cannot_read_the_figures, &[TwoNodes]),
        Test::guest_only(a_full_disk_leaves_a_log_that_says_what_it_lacks, &[TwoNodes]),
    ];
    tests.into_iter().chain(kernel_figures::tests()).map(|test| test.with(NUMAPOOL)).collect()
}

fn command(arguments: &str) -> Command {
    let mut command = Command::new(NUMAPOOL.path());
    command.args(arguments.replace("PID", &process::id().to_string()).split(' '));
    command
}

fn numapool(arguments: &str) -> Output {
    command(arguments).output().unwrap()
}

#[track_caller]
fn document(arguments: &str) -> Value {
    let output = numapool(&format!("{arguments} --json"));
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

fn figure(document: &Value, node: u32, key: &str) -> usize {
    let row = document["nodes"].as_array().unwrap().iter().find(|it| it["id"] == node);
    row.unwrap()[key].as_u64().unwrap() as usize
}

/// `numa_maps` leaves out the pages that compaction is moving, so this asks a few times while one of its
/// figures is under `least`.
fn document_from_numa_maps(arguments: &str, node: u32, key: &str, least: usize) -> Value {
    let mut tries = (0..10).map(|_| document(arguments));
    tries.find(|it| figure(it, node, key) >= least).unwrap_or_else(|| document(arguments))
}

fn scrape() -> String {
    let mut server = command("stat PID --listen 0").stderr(Stdio::piped()).spawn().unwrap();
    let announced = BufReader::new(server.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let mut stream = TcpStream::connect(announced.split('/').nth(2).unwrap()).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let response = std::io::read_to_string(stream).unwrap();
    server.kill().and_then(|()| server.wait()).unwrap();
    response
}

fn every_view_gives_the_same_peaks() {
    let (near, far) = nodes::two_with_cpus_and_memory();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("log");
    let log = MemoryLog::start(&path).unwrap();
    let config = PoolConfig::new().limit(32 * MIB).when_full(WhenFull::Spill);
    let state = ProcessState::with_config(config).unwrap();
    let take = |node, bytes| Buffer::<u8>::zeroed(state.pool(node).unwrap(), bytes).unwrap();

    let small = sys::run_on_node(near, || {
        let _guard = Step::begin("known").enter("fill");
        let small: Vec<_> = (0..4096).map(|_| take(near, 1024)).collect();
        let _large = take(near, 24 * MIB);
        drop(take(near, 10 * MIB));
        small
    });
    sys::run_on_node(far, || drop(small));
    log.finish().unwrap();

    let (stat, scrape) = (document("stat PID"), scrape());
    let report = document(&format!("report {}", path.display()));
    for (node, known) in [(near, 28 * MIB), (far, 10 * MIB)] {
        let series = format!("numapool_peak_bytes{{node=\"{node}\",pool=\"registry\"}} ");
        let scraped = scrape.lines().find_map(|line| line.strip_prefix(&series)).expect(&scrape);
        let api = state.pool(node).unwrap().stats().peak_bytes();
        assert_eq!([figure(&stat, node, "peak_bytes"), scraped.parse().unwrap()], [api; 2]);
        assert_eq!(figure(&report, node, "peak_bytes"), known);
        assert!(api.abs_diff(known) <= 256 * 1024, "{api} on node {node}");
    }
    assert_eq!(figure(&report, near, "spills"), 1);
    assert_eq!(report["steps"][0]["peak_bytes"], 38 * MIB);
    let routes = json!([
        {"node": far, "thread_node": near, "bytes": 10 * MIB, "blocks": 1},
        {"node": near, "thread_node": far, "bytes": 4 * MIB, "blocks": 4096},
    ]);
    assert_eq!(report["cross_node_frees"], routes);
}

fn where_finds_memory_on_its_node() {
    let (other, chosen) = nodes::two_with_cpus_and_memory();
    let state = ProcessState::new().unwrap();
    let _held = Buffer::<u8>::zeroed(state.pool(chosen).unwrap(), 96 * MIB).unwrap();
    let arguments = format!("where PID --expect {chosen}");
    let pages = document_from_numa_maps(&arguments, chosen, "anonymous_bytes", 96 * MIB);
    assert!((96 * MIB..104 * MIB).contains(&figure(&pages, chosen, "anonymous_bytes")), "{pages}");
    assert_eq!(numapool(&format!("where PID --expect {other}")).status.code(), Some(1));
}

fn top_fits_every_node_in_80_columns() {
    let (state, all) = (ProcessState::new().unwrap(), nodes::with_memory());
    let last = *all.last().unwrap();
    let _held = Buffer::<u8>::zeroed(state.pool(last).unwrap(), 8 * MIB).unwrap();
    let frame = String::from_utf8(numapool("top PID --interval 0.1").stdout).unwrap();
    assert!(frame.lines().all(|line| line.chars().count() <= 80), "{frame}");
    let has_bar = |line: &&str| line.chars().nth(5).is_some_and(|it| "█░▒|·".contains(it));
    let rows: Vec<_> = frame.lines().filter(has_bar).collect();
    assert_eq!(rows.len(), all.len(), "{frame}");
    assert!(rows[0].starts_with(&format!("{last:>4} █")) && rows[0].contains("8.0M"), "{frame}");
}

fn another_user_cannot_read_the_figures() {
    ProcessState::global().unwrap().local_pool().unwrap();
    document("stat PID");
    let output = command("stat PID").uid(65534).gid(65534).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("may not look into"), "{output:?}");
}

fn a_full_disk_leaves_a_log_that_says_what_it_lacks() {
    fs::create_dir_all("/tmp/tiny").unwrap();
    let mount =
        Command::new("mount").args(["-t", "tmpfs", "-o", "size=16k", "none", "/tmp/tiny"]).status();
    assert!(mount.unwrap().success());
    let log = MemoryLog::start("/tmp/tiny/log").unwrap();
    (0..1000).for_each(|_| _ = Step::begin("a step"));
    assert!(log.finish().unwrap_err().to_string().contains("No space left"));
    let report = document("report /tmp/tiny/log");
    let [kept, dropped] = ["events", "dropped"].map(|key| report[key].as_u64().unwrap());
    assert!(kept > 100 && dropped > 0 && kept + dropped == 1000, "{report}");
    assert!(Command::new("umount").arg("/tmp/tiny").status().unwrap().success());
}
