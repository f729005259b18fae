//! What may cross threads. These are checked by compiling.

use std::cell::Cell;
use std::rc::Rc;

use numapool::staging::{StagedBuffer, StagingPool};
use numapool::workers::PinGuard;
use numapool::{
    AllocError, Buffer, BufferPool, Error, NodeGuard, NodePool, NumaAlloc, PooledBuffer,
    ProcessState, Scope, Stats,
};

macro_rules! assert_is {
    ($bounds:tt: $($type:ty),+) => { $(assert_is!(@one $bounds $type);)+ };
    (@one [$($bound:tt)+] $type:ty) => {
        const _: () = {
            const fn check<T: $($bound)+>() {}
            check::<$type>();
        };
    };
}

/// If the type had the trait, both impls would apply and `_` could not be inferred.
macro_rules! assert_is_not {
    ($bound:ident: $($type:ty),+) => {$(
        const _: fn() = || {
            trait Ambiguous<Which> {
                fn check() {}
            }
            impl<T> Ambiguous<()> for T {}
            impl<T: $bound> Ambiguous<u8> for T {}
            <$type as Ambiguous<_>>::check();
        };
    )+};
}

assert_is!([Copy + Send + Sync + 'static]: NodePool, Stats);
assert_is!([Send + Sync + 'static]: ProcessState, NumaAlloc, Scope<NodePool>, Buffer<u8>);
assert_is!([Send + Sync + 'static]: BufferPool<NodePool>, PooledBuffer<NodePool>);
assert_is!([Send + Sync + 'static]: StagingPool<u32>, StagedBuffer<u32>);
assert_is!([std::error::Error + Send + Sync + 'static]: Error, AllocError);

assert_is_not!(Send: PinGuard, NodeGuard, Buffer<Rc<u8>>);
assert_is_not!(Sync: Buffer<Cell<u8>>);
