//! The log as programs see it.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::event::{self, Kind, MOST_DIMENSIONS, Source, TAIL_WORDS, Tail};
use super::file::LogFile;
use super::{Step, session};
use crate::os::Errno;
use crate::pool;
use crate::types::{Error, ErrorKind};

/// A record of every allocation of every pool in this process, for `numapool report`.
///
/// Setting `NUMAPOOL_LOG` to a path starts one without any code. The log is complete once this
/// value is dropped or the process calls `exit`.
///
/// ```
/// use numapool::{Buffer, MemoryLog, ProcessState, Step, Tensor};
///
/// # let directory = tempfile::tempdir()?;
/// # let path = directory.path().join("memory.jsonl");
/// let log = MemoryLog::start(&path)?;
/// let pool = ProcessState::global()?.local_pool()?;
///
/// let step = Step::begin("batch 17");
/// let _guard = step.enter("matmul");
/// let product = Buffer::<f32>::zeroed(pool, 64 * 64)?;
/// let tensor = Tensor::allocated(step, "matmul", "f32", &[64, 64], &product);
/// tensor.output_of(step, "matmul", 0);
///
/// assert_eq!(log.finish()?, 0, "no event was dropped");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "the log ends when this is dropped"]
pub struct MemoryLog {
    serial: u64,
}

impl MemoryLog {
    /// Starts the log and its writer thread. The file is replaced, and only its owner may read it.
    ///
    /// Fails with [`ErrorKind::TooLate`] while this process has another log.
    pub fn start(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let started = session::start(|| LogFile::replace(path.as_os_str().as_bytes()));
        started.map(|serial| Self { serial }).map_err(|errno| {
            let (kind, reason) = match errno {
                Errno::EALREADY => (ErrorKind::TooLate, "one is running already; finish it first"),
                Errno::EBUSY => (ErrorKind::System, "another process logs there; use another path"),
                errno => (ErrorKind::System, errno.desc()),
            };
            let path = Error::quote(&path.to_string_lossy());
            Error::new(kind, format!("cannot start a memory log at {path}: {reason}"))
        })
    }

    /// Whether events are being recorded, for callers to whom building a name is costly.
    pub fn is_on() -> bool {
        session::is_on()
    }

    /// Records that a block is no longer needed but will be freed later, once a device has
    /// finished with it, say. `numapool report` lists those whose real free never came.
    pub fn defer_free<T: ?Sized>(block: *const T) {
        if session::is_on() {
            let address = block.addr();
            event::record_in_step(Kind::DeferFree, source_of(address), address as u64, 0);
        }
    }

    /// Writes out what is buffered, ends the log, and returns how many events were dropped because
    /// the file was too slow. Fails if a write failed, on a full disk for one.
    pub fn finish(self) -> Result<u64, Error> {
        match session::finish(Some(self.serial)) {
            (dropped, None) => Ok(dropped),
            (dropped, Some(errno)) => Err(Error::new(
                ErrorKind::System,
                format!("the memory log lacks {dropped} events or more: {}", errno.desc()),
            )),
        }
    }
}

impl Drop for MemoryLog {
    fn drop(&mut self) {
        session::finish(Some(self.serial));
    }
}

fn source_of(address: usize) -> Source {
    pool::owner(address)?.counters().identity()
}

/// Tells the [memory log](MemoryLog) that some memory holds a tensor. Dropping it records the
/// tensor's deallocation; the memory itself is not touched.
#[derive(Debug)]
#[must_use = "dropping this records the tensor's deallocation"]
pub struct Tensor {
    id: u64,
    source: Source,
}

impl Tensor {
    /// Records that `kernel` has allocated a tensor in `data`. Of the shape, 32 dimensions are kept.
    pub fn allocated<T>(
        step: Step,
        kernel: &str,
        element_type: &str,
        shape: &[usize],
        data: &[T],
    ) -> Self {
        // Relaxed: the ids need only differ.
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let (id, address, bytes) =
            (NEXT.fetch_add(1, Relaxed), data.as_ptr().addr(), size_of_val(data));
        let source = source_of(address);
        if session::is_on() {
            let shape = &shape[..shape.len().min(MOST_DIMENSIONS)];
            let tail = Tail::<TAIL_WORDS>::EMPTY.and([id]).and_name(kernel).and_name(element_type);
            let tail = tail.and(shape.iter().map(|&length| length as u64));
            let numbers = [address as u64, bytes as u64, step.id() as u64];
            event::record(Kind::TensorAllocate, source, numbers, tail.words());
        }
        Self { id, source }
    }

    /// The allocation id, which is unique in this process.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Records that the tensor is output number `index` of `kernel`.
    pub fn output_of(&self, step: Step, kernel: &str, index: usize) {
        if session::is_on() {
            let kernel = Tail::<TAIL_WORDS>::EMPTY.and_name(kernel);
            let numbers = [self.id, index as u64, step.id() as u64];
            event::record(Kind::TensorOutput, self.source, numbers, kernel.words());
        }
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        if session::is_on() {
            event::record(Kind::TensorFree, self.source, [self.id, 0, 0], &[]);
        }
    }
}
