//! The records that samples are kept in. They are also the format of a dump, and what another
//! process reads, so any change to them needs a new [`VERSION`] and a reader for the old one.
//!
//! A dump is a [`Header`] and then the used part of each table, in the order of [`Image`].

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::os::MAX_NODES;

pub(super) const MAGIC: [u8; 16] = *b"numapool samples";
pub(super) const VERSION: u64 = 1;

pub(super) const MOST_OBJECTS: usize = 2048;
pub(super) const MOST_SITES: usize = 32768;
pub(super) const MOST_BLOCKS: usize = 1 << 20;
pub(super) const MOST_FRAMES: usize = 128;
pub(super) const ACCOUNT_WORDS: usize = 12;
/// The tags, the account's name and the frames.
pub(super) const KEY_WORDS: usize = 1 + ACCOUNT_WORDS + MOST_FRAMES;

/// One writer at a time changes it, under the store's lock. Readers take no lock, since the writer
/// may be stopped, and so they accept figures from slightly different moments.
#[repr(transparent)]
pub(super) struct Word(AtomicU64);

impl Word {
    pub(super) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(super) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub(super) fn add(&self, more: u64) {
        self.set(self.get().wrapping_add(more));
    }

    pub(super) fn subtract(&self, less: u64) {
        self.set(self.get().wrapping_sub(less));
    }

    pub(super) fn usize(&self) -> usize {
        self.get() as usize
    }
}

/// Fills `words` from `bytes` and then with zeros. Bytes that do not fit are left out.
pub(super) fn set_bytes(words: &[Word], bytes: &[u8]) {
    let byte = |index: usize| bytes.get(index).copied().unwrap_or(0);
    for (index, word) in words.iter().enumerate() {
        word.set(u64::from_ne_bytes(std::array::from_fn(|at| byte(8 * index + at))));
    }
}

/// How many records of a table have ever been used.
#[repr(transparent)]
pub(super) struct Count(AtomicU64);

impl Count {
    /// Acquire pairs with the Release in `set`, so that a counted record is seen filled in.
    pub(super) fn get(&self) -> usize {
        self.0.load(Acquire) as usize
    }

    pub(super) fn set(&self, count: usize) {
        self.0.store(count as u64, Release);
    }
}

#[repr(C)]
pub(super) struct Header {
    pub(super) magic: [Word; 2],
    pub(super) version: Word,
    /// These three are filled in only in a dump. Times are nanoseconds since 1970.
    pub(super) pid: Word,
    pub(super) occasion: Word,
    pub(super) taken: Word,
    pub(super) started: Word,
    pub(super) interval: Word,
    pub(super) is_sampling: Word,
    pub(super) nodes: Count,
    pub(super) objects: Count,
    pub(super) sites: Count,
    pub(super) blocks: Count,
    pub(super) dropped_samples: Word,
    pub(super) dropped_bytes: Word,
    pub(super) samples_without_stack: Word,
    pub(super) merged_sites: Word,
}

pub(super) const OCCASION_REFUSAL: u64 = 1;
pub(super) const OCCASION_EXIT: u64 = 2;

/// The estimate for one node. The first record is for unplaced memory, so node N's is N + 1.
#[repr(C)]
pub(super) struct Node {
    pub(super) live_bytes: Word,
    pub(super) peak_bytes: Word,
    /// How often `peak_bytes` has risen.
    pub(super) peaks: Word,
}

/// A program or library. It never changes once it is counted. `os::loader` explains the fields.
#[repr(C)]
pub(super) struct Object {
    pub(super) bias: Word,
    pub(super) code: [Word; 2],
    pub(super) file_offset: Word,
    pub(super) head: Word,
    pub(super) tables: Word,
    pub(super) tables_segment: [Word; 2],
    pub(super) is_permanent: Word,
    pub(super) build_id_address: Word,
    pub(super) build_id_bytes: Word,
    /// Tells it from another object that is later loaded at the same address.
    pub(super) fingerprint: Word,
    pub(super) build_id: [Word; 8],
    /// Ended by a zero.
    pub(super) path: [Word; 128],
}

#[repr(C)]
pub(super) struct Figures {
    /// In units of `1 / Weight::ONE_BLOCK`.
    pub(super) blocks: Word,
    pub(super) bytes: Word,
}

#[repr(C)]
pub(super) struct Site {
    /// The next site of its hash chain, plus one.
    pub(super) next: Word,
    /// Of the key. It differs from the key's while the site is being rewritten.
    pub(super) hash: Word,
    pub(super) live: Figures,
    pub(super) total: Figures,
    /// What `live` was at the node's peak, if that is still the one that `peaks` counts. Otherwise
    /// the site has not changed since a later peak, so `live` is the answer. That way a new peak
    /// costs nothing for each site.
    pub(super) at_peak: Figures,
    pub(super) peaks: Word,
    pub(super) key: [Word; KEY_WORDS],
}

impl Site {
    pub(super) fn at_peak_of(&self, node: &Node) -> &Figures {
        if self.peaks.get() < node.peaks.get() { &self.live } else { &self.at_peak }
    }
}

#[repr(C)]
pub(super) struct Block {
    /// 0 while the record is free.
    pub(super) address: Word,
    pub(super) size: Word,
    pub(super) interval: Word,
    pub(super) site: Word,
    /// The next block of its hash chain or of the free list, plus one.
    pub(super) next: Word,
}

#[repr(C)]
pub(super) struct Image {
    pub(super) header: Header,
    pub(super) nodes: [Node; MAX_NODES + 1],
    pub(super) objects: [Object; MOST_OBJECTS],
    pub(super) sites: [Site; MOST_SITES],
    pub(super) blocks: [Block; MOST_BLOCKS],
}

/// One cached unwinding rule.
#[repr(C)]
pub(super) struct RuleSlot {
    /// Odd while a thread writes the slot.
    pub(super) version: AtomicU64,
    pub(super) address: AtomicU64,
    pub(super) rule: [AtomicU64; 2],
}

/// All of the profiler's memory, in one mapping whose pages cost nothing until they are used. Only
/// the image is ever read from outside.
#[repr(C)]
pub(super) struct Store {
    pub(super) rules: [[RuleSlot; 2]; 1 << 13],
    /// The first record of each hash chain, plus one.
    pub(super) site_chains: [Word; 1 << 14],
    pub(super) block_chains: [Word; 1 << 16],
    /// The first free block record, plus one.
    pub(super) free_blocks: Word,
    /// Where the search for a site to reuse goes on.
    pub(super) hand: Word,
    /// The site of the latest sample.
    pub(super) latest_site: Word,
    pub(super) image: Image,
}

/// # Safety
///
/// The type must be `repr(C)` and made of nothing but `AtomicU64`s.
pub(super) unsafe trait Record: Sized {
    const WORDS: usize = size_of::<Self>() / 8;

    /// As many whole records as `words` holds.
    fn all_in(words: &[AtomicU64]) -> &[Self] {
        // SAFETY: any words are such a record, with the same alignment.
        unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), words.len() / Self::WORDS) }
    }

    fn words_of(records: &[Self]) -> &[AtomicU64] {
        // SAFETY: the records are nothing but these words.
        unsafe { std::slice::from_raw_parts(records.as_ptr().cast(), records.len() * Self::WORDS) }
    }
}

macro_rules! records {
    ($($name:ident)*) => {$(
        // SAFETY: as can be seen above.
        unsafe impl Record for $name {}
    )*};
}
records!(Header Node Object Site Block Store);
