//! A pool and a pinned worker on each node, as in the README.

use numapool::{Buffer, ByteSize, Error, PoolConfig, ProcessState, workers};

fn main() -> Result<(), Error> {
    let state = ProcessState::with_config(PoolConfig::new().limit(1 << 30))?;

    // One pinned thread per node, each with a buffer on its own node.
    for (node, sum) in workers::on_every_node(|_node| {
        let shard = Buffer::from_fn(state.local_pool()?, 1 << 20, |index| index as u64)?;
        Ok::<u64, Error>(shard.iter().sum())
    })? {
        println!("node {node}: sum {}", sum?);
    }

    for stats in state.stats() {
        println!("node {}: peak {}", stats.node(), ByteSize::new(stats.peak_bytes()));
    }
    Ok(())
}
