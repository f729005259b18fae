//! Reaches glibc's own functions from `libnumapool.so`, past whatever else has their names.
//!
//! Another preloaded library may wrap `memcpy` or `clock_gettime` and allocate in the wrapper, and
//! we ourselves hide glibc's `free`. `dlsym` cannot help inside `malloc`, since it allocates and
//! locks, so this reads glibc's symbol table itself.
//!
//! The lookups first run while the loader is still relocating this library, so they must call
//! nothing of libc's, not even `strlen` or `bcmp`.

mod old;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicUsize};
use std::{iter, mem, ptr};

use super::c_runtime::thread_handle;

const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_SONAME: usize = 14;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const STT_GNU_IFUNC: u8 = 10;
const OLD_VERSION: u16 = 0x8000;
/// glibc has it since 2.32, so its absence marks the releases that [`old`] is for.
const SINGLE_THREADED: &CStr = c"__libc_single_threaded";

/// The public part of `struct link_map`: a loaded program or library.
#[repr(C)]
struct Object {
    base: usize,
    path: *const c_char,
    /// Pairs of a tag and a value, up to a tag of 0.
    dynamic: *const [usize; 2],
    next: AtomicPtr<Object>,
}

/// The start of `struct r_debug`.
#[repr(C)]
struct LoadedObjects {
    version: c_int,
    first: AtomicPtr<Object>,
}

unsafe extern "C" {
    safe static _r_debug: LoadedObjects;
    /// This library's own dynamic section.
    static _DYNAMIC: [usize; 2];
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_list_resetlock();
}

/// # Safety
///
/// `text` must be a C string.
unsafe fn is_named(text: usize, name: &CStr) -> bool {
    let text = ptr::with_exposed_provenance::<u8>(text);
    // SAFETY: the comparison stops at the shorter string's zero. Volatile, or it may become `bcmp`.
    name.to_bytes_with_nul()
        .iter()
        .enumerate()
        .all(|(at, &byte)| unsafe { text.add(at).read_volatile() == byte })
}

impl Object {
    fn value(&self, tag: usize) -> Option<usize> {
        // SAFETY: the loader keeps the section mapped, and it ends with a tag of 0.
        let entries = (0..).map(|at| unsafe { *self.dynamic.add(at) });
        entries.take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag).map(|it| it[1])
    }

    /// The loader has made these addresses absolute, unless the section is read-only.
    fn table(&self, tag: usize) -> Option<usize> {
        self.value(tag).map(|at| if at < self.base { self.base.wrapping_add(at) } else { at })
    }

    fn is_glibc(&self) -> bool {
        let name = self.table(DT_STRTAB).zip(self.value(DT_SONAME));
        // SAFETY: the offset is that of a C string in the table.
        name.is_some_and(|(strings, offset)| unsafe { is_named(strings + offset, c"libc.so.6") })
    }

    /// The current version of `name`, by the GNU hash table, and whether it is an indirect function.
    fn find(&self, name: &CStr) -> Option<(usize, bool)> {
        let hash = (name.to_bytes().iter())
            .fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        let (strings, versions) = (self.table(DT_STRTAB)?, self.table(DT_VERSYM));
        let symbols = ptr::with_exposed_provenance::<libc::Elf64_Sym>(self.table(DT_SYMTAB)?);
        let header = ptr::with_exposed_provenance::<u32>(self.table(DT_GNU_HASH)?);
        // SAFETY: these are the tables that the loader itself searches, read in the same way.
        unsafe {
            let [bucket_count, first_hashed, filter_words] = *header.cast::<[u32; 3]>();
            let buckets = header.add(4 + 2 * filter_words as usize);
            let chains = buckets.add(bucket_count as usize);
            let first = *buckets.add(hash.checked_rem(bucket_count)? as usize);
            for index in (first as usize..).take_while(|_| first != 0) {
                let symbol = &*symbols.add(index);
                let version = versions.map_or(0, |at| *(at as *const u16).add(index));
                if symbol.st_shndx != 0
                    && version & OLD_VERSION == 0
                    && is_named(strings + symbol.st_name as usize, name)
                {
                    let address = self.base.wrapping_add(symbol.st_value as usize);
                    return Some((address, symbol.st_info & 0xf == STT_GNU_IFUNC));
                }
                if *chains.add(index - first_hashed as usize) & 1 == 1 {
                    break;
                }
            }
        }
        None
    }
}

/// # Safety
///
/// No object that the caller visits may be unloaded meanwhile.
unsafe fn objects_from(first: *mut Object) -> impl Iterator<Item = &'static Object> {
    // SAFETY: each link is null or leads to a loaded object.
    unsafe { iter::successors(first.as_ref(), |object| object.next.load(Relaxed).as_ref()) }
}

/// Relaxed, all three: they are set while this library is loaded, and a null `GLIBC` is handled.
static GLIBC: AtomicPtr<Object> = AtomicPtr::new(ptr::null_mut());
static THIS_LIBRARY: AtomicPtr<Object> = AtomicPtr::new(ptr::null_mut());
static IS_AHEAD: AtomicBool = AtomicBool::new(false);

/// Finds glibc and this library, unless that is done. It fails in a namespace of `dlmopen`, which
/// has another glibc. If the program has its own copy of `_r_debug`, it fails until the program has
/// been relocated, so our constructor tries again.
///
/// # Safety
///
/// The loader must be loading this library, so that no object ahead of it can be unloaded.
unsafe fn find_objects() {
    let (mut glibc, mut ours) = (GLIBC.load(Relaxed), THIS_LIBRARY.load(Relaxed));
    // SAFETY: the caller's promise is passed on, and the walk ends once both are found.
    let mut objects = unsafe { objects_from(_r_debug.first.load(Relaxed)) };
    while glibc.is_null() || ours.is_null() {
        let Some(object) = objects.next() else { return };
        if ptr::eq(object.dynamic, &raw const _DYNAMIC) {
            ours = ptr::from_ref(object).cast_mut();
            IS_AHEAD.store(glibc.is_null(), Relaxed);
        } else if !object.dynamic.is_null() && object.is_glibc() {
            glibc = ptr::from_ref(object).cast_mut();
        }
    }
    THIS_LIBRARY.store(ours, Relaxed);
    GLIBC.store(glibc, Relaxed);
}

/// For our constructor.
///
/// # Safety
///
/// As for [`find_objects`].
pub(crate) unsafe fn survey() {
    // SAFETY: the caller's promise is passed on.
    unsafe { find_objects() };
    old::note_start();
}

fn find(name: &CStr) -> Option<(usize, bool)> {
    // SAFETY: glibc is never unloaded.
    unsafe { GLIBC.load(Relaxed).as_ref() }?.find(name)
}

/// Where our calls to `name` are to go. `hardware` is what the loader tells a resolver of the CPU.
///
/// # Safety
///
/// As for [`find_objects`].
#[inline(never)]
unsafe fn resolve(name: &CStr, hardware: [usize; 2], otherwise: usize) -> usize {
    // SAFETY: the caller's promise is passed on. glibc has been relocated, since we depend on it,
    // and the address of an indirect function is that of its resolver.
    unsafe {
        find_objects();
        match find(name) {
            Some((resolver, true)) => {
                let resolver: extern "C" fn(usize, usize) -> usize = mem::transmute(resolver);
                resolver(hardware[0], hardware[1])
            }
            Some((address, false)) if find(SINGLE_THREADED).is_none() => {
                old::guarded(name, address)
            }
            Some((address, false)) => address,
            None => otherwise,
        }
    }
}

/// `scripts/build-preload` has the linker send our calls of each name to `__wrap_NAME`. That is an
/// indirect function, which the loader resolves once, so a call costs what it would anyway.
macro_rules! bind_to_glibc {
    ($($name:ident)*) => {$(
        mod $name {
            unsafe extern "C" {
                #[link_name = concat!("__real_", stringify!($name))]
                fn by_ordinary_lookup();
            }

            unsafe extern "C" fn resolver(first: usize, second: usize) -> usize {
                const NAME: &[u8] = concat!(stringify!($name), "\0").as_bytes();
                // SAFETY: the name has one zero, and only the loader calls this, as it relocates.
                unsafe {
                    let name = std::ffi::CStr::from_bytes_with_nul_unchecked(NAME);
                    super::resolve(name, [first, second], by_ordinary_lookup as *const () as usize)
                }
            }

            std::arch::global_asm!(
                concat!(".globl __wrap_", stringify!($name)),
                concat!(".hidden __wrap_", stringify!($name)),
                concat!(".type __wrap_", stringify!($name), ", %gnu_indirect_function"),
                concat!(".set __wrap_", stringify!($name), ", {}"),
                sym resolver,
            );
        }
    )*};
}

#[allow(non_snake_case)]
mod bound {
    use super::resolve;

    // All that the heap calls while it allocates, frees, starts or forks. `syscall` is for the
    // standard library's `OnceLock`, and for processors whose calls `sys` does not make itself.
    bind_to_glibc! {
        memcpy memmove memset memcmp bcmp strlen __errno_location getauxval clock_gettime
        sched_getcpu pthread_self pthread_getcpuclockid pthread_key_create pthread_key_delete
        pthread_setspecific getpid syscall _IO_list_lock _IO_list_unlock _IO_list_resetlock
    }
}

/// Whether this library's symbols hide glibc's, as they do unless it came by `dlopen`.
pub(super) fn is_hidden_by_us() -> bool {
    IS_AHEAD.load(Relaxed)
}

/// Whether the process is known never to have started a thread.
pub(super) fn is_single_threaded() -> bool {
    // SAFETY: the symbol is a byte that any thread may read. Without it, glibc is old if it was found.
    unsafe {
        match find(SINGLE_THREADED) {
            Some((flag, _)) => AtomicU8::from_ptr(flag as *mut u8).load(Relaxed) != 0,
            None => !GLIBC.load(Relaxed).is_null() && old::is_single_threaded(),
        }
    }
}

/// The thread that holds the list of streams for a fork, or 0. Relaxed: it only looks for itself.
static STREAMS_HOLDER: AtomicUsize = AtomicUsize::new(0);

/// Locks glibc's list of streams. The lock is recursive, so `fork` can take it again.
pub(super) fn hold_streams() {
    // SAFETY: any thread may take the lock.
    unsafe { _IO_list_lock() };
    STREAMS_HOLDER.store(thread_handle(), Relaxed);
}

/// Undoes [`hold_streams`] after the fork, if this thread has called it.
pub(super) fn release_streams(is_child: bool) {
    if STREAMS_HOLDER.compare_exchange(thread_handle(), 0, Relaxed, Relaxed).is_ok() {
        // SAFETY: this thread holds the lock. In a child, `fork` may have reset it already.
        unsafe { if is_child { _IO_list_resetlock() } else { _IO_list_unlock() } }
    }
}

pub(crate) type ForkHandler = Option<unsafe extern "C" fn()>;
pub(crate) type RegisterAtFork =
    unsafe extern "C" fn(ForkHandler, ForkHandler, ForkHandler, *mut c_void) -> c_int;

const REGISTER_AT_FORK: &CStr = c"__register_atfork";

/// glibc's own function behind `pthread_atfork`.
pub(super) fn register_at_fork() -> RegisterAtFork {
    // SAFETY: the name is a C string, and every glibc has a function of this type by it.
    unsafe {
        let by_dlsym = || libc::dlsym(libc::RTLD_NEXT, REGISTER_AT_FORK.as_ptr()) as usize;
        mem::transmute::<usize, RegisterAtFork>(
            find(REGISTER_AT_FORK).map_or_else(by_dlsym, |it| it.0),
        )
    }
}

/// The function behind `pthread_atfork` that the program would call if we had none: that of a
/// library that was preloaded after us, or glibc's.
pub(crate) fn next_register_at_fork() -> RegisterAtFork {
    // SAFETY: the search ends at glibc at the latest, and objects ahead of it are never unloaded.
    // Whoever defines this name gives it glibc's type.
    unsafe {
        let start = if is_hidden_by_us() { THIS_LIBRARY.load(Relaxed) } else { ptr::null_mut() };
        match objects_from(start).skip(1).find_map(|object| object.find(REGISTER_AT_FORK)) {
            Some((address, false)) => mem::transmute::<usize, RegisterAtFork>(address),
            _ => register_at_fork(),
        }
    }
}

/// glibc's own `malloc`, which serves plugins that are loaded with `RTLD_DEEPBIND`, and the whole
/// program if this library came by `dlopen`.
pub(crate) struct Heap {
    pub(crate) free: unsafe extern "C" fn(*mut c_void),
    pub(crate) realloc: unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void,
    pub(crate) usable_size: unsafe extern "C" fn(*mut c_void) -> usize,
}

/// `None` if it has never held memory, so that no block can be its.
#[cold]
#[allow(clippy::missing_transmute_annotations)]
pub(crate) fn heap_in_use() -> Option<Heap> {
    /// Relaxed: it only saves asking again.
    static HAS_BEEN_USED: AtomicBool = AtomicBool::new(false);
    let function = |name| find(name).map(|(address, _)| address);
    // SAFETY: each function has the type that `malloc.h` gives it.
    unsafe {
        if !HAS_BEEN_USED.load(Relaxed) {
            let mallinfo: extern "C" fn() -> libc::mallinfo =
                mem::transmute(function(c"mallinfo")?);
            let figures = mallinfo();
            (figures.arena != 0 || figures.hblks != 0).then_some(())?;
            HAS_BEEN_USED.store(true, Relaxed);
        }
        Some(Heap {
            free: mem::transmute(function(c"free")?),
            realloc: mem::transmute(function(c"realloc")?),
            usable_size: mem::transmute(function(c"malloc_usable_size")?),
        })
    }
}
