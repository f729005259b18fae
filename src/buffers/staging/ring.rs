//! Fixed reads and writes that own their buffers while they are in flight.

use std::collections::{HashMap, VecDeque};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;
use std::{fmt, io, thread};

use io_uring::{EnterFlags, IoUring, opcode, squeue, types};

use super::{Completion, FixedBuffers, Slot, StagedBuffer};
use crate::types::{Error, ErrorKind};

/// The kernel's bound on a submission queue.
const MOST_DEPTH: u32 = 1 << 15;
/// The id of cancellations, which no request reaches.
const NO_REQUEST: u64 = u64::MAX;
/// An entry that the kernel does not take ends the ring's use, so a shortage gets time to pass.
const NAP: Duration = Duration::from_millis(5);
const MOST_NAPS: usize = 100;

#[derive(Clone, Copy)]
enum Direction {
    Read,
    Write,
}

/// An io_uring for reads and writes on staged buffers, without `unsafe`. `T` is the buffers' token.
///
/// A request takes its buffer, and exactly one [`Completion`] gives it back, even if the request
/// could not be submitted. Dropping the ring cancels what is in flight and waits for the kernel to
/// let go. Forgetting it leaks those buffers. The kernel may cancel a request whose thread ends.
///
/// ```no_run
/// use numapool::ProcessState;
/// use numapool::staging::{Ring, StagingPool};
///
/// let (state, mut ring) = (ProcessState::new()?, Ring::new(32)?);
/// let pool = StagingPool::near(&state, "nvme0n1").build(ring.fixed_buffers())?;
///
/// ring.read(std::fs::File::open("weights.bin")?, 0, pool.try_acquire(1 << 20)?);
/// while let Some(completion) = ring.wait()? {
///     println!("read {} bytes", completion.into_transferred()?.len());
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Ring<T = Slot> {
    ring: IoUring,
    buffers: FixedBuffers,
    depth: usize,
    /// The kernel may be using these, so nothing else looks at them.
    in_flight: HashMap<u64, StagedBuffer<T>>,
    finished: VecDeque<Completion<T>>,
    next_id: u64,
}

impl<T> Ring<T> {
    /// A ring that can have `depth` requests in flight, with the largest table of fixed buffers.
    pub fn new(depth: u32) -> Result<Self, Error> {
        if !(1..=MOST_DEPTH).contains(&depth) {
            let expected = format_args!("a ring's depth; give 1 to {MOST_DEPTH}");
            return Err(Error::invalid(&depth.to_string(), expected));
        }
        let ring = IoUring::new(depth).map_err(setup_error)?;
        let buffers = FixedBuffers::new(&ring, FixedBuffers::MOST_SLOTS)?;
        let (in_flight, finished) = (HashMap::new(), VecDeque::new());
        Ok(Self { ring, buffers, depth: depth as usize, in_flight, finished, next_id: 0 })
    }

    /// The visitor that a pool needs for its buffers to be used with this ring.
    pub fn fixed_buffers(&self) -> FixedBuffers {
        self.buffers.clone()
    }

    /// Starts to read the buffer's length from `offset`, which is 0 for a pipe or socket. Returns
    /// the request's id; they count up from 0. The file may be closed at once.
    pub fn read(&mut self, file: impl AsFd, offset: u64, buffer: StagedBuffer<T>) -> u64 {
        self.start(Direction::Read, file.as_fd(), offset, buffer)
    }

    /// Starts to write the buffer at `offset`, and is otherwise as [`read`](Self::read).
    pub fn write(&mut self, file: impl AsFd, offset: u64, buffer: StagedBuffer<T>) -> u64 {
        self.start(Direction::Write, file.as_fd(), offset, buffer)
    }

    /// The requests whose completions have not been taken.
    pub fn pending(&self) -> usize {
        self.in_flight.len() + self.finished.len()
    }

    /// Sleeps until any request is complete; `None` if none is pending.
    pub fn wait(&mut self) -> io::Result<Option<Completion<T>>> {
        self.next_completion(1)
    }

    /// A request that is complete already, if there is one.
    pub fn try_wait(&mut self) -> io::Result<Option<Completion<T>>> {
        self.next_completion(0)
    }

    fn next_completion(&mut self, wanted: u32) -> io::Result<Option<Completion<T>>> {
        while self.finished.is_empty() && !self.in_flight.is_empty() {
            self.buffers.check_process()?;
            if !self.collect() {
                self.enter(0, wanted)?;
                if !self.collect() && wanted == 0 {
                    break;
                }
            }
        }
        Ok(self.finished.pop_front())
    }

    fn start(
        &mut self,
        direction: Direction,
        file: BorrowedFd<'_>,
        offset: u64,
        mut buffer: StagedBuffer<T>,
    ) -> u64 {
        let id = self.next_id;
        self.next_id += 1;
        self.in_flight.reserve(1);
        let submitted = self.admit(&buffer, offset).and_then(|Slot(slot)| {
            // A registered buffer is at most 1 GiB long.
            let (file, len) = (types::Fd(file.as_raw_fd()), buffer.len() as u32);
            let start = buffer.as_mut_ptr();
            let entry = match direction {
                Direction::Read => {
                    opcode::ReadFixed::new(file, start, len, slot).offset(offset).build()
                }
                Direction::Write => {
                    opcode::WriteFixed::new(file, start, len, slot).offset(offset).build()
                }
            };
            // SAFETY: the buffer goes into `in_flight`, which it leaves only on its completion.
            unsafe { self.submit(&entry.user_data(id)) }
        });
        match submitted {
            Ok(()) => _ = self.in_flight.insert(id, buffer),
            Err(error) => self.finished.push_back(Completion { id, result: Err(error), buffer }),
        }
        id
    }

    fn admit(&mut self, buffer: &StagedBuffer<T>, offset: u64) -> io::Result<Slot> {
        self.buffers.check_process()?;
        if self.in_flight.len() == self.depth && !self.collect() {
            let message = "the ring is full; wait for a completion first, or make it deeper";
            return Err(io::Error::new(io::ErrorKind::WouldBlock, message));
        }
        let invalid = |message| io::Error::new(io::ErrorKind::InvalidInput, message);
        // The kernel would take the largest for the file's own position.
        i64::try_from(offset).map_err(|_| invalid("no file has an offset of 2^63 or more"))?;
        self.buffers.slot_of(&buffer.registration).ok_or_else(|| {
            invalid("the buffer is not registered with this ring; give its pool `fixed_buffers()`")
        })
    }

    /// After an error the kernel never sees the entry, because nothing is submitted again.
    ///
    /// # Safety
    ///
    /// On success, what the entry points to must stay untouched until its completion.
    unsafe fn submit(&mut self, entry: &squeue::Entry) -> io::Result<()> {
        let stuck = || io::Error::other("the kernel stopped taking requests; make another ring");
        if !self.ring.submission().is_empty() {
            return Err(stuck());
        }
        // SAFETY: the caller's promise is passed on.
        unsafe { self.ring.submission().push(entry) }.map_err(|_| stuck())?;
        let outcome = self.enter(1, 0);
        if self.ring.submission().is_empty() { Ok(()) } else { outcome.and(Err(stuck())) }
    }

    fn enter(&self, to_submit: u32, to_complete: u32) -> io::Result<()> {
        let (submitter, flags) = (self.ring.submitter(), EnterFlags::GETEVENTS.bits());
        // SAFETY: there is no argument, and `submit` answers for any entry in the queue.
        persist(|| unsafe {
            submitter.enter::<libc::sigset_t>(to_submit, to_complete, flags, None)
        })
    }

    /// Takes in what the kernel has completed, and returns whether there was any request.
    fn collect(&mut self) -> bool {
        let before = self.finished.len();
        for entry in self.ring.completion() {
            let (id, result) = (entry.user_data(), entry.result());
            if let Some(buffer) = self.in_flight.remove(&id) {
                let result = usize::try_from(result).or(Err(io::Error::from_raw_os_error(-result)));
                self.finished.push_back(Completion { id, result, buffer });
            }
        }
        self.finished.len() > before
    }

    fn cancel_all(&mut self) -> io::Result<()> {
        let cancel = opcode::AsyncCancel2::new(types::CancelBuilder::any()).build();
        // SAFETY: a cancellation points to no memory.
        unsafe { self.submit(&cancel.user_data(NO_REQUEST)) }?;
        while self.wait()?.is_some() {}
        Ok(())
    }
}

/// For an event loop: after starting requests, call [`try_wait`](Ring::try_wait) until it gives
/// `None`. The descriptor then becomes readable with the next completion.
impl<T> AsFd for Ring<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

impl<T> AsRawFd for Ring<T> {
    fn as_raw_fd(&self) -> RawFd {
        self.ring.as_raw_fd()
    }
}

impl<T> Drop for Ring<T> {
    fn drop(&mut self) {
        // A forked child's copies of the buffers are not the pages that the kernel uses.
        let is_busy = !self.in_flight.is_empty() && self.buffers.check_process().is_ok();
        if is_busy {
            let _ = crate::types::call_user(|| self.cancel_all());
            // Empty, unless the kernel could not be asked and may still write to them.
            self.in_flight.drain().for_each(std::mem::forget);
        }
    }
}

/// Repeats a call that a signal interrupted, and for a while one that the kernel lacked memory for.
fn persist(mut call: impl FnMut() -> io::Result<usize>) -> io::Result<()> {
    let mut naps = 0;
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock && naps < MOST_NAPS => {
                naps += 1;
                thread::sleep(NAP);
            }
            outcome => return outcome.map(drop),
        }
    }
}

fn setup_error(error: io::Error) -> Error {
    let (kind, remedy) = match error.raw_os_error() {
        Some(libc::EPERM | libc::EACCES | libc::ENOSYS) => (
            ErrorKind::Unsupported,
            "; allow it in the seccomp profile (Docker's denies it) and in the sysctl \
             kernel.io_uring_disabled",
        ),
        Some(libc::ENOMEM) => {
            (ErrorKind::System, "; it counts against RLIMIT_MEMLOCK, so raise `ulimit -l`")
        }
        _ => (ErrorKind::System, ""),
    };
    Error::new(kind, format!("cannot set up an io_uring: {error}{remedy}"))
}

impl<T> fmt::Debug for Ring<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ring")
            .field("depth", &self.depth)
            .field("pending", &self.pending())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The error that is left, and how many calls were made.
    fn after_failures(errno: i32, failures: usize) -> (Option<i32>, usize) {
        let mut calls = 0;
        let outcome = persist(|| {
            calls += 1;
            if calls > failures { Ok(1) } else { Err(io::Error::from_raw_os_error(errno)) }
        });
        (outcome.err().and_then(|error| error.raw_os_error()), calls)
    }

    #[test]
    fn only_errors_that_is_shortage_are_retried() {
        assert_eq!(after_failures(libc::EAGAIN, 2), (None, 3));
        assert_eq!(after_failures(libc::EINTR, 1000), (None, 1001));
        assert_eq!(after_failures(libc::EAGAIN, usize::MAX), (Some(libc::EAGAIN), MOST_NAPS + 1));
        assert_eq!(after_failures(libc::EPERM, 2), (Some(libc::EPERM), 1));
    }
}
