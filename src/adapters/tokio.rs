//! A tokio runtime for each node, and helpers that carry an [`Account`] into tasks.
//!
//! Spawned tasks and `spawn_blocking` run on the runtime's node, and with
//! [`NumaAlloc`](crate::NumaAlloc) as the global allocator they allocate there. Two things stay on
//! the caller's node:
//!
//! - The future given to `block_on`, which runs on the calling thread.
//! - A spawned future's own state (whatever it keeps across an `await`), which `spawn` allocates on
//!   the calling thread. Spawn a small task that spawns the real one.
//!
//! ```
//! for (node, runtime) in numapool::tokio::runtime_per_node()? {
//!     let task = runtime.spawn(async { numapool::workers::current_node() });
//!     assert_eq!(runtime.block_on(task)?, node);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use ::tokio::runtime::{Builder, Runtime};
use ::tokio::task::JoinHandle;

use super::per_node;
use crate::types::{Error, NodeId};
use crate::workers::{self, PinGuard};
use crate::wrappers::account::{Account, AccountGuard, Charged};

/// As `tokio::spawn`, in the caller's account. The task does not end when that passes its limit,
/// unless it is wrapped by [`Account::enforce`].
///
/// # Panics
///
/// Outside a runtime.
#[track_caller]
pub fn spawn<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    ::tokio::spawn(Charged::in_current(future))
}

/// As `tokio::task::spawn_blocking`, in the caller's account.
///
/// # Panics
///
/// Outside a runtime.
#[track_caller]
pub fn spawn_blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    let work = Account::carry(work);
    // The runtime may start a thread for it, which outlasts the request.
    let _outside = AccountGuard::for_a_call(None, false);
    ::tokio::task::spawn_blocking(work)
}

/// A multi-threaded runtime for each node whose CPUs this process may use, in order of node, with a
/// worker for each of those CPUs and all drivers enabled.
///
/// Under a cgroup's CPU quota, the runtimes share it in proportion to their CPUs. Each has at least
/// one worker.
///
/// # Errors
///
/// As for [`runtime_on`].
pub fn runtime_per_node() -> Result<Vec<(NodeId, Runtime)>, Error> {
    per_node::for_every_node(|node, share| build(node, share, |builder| builder))
}

/// A runtime whose threads are pinned to `node`. `configure` may change anything but
/// `on_thread_start`, which is taken.
///
/// By default it has a worker for each CPU that it may use, up to the cgroup's whole CPU quota.
///
/// # Errors
///
/// If the node has no CPU that this process may use, threads cannot be pinned, or tokio's builder
/// fails.
pub fn runtime_on(
    node: impl Into<NodeId>,
    configure: impl Fn(&mut Builder) -> &mut Builder + Sync,
) -> Result<Runtime, Error> {
    build(node.into(), usize::MAX, configure)
}

fn build(
    node: NodeId,
    share: usize,
    configure: impl Fn(&mut Builder) -> &mut Builder + Sync,
) -> Result<Runtime, Error> {
    per_node::build_on(node, share, |threads| {
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(threads).thread_name(format!("tokio-{node}")).enable_all();
        // Blocking threads inherit the CPUs of whoever asks for one. This very pin has just
        // worked, so it fails only if the node is taken from the process later.
        let pin = move || _ = workers::pin_current(node).map(PinGuard::keep);
        configure(&mut builder).on_thread_start(pin).build()
    })
}
