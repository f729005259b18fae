//! A shared, changeable link to something that is never freed.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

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
