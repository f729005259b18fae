//! `libnumapool.so` under the programs in `c/`, which hold the assertions.

use std::collections::BTreeSet;
use std::process::Command;

use crate::c_api::declared_calls;
use crate::support::{LIBRARY, Scratch, bounded, installed, succeed, text, usable_node};

macro_rules! cases {
    ($run:ident: $($case:ident),* $(,)?) => {$(
        #[test]
        fn $case() {
            $run(stringify!($case));
        }
    )*};
}

fn family(case: &str) {
    let scratch = Scratch::new();
    let program = scratch.compile("family.c", "family", &[]);
    for policy in ["preferred", "strict", "bind"] {
        succeed(scratch.preloaded(&program).arg(case).env("NUMAPOOL_POLICY", policy));
    }
}

cases!(family:
    every_size_is_aligned_and_usable,
    calloc_clears_reused_memory,
    realloc_keeps_the_contents,
    alignments_are_kept,
    bad_requests_fail_cleanly,
    success_leaves_errno_alone,
    trim_gives_memory_back,
    aliases_share_the_heap,
);

fn lifecycle(case: &str) {
    let scratch = Scratch::new();
    let linked = scratch.compile("plugin.c", "linked.so", &["-shared"]);
    let plugin = scratch.compile("plugin.c", "plugin.so", &["-shared"]);
    let program = scratch.compile("lifecycle.c", "lifecycle", &[linked.to_str().unwrap()]);
    let mut command = scratch.preloaded(program);
    if case.contains("forks") {
        command.env("PLUGIN_FORK_HANDLERS", "1");
    }
    succeed(command.arg(case).env("PLUGIN", plugin));
}

cases!(lifecycle:
    allocation_before_and_after_main,
    allocation_after_thread_destructors,
    dlopen_from_several_threads,
    a_thousand_forks_while_threads_allocate,
    ten_thousand_threads_leave_nothing_behind,
    running_out_of_address_space,
);

fn operators(case: &str) {
    let Some(_) = installed("c++") else { return };
    let scratch = Scratch::new();
    let replace =
        if case.contains("own") { "-DREPLACE_BASIC_FORMS" } else { "-UREPLACE_BASIC_FORMS" };
    let program = scratch.compile("operators.cpp", "operators", &["-std=c++17", replace]);
    succeed(scratch.preloaded(program).arg(case));
}

cases!(operators:
    every_form_allocates_and_frees,
    the_other_forms_call_the_programs_own,
    failure_runs_the_handler_and_throws,
);

#[test]
fn new_throws_in_a_plugin_with_its_own_runtime() {
    let Some(_) = installed("c++") else { return };
    let scratch = Scratch::new();
    let program = scratch.compile("late_load.c", "late_load", &[]);
    for runtime in ["-shared-libgcc", "-static-libstdc++"] {
        let plugin =
            scratch.compile("operators.cpp", "plugin.so", &["-std=c++17", "-shared", runtime]);
        let case = "new_throws_in_a_plugin_with_its_own_runtime";
        succeed(scratch.preloaded(&program).arg(case).env("PLUGIN", plugin));
    }
}

#[test]
fn the_library_can_be_opened_and_closed() {
    let scratch = Scratch::new();
    succeed(
        bounded(scratch.compile("late_load.c", "late_load", &[]))
            .arg("the_library_can_be_opened_and_closed")
            .env("LIBRARY", scratch.library())
            .env("NODE", usable_node().to_string()),
    );
}

#[test]
fn the_header_serves_c_and_cpp() {
    let Some(_) = installed("c++") else { return };
    let scratch = Scratch::new();
    for language in [["-xc", "-std=c99"], ["-xc++", "-std=c++11"]] {
        let flags = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-L.", "-lnumapool"];
        let program = scratch.compile("header.c", "header", &[&language[..], &flags].concat());
        succeed(
            bounded(program).arg(usable_node().to_string()).env("LD_LIBRARY_PATH", scratch.path()),
        );
    }
}

#[test]
fn a_program_starts_within_a_small_address_space() {
    let scratch = Scratch::new();
    let script = "ulimit -v 40000 && exec ls /";
    assert!(succeed(scratch.preloaded("sh").args(["-c", script])).contains("proc"));
}

#[test]
fn a_mistaken_variable_is_named_once_and_the_program_goes_on() {
    let scratch = Scratch::new();
    let mistakes = [("NUMAPOOL_POLCY", "strict"), ("NUMAPOOL_HUGE_PAGES", "\x1b[2J")];
    let mut command = scratch.preloaded("ls");
    let output = command.envs(mistakes).env("NUMAPOOL_POLICY", " 'Strict' ").output().unwrap();
    let complaints = text(&output.stderr);
    assert!(output.status.success() && complaints.lines().count() == 2, "{complaints}");
    assert!(complaints.contains("NUMAPOOL_POLCY is not a setting"), "{complaints}");
    assert!(complaints.contains(r"NUMAPOOL_HUGE_PAGES=\x1b[2J is ignored; give on or off"));
}

#[test]
fn the_library_needs_only_libc_and_exports_only_its_interface() {
    let dynamic = succeed(Command::new("readelf").env("LC_ALL", "C").arg("-d").arg(&*LIBRARY));
    for line in dynamic.lines().filter(|line| line.contains("(NEEDED)")) {
        assert!(
            ["[libc.so", "[libgcc_s.so", "[ld-linux"].iter().any(|it| line.contains(it)),
            "{line}"
        );
    }
    assert!(dynamic.contains("NOW NODELETE"), "{dynamic}");

    let symbols = succeed(Command::new("nm").args(["-D", "--defined-only"]).arg(&*LIBRARY));
    let (operators, plain): (BTreeSet<_>, BTreeSet<_>) = symbols
        .lines()
        .filter_map(|line| line.split_whitespace().last())
        .partition(|name| ["_Znw", "_Zna", "_Zdl", "_Zda"].iter().any(|it| name.starts_with(it)));
    assert_eq!(operators.len(), 20);
    let expected = "malloc free calloc realloc reallocarray aligned_alloc memalign posix_memalign \
        valloc pvalloc malloc_usable_size free_sized free_aligned_sized cfree malloc_trim mallopt \
        mallinfo mallinfo2 malloc_stats malloc_info __register_atfork \
        __libc_malloc __libc_free __libc_calloc __libc_realloc \
        __libc_memalign __libc_valloc __libc_pvalloc";
    let declared = declared_calls();
    assert_eq!(plain, expected.split_whitespace().chain(declared.iter().copied()).collect());
}

#[test]
fn a_plugins_constructor_may_wait_for_a_thread_that_calls_new() {
    let scratch = Scratch::new();
    let plugin = scratch.compile("sorting_plugin.cpp", "plugin.so", &["-shared"]);
    let program = scratch.compile("late_load.c", "late_load", &[]);
    succeed(scratch.preloaded(program).arg("a_plugin_loads").env("PLUGIN", plugin));
}
