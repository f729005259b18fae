//! The shapes of machine that a test can ask for.

use crate::{nodes, sys};

/// A shape of machine. `scripts/lib/machines.sh` builds a guest for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    /// Two nodes with CPUs and memory. In the guest, node 1 has 256 MiB.
    TwoNodes,
    /// Those, and a node without memory, and a node without CPUs.
    OddNodes,
    /// Node ids that do not fit a 64-bit mask.
    ManyNodes,
    /// An NVMe disk on a node other than the first.
    PciDevice,
    /// Two nodes with memory and two without, all equally far apart.
    FlatNodes,
    /// Two nodes, on a kernel that has cgroup v1's memory controller, not yet mounted.
    CgroupV1,
    /// Two nodes with 64 CPUs between them.
    ManyCpus,
}

impl Machine {
    /// The shapes for a test that holds on any machine.
    pub const ALL: &[Self] = &[Self::TwoNodes, Self::OddNodes, Self::ManyNodes, Self::PciDevice];

    /// Those, and the shapes that serve a few tests only.
    pub(crate) fn every() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().chain([Self::FlatNodes, Self::CgroupV1, Self::ManyCpus])
    }

    /// The name that `scripts/numa-guest` knows.
    pub fn name(self) -> &'static str {
        match self {
            Self::TwoNodes => "two-nodes",
            Self::OddNodes => "odd-nodes",
            Self::ManyNodes => "many-nodes",
            Self::PciDevice => "pci-device",
            Self::FlatNodes => "flat-nodes",
            Self::CgroupV1 => "cgroup-v1",
            Self::ManyCpus => "many-cpus",
        }
    }

    /// Whether the machine this runs on has the shape, as far as this process may use it.
    pub(crate) fn is_here(self) -> bool {
        // A container can show several nodes yet deny the call that judges placement.
        if sys::nodes_of_pages(0, &[]).is_err() || nodes::with_cpus_and_memory().len() < 2 {
            return false;
        }
        match self {
            Self::TwoNodes | Self::CgroupV1 => true,
            Self::ManyCpus => std::thread::available_parallelism().is_ok_and(|it| it.get() >= 64),
            Self::FlatNodes => nodes::memoryless().is_some(),
            Self::OddNodes => nodes::memoryless().is_some() && nodes::cpuless().is_some(),
            Self::ManyNodes => nodes::with_memory().iter().any(|&node| node >= 64),
            Self::PciDevice => nodes::disk_off_the_first_node().is_some(),
        }
    }
}
