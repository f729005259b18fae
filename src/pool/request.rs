//! What is asked of a pool on the slow path.

/// How far a request may go for memory. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Effort {
    /// The thread's own cache.
    Cache,
    /// What the pool has committed.
    Dirty,
    /// New memory from the kernel.
    Grow,
    /// The ladder's lower rungs, which trade idle memory for new and disturb no other thread.
    Trade,
    /// The whole ladder.
    Reclaim,
}

/// Whose account a block is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Payer {
    /// The one that the thread is inside, if any.
    Thread,
    /// That of the block which the thread's `realloc` replaces, if any.
    Replaced,
    Nobody,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) size: usize,
    /// A power of two.
    pub(crate) align: usize,
    pub(crate) effort: Effort,
    /// The block replaces one that has outgrown its place, so it is likely to grow again.
    pub(crate) is_growing: bool,
    /// It is large and grows by small steps, so that to move it at each would take quadratic time.
    pub(crate) is_creeping: bool,
    /// The caller will have the block zeroed, and so need not write all of it.
    pub(crate) is_zeroed: bool,
    /// How many such blocks are wanted in all, if that is known; otherwise zero. A staging pool
    /// registers no more than they need.
    pub(crate) expected: u32,
    pub(crate) payer: Payer,
    /// The caller gets a `Result`, so an account's limit may refuse it.
    pub(crate) is_fallible: bool,
}

impl Request {
    #[inline]
    pub(crate) fn new(size: usize, align: usize) -> Self {
        Self {
            size,
            align,
            effort: Effort::Reclaim,
            is_growing: false,
            is_creeping: false,
            is_zeroed: false,
            expected: 0,
            payer: Payer::Thread,
            is_fallible: false,
        }
    }

    #[inline]
    pub(crate) fn with(self, effort: Effort) -> Self {
        Self { effort, ..self }
    }

    #[inline]
    pub(crate) fn zeroed(self) -> Self {
        Self { is_zeroed: true, ..self }
    }

    #[inline]
    pub(crate) fn fallible(self) -> Self {
        Self { is_fallible: true, ..self }
    }

    #[inline]
    pub(crate) fn growing(self) -> Self {
        Self { is_growing: true, ..self }
    }
}
