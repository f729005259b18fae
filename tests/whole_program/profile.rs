//! `numapool profile` and `run --profile`, on programs whose call sites are known.

use std::collections::HashMap;
use std::fs;
use std::hint::black_box;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::child;
use crate::support::{NUMAPOOL, Running, Scratch, bounded, installed, succeed, text, usable_node};

const MIB: u64 = 1 << 20;
/// So short that each block of 1 MiB is a sample, and stands for itself alone.
const INTERVAL: usize = 16 << 10;

/// `c/profiled.c`, at one of its stops.
struct Stopped(Running);

impl Stopped {
    fn start(scratch: &Scratch, program: &Path) -> Self {
        let mut command = Command::new(program);
        command.env("LD_PRELOAD", scratch.library()).env("NUMAPOOL_PROFILE", INTERVAL.to_string());
        let child = command.arg("stages").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut stopped = Self(Running(child.unwrap()));
        stopped.wait_for_stop();
        stopped
    }

    fn wait_for_stop(&mut self) {
        self.0.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    }

    fn go_on(&mut self) {
        self.0.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        self.wait_for_stop();
    }

    fn pid(&self) -> u32 {
        self.0.0.id()
    }
}

fn numapool(scratch: &Scratch, arguments: &str) -> Command {
    let mut command = bounded(NUMAPOOL);
    command.current_dir(scratch.path()).args(arguments.split(' '));
    command.env("NUMAPOOL_LIBRARY", scratch.library()).env("TMPDIR", scratch.directory("tmp"));
    command.env("NUMAPOOL_PROFILE", INTERVAL.to_string());
    command
}

fn sites(scratch: &Scratch, arguments: &str) -> Vec<Value> {
    let json = succeed(&mut numapool(scratch, &format!("profile --json {arguments}")));
    serde_json::from_str::<Value>(&json).unwrap()["sites"].as_array().unwrap().clone()
}

/// The sites of 1 MiB or more, largest first, as "function MIB".
fn large(sites: &[Value]) -> Vec<String> {
    let mib = |site: &Value| (site["live_bytes"].as_u64().unwrap() + MIB / 4) / MIB;
    let large = sites.iter().filter(|site| mib(site) > 0);
    large.map(|site| format!("{} {}", site["function"].as_str().unwrap(), mib(site))).collect()
}

#[test]
fn a_running_program_shows_what_is_live_what_was_at_the_peak_and_what_grew() {
    let scratch = Scratch::new();
    let mut program = Stopped::start(&scratch, &scratch.compile("profiled.c", "program", &["-g"]));
    let pid = program.pid();
    let live = sites(&scratch, &pid.to_string());
    let expected = ["add_leaf 4", "copy_name 2", "exported_neighbour 1", "odd_name 1"];
    assert_eq!(large(&live), expected);
    assert_eq!(live[0]["callers"][0], "build_index");
    assert!(live[0]["file"].as_str().unwrap().ends_with("profiled.c"), "{}", live[0]);

    succeed(&mut numapool(&scratch, &format!("profile {pid} -o before.pb.gz")));
    let json = succeed(&mut numapool(&scratch, "profile before.pb.gz --json"));
    fs::write(scratch.path().join("before.json"), json).unwrap();
    assert_eq!(large(&sites(&scratch, "before.pb.gz --peak")), ["sort_in_scratch 12"]);
    program.go_on();
    for earlier in ["before.pb.gz", "before.json"] {
        assert_eq!(large(&sites(&scratch, &format!("{pid} --since {earlier}"))), ["fill_cache 3"]);
    }
}

#[test]
fn a_flame_graph_has_the_programs_names_as_text_and_none_of_ours() {
    let scratch = Scratch::new();
    scratch.compile("profiled.c", "program", &[]);
    succeed(&mut numapool(&scratch, "run --profile heap.svg ./program stages"));
    let svg = fs::read_to_string(scratch.path().join("heap.svg")).unwrap();
    assert!(svg.contains("<title>&lt;script&gt;a;b&amp;c 12 (1,048,576 bytes"), "{svg}");
    assert!(!svg.contains("numapool::") && !svg.contains("<title>malloc"), "{svg}");
}

#[test]
fn a_stripped_program_gives_offsets_until_its_debug_file_is_there_even_once_replaced() {
    let scratch = Scratch::new();
    let path =
        scratch.compile("profiled.c", "program", &["-g", "-rdynamic", "-Wl,--build-id=0xabcdef01"]);
    let shell = |line| succeed(bounded("sh").current_dir(scratch.path()).args(["-ec", line]));
    shell(
        "objcopy --only-keep-debug program program.debug
        objcopy --strip-all --add-gnu-debuglink=program.debug program
        mv program.debug away",
    );
    let mut program = Stopped::start(&scratch, &path);
    program.go_on();
    let pid = program.pid().to_string();

    let stripped = sites(&scratch, &pid);
    let offset = stripped[1]["function"].as_str().unwrap().strip_prefix("program+").unwrap();
    assert!(shell(&format!("addr2line -f -e away {offset}")).starts_with("fill_cache\n"));
    assert_eq!(stripped[1]["binary"], path.canonicalize().unwrap().to_str().unwrap());
    assert_eq!(stripped[1]["build_id"], "abcdef01");
    assert!(large(&stripped).contains(&"exported_neighbour 1".to_owned()), "{stripped:?}");

    let upgrade =
        scratch.compile("profiled.c", "upgrade", &["-Dfill_cache=wrong", "-Wl,--build-id"]);
    fs::rename(upgrade, &path).unwrap();
    fs::rename(scratch.path().join("away"), scratch.path().join("program.debug")).unwrap();
    assert_eq!(large(&sites(&scratch, &pid))[1], "fill_cache 3");
}

#[test]
fn a_cpp_site_is_outside_the_standard_library() {
    for flags in [&["-O0"][..], &["-O2", "-g1", "-fno-optimize-sibling-calls"]] {
        let scratch = Scratch::new();
        scratch.compile("profiled.cpp", "program", flags);
        succeed(&mut numapool(&scratch, "run --profile heap.pb.gz ./program"));
        let sites = large(&sites(&scratch, "heap.pb.gz"));
        assert!(
            sites[0].starts_with("core::load(std::map<") && sites[0].ends_with(" 4"),
            "{sites:?}"
        );
        assert!(sites[1].starts_with("core::greet(") && sites.len() == 2, "{sites:?}");
    }
}

#[inline(never)]
fn load_table() -> HashMap<u64, [u8; 1000]> {
    black_box((0..3000).map(|key| (key, [0; 1000])).collect())
}

#[inline(never)]
fn fill_buffer() -> numapool::Buffer<u8> {
    let pool = numapool::ProcessState::global().unwrap().pool(usable_node()).unwrap();
    black_box(numapool::Buffer::zeroed(pool, 2 << 20).unwrap())
}

#[test]
fn a_rust_program_profiles_itself_between_start_and_stop() {
    child::alone(|| {
        let refusal = numapool::profile::pprof().unwrap_err().to_string();
        assert!(refusal.contains("profile::start"), "{refusal}");
        numapool::profile::start(INTERVAL).unwrap();
        let _sampled = (load_table(), fill_buffer());
        numapool::profile::stop();
        let _unsampled = load_table();

        let scratch = Scratch::new();
        fs::write(scratch.path().join("heap.pb.gz"), numapool::profile::pprof().unwrap()).unwrap();
        let expected =
            ["load_table 4", "fill_buffer 2"].map(|it| format!("{}::{it}", module_path!()));
        assert_eq!(large(&sites(&scratch, "heap.pb.gz")), expected);
    });
}

#[test]
fn a_program_that_aborts_when_refused_still_leaves_its_profile() {
    let scratch = Scratch::new();
    scratch.compile("profiled.c", "program", &[]);
    let line =
        "run --limit 16M --when-full fail --profile heap.pb.gz ./program aborts_when_refused";
    let status = numapool(&scratch, line).status().unwrap();
    assert!(status.signal() == Some(libc::SIGABRT) || status.code() == Some(134), "{status}");
    let table = succeed(&mut numapool(&scratch, "profile heap.pb.gz"));
    assert!(table.contains(" leak\n") && table.contains("a request was refused"), "{table}");
    assert_eq!(fs::read_dir(scratch.directory("tmp")).unwrap().count(), 0);

    let mut killed = numapool(&scratch, "run --profile heap.pb.gz sh -c");
    let complaint = text(&killed.arg("kill -9 $$").output().unwrap().stderr);
    assert!(complaint.contains("left no profile"), "{complaint}");
    assert_eq!(succeed(&mut numapool(&scratch, "profile heap.pb.gz")), table);
}

#[test]
fn unchanged_python_names_its_functions() {
    let Some(python) = installed("python3") else { return };
    let scratch = Scratch::new();
    let mut run = numapool(&scratch, "run --profile heap.pb.gz");
    succeed(run.arg(python).args(["-c", "import json; bytearray(40 << 20)"]));
    let mut sites = sites(&scratch, "heap.pb.gz --peak");
    // Debian's Arm build calls `malloc` from a function whose name is stripped.
    if cfg!(target_arch = "aarch64") && sites[0]["function"].as_str().unwrap().contains("+0x") {
        sites[0]["function"] = sites[0]["callers"][0].clone();
    }
    assert_eq!(large(&sites)[0], "PyByteArray_Resize 40");
}

#[test]
fn unchanged_sqlite_names_its_functions_and_go_filters_them_by_node() {
    let Some(sqlite) = installed("sqlite3") else { return };
    let (scratch, node) = (Scratch::new(), usable_node());
    let query = "create table t as with recursive n(i) as (select 1 union all select i + 1 from n \
        where i < 8000) select randomblob(1000) from n";
    // Under a shell that outlives it, whose own dump must not be the one that is kept.
    let mut run = numapool(&scratch, &format!("run --node {node} --profile heap.pb.gz bash -c"));
    succeed(run.arg(r#""$0" :memory: "$1"; exit"#).arg(sqlite).arg(query));
    let largest = sites(&scratch, "heap.pb.gz --peak").swap_remove(0);
    assert!(largest["live_bytes"].as_u64().unwrap() > 6 * MIB, "{largest}");
    assert!(largest["callers"].as_array().unwrap().contains(&"sqlite3_step".into()), "{largest}");

    let Some(go) = installed("go") else { return };
    for (node, is_listed) in [(node.get(), true), (node.get() + 1, false)] {
        let mut pprof = bounded(&go);
        pprof.args(["tool", "pprof", "-top", "-alloc_space", &format!("-tagfocus=node=^{node}$")]);
        let top = succeed(pprof.arg(scratch.path().join("heap.pb.gz")));
        assert_eq!(top.contains("sqlite3_step"), is_listed, "{top}");
    }
}
