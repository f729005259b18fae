//! The shadow model: which addresses are taken, and what every figure should be.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::sync::mpsc;
use std::thread;

use super::{AllocError, Block, Cause, Subject, layout};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bytes {
    pub(crate) total: u64,
    pub(crate) peak: usize,
    pub(crate) live: usize,
}

impl Bytes {
    fn change(&mut self, from: usize, to: usize) {
        self.total += to.saturating_sub(from) as u64;
        self.live = self.live - from + to;
        self.peak = self.peak.max(self.live);
    }
}

/// To a scope a block that moves only changes size; to a pool it is an allocation and a free.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Figures {
    pub(crate) requested: Bytes,
    pub(crate) granted: Bytes,
    pub(crate) total_with_moves: u64,
    pub(crate) peak_with_moves: usize,
    pub(crate) allocations: u64,
    pub(crate) frees: u64,
    pub(crate) largest_block: usize,
    pub(crate) failures: u64,
}

impl Figures {
    /// Each of `from` and `to` is a requested and a granted size.
    fn record(&mut self, from: (usize, usize), to: (usize, usize), is_in_place: bool) {
        let gained = if is_in_place { to.1.saturating_sub(from.1) } else { to.1 };
        self.total_with_moves += gained as u64;
        self.peak_with_moves = self.peak_with_moves.max(self.granted.live + gained);
        self.allocations += u64::from(!is_in_place && to.1 > 0);
        self.frees += u64::from(!is_in_place && from.1 > 0);
        self.largest_block = self.largest_block.max(to.1);
        self.requested.change(from.0, to.0);
        self.granted.change(from.1, to.1);
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Freer {
    Owner,
    /// A thread that stays, and keeps its cache.
    Lasting,
    /// A thread that ends at once.
    Passing,
}

pub(super) struct Model<'a> {
    subject: &'a dyn Subject,
    blocks: Vec<Block>,
    /// From each block's start to its end.
    taken: BTreeMap<usize, usize>,
    figures: Figures,
    to_freer: mpsc::Sender<Vec<Block>>,
    freed: mpsc::Receiver<()>,
}

fn sizes(block: &Block) -> (usize, usize) {
    (block.layout.size(), block.granted())
}

fn free_each(subject: &dyn Subject, blocks: Vec<Block>) {
    blocks.into_iter().for_each(|block| block.free(subject.allocator()));
}

impl Model<'_> {
    /// Runs `steps`, frees what they leave, and checks that all memory can be had again.
    pub(super) fn with(subject: &dyn Subject, steps: impl FnOnce(&mut Model)) {
        let ((to_freer, batches), (report, freed)) = (mpsc::channel(), mpsc::channel());
        thread::scope(|scope| {
            let freer = scope.spawn(move || {
                for blocks in batches {
                    free_each(subject, blocks);
                    report.send(()).unwrap();
                }
            });
            let (blocks, taken, figures) = Default::default();
            let mut model = Model { subject, blocks, taken, figures, to_freer, freed };
            steps(&mut model);
            model.free_all();
            if let Some(limit) = subject.limit() {
                assert!(model.allocate(layout(limit, 1), false), "an empty pool refused its limit");
                model.free_all();
            }
            model.trim();
            drop(model);
            freer.join().unwrap();
        });
    }

    /// Returns whether the request succeeded.
    pub(super) fn allocate(&mut self, layout: Layout, zeroed: bool) -> bool {
        let seed = self.figures.allocations as usize;
        let outcome = Block::allocate(self.subject.allocator(), layout, zeroed, seed);
        let is_granted = outcome.is_ok();
        match outcome {
            Ok(block) => {
                self.figures.record((0, 0), sizes(&block), false);
                self.keep(block);
            }
            Err(error) => self.note_refusal(&error, layout),
        }
        self.subject.check(&self.figures);
        is_granted
    }

    pub(super) fn reallocate(&mut self, choice: usize, size: usize, align: Option<usize>) {
        let Some(mut block) = self.take(choice) else { return };
        let new = layout(size, align.unwrap_or(block.layout.align()));
        let (before, start) = (sizes(&block), block.addresses().start);
        match block.reallocate(self.subject.allocator(), new) {
            Ok(()) => self.figures.record(before, sizes(&block), block.addresses().start == start),
            Err(error) => {
                assert!(size > before.0 || new.align() > block.layout.align(), "a shrink failed");
                self.note_refusal(&error, new);
            }
        }
        self.keep(block);
        self.subject.check(&self.figures);
    }

    pub(super) fn free(&mut self, choice: usize, count: usize, freer: Freer) {
        let blocks: Vec<_> = (0..count).map_while(|_| self.take(choice)).collect();
        blocks.iter().for_each(|block| self.figures.record(sizes(block), (0, 0), false));
        let subject = self.subject;
        match freer {
            Freer::Owner => free_each(subject, blocks),
            Freer::Lasting => {
                self.to_freer.send(blocks).unwrap();
                self.freed.recv().unwrap();
            }
            Freer::Passing => {
                thread::scope(|scope| scope.spawn(|| free_each(subject, blocks)).join().unwrap());
            }
        }
        subject.check(&self.figures);
    }

    pub(super) fn free_all(&mut self) {
        self.free(0, usize::MAX, Freer::Owner);
    }

    pub(super) fn trim(&mut self) {
        self.subject.trim(&self.figures);
        self.subject.check(&self.figures);
    }

    fn note_refusal(&mut self, error: &AllocError, layout: Layout) {
        assert!(self.subject.limit().is_some() && self.figures.granted.live > 0, "{error}");
        assert!(matches!(error.cause(), Cause::Limit | Cause::Fragmentation), "{error}");
        assert_eq!(error.requested_bytes(), layout.size());
        self.figures.failures += 1;
    }

    fn keep(&mut self, block: Block) {
        let new = block.addresses();
        if !new.is_empty() {
            let below = self.taken.range(..new.end).next_back();
            assert!(below.is_none_or(|(_, &end)| end <= new.start), "{new:x?} meets {below:x?}");
            self.taken.insert(new.start, new.end);
        }
        self.blocks.push(block);
    }

    fn take(&mut self, choice: usize) -> Option<Block> {
        let block = self.blocks.swap_remove(choice.checked_rem(self.blocks.len())?);
        if block.granted() > 0 {
            self.taken.remove(&block.addresses().start);
        }
        Some(block)
    }
}
