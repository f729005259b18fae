//! A pool's budget and behaviour.

use std::time::Duration;

use crate::stack::Watermarks;
use crate::types::{Amount, ByteSize, Error, ErrorKind, Policy};

/// What a request does when its pool has no room for it. Idle memory is always reclaimed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// Fail at once.
    Fail,
    /// Sleep until memory is returned, or fail after one last try when this much time has passed.
    /// Zero never sleeps. The time is rounded up to a millisecond, and 50 days or more, such as
    /// `Duration::MAX`, mean for ever.
    Wait(Duration),
    /// Take the block from the nearest allowed node that has room, or else fail.
    Spill,
}

impl WhenFull {
    const FAIL: u32 = u32::MAX;
    const SPILL: u32 = u32::MAX - 1;
    const FOR_EVER: u32 = u32::MAX - 2;

    pub(super) fn pack(self) -> u32 {
        match self {
            Self::Fail => Self::FAIL,
            Self::Spill => Self::SPILL,
            Self::Wait(time) => {
                time.as_nanos().div_ceil(1_000_000).min(Self::FOR_EVER.into()) as u32
            }
        }
    }

    #[inline]
    pub(super) fn unpack(packed: u32) -> Self {
        match packed {
            Self::FAIL => Self::Fail,
            Self::SPILL => Self::Spill,
            Self::FOR_EVER => Self::Wait(Duration::MAX),
            millis => Self::Wait(Duration::from_millis(millis.into())),
        }
    }
}

/// Waits for one second.
impl Default for WhenFull {
    fn default() -> Self {
        Self::Wait(Duration::from_secs(1))
    }
}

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
    pub(super) policy: Policy,
    pub(super) require_binding: bool,
    pub(super) limit: Option<Amount>,
    pub(super) keep_free: Amount,
    pub(super) when_full: WhenFull,
    low_watermark: Amount,
    high_watermark: Amount,
    pub(super) huge_pages: bool,
    pub(super) idle_delay: Duration,
}

impl Default for PoolConfig {
    fn default() -> Self {
        Self {
            policy: Policy::Strict,
            require_binding: false,
            limit: None,
            keep_free: Amount::Bytes(0),
            when_full: WhenFull::default(),
            low_watermark: Amount::Share(0.75),
            high_watermark: Amount::Share(0.9),
            huge_pages: true,
            idle_delay: Duration::from_secs(1),
        }
    }
}

impl PoolConfig {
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

    /// The most that the pool may hold: bytes, or a share of the node's memory.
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
        Self { low_watermark: low.into(), high_watermark: high.into(), ..self }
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

    pub(super) fn validate(&self) -> Result<(), Error> {
        self.limit.map_or(Ok(()), |limit| limit.validate("the limit"))?;
        self.keep_free.validate("the memory to keep free")?;
        self.low_watermark.validate("the low watermark")?;
        self.high_watermark.validate("the high watermark")?;
        // Bytes and a share can be compared only once the pool's capacity is known.
        let (low, high) = (self.low_watermark, self.high_watermark);
        if std::mem::discriminant(&low) == std::mem::discriminant(&high) {
            let Watermarks { low, high } = self.unordered_watermarks(1 << 40);
            if low > high {
                let message = "the low watermark is above the high one; give the low one first";
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
        }
        if let Some(Amount::Bytes(bytes @ 1..4096)) = self.limit {
            let limit = ByteSize::new(bytes);
            let message = format!("a limit of {limit} is less than a page; give it in bytes");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(())
    }

    fn unordered_watermarks(&self, capacity: usize) -> Watermarks {
        Watermarks { low: self.low_watermark.of(capacity), high: self.high_watermark.of(capacity) }
    }

    pub(super) fn watermarks_for(&self, capacity: usize) -> Watermarks {
        let Watermarks { low, high } = self.unordered_watermarks(capacity);
        Watermarks { low: low.min(high), high }
    }
}
