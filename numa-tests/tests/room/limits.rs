//! Limits that are easy to miss: `memory.high`, a namespace's, and those that change.

use std::time::Duration;
use std::{fs, thread};

use nix::sched::{CloneFlags, unshare};
use numa_tests::Machine::TwoNodes;
use numa_tests::Test;
use numa_tests::guest::Cgroup;

use crate::program::{Program, test};

pub fn tests() -> Vec<Test> {
    vec![
        test(memory_high_is_never_passed, &[TwoNodes]),
        test(a_limit_outside_the_cgroup_namespace_is_found, &[TwoNodes]),
        test(a_namespace_entered_midway_hides_no_limit, &[TwoNodes]),
        test(a_limit_lowered_midway_is_followed, &[TwoNodes]),
        test(a_move_to_a_tighter_cgroup_is_followed, &[TwoNodes]),
    ]
}

fn memory_high_is_never_passed() {
    let pod = Cgroup::new("pod");
    let own = pod.child("own");
    let program = Program::inside(own.path());
    let was_throttled = |cgroup: &Cgroup| {
        !fs::read_to_string(cgroup.path().join("memory.events.local")).unwrap().contains("high 0")
    };
    for limited in [&own, &pod] {
        limited.set("memory.high", "48M");
        assert!((24..48).contains(&program.on_strict(96)));
        assert!(!was_throttled(limited));
        // Left under the limit, glibc would crawl for minutes.
        thread::scope(|scope| {
            let control = scope.spawn(|| program.on_glibc(56));
            while !was_throttled(limited) && !control.is_finished() {
                thread::sleep(Duration::from_millis(20));
            }
            limited.set("memory.high", "max");
        });
        assert!(was_throttled(limited));
    }
}

/// As deep as a Kubernetes container, with the limit on its pod.
fn a_limit_outside_the_cgroup_namespace_is_found() {
    let pod = Cgroup::new("pods").child("burstable").child("pod");
    pod.set("memory.max", "48M").child("sibling");
    let container = pod.child("container");
    let inner = container.path().join("inner");
    fs::create_dir(&inner).unwrap();
    container.enter();
    unshare(CloneFlags::CLONE_NEWCGROUP).unwrap();
    Program::inside(container.path()).assert_refused_near(48);
    assert!((24..48).contains(&Program::inside(&inner).on_strict(96)));
}

fn a_namespace_entered_midway_hides_no_limit() {
    let own = Cgroup::new("a").child("b").child("c").child("d").child("e").child("f");
    Program::inside(own.set("memory.max", "48M").path()).midway("unshare").assert_refused_near(48);
}

fn a_limit_lowered_midway_is_followed() {
    let own = Cgroup::new("own");
    let lower = format!("echo 48M >{}/memory.max", own.path().display());
    Program::inside(own.path()).midway(lower).assert_refused_near(48);
}

fn a_move_to_a_tighter_cgroup_is_followed() {
    let (roomy, tight) = (Cgroup::new("roomy"), Cgroup::new("tight"));
    let enter =
        format!("echo $PPID >{}/cgroup.procs", tight.set("memory.max", "48M").path().display());
    // What it took before the move stays charged to the first cgroup.
    Program::inside(roomy.path()).midway(enter).assert_refused_near(56);
}
