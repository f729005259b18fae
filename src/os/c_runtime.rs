//! The services that only libc can give, as safe functions: the environment, the clocks, threads
//! and the hooks for `exit` and `fork`.
//!
//! In `libnumapool.so`, those that the heap uses are bound to glibc's own code, so that no other
//! preloaded library can come between.

use std::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::{mem, ptr};

use nix::sys::signal::{SigSet, SigmaskHow};

use super::Errno;

/// An entry of the auxiliary vector, or 0.
pub(super) fn auxiliary_value(kind: c_ulong) -> usize {
    // SAFETY: any kind may be asked for.
    unsafe { libc::getauxval(kind) as usize }
}

/// Passes on each `NAME=value`. Returns `false` if libc has no environment, yet or any more.
pub(super) fn for_each_variable(found: &mut dyn FnMut(&[u8])) -> bool {
    unsafe extern "C" {
        static mut environ: *const *const c_char;
    }
    // SAFETY: `environ` is null or a null-terminated array of C strings. Changing the environment
    // while another thread may read it is already undefined, in C and in Rust.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            found(CStr::from_ptr(*entry).to_bytes());
            entry = entry.add(1);
        }
        !entry.is_null()
    }
}

/// Seconds and nanoseconds. libc reads them from the vDSO, without a system call.
#[inline]
pub(super) fn read_clock(clock: libc::clockid_t) -> (u64, u64) {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: writes one `timespec`.
    unsafe { libc::clock_gettime(clock, &mut now) };
    (now.tv_sec as u64, now.tv_nsec as u64)
}

#[inline]
pub(super) fn current_cpu() -> c_int {
    // SAFETY: takes no arguments.
    unsafe { libc::sched_getcpu() }
}

/// Tells the calling thread from all others that are alive. Never 0, and kept by a forked child.
#[inline]
pub(crate) fn thread_handle() -> usize {
    // SAFETY: always succeeds.
    unsafe { libc::pthread_self() as usize }
}

/// The kernel's id for this thread, without a system call: a thread's CPU clock is named after it.
#[inline]
pub(crate) fn thread_id() -> u32 {
    let mut clock = 0;
    // SAFETY: this thread exists, and one integer is written.
    unsafe { libc::pthread_getcpuclockid(thread_handle() as libc::pthread_t, &mut clock) };
    !(clock >> 3) as u32
}

/// Runs a function at the end of each thread that asks. It is a pthread key, because registering
/// the destructor of a `thread_local!` allocates.
pub(crate) struct ThreadExitHook {
    /// The key plus one, or 0. Release on making it pairs with the Acquire of each user.
    key: AtomicU64,
    at_exit: fn(),
}

impl ThreadExitHook {
    pub(crate) const fn new(at_exit: fn()) -> Self {
        Self { key: AtomicU64::new(0), at_exit }
    }

    /// Has the function called once when this thread ends, and returns whether that could be
    /// arranged. May call `calloc` when the process has many keys, so no lock may be held.
    pub(crate) fn arm(&'static self) -> bool {
        // SAFETY: the key is valid, and its destructor takes a hook.
        self.key().is_some_and(|key| unsafe {
            libc::pthread_setspecific(key, ptr::from_ref(self).cast()) == 0
        })
    }

    /// Takes no lock, which a forked child could find held.
    fn key(&self) -> Option<libc::pthread_key_t> {
        unsafe extern "C" fn run(hook: *mut c_void) {
            // SAFETY: `arm` stored a reference to a static hook.
            (unsafe { &*hook.cast::<ThreadExitHook>() }.at_exit)();
        }
        if self.key.load(Acquire) == 0 {
            let mut key = 0;
            // SAFETY: writes one key, which is deleted only if no thread has learnt of it.
            unsafe {
                if libc::pthread_key_create(&mut key, Some(run)) == 0
                    && self.key.compare_exchange(0, u64::from(key) + 1, AcqRel, Acquire).is_err()
                {
                    libc::pthread_key_delete(key);
                }
            }
        }
        self.key.load(Acquire).checked_sub(1).map(|key| key as libc::pthread_key_t)
    }
}

/// The thread-local storage of all loaded objects, which glibc takes out of each thread's stack.
fn thread_local_bytes() -> usize {
    unsafe extern "C" fn add(object: *mut libc::dl_phdr_info, _: usize, sum: *mut c_void) -> i32 {
        // SAFETY: the loader passes a valid description, and the sum is the caller's `usize`.
        unsafe {
            let headers =
                (0..usize::from((*object).dlpi_phnum)).map(|at| *(*object).dlpi_phdr.add(at));
            for header in headers.filter(|header| header.p_type == libc::PT_TLS) {
                *sum.cast::<usize>() += (header.p_memsz + header.p_align) as usize;
            }
        }
        0
    }
    // Asked once: it is fixed at start-up, and a forked child may find the loader's lock held for
    // good. Relaxed: every thread would store the same.
    static KNOWN: AtomicUsize = AtomicUsize::new(0);
    if KNOWN.load(Relaxed) == 0 {
        let mut sum = 1usize;
        // SAFETY: `add` takes this argument.
        unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut sum).cast()) };
        KNOWN.store(sum.next_multiple_of(auxiliary_value(libc::AT_PAGESZ)), Relaxed);
    }
    KNOWN.load(Relaxed)
}

/// Starts a detached thread without Rust's allocator or its thread-local storage. The thread takes
/// no signal: neither the program's, nor the SIGPIPE or SIGXFSZ of its own writes. libc allocates
/// here, so no lock may be held.
pub(crate) fn spawn(work: fn()) -> Result<(), Errno> {
    extern "C" fn run(work: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` made the argument from a `fn()`.
        unsafe { mem::transmute::<*mut c_void, fn()>(work)() };
        ptr::null_mut()
    }
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: the attributes are initialised before use, and `run` takes this argument.
    let error = unsafe {
        let (mut attributes, mut thread) = (mem::zeroed(), mem::zeroed());
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setdetachstate(&mut attributes, libc::PTHREAD_CREATE_DETACHED);
        libc::pthread_attr_setstacksize(&mut attributes, (4 << 20) + thread_local_bytes());
        let error = libc::pthread_create(&mut thread, &attributes, run, work as *mut c_void);
        libc::pthread_attr_destroy(&mut attributes);
        error
    };
    let _ = before.thread_set_mask();
    if error == 0 { Ok(()) } else { Err(Errno::from_raw(error)) }
}

/// Puts off a `pthread_cancel`, which would otherwise tear through our frames and their clean-ups.
pub(crate) fn without_cancellation<T>(work: impl FnOnce() -> T) -> T {
    unsafe extern "C" {
        safe fn pthread_setcancelstate(state: c_int, before: &mut c_int) -> c_int;
    }
    const PTHREAD_CANCEL_DISABLE: c_int = 1;
    let mut state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut state);
    let outcome = work();
    pthread_setcancelstate(state, &mut state);
    outcome
}

/// Runs `work` on a new thread that takes no signal, and waits for it. As with [`spawn`], no lock
/// may be held.
pub(crate) fn on_helper_thread(mut work: &mut (dyn FnMut() + Send)) -> Result<(), Errno> {
    extern "C" fn run(work: *mut c_void) -> *mut c_void {
        // SAFETY: the argument is the caller's closure, which it leaves alone until the join.
        unsafe { (*work.cast::<&mut (dyn FnMut() + Send)>())() };
        ptr::null_mut()
    }
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: `run` takes this argument, and the join comes before the closure's borrow ends. The
    // join is a cancellation point, which `malloc` must not be.
    let error = without_cancellation(|| unsafe {
        let mut thread = mem::zeroed();
        let error = libc::pthread_create(&mut thread, ptr::null(), run, (&raw mut work).cast());
        if error == 0 && libc::pthread_join(thread, ptr::null_mut()) != 0 {
            std::process::abort();
        }
        error
    });
    let _ = before.thread_set_mask();
    if error == 0 { Ok(()) } else { Err(Errno::from_raw(error)) }
}

/// libc may allocate here, so no lock may be held.
pub(crate) fn at_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a safe function that takes nothing.
    unsafe { libc::atexit(handler) };
}

pub(super) fn at_fork(prepare: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    // SAFETY: the handlers are safe functions that take nothing.
    unsafe {
        #[cfg(not(numapool_preload))]
        libc::pthread_atfork(Some(prepare), Some(parent), Some(child));
        // This library is never unloaded, so it need not say whose handlers they are.
        #[cfg(numapool_preload)]
        super::glibc::register_at_fork()(Some(prepare), Some(parent), Some(child), ptr::null_mut());
    }
}
