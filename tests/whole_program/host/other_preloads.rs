//! Libraries that wrap libc's functions and allocate in the wrappers, ahead of ours and behind it.

use std::process::Command;

use crate::support::{LIBRARY, Scratch, bounded, installed, succeed};

/// Runs the workload under `launcher`, which sets `LD_PRELOAD`: alone, then with ours either side.
fn work_in_each_order(scratch: &Scratch, launcher: &[&str]) {
    let program = scratch.compile("host_workload.c", "workload", &[]);
    let orders = ["IS_CONTROL=1", "LD_PRELOAD=\"$1:$LD_PRELOAD\"", "LD_PRELOAD=\"$LD_PRELOAD:$1\""];
    std::thread::scope(|scope| {
        for order in orders {
            let mut command = bounded(launcher[0]);
            command.args(&launcher[1..]).args(["sh", "-c", &format!("{order} \"$0\" work 2>&1")]);
            command.arg(&program).arg(scratch.library());
            // The loader only prints a complaint about a preload that it cannot find.
            scope.spawn(move || assert_eq!(succeed(&mut command), ""));
        }
    });
}

#[test]
fn fakeroot_works() {
    let Some(_) = installed("fakeroot") else { return };
    work_in_each_order(&Scratch::new(), &["fakeroot"]);
}

#[test]
fn faketime_works() {
    let Some(_) = installed("faketime") else { return };
    work_in_each_order(&Scratch::new(), &["faketime", "2001-02-03 04:05:06"]);
}

#[test]
fn socket_wrapper_works() {
    // The package has no program to look for, and `scripts/test` installs the two together.
    let Some(_) = installed("faketime") else { return };
    let scratch = Scratch::new();
    let directory = format!("SOCKET_WRAPPER_DIR={}", scratch.directory("sockets").display());
    work_in_each_order(&scratch, &["env", &directory, "LD_PRELOAD=libsocket_wrapper.so"]);
}

#[test]
fn a_tracer_of_malloc_may_forward_by_the_libc_names() {
    let scratch = Scratch::new();
    let tracer = scratch.compile("host_tracer.c", "tracer.so", &["-shared"]);
    let program = scratch.compile("host_heap.c", "heap", &[]);
    for behind in [String::new(), scratch.library().display().to_string()] {
        let preloads = format!("LD_PRELOAD={}:{behind}", tracer.display());
        succeed(bounded("env").arg(preloads).arg(&program).arg("call_each_allocator"));
    }
}

#[test]
fn every_function_that_we_import_may_be_wrapped_by_one_that_allocates() {
    let imports = succeed(Command::new("nm").args(["-D", "--undefined-only"]).arg(&*LIBRARY));
    // Three variables, the function that the wrappers need, and one of the loader's.
    let unwrappable = ["environ", "__environ", "_r_debug", "dlsym", "__tls_get_addr"];
    let names: Vec<_> = (imports.split_whitespace())
        .filter_map(|symbol| Some(symbol.split_once("@GLIBC")?.0))
        .filter(|name| !unwrappable.contains(name))
        .chain(["__register_atfork"])
        .map(|name| format!("WRAP({name})"))
        .collect();
    assert!(names.contains(&"WRAP(memcpy)".to_owned()), "{imports}");
    let scratch = Scratch::new();
    let names = format!("-DNAMES={}", names.join(" "));
    let wrapper = scratch.compile("host_wrapper.c", "wrapper.so", &["-shared", &names]);
    work_in_each_order(&scratch, &["env", &format!("LD_PRELOAD={}", wrapper.display())]);
}
