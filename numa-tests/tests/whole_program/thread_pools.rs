//! A rayon pool and a tokio runtime for each node.

use numa_tests::Machine::{OddNodes, TwoNodes};
use numa_tests::guest::Cgroup;
use numa_tests::{MIB, Test, nodes, pages, sys};
use numapool::{ErrorKind, rayon, tokio};

pub fn tests() -> Vec<Test> {
    vec![
        Test::harmless(work_runs_and_allocates_on_its_node, &[TwoNodes]),
        Test::guest_only(pools_are_sized_from_the_allowed_cpus, &[TwoNodes]),
        Test::guest_only(pools_share_the_cpu_quota, &[TwoNodes]),
        Test::harmless(pin_errors_come_back_from_the_builders, &[OddNodes]),
    ]
}

fn work_runs_and_allocates_on_its_node() {
    let work = || (sys::affinity(), vec![1_u8; MIB]);
    let (pools, runtimes) = (rayon::pool_per_node().unwrap(), tokio::runtime_per_node().unwrap());
    assert_eq!([pools.len(), runtimes.len()], [nodes::with_cpus().len(); 2]);
    for ((node, pool), (_, runtime)) in pools.iter().zip(&runtimes) {
        let mut results = pool.broadcast(|_| work());
        results.push(runtime.block_on(runtime.spawn(async move { work() })).unwrap());
        results.push(runtime.block_on(runtime.spawn_blocking(work)).unwrap());
        for (cpus, bytes) in results {
            assert_eq!(cpus, nodes::cpus_of(node.get()));
            if nodes::with_memory().contains(&node.get()) {
                pages::assert_on(node.get(), &bytes);
            }
        }
    }
}

fn pools_are_sized_from_the_allowed_cpus() {
    sys::set_affinity(&[1, 2, 3]);
    let (pools, runtimes) = (rayon::pool_per_node().unwrap(), tokio::runtime_per_node().unwrap());
    assert!(pools.iter().map(|(_, pool)| pool.current_num_threads()).eq([1, 2]));
    assert!(runtimes.iter().map(|(_, runtime)| runtime.metrics().num_workers()).eq([1, 2]));
    assert_eq!(sys::affinity(), [1, 2, 3]);
}

fn pools_share_the_cpu_quota() {
    let cgroup = Cgroup::new("quota");
    cgroup.enter();
    // Once numapool has seen all CPUs, a pinned caller must make no difference.
    let _pinned = numapool::workers::pin_current(1).unwrap();
    for (cpus, expected) in [(1, [1, 1]), (2, [1, 1]), (3, [2, 1]), (4, [2, 2]), (9, [2, 2])] {
        cgroup.set("cpu.max", &format!("{} 100000", cpus * 100_000));
        let pools = rayon::pool_per_node().unwrap();
        assert!(pools.iter().map(|(_, it)| it.current_num_threads()).eq(expected), "{cpus}");
        let runtimes = tokio::runtime_per_node().unwrap();
        assert!(runtimes.iter().map(|(_, it)| it.metrics().num_workers()).eq(expected), "{cpus}");
        assert_eq!(rayon::pool_on(0, |it| it).unwrap().current_num_threads(), cpus.min(2));
    }
}

fn pin_errors_come_back_from_the_builders() {
    let cpuless = nodes::cpuless().unwrap();
    assert_eq!(rayon::pool_on(cpuless, |it| it).unwrap_err().kind(), ErrorKind::CpulessNode);
    assert_eq!(tokio::runtime_on(cpuless, |it| it).unwrap_err().kind(), ErrorKind::CpulessNode);
    sys::deny_calls(&[libc::SYS_sched_setaffinity], libc::EPERM);
    assert_eq!(rayon::pool_per_node().unwrap_err().kind(), ErrorKind::System);
    assert_eq!(tokio::runtime_per_node().unwrap_err().kind(), ErrorKind::System);
}
