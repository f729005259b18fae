//! C++ programs that CMake has built outside the checkout, against the installed package.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use numa_tests::Machine::TwoNodes;
use numa_tests::{HostFile, LIBRARY, MIB, Test, sys};

const EXAMPLE: HostFile = HostFile::new("node_vector", || Ok(BUILT.clone()?.join("node_vector")));
const CASES: HostFile = HostFile::new("two_nodes", || Ok(BUILT.clone()?.join("two_nodes")));

static BUILT: LazyLock<Result<PathBuf, String>> =
    LazyLock::new(|| build().map_err(|error| error.to_string()));

/// Returns a directory with the programs and their library.
fn build() -> Result<PathBuf, Box<dyn std::error::Error>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let outside = tempfile::tempdir()?;
    let run = |command: &mut Command| -> Result<(), Box<dyn std::error::Error>> {
        let output = command.current_dir(&outside).output()?;
        let complaints = String::from_utf8_lossy(&output.stderr);
        Ok(output.status.success().then_some(()).ok_or(format!("{command:?}: {complaints}"))?)
    };
    run(Command::new(root.join("scripts/install-c")).arg("prefix"))?;
    for file in [
        "examples/cpp/CMakeLists.txt",
        "examples/cpp/node_vector.cpp",
        "tests/whole_program/c/check.h",
        "tests/whole_program/c/two_nodes.cpp",
    ] {
        run(Command::new("cp").arg(root.join(file)).arg("."))?;
    }
    fs::File::options().append(true).open(outside.path().join("CMakeLists.txt"))?.write_all(
        b"add_executable(two_nodes two_nodes.cpp)
          target_compile_features(two_nodes PRIVATE cxx_std_17)
          target_link_libraries(two_nodes numapool::api pthread dl)",
    )?;
    let mut configure = Command::new("cmake");
    configure.env("CMAKE_PREFIX_PATH", outside.path().join("prefix"));
    run(configure.args([".", "-DCMAKE_BUILD_RPATH=$ORIGIN"]))?;
    run(Command::new("cmake").args(["--build", "."]))?;

    let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cmake-programs");
    fs::create_dir_all(&built)?;
    let products = ["node_vector", "two_nodes", "prefix/lib/libnumapool-api.so"];
    run(Command::new("cp").args(products).arg(&built))?;
    Ok(built)
}

pub fn tests() -> Vec<Test> {
    vec![
        Test::guest_only(the_example_meets_its_limit_on_node_1, &[TwoNodes]).with(EXAMPLE),
        Test::guest_only(placement_without_replacing_malloc, &[TwoNodes]).with(CASES),
        Test::guest_only(placement_under_the_preload, &[TwoNodes]).with(CASES).with(LIBRARY),
    ]
}

fn the_example_meets_its_limit_on_node_1() {
    // From node 0, where first touch would put the pages.
    let output = Command::new("taskset").arg("1").arg(EXAMPLE.path()).arg("1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    print!("{report}");
    assert!(output.status.success(), "{output:?}");
    assert!(report.contains("on node 1: the pool's limit is reached"));
    let pages = 32 * MIB / sys::page_size();
    assert!(report.contains(&format!("vector: 32 MiB, {pages} of {pages} pages on node 1")));
}

fn run_cases(cases: &str, variables: &[(&str, &str)]) {
    for case in cases.split_whitespace() {
        let status = Command::new(CASES.path()).arg(case).envs(variables.iter().copied()).status();
        assert!(status.unwrap().success(), "{case}");
    }
}

const EITHER_WAY: &str = "blocks_stay_on_their_node guards_steer_the_thread \
    a_pool_spills_but_a_resize_does_not buffers_span_the_nodes";

fn placement_without_replacing_malloc() {
    run_cases(EITHER_WAY, &[]);
    run_cases("a_full_node_is_an_exception", &[]);
}

fn placement_under_the_preload() {
    let library = LIBRARY.path();
    let directory = ("LD_LIBRARY_PATH", library.parent().unwrap().to_str().unwrap());
    run_cases(EITHER_WAY, &[directory, ("LD_PRELOAD", "libnumapool.so"), ("IS_MALLOC", "1")]);
}
