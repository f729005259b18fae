//! cgroup v1, as a container sees it: only its own cgroup is mounted.

use std::path::{Path, PathBuf};

use nix::sched::{CloneFlags, unshare};
use numa_tests::Machine::CgroupV1;
use numa_tests::guest::PageCache;
use numa_tests::{MIB, Test};

use crate::program::{Program, shell, test};
use crate::reclaim::{Tenant, look_up_missing_names};

pub fn tests() -> Vec<Test> {
    vec![
        test(a_hidden_parents_limit_is_kept, &[CgroupV1]),
        test(page_cache_and_unused_slab_are_room_in_v1, &[CgroupV1]),
    ]
}

/// Limits `pod` to 64 MiB, and mounts only its child, for this process and those that it starts.
fn container_in(pod: &str) -> PathBuf {
    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    shell(&format!(
        "mkdir -p /tmp/all /tmp/own
         mount -t cgroup -o memory none /tmp/all
         mkdir -p /tmp/all/{pod}/own
         echo 64M >/tmp/all/{pod}/memory.limit_in_bytes
         echo 64M >/tmp/all/{pod}/memory.memsw.limit_in_bytes
         mount --bind /tmp/all/{pod}/own /tmp/own
         umount /tmp/all"
    ));
    Path::new("/tmp/own").to_owned()
}

fn a_hidden_parents_limit_is_kept() {
    Program::inside(&container_in("first")).assert_refused_near(64);
}

fn page_cache_and_unused_slab_are_room_in_v1() {
    let own = container_in("second");
    let program = Program::inside(&own);
    program.assert_given(32, || Tenant::new(&own, 0, || PageCache::read_on(0, 64 * MIB)));
    drop(Tenant::new(&own, 0, || look_up_missing_names(56)));
    assert_eq!(program.on_strict(16), 16);
}
