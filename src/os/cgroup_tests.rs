//! The layouts of cgroups that hosts and container runtimes produce.

use super::Errno;
use super::cgroup::CgroupMount;
use crate::testing::fake_kernel::FakeKernel;

const V2_MOUNT: &str = "30 24 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";
const V1_MOUNTS: &str = "31 24 0:27 / /v1/cpu rw - cgroup cgroup rw,cpu,cpuacct\n\
                         32 24 0:28 / /v1/memory rw shared:9 - cgroup cgroup rw,memory\n";

fn process(mounts: &str, cgroups: &str) -> &'static FakeKernel {
    let kernel = FakeKernel::new(4096);
    let root = "24 1 8:1 / / rw - ext4 /dev/sda1 rw\n";
    kernel.set_file("/proc/self/mountinfo", format!("{root}{mounts}"));
    kernel.set_file("/proc/self/cgroup", cgroups);
    kernel
}

fn set_v2(kernel: &FakeKernel, directory: &str, limit: &str, used: usize) {
    kernel.set_file(&format!("{directory}/memory.max"), format!("{limit}\n"));
    kernel.set_file(&format!("{directory}/memory.current"), format!("{used}\n"));
}

fn set_v1(kernel: &FakeKernel, directory: &str, limit: &str, used: usize) {
    kernel.set_file(&format!("{directory}/memory.limit_in_bytes"), format!("{limit}\n"));
    kernel.set_file(&format!("{directory}/memory.usage_in_bytes"), format!("{used}\n"));
}

/// The lowest limit and the least room.
fn read(kernel: &FakeKernel) -> Option<(usize, usize)> {
    let memory = CgroupMount::find(kernel).unwrap()?.memory(kernel, usize::MAX).unwrap()?;
    Some((memory.limit, memory.available))
}

#[test]
fn every_ancestor_counts_in_v2() {
    let kernel = process(V2_MOUNT, "0::/a/b/c/d\n");
    set_v2(kernel, "/cg/a/b/c/d", "max", 10);
    assert_eq!(read(kernel), None);
    set_v2(kernel, "/cg/a/b/c", "500", 100);
    set_v2(kernel, "/cg/a", "1000", 950);
    assert_eq!(read(kernel), Some((500, 50)));
    set_v2(kernel, "/cg/a", "1000", 1200);
    assert_eq!(read(kernel), Some((500, 0)));
}

#[test]
fn page_cache_is_room_but_shared_memory_is_not() {
    let kernel = process(V2_MOUNT, "0::/a\n");
    set_v2(kernel, "/cg/a", "1000", 1000);
    kernel.set_file("/cg/a/memory.stat", "file 900\nshmem 600\ninactive_file 200\nactive_file 100");
    assert_eq!(read(kernel), Some((1000, 300)));
}

#[test]
fn v1_has_the_controller_alone_or_on_a_hybrid_system() {
    for mounts in
        [V1_MOUNTS.to_owned(), [V2_MOUNT, V1_MOUNTS].concat(), [V1_MOUNTS, V2_MOUNT].concat()]
    {
        let kernel = process(&mounts, "5:cpu,cpuacct:/other\n4:memory:/a/b\n0::/unified\n");
        set_v2(kernel, "/cg/unified", "1", 0);
        set_v1(kernel, "/v1/memory/other", "2", 0);
        set_v1(kernel, "/v1/memory/a/b", "9223372036854771712", 10);
        assert_eq!(read(kernel), None);
        set_v1(kernel, "/v1/memory/a", "1000", 900);
        let stat = "inactive_file 7\ntotal_inactive_file 200\ntotal_active_file 100\n";
        kernel.set_file("/v1/memory/a/memory.stat", stat);
        assert_eq!(read(kernel), Some((1000, 400)));
    }
}

#[test]
fn a_container_sees_its_limit_at_the_top_of_the_mount() {
    for (root, own) in [
        ("/", "/"),
        ("/", "/../sibling"),
        ("/../..", "/"),
        ("/docker/abc", "/docker/abc"),
        ("/docker/abc", "/docker/abc/child"),
        ("/docker/abc", "/docker/abcdef"),
    ] {
        let mount = format!("30 24 0:26 {root} /cg ro - cgroup2 cgroup rw\n");
        let kernel = process(&mount, &format!("0::{own}\n"));
        set_v2(kernel, "/cg", "1000", 400);
        for decoy in ["", "/cgdef", "/cg/docker/abc", "/cg/../sibling"] {
            set_v2(kernel, decoy, "1", 0);
        }
        assert_eq!(read(kernel), Some((1000, 600)), "{own} under {root}");
    }
}

#[test]
fn odd_names_lead_to_the_right_directory() {
    let mount = "30 24 0:26 /my\\040pod /my\\040cg\\134 rw - cgroup2 none rw\n";
    for name in ["a b", "runtime:abc:def", "unit\\x2d1.scope", "..hidden"] {
        let kernel = process(mount, &format!("0::/my pod/{name}\n"));
        set_v2(kernel, &format!("/my cg\\/{name}"), "1000", 1);
        assert_eq!(read(kernel), Some((1000, 999)), "{name}");
    }
}

#[test]
fn the_mount_that_shows_most_is_found_among_overlong_lines() {
    let overlay = format!("9 1 0:9 / /x rw - overlay overlay lowerdir={}\n", "/layer:".repeat(999));
    let subtree = "40 24 0:26 /a/b /mine rw - cgroup2 cgroup2 rw\n";
    let kernel = process(&[subtree, &overlay, V2_MOUNT, subtree].concat(), "0::/a/b\n");
    set_v2(kernel, "/cg/a", "1000", 0);
    assert_eq!(read(kernel), Some((1000, 1000)));
}

#[test]
fn a_move_to_another_cgroup_is_followed() {
    let kernel = process(V2_MOUNT, "0::/free\n");
    let mount = CgroupMount::find(kernel).unwrap().unwrap();
    set_v2(kernel, "/cg/tight", "1000", 0);
    assert_eq!(mount.memory(kernel, 0), Ok(None));
    kernel.set_file("/proc/self/cgroup", "0::/tight\n");
    assert_eq!(mount.memory(kernel, 0).unwrap().unwrap().limit, 1000);
}

#[test]
fn no_cgroups_mean_no_limit_but_a_failed_read_does_not() {
    assert_eq!(read(FakeKernel::new(4096)), None);
    assert_eq!(read(process("", "0::/\n")), None);

    let kernel = process(V2_MOUNT, "0::/a\n");
    set_v2(kernel, "/cg/a", "1000", 0);
    read(kernel);
    for nth in 1..=kernel.calls().len() {
        let mut calls = 0;
        kernel.set_fault(move |_| {
            calls += 1;
            (calls == nth).then_some(Errno::EMFILE)
        });
        let memory =
            CgroupMount::find(kernel).and_then(|it| it.unwrap().memory(kernel, usize::MAX));
        assert_eq!(memory, Err(Errno::EMFILE), "read {nth}");
    }
}
