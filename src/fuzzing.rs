//! The bodies of the targets in `fuzz/`. They are here to reach private parts, and so that the
//! ordinary lints and tests cover them.

use std::io::Write;
use std::sync::LazyLock;

use crate::config::WhenFull;
use crate::os::cgroup::CgroupMount;
use crate::os::{Errno, nodes};
use crate::testing::fake_kernel::{Call, FakeKernel};
use crate::testing::rig::{self, Rig, Step, Workload};
use crate::topology::Topology;
use crate::types::{Amount, ByteSize, CpuSet, Error, KIB, MIB, NodeSet, Policy};

/// Four bytes choose the machine, the pools and which calls fail. Each four after that are a step.
pub fn operations(input: &[u8]) {
    let [[shape, limit, period, kind], steps @ ..] = input.as_chunks().0 else { return };
    let shape = usize::from(*shape);
    let policies = [Policy::Strict, Policy::Preferred, Policy::Bind, Policy::FirstTouch];
    let config = rig::config()
        .policy(policies[shape % 4])
        .when_full(if shape & 4 == 0 { WhenFull::Fail } else { WhenFull::Spill })
        .limit(MIB + usize::from(*limit) * 44 * KIB)
        .huge_pages(false);
    let page_size = [4 * KIB, 4 * KIB, 16 * KIB, 64 * KIB][shape / 8 % 4];
    let mut rig = Rig::new(rig::machine(page_size, &[0, 65]), config);
    if shape & 32 != 0 {
        rig.add_audited_visitor();
    }
    if shape & 64 != 0 {
        rig.kernel.set_address_space_limit(16 * MIB);
    }
    let pools = [rig.pool(0), rig.pool(65)];
    let errno = [Errno::ENOMEM, Errno::EAGAIN, Errno::EIO, Errno::EPERM][usize::from(kind % 4)];
    let (period, mut calls) = (usize::from(*period), 0usize);
    rig.kernel.set_fault(move |call| {
        calls += 1;
        (calls.is_multiple_of(period) && call != Call::Unmap).then_some(errno)
    });

    let mut workload = Workload::default();
    for (index, &bytes) in steps.iter().enumerate() {
        let _refused = workload.apply(pools[usize::from(bytes[1] / 192)], Step::decode(bytes));
        if index % 8 == 0 {
            rig.audit(&workload.blocks);
        }
    }
    rig.audit(&workload.blocks);
    drop(workload);
    rig.kernel.clear_fault();
    rig.finish();
}

/// An error may quote its input, but must be safe to print.
fn check_message(error: &Error) {
    assert!(!error.to_string().contains(char::is_control), "{error:?}");
}

/// Sizes and shares.
pub fn sizes(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    match (text.parse::<ByteSize>(), text.parse::<Amount>()) {
        (Ok(size), amount) => {
            assert_eq!(amount.unwrap(), Amount::from(size));
            assert_eq!(size.get().to_string().parse::<ByteSize>().unwrap(), size);
            // Printing rounds to one decimal, which may carry the very largest sizes out of range.
            if size.get() < usize::MAX / 2 {
                let printed = size.to_string().parse::<ByteSize>().unwrap();
                assert!(printed.get().abs_diff(size.get()) <= size.get() / 16, "{text}");
            }
        }
        (Err(_), Ok(share)) => share.validate("a share").unwrap(),
        (Err(first), Err(second)) => [first, second].iter().for_each(check_message),
    }
}

/// Lists of nodes and CPUs.
pub fn id_lists(input: &[u8]) {
    match String::from_utf8_lossy(input).parse::<NodeSet>() {
        Ok(nodes) if nodes.is_empty() => {}
        Ok(nodes) => {
            let cpus: CpuSet = nodes.to_string().parse().unwrap();
            assert!(cpus.iter().eq(nodes.iter().map(u32::from)));
        }
        Err(error) => check_message(&error),
    }
}

/// A sound machine, by path.
const KERNEL_FILES: [(&str, &str); 14] = [
    ("/sys/devices/system/node/online", "0\n"),
    ("/sys/devices/system/node/has_memory", "0\n"),
    ("/sys/devices/system/node/node0/cpulist", "0-3\n"),
    ("/sys/devices/system/node/node0/distance", "10\n"),
    ("/sys/devices/system/node/node0/meminfo", "Node 0 MemTotal: 99 kB\nNode 0 MemFree: 9 kB\n"),
    ("/sys/devices/system/cpu/online", "0-2\n"),
    ("/proc/zoneinfo", "Node 0, zone DMA\n low 5\n managed 99\n protection: (0, 7)\n"),
    ("/proc/self/status", "Mems_allowed_list:\t0\n"),
    ("/proc/self/mountinfo", "30 24 0:26 / /cg rw - cgroup2 cgroup2 rw\n"),
    ("/proc/self/cgroup", "0::/a\n"),
    ("/cg/memory.max", "max\n"),
    ("/cg/a/memory.max", "1000\n"),
    ("/cg/a/memory.current", "900\n"),
    ("/cg/a/memory.stat", "active_file 5\ninactive_file 6\n"),
];

/// The readers of sysfs, `/proc` and cgroups. Each piece between bytes of 255 names a file and a
/// length to cut it to, and the rest of the piece is appended there.
pub fn kernel_files(input: &[u8]) {
    thread_local! {
        static KERNEL: &'static FakeKernel = FakeKernel::new(4 * KIB);
    }
    let kernel = KERNEL.with(|kernel| *kernel);
    kernel.clear();
    KERNEL_FILES.iter().for_each(|&(path, contents)| kernel.set_file(path, contents));
    for piece in input.split(|&byte| byte == u8::MAX) {
        if let [file, kept, rest @ ..] = piece {
            let (path, sound) = KERNEL_FILES[usize::from(*file) % KERNEL_FILES.len()];
            let kept = &sound.as_bytes()[..sound.len().min(usize::from(*kept))];
            kernel.set_file(path, [kept, rest].concat());
        }
    }
    if let Ok(Some(mount)) = CgroupMount::find(kernel)
        && let Ok(Some(memory)) = mount.memory(kernel, usize::MAX)
    {
        assert!(memory.available <= memory.limit);
    }
    nodes::kernel_reserve(kernel, 0.into()).unwrap();
    nodes::further_boost(kernel, 0.into()).unwrap();
    check_topology(Topology::read(kernel));
}

fn check_topology(outcome: Result<Topology, Error>) {
    let Ok(topology) = outcome.inspect_err(check_message) else { return };
    assert!(topology.nodes().is_sorted_by(|low, high| low.id() < high.id()));
    for node in topology.nodes() {
        if let Ok(nearest) = topology.nearest_memory(node.id()) {
            assert!(topology.memory_nodes().contains(nearest));
        }
    }
    for node in topology.devices().unwrap().iter().filter_map(|device| device.node()) {
        topology.node(node).unwrap();
    }
}

/// Names of devices, on this machine and on an exported one.
pub fn device_names(input: &[u8]) {
    static MACHINES: LazyLock<Vec<Topology>> = LazyLock::new(|| {
        let sample = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/topology_samples/two_sockets.xml");
        let exported = cfg!(feature = "hwloc").then(|| Topology::from_xml_file(sample).unwrap());
        exported.into_iter().chain([Topology::detect().unwrap()]).collect()
    });
    let name = String::from_utf8_lossy(input);
    for topology in MACHINES.iter() {
        let key = topology.canonical_device_name(&name);
        match topology.locate(&name) {
            Ok(node) => assert_eq!(topology.locate(&key).unwrap(), node, "{name:?} as {key:?}"),
            Err(error) => check_message(&error),
        }
    }
}

/// Exported machines.
pub fn xml(input: &[u8]) {
    let name = format!("numapool-fuzz-{}.xml", std::process::id());
    let path = std::env::temp_dir().join(name);
    std::fs::File::create_new(&path).unwrap().write_all(input).unwrap();
    let outcome = Topology::from_xml_file(&path);
    std::fs::remove_file(path).unwrap();
    check_topology(outcome);
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 128,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn random_operations_pass_the_audit(input in vec(any::<u8>(), 0..400)) {
            operations(&input);
        }

        #[test]
        fn damaged_text_gets_a_value_or_a_printable_error(
            text in "(node:|cpu:|gpu:)?[0-9]{0,3}[-.,:\n]?[0-9]{0,2} ?(M|GiB|%|\\x1b)?",
            damage in vec(any::<u8>(), 0..40),
        ) {
            for target in [sizes, id_lists, kernel_files, device_names, xml] {
                target(text.as_bytes());
                target(&damage);
            }
        }
    }
}
