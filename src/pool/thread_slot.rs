//! Where the thread record is kept.

use super::Thread;
use super::thread_cache::ThreadCache;

/// The record has no destructor, so it stays usable until the thread's very end, and `Thread` is
/// not `Sync`, so the reference cannot reach a thread that outlives it.
#[cfg(not(all(numapool_preload, target_arch = "x86_64")))]
#[inline(always)]
pub(super) fn current() -> &'static Thread {
    thread_local! {
        static RECORD: Thread = const { Thread::new() };
    }
    // Unlike `with`, this inlines across codegen units. Without a destructor it cannot fail.
    let Ok(record) = RECORD.try_with(std::ptr::from_ref) else { std::process::abort() };
    // SAFETY: see above.
    unsafe { &*record }
}

#[cfg(not(all(numapool_preload, target_arch = "x86_64")))]
#[inline(always)]
pub(super) fn default_cache() -> &'static ThreadCache {
    current().default_cache()
}

// In a shared library `thread_local!` goes through `__tls_get_addr`, which is slow and may call
// `malloc`. glibc asks a replacement `malloc` for initial-exec storage, which stable Rust can
// declare only in assembly. This is the image of `Thread::new()`.
#[cfg(all(numapool_preload, target_arch = "x86_64"))]
std::arch::global_asm!(
    ".section .tdata.numapool_thread,\"awT\",@progbits",
    ".balign 64",
    ".globl numapool_thread",
    ".hidden numapool_thread",
    ".type numapool_thread,@object",
    ".size numapool_thread,{bytes}",
    "numapool_thread:",
    ".rept {caches}",
    ".quad {no_cache}",
    ".endr",
    ".zero {bytes} - 8 * {caches}",
    ".text",
    caches = const 1 + super::thread::SLOTS,
    no_cache = sym super::thread_cache::NO_CACHE,
    bytes = const size_of::<Thread>(),
);

#[cfg(all(numapool_preload, target_arch = "x86_64"))]
#[inline(always)]
pub(super) fn current() -> &'static Thread {
    let record: *const Thread;
    // SAFETY: adds the slot's offset to this thread's pointer. The slot holds a valid `Thread`
    // for as long as the thread lives, and `Thread` is not `Sync`.
    unsafe {
        std::arch::asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + numapool_thread@GOTTPOFF]",
            out(reg) record,
            options(pure, nomem, nostack),
        );
        &*record
    }
}

/// As `current().default_cache()`, in one instruction less.
#[cfg(all(numapool_preload, target_arch = "x86_64"))]
#[inline(always)]
pub(super) fn default_cache() -> &'static ThreadCache {
    let cache: *const ThreadCache;
    // SAFETY: reads the first field of this thread's record, which is such a reference.
    unsafe {
        std::arch::asm!(
            "mov {0}, qword ptr [rip + numapool_thread@GOTTPOFF]",
            "mov {0}, qword ptr fs:[{0}]",
            out(reg) cache,
            options(pure, readonly, nostack, preserves_flags),
        );
        &*cache
    }
}
