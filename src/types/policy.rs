//! How pages get onto a node.

use std::fmt;

/// How a pool puts its pages on its node, and so what happens when the node is full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Policy {
    /// Pages are committed and verified before they are handed out. A full node is an error.
    #[default]
    Strict,
    /// Pages arrive on first use (`MPOL_PREFERRED`). On a full node the kernel puts them
    /// elsewhere without a word, even if only page cache fills it.
    Preferred,
    /// Pages arrive on first use (`MPOL_BIND`). On a full node **the kernel may kill** this
    /// process or another.
    Bind,
    /// Pages are touched from a CPU of the node, and not verified. This is the fallback wherever
    /// `mbind` is denied or missing.
    FirstTouch,
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Strict => "strict",
            Self::Preferred => "preferred",
            Self::Bind => "bind",
            Self::FirstTouch => "first-touch",
        })
    }
}
