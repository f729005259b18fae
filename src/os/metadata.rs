//! Memory for the allocator's own records. It lives on the node that it describes and is never
//! unmapped, so references to it are `'static`.

use std::alloc::Layout;
use std::ptr::{self, NonNull};

use super::{Access, Binding, Existing, Extent, ForkLock, Kernel, Lock, MAX_NODES, refusal_from};
use crate::types::{Cause, KIB, NodeId, Refusal};

const CHUNK: usize = 256 * KIB;
const UNUSED: Extent = Extent { start: 0, len: 0 };

struct Chunks {
    /// What is left of each node's current chunk.
    by_node: [Extent; MAX_NODES],
    /// Counters have mappings of their own.
    counters: Extent,
}

static CHUNKS: Lock<Chunks> = Lock::new(Chunks { by_node: [UNUSED; MAX_NODES], counters: UNUSED });

pub(crate) fn fork_lock() -> &'static dyn ForkLock {
    &CHUNKS
}

fn cut(
    rest: &mut Extent,
    kernel: &dyn Kernel,
    node: Option<NodeId>,
    layout: Layout,
) -> Result<NonNull<u8>, Refusal> {
    if rest.start.next_multiple_of(layout.align()) + layout.size() > rest.end() {
        let bytes = (layout.size() + layout.align()).next_multiple_of(CHUNK);
        *rest = kernel.map(bytes, Access::ReadWrite).map_err(refusal_from)?;
        if let Some(node) = node {
            // Records work from any node, so a denied binding only costs speed.
            let _ = kernel.bind(*rest, Binding::Prefer(node), Existing::Ignore);
        }
    }
    let start = rest.start.next_multiple_of(layout.align());
    *rest = Extent::between(start + layout.size(), rest.end());
    NonNull::new(ptr::with_exposed_provenance_mut(start)).ok_or(Cause::System.into())
}

fn cut_on_node(kernel: &dyn Kernel, node: NodeId, layout: Layout) -> Result<NonNull<u8>, Refusal> {
    cut(&mut CHUNKS.lock().by_node[node.get() as usize % MAX_NODES], kernel, Some(node), layout)
}

/// Builds a value on `node` for good. It is never dropped. Taking a closure keeps large values off
/// the stack, which may be tiny; where one is copied all the same, it is only in this frame.
#[inline(never)]
pub(crate) fn place<T>(
    kernel: &dyn Kernel,
    node: NodeId,
    build: impl FnOnce() -> T,
) -> Result<&'static T, Refusal> {
    let home = cut_on_node(kernel, node, Layout::new::<T>())?.cast::<T>();
    // SAFETY: the memory was cut for a `T`, is nobody else's, and is never unmapped.
    unsafe {
        home.write(build());
        Ok(home.as_ref())
    }
}

/// As [`place`], an element at a time.
#[inline(never)]
pub(crate) fn place_each<T, const N: usize>(
    kernel: &dyn Kernel,
    node: NodeId,
    build: impl Fn() -> T,
) -> Result<&'static mut [T; N], Refusal> {
    let home = cut_on_node(kernel, node, Layout::new::<[T; N]>())?.cast::<T>();
    // SAFETY: the memory was cut for `N` of them, is nobody else's, and is never unmapped.
    unsafe {
        (0..N).for_each(|index| home.add(index).write(build()));
        Ok(home.cast().as_mut())
    }
}

/// An array of zeros on `node`, whose pages cost nothing until they are used.
pub(crate) fn words<const N: usize>(
    kernel: &dyn Kernel,
    node: NodeId,
) -> Result<&'static mut [usize; N], Refusal> {
    let words = cut_on_node(kernel, node, Layout::new::<[usize; N]>())?;
    // SAFETY: fresh mappings are zeroed, and this part is nobody else's and never unmapped.
    Ok(unsafe { words.cast().as_mut() })
}

/// Builds a value for good in memory of no particular node.
pub(crate) fn place_anywhere<T>(
    kernel: &dyn Kernel,
    build: impl FnOnce() -> T,
) -> Result<&'static T, Refusal> {
    let home = cut(&mut CHUNKS.lock().counters, kernel, None, Layout::new::<T>())?.cast::<T>();
    // SAFETY: the memory was cut for a `T`, is nobody else's, and is never unmapped.
    unsafe {
        home.write(build());
        Ok(home.as_ref())
    }
}
