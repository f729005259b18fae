//! Where the thread record is kept.
//!
//! In a shared library `thread_local!` goes through the loader, which is slow and may call `malloc`.
//! glibc asks a replacement `malloc` for initial-exec storage, which stable Rust can declare only in
//! assembly. So the preload has that on x86-64 and aarch64, and all else has `thread_local!`.

use super::Thread;
use super::thread_cache::{NO_CACHE, ThreadCache};

/// `Thread` begins with this many references to caches.
const CACHES: usize = 1 + super::thread::SLOTS;

/// How every thread's record starts.
#[repr(C)]
struct Image {
    caches: [&'static ThreadCache; CACHES],
    zeros: [u8; ZEROS],
}

const ZEROS: usize = size_of::<Thread>() - CACHES * size_of::<usize>();

const fn fresh() -> Thread {
    // SAFETY: `thread` asserts that the caches come first, and the constant below has the compiler
    // check that each field is valid.
    unsafe { std::mem::transmute(Image { caches: [&NO_CACHE; _], zeros: [0; _] }) }
}

const _: Thread = fresh();

cfg_select! {
    all(numapool_preload, any(target_arch = "x86_64", target_arch = "aarch64")) => {
        /// A cache line, where that is allowed: `dlopen` refuses initial-exec storage that is aligned
        /// more strictly than glibc's own record of a thread.
        const ALIGN: usize = if cfg!(target_arch = "x86_64") { 64 } else { 16 };

        const _: () = assert!(size_of::<&ThreadCache>() == 8 && align_of::<Thread>() <= ALIGN);

        // The `Image`.
        std::arch::global_asm!(
            ".pushsection .tdata.numapool_thread,\"awT\",@progbits",
            ".balign {ALIGN}",
            ".globl numapool_thread",
            ".hidden numapool_thread",
            ".type numapool_thread,@object",
            ".size numapool_thread,{bytes}",
            "numapool_thread:",
            ".rept {CACHES}",
            ".quad {NO_CACHE}",
            ".endr",
            ".zero {ZEROS}",
            ".popsection",
            ALIGN = const ALIGN,
            CACHES = const CACHES,
            NO_CACHE = sym NO_CACHE,
            ZEROS = const ZEROS,
            bytes = const size_of::<Image>(),
        );

        #[inline(always)]
        pub(super) fn current() -> &'static Thread {
            let record: *const Thread;
            // SAFETY: adds the slot's offset to this thread's pointer. The slot holds a valid
            // `Thread` for as long as the thread lives, and `Thread` is not `Sync`.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                std::arch::asm!(
                    "mov {0}, qword ptr fs:[0]",
                    "add {0}, qword ptr [rip + numapool_thread@GOTTPOFF]",
                    out(reg) record,
                    options(pure, nomem, nostack),
                );
                #[cfg(target_arch = "aarch64")]
                std::arch::asm!(
                    "adrp {0}, :gottprel:numapool_thread",
                    "ldr {0}, [{0}, :gottprel_lo12:numapool_thread]",
                    "mrs {1}, tpidr_el0",
                    "add {0}, {1}, {0}",
                    out(reg) record,
                    out(reg) _,
                    options(pure, nomem, nostack, preserves_flags),
                );
                &*record
            }
        }

        /// As `current().default_cache()`, in one instruction less.
        #[inline(always)]
        pub(super) fn default_cache() -> &'static ThreadCache {
            let cache: *const ThreadCache;
            // SAFETY: reads the first field of this thread's record, which is such a reference.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                std::arch::asm!(
                    "mov {0}, qword ptr [rip + numapool_thread@GOTTPOFF]",
                    "mov {0}, qword ptr fs:[{0}]",
                    out(reg) cache,
                    options(pure, readonly, nostack, preserves_flags),
                );
                #[cfg(target_arch = "aarch64")]
                std::arch::asm!(
                    "adrp {0}, :gottprel:numapool_thread",
                    "ldr {0}, [{0}, :gottprel_lo12:numapool_thread]",
                    "mrs {1}, tpidr_el0",
                    "ldr {0}, [{1}, {0}]",
                    out(reg) cache,
                    out(reg) _,
                    options(pure, readonly, nostack, preserves_flags),
                );
                &*cache
            }
        }
    }
    _ => {
        /// The record has no destructor, so it stays usable until the thread's very end, and
        /// `Thread` is not `Sync`, so the reference cannot reach a thread that outlives it.
        #[inline(always)]
        pub(super) fn current() -> &'static Thread {
            thread_local! {
                static RECORD: Thread = const { fresh() };
            }
            // Unlike `with`, this inlines across codegen units. Without a destructor it cannot fail.
            let Ok(record) = RECORD.try_with(std::ptr::from_ref) else { std::process::abort() };
            // SAFETY: see above.
            unsafe { &*record }
        }

        #[inline(always)]
        pub(super) fn default_cache() -> &'static ThreadCache {
            current().default_cache()
        }
    }
}
