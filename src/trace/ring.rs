//! A bounded queue of records of any length, from many threads to one reader.
//!
//! A record is a word that holds its length, then its words. Free words are zero, so the reader
//! knows that a record is complete when its first word is not.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[repr(align(128))]
struct Position(AtomicU64);

/// `WORDS` is a power of two.
pub(super) struct Ring<const WORDS: usize> {
    claimed: Position,
    released: Position,
    words: &'static [AtomicU64; WORDS],
}

impl<const WORDS: usize> Ring<WORDS> {
    /// `words` must be zeros.
    pub(super) fn new(words: &'static [AtomicU64; WORDS]) -> Self {
        Self { claimed: Position(AtomicU64::new(0)), released: Position(AtomicU64::new(0)), words }
    }

    #[inline(always)]
    fn word(&self, position: u64) -> &AtomicU64 {
        &self.words[position as usize % WORDS]
    }

    /// Adds one record made of both parts, and returns `false` if there is no room.
    #[inline]
    pub(super) fn push(&self, head: &[u64], tail: &[u64]) -> bool {
        let len = (1 + head.len() + tail.len()) as u64;
        // Acquire pairs with `release`, so the reader has finished with the words claimed here.
        let end = self.released.0.load(Acquire) + WORDS as u64;
        // Relaxed: claims of one counter are ordered as the events that happen before them are.
        let claim = |start: u64| (start + len <= end).then_some(start + len);
        let Ok(start) = self.claimed.0.try_update(Relaxed, Relaxed, claim) else { return false };
        let mut position = start;
        for part in [head, tail] {
            for &word in part {
                position += 1;
                self.word(position).store(word, Relaxed);
            }
        }
        // Release pairs with the Acquire in `take`.
        self.word(start).store(len, Release);
        true
    }

    /// Where the next record will start.
    pub(super) fn claimed(&self) -> u64 {
        self.claimed.0.load(Relaxed)
    }

    /// How far the reader has come.
    pub(super) fn released(&self) -> u64 {
        self.released.0.load(Relaxed)
    }

    /// For the reader: moves the record at `position` to `buffer`, if it is complete.
    #[inline]
    pub(super) fn take<'a>(&self, position: &mut u64, buffer: &'a mut [u64]) -> Option<&'a [u64]> {
        // Acquire pairs with the Release in `push`.
        let len = self.word(*position).load(Acquire).checked_sub(1)?;
        self.word(*position).store(0, Relaxed);
        let record = &mut buffer[..len as usize];
        for word in record.iter_mut() {
            *position += 1;
            *word = self.word(*position).load(Relaxed);
            self.word(*position).store(0, Relaxed);
        }
        *position += 1;
        Some(record)
    }

    /// For the reader: lets the words before `position` be used again.
    pub(super) fn release(&self, position: u64) {
        // Release pairs with the Acquire in `push`.
        self.released.0.store(position, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ring() -> Ring<16> {
        Ring::new(Box::leak(Box::new([const { AtomicU64::new(0) }; 16])))
    }

    #[test]
    fn a_full_ring_refuses_until_the_reader_releases() {
        let (ring, mut position) = (ring(), 0);
        assert!(ring.push(&[1; 7], &[]) && ring.push(&[2; 3], &[3; 4]) && !ring.push(&[], &[]));
        assert_eq!(ring.take(&mut position, &mut [0; 8]), Some(&[1; 7][..]));
        assert!(!ring.push(&[4], &[]));
        ring.release(position);
        assert!(ring.push(&[4], &[]));
    }

    #[test]
    fn racing_records_arrive_whole_and_in_each_threads_order() {
        const EACH: u64 = 2000;
        let ring = &ring();
        std::thread::scope(|scope| {
            for thread in 0..3 {
                scope.spawn(move || {
                    for n in 0..EACH {
                        while !ring.push(&[thread, n], &[n; 3][..n as usize % 4]) {
                            std::thread::yield_now();
                        }
                    }
                });
            }
            let (mut position, mut next, mut buffer) = (0, [0; 3], [0; 8]);
            let mut wrong = Vec::new();
            while next != [EACH; 3] {
                let Some(record) = ring.take(&mut position, &mut buffer) else {
                    ring.release(position);
                    std::thread::yield_now();
                    continue;
                };
                let n = &mut next[record[0] as usize];
                if record[1..] != [*n; 4][..=*n as usize % 4] {
                    wrong.push(record.to_vec());
                }
                *n += 1;
            }
            assert_eq!(wrong, Vec::<Vec<u64>>::new());
        });
    }
}
