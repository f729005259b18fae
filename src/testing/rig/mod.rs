//! A registry over a fake kernel, with an audit of all that must hold whatever has failed.

#[allow(unsafe_code)]
mod stamped;
mod workload;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

pub(crate) use stamped::Stamped;
pub(crate) use workload::{Step, Workload};

use crate::config::{PoolConfig, WhenFull};
use crate::os::thread;
use crate::registry::{NodePool, ProcessState};
use crate::testing::fake_kernel::FakeKernel;
use crate::types::{CpuSet, GIB, NodeId, Region};

/// Nodes of 1 GiB. Each has all of this thread's CPUs, so that first touch works on any host.
pub(crate) fn machine(page_size: usize, nodes: &[u32]) -> &'static FakeKernel {
    let cpus = CpuSet::from(&thread::affinity().unwrap()).to_string();
    let kernel = FakeKernel::with_memory(page_size);
    kernel.set_nodes(&nodes.iter().map(|&id| (id, cpus.as_str(), GIB)).collect::<Vec<_>>());
    kernel
}

/// Never waits, and is left alone by the decay of other tests' threads.
pub(crate) fn config() -> PoolConfig {
    PoolConfig::new().when_full(WhenFull::Fail).release_idle_after(Duration::MAX)
}

/// What a visitor has seen. Flaws are kept for the audit, because a visitor's panic is caught.
#[derive(Default)]
struct RegionLog {
    out: BTreeMap<usize, Region>,
    flaws: Vec<String>,
}

impl RegionLog {
    fn overlapping(&self, start: usize, bytes: usize) -> Option<Region> {
        let (_, &below) = self.out.range(..start + bytes).next_back()?;
        (below.address + below.bytes > start).then_some(below)
    }

    fn arrive(&mut self, region: Region) {
        if let Some(other) = self.overlapping(region.address, region.bytes) {
            self.flaws.push(format!("{region:x?} overlaps {other:x?}"));
        }
        self.out.insert(region.address, region);
    }

    fn leave(&mut self, region: Region) {
        if self.out.remove(&region.address) != Some(region) {
            self.flaws.push(format!("{region:x?} left, but never arrived"));
        }
    }
}

pub(crate) struct Rig {
    pub(crate) kernel: &'static FakeKernel,
    pub(crate) state: ProcessState,
    logs: Vec<Arc<Mutex<RegionLog>>>,
}

impl Rig {
    pub(crate) fn new(kernel: &'static FakeKernel, config: PoolConfig) -> Self {
        let state = ProcessState::with_kernel(kernel, config).unwrap();
        Self { kernel, state, logs: Vec::new() }
    }

    /// Adds a visitor whose view the audit checks.
    pub(crate) fn add_audited_visitor(&mut self) {
        let log = Arc::<Mutex<RegionLog>>::default();
        let (arrivals, departures) = (Arc::clone(&log), Arc::clone(&log));
        let arrive = move |region| {
            arrivals.lock().arrive(region);
            Ok(())
        };
        self.state.add_visitor(arrive, move |region| departures.lock().leave(region)).unwrap();
        self.logs.push(log);
    }

    pub(crate) fn pool(&self, node: u32) -> NodePool {
        self.state.pool(node).unwrap()
    }

    /// Checks what can be checked while other threads allocate.
    pub(crate) fn validate(&self) {
        for pool in self.state.pools() {
            pool.pool().validate();
            let stats = pool.stats();
            assert!(stats.held_peak_bytes() <= stats.limit_bytes().unwrap_or(usize::MAX));
        }
    }

    /// Checks structure, contents, figures and visitors against all the blocks that are `live`.
    pub(crate) fn audit<'a>(&self, live: impl IntoIterator<Item = &'a Stamped>) {
        self.validate();
        let mut live: Vec<_> = live.into_iter().collect();
        live.sort_by_key(|block| block.address());
        live.iter().for_each(|block| block.check());
        assert!(live.is_sorted_by(|low, high| low.address() + low.granted() <= high.address()));

        // A lone page is a probe of `mbind`, which no pool owns.
        let mut reservations = self.kernel.reservations();
        reservations.retain(|extent| extent.len > 64 << 10);
        let mut unowned: usize = reservations.iter().map(|extent| extent.len).sum();
        for pool in self.state.pools() {
            let own: Vec<_> = live.iter().filter(|block| block.node() == pool.node()).collect();
            let (census, stats) = (pool.pool().validate_at_rest(&reservations), pool.stats());
            unowned -= census.reserved;
            assert_eq!(stats.live_bytes(), own.iter().map(|block| block.granted()).sum::<usize>());
            assert_eq!(stats.allocations() - stats.frees(), own.len() as u64);
            assert!(census.granted >= stats.live_bytes(), "{census:?} {stats:?}");
            self.audit_visitors(pool.node(), stats.held_bytes(), &own);
        }
        assert_eq!(unowned, 0, "address space that no pool knows of");
    }

    fn audit_visitors(&self, node: NodeId, held: usize, blocks: &[&&Stamped]) {
        for log in self.logs.iter().map(|log| log.lock()) {
            assert_eq!(log.flaws, [""; 0]);
            let regions = log.out.values().filter(|region| region.node == node);
            assert_eq!(regions.map(Region::bytes).sum::<usize>(), held, "visited against held");
            for block in blocks {
                let region = log.overlapping(block.address(), block.granted());
                let has_all = |region: Region| {
                    region.address <= block.address()
                        && block.address() + block.granted() <= region.address + region.bytes
                };
                assert!(region.is_some_and(has_all), "{block:x?} is not inside {region:x?}");
            }
        }
    }

    /// With every block freed, checks that a trim leaves no memory and no address space behind.
    pub(crate) fn finish(self) {
        assert_eq!(self.leftover_address_space(), 0);
    }

    pub(crate) fn leftover_address_space(self) -> usize {
        self.audit([]);
        self.state.trim();
        self.audit([]);
        assert!(self.state.stats().iter().all(|stats| stats.held_bytes() == 0));
        self.kernel.reserved_bytes()
    }
}
