//! Blocks of glibc's `malloc` that reach ours, and `malloc_info`.

use std::os::unix::process::ExitStatusExt;

use super::succeed_on_both;
use crate::support::{Scratch, bounded, succeed, text};

#[test]
fn a_deeply_bound_plugins_blocks_go_back_to_glibc() {
    let scratch = Scratch::new();
    let plugin = scratch.compile("host_library.c", "plugin.so", &["-shared"]);
    for flags in [&[][..], &["-DREADS_LOADED_OBJECTS", "-fno-pic", "-no-pie"]] {
        succeed_on_both(&scratch, scratch.compile("host_heap.c", "heap", flags), |it| {
            it.arg("a_deeply_bound_plugins_blocks_go_back_to_glibc").env("PLUGIN", &plugin)
        });
    }
}

#[test]
fn an_opened_librarys_free_takes_the_programs_blocks() {
    let scratch = Scratch::new();
    let program = scratch.compile("host_heap.c", "heap", &[]);
    for library in ["libc.so.6".into(), scratch.library()] {
        let case = "an_opened_librarys_free_takes_the_programs_blocks";
        succeed(bounded(&program).arg(case).env("LIBRARY", library));
    }
}

#[test]
fn a_huge_blocks_page_settings_end_with_it() {
    let scratch = Scratch::new();
    let program = scratch.compile("host_heap.c", "heap", &[]);
    succeed_on_both(&scratch, program, |it| it.arg("a_huge_blocks_page_settings_end_with_it"));
}

#[test]
fn our_own_double_frees_still_abort() {
    let scratch = Scratch::new();
    let plugin = scratch.compile("host_library.c", "plugin.so", &["-shared"]);
    let program = scratch.compile("host_heap.c", "heap", &[]);
    for size in [1 << 20, 100 << 20, 2u64 << 30] {
        let mut command = scratch.preloaded(&program);
        command.arg("free_twice_beside_a_plugin").current_dir(scratch.path());
        let output = command.env("PLUGIN", &plugin).env("SIZE", size.to_string()).output().unwrap();
        let has_aborted = output.status.signal() == Some(libc::SIGABRT);
        assert!(
            has_aborted && text(&output.stderr).contains("numapool: double free"),
            "{output:?}"
        );
    }
}

#[test]
fn malloc_info_has_glibcs_elements_and_our_figures() {
    let scratch = Scratch::new();
    let program = scratch.compile("host_heap.c", "heap", &[]);
    let documents = succeed_on_both(&scratch, program, |it| it.arg("print_malloc_info"));
    let [glibcs, ours] = documents.each_ref().map(|document| {
        let last = document.lines().rfind(|line| line.starts_with("<system type=\"current\""));
        let held: usize = last.unwrap().split('"').nth(3).unwrap().parse().unwrap();
        assert!((10_240_000..20_000_000).contains(&held), "{document}");
        // Without the numbers, the heaps after the first, and the lists of free chunks.
        let (first_heap, totals) =
            (document.split_once("</heap>").unwrap().0, document.rsplit_once("</heap>").unwrap().1);
        let lines = first_heap.lines().chain(totals.lines()).filter(|line| !line.contains("from="));
        lines.map(|line| line.replace(char::is_numeric, "")).collect::<Vec<_>>()
    });
    assert_eq!(ours, glibcs);
}
