//! What the whole stack does when memory runs out, calls fail and users' code misbehaves.

mod accounts;
mod big_buffers;
mod budgets;
mod containers;
mod futures;
mod hooks;
mod odd_machines;
mod pressure;
#[allow(unsafe_code)]
mod stress;
mod system_calls;
mod when_full;

use std::time::{Duration, Instant};

use super::rig::{Rig, Stamped, Step, Workload, config, machine};
use crate::config::{PoolConfig, WhenFull};
use crate::os::Errno;
use crate::registry::NodePool;
use crate::testing::fake_kernel::Call;
use crate::types::{Cause, GIB, KIB, MIB, NodeId, Policy};

/// Only ever used up by a test that is failing.
const PATIENCE: Duration = Duration::from_secs(60);

fn one_node(config: PoolConfig) -> Rig {
    Rig::new(machine(4 * KIB, &[0]), config)
}

#[track_caller]
fn take(pool: NodePool, size: usize) -> Stamped {
    Stamped::new(pool, size).unwrap()
}

#[track_caller]
fn refusal(pool: NodePool, size: usize) -> Cause {
    Stamped::new(pool, size).unwrap_err().cause()
}

/// Allocates until the pool refuses, and says why it did.
fn fill(pool: NodePool, size: usize) -> (Vec<Stamped>, Cause) {
    let mut blocks = Vec::new();
    loop {
        assert!(blocks.len() * size < 256 * MIB, "the pool never refuses");
        match Stamped::new(pool, size) {
            Ok(block) => blocks.push(block),
            Err(error) => return (blocks, error.cause()),
        }
    }
}

#[track_caller]
fn eventually(what: &str, mut has_happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !has_happened() {
        assert!(Instant::now() < deadline, "still waiting until {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// The same endless steps for the same seed.
fn random_steps(seed: u64) -> impl Iterator<Item = Step> {
    let next = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    let states = std::iter::successors(Some(seed), next).skip(2);
    states.map(|state| Step::decode(((state >> 32) as u32).to_le_bytes()))
}

/// Runs a random workload that must never be refused, with audits along the way.
fn exercise(rig: &Rig, pool: NodePool, steps: usize) {
    let mut workload = Workload::default();
    for (index, step) in random_steps(1).take(steps).enumerate() {
        workload.apply(pool, step).unwrap();
        if index % 16 == 0 {
            rig.audit(&workload.blocks);
        }
    }
}
