//! NumPy's allocator hook (NEP 49), over a node's pool.
//!
//! NumPy keeps the current handler in a context variable, so it follows threads and asyncio tasks.
//! Each array holds a reference to the handler that made it, and is resized and freed through that.

use std::alloc::Layout;
use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use numapool::{Account, AllocError, Allocator, Cause, NodePool, ProcessState};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyCapsule;

use crate::scope::Block;
use crate::{errors, waiting};

const CAPSULE_NAME: &CStr = c"mem_handler";
/// Places in NumPy's table of C functions, which are the same in all versions from 1.22.
const SET_HANDLER: usize = 304;
const GET_HANDLER: usize = 305;

/// Where a block's arrays go, and who pays for them.
#[derive(Clone)]
pub(crate) struct Route {
    /// With `follows_thread`, it only serves frees, which any pool takes.
    pub(crate) pool: NodePool,
    /// Whether each array goes to the node nearest to the thread that makes it.
    pub(crate) follows_thread: bool,
    /// Whether `pool` is set to wait for room.
    pub(crate) waits: bool,
    pub(crate) account: Option<Account>,
    /// Whether all its arrays are new, so that no other thread can see one that is being allocated.
    pub(crate) is_for_new_arrays: bool,
    /// The innermost block.
    pub(crate) block: Option<Arc<Block>>,
}

/// NumPy's `PyDataMem_Handler`, version 1, and then the route that its `context` points to.
#[repr(C)]
struct Handler {
    name: [u8; 127],
    version: u8,
    context: *const Route,
    malloc: extern "C" fn(&Route, usize) -> *mut u8,
    calloc: extern "C" fn(&Route, usize, usize) -> *mut u8,
    realloc: unsafe extern "C" fn(&Route, *mut u8, usize) -> *mut u8,
    free: unsafe extern "C" fn(&Route, *mut u8, usize),
    route: Route,
}

/// A cache line for arrays that are long enough for vector loops, and otherwise as `malloc`.
#[inline]
fn layout_of(bytes: usize) -> Result<Layout, AllocError> {
    Layout::from_size_align(bytes.max(1), if bytes < 1024 { 16 } else { 64 })
        .map_err(|_| AllocError::new(Cause::TooLarge, bytes))
}

/// `None` once the cause has been noted.
fn noting<T>(outcome: Result<T, AllocError>) -> Option<T> {
    outcome.map_err(errors::note_refusal).ok()
}

impl Route {
    fn pool_now(&self) -> NodePool {
        let local = || ProcessState::global().ok()?.local_pool().ok();
        let local = self.follows_thread.then(local).flatten();
        local.map_or(self.pool, |pool| pool.when_full(numapool::WhenFull::Fail))
    }

    #[inline(always)]
    fn allocate(&self, bytes: usize, is_zeroed: bool) -> *mut u8 {
        // NumPy lets go of the GIL in its `calloc`, but never in `malloc`, which it may call between freeing
        // an array's data and replacing it.
        let may_take_long = if is_zeroed || self.is_for_new_arrays { bytes } else { 0 };
        // As an address, because a pointer may not leave the closure that runs without the GIL.
        let address = waiting::sized(may_take_long, || {
            let (layout, pool) = (noting(layout_of(bytes))?, self.pool_now());
            let _inside = self.account.as_ref().map(Account::enter);
            let block = match (self.waits, is_zeroed) {
                (false, false) => noting(pool.allocate(layout)),
                (false, true) => noting(pool.allocate_zeroed(layout)),
                (true, _) => wait_for(pool, layout, is_zeroed),
            };
            Some(block?.cast::<u8>().expose_provenance())
        });
        address.map_or(ptr::null_mut(), |it| ptr::with_exposed_provenance_mut(it.get()))
    }
}

#[inline(never)]
fn wait_for(pool: NodePool, layout: Layout, is_zeroed: bool) -> Option<NonNull<[u8]>> {
    let outcome = waiting::block_on(pool.allocate_async(layout));
    let block = noting(outcome.map_err(errors::note_interruption).ok()?)?;
    if is_zeroed {
        // SAFETY: the block is new, and at least that long.
        unsafe { block.cast::<u8>().write_bytes(0, layout.size()) };
    }
    Some(block)
}

extern "C" fn malloc(route: &Route, bytes: usize) -> *mut u8 {
    route.allocate(bytes, false)
}

extern "C" fn calloc(route: &Route, count: usize, size: usize) -> *mut u8 {
    route.allocate(count.saturating_mul(size), true)
}

/// Keeps the GIL and never waits, since NumPy calls it on arrays that other threads can reach.
///
/// # Safety
///
/// `block` must be null, or live and from this hook.
unsafe extern "C" fn realloc(route: &Route, block: *mut u8, bytes: usize) -> *mut u8 {
    let pool = route.pool_now();
    let pool = if route.waits { pool.when_full(numapool::WhenFull::Fail) } else { pool };
    let _inside = route.account.as_ref().map(Account::enter);
    let resize = |new| match NonNull::new(block) {
        None => pool.allocate(new),
        // SAFETY: the caller holds the block. NumPy does not say how large it is, but the pool knows.
        Some(block) => unsafe {
            let granted = pool.granted_size(block, Layout::new::<u8>());
            pool.reallocate(block, Layout::from_size_align_unchecked(granted, 1), new)
        },
    };
    noting(layout_of(bytes).and_then(resize)).map_or(ptr::null_mut(), |it| it.cast().as_ptr())
}

/// # Safety
///
/// `block` must be null, or live and from this hook.
unsafe extern "C" fn free(route: &Route, block: *mut u8, _bytes: usize) {
    if let Some(block) = NonNull::new(block) {
        // SAFETY: the caller gives the block up, and none is empty.
        unsafe { route.pool.free(block) };
    }
}

/// # Safety
///
/// `capsule` must be from [`for_route`], and on its way out.
unsafe extern "C" fn destroy(capsule: *mut ffi::PyObject) {
    // SAFETY: its pointer is a boxed handler, which no array uses any more.
    drop(unsafe {
        Box::from_raw(ffi::PyCapsule_GetPointer(capsule, CAPSULE_NAME.as_ptr()).cast::<Handler>())
    });
}

/// Its address marks the capsules that are ours, as their context.
static OURS: u8 = 0;

fn ours() -> *mut c_void {
    ptr::from_ref(&OURS).cast_mut().cast()
}

/// A new handler.
pub(crate) fn for_route(py: Python<'_>, route: Route) -> PyResult<Bound<'_, PyCapsule>> {
    let (mut name, context) = ([0; 127], ptr::null());
    name[..8].copy_from_slice(b"numapool");
    let handler = Handler { name, version: 1, context, malloc, calloc, realloc, free, route };
    let handler = NonNull::from(Box::leak(Box::new(handler)));
    // SAFETY: the handler is ours alone until the capsule has it, and stays put until `destroy`.
    let capsule = unsafe {
        (*handler.as_ptr()).context = &raw const (*handler.as_ptr()).route;
        PyCapsule::new_with_pointer_and_destructor(py, handler.cast(), CAPSULE_NAME, Some(destroy))
    }?;
    capsule.set_context(ours()).map(|()| capsule)
}

/// The route of a handler, if it is one of ours.
pub(crate) fn route_of(handler: &Bound<'_, PyCapsule>) -> Option<Route> {
    handler.context().ok().filter(|&context| context == ours())?;
    let handler = handler.pointer_checked(Some(CAPSULE_NAME)).ok()?.cast::<Handler>();
    // SAFETY: a capsule with our context is from `for_route`, and keeps its handler alive.
    Some(unsafe { handler.as_ref() }.route.clone())
}

struct NumPy {
    set_handler: unsafe extern "C" fn(*mut ffi::PyObject) -> *mut ffi::PyObject,
    get_handler: unsafe extern "C" fn() -> *mut ffi::PyObject,
}

fn numpy(py: Python<'_>) -> PyResult<&'static NumPy> {
    static NUMPY: PyOnceLock<NumPy> = PyOnceLock::new();
    NUMPY.get_or_try_init(py, || {
        // NumPy 2 moved it.
        let core = py.import("numpy._core._multiarray_umath");
        let core = core.or_else(|_| py.import("numpy.core._multiarray_umath"))?;
        let table = core.getattr("_ARRAY_API")?.cast_into::<PyCapsule>()?;
        let table = table.pointer_checked(None)?.cast::<*const c_void>();
        // SAFETY: the table is static, and has functions of these types at these places.
        Ok(unsafe {
            NumPy {
                set_handler: table.add(SET_HANDLER).cast().read(),
                get_handler: table.add(GET_HANDLER).cast().read(),
            }
        })
    })
}

/// The handler of the calling thread or task.
pub(crate) fn current(py: Python<'_>) -> PyResult<Bound<'_, PyCapsule>> {
    // SAFETY: with the GIL, it returns a new reference or raises.
    let handler = unsafe { Bound::from_owned_ptr_or_err(py, (numpy(py)?.get_handler)()) };
    Ok(handler?.cast_into()?)
}

/// Makes `handler`, which must be from [`current`] or [`for_route`], the calling thread's or task's.
pub(crate) fn set(handler: &Bound<'_, PyCapsule>) -> PyResult<()> {
    let (py, set_handler) = (handler.py(), numpy(handler.py())?.set_handler);
    // SAFETY: with the GIL, it takes a reference of its own, and returns a new one or raises.
    unsafe { Bound::from_owned_ptr_or_err(py, set_handler(handler.as_ptr())) }.map(drop)
}
