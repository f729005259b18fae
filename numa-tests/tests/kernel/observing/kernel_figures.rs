//! Room in a cgroup, and remote and first-touch memory, of a preloaded program.

#[path = "../../../../tests/whole_program/live_view/service.rs"]
mod service;

use std::process::Command;

use numa_tests::Machine::TwoNodes;
use numa_tests::guest::Cgroup;
use numa_tests::{HostFile, LIBRARY, MIB, Test, c_program, sys};
use serde_json::Value;

use super::{document, document_from_numa_maps, figure, numapool};
use service::Service;

const SERVICE: HostFile = HostFile::new("service", || {
    c_program("tests/whole_program/c/service.c", env!("CARGO_TARGET_TMPDIR"))
});

pub fn tests() -> [Test; 2] {
    let tests = [
        Test::guest_only(a_nearly_full_cgroup_fills_the_bar, &[TwoNodes]),
        Test::guest_only(a_first_touch_array_shows_on_its_node_and_as_remote, &[TwoNodes]),
    ];
    tests.map(|test| test.with(LIBRARY).with(SERVICE))
}

fn service() -> Command {
    let mut command = Command::new(SERVICE.path());
    command.env("LD_PRELOAD", LIBRARY.path());
    command
}

/// The name of the limit that binds on node 0, its size and what is left, in MiB.
fn room(stat: &Value) -> (&str, u64, u64) {
    let room = &stat["nodes"][0]["room"];
    let mib = |key: &str| room[key].as_u64().unwrap() >> 20;
    (room["limit"].as_str().unwrap(), mib("limit_bytes"), mib("left_bytes"))
}

/// The reader is outside the cgroup, and the tighter limit is not the lower one.
fn a_nearly_full_cgroup_fills_the_bar() {
    let outer = Cgroup::new("outer");
    let (inner, sibling) = (outer.child("inner"), outer.child("sibling"));
    inner.set("memory.max", "128M");
    let start_in = |cgroup: &Cgroup, orders| {
        let mut service = Service::start(&mut service());
        cgroup.set("cgroup.procs", &service.pid().to_string());
        service.order(orders);
        service
    };
    let full = start_in(&inner, "pin 0,malloc 114,fill 1");
    let stat = document(&format!("stat {}", full.pid()));
    // The kernel charges a cgroup 64 pages at a time for each CPU, which shows if they are large.
    let batches = (2 * 64 * sys::page_size() / MIB) as u64;
    let is_near =
        |left: u64, least: u64, most| (least.saturating_sub(batches)..=most).contains(&left);
    assert!(matches!(room(&stat), ("cgroup", 128, left) if is_near(left, 9, 14)), "{stat}");
    let frame = numapool(&format!("top {} --interval 0.1", full.pid())).stdout;
    let frame = String::from_utf8(frame).unwrap();
    let bar = frame.lines().find(|line| line.starts_with("   0 █")).expect(&frame);
    assert!(bar.matches('█').count() == 15 && frame.contains("of the cgroup's 128M"), "{frame}");

    let _neighbour = start_in(&sibling, "mmap 40,fill 1");
    outer.set("memory.max", "162M");
    let stat = document(&format!("stat {}", full.pid()));
    assert!(matches!(room(&stat), ("cgroup", 162, left) if is_near(left, 2, 8)), "{stat}");
}

fn a_first_touch_array_shows_on_its_node_and_as_remote() {
    // CPUs 0 and 1 are node 0's. A block from a thread that may run anywhere is left to first touch.
    let mut program = Service::start(service().env("NUMAPOOL_LIMIT", "64M"));
    program.order("malloc 40,pin 2,fill 1");
    let stat = document(&format!("stat {}", program.pid()));
    assert_eq!(figure(&stat, 1, "resident_unplaced_bytes").div_ceil(MIB), 40, "{stat}");
    assert_eq!(figure(&stat, 1, "remote_bytes"), 0, "{stat}");
    // It counts against the limit of whichever node the thread was on.
    let rooms = stat["nodes"].as_array().unwrap().iter().map(|node| &node["room"]["left_bytes"]);
    let least = rooms.map(|left| left.as_u64().unwrap()).min().unwrap();
    assert!((20..=24).contains(&(least >> 20)), "{stat}");

    program.order("pin 0");
    let arguments = format!("stat {}", program.pid());
    let stat = document_from_numa_maps(&arguments, 1, "remote_bytes", 40 * MIB);
    assert!((40..43).contains(&(figure(&stat, 1, "remote_bytes") / MIB)), "{stat}");
    assert_eq!(figure(&stat, 0, "remote_bytes"), 0, "{stat}");

    let mut unlimited = Service::start(&mut service());
    unlimited.order("pin 2,malloc 100,fill 1");
    let stat = document(&format!("stat {}", unlimited.pid()));
    let room = &stat["nodes"].as_array().unwrap().last().unwrap()["room"];
    let free = numa_tests::nodes::meminfo(1, "MemFree") as u64;
    let left = room["left_bytes"].as_u64().unwrap();
    let reserve = (24 * MIB + numa_tests::nodes::watermark_boost()) as u64;
    assert!(room["limit"] == "node" && left.abs_diff(free) < reserve, "{free} free: {stat}");
}
