//! Gives each node a pinned worker that sums data in its nearest memory.

use numapool::{Buffer, Error, ProcessState, workers};

fn main() -> Result<(), Error> {
    let state = ProcessState::new()?;

    let results = workers::on_every_node(|_| {
        let pool = state.local_pool()?;
        let numbers = Buffer::from_fn(pool, 1 << 20, |index| index as u64)?;
        Ok::<_, Error>((pool.node(), numbers.iter().sum::<u64>()))
    })?;

    for (node, result) in results {
        let (memory, sum) = result?;
        println!("the worker on node {node} used node {memory}'s memory, and got {sum}");
    }
    Ok(())
}
