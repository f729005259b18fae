//! Turns what C passes into Rust's references, and fills C's structs and lists.

use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::slice;

use bytemuck::Pod;

use super::errors::Failure;

/// No export calls another by its name. That name may lead to another preload's wrapper, which
/// would reach for the real function by its `__libc_` name and so come back here for ever.
macro_rules! export {
    ($([$($name:ident),+] $arguments:tt -> $result:ty = $call:expr;)*) => {$($(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name $arguments -> $result {
            // SAFETY: C asks of the caller all that the function called here does.
            unsafe { $call }
        }
    )+)*};
}

pub(super) use export;

/// # Safety
///
/// `start` must be null or a C string.
pub(super) unsafe fn text<'a>(start: *const c_char) -> Option<&'a CStr> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) })
}

/// # Safety
///
/// `start` must be null or lead to `count` values.
pub(super) unsafe fn items<'a, T>(start: *const T, count: usize) -> Option<&'a [T]> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, count) })
}

/// Where a caller wants its answer; `None` for a null pointer.
pub(super) type Room<'a, T> = Option<&'a mut [MaybeUninit<T>]>;

/// # Safety
///
/// `start` must be null or have room for `count` values, which nothing else uses meanwhile.
pub(super) unsafe fn room<'a, T>(start: *mut T, count: usize) -> Room<'a, T> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { slice::from_raw_parts_mut(start.cast(), count) })
}

/// Fills a caller's struct, which may be of an earlier or a later version than ours.
pub(super) fn write_struct<T: Pod>(
    out: Room<'_, u8>,
    make: impl FnOnce() -> Result<T, Failure>,
) -> Result<(), Failure> {
    let out = out.ok_or(Failure::invalid("`out` is NULL; pass the address of a struct"))?;
    let value = make()?;
    let bytes = bytemuck::bytes_of(&value).iter().chain(std::iter::repeat(&0));
    out.iter_mut().zip(bytes).for_each(|(place, &byte)| _ = place.write(byte));
    Ok(())
}

/// Reads a caller's struct. Fields that it lacks are zero, and those that we lack must be.
pub(super) fn read_struct<T: Pod>(given: &[u8]) -> Result<T, Failure> {
    let (known, unknown) = given.split_at(given.len().min(size_of::<T>()));
    if unknown.iter().any(|&byte| byte != 0) {
        return Err(Failure::invalid(
            "the struct has a setting that this library lacks; leave it zero, or upgrade numapool",
        ));
    }
    let mut value = T::zeroed();
    bytemuck::bytes_of_mut(&mut value)[..known.len()].copy_from_slice(known);
    Ok(value)
}

/// Writes as many ids as fit, and returns how many there are.
pub(super) fn write_ids(out: Room<'_, c_int>, ids: impl ExactSizeIterator<Item = u32>) -> c_int {
    let count = ids.len() as c_int;
    out.into_iter().flatten().zip(ids).for_each(|(place, id)| _ = place.write(id as c_int));
    count
}
