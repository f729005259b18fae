//! Replicated, interleaved, partitioned and huge buffers, and moves.

mod huge_pages;
mod kinds;
mod refusals;

use std::ops::Range;

use numa_tests::pages::{Census, range_of};
use numa_tests::{MIB, Test};
use numapool::{Backing, BigBufferBuilder, Error, Interleaved, ProcessState};

pub fn tests() -> Vec<Test> {
    [kinds::tests, huge_pages::tests, refusals::tests].iter().flat_map(|tests| tests()).collect()
}

/// A buffer of any kind, and the node on which each range of it should be.
struct Made {
    ranges: Vec<(u32, Range<usize>)>,
    backing: Backing,
    _buffer: Box<dyn Send>,
}

impl Made {
    #[track_caller]
    fn assert_placed(&self) {
        assert_placed_in(0, &self.ranges);
    }

    fn bytes_on(&self, node: u32) -> usize {
        self.ranges.iter().filter(|(on, _)| *on == node).map(|(_, range)| range.len()).sum()
    }
}

#[track_caller]
fn assert_placed_in(pid: i32, ranges: &[(u32, Range<usize>)]) {
    let nodes: std::collections::BTreeSet<_> = ranges.iter().map(|(node, _)| *node).collect();
    for node in nodes {
        let own = ranges.iter().filter(|(on, _)| *on == node).map(|(_, range)| range.clone());
        Census::of_process(pid, own).assert_all_on(node);
    }
}

/// Makes a buffer with so many bytes on each of the nodes, which are in rising order.
type Make = fn(BigBufferBuilder<'_>, &[u32], usize) -> Result<Made, Error>;
const SPREAD_KINDS: [Make; 3] = [interleaved, partitioned, replicated];
const KINDS: [Make; 4] = [on_the_last_node, interleaved, partitioned, replicated];

#[track_caller]
fn assert_zero(words: &[u64]) {
    // Marks are at the start of each page, and emulation is too slow to read the rest.
    assert!(words.iter().step_by(512).all(|&word| word == 0));
}

fn on_the_last_node(
    builder: BigBufferBuilder<'_>,
    nodes: &[u32],
    bytes: usize,
) -> Result<Made, Error> {
    let node = nodes[nodes.len() - 1];
    let buffer = builder.node(node).zeroed(bytes / 8)?;
    assert_zero(&buffer);
    let (ranges, backing) = (vec![(node, range_of(&buffer))], buffer.backing().clone());
    Ok(Made { ranges, backing, _buffer: Box::new(buffer) })
}

fn stripes(buffer: &Interleaved<u64>, nodes: &[u32]) -> Vec<(u32, Range<usize>)> {
    let len = buffer.stripe_bytes() / 8;
    let turns = buffer.chunks(len).zip(nodes.iter().cycle()).enumerate();
    let stripe = |(index, (stripe, &node)): (usize, (&[u64], &u32))| {
        assert_eq!(buffer.node_of(index * len), Some(node.into()));
        (node, range_of(stripe))
    };
    turns.map(stripe).collect()
}

fn interleaved(builder: BigBufferBuilder<'_>, nodes: &[u32], bytes: usize) -> Result<Made, Error> {
    let buffer = builder.nodes(nodes.to_vec()).interleaved(nodes.len() * bytes / 8)?;
    assert_zero(&buffer);
    let (ranges, backing) = (stripes(&buffer, nodes), buffer.backing().clone());
    Ok(Made { ranges, backing, _buffer: Box::new(buffer) })
}

fn partitioned(builder: BigBufferBuilder<'_>, nodes: &[u32], bytes: usize) -> Result<Made, Error> {
    let buffer = builder.nodes(nodes.to_vec()).partitioned(nodes.len() * bytes / 8)?;
    assert_zero(&buffer);
    let ranges = nodes.iter().copied().zip(buffer.chunks(bytes / 8).map(range_of)).collect();
    Ok(Made { ranges, backing: buffer.backing().clone(), _buffer: Box::new(buffer) })
}

fn replicated(builder: BigBufferBuilder<'_>, nodes: &[u32], bytes: usize) -> Result<Made, Error> {
    // Mostly the kernel's zero page, so that it takes no room itself.
    let mut source = vec![0u64; bytes / 8];
    source.iter_mut().step_by(MIB / 2).for_each(|word| *word = 7);
    let buffer = builder.nodes(nodes.to_vec()).replicated(&source)?;
    let copy = |&node: &u32| {
        let copy = buffer.on(node).unwrap();
        assert!(copy.iter().step_by(512).eq(source.iter().step_by(512)));
        (node, range_of(copy))
    };
    let (ranges, backing) = (nodes.iter().map(copy).collect(), buffer.backing().clone());
    Ok(Made { ranges, backing, _buffer: Box::new(buffer) })
}

#[track_caller]
fn assert_nothing_is_charged(state: &ProcessState) {
    let stats = state.stats();
    assert!(stats.iter().all(|it| (it.live_bytes(), it.held_bytes()) == (0, 0)), "{stats:?}");
}
