//! Reads a node's watermarks as memory comes and goes, and runs into its limit.

use numapool::{Buffer, ByteSize, Error, NodePool, PoolConfig, ProcessState, WhenFull};

const MIB: usize = 1 << 20;

fn show(moment: &str, pool: NodePool) {
    let stats = pool.stats();
    let [live, peak, held] =
        [stats.live_bytes(), stats.peak_bytes(), stats.held_bytes()].map(ByteSize::new);
    println!("node {} {moment:<14} live {live:>6}, peak {peak:>6}, held {held:>6}", stats.node());
}

fn main() -> Result<(), Error> {
    let config = PoolConfig::new().limit(16 * MIB).when_full(WhenFull::Fail);
    let state = ProcessState::with_config(config)?;
    let pool = state.local_pool()?;

    let _table = Buffer::<u8>::zeroed(pool, 4 * MIB)?;
    let scratch = Buffer::<u8>::zeroed(pool, 8 * MIB)?;
    show("at work:", pool);

    if let Err(refusal) = Buffer::<u8>::zeroed(pool, 8 * MIB) {
        println!("{refusal}");
    }

    drop(scratch);
    show("after a free:", pool);
    pool.trim();
    show("after a trim:", pool);
    Ok(())
}
