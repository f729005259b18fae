//! Allocators that are told a node: the registry's full stack, or libnuma or memkind if the first
//! argument says so.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::error::Error;
use std::ffi::{CStr, c_int, c_void};
use std::process::ExitCode;
use std::ptr::{self, NonNull};

use numapool::{Allocator, NodePool, ProcessState};
use numapool_benches::{heap::Heap, worker};

#[derive(Clone, Copy)]
struct Registry(NodePool);

// SAFETY: `Allocator` promises as much.
unsafe impl Heap for Registry {
    #[inline(always)]
    unsafe fn allocate(self, layout: Layout, zeroed: bool) -> *mut u8 {
        let block = if zeroed { self.0.allocate_zeroed(layout) } else { self.0.allocate(layout) };
        block.map_or(ptr::null_mut(), |block| block.as_ptr().cast())
    }

    #[inline(always)]
    unsafe fn free(self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the block is live with this layout.
        unsafe { self.0.deallocate(block, layout) };
    }

    unsafe fn reallocate(self, block: NonNull<u8>, old: Layout, new: Layout) -> *mut u8 {
        // SAFETY: the block is live with the old layout.
        let block = unsafe { self.0.reallocate(block, old, new) };
        block.map_or(ptr::null_mut(), |block| block.as_ptr().cast())
    }

    fn trim(self) {
        self.0.trim();
    }
}

/// The node-bound calls of a C library, loaded at run time so that the build does not need it.
#[derive(Clone, Copy)]
enum Peer {
    Libnuma {
        allocate: unsafe extern "C" fn(usize, c_int) -> *mut u8,
        free: unsafe extern "C" fn(*mut u8, usize),
        node: c_int,
    },
    Memkind {
        allocate: unsafe extern "C" fn(usize, usize) -> *mut u8,
        free: unsafe extern "C" fn(usize, *mut u8),
        kind: usize,
    },
}

/// # Safety
///
/// `T` must be the pointer type of the library's symbol.
unsafe fn symbol<T>(library: &CStr, name: &CStr) -> Result<T, String> {
    // SAFETY: both are C strings, and the caller names the type.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_NOW);
        let address = if handle.is_null() { handle } else { libc::dlsym(handle, name.as_ptr()) };
        if address.is_null() {
            return Err(format!("{library:?} is missing, or has no {name:?}; run scripts/bench"));
        }
        Ok(std::mem::transmute_copy::<*mut c_void, T>(&address))
    }
}

impl Peer {
    fn libnuma(node: c_int) -> Result<Self, String> {
        let library = c"libnuma.so.1";
        // SAFETY: the types are those in numa.h.
        unsafe {
            let (allocate, free) =
                (symbol(library, c"numa_alloc_onnode")?, symbol(library, c"numa_free")?);
            Ok(Self::Libnuma { allocate, free, node })
        }
    }

    /// Its kind that binds to the local node.
    fn memkind() -> Result<Self, String> {
        let library = c"libmemkind.so.0";
        // SAFETY: the types are those in memkind.h, where a kind is a variable holding a pointer.
        unsafe {
            let (allocate, free) =
                (symbol(library, c"memkind_malloc")?, symbol(library, c"memkind_free")?);
            let kind = *symbol::<*const usize>(library, c"MEMKIND_HIGHEST_CAPACITY_LOCAL")?;
            Ok(Self::Memkind { allocate, free, kind })
        }
    }
}

// SAFETY: both libraries return distinct blocks aligned to 16 bytes or more, or null.
unsafe impl Heap for Peer {
    unsafe fn allocate(self, layout: Layout, zeroed: bool) -> *mut u8 {
        match self {
            _ if zeroed => ptr::null_mut(),
            // SAFETY: any size and node may be asked for.
            Self::Libnuma { allocate, node, .. } => unsafe { allocate(layout.size(), node) },
            // SAFETY: the kind is the library's own.
            Self::Memkind { allocate, kind, .. } => unsafe { allocate(kind, layout.size()) },
        }
    }

    unsafe fn free(self, block: NonNull<u8>, layout: Layout) {
        match self {
            // SAFETY: the block is live with this size.
            Self::Libnuma { free, .. } => unsafe { free(block.as_ptr(), layout.size()) },
            // SAFETY: the block is live in this kind.
            Self::Memkind { free, kind, .. } => unsafe { free(kind, block.as_ptr()) },
        }
    }

    /// The peers are compared on allocate and free only.
    unsafe fn reallocate(self, _: NonNull<u8>, _: Layout, _: Layout) -> *mut u8 {
        ptr::null_mut()
    }

    fn trim(self) {}
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let arguments = worker::arguments();
    let pool = ProcessState::global()?.local_pool()?;
    Ok(match arguments.first().map(String::as_str) {
        Some("libnuma") => {
            worker::main(Peer::libnuma(pool.node().get().try_into()?)?, &arguments[1..])
        }
        Some("memkind") => worker::main(Peer::memkind()?, &arguments[1..]),
        _ => worker::main(Registry(pool), &arguments),
    })
}
