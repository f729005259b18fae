//! Reads this process's own memory where it may not be mapped, for the unwinder. The kernel is
//! asked first, so a bad address gives `None` and no signal.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::ptr;

use bytemuck::Pod;

use super::sys::{self, syscall};
use super::{Errno, c_runtime, process};

/// No page is smaller.
const PAGE: usize = 4096;

/// Whether the aligned word at `address` is `value`; `None` if it cannot be read.
pub(crate) fn holds(address: usize, value: u32) -> Option<bool> {
    // The cheapest call that reads a word, and one that sandboxes allow.
    let operation = libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel checks the address, and is asked to wake and to move no thread.
    match unsafe { syscall!(libc::SYS_futex, address, operation, 0, 0, address, value) } {
        Ok(_) => Some(true),
        Err(Errno::EAGAIN) => Some(false),
        Err(_) => None,
    }
}

/// # Safety
///
/// The bytes must be mapped and readable.
unsafe fn copy_directly(address: usize, buffer: &mut [u8]) {
    for (index, byte) in buffer.iter_mut().enumerate() {
        // SAFETY: the caller's promise.
        *byte = unsafe { ptr::with_exposed_provenance::<u8>(address + index).read_volatile() };
    }
}

/// The bytes must be in one page.
fn copy_within_page(address: usize, buffer: &mut [u8]) -> Option<()> {
    let iov_len = buffer.len();
    let to = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len };
    let from = libc::iovec { iov_base: ptr::without_provenance_mut(address), iov_len };
    // By thread, because the process's own id leads to no memory once its first thread has ended.
    // SAFETY: the kernel writes only the buffer, and checks the source.
    let copied = sys::gettid().and_then(|thread| unsafe {
        syscall!(libc::SYS_process_vm_readv, thread, &raw const to, 1, &raw const from, 1, 0)
    });
    match copied {
        Ok(_) => Some(()),
        Err(Errno::EFAULT) => None,
        // A sandbox denies the call.
        // SAFETY: the page has just been read. It could go only if another thread unmapped it at
        // this very moment, which `docs/sampling.md` lists.
        Err(_) => holds(address & !3, 0).map(|_| unsafe { copy_directly(address, buffer) }),
    }
}

const PIECE: usize = 512;

/// A view of memory that keeps the last piece it copied, so that neighbouring reads cost nothing.
#[derive(Debug)]
pub(crate) struct Window {
    permanent: Range<usize>,
    /// Where `piece` came from.
    start: Cell<Option<usize>>,
    piece: RefCell<[u8; PIECE]>,
}

impl Window {
    pub(crate) fn new() -> Self {
        Self { permanent: 0..0, start: Cell::new(None), piece: RefCell::new([0; _]) }
    }

    /// Reads `range` from now on without asking the kernel.
    ///
    /// # Safety
    ///
    /// The range must stay mapped and readable.
    pub(crate) unsafe fn trust(&mut self, range: Range<usize>) {
        self.permanent = range;
    }

    #[inline]
    pub(crate) fn copy(&self, address: usize, buffer: &mut [u8]) -> Option<()> {
        let end = address.checked_add(buffer.len())?;
        if self.permanent.start <= address && end <= self.permanent.end {
            // SAFETY: `trust` was promised so.
            unsafe { copy_directly(address, buffer) };
            return Some(());
        }
        self.copy_pieces(address, buffer)
    }

    #[inline(never)]
    fn copy_pieces(&self, mut address: usize, mut buffer: &mut [u8]) -> Option<()> {
        let mut piece = self.piece.try_borrow_mut().ok()?;
        while !buffer.is_empty() {
            let (start, skipped) = (address / PIECE * PIECE, address % PIECE);
            if self.start.take() != Some(start) {
                copy_within_page(start, &mut *piece)?;
            }
            self.start.set(Some(start));
            let (part, rest) = buffer.split_at_mut(buffer.len().min(PIECE - skipped));
            part.copy_from_slice(&piece[skipped..][..part.len()]);
            (address, buffer) = (address + part.len(), rest);
        }
        Some(())
    }

    pub(crate) fn read<T: Pod>(&self, address: usize) -> Option<T> {
        let mut value = T::zeroed();
        self.copy(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }
}

/// What it takes to find a function's caller.
#[derive(Clone, Copy)]
pub(crate) struct Registers {
    pub(crate) instruction: usize,
    pub(crate) stack: usize,
    /// In code without frame pointers this holds anything, and no rule asks for it.
    pub(crate) frame: usize,
}

impl Registers {
    /// Those of the function that this is written in. All zero on other architectures.
    #[inline(always)]
    pub(crate) fn here() -> Self {
        let (instruction, stack, frame);
        // SAFETY: only registers are read.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::asm!(
                "2: lea rax, [rip + 2b]", "mov rcx, rsp", "mov rdx, rbp",
                out("rax") instruction, out("rcx") stack, out("rdx") frame,
                options(preserves_flags),
            );
        }
        // SAFETY: as above. Naming x30 makes the function save its return address first.
        #[cfg(target_arch = "aarch64")]
        unsafe {
            std::arch::asm!(
                "adr x0, .", "mov x1, sp", "mov x2, x29",
                out("x0") instruction, out("x1") stack, out("x2") frame, out("x30") _,
                options(preserves_flags),
            );
        }
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        {
            (instruction, stack, frame) = (0, 0, 0);
        }
        Self { instruction, stack, frame }
    }
}

/// A saved return address without the signature that aarch64 may have put in its upper bits.
#[inline(always)]
pub(crate) fn unsigned(address: usize) -> usize {
    #[cfg(target_arch = "aarch64")]
    let address = {
        let mut address = address;
        // SAFETY: this is `xpaclri`, which changes only x30, and does nothing on older CPUs.
        unsafe { std::arch::asm!("hint #7", inout("x30") address, options(nomem, nostack)) };
        address
    };
    address
}

/// What a thread has learnt of the stack that it was started on. All zeros is nothing yet.
#[repr(C)]
pub(crate) struct OwnStack {
    /// The pages from `bottom` to `top` are readable with no gap, and so are all above its guard.
    bottom: Cell<usize>,
    top: Cell<usize>,
    is_whole: Cell<bool>,
}

impl OwnStack {
    /// Nothing is mapped this near below the first thread's stack, which a try would make grow.
    const MOST_UNTRIED: usize = 64 << 20;

    /// The part that is known, after trying the pages down to `address`.
    #[inline(never)]
    fn down_to(&self, address: usize) -> Range<usize> {
        if self.top.get() == 0 {
            // The kernel puts these bytes above the first thread's stack, and libc its record above any other's.
            let is_first = c_runtime::thread_id() == process::id();
            self.top.set(if is_first {
                c_runtime::auxiliary_value(libc::AT_RANDOM)
            } else {
                c_runtime::thread_handle()
            });
            self.bottom.set(self.top.get() / PAGE * PAGE);
        }
        while !self.is_whole.get()
            && (1..Self::MOST_UNTRIED).contains(&self.bottom.get().saturating_sub(address))
        {
            match holds(self.bottom.get() - PAGE, 0) {
                Some(_) => self.bottom.set(self.bottom.get() - PAGE),
                None => self.is_whole.set(true),
            }
        }
        self.bottom.get()..self.top.get()
    }
}

/// Reads the words that this thread's callers saved. Nothing says where a coroutine's stack ends, and
/// what lies beyond may be unmapped at any moment, so the kernel copies all but the thread's own stack.
pub(crate) struct StackReader {
    own: Range<usize>,
    readable_page: usize,
}

impl StackReader {
    /// The page that the caller's variables are on needs no trying.
    #[inline(always)]
    pub(crate) fn new(own: &OwnStack) -> Self {
        let variable = 0u8;
        let here = (&raw const variable).addr();
        Self { own: own.down_to(here), readable_page: here / PAGE }
    }

    #[inline(always)]
    pub(crate) fn word(&mut self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(size_of::<usize>()) {
            return None;
        }
        if address / PAGE != self.readable_page {
            if !self.own.contains(&address) {
                return foreign_word(address);
            }
            // Below a stack without a guard, a neighbour may have been taken for part of it.
            holds(address, 0)?;
            self.readable_page = address / PAGE;
        }
        // SAFETY: the word is aligned, and on a stack that cannot go while this thread lives or runs on it.
        Some(unsafe { ptr::with_exposed_provenance::<usize>(address).read_volatile() })
    }
}

#[inline(never)]
fn foreign_word(address: usize) -> Option<usize> {
    let mut word = [0; size_of::<usize>()];
    copy_within_page(address, &mut word).map(|()| usize::from_ne_bytes(word))
}
