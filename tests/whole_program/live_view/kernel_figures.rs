//! Resident bytes, room and process trees, and the alert rules over them.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::service::Service;
use super::{MIB, first_line, get, listen, numapool, total};
use crate::support::{
    NUMAPOOL, ROOT, Running, Scratch, bounded, installed, succeed, text, usable_node,
};

/// On one node, where no block is left to first touch.
fn run(scratch: &Scratch, flags: &[&str]) -> Command {
    let mut command = Command::new(NUMAPOOL);
    command.env("NUMAPOOL_LIBRARY", scratch.library()).env_remove("PYTHONMALLOC");
    command.args(["run", "--node", &usable_node().to_string()]).args(flags);
    command
}

fn service(scratch: &Scratch, flags: &[&str]) -> Service {
    Service::start(run(scratch, flags).arg(scratch.compile("service.c", "service", &[])))
}

#[track_caller]
fn assert_mib(command: &str, key: &str, expected: Range<u64>) {
    let bytes = total(command, key);
    assert!(expected.contains(&(bytes / MIB)), "{key} of `{command}` is {bytes}");
}

/// With its lines joined, since notes are wrapped.
fn shown(command: &str) -> String {
    numapool(command).replace('\n', " ")
}

/// The sum of a metric's series.
fn scraped(address: &str, name: &str) -> u64 {
    let metrics = get(address, "/metrics").unwrap();
    let series = metrics.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
    let values = series.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap());
    values.reduce(|a, b| a + b).expect(&metrics)
}

#[test]
fn memory_outside_the_heap_shows_however_much_is_held_untouched() {
    let scratch = Scratch::new();
    let mut service = service(&scratch, &[]);
    service.order("malloc 500,malloc 10,fill 1");
    let stat = format!("stat {}", service.pid());
    assert!(!shown(&stat).contains("outside the heap"));
    service.order("mmap 40,fill 1");
    assert_mib(&stat, "held_bytes", 510..520);
    assert_mib(&stat, "resident_heap_bytes", 10..15);
    assert_mib(&stat, "resident_outside_bytes", 40..42);
    let words = shown(&stat);
    assert!(words.contains("MiB is outside the heap") && !words.contains("Python"), "{words}");

    let rollup = fs::read_to_string(format!("/proc/{}/smaps_rollup", service.pid())).unwrap();
    let kib: u64 =
        rollup.split_whitespace().skip_while(|&it| it != "Rss:").nth(1).unwrap().parse().unwrap();
    assert!(total(&stat, "resident_bytes").abs_diff(kib << 10) < MIB / 4, "{rollup}");
}

#[test]
fn python_is_told_how_to_bring_its_objects_in() {
    let Some(python) = installed("python3") else { return };
    let script = "objects = [None] * 200_000\n\
                  for n in range(200_000): objects[n] = str(n).zfill(200)\n\
                  import os, sys; print(os.getpid(), flush=True); sys.stdin.read()";
    let scratch = Scratch::new();
    for is_inside in [false, true] {
        let mut command = run(&scratch, &["--summary"]);
        command
            .arg(&python)
            .args(["-c", script])
            .envs(is_inside.then_some(("PYTHONMALLOC", "malloc")));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut program = Running(command.spawn().unwrap());
        let pid = first_line(program.0.stdout.take().unwrap());
        let key = if is_inside { "resident_heap_bytes" } else { "resident_outside_bytes" };
        assert_mib(&format!("stat {pid}"), key, 46..70);
        let views =
            [format!("stat {pid}"), format!("top {pid} --interval 0.5")].map(|it| shown(&it));

        // The summary has seen it all by the time that it has read the pages twice more.
        let reads = || fs::read_to_string(format!("/proc/{}/io", program.0.id())).unwrap();
        for _ in 0..3 {
            let before = reads();
            super::eventually(|| (reads() != before).then_some(()).ok_or(before.clone()));
        }
        drop(program.0.stdin.take());
        let summary = std::io::read_to_string(program.0.stderr.take().unwrap()).unwrap();
        assert!(summary.contains("MiB resident"), "{summary}");
        assert_eq!(summary.contains("the largest process peaked at"), !is_inside, "{summary}");
        for view in views.into_iter().chain([summary]) {
            assert_eq!(view.contains("set PYTHONMALLOC=malloc"), !is_inside, "{view}");
        }
    }
}

#[test]
fn room_is_what_the_tightest_limit_leaves() {
    let scratch = Scratch::new();
    let mut service = service(&scratch, &["--limit", "64M"]);
    service.order("malloc 56");
    let stat: Value =
        serde_json::from_str(&numapool(&format!("stat {} --json", service.pid()))).unwrap();
    let node = stat["nodes"].as_array().unwrap().iter().find(|it| it["id"] == usable_node().get());
    let left = 64 * MIB - node.unwrap()["held_bytes"].as_u64().unwrap();
    let expected =
        serde_json::json!({"limit": "pool", "limit_bytes": 64 * MIB, "left_bytes": left});
    assert!(node.unwrap()["room"] == expected && left <= 8 * MIB, "{stat}");
    assert!(shown(&format!("stat {}", service.pid())).contains("the pool's 64 MiB"));
}

#[test]
fn a_tree_counts_shared_pages_once_and_its_counters_only_rise() {
    let scratch = Scratch::new();
    let mut service = service(&scratch, &["--limit", "100M", "--when-full", "fail"]);
    service.order("malloc 999,malloc 85,fill 1,fork 0,fork 0,fork 0");
    let pid = service.pid();
    assert_mib(&format!("stat {pid}"), "resident_heap_bytes", 85..88);
    assert!(shown(&format!("stat {pid}")).contains("--tree adds them"));
    for command in [format!("stat {pid} --tree"), format!("top {pid} --tree --interval 0.1")] {
        assert_mib(&command, "held_bytes", 340..360);
        assert_mib(&command, "resident_bytes", 85..92);
        let words = shown(&command);
        assert!(words.contains("and 3 descendants") && words.contains("share once"), "{words}");
    }

    let (_server, address) = listen(&format!("{pid} --tree"));
    assert!((85..92).contains(&(scraped(&address, "numapool_resident_bytes") / MIB)));
    let at_first = scraped(&address, "numapool_failures_total");
    // A worker inherits one refusal, which is not new. The second also has one of its own.
    for (order, processes, failures) in [("fork 0", 5, 0), ("fork 999", 6, 1), ("kill 9", 5, 1)] {
        service.order(order);
        assert_eq!(scraped(&address, "numapool_processes"), processes, "{order}");
        assert_eq!(scraped(&address, "numapool_failures_total"), at_first + failures, "{order}");
    }
}

#[test]
fn a_tree_may_start_at_a_wrapper_without_figures() {
    let scratch = Scratch::new();
    let mut shell = Command::new("sh");
    shell.args(["-c", "LD_PRELOAD=$0 \"$1\"; true"]).arg(scratch.library());
    let mut service = Service::start(shell.arg(scratch.compile("service.c", "service", &[])));
    service.order("malloc 8,fill 1");
    assert_mib(&format!("stat {} --tree", service.pid()), "resident_heap_bytes", 8..11);

    let bare = Running(Command::new("sleep").arg("240").spawn().unwrap());
    let output = bounded(NUMAPOOL).args(["stat", "--tree", &bare.0.id().to_string()]).output();
    assert!(text(&output.unwrap().stderr).contains("shares no figures"));
}

#[test]
fn a_heap_profile_is_served_only_when_asked_for_and_only_of_the_tree() {
    let scratch = Scratch::new();
    let program = scratch.compile("service.c", "service", &[]);
    let mut sampled = Service::start(run(&scratch, &[]).arg(program).env("NUMAPOOL_PROFILE", "on"));
    sampled.order("malloc 32,fork 64");
    let pid = sampled.pid();
    let fetch = |arguments: &str, query: &str| {
        let (_server, address) = listen(arguments);
        let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), Vec::new());
        write!(stream, "GET /debug/pprof/heap{query} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_end(&mut response).unwrap();
        let body =
            response.split_off(response.windows(4).position(|it| it == b"\r\n\r\n").unwrap() + 4);
        (text(&response)[9..12].parse::<u16>().unwrap(), body)
    };
    let live_mib = |(status, body): (u16, Vec<u8>)| {
        assert_eq!(status, 200, "{}", text(&body));
        let path = scratch.path().join("heap.pb.gz");
        fs::write(&path, body).unwrap();
        let profile = succeed(bounded(NUMAPOOL).args(["profile", "--json"]).arg(path));
        profile.parse::<Value>().unwrap()["sites"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["live_bytes"].as_u64().unwrap())
            .sum::<u64>()
            / MIB
    };
    let worker = numapool(&format!("stat {pid} --tree --json")).parse::<Value>().unwrap();
    let worker = worker["pids"].as_array().unwrap().iter().find(|it| **it != pid).unwrap();
    let (tree, worker) = (format!("{pid} --pprof --tree"), format!("?gc=1&pid={worker}"));
    assert_eq!(live_mib(fetch(&format!("{pid} --pprof"), "")), 32);
    assert_eq!(live_mib(fetch(&tree, &worker)), 96);

    let mut unsampled = service(&scratch, &[]);
    unsampled.order("malloc 1");
    for (arguments, query, status, words) in [
        (pid.to_string(), String::new(), 404, "--pprof"),
        (format!("{pid} --pprof"), worker, 404, "--tree"),
        (tree, format!("?pid={}", unsampled.pid()), 404, "--tree"),
        (format!("{} --pprof", unsampled.pid()), String::new(), 503, "NUMAPOOL_PROFILE"),
    ] {
        let (found, body) = fetch(&arguments, &query);
        assert!(found == status && text(&body).contains(words), "{arguments}: {}", text(&body));
    }
}

#[test]
fn the_alert_rules_pass_their_tests_and_name_only_what_is_served() {
    let Some(promtool) = installed("promtool") else { return };
    succeed(bounded(promtool).args([
        "test",
        "rules",
        &format!("{ROOT}/packaging/alerts-test.yml"),
    ]));
    let metrics = {
        let _pool = numapool::ProcessState::global().unwrap().local_pool().unwrap();
        numapool::Observer::new().current().unwrap().to_prometheus()
    };
    let rules = fs::read_to_string(format!("{ROOT}/packaging/alerts.yml")).unwrap();
    let words = rules.split(|it: char| !it.is_alphanumeric() && it != '_');
    let names: Vec<_> = words.filter(|word| word.starts_with("numapool_")).collect();
    assert!(names.len() > 10);
    for name in names {
        assert!(metrics.contains(&format!("\n{name}{{node=")), "{name} is not in {metrics}");
    }
}
