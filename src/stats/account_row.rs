//! The part of an account that other processes can read: its name, and its live and peak bytes.
//!
//! The figures are Relaxed. A row's text is never trusted, since it may be read while it changes.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicIsize, AtomicU64, AtomicUsize};

use super::segment;
use crate::os::{Linux, metadata};
use crate::types::Refusal;

pub(crate) const NAME_BYTES: usize = 96;
const IS_OPEN: u64 = 1 << 8;

/// At most `NAME_BYTES` of text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct AccountName {
    bytes: [u8; NAME_BYTES],
    len: u8,
}

impl AccountName {
    pub(crate) fn as_str(&self) -> &str {
        let bytes = &self.bytes[..NAME_BYTES.min(self.len.into())];
        bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid())
    }
}

impl fmt::Debug for AccountName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// All zeros is a row that is not in use.
#[derive(Default)]
#[repr(C, align(128))]
pub(crate) struct Row {
    /// `IS_OPEN`, above the name's length. The Release in `open` pairs with the Acquire of whoever
    /// reads the rest, which is then not that of the row's last account.
    header: AtomicU64,
    live: AtomicIsize,
    peak: AtomicUsize,
    name: [AtomicU64; NAME_BYTES / 8],
}

const _: () = assert!(size_of::<Row>() == 128);

/// An open account as its row shows it. Each thread inside it may have up to 64 KiB more or less.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ListedAccount {
    pub(crate) name: AccountName,
    /// A parent's bytes include its children's.
    pub(crate) live: usize,
    pub(crate) peak: usize,
}

impl Row {
    fn name(&self) -> AccountName {
        let mut name = AccountName { bytes: [0; _], len: self.header.load(Acquire) as u8 };
        let chunks = name.bytes.as_chunks_mut().0.iter_mut().zip(&self.name);
        for (chunk, word) in chunks.take(usize::from(name.len).div_ceil(8)) {
            *chunk = word.load(Relaxed).to_ne_bytes();
        }
        name
    }

    pub(crate) fn listed(&self) -> Option<ListedAccount> {
        let (header, live) = (self.header.load(Acquire), self.live.load(Relaxed).max(0) as usize);
        (header & IS_OPEN != 0).then(|| ListedAccount {
            name: self.name(),
            live,
            peak: self.peak.load(Relaxed).max(live),
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct AccountRow(&'static Row);

impl AccountRow {
    /// The next `count` rows, in a segment if there can be one.
    pub(crate) fn make(first: usize, count: usize) -> Result<impl Iterator<Item = Self>, Refusal> {
        let rows = match segment::account_rows(first, count) {
            Some(rows) => rows,
            None => metadata::place_slice(&Linux, None, count, Row::default)?,
        };
        Ok(rows.iter().map(Self))
    }

    /// A longer name is cut.
    pub(crate) fn open(self, name: &str) {
        let name = &name.as_bytes()[..name.floor_char_boundary(NAME_BYTES)];
        for (chunk, word) in name.chunks(8).zip(&self.0.name) {
            let bytes = std::array::from_fn(|index| chunk.get(index).copied().unwrap_or(0));
            word.store(u64::from_ne_bytes(bytes), Relaxed);
        }
        self.0.live.store(0, Relaxed);
        self.0.peak.store(0, Relaxed);
        self.0.header.store(IS_OPEN | name.len() as u64, Release);
    }

    pub(crate) fn close(self) {
        self.0.header.store(0, Relaxed);
    }

    pub(crate) fn is_open(self) -> bool {
        self.0.header.load(Relaxed) & IS_OPEN != 0
    }

    pub(crate) fn name(self) -> AccountName {
        self.0.name()
    }

    pub(crate) fn listed(self) -> Option<ListedAccount> {
        self.0.listed()
    }

    /// Below zero while a credit is ahead of its charge.
    #[inline]
    pub(crate) fn live(self) -> &'static AtomicIsize {
        &self.0.live
    }

    #[inline]
    pub(crate) fn peak(self) -> &'static AtomicUsize {
        &self.0.peak
    }
}
