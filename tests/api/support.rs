//! Pools to test on, an owner for raw blocks, and ways to keep threads in step.

use std::alloc::{Layout, System};
use std::collections::HashSet;
use std::fmt::Debug;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use numapool::{
    AllocError, Allocator, Error, ErrorKind, NodePool, PoolConfig, ProcessState, Region, WhenFull,
};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
/// Only a hang takes this long.
pub const HANG: Duration = Duration::from_secs(60);
pub const PATIENT: WhenFull = WhenFull::Wait(HANG);

pub fn page_size() -> usize {
    nix::unistd::sysconf(nix::unistd::SysconfVar::PAGE_SIZE).unwrap().unwrap() as usize
}

/// A page of the pool's or of the kernel's, whichever is larger.
pub fn least_limit() -> usize {
    page_size().max(8 * KIB)
}

/// Never waits, and never gives memory back unasked, so held bytes are repeatable.
pub fn steady() -> PoolConfig {
    PoolConfig::new().when_full(WhenFull::Fail).release_idle_after(Duration::MAX)
}

pub fn open(config: PoolConfig) -> (ProcessState, NodePool) {
    let state = ProcessState::with_config(config).unwrap();
    let pool = state.local_pool().unwrap();
    (state, pool)
}

pub fn some_node() -> numapool::NodeId {
    numapool::Topology::detect().unwrap().memory_nodes().iter().next().unwrap()
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < HANG, "the condition never came true");
        thread::sleep(Duration::from_millis(1));
    }
}

#[track_caller]
pub fn assert_error(outcome: Result<impl Debug, Error>, kind: ErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{words:?} is not in: {error}");
}

/// Uninitialised memory that is freed on drop.
#[derive(Debug)]
pub struct Block<A: Allocator = NodePool> {
    allocator: A,
    memory: NonNull<[u8]>,
    layout: Layout,
}

// SAFETY: it owns its memory, which `Allocator` makes valid on any thread.
unsafe impl<A: Allocator + Send> Send for Block<A> {}

impl<A: Allocator> Block<A> {
    pub fn new(allocator: A, size: usize) -> Result<Self, AllocError> {
        Self::aligned(allocator, size, 1)
    }

    pub fn aligned(allocator: A, size: usize, align: usize) -> Result<Self, AllocError> {
        let layout = Layout::from_size_align(size, align).unwrap();
        Ok(Self { memory: allocator.allocate(layout)?, allocator, layout })
    }

    pub fn resize(&mut self, size: usize) -> Result<(), AllocError> {
        let new = Layout::from_size_align(size, self.layout.align()).unwrap();
        // SAFETY: the block is live in this allocator with this layout.
        self.memory = unsafe { self.allocator.reallocate(self.memory.cast(), self.layout, new) }?;
        self.layout = new;
        Ok(())
    }

    pub fn granted(&self) -> usize {
        self.memory.len()
    }

    pub fn as_ptr(&self) -> *const u8 {
        self.memory.as_ptr().cast()
    }
}

impl Block {
    /// From now on the block is resized and freed through `handle`.
    pub fn hand_to(&mut self, handle: NodePool) {
        self.allocator = handle;
    }
}

impl<A: Allocator> Drop for Block<A> {
    fn drop(&mut self) {
        // SAFETY: the block is live with this layout, in this allocator or one that accepts it.
        unsafe { self.allocator.deallocate(self.memory.cast(), self.layout) };
    }
}

pub fn blocks(pool: NodePool, count: usize, size: usize) -> Vec<Block> {
    (0..count).map(|_| Block::new(pool, size).unwrap()).collect()
}

/// Allocates until the pool, which must have a limit, refuses.
pub fn fill(pool: NodePool, size: usize) -> Vec<Block> {
    std::iter::from_fn(|| Block::new(pool.when_full(WhenFull::Fail), size).ok()).collect()
}

/// A thread that sleeps between jobs, and so keeps whatever it has cached.
pub struct Sleeper {
    jobs: mpsc::Sender<Box<dyn FnOnce() + Send>>,
    thread: thread::JoinHandle<()>,
}

impl Sleeper {
    pub fn new() -> Self {
        let (jobs, inbox) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        Self { jobs, thread: thread::spawn(|| inbox.into_iter().for_each(|job| job())) }
    }

    pub fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let (report, outcome) = mpsc::channel();
        self.jobs.send(Box::new(move || report.send(job()).unwrap())).unwrap();
        outcome.recv_timeout(HANG).unwrap()
    }

    /// Returns once the thread's destructors have run.
    pub fn exit(self) {
        drop(self.jobs);
        self.thread.join().unwrap();
    }
}

#[derive(Default)]
struct Seen {
    out: HashSet<Region>,
    strays: Vec<Region>,
}

/// A visitor that keeps the regions it has seen come and not go.
pub struct RegionBook(Arc<Mutex<Seen>>);

impl RegionBook {
    pub fn attach(state: &ProcessState) -> Self {
        let seen = Arc::new(Mutex::new(Seen::default()));
        let (coming, going) = (Arc::clone(&seen), Arc::clone(&seen));
        // A panic in a visitor is caught, so faults are noted for later.
        let on_alloc = move |region| {
            let mut seen = coming.lock().unwrap();
            if !seen.out.insert(region) {
                seen.strays.push(region);
            }
            Ok(())
        };
        let on_free = move |region| {
            let mut seen = going.lock().unwrap();
            if !seen.out.remove(&region) {
                seen.strays.push(region);
            }
        };
        state.add_visitor(on_alloc, on_free).unwrap();
        Self(seen)
    }

    pub fn regions(&self) -> Vec<Region> {
        let seen = self.0.lock().unwrap();
        assert_eq!(seen.strays, [], "came twice, or went without coming");
        seen.out.iter().copied().collect()
    }

    pub fn bytes(&self) -> usize {
        self.regions().iter().map(Region::bytes).sum()
    }

    pub fn hooks_are_dropped(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

/// The system's allocator, in a value whose drop can be seen.
pub struct Witness {
    _alive: Arc<()>,
}

impl Witness {
    /// The function says whether the allocator has been dropped.
    pub fn new() -> (Self, impl Fn() -> bool) {
        let alive = Arc::new(());
        let watcher = Arc::downgrade(&alive);
        (Self { _alive: alive }, move || watcher.strong_count() == 0)
    }
}

// SAFETY: every call goes to `System`.
unsafe impl Allocator for Witness {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        System.allocate(layout)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) -> usize {
        // SAFETY: the block is live in `System`.
        unsafe { System.deallocate(block, layout) }
    }

    unsafe fn granted_size(&self, _: NonNull<u8>, layout: Layout) -> usize {
        layout.size()
    }
}
