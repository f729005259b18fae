//! The last step of a request that finds no room.

use std::time::Duration;

use crate::types::decimal;

/// What a request does when its pool has no room for it. Idle memory is always reclaimed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// Fail without waiting for a free. If another thread is committing or releasing memory at that
    /// moment, the request first sleeps until it has finished, for 200 ms at most.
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

    /// Reads `spill`, `fail`, `wait`, or `wait:` and a time such as `500ms`, `1.5s` or `forever`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (word, time) = text.split_once([':', '=']).unwrap_or((text, ""));
        let is = |text: &str, name| text.trim().eq_ignore_ascii_case(name);
        match time.trim() {
            "" if is(word, "spill") => Some(Self::Spill),
            "" if is(word, "fail") => Some(Self::Fail),
            _ if !is(word, "wait") => None,
            "" => Some(Self::default()),
            time if is(time, "forever") => Some(Self::Wait(Duration::MAX)),
            time => {
                let (number, unit) = time.split_at(time.find(char::is_alphabetic)?);
                let units = [("ms", 1), ("s", 1000), ("sec", 1000), ("m", 60_000), ("min", 60_000)];
                let (_, millis) = units.into_iter().find(|(name, _)| is(unit, name))?;
                let (digits, scale) = decimal(number.trim_end())?;
                let millis = digits.checked_mul(millis)?.div_ceil(scale).try_into().ok()?;
                Some(Self::Wait(Duration::from_millis(millis)))
            }
        }
    }

    /// For a request that must stay on its node.
    #[cfg(numapool_c)]
    pub(crate) fn here(self) -> Self {
        if self == Self::Spill { Self::Fail } else { self }
    }

    /// In 32 bits, so that a pool's handle stays two words.
    pub(crate) fn pack(self) -> u32 {
        match self {
            Self::Fail => Self::FAIL,
            Self::Spill => Self::SPILL,
            Self::Wait(time) => {
                time.as_nanos().div_ceil(1_000_000).min(Self::FOR_EVER.into()) as u32
            }
        }
    }

    #[inline]
    pub(crate) fn unpack(packed: u32) -> Self {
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
