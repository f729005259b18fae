//! The pages that a big buffer asks for, and what it gets.

use std::fmt;

use crate::types::Policy;

/// A kind of page. Each falls back to the one before it, and [`Backing`] then says why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pages {
    /// The kernel's smallest pages, usually 4 KiB, even where it would use huge ones unasked.
    Base,
    /// Transparent huge pages, usually 2 MiB. The kernel puts in base pages wherever it cannot
    /// find a huge one.
    Transparent,
    /// Pages of the default size from the hugetlb pool that an administrator has set aside. The
    /// buffer is rounded up to whole ones.
    ///
    /// A forked child **shares** such a buffer with its parent, since a copy of its own would end
    /// in SIGBUS once the pool ran out. Whoever forks must see to it that neither process writes
    /// an element while the other may use it, atomics apart, and that neither follows a pointer
    /// that the other has stored: both are undefined behaviour. Elements that have destructors
    /// never get these pages.
    Explicit,
}

impl fmt::Display for Pages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Base => "base pages",
            Self::Transparent => "transparent huge pages",
            Self::Explicit => "explicit huge pages",
        })
    }
}

/// How a big buffer was really placed. Prints as one line, fit for a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backing {
    pub(super) policy: Policy,
    pub(super) pages: Pages,
    pub(super) fallback: Option<String>,
}

impl Backing {
    /// [`Policy::Strict`] if the kernel confirmed every page's node. [`Policy::FirstTouch`] where
    /// `mbind` is denied, or a pool was set to that.
    pub fn policy(&self) -> Policy {
        self.policy
    }

    /// The kind of page in use.
    pub fn pages(&self) -> Pages {
        self.pages
    }

    /// Why that is not the kind that was [asked for](crate::BigBufferBuilder::pages), if it is not.
    pub fn fallback(&self) -> Option<&str> {
        self.fallback.as_deref()
    }
}

impl fmt::Display for Backing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.policy, self.pages)?;
        self.fallback().map_or(Ok(()), |reason| write!(f, " ({reason})"))
    }
}
