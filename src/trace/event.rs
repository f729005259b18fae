//! Events as words in the ring.
//!
//! A record is a time stamp, the log's tag above a [`Kind`] and a [`Source`], the thread's id above
//! its node, three numbers, and then any texts and lists, each with its length in front.

use std::time::Duration;

use super::{context, session, system};
use crate::budget::accounts::Record;
use crate::pool::{Pool, Thread};
use crate::stats::{Counters, PoolKind};
use crate::types::{AllocError, NodeId};

/// Longer names are cut.
pub(super) const NAME_BYTES: usize = 248;
pub(super) const NAME_WORDS: usize = 1 + NAME_BYTES / 8;
pub(super) const MOST_DIMENSIONS: usize = 32;
pub(super) const HEAD_WORDS: usize = 6;
pub(super) const TAIL_WORDS: usize = 2 * NAME_WORDS + 3 + MOST_DIMENSIONS;
const TAG_SHIFT: u32 = 56;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Allocate,
    Free,
    Resize,
    DeferFree,
    Step,
    TensorAllocate,
    TensorFree,
    TensorOutput,
    Grow,
    Release,
    Wait,
    Spill,
    Failure,
}

impl Kind {
    pub(super) const ALL: [Self; 13] = {
        use Kind::*;
        [
            Allocate,
            Free,
            Resize,
            DeferFree,
            Step,
            TensorAllocate,
            TensorFree,
            TensorOutput,
            Grow,
            Release,
            Wait,
            Spill,
            Failure,
        ]
    };
}

/// The pool that an event is about, if any.
pub(super) type Source = Option<(PoolKind, NodeId)>;

/// The texts and lists of one record.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tail<const WORDS: usize = TAIL_WORDS> {
    words: [u64; WORDS],
    len: usize,
}

impl<const WORDS: usize> Tail<WORDS> {
    pub(super) const EMPTY: Self = Self { words: [0; WORDS], len: 0 };

    pub(super) fn and(mut self, words: impl IntoIterator<Item = u64>) -> Self {
        for word in words {
            self.words[self.len] = word;
            self.len += 1;
        }
        self
    }

    pub(super) fn and_name(self, name: &str) -> Self {
        let name = &name.as_bytes()[..name.floor_char_boundary(NAME_BYTES)];
        self.and([name.len() as u64]).and(name.chunks(8).map(|chunk| {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            u64::from_ne_bytes(word)
        }))
    }

    /// An operation's words, which are none for no name, and then an account's name.
    fn and_context(self, operation: &[u64], account: Option<&Record>) -> Self {
        let tail = if operation.is_empty() {
            self.and_name("")
        } else {
            self.and(operation.iter().copied())
        };
        account.map_or(tail, |account| tail.and_name(account.name().as_str()))
    }

    pub(super) fn words(&self) -> &[u64] {
        &self.words[..self.len]
    }
}

/// A record's head before a log has added its time stamp and its tag.
pub(super) type Unstamped = [u64; HEAD_WORDS - 1];

#[inline]
pub(super) fn stamped([what, thread, a, b, c]: Unstamped, at: u64, tag: u8) -> [u64; HEAD_WORDS] {
    [at, u64::from(tag) << TAG_SHIFT | what, thread, a, b, c]
}

pub(super) fn tag_of(record: &[u64]) -> u8 {
    (record[1] >> TAG_SHIFT) as u8
}

#[inline]
pub(super) fn record(kind: Kind, source: Source, [a, b, c]: [u64; 3], tail: &[u64]) {
    let source = source.map_or(0, |(pool, node)| (pool as u64) << 32 | u64::from(node.get()));
    let thread = u64::from(system::thread_id()) << 32 | u64::from(Thread::current().home().get());
    session::submit([(kind as u64) << 48 | source, thread, a, b, c], tail);
}

/// Records an event whose third number and first text are the thread's step and operation.
#[inline(never)]
pub(super) fn record_in_step(kind: Kind, source: Source, a: u64, b: u64) {
    context::with_current(|step, operation| record(kind, source, [a, b, step as u64], operation));
}

/// As [`record_in_step`], with an account's name as the second text.
#[inline(never)]
fn record_in_account(kind: Kind, source: Source, a: u64, b: u64, account: &Record) {
    context::with_current(|step, operation| {
        let tail = Tail::<{ 2 * NAME_WORDS }>::EMPTY.and_context(operation, Some(account));
        record(kind, source, [a, b, step as u64], tail.words());
    });
}

pub(super) fn region(counters: &Counters, address: usize, bytes: usize, is_growth: bool) {
    if session::is_on() {
        let kind = if is_growth { Kind::Grow } else { Kind::Release };
        let held = counters.held.load(std::sync::atomic::Ordering::Relaxed);
        record(kind, counters.identity(), [address as u64, bytes as u64, held as u64], &[]);
    }
}

#[inline]
fn block(kind: Kind, pool: &Pool, address: usize, bytes: usize, account: Option<&Record>) {
    if session::is_on() {
        let (source, address, bytes) = (pool.counters().identity(), address as u64, bytes as u64);
        match account {
            Some(account) => record_in_account(kind, source, address, bytes, account),
            None => record_in_step(kind, source, address, bytes),
        }
    }
}

/// After the block is granted.
#[inline]
pub(crate) fn allocated(pool: &Pool, address: usize, bytes: usize, account: Option<&Record>) {
    block(Kind::Allocate, pool, address, bytes, account);
}

/// Before the block is freed.
#[inline]
pub(crate) fn freed(pool: &Pool, address: usize, bytes: usize) {
    block(Kind::Free, pool, address, bytes, None);
}

pub(crate) fn resized(pool: &Pool, address: usize, bytes: usize, account: Option<&Record>) {
    block(Kind::Resize, pool, address, bytes, account);
}

/// A request has stopped waiting, whatever the outcome.
pub(crate) fn wait(node: &Counters, bytes: usize, waited: Duration) {
    if session::is_on() {
        let source = node.identity();
        record_in_step(Kind::Wait, source, bytes as u64, waited.as_nanos() as u64);
    }
}

pub(crate) fn spill(from: &Counters, to: &Counters, bytes: usize) {
    if session::is_on() {
        let to = match to.identity() {
            Some((PoolKind::Unplaced, _)) | None => u64::MAX,
            Some((_, node)) => node.get().into(),
        };
        record_in_step(Kind::Spill, from.identity(), bytes as u64, to);
    }
}

#[cold]
pub(crate) fn failure(node: &Counters, error: &AllocError) {
    if !session::is_on() {
        return;
    }
    let limit = error.limit_bytes().unwrap_or(usize::MAX);
    let figures = [error.live_bytes(), error.held_bytes(), limit].map(|bytes| bytes as u64);
    let details = Tail::<TAIL_WORDS>::EMPTY.and(figures).and_name(error.cause().name());
    context::with_current(|step, operation| {
        let numbers = [error.requested_bytes(), error.largest_free_bytes(), step as usize];
        let tail = details.and_context(operation, Thread::current().account());
        record(Kind::Failure, node.identity(), numbers.map(|n| n as u64), tail.words());
    });
}
