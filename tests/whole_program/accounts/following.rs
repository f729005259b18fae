//! An account follows its work into futures, streams, threads and jobs.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};

use futures_core::Stream;

use super::*;

fn poll<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

async fn pause() {
    let mut has_paused = false;
    poll_fn(
        |_| if std::mem::replace(&mut has_paused, true) { Poll::Ready(()) } else { Poll::Pending },
    )
    .await;
}

#[test]
fn a_future_is_inside_its_account_only_while_it_is_polled() {
    let (request, other) = (account("request"), account("other"));
    let mut future = Box::pin(request.charge(async {
        let first = block(64);
        pause().await;
        (first, block(128))
    }));
    assert!(other.run(|| poll(future.as_mut())).is_pending());
    let _between = block(KIB);
    let output = thread::spawn(move || poll(future.as_mut())).join().unwrap();
    assert_eq!((output.is_ready(), live(&request), live(&other)), (true, 192, 0));
}

#[test]
fn a_limited_future_ends_with_the_error_and_drops_its_work() {
    let (greedy, stopped) = (limited("greedy", MIB), account("stopped"));
    let hold = async |size| {
        let _held = block(size);
        pending::<()>().await;
    };
    let (mut first, mut second) =
        (pin!(greedy.enforce(hold(2 * MIB))), pin!(stopped.enforce(hold(KIB))));
    assert!(matches!(poll(first.as_mut()), Poll::Ready(Err(error)) if error.name() == "greedy"));
    assert!(poll(second.as_mut()).is_pending());
    stopped.stop();
    assert!(matches!(poll(second.as_mut()), Poll::Ready(Err(error)) if error.is_stopped()));
    assert_eq!([live(&greedy), live(&stopped)], [0, 0]);
}

#[test]
fn a_sleeping_future_is_woken_when_other_work_passes_the_limit() {
    struct Flag(AtomicBool);
    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
        }
    }
    let pass: fn(&Account) = |query| {
        Account::builder("operator").parent(query).build().unwrap().run(|| drop(block(2 * MIB)));
    };
    for end in [pass, Account::stop] {
        let (query, flag) = (limited("query", MIB), Arc::new(Flag(false.into())));
        let mut future = pin!(query.enforce(pending::<()>()));
        assert!(poll(future.as_mut()).is_pending());
        assert!(future.as_mut().poll(&mut Context::from_waker(&flag.clone().into())).is_pending());
        assert!(!flag.0.load(SeqCst));
        end(&query);
        assert!(flag.0.load(SeqCst) && matches!(poll(future), Poll::Ready(Err(_))));
    }
}

#[test]
fn a_limited_stream_ends_after_its_error() {
    struct Hoard([Vec<u8>; 8], usize);
    impl Stream for Hoard {
        type Item = usize;
        fn poll_next(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<usize>> {
            let Self(blocks, count) = &mut *self;
            blocks[*count] = block(MIB);
            *count += 1;
            Poll::Ready(Some(*count))
        }
    }
    let query = limited("query", 2 * MIB);
    let mut stream = pin!(query.enforce(Hoard(Default::default(), 0)));
    let mut next = || stream.as_mut().poll_next(&mut Context::from_waker(Waker::noop()));
    let items = [(); 5].map(|()| next().map(|item| item.map(Result::ok)));
    assert_eq!(
        items,
        [Some(Some(1)), Some(Some(2)), Some(Some(3)), Some(None), None].map(Poll::Ready)
    );
    assert_eq!(live(&query), 0);
}

#[test]
fn a_closure_carries_the_account_or_the_lack_of_one() {
    let (request, other) = (account("request"), account("other"));
    let (charged, free) =
        (request.run(|| Account::carry(|| block(64))), Account::carry(|| block(KIB)));
    let _blocks = (thread::spawn(charged).join().unwrap(), other.run(free));
    assert_eq!([live(&request), live(&other)], [64, 0]);
}

#[cfg(feature = "tokio")]
#[test]
fn tokio_tasks_are_spawned_into_the_account() {
    let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
    let request = account("request");
    let seen = runtime.block_on(request.charge(async {
        let task = numapool::tokio::spawn(async { Account::current() });
        let blocking = numapool::tokio::spawn_blocking(Account::current);
        let plain = tokio::spawn(async { Account::current() });
        [task.await.unwrap(), blocking.await.unwrap(), plain.await.unwrap()]
    }));
    assert_eq!(seen, [Some(request.clone()), Some(request), None]);
}

#[cfg(feature = "rayon")]
#[test]
fn a_job_that_is_stolen_during_a_wait_keeps_its_own_account() {
    use std::sync::{Barrier, mpsc};
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let (waiting, other) = (account("waiting"), account("other"));
    let (both_started, (send, seen)) = (Barrier::new(2), mpsc::channel());
    // The second half keeps its thread until both jobs have run, so the thread that waits runs them.
    let second_half = move |both_started: &Barrier| {
        both_started.wait();
        let report = move || send.send(Account::current()).unwrap();
        rayon::spawn(Account::outside(|| report.clone()));
        other.run(|| numapool::rayon::spawn(report));
        ([Account::current(), seen.recv().unwrap(), seen.recv().unwrap()], other)
    };
    let join = || numapool::rayon::join(|| both_started.wait(), || second_half(&both_started));
    let (_, (accounts, other)) = pool.install(|| waiting.run(join));
    assert_eq!(accounts, [Some(waiting), None, Some(other)]);
}

#[cfg(feature = "rayon")]
#[test]
fn parallel_iterators_of_two_requests_share_a_pool() {
    use rayon::prelude::*;
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    let work = |size: usize| {
        let request = account("request");
        let before = (0..2048).into_par_iter().map(|_| block(size));
        let both = || numapool::rayon::charged(before).map(|first| [first, block(size)]).collect();
        let blocks: Vec<_> = pool.install(|| request.run(both));
        assert_eq!(live(&request), 2048 * 2 * size + size_of_val(&*blocks));
    };
    thread::scope(|scope| [64, 128, 256].map(|size| _ = scope.spawn(move || work(size))));
}
