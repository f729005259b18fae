//! Visitors together, and visitors that refuse.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;

/// Answers every region with this.
struct Answer(fn(Region) -> io::Result<()>);

impl Visitor for Answer {
    type Token = ();

    fn register(&self, region: Region) -> io::Result<()> {
        self.0(region)
    }

    fn unregister(&self, _: Region, (): ()) {
        panic!("must not keep other visitors from their turn");
    }
}

#[test]
fn a_pair_gives_both_tokens_and_both_are_undone() {
    let (state, host) = open(steady());
    let (first, second) = (Device::new(), Device::new());
    second.state.lock().unwrap().issued = 100;
    let visitor = (Arc::clone(&first), (Answer(|_| Ok(())), Arc::clone(&second)));
    let pool = beside(&state, host).build(visitor).unwrap();
    assert_eq!(*pool.try_acquire(1).unwrap().token(), (1, ((), 101)));
    pool.trim();
    assert_eq!((first.bytes(), second.bytes()), (0, 0));
}

#[test]
fn an_error_or_panic_undoes_the_earlier_visitor_and_fails_at_once() {
    for answer in [Answer(|_| Err(io::Error::other("no key"))), Answer(|_| panic!("no key"))] {
        let ((state, host), device) = (open(steady()), Device::new());
        let pool = beside(&state, host).build((Arc::clone(&device), answer)).unwrap();
        assert_eq!(pool.acquire(MIB, Duration::MAX).unwrap_err().cause(), Cause::Visitor);
        assert_eq!((device.issued(), device.bytes(), host.stats().held_bytes()), (1, 0, 0));
    }
}

#[test]
fn regions_shrink_to_a_size_that_the_visitor_takes() {
    let (state, host) = open(steady());
    let small_only = Answer(|region| match region.bytes() <= 256 * KIB {
        true => Ok(()),
        false => Err(io::ErrorKind::FileTooLarge.into()),
    });
    let pool = beside(&state, host).build(small_only).unwrap();
    take(&pool, 20, 64 * KIB);
    assert_eq!(pool.acquire(MIB, Duration::MAX).unwrap_err().cause(), Cause::TooLarge);
}

#[test]
fn a_visitors_quota_is_filled_by_few_regions() {
    let ((state, host), device) = (open(steady()), Device::with_room(23 * MIB));
    let pool = beside(&state, host).build(Arc::clone(&device)).unwrap();
    let buffers = until_refused(&pool, 64 * KIB);
    assert_eq!(buffers.len() * 64 * KIB, 23 * MIB);
    assert!(device.issued() < 30, "{} regions", device.issued());
    let error = pool.try_acquire(64 * KIB).unwrap_err();
    assert_eq!(error.cause(), Cause::StagingFull);
    assert!(error.to_string().contains("the device is full"), "{error}");
}

#[test]
fn another_pools_idle_regions_make_way_on_a_shared_device() {
    let ((state, host), device) = (open(steady()), Device::with_room(2 * MIB));
    let [idle, busy] = [(); 2].map(|()| beside(&state, host).build(Arc::clone(&device)).unwrap());
    idle.reserve(2, MIB).unwrap();
    assert_eq!(until_refused(&busy, MIB).len(), 2);
    assert_eq!(idle.held_bytes(), 0);
}

#[test]
fn a_pool_with_a_limit_of_less_than_a_slab_gets_the_room_of_another() {
    let ((state, host), device) = (open(steady()), Device::with_room(MIB));
    let idle = beside(&state, host).build(Arc::clone(&device)).unwrap();
    let tiny = beside(&state, host).limit(least_limit()).build(device).unwrap();
    idle.reserve(1, MIB).unwrap();
    assert_eq!(tiny.try_acquire(4 * KIB).unwrap().region().bytes(), least_limit());
}

#[test]
fn a_visitor_that_uses_the_nodes_pool_is_not_called_from_within_itself() {
    /// Keeps its records in the node's pool, under a lock.
    struct Bookkeeper {
        state: Arc<ProcessState>,
        host: NodePool,
        records: Mutex<Vec<Block>>,
        is_armed: AtomicBool,
        was_nested: AtomicBool,
    }
    impl Visitor for Bookkeeper {
        type Token = ();

        fn register(&self, _: Region) -> io::Result<()> {
            let mut records = self.records.lock().unwrap();
            if self.is_armed.load(SeqCst) {
                records.extend(Block::new(self.host, 64));
                self.state.trim();
            }
            Ok(())
        }

        fn unregister(&self, _: Region, (): ()) {
            // With `lock` this would never return.
            self.was_nested.fetch_or(self.records.try_lock().is_err(), SeqCst);
        }
    }
    let (state, host) = open(steady().limit(4 * MIB));
    let (records, is_armed, was_nested) = Default::default();
    let state = Arc::new(state);
    let visitor =
        Arc::new(Bookkeeper { state: Arc::clone(&state), host, records, is_armed, was_nested });
    let pool = beside(&state, host).build(Arc::clone(&visitor)).unwrap();
    pool.reserve(1, MIB).unwrap();
    visitor.is_armed.store(true, SeqCst);
    let _buffer = pool.try_acquire(3 * MIB).unwrap();
    assert!(!visitor.was_nested.load(SeqCst), "`unregister` ran inside `register`");
}

/// Drops what it keeps when a region goes, under its lock.
#[derive(Default)]
struct Keeper {
    kept: Mutex<Option<Box<dyn Send>>>,
    regions: Mutex<usize>,
    was_nested: AtomicBool,
}

impl Visitor for Keeper {
    type Token = ();

    fn register(&self, _: Region) -> io::Result<()> {
        *self.regions.lock().unwrap() += 1;
        Ok(())
    }

    fn unregister(&self, _: Region, (): ()) {
        *self.regions.lock().unwrap() -= 1;
        match self.kept.try_lock() {
            Ok(mut kept) => *kept = None,
            // With `lock` this would never return.
            Err(_) => self.was_nested.store(true, SeqCst),
        }
    }
}

#[test]
fn a_visitor_that_drops_a_buffer_of_its_closed_pool_is_not_called_from_within_itself() {
    let ((state, host), keeper) = (open(steady()), Arc::new(Keeper::default()));
    let pool = beside(&state, host).build(Arc::clone(&keeper)).unwrap();
    let [kept, other] = [(); 2].map(|()| pool.try_acquire(MIB).unwrap());
    *keeper.kept.lock().unwrap() = Some(Box::new(kept));
    drop(pool);
    drop(other);
    assert!(!keeper.was_nested.load(SeqCst), "`unregister` ran inside `unregister`");
    assert_eq!(*keeper.regions.lock().unwrap(), 0);
}

#[test]
fn a_pool_that_its_own_visitor_drops_gives_up_every_idle_region() {
    let ((state, host), keeper) = (open(steady()), Arc::new(Keeper::default()));
    let pool = beside(&state, host).build(Arc::clone(&keeper)).unwrap();
    let small = [(); 2].map(|()| pool.try_acquire(4 * KIB).unwrap());
    pool.reserve(1, 2 * MIB).unwrap();
    *keeper.kept.lock().unwrap() = Some(Box::new((small, pool)));
    state.trim();
    assert_eq!(*keeper.regions.lock().unwrap(), 0);
    assert!(!keeper.was_nested.load(SeqCst), "`unregister` ran inside `unregister`");
}
