//! Runs batches that press on their nodes' limits, for `numapool top` and `numapool report` to show.
//!
//! `cargo run --example memory_log -- memory.jsonl [BATCHES]`, then `numapool report memory.jsonl`.

use std::error::Error;
use std::time::Duration;
use std::{env, thread};

use numapool::{AllocError, Buffer, MemoryLog, NodePool, PoolConfig, ProcessState};
use numapool::{Step, Tensor, WhenFull};

const MIB: usize = 1 << 20;
const WIDTH: usize = 1024;

fn run_batch(pool: NodePool, step: Step, rows: usize) -> Result<(), AllocError> {
    let mut outputs = Vec::new();
    for (kernel, rows) in [("embed", rows), ("attention", 3 * rows), ("feed_forward", 2 * rows)] {
        let _guard = step.enter(kernel);
        let output = Buffer::<f32>::zeroed(pool, rows * WIDTH)?;
        let tensor = Tensor::allocated(step, kernel, "f32", &[rows, WIDTH], &output);
        tensor.output_of(step, kernel, 0);
        outputs.push((tensor, output));
        thread::sleep(Duration::from_millis(15));
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let path = arguments.next().ok_or("give the path of the log to write")?;
    let batches: usize = arguments.next().map_or(Ok(24), |count| count.parse())?;
    let log = MemoryLog::start(path)?;

    let patience = WhenFull::Wait(Duration::from_millis(30));
    let state = ProcessState::with_config(PoolConfig::new().limit(48 * MIB).when_full(patience))?;
    let nodes = state.topology().memory_nodes();
    let pools = nodes.iter().take(2).map(|node| state.pool(node)).collect::<Result<Vec<_>, _>>()?;

    let mut kept = Vec::new();
    for &pool in &pools {
        let _guard = Step::KERNEL_CONSTRUCTION.enter("load_weights");
        kept.push(Buffer::<u8>::zeroed(pool, 12 * MIB)?);
    }
    for batch in 0..batches {
        let (step, pool) = (Step::begin(&format!("batch {batch}")), pools[batch % pools.len()]);
        if let Err(error) = run_batch(pool, step, 256 + batch * 500 % 1200) {
            println!("batch {batch}: {error}");
        }
        let _guard = step.enter("cache_result");
        kept.extend(Buffer::<u8>::zeroed(pool, MIB / 4).ok().filter(|_| batch < 24));
        thread::sleep(Duration::from_millis(15));
    }
    // Ended first, so that the report shows the weights and the cache as never freed.
    log.finish()?;
    Ok(())
}
