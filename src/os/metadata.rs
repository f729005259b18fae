//! Memory for the allocator's own records, and links between them. A record lives on the node that
//! it describes and is never unmapped, so references to it are `'static`.

use std::alloc::Layout;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use super::{
    Access, Advice, Binding, Existing, Extent, Kernel, Linux, Lock, MAX_NODES, Rank, Word,
    refusal_from,
};
use crate::types::{Cause, KIB, NodeId, Refusal};

const CHUNK: usize = 256 * KIB;

/// What is left of each node's current chunk, and last of the chunk that is on no particular node.
static CHUNKS: Lock<[Extent; MAX_NODES + 1]> =
    Lock::new(Rank::Metadata, [Extent { start: 0, len: 0 }; _]);

pub(crate) fn fork_lock() -> &'static Word {
    CHUNKS.word()
}

fn map_on(kernel: &dyn Kernel, node: Option<NodeId>, bytes: usize) -> Result<Extent, Refusal> {
    let extent = kernel.map(bytes, Access::ReadWrite).map_err(refusal_from)?;
    // SAFETY: a hint on the new mapping. Most of a thread's records are never touched, and
    // neighbouring mappings merge into ranges that huge pages would fill.
    let _ = unsafe { Linux.advise(extent, Advice::NoHugePages) };
    if let Some(node) = node {
        // Records work from any node, so a denied binding only costs speed.
        let _ = kernel.bind(extent, Binding::Prefer(node), Existing::Ignore);
    }
    Ok(extent)
}

/// Zeroed memory that is nobody else's.
fn cut(kernel: &dyn Kernel, node: Option<NodeId>, layout: Layout) -> Result<NonNull<u8>, Refusal> {
    let rest = &mut CHUNKS.lock()[node.map_or(MAX_NODES, |node| node.get() as usize % MAX_NODES)];
    if rest.start.next_multiple_of(layout.align()) + layout.size() > rest.end() {
        let bytes = (layout.size() + layout.align()).next_multiple_of(CHUNK);
        *rest = map_on(kernel, node, bytes)?;
    }
    let start = rest.start.next_multiple_of(layout.align());
    *rest = Extent::between(start + layout.size(), rest.end());
    NonNull::new(ptr::with_exposed_provenance_mut(start)).ok_or(Cause::System.into())
}

/// Builds a value for good, on `node` if there is one. It is never dropped. Taking a closure keeps
/// large values off the stack, which may be tiny.
#[inline(never)]
pub(crate) fn place<T>(
    kernel: &dyn Kernel,
    node: impl Into<Option<NodeId>>,
    build: impl FnOnce() -> T,
) -> Result<&'static T, Refusal> {
    let home = cut(kernel, node.into(), Layout::new::<T>())?.cast::<T>();
    // SAFETY: the memory was cut for a `T`, is nobody else's, and is never unmapped.
    unsafe {
        home.write(build());
        Ok(home.as_ref())
    }
}

/// As [`place`], an element at a time.
#[inline(never)]
pub(crate) fn place_slice<T>(
    kernel: &dyn Kernel,
    node: impl Into<Option<NodeId>>,
    len: usize,
    mut build: impl FnMut() -> T,
) -> Result<&'static mut [T], Refusal> {
    let layout = Layout::array::<T>(len).or(Err(Cause::TooLarge))?;
    let home = cut(kernel, node.into(), layout)?.cast::<T>();
    // SAFETY: the memory was cut for `len` of them, is nobody else's, and is never unmapped.
    unsafe {
        (0..len).for_each(|index| home.add(index).write(build()));
        Ok(NonNull::slice_from_raw_parts(home, len).as_mut())
    }
}

/// As [`place_slice`], with a fixed length.
pub(crate) fn place_each<T, const N: usize>(
    kernel: &dyn Kernel,
    node: NodeId,
    build: impl FnMut() -> T,
) -> Result<&'static mut [T; N], Refusal> {
    place_slice(kernel, node, N, build)?.try_into().or(Err(Cause::System.into()))
}

/// An array of zeros on `node`, in pages of its own, which cost nothing until they are used.
pub(crate) fn words<const N: usize>(
    kernel: &dyn Kernel,
    node: NodeId,
) -> Result<&'static mut [usize; N], Refusal> {
    let bytes = size_of::<[usize; N]>().next_multiple_of(kernel.page_size());
    let words = map_on(kernel, Some(node), bytes)?;
    // SAFETY: a fresh mapping is zeroed, and this one is nobody else's and never unmapped.
    Ok(unsafe { &mut *words.as_ptr().cast() })
}

/// An atomic `Option<&'static T>`. All zeros is a valid, empty one.
#[repr(transparent)]
pub(crate) struct StaticRef<T>(AtomicPtr<T>);

impl<T: Sync + 'static> StaticRef<T> {
    pub(crate) const fn empty() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// Acquire pairs with the Release in `set` and `fill`, so the target is seen initialised.
    #[inline(always)]
    pub(crate) fn get(&self) -> Option<&'static T> {
        // SAFETY: only null and pointers made from `&'static T` are ever stored.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    pub(crate) fn set(&self, target: Option<&'static T>) {
        self.0.store(target.map_or(ptr::null(), ptr::from_ref).cast_mut(), Release);
    }

    /// Sets the link if it is empty, and returns whether it did.
    pub(crate) fn fill(&self, target: &'static T) -> bool {
        let target = ptr::from_ref(target).cast_mut();
        self.0.compare_exchange(ptr::null_mut(), target, AcqRel, Acquire).is_ok()
    }
}
