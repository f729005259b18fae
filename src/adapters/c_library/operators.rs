//! C++'s `operator new` and `operator delete`, by their mangled names.
//!
//! A `new` that fails jumps to the C++ runtime's own, which tries `malloc` again, runs the
//! `new_handler` and throws. Every call on the way there is a tail call, so the exception meets no
//! Rust frame; a test reads the stack from inside a handler to hold the compiler to that.
//!
//! A program may replace just the basic forms, and the standard has the rest call those. So the
//! rest go through the dynamic symbol, and never straight to the heap.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use super::malloc::{after_miss, allocate, release};

use crate::os::process;
use crate::pool::{self, MIN_ALIGN};

type Pointer = *mut c_void;

const NEW: &CStr = c"_Znwm";
const ALIGNED_NEW: &CStr = c"_ZnwmSt11align_val_t";
const THROWING_FORMS: [&CStr; 4] = [NEW, ALIGNED_NEW, c"_Znam", c"_ZnamSt11align_val_t"];

#[unsafe(export_name = "_Znwm")]
extern "C" fn new(size: usize) -> Pointer {
    match pool::allocate_default_cached(size, MIN_ALIGN) {
        Some(block) => block.as_ptr().cast(),
        None => new_slowly(size, MIN_ALIGN, NEW.as_ptr()),
    }
}

#[unsafe(export_name = "_ZnwmSt11align_val_t")]
extern "C" fn aligned_new(size: usize, align: usize) -> Pointer {
    let cached = || pool::allocate_default_cached(size, align);
    match align.is_power_of_two().then(cached).flatten() {
        Some(block) => block.as_ptr().cast(),
        None => new_slowly(size, align, ALIGNED_NEW.as_ptr()),
    }
}

#[inline(never)]
extern "C" fn new_slowly(size: usize, align: usize, form: *const c_char) -> Pointer {
    if align.is_power_of_two() {
        let block = after_miss::<false>(size, align);
        if !block.is_null() {
            return block;
        }
    }
    // SAFETY: the throwing forms take a size and at most an alignment.
    unsafe { hand_over(size, align, 0, form) }
}

#[unsafe(export_name = "_ZdlPv")]
unsafe extern "C" fn delete(block: Pointer) {
    // SAFETY: C++ asks the same of the caller.
    unsafe { release(block) }
}

#[unsafe(export_name = "_ZdlPvSt11align_val_t")]
unsafe extern "C" fn aligned_delete(block: Pointer, _align: usize) {
    // SAFETY: C++ asks the same of the caller.
    unsafe { release(block) }
}

/// Each form takes its target's arguments first, in the same registers. `after` is for those
/// that have a size in the way of the alignment.
macro_rules! forward {
    ($($form:literal => $target:literal $(after $x86:literal $arm:literal)?,)*) => {$(
        const _: () = {
            #[unsafe(naked)]
            #[unsafe(export_name = $form)]
            unsafe extern "C" fn forward() {
                #[cfg(target_arch = "x86_64")]
                naked_asm!($($x86,)? concat!("jmp qword ptr [rip + ", $target, "@GOTPCREL]"));
                #[cfg(target_arch = "aarch64")]
                naked_asm!($($arm,)? concat!("b ", $target));
            }
        };
    )*};
}

forward! {
    "_Znam" => "_Znwm",
    "_ZnamSt11align_val_t" => "_ZnwmSt11align_val_t",
    "_ZdlPvm" => "_ZdlPv",
    "_ZdlPvRKSt9nothrow_t" => "_ZdlPv",
    "_ZdaPv" => "_ZdlPv",
    "_ZdaPvm" => "_ZdaPv",
    "_ZdaPvRKSt9nothrow_t" => "_ZdaPv",
    "_ZdlPvmSt11align_val_t" => "_ZdlPvSt11align_val_t" after "mov rsi, rdx" "mov x1, x2",
    "_ZdlPvSt11align_val_tRKSt9nothrow_t" => "_ZdlPvSt11align_val_t",
    "_ZdaPvSt11align_val_t" => "_ZdlPvSt11align_val_t",
    "_ZdaPvmSt11align_val_t" => "_ZdaPvSt11align_val_t" after "mov rsi, rdx" "mov x1, x2",
    "_ZdaPvSt11align_val_tRKSt9nothrow_t" => "_ZdaPvSt11align_val_t",
}

/// These are defined as catching what the throwing forms throw, which only the runtime can do.
macro_rules! nothrow_new {
    ($($form:literal is_aligned: $is_aligned:literal,)*) => {$(
        const _: () = {
            #[unsafe(export_name = $form)]
            extern "C" fn nothrow_new(size: usize, second: usize, third: usize) -> Pointer {
                let align = if $is_aligned { second } else { MIN_ALIGN };
                if align.is_power_of_two() && are_throwing_forms_ours() {
                    let block = allocate(size, align);
                    if !block.is_null() {
                        return block;
                    }
                }
                // SAFETY: the arguments are this very form's, and its name ends in a zero.
                unsafe { hand_over(size, second, third, concat!($form, "\0").as_ptr().cast()) }
            }
        };
    )*};
}

nothrow_new! {
    "_ZnwmRKSt9nothrow_t" is_aligned: false,
    "_ZnamRKSt9nothrow_t" is_aligned: false,
    "_ZnwmSt11align_val_tRKSt9nothrow_t" is_aligned: true,
    "_ZnamSt11align_val_tRKSt9nothrow_t" is_aligned: true,
}

#[inline(always)]
pub(super) fn are_throwing_forms_ours() -> bool {
    const UNKNOWN: u8 = 2;
    /// Relaxed: every thread would find the same.
    static ANSWER: AtomicU8 = AtomicU8::new(UNKNOWN);

    #[cold]
    #[inline(never)]
    fn look_up() -> bool {
        // SAFETY: the name is a C string.
        let in_use = |form: &CStr| unsafe { libc::dlsym(libc::RTLD_DEFAULT, form.as_ptr()) };
        let are_ours = THROWING_FORMS.into_iter().map(in_use).all(is_in_this_library);
        ANSWER.store(are_ours.into(), Relaxed);
        are_ours
    }
    match ANSWER.load(Relaxed) {
        UNKNOWN => look_up(),
        answer => answer != 0,
    }
}

fn object_at(address: *const c_void) -> Option<libc::Dl_info> {
    let mut object = std::mem::MaybeUninit::uninit();
    // SAFETY: any address may be asked about, and the record is filled in on success.
    unsafe { (libc::dladdr(address, object.as_mut_ptr()) != 0).then(|| object.assume_init()) }
}

fn is_in_this_library(address: Pointer) -> bool {
    let base = |address| object_at(address).map(|object| object.dli_fbase);
    base(address) == base(runtime_operator as *const c_void)
}

/// The C++ runtime's version of `form`. A runtime that came with a plugin is not in the global
/// scope, so it is sought among the caller's dependencies, and then by name.
unsafe extern "C" fn runtime_operator(form: *const c_char, caller: Pointer) -> Pointer {
    let look_in = |scope| {
        // SAFETY: the scope is a handle or stands for one, and `form` is a C string.
        Some(unsafe { libc::dlsym(scope, form) })
            .filter(|&found| !found.is_null() && !is_in_this_library(found))
    };
    let look_from = |path: *const c_char| {
        // SAFETY: `path` is a C string, and nothing new is loaded.
        let handle = unsafe { libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        let found = look_in(Some(handle).filter(|handle| !handle.is_null())?);
        // SAFETY: gives back the reference just taken; whoever loaded the object still has theirs.
        unsafe { libc::dlclose(handle) };
        found
    };
    let runtimes = [c"libstdc++.so.6", c"libc++.so.1"];
    look_in(libc::RTLD_NEXT)
        .or_else(|| look_from(object_at(caller)?.dli_fname))
        .or_else(|| runtimes.iter().find_map(|name| look_from(name.as_ptr())))
        .unwrap_or_else(|| {
            process::die(format_args!("operator new failed, and no C++ runtime is there to throw"))
        })
}

/// Jumps to the runtime's `form` with the first three arguments.
///
/// # Safety
///
/// `form` must be a C string that names an `operator new`, and the arguments must suit it.
#[unsafe(naked)]
unsafe extern "C" fn hand_over(
    size: usize,
    second: usize,
    third: usize,
    form: *const c_char,
) -> Pointer {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "push rdi",
        "push rsi",
        "push rdx",
        "mov rdi, rcx",
        "mov rsi, [rsp + 24]",
        "call {find}",
        "pop rdx",
        "pop rsi",
        "pop rdi",
        "jmp rax",
        find = sym runtime_operator,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x0, x1, [sp, #-32]!",
        "stp x2, x30, [sp, #16]",
        "mov x0, x3",
        "mov x1, x30",
        "bl {find}",
        "mov x16, x0",
        "ldp x2, x30, [sp, #16]",
        "ldp x0, x1, [sp], #32",
        "br x16",
        find = sym runtime_operator,
    );
}
