//! A pool's budget and behaviour.

use std::time::Duration;

use super::WhenFull;
use crate::os::{Kernel, Linux};
use crate::types::{Amount, ByteSize, Error, ErrorKind, KIB, Policy};

/// The settings of one node's pool.
///
/// ```
/// use numapool::{Amount, PoolConfig, ProcessState, WhenFull};
///
/// let config = PoolConfig::new().limit(Amount::Share(0.8)).when_full(WhenFull::Spill);
/// let state = ProcessState::with_config(config)?;
/// # Ok::<(), numapool::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct PoolConfig {
    pub(crate) policy: Policy,
    pub(crate) require_binding: bool,
    pub(crate) limit: Option<Amount>,
    pub(crate) keep_free: Amount,
    pub(crate) when_full: WhenFull,
    pub(crate) watermarks: Watermarks,
    pub(crate) huge_pages: bool,
    pub(crate) idle_delay: Duration,
    pub(crate) background: bool,
}

impl Default for PoolConfig {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl PoolConfig {
    pub(crate) const DEFAULT: Self = Self {
        policy: Policy::Strict,
        require_binding: false,
        limit: None,
        keep_free: Amount::Bytes(0),
        when_full: WhenFull::Wait(Duration::from_secs(1)),
        watermarks: Watermarks { low: Amount::Share(0.75), high: Amount::Share(0.9) },
        huge_pages: true,
        idle_delay: Duration::from_secs(1),
        background: false,
    };

    /// The strict policy, no limit, and a wait of one second when the node is full.
    pub fn new() -> Self {
        Self::default()
    }

    /// How pages get onto the node.
    pub fn policy(self, policy: Policy) -> Self {
        Self { policy, ..self }
    }

    /// Where `mbind` is denied or missing, fail with [`ErrorKind::BindingDenied`] instead of
    /// falling back to [`Policy::FirstTouch`].
    pub fn require_binding(self, require_binding: bool) -> Self {
        Self { require_binding, ..self }
    }

    /// The most that the pool may hold: bytes, or a share of the node's memory. It can be
    /// [changed](crate::ProcessState::set_limit) later.
    pub fn limit(self, limit: impl Into<Amount>) -> Self {
        Self { limit: Some(limit.into()), ..self }
    }

    /// Memory to leave on the node for others, beyond what the kernel needs: bytes, or a share of
    /// the node's memory. The lazy policies, preferred and bind, cannot keep to it.
    pub fn keep_free(self, amount: impl Into<Amount>) -> Self {
        Self { keep_free: amount.into(), ..self }
    }

    /// What requests do when there is no room, unless their handle
    /// [says otherwise](crate::NodePool::when_full).
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { when_full, ..self }
    }

    /// The live bytes at which [pressure callbacks](crate::ProcessState::on_pressure) run. Shares
    /// are of the most that the pool could hold, under its limit, node and cgroups. The defaults
    /// are 75% and 90%.
    pub fn watermarks(self, low: impl Into<Amount>, high: impl Into<Amount>) -> Self {
        Self { watermarks: Watermarks { low: low.into(), high: high.into() }, ..self }
    }

    /// Whether to ask for transparent huge pages past the pool's first 2 MiB. On by default.
    pub fn huge_pages(self, huge_pages: bool) -> Self {
        Self { huge_pages, ..self }
    }

    /// How long free memory stays in the pool before it goes back to the kernel: one second by
    /// default. With `Duration::MAX` it stays until a trim, or until another request needs it.
    pub fn release_idle_after(self, delay: Duration) -> Self {
        Self { idle_delay: delay, ..self }
    }

    /// Whether to start a thread that gives idle memory back. Off by default: the program's own calls
    /// then do that, so a process that stops allocating keeps what it has. A process has at most one
    /// such thread, which serves all its pools.
    pub fn background(self, background: bool) -> Self {
        Self { background, ..self }
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        validate_limit(self.limit)?;
        self.keep_free.validate("the memory to keep free")?;
        self.watermarks.validate()
    }
}

/// The least memory that a pool can commit. Under a smaller limit not one byte would fit.
pub(crate) fn least_limit() -> usize {
    Linux.page_size().max(8 * KIB)
}

/// Zero passes, as a way to keep a pool off a node.
pub(crate) fn validate_limit(limit: Option<Amount>) -> Result<(), Error> {
    match limit {
        Some(Amount::Bytes(bytes @ 1..)) if bytes < least_limit() => {
            let (limit, least) = (ByteSize::new(bytes), ByteSize::new(least_limit()));
            let message = format!(
                "a limit of {limit} is less than a page of the pool; give at least {least}, in bytes"
            );
            Err(Error::new(ErrorKind::InvalidInput, message))
        }
        _ => limit.map_or(Ok(()), |limit| limit.validate("the limit")),
    }
}

/// The live bytes at which pressure callbacks run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Watermarks {
    pub(crate) low: Amount,
    pub(crate) high: Amount,
}

impl Watermarks {
    /// The low and the high one in bytes, for a pool that could hold `capacity`.
    pub(crate) fn within(self, capacity: usize) -> (usize, usize) {
        let high = self.high.of(capacity);
        (self.low.of(capacity).min(high), high)
    }

    pub(crate) fn validate(self) -> Result<(), Error> {
        self.low.validate("the low watermark")?;
        self.high.validate("the high watermark")?;
        // Bytes and a share can be compared only once the pool's capacity is known.
        let are_alike = std::mem::discriminant(&self.low) == std::mem::discriminant(&self.high);
        if are_alike && self.low.of(1 << 40) > self.high.of(1 << 40) {
            let message = "the low watermark is above the high one; give the low one first";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(())
    }
}
