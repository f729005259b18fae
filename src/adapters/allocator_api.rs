//! Lets `Vec`, `Box` and hashbrown's maps live on a node, through `allocator-api2`.

use std::alloc::Layout;
use std::ptr::NonNull;

use allocator_api2::alloc as api;

use crate::pool::Thread;
use crate::registry::NodePool;
use crate::types::{AllocError, Allocator, Cause};
use crate::wrappers::{Retry, Scope};

type Outcome = Result<NonNull<[u8]>, api::AllocError>;

/// A collection may free with any size up to the one returned. Returning only what it asked for
/// keeps its layouts exact, which `Allocator` requires.
#[inline]
fn exactly(layout: Layout, call: impl Fn() -> Result<NonNull<[u8]>, AllocError>) -> Outcome {
    let start = call().or_else(|error| overdraw(&error, &call))?.cast();
    Ok(NonNull::slice_from_raw_parts(start, layout.size()))
}

/// A collection that cannot grow aborts the process, so an account's limit only marks the account, as
/// it does for the global allocator.
#[cold]
fn overdraw(error: &AllocError, call: impl Fn() -> Result<NonNull<[u8]>, AllocError>) -> Outcome {
    let thread = Thread::current();
    if error.cause() != Cause::Account || thread.is_refusing() {
        return Err(api::AllocError);
    }
    let before = thread.charging.may_overdraw.replace(true);
    let outcome = call();
    thread.charging.may_overdraw.set(before);
    outcome.or(Err(api::AllocError))
}

macro_rules! forward_to_allocator {
    () => {
        #[inline]
        fn allocate(&self, layout: Layout) -> Outcome {
            exactly(layout, || Allocator::allocate(self, layout))
        }

        #[inline]
        fn allocate_zeroed(&self, layout: Layout) -> Outcome {
            exactly(layout, || Allocator::allocate_zeroed(self, layout))
        }

        #[inline]
        unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
            // SAFETY: the block is live, and only its exact layout fits it.
            unsafe { Allocator::deallocate(self, block, layout) };
        }

        unsafe fn grow(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
            // SAFETY: the block is live, also after a failure, and only its exact layout fits it.
            exactly(new, || unsafe { self.reallocate(block, old, new) })
        }

        unsafe fn grow_zeroed(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
            // SAFETY: as for `grow`, which leaves the block `new.size()` long.
            unsafe {
                let grown = api::Allocator::grow(self, block, old, new)?;
                grown.cast::<u8>().add(old.size()).write_bytes(0, new.size() - old.size());
                Ok(grown)
            }
        }

        unsafe fn shrink(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
            // SAFETY: the block is live, also after a failure, and only its exact layout fits it.
            exactly(new, || unsafe { self.reallocate(block, old, new) })
        }
    };
}

// SAFETY: `Allocator` promises all that this trait asks, copies of the handle included.
unsafe impl api::Allocator for NodePool {
    forward_to_allocator!();
}

// SAFETY: `Allocator` promises all that this trait asks, clones of the scope included.
unsafe impl<A: Allocator> api::Allocator for Scope<A> {
    forward_to_allocator!();
}

// SAFETY: `Allocator` promises all that this trait asks, clones of the wrapper included.
unsafe impl<A: Allocator> api::Allocator for Retry<A> {
    forward_to_allocator!();
}
