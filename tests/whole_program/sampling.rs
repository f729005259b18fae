//! What the sampler records in whole programs, and that it never hangs or crashes them.

use std::collections::BTreeMap;
use std::fs;
use std::hint::black_box;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use numapool::staging::StagingPool;
use numapool::{Account, BigBufferBuilder, Buffer, ProcessState, Scope};
use serde_json::Value;

use crate::child;
use crate::support::{NUMAPOOL, Running, Scratch, bounded, installed, succeed, text, usable_node};

const OPTIMISED: [&str; 2] = ["-O2", "-fomit-frame-pointer"];
const CUT_SHORT: &str = "(stack cut short)";
const MIB: u64 = 1 << 20;

#[derive(Debug, Default)]
struct Site {
    live_bytes: u64,
    callers: Vec<String>,
}

/// By function.
fn sites(source: impl AsRef<Path>) -> BTreeMap<String, Site> {
    let json = succeed(bounded(NUMAPOOL).args(["profile", "--json"]).arg(source.as_ref()));
    let mut sites = BTreeMap::<String, Site>::new();
    for row in serde_json::from_str::<Value>(&json).unwrap()["sites"].as_array().unwrap() {
        let site = sites.entry(row["function"].as_str().unwrap().into()).or_default();
        site.live_bytes += row["live_bytes"].as_u64().unwrap();
        site.callers = serde_json::from_value(row["callers"].clone()).unwrap();
    }
    sites
}

/// The sites at the end of a case.
fn run(scratch: &Scratch, program: &Path, case: &str, interval: &str) -> BTreeMap<String, Site> {
    let mut command = scratch.preloaded(program);
    command.arg(case).current_dir(scratch.path()).env("NODE", usable_node().to_string());
    succeed(command.env("NUMAPOOL_PROFILE", interval).env("NUMAPOOL_PROFILE_AT_EXIT", "dump"));
    let sites = sites(scratch.path().join("dump"));
    fs::remove_file(scratch.path().join("dump")).unwrap();
    sites
}

fn compile_plugins(scratch: &Scratch, build_id: &str) {
    for (product, name, room) in [
        ("first.so", "-DNAME=plugin_a", "-DROOM=1000"),
        ("second.so", "-DNAME=plugin_b", "-DROOM=3000"),
    ] {
        let flags = [&OPTIMISED[..], &["-shared", name, room, build_id]].concat();
        scratch.compile("stacks_plugin.c", product, &flags);
    }
}

fn compile_sampled(scratch: &Scratch) -> Option<PathBuf> {
    installed("c++")?;
    let rpath = format!("-Wl,-rpath,{}", scratch.path().display());
    Some(scratch.compile("sampled.cpp", "sampled", &["-std=c++17", "-L.", "-lnumapool", &rpath]))
}

#[test]
fn stacks_are_right_without_frame_pointers_and_cut_short_where_they_cannot_be_walked() {
    let scratch = Scratch::new();
    for position in ["-pie", "-no-pie"] {
        let program =
            scratch.compile("stacks.c", &position[1..], &[&OPTIMISED[..], &[position]].concat());
        let sites = run(&scratch, &program, "every_kind_of_stack", "1B");
        let callers = |function: &str| &sites[function].callers;
        assert_eq!(
            callers("in_odd_frames"),
            &["realigned", "growing", "vast", "every_kind_of_stack", "main", "_start"]
        );
        assert_eq!(callers("in_small_thread"), &["small_thread"]);
        assert_eq!(callers("in_handler")[0], "handler");
        if cfg!(target_arch = "x86_64") {
            assert_eq!(callers("in_handler")[1..3], ["interrupted", "every_kind_of_stack"]);
        }
        assert_eq!(callers("in_coroutine")[0], "coroutine");
        assert!(!callers("in_coroutine").contains(&"main".into()));
        assert!(
            matches!(&callers("in_jit_code")[..], [code, end] if code.starts_with("0x") && end == CUT_SHORT)
        );
        assert_eq!(callers("in_corrupt_frame")[0], "corrupt");
    }
    // The thread with the smallest stack there can be had room to write this.
    assert!(sites(scratch.path().join("refusal")).contains_key("in_small_thread"));
}

#[test]
fn a_plugin_at_an_unloaded_ones_address_has_its_own_rules_and_names() {
    let scratch = Scratch::new();
    let program = scratch.compile("stacks.c", "stacks", &OPTIMISED);
    for build_id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        compile_plugins(&scratch, build_id);
        for case in ["plugins_in_turn", "plugins_in_a_sandbox"] {
            let sites = run(&scratch, &program, case, "1B");
            for site in [&sites["plugin_a"], &sites["plugin_b"]] {
                assert_eq!((site.live_bytes, &*site.callers[0]), (2 * 112, "plugins_in_turn"));
                assert_eq!(site.callers.last().unwrap(), "_start");
            }
        }
        let sites = run(&scratch, &program, "plugins_unloaded_under_a_thread", "1B");
        assert_eq!(sites["plugin_a"].callers, ["enter_plugin"]);
    }
}

#[test]
fn sampling_every_block_takes_no_lock_of_the_loader_or_of_libgcc() {
    let Some(_) = installed("c++") else { return };
    let scratch = Scratch::new();
    compile_plugins(&scratch, "-Wl,--build-id");
    scratch.compile("plugin.c", "plugin.so", &["-shared"]);
    let program = scratch.compile("runtime_locks.cpp", "locks", &["-std=c++17"]);
    let sites = run(&scratch, &program, "", "1B");
    assert_eq!(sites["plugin_a"].live_bytes, 112);
    assert!(!sites.contains_key("plugin_b"), "only the child called it");
}

#[test]
fn every_way_in_from_c_and_cpp_is_sampled() {
    let scratch = Scratch::new();
    let Some(program) = compile_sampled(&scratch) else { return };
    let sites = run(&scratch, &program, "every_way_in", "1B");
    for way in "malloc calloc realloc aligned_alloc posix_memalign new aligned_new node".split(' ')
    {
        assert_eq!(sites[&format!("by_{way}")].live_bytes, 4096, "{way}");
    }
    assert_eq!(sites["by_resizing"].live_bytes, 8 * MIB);
    assert!(!sites.contains_key("before_resizing") && !sites.contains_key("freed"));
}

#[test]
fn every_way_in_from_rust_is_sampled() {
    const BYTES: usize = 2 * MIB as usize;
    child::alone(|| {
        let (node, state) = (usable_node(), ProcessState::global().unwrap());
        let pool = state.pool(node).unwrap();
        let staging = StagingPool::on(state, node).build(()).unwrap();
        let big = BigBufferBuilder::new(state).node(node);
        let (scope, account) = (Scope::new(pool), Account::new("request").unwrap());
        let mebibytes = || {
            let sites = sites(std::process::id().to_string());
            // Reading the profile takes a little memory of its own.
            sites.values().map(|site| site.live_bytes).sum::<u64>() / MIB
        };
        numapool::profile::start(4096).unwrap();
        let blocks = black_box((
            vec![0u8; BYTES],
            Buffer::<u8>::zeroed(pool, BYTES).unwrap(),
            Buffer::<u8, _>::zeroed(&scope, BYTES).unwrap(),
            staging.try_acquire(BYTES).unwrap(),
            big.zeroed::<u8>(BYTES).unwrap(),
            {
                let _inside = account.enter();
                vec![0u8; BYTES]
            },
        ));
        assert_eq!(mebibytes(), 12);
        drop(blocks);
        assert_eq!(mebibytes(), 0);
    });
}

#[test]
fn a_site_of_256_mib_is_estimated_within_15_percent_in_small_blocks_and_in_large() {
    let scratch = Scratch::new();
    let Some(program) = compile_sampled(&scratch) else { return };
    let sites = run(&scratch, &program, "sites_of_256_mib", "on");
    // One estimate misses by chance once in 1,400 runs, the median of three once in a million.
    let mut small = ["small_1", "small_2", "small_3"].map(|name| sites[name].live_bytes);
    small.sort();
    assert!(small[1].abs_diff(256 * MIB) < 256 * MIB * 15 / 100, "{small:?}");
    assert_eq!(sites["large"].live_bytes, 256 * MIB);
}

#[test]
fn c_turns_sampling_on_and_off_and_each_process_leaves_its_dumps() {
    let scratch = Scratch::new();
    let Some(program) = compile_sampled(&scratch) else { return };
    let folder = scratch.directory("dumps");
    fs::write(folder.join("refusal"), "precious").unwrap();
    let pids = succeed(bounded(program).arg("switches_and_dumps").current_dir(&folder));
    let (parent, child) = pids.split_once(' ').unwrap();
    let functions = |dump: String| Vec::from_iter(sites(folder.join(dump)).into_keys());
    assert_eq!(functions(format!("refusal.{parent}")), ["while_on"]);
    assert_eq!(functions(format!("exit-{child}")), ["after_refusal", "in_child", "while_on"]);
    assert_eq!(functions(format!("exit-{parent}")), ["after_refusal", "while_on"]);
    assert_eq!(fs::read_to_string(folder.join("refusal")).unwrap(), "precious");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 4);
}

#[test]
fn a_dump_follows_no_link_and_children_draw_their_own_samples() {
    let scratch = Scratch::new();
    let (program, folder) =
        (scratch.compile("sampled_hosts.c", "sampled_hosts", &[]), scratch.directory("dumps"));
    std::os::unix::fs::symlink(scratch.path().join("target"), folder.join("dump")).unwrap();
    succeed(
        scratch
            .preloaded(program)
            .arg("workers")
            .env("NUMAPOOL_PROFILE_AT_EXIT", folder.join("dump")),
    );
    assert!(!scratch.path().join("target").exists());
    let sizes =
        fs::read_dir(folder).unwrap().filter_map(|it| fs::metadata(it.unwrap().path()).ok());
    let sizes: Vec<_> = sizes.map(|it| it.len()).collect();
    assert!(sizes.len() == 12 && sizes.iter().any(|&size| size != sizes[0]), "{sizes:?}");
}

#[test]
fn a_walk_off_the_top_of_a_coroutines_stack_cannot_fault() {
    let scratch = Scratch::new();
    let program = scratch.compile("sampled_hosts.c", "sampled_hosts", &["-O2"]);
    succeed(
        scratch
            .preloaded(program)
            .arg("beside_a_page_that_comes_and_goes")
            .env("NUMAPOOL_PROFILE", "1B"),
    );
}

#[test]
fn a_dump_that_cannot_be_written_is_reported_and_harms_nothing() {
    let scratch = Scratch::new();
    for (script, path, complaint) in [
        ("exec true", "missing/dump", "NUMAPOOL_PROFILE_AT_EXIT=missing/dump is ignored: No such"),
        ("ulimit -f 0; exec true", "dump", "/dump: File too large"),
        ("ulimit -v 40000; exec true", "dump", "cannot take heap samples"),
    ] {
        let mut command = scratch.preloaded("sh");
        command.args(["-c", script]).current_dir(scratch.path());
        let output = command.env("NUMAPOOL_PROFILE_AT_EXIT", path).output().unwrap();
        assert!(output.status.success() && text(&output.stderr).contains(complaint), "{output:?}");
    }
}

#[test]
fn only_someone_who_may_read_a_processs_memory_gets_its_stacks() {
    let scratch = Scratch::new();
    let (Some(program), Some(_)) = (compile_sampled(&scratch), installed("setpriv")) else {
        return;
    };
    let mut command = Command::new(program);
    command.arg("keeping_secrets").env("NUMAPOOL_PROFILE", "1B");
    let mut server = Running(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    BufReader::new(server.0.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let mut reader = bounded("setpriv");
    if nix::unistd::geteuid().is_root() {
        reader.args(["--bounding-set=-all", "--inh-caps=-all"]);
    }
    let output = reader.args([NUMAPOOL, "profile", &server.0.id().to_string()]).output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &[][..]));
    assert!(text(&output.stderr).contains("the right to read its memory"), "{output:?}");
}
