//! Why an allocation failed. Nothing here allocates.

use std::time::Duration;
use std::{fmt, io};

use nix::errno::Errno;

use super::{ByteSize, NodeId};

/// The one thing that stood in a request's way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// The request can never fit: it exceeds the limit, the node or the address space.
    TooLarge,
    /// Live blocks leave too little of the pool's limit.
    Limit,
    /// The limit has room for the request, but live blocks pin the free memory in smaller pieces.
    Fragmentation,
    /// The node has too little free or reclaimable memory.
    NodeFull,
    /// An enclosing cgroup's memory limit has too little room.
    Cgroup,
    /// The kernel refused address space: `RLIMIT_AS`, strict overcommit or the mapping count.
    AddressSpace,
    /// The process locks or registers memory and has reached `RLIMIT_MEMLOCK`.
    MemoryLock,
    /// Earlier requests are waiting for memory, and this one may not wait.
    Queued,
    /// Memory cannot be put on the node: the cpuset changed, or first touch has no CPU there.
    Placement,
    /// The pool's `ProcessState` was dropped.
    Closed,
    /// A visitor failed or panicked.
    Visitor,
    /// A visitor or pressure callback allocated from the pool that called it.
    Reentrant,
    /// A buffer pool has handed out as many buffers as its cap allows.
    BufferCap,
    /// A system call or the underlying allocator failed for another reason.
    System,
    /// A staging pool has reached its own limit, or a visitor can register no more regions.
    StagingFull,
    /// A forked child asked a staging pool that its parent made.
    Forked,
    /// The block would take an [`Account`](crate::Account) past its limit, or the account was stopped.
    Account,
}

/// In the order of [`Cause`]. The position is stored in the stats segment, so new ones go last.
const CAUSES: [(Cause, &str); 17] = [
    (Cause::TooLarge, "too_large"),
    (Cause::Limit, "limit"),
    (Cause::Fragmentation, "fragmentation"),
    (Cause::NodeFull, "node_full"),
    (Cause::Cgroup, "cgroup"),
    (Cause::AddressSpace, "address_space"),
    (Cause::MemoryLock, "memory_lock"),
    (Cause::Queued, "queued"),
    (Cause::Placement, "placement"),
    (Cause::Closed, "closed"),
    (Cause::Visitor, "visitor"),
    (Cause::Reentrant, "reentrant"),
    (Cause::BufferCap, "buffer_cap"),
    (Cause::System, "system"),
    (Cause::StagingFull, "staging_full"),
    (Cause::Forked, "forked"),
    (Cause::Account, "account"),
];

impl Cause {
    /// A short name that never changes, such as `node_full`, as JSON and the memory log have it.
    pub fn name(self) -> &'static str {
        CAUSES[self as usize].1
    }

    pub(crate) fn from_code(code: u8) -> Option<Self> {
        CAUSES.get(usize::from(code)).map(|&(cause, _)| cause)
    }

    /// Whether memory that is returned later could let the request through.
    pub(crate) fn is_shortage(self) -> bool {
        use Cause::*;
        matches!(self, Limit | Fragmentation | NodeFull | Cgroup | AddressSpace | Queued)
            || self.limits_registration()
    }

    /// Whether every node draws on what ran short, so that trying another cannot help.
    pub(crate) fn is_process_wide(self) -> bool {
        matches!(self, Self::Cgroup | Self::AddressSpace | Self::MemoryLock)
    }

    /// Whether a staging pool that meets this lacks room to register, and not the node's memory.
    pub(crate) fn limits_registration(self) -> bool {
        matches!(self, Self::MemoryLock | Self::StagingFull)
    }

    fn explanation(self) -> &'static str {
        match self {
            Self::TooLarge => {
                "the request can never fit the limit or the node; ask for less or raise the limit"
            }
            Self::Limit => "the pool's limit is reached; free memory or raise the limit",
            Self::Fragmentation => {
                "live blocks pin the free memory in smaller pieces; free them or raise the limit"
            }
            Self::NodeFull => "the node is full; free memory there, or spill to another node",
            Self::Cgroup => "a cgroup's memory limit is reached; free memory or raise that limit",
            Self::AddressSpace => {
                "the kernel refused address space; raise `ulimit -v`, the overcommit limit or \
                 vm.max_map_count"
            }
            Self::MemoryLock => "RLIMIT_MEMLOCK is reached; raise `ulimit -l`",
            Self::Queued => "earlier requests are waiting for memory; allow this one to wait too",
            Self::Placement => {
                "memory cannot be placed there; check the cpuset, and that mbind is allowed or \
                 the process may run on that node"
            }
            Self::Closed => "the pool is closed; do not drop or release its owner while allocating",
            Self::Visitor => "a visitor refused the new region",
            Self::Reentrant => {
                "a visitor or callback allocated from its own pool; use another allocator there"
            }
            Self::BufferCap => "all buffers are in use; drop one or raise the cap",
            Self::System => "the system refused",
            Self::StagingFull => "the staging pool can register no more; drop buffers",
            Self::Account => {
                "an account's limit is reached; free some of its memory or give it a higher limit"
            }
            Self::Forked => {
                "the staging pool is registered for the parent process; make another after the fork"
            }
        }
    }
}

/// A failure on its way up through the layers, before the figures are attached.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) cause: Cause,
    pub(crate) source: Option<io::Error>,
}

impl From<Cause> for Refusal {
    fn from(cause: Cause) -> Self {
        Self { cause, source: None }
    }
}

/// A failure that may or may not be worth another try.
pub(crate) trait HasCause {
    fn cause(&self) -> Cause;
}

impl HasCause for Refusal {
    fn cause(&self) -> Cause {
        self.cause
    }
}

impl HasCause for AllocError {
    fn cause(&self) -> Cause {
        self.refusal.cause
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A staging pool's own account of this limit has the remedy too, and its value.
        let account = self.source.as_ref().and_then(io::Error::get_ref);
        if let (Cause::MemoryLock, Some(account)) = (self.cause, account) {
            return write!(f, "{account}");
        }
        f.write_str(self.cause.explanation())?;
        let Some(source) = &self.source else { return Ok(()) };
        match source.raw_os_error() {
            // The standard library's text for it would allocate.
            Some(code) => write!(f, ": {} (os error {code})", Errno::from_raw(code).desc()),
            None => write!(f, ": {source}"),
        }
    }
}

/// A pool's state at the moment of a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PoolFigures {
    pub(crate) node: NodeId,
    pub(crate) limit: Option<usize>,
    pub(crate) live: usize,
    pub(crate) held: usize,
    pub(crate) largest_free: usize,
}

/// A failed allocation, with the figures that explain it.
#[derive(Debug)]
pub struct AllocError {
    refusal: Refusal,
    requested: usize,
    figures: Option<PoolFigures>,
    waited: Duration,
}

impl AllocError {
    /// An error without a pool's figures, for other implementations of [`Allocator`].
    ///
    /// [`Allocator`]: super::Allocator
    pub fn new(cause: Cause, requested_bytes: usize) -> Self {
        let refusal = cause.into();
        Self { refusal, requested: requested_bytes, figures: None, waited: Duration::ZERO }
    }

    pub(crate) fn in_pool(
        refusal: Refusal,
        requested: usize,
        figures: PoolFigures,
        waited: Duration,
    ) -> Self {
        Self { refusal, requested, figures: Some(figures), waited }
    }

    pub(crate) fn after_waiting(self, waited: Duration) -> Self {
        Self { waited: self.waited.max(waited), ..self }
    }

    /// What stood in the way.
    pub fn cause(&self) -> Cause {
        self.refusal.cause
    }

    /// The size asked for; `usize::MAX` if it overflowed.
    pub fn requested_bytes(&self) -> usize {
        self.requested
    }

    /// The node asked, if a node's pool refused the request.
    pub fn node(&self) -> Option<NodeId> {
        self.figures.map(|figures| figures.node)
    }

    /// The pool's limit, if it has one; with [`Cause::Account`], the account's.
    pub fn limit_bytes(&self) -> Option<usize> {
        self.figures.and_then(|figures| figures.limit)
    }

    /// Bytes the pool had granted to callers, or with [`Cause::Account`] to the account; 0 without a
    /// [`node`](Self::node).
    pub fn live_bytes(&self) -> usize {
        self.figures.map_or(0, |figures| figures.live)
    }

    /// Bytes the pool had committed; 0 without a [`node`](Self::node).
    pub fn held_bytes(&self) -> usize {
        self.figures.map_or(0, |figures| figures.held)
    }

    /// The largest free run of committed memory; 0 without a [`node`](Self::node).
    pub fn largest_free_bytes(&self) -> usize {
        self.figures.map_or(0, |figures| figures.largest_free)
    }

    /// How long the request waited before it failed.
    pub fn waited(&self) -> Duration {
        self.waited
    }
}

impl fmt::Display for AllocError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot allocate {}", ByteSize::new(self.requested))?;
        if let Some(node) = self.node() {
            write!(f, " on node {node}")?;
        }
        write!(f, ": {}", self.refusal)?;
        let Some(figures) = self.figures else { return Ok(()) };
        match figures.limit {
            Some(limit) => write!(f, " (limit {}", ByteSize::new(limit))?,
            None => f.write_str(" (no limit")?,
        }
        let [live, held, free] =
            [figures.live, figures.held, figures.largest_free].map(ByteSize::new);
        if self.cause() == Cause::Account {
            return write!(f, ", live {live})");
        }
        write!(f, ", live {live}, held {held}, largest free block {free}")?;
        if !self.waited.is_zero() {
            write!(f, ", waited {:.0?}", self.waited)?;
        }
        f.write_str(")")
    }
}

impl std::error::Error for AllocError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.refusal.source.as_ref().map(|source| source as _)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_cause_is_at_its_own_position() {
        assert!(super::CAUSES.iter().enumerate().all(|(code, &(cause, _))| cause as usize == code));
    }
}
