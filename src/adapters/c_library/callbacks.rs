//! C's visitors and pressure callbacks, as closures.

use std::ffi::c_int;
use std::io;
use std::sync::Arc;

use super::errors::{Failure, require_memory};
use super::pools::{self, Pool};
use crate::registry::global;
use crate::types::{Pressure, PressureLevel, Region};

/// The caller's own pointer, which is only ever passed back. The header lets any thread do that.
pub(super) type Pointer = usize;
pub(super) type OnAlloc = Option<extern "C" fn(Pointer, *mut u8, c_int, usize) -> c_int>;
pub(super) type OnFree = Option<extern "C" fn(Pointer, *mut u8, c_int, usize)>;
pub(super) type OnPressure = Option<extern "C" fn(Pointer, &Event)>;
pub(super) type Release = Option<extern "C" fn(Pointer)>;

/// Tells the caller when its pointer is no longer needed, which may be long after its pool's release.
pub(super) struct Context(pub(super) Pointer, pub(super) Release);

impl Drop for Context {
    fn drop(&mut self) {
        self.1.inspect(|release| release(self.0));
    }
}

/// C callbacks return 0 or an `errno`, which some libraries negate.
pub(super) fn outcome(code: c_int) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code.saturating_abs())) }
}

pub(super) fn add_visitor(
    pool: Option<&Pool>,
    (on_alloc, on_free): (OnAlloc, OnFree),
    context: Context,
) -> Result<(), Failure> {
    require_memory()?;
    let (state, context) = (pools::state(pool)?, Arc::new(context));
    let for_free = context.clone();
    let node = |region: Region| region.node().get() as c_int;
    Ok(state.add_visitor(
        move |it| {
            outcome(on_alloc.map_or(0, |call| call(context.0, it.as_ptr(), node(it), it.bytes())))
        },
        move |it| _ = on_free.map(|call| call(for_free.0, it.as_ptr(), node(it), it.bytes())),
    )?)
}

#[repr(C)]
pub(super) struct Event {
    node: i32,
    is_high: i32,
    live_bytes: u64,
    excess_bytes: u64,
}

fn closure(callback: OnPressure, context: Context) -> Result<impl Fn(Pressure), Failure> {
    let callback = callback.ok_or(Failure::invalid("the callback is NULL; pass a function"))?;
    require_memory()?;
    Ok(move |pressure: Pressure| {
        // All of it, or the closure would keep only the pointer.
        let context = &context;
        let event = Event {
            node: pressure.node().get() as i32,
            is_high: (pressure.level() == PressureLevel::High).into(),
            live_bytes: pressure.live_bytes() as u64,
            excess_bytes: pressure.excess_bytes() as u64,
        };
        callback(context.0, &event);
    })
}

pub(super) fn watch_pool(
    pool: Option<&Pool>,
    callback: OnPressure,
    context: Context,
) -> Result<(), Failure> {
    pools::state(pool)?.on_pressure(closure(callback, context)?);
    Ok(())
}

pub(super) fn watch_heap(callback: OnPressure, context: Pointer) -> Result<(), Failure> {
    global::on_pressure(Arc::new(closure(callback, Context(context, None))?));
    Ok(())
}
