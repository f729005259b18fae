use super::*;
use crate::os::NodeMask;
use crate::testing::fake_kernel::FakeKernel;
use crate::types::MIB;

const STATUS: &str = "/proc/self/status";
const HUGE_PAGES: &str = "/sys/kernel/mm/transparent_hugepage/enabled";

fn machine() -> &'static FakeKernel {
    let kernel = FakeKernel::new(4096);
    kernel.set_nodes(&[(0, "0", 256 * MIB), (1, "1", 0), (8, "", 256 * MIB)]);
    kernel
}

#[track_caller]
fn assert_says(limit: Option<ProcessLimit>, name: &str, effect: &str, remedy: &str) {
    let limit = limit.expect("a limit");
    assert_eq!(limit.name(), name);
    assert!(limit.effect().contains(effect) && limit.remedy().contains(remedy), "{limit:?}");
}

#[test]
fn a_denied_call_and_a_missing_one_have_different_remedies() {
    assert_says(binding(Errno::EPERM), "mbind", "first touch", "SYS_NICE");
    assert_says(binding(Errno::ENOSYS), "mbind", "missing", "CONFIG_NUMA");
    assert_says(page_query(Errno::EPERM), "move-pages", "denied", "seccomp");
    assert_eq!(binding(Errno::EINVAL), None);
}

#[test]
fn balancing_is_a_limit_only_if_it_is_on_and_has_a_node_to_move_pages_to() {
    const MODE: &str = "/proc/sys/kernel/numa_balancing";
    let kernel = machine();
    assert_eq!(balancing(kernel), None);
    kernel.set_file(MODE, "0\n");
    assert_eq!(balancing(kernel), None);
    kernel.set_file(MODE, "1\n");
    assert_says(balancing(kernel), "numa-balancing", "first-touch", "kernel.numa_balancing");
    kernel.set_nodes(&[(0, "0", 256 * MIB)]);
    assert_eq!(balancing(kernel), None);
}

#[test]
fn a_cpuset_is_a_limit_only_if_it_bars_a_node_with_memory() {
    let kernel = machine();
    let topology = Topology::read(kernel).unwrap();
    kernel.set_file(STATUS, "Mems_allowed_list:\t0,8\n");
    assert_eq!(cpuset(kernel, &topology), None);
    kernel.set_file(STATUS, "Mems_allowed_list:\t8\n");
    assert_says(cpuset(kernel, &topology), "cpuset", "on node 8, not 0", "cpuset.mems");
}

#[test]
fn inherited_policies_name_their_nodes() {
    let nodes = || NodeMask::from_iter([2, 3]);
    assert_eq!(inherited_policy(MemoryPolicy::Local), None);
    for (policy, effect) in [
        (MemoryPolicy::Bind(nodes()), "binds memory to nodes 2-3"),
        (MemoryPolicy::Prefer(nodes()), "prefers nodes 2-3"),
        (MemoryPolicy::Interleave(nodes()), "interleaves over nodes 2-3"),
    ] {
        assert_says(inherited_policy(policy), "numactl", effect, "numactl");
    }
}

#[test]
fn a_parent_cgroup_counts_and_its_page_cache_is_room() {
    let kernel = machine();
    kernel.set_file("/proc/self/mountinfo", "1 1 0:1 / /cg rw - cgroup2 cgroup2 rw\n");
    kernel.set_file("/proc/self/cgroup", "0::/pod/app\n");
    kernel.set_file("/cg/pod/app/memory.max", "max\n");
    assert_eq!(cgroup(kernel), None);
    kernel.set_file("/cg/pod/memory.max", (100 * MIB).to_string());
    kernel.set_file("/cg/pod/memory.current", (70 * MIB).to_string());
    kernel.set_file("/cg/pod/memory.stat", format!("inactive_file {}\n", 10 * MIB));
    assert_says(cgroup(kernel), "cgroup", "100 MiB, with 40 MiB left", "memory.max");
}

#[test]
fn overcommit_is_a_limit_only_when_strict() {
    let kernel = machine();
    kernel.set_file("/proc/sys/vm/overcommit_memory", "0\n");
    assert_eq!(overcommit(kernel), None);
    kernel.set_file("/proc/sys/vm/overcommit_memory", "2\n");
    kernel.set_file("/proc/meminfo", "CommitLimit: 8192 kB\nCommitted_AS: 2048 kB\n");
    assert_says(overcommit(kernel), "overcommit", "6 MiB left", "vm.overcommit_memory");
}

#[test]
fn huge_pages_can_be_missing_or_off_for_the_machine_or_the_process() {
    let kernel = machine();
    kernel.set_file(STATUS, "THP_enabled:\t0\n");
    assert_says(huge_pages(kernel), "huge-pages", "missing", "CONFIG_TRANSPARENT_HUGEPAGE");
    kernel.set_file(HUGE_PAGES, "always [madvise] never\n");
    assert_says(huge_pages(kernel), "huge-pages", "for this process", "PR_SET_THP_DISABLE");
    kernel.set_file(STATUS, "THP_enabled:\t1\n");
    assert_eq!(huge_pages(kernel), None);
    kernel.set_file(HUGE_PAGES, "always madvise [never]\n");
    assert_says(huge_pages(kernel), "huge-pages", "are off,", HUGE_PAGES);
}

#[test]
fn only_real_root_escapes_the_memlock_limit() {
    let (kernel, lockable) = (machine(), ByteSize::new(8 * MIB));
    assert_says(memlock(kernel, lockable), "memlock", "8 MiB", "ulimit -l");
    kernel.set_file(STATUS, "CapEff:\t000001ffffffffff\n");
    kernel.set_file("/proc/self/uid_map", "         0          0 4294967295\n");
    assert_eq!(memlock(kernel, lockable), None);
    kernel.set_file("/proc/self/uid_map", "         0       1000          1\n");
    assert_says(memlock(kernel, lockable), "memlock", "8 MiB", "ulimit -l");
}

#[test]
fn hidden_nodes_and_unmounted_cgroups_are_named() {
    assert_eq!(hidden_nodes(&Topology::read(machine()).unwrap()), None);
    let kernel = FakeKernel::new(4096);
    kernel.set_file(STATUS, "Mems_allowed_list:\t0-1\n");
    assert_says(hidden_nodes(&Topology::read(kernel).unwrap()), "sysfs", "kernel", "mount sysfs");

    assert_eq!(unmounted_cgroup(kernel), None);
    kernel.set_file("/proc/self/cgroup", "0::/a\n");
    assert_says(unmounted_cgroup(kernel), "cgroup-mount", "may kill", "mount cgroup2");
    kernel.set_file("/proc/self/mountinfo", "30 24 0:26 / /cg rw - cgroup2 cgroup2 rw\n");
    assert_eq!(unmounted_cgroup(kernel), None);
}
