//! A lock that is nearly free for one thread, the cache's owner, and costly for any other.
//!
//! It is Dekker's protocol with all the fencing on one side. The owner raises `inside` and reads the
//! key, with only the compiler held back between the two. A borrower withdraws the key, makes the
//! kernel run a memory barrier on every thread (`membarrier`), and reads `inside`. So either the
//! owner sees that the key is gone, or the borrower sees that the owner is inside.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sync::{AtomicBool, AtomicU32, owner_fence};

pub(super) struct AsymmetricLock {
    pub(super) key: AtomicU32,
    pub(super) inside: AtomicBool,
}

impl AsymmetricLock {
    /// For the owner, which may use the cache until `leave` if the key returned is a pool's.
    #[inline(always)]
    pub(super) fn enter(&self) -> u32 {
        // The fence pairs with the borrower's barrier.
        self.inside.store(true, Relaxed);
        owner_fence();
        // Pairs with the Release in `open`, to see what a borrower did.
        self.key.load(Acquire)
    }

    /// Must follow every `enter`, whatever it returned.
    #[inline(always)]
    pub(super) fn leave(&self) {
        // Pairs with the Acquire in `is_vacant`.
        self.inside.store(false, Release);
    }

    /// For the one borrower, which must then force a barrier on all threads.
    pub(super) fn shut(&self, no_key: u32) {
        self.key.store(no_key, Relaxed);
    }

    /// Once this is true after `shut` and the barrier, the cache is the borrower's until `open`.
    pub(super) fn is_vacant(&self) -> bool {
        !self.inside.load(Acquire)
    }

    pub(super) fn open(&self, key: u32) {
        self.key.store(key, Release);
    }
}
