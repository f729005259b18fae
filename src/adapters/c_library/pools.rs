//! C's pools. Each is a `ProcessState` of its own, so that it has other nodes to spill to.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use super::boundary::read_struct;
use super::errors::{Failure, require_memory};
use super::figures::{self, Watermarks};
use super::machine;
use crate::config::{PoolConfig, WhenFull};
use crate::os::LeafLock;
use crate::registry::{NodePool, ProcessState};
use crate::types::{Amount, Policy};

/// Never freed, as a pool's own control data is not. So a stale pointer gets errors, and a C++
/// container may outlive its pool.
pub(super) struct Pool {
    pub(super) handle: NodePool,
    /// `None` once it is released.
    state: LeafLock<Option<Arc<ProcessState>>>,
}

/// Zero is each field's default.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Config {
    policy: i32,
    when_full: i32,
    wait_ms: u64,
    limit_bytes: u64,
    keep_free_bytes: u64,
    low_watermark_bytes: u64,
    high_watermark_bytes: u64,
    release_idle_ms: u64,
    flags: u64,
}

/// The size of its first version, which stays valid as it grows.
const FIRST_CONFIG_BYTES: usize = 64;

/// In the order of the header's constants.
const POLICIES: [Policy; 4] = [Policy::Strict, Policy::Preferred, Policy::Bind, Policy::FirstTouch];
const REQUIRE_BINDING: u64 = 1;
const NO_HUGE_PAGES: u64 = 2;
const BACKGROUND: u64 = 4;

impl Config {
    fn into_rust(self) -> Result<PoolConfig, Failure> {
        let bytes = |bytes| (bytes != 0).then_some(Amount::Bytes(bytes as usize));
        let time = |millis| match millis {
            0 => None,
            u64::MAX => Some(Duration::MAX),
            _ => Some(Duration::from_millis(millis)),
        };
        let policy = POLICIES.get(self.policy as usize).ok_or(Failure::invalid(
            "`policy` is unknown; give a NUMAPOOL_POLICY_ constant, and zero the struct first",
        ))?;
        let when_full = match (self.when_full, time(self.wait_ms)) {
            (0, None) => WhenFull::Fail,
            (1, patience) => patience.map_or_else(WhenFull::default, WhenFull::Wait),
            (2, None) => WhenFull::Spill,
            (0 | 2, Some(_)) => {
                return Err(Failure::invalid(
                    "`wait_ms` would have no effect; set `when_full` to NUMAPOOL_WHEN_FULL_WAIT",
                ));
            }
            _ => {
                return Err(Failure::invalid(
                    "`when_full` is unknown; give a NUMAPOOL_WHEN_FULL_ constant",
                ));
            }
        };
        if self.flags & !(REQUIRE_BINDING | NO_HUGE_PAGES | BACKGROUND) != 0 {
            return Err(Failure::invalid("`flags` has an unknown bit; give NUMAPOOL_POOL_ flags"));
        }
        let usual = PoolConfig::DEFAULT;
        let low = bytes(self.low_watermark_bytes).unwrap_or(usual.watermarks.low);
        let high = bytes(self.high_watermark_bytes).unwrap_or(usual.watermarks.high);
        Ok(PoolConfig {
            policy: *policy,
            when_full,
            limit: bytes(self.limit_bytes).and(figures::limit_from_c(self.limit_bytes)),
            keep_free: Amount::Bytes(self.keep_free_bytes as usize),
            idle_delay: time(self.release_idle_ms).unwrap_or(usual.idle_delay),
            require_binding: self.flags & REQUIRE_BINDING != 0,
            huge_pages: self.flags & NO_HUGE_PAGES == 0,
            background: self.flags & BACKGROUND != 0,
            ..usual.watermarks(low, high)
        })
    }
}

pub(super) fn create(node: c_int, config: Option<&[u8]>) -> Result<&'static Pool, Failure> {
    if config.is_some_and(|config| config.len() < FIRST_CONFIG_BYTES) {
        return Err(Failure::invalid("`size` is too small; pass `sizeof *config`"));
    }
    let config = read_struct::<Config>(config.unwrap_or_default())?.into_rust()?;
    require_memory()?;
    let (node, state) = (machine::node_id(node)?, ProcessState::with_config(config)?);
    let handle = state.pool(node)?;
    Ok(Box::leak(Box::new(Pool { handle, state: LeafLock::new(Some(Arc::new(state))) })))
}

pub(super) fn release(pool: Option<&Pool>) {
    // Dropped after the unlock, since closing runs visitors.
    let state = pool.and_then(|pool| pool.state.lock().take());
    drop(state);
}

pub(super) fn null_pool() -> Failure {
    Failure::invalid("the pool is NULL; check what numapool_pool_new returned")
}

pub(super) fn handle(pool: Option<&Pool>) -> Result<NodePool, Failure> {
    pool.map(|pool| pool.handle).ok_or_else(null_pool)
}

pub(super) fn state(pool: Option<&Pool>) -> Result<Arc<ProcessState>, Failure> {
    let state = pool.ok_or_else(null_pool)?.state.lock().clone();
    state.ok_or(Failure::invalid("the pool has been released; make another"))
}

pub(super) fn policy(pool: Option<&Pool>) -> Result<c_int, Failure> {
    let policy = handle(pool)?.policy();
    Ok(POLICIES.iter().take_while(|&&other| other != policy).count() as c_int)
}

pub(super) fn set_limit(pool: Option<&Pool>, node: c_int, bytes: u64) -> Result<(), Failure> {
    Ok(state(pool)?.set_limit(machine::node_id(node)?, figures::limit_from_c(bytes))?)
}

pub(super) fn watermarks(pool: Option<&Pool>, node: c_int) -> Result<Watermarks, Failure> {
    let state = state(pool)?;
    figures::watermarks(node, |node| Some(state.pools().find(|it| it.node() == node)?.stats()))
}

pub(super) fn reset_peaks(pool: Option<&Pool>) {
    state(pool).iter().flat_map(|state| state.pools()).for_each(|pool| pool.reset_peaks());
}
