//! What registers a staging pool's regions.

use std::io;
use std::sync::Arc;

use crate::types::Region;

/// Registers each region of a staging pool once, and gives a token for it.
///
/// `()` registers nothing. A pair `(A, B)` registers with `A` and then `B`, and has both tokens;
/// pairs nest.
///
/// Both calls run on any thread, with no lock of the allocator held, inside a call to any staging
/// pool or to its node's pool, or a buffer's drop. A panic is caught. A forked child makes neither
/// call for its parent's pool.
///
/// One pool never calls its visitor from within itself. A visitor that two pools share can be
/// re-entered through the second, if it allocates from a node's pool or a staging pool.
///
/// ```
/// use std::io;
/// use std::sync::atomic::{AtomicU32, Ordering};
///
/// use numapool::staging::{StagingPool, Visitor};
/// use numapool::{ProcessState, Region};
///
/// struct Keys(AtomicU32);
///
/// impl Visitor for Keys {
///     type Token = u32;
///
///     fn register(&self, _region: Region) -> io::Result<u32> {
///         Ok(self.0.fetch_add(1, Ordering::Relaxed)) // ibv_reg_mr would go here
///     }
///
///     fn unregister(&self, _region: Region, _key: u32) {}
/// }
///
/// let state = ProcessState::new()?;
/// let pool = StagingPool::on(&state, state.local_pool()?.node()).build(Keys(7.into()))?;
/// assert_eq!(*pool.try_acquire(4096)?.token(), 7);
/// # Ok::<(), numapool::Error>(())
/// ```
pub trait Visitor: Send + Sync + 'static {
    /// What a buffer's holder needs to know of the registration, such as a slot or a key.
    type Token: Send + Sync + 'static;

    /// Called once a region is placed, before any of it is handed out. The error's kind decides
    /// what follows:
    ///
    /// | Kind | The pool | Cause |
    /// |---|---|---|
    /// | `QuotaExceeded` | tries a smaller region, takes others' idle ones, may wait | `StagingFull` |
    /// | `FileTooLarge` | tries a smaller region, then fails the request | `TooLarge` |
    /// | any other | fails the request | `Visitor` |
    ///
    /// A bare `ENOMEM` from the system is taken for `RLIMIT_MEMLOCK`, if that binds the process.
    fn register(&self, region: Region) -> io::Result<Self::Token>;

    /// Called when no buffer is left in the region, just before it goes back to the kernel.
    fn unregister(&self, region: Region, token: Self::Token);
}

impl Visitor for () {
    type Token = ();

    fn register(&self, _: Region) -> io::Result<()> {
        Ok(())
    }

    fn unregister(&self, _: Region, (): ()) {}
}

impl<V: Visitor + ?Sized> Visitor for Arc<V> {
    type Token = V::Token;

    fn register(&self, region: Region) -> io::Result<V::Token> {
        (**self).register(region)
    }

    fn unregister(&self, region: Region, token: V::Token) {
        (**self).unregister(region, token);
    }
}

/// Unregisters when dropped, so that another visitor's error or panic leaves nothing behind.
struct Undo<'a, V: Visitor> {
    visitor: &'a V,
    region: Region,
    token: Option<V::Token>,
}

impl<V: Visitor> Drop for Undo<'_, V> {
    fn drop(&mut self) {
        if let Some(token) = self.token.take() {
            // Caught, because a second panic during the other visitor's would abort.
            crate::types::call_user(|| self.visitor.unregister(self.region, token));
        }
    }
}

impl<A: Visitor, B: Visitor> Visitor for (A, B) {
    type Token = (A::Token, B::Token);

    fn register(&self, region: Region) -> io::Result<Self::Token> {
        let mut first = Undo { visitor: &self.0, region, token: Some(self.0.register(region)?) };
        let second = self.1.register(region)?;
        Ok((first.token.take().expect("set above"), second))
    }

    fn unregister(&self, region: Region, (first, second): Self::Token) {
        let _first = Undo { visitor: &self.0, region, token: Some(first) };
        self.1.unregister(region, second);
    }
}
