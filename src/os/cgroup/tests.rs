//! The layouts of cgroups that hosts and container runtimes produce.

use super::CgroupMount;
use crate::os::{Errno, NodeMask};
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

/// A v2 cgroup without a limit, that holds `cache` bytes of page cache and `other` bytes besides.
fn set_protected(kernel: &FakeKernel, directory: &str, min: &str, cache: usize, other: usize) {
    set_v2(kernel, directory, "max", cache + other);
    kernel.set_file(&format!("{directory}/memory.min"), format!("{min}\n"));
    kernel.set_file(&format!("{directory}/memory.stat"), format!("inactive_file {cache}\n"));
}

/// A full pod of 1000 bytes, of which 600 are page cache, and this process in `/pod/own`.
fn full_pod(mount: &str) -> &'static FakeKernel {
    let kernel = process(mount, "0::/pod/own\n");
    set_protected(kernel, "/cg/pod", "1000", 600, 400);
    set_v2(kernel, "/cg/pod", "1000", 1000);
    kernel
}

#[test]
fn memory_high_is_a_limit_at_every_level() {
    let kernel = process(V2_MOUNT, "0::/a/b\n");
    set_v2(kernel, "/cg/a/b", "max", 100);
    set_v2(kernel, "/cg/a", "1000", 300);
    kernel.set_file("/cg/a/b/memory.high", "max\n");
    kernel.set_file("/cg/a/memory.high", "800\n");
    assert_eq!(read(kernel), Some((800, 500)));
    kernel.set_file("/cg/a/b/memory.high", "200\n");
    assert_eq!(read(kernel), Some((200, 100)));
}

#[test]
fn dirty_page_cache_is_not_room() {
    let kernel = full_pod(V2_MOUNT);
    kernel.set_file("/cg/pod/memory.stat", "active_file 600\nfile_dirty 100\nfile_writeback 50\n");
    assert_eq!(read(kernel), Some((1000, 450)));
}

#[test]
fn page_cache_within_memory_min_is_not_room() {
    let kernel = full_pod(V2_MOUNT);
    assert_eq!(read(kernel), Some((1000, 600)), "a cgroup is not protected from its own limit");
    for (min, other, room) in [("0", 0, 600), ("200", 0, 400), ("max", 0, 100), ("400", 300, 500)] {
        set_protected(kernel, "/cg/pod/sibling", min, 500, other);
        assert_eq!(read(kernel), Some((1000, room)), "memory.min {min}");
    }
}

#[test]
fn protection_deep_in_a_subtree_needs_every_level_to_grant_it() {
    let recursive = V2_MOUNT.replace("nsdelegate", "memory_recursiveprot");
    for (mount, upper, lower, room) in [
        (V2_MOUNT, "500", "300", 300),
        (V2_MOUNT, "200", "300", 400),
        (V2_MOUNT, "0", "300", 600),
        (V2_MOUNT, "500", "0", 600),
        (&recursive, "500", "0", 100),
    ] {
        let kernel = full_pod(mount);
        set_protected(kernel, "/cg/pod/sibling", upper, 500, 0);
        set_protected(kernel, "/cg/pod/sibling/inner", lower, 500, 0);
        assert_eq!(read(kernel), Some((1000, room)), "{upper} over {lower}");
    }
}

#[test]
fn growth_pushes_our_own_cache_out_of_its_protection() {
    let kernel = full_pod(V2_MOUNT);
    set_protected(kernel, "/cg/pod/own", "300", 300, 0);
    set_protected(kernel, "/cg/pod/ow", "300", 300, 0);
    let mount = CgroupMount::find(kernel).unwrap().unwrap();
    let room = |growth| mount.memory_for_growth(kernel, growth, 1000).unwrap().unwrap().available;
    assert_eq!([room(0), room(200), room(900)], [0, 200, 300]);
}

#[test]
fn protection_counts_against_the_nodes_that_hold_the_cache() {
    let kernel = process(V2_MOUNT, "0::/own\n");
    set_protected(kernel, "/cg/database", "400", 600, 0);
    kernel
        .set_file("/cg/database/memory.numa_stat", "anon N0=7 N2=7\ninactive_file N0=100 N2=500\n");
    let mount = CgroupMount::find(kernel).unwrap().unwrap();
    let on = |node| mount.protected_on(kernel, &NodeMask::from_iter([node]), 0).unwrap();
    assert_eq!([on(0), on(1), on(2)], [100, 0, 400]);
}

#[test]
fn v1_shows_the_limit_of_a_hidden_parent_and_counts_swap() {
    let kernel =
        process("32 24 0:28 /pod/box /v1 rw - cgroup cgroup rw,memory\n", "4:memory:/pod/box\n");
    set_v1(kernel, "/v1", "9223372036854771712", 100);
    kernel.set_file("/v1/memory.stat", "hierarchical_memory_limit 1000\n");
    assert_eq!(read(kernel), Some((1000, 900)));
    kernel.set_file("/v1/memory.memsw.limit_in_bytes", "1200\n");
    for (used_with_swap, room) in [("200", 900), ("700", 500)] {
        kernel.set_file("/v1/memory.memsw.usage_in_bytes", used_with_swap);
        assert_eq!(read(kernel), Some((1000, room)));
    }
}

#[test]
fn a_cgroup_namespace_finds_itself_under_an_older_mount() {
    let kernel = process(V2_MOUNT, "0::/pod/box\n");
    set_v2(kernel, "/cg/pod", "1000", 900);
    set_v2(kernel, "/cg/pod/box", "500", 0);
    set_v2(kernel, "/cg/other/box", "1", 0);
    kernel.set_file("/cg/other/box/cgroup.procs", "0\n");
    kernel.set_file("/cg/pod/box/cgroup.procs", format!("0\n{}\n", std::process::id()));
    let found_before = CgroupMount::find(kernel).unwrap().unwrap();

    let enter = |root: &str, own: &str| {
        kernel.set_file("/proc/self/mountinfo", V2_MOUNT.replace(" / ", &format!(" {root} ")));
        kernel.set_file("/proc/self/cgroup", format!("0::{own}\n"));
    };
    for (root, own) in [("/..", "/box"), ("/../..", "/../box"), ("/../..", "/")] {
        enter(root, own);
        assert_eq!(read(kernel), Some((500, 100)), "{own} under {root}");
    }
    assert_eq!(found_before.memory(kernel, 0).unwrap().unwrap().available, 100);
}

#[test]
fn a_mount_that_is_covered_by_another_is_not_read() {
    let cover = "40 30 0:26 /a/b /cg rw - cgroup2 cgroup2 rw\n";
    let kernel = process(&[V2_MOUNT, cover].concat(), "0::/a/b/c\n");
    set_v2(kernel, "/cg/c", "1000", 0);
    assert_eq!(read(kernel), Some((1000, 1000)));
}
