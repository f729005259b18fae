//! `numapool.h` and `numapool.hpp` as a user gets them: installed, and linked in each way. The programs
//! in `c/` hold the assertions.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::support::{NUMAPOOL, ROOT, Scratch, bounded, installed, succeed, usable_node};

/// The space is part of the test.
static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    // For a guest, which has no cargo.
    if let Some(installed) = std::env::var_os("NUMA_TESTS_FILE_PREFIX") {
        return installed.into();
    }
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("c prefix");
    succeed(Command::new(format!("{ROOT}/scripts/install-c")).arg(&prefix));
    prefix
});

/// The functions of `numapool.h`.
pub fn declared_calls() -> BTreeSet<&'static str> {
    let code = include_str!("../../include/numapool.h").lines();
    let declarations = code.filter(|line| line.starts_with(char::is_lowercase));
    let names = declarations.filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next());
    names.filter(|name| !name.ends_with("_fn")).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Linked {
    AsMalloc,
    Shared,
    Static,
}

/// With the prefix in it, under a name that needs no quoting.
fn scratch() -> Scratch {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink(&*PREFIX, scratch.path().join("prefix")).unwrap();
    scratch
}

fn build(scratch: &Scratch, source: &str, linked: Linked, extra: &[&str]) -> PathBuf {
    let mut query = Command::new("pkg-config");
    query.current_dir(scratch.path()).env("PKG_CONFIG_PATH", "prefix/lib/pkgconfig");
    let flags = succeed(query.args(["--cflags", "--libs"]).args(match linked {
        Linked::AsMalloc => &["numapool"][..],
        Linked::Shared => &["numapool-api"],
        Linked::Static => &["--static", "numapool-api"],
    }));
    let archive = if linked == Linked::Static { "-l:libnumapool-api.a" } else { "-lnumapool-api" };
    let flags = flags.replace("-lnumapool-api", archive);
    let strict = "-Wall -Wextra -Wshadow -Werror -Wl,-rpath,$ORIGIN/prefix/lib";
    let flags = [strict, &flags].into_iter().flat_map(str::split_whitespace);
    scratch.compile(source, "program", &flags.chain(extra.iter().copied()).collect::<Vec<_>>())
}

fn run(scratch: &Scratch, program: &Path, case: &str) -> Command {
    let mut command = bounded(program);
    command.arg(case).current_dir(scratch.path()).env("NODE", usable_node().to_string());
    command
}

/// Each case has a process of its own.
fn run_every_case(source: &str, linked: Linked, standard: &str) {
    let scratch = scratch();
    let program = build(&scratch, source, linked, &[standard]);
    let code = std::fs::read_to_string(format!("{ROOT}/tests/whole_program/c/{source}")).unwrap();
    let cases = code.split("CASE(").skip(1).map(|rest| rest.split_once(')').unwrap().0);
    let is_malloc = (linked == Linked::AsMalloc).then_some(("IS_MALLOC", "1"));
    assert!(cases.clone().count() > 5);
    for case in cases {
        succeed(run(&scratch, &program, case).envs(is_malloc));
    }
}

#[test]
fn c_with_numapool_as_malloc() {
    run_every_case("api.c", Linked::AsMalloc, "-std=gnu11");
}

#[test]
fn c_with_the_shared_library() {
    run_every_case("api.c", Linked::Shared, "-std=gnu11");
}

#[test]
fn c_with_the_static_library() {
    run_every_case("api.c", Linked::Static, "-std=gnu11");
}

#[test]
fn cpp_17_with_numapool_as_new() {
    let Some(_) = installed("c++") else { return };
    run_every_case("api.cpp", Linked::AsMalloc, "-std=c++17");
}

#[test]
fn cpp_20_with_the_static_library() {
    let Some(_) = installed("c++") else { return };
    run_every_case("api.cpp", Linked::Static, "-std=c++20");
}

#[test]
fn under_the_preload_the_shared_library_gives_way_to_it() {
    let scratch = scratch();
    let program = build(&scratch, "api.c", Linked::Shared, &[]);
    let mut command = scratch.preloaded(program);
    command.arg("malloc_is_ours_only_where_it_should_be").env("IS_MALLOC", "1");
    succeed(command.env("NODE", usable_node().to_string()));
}

#[test]
fn the_shared_library_can_be_opened_and_closed() {
    let scratch = Scratch::new();
    let program = scratch.compile("late_load.c", "late_load", &[]);
    let mut command = run(&scratch, &program, "the_library_can_be_opened_and_closed");
    succeed(command.env("LIBRARY", PREFIX.join("lib/libnumapool-api.so")));
}

#[test]
fn a_plugin_with_the_static_library_can_be_opened_and_closed() {
    let scratch = scratch();
    let plugin = build(&scratch, "api.c", Linked::Static, &["-shared"]);
    let program = scratch.compile("late_load.c", "late_load", &[]);
    let mut command = run(&scratch, &program, "the_library_can_be_opened_and_closed");
    succeed(command.env("LIBRARY", plugin));
}

#[test]
fn both_libraries_define_the_headers_calls_and_nothing_else() {
    assert!(declared_calls().contains("numapool_pool_add_visitor"));
    for (file, table) in [("libnumapool-api.so", "-D"), ("libnumapool-api.a", "-g")] {
        let mut nm = Command::new("nm");
        let symbols =
            succeed(nm.args([table, "--defined-only"]).arg(PREFIX.join("lib").join(file)));
        let names = symbols.lines().filter_map(|line| line.split_whitespace().nth(2));
        assert_eq!(names.collect::<BTreeSet<_>>(), declared_calls(), "{file}");
    }
}

#[test]
fn a_profile_names_the_caller_with_either_library() {
    for linked in [Linked::Shared, Linked::Static] {
        let scratch = scratch();
        let program = build(&scratch, "api.c", linked, &[]);
        succeed(&mut run(&scratch, &program, "a_profile_is_written_when_asked"));
        let mut profile = bounded(NUMAPOOL);
        let json =
            succeed(profile.args(["profile", "--json"]).arg(scratch.path().join("heap.dump")));
        let largest = &serde_json::from_str::<Value>(&json).unwrap()["sites"][0];
        assert_eq!(largest["function"], "load_table", "{json}");
        assert_eq!(largest["live_bytes"], 32 << 20, "{json}");
    }
}

#[test]
fn cmake_finds_each_target_and_refuses_a_later_version() {
    let Some(cmake) = installed("cmake") else { return };
    let scratch = Scratch::new();
    let project = format!(
        "cmake_minimum_required(VERSION 3.11)
         project(user C)
         find_package(numapool 999 QUIET)
         if(numapool_FOUND)
           message(FATAL_ERROR \"found a version that does not exist\")
         endif()
         find_package(numapool {} EXACT REQUIRED)
         find_package(numapool REQUIRED)
         foreach(target numapool api api_static)
           add_executable(${{target}} \"{ROOT}/tests/whole_program/c/api.c\")
           target_link_libraries(${{target}} numapool::${{target}} pthread dl)
         endforeach()",
        env!("CARGO_PKG_VERSION")
    );
    std::fs::write(scratch.path().join("CMakeLists.txt"), project).unwrap();
    for arguments in [&["."][..], &["--build", "."]] {
        let mut step = bounded(&cmake);
        succeed(
            step.args(arguments).current_dir(scratch.path()).env("CMAKE_PREFIX_PATH", &*PREFIX),
        );
    }
    for target in ["numapool", "api", "api_static"] {
        let program = scratch.path().join(target);
        let mut command = run(&scratch, &program, "malloc_is_ours_only_where_it_should_be");
        succeed(command.envs((target == "numapool").then_some(("IS_MALLOC", "1"))));
    }
}
