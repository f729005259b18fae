//! Builds one node's stack by hand: a sub-allocator, a pool on it, then tracking and retry.

use std::thread;
use std::time::Duration;

use numapool::{
    Buffer, BufferPool, ByteSize, Error, Policy, Pool, Retry, Scope, SubAllocator, Topology,
};

const MIB: usize = 1 << 20;

fn main() -> Result<(), Error> {
    let node = Topology::detect()?.nearest_memory(numapool::workers::current_node())?;

    // Regions: placed on the node, held to a limit, and shown to a visitor.
    let size = |region: numapool::Region| ByteSize::new(region.bytes());
    let sub_allocator = SubAllocator::builder(node)
        .policy(Policy::Strict)
        .limit(16 * MIB)
        .visitor(
            move |region| {
                println!("  + {} on node {}", size(region), region.node());
                Ok(())
            },
            move |region| println!("  - {}", size(region)),
        )
        .build()?;
    println!("A region, straight from the sub-allocator:");
    drop(sub_allocator.take(4 * MIB)?);

    // Blocks, exact figures for what goes through this stack, and a wait when it is full.
    let pool = Pool::builder(sub_allocator).build()?;
    let tracking = Scope::new(pool.handle());
    let stack = Retry::new(tracking.clone(), Duration::from_secs(5));

    println!("Two buffers that do not fit together:");
    let first = Buffer::<u8, _>::zeroed(stack.clone(), 10 * MIB)?;
    thread::spawn(|| {
        thread::sleep(Duration::from_millis(100));
        drop(first);
    });
    drop(Buffer::<u8, _>::zeroed(stack.clone(), 10 * MIB)?);

    println!("Reusable buffers on top:");
    let buffers = BufferPool::new(stack, 64 << 10);
    buffers.get()?.fill(1);

    let bytes = tracking.stats().requested();
    let [total, peak] = [bytes.total_bytes() as usize, bytes.peak_bytes()].map(ByteSize::new);
    println!("{total} in all, and {peak} at the peak");
    Ok(())
}
