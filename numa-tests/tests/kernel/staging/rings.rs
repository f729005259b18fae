//! Fixed reads and writes, on numapool's ring and on the caller's own.

use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;

use io_uring::{IoUring, opcode, types};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use numapool::staging::FixedBuffers;

use super::*;

#[path = "../../../../examples/staged_read.rs"]
#[allow(dead_code)]
mod example;

pub fn tests() -> Vec<Test> {
    vec![
        Test::guest_only(the_example_has_the_right_checksum_after_growth_and_a_trim, &[TwoNodes]),
        Test::guest_only(writes_and_short_reads_carry_the_right_bytes, &[TwoNodes]),
        Test::guest_only(a_request_that_fails_gives_its_buffer_back, &[TwoNodes]),
        Test::guest_only(a_buffer_in_flight_is_never_reused, &[TwoNodes]),
        Test::guest_only(a_read_that_cannot_be_cancelled_keeps_its_buffer, &[TwoNodes]),
        Test::guest_only(a_read_outlives_its_thread_its_pool_and_its_state, &[TwoNodes]),
        Test::guest_only(a_slot_that_is_older_than_the_region_is_not_used, &[TwoNodes]),
        Test::guest_only(an_event_loop_sees_a_completion, &[TwoNodes]),
        Test::guest_only(a_callers_ring_has_its_slots_filled_and_reused, &[TwoNodes]),
        Test::guest_only(a_denied_ring_names_the_remedy, &[TwoNodes]),
    ]
}

fn open(depth: u32) -> (ProcessState, Ring, StagingPool<numapool::staging::Slot>) {
    let (state, ring) = (ProcessState::new().unwrap(), Ring::new(depth).unwrap());
    let pool = StagingPool::on(&state, 0).build(ring.fixed_buffers()).unwrap();
    (state, ring, pool)
}

/// The checksums are from coreutils' `cksum`.
fn the_example_has_the_right_checksum_after_growth_and_a_trim() {
    let summary = example::read_staged(&file_with(&pattern(9_000_001)), Some("node:1")).unwrap();
    assert_eq!((summary.checksum, summary.bytes), (1_795_684_367, 9_000_001));
    assert!(summary.most_held >= 4 * MIB && summary.trimmed >= MIB, "{summary:?}");
    assert_eq!(example::read_staged(&file_with(b""), None).unwrap().checksum, 4_294_967_295);
}

fn writes_and_short_reads_carry_the_right_bytes() {
    let ((_state, mut ring, pool), file) = (open(2), file_with(b"head"));
    let mut buffer = pool.try_acquire(MIB).unwrap();
    buffer.copy_from_slice(&pattern(MIB));
    buffer.truncate(5000);
    let id = ring.write(&file, 4, buffer);
    let done = ring.wait().unwrap().unwrap();
    assert_eq!((done.id, done.result.unwrap(), ring.pending()), (id, 5000, 0));
    assert!(ring.wait().unwrap().is_none());

    let mut written = vec![0; 5004];
    file.read_exact_at(&mut written, 0).unwrap();
    assert_eq!(written, [b"head", &pattern(5000)[..]].concat());
    assert_eq!(bytes::Bytes::from(read(&mut ring, &file, pool.try_acquire(MIB).unwrap())), written);
    assert!(read(&mut ring, &file, pool.try_acquire(0).unwrap()).is_empty());
}

fn a_request_that_fails_gives_its_buffer_back() {
    let ((state, mut ring, pool), file) = (open(1), file_with(b"text"));
    let (pipe, mut pipe_input) = io::pipe().unwrap();
    let failure = |ring: &mut Ring| {
        let done = ring.try_wait().unwrap().unwrap();
        assert_eq!(done.buffer.len(), KIB);
        done.result.unwrap_err()
    };
    ring.write(&pipe, 0, pool.try_acquire(KIB).unwrap());
    assert_eq!(failure(&mut ring).raw_os_error(), Some(libc::EBADF));
    ring.read(&file, u64::MAX, pool.try_acquire(KIB).unwrap());
    assert_eq!(failure(&mut ring).kind(), ErrorKind::InvalidInput);

    let other = Ring::<()>::new(1).unwrap().fixed_buffers();
    let stranger = StagingPool::on(&state, 0).build(other).unwrap().try_acquire(KIB).unwrap();
    ring.read(&file, 0, stranger);
    assert!(failure(&mut ring).to_string().contains("not registered with this ring"));

    let first = ring.read(pipe, 0, pool.try_acquire(KIB).unwrap());
    ring.read(&file, 0, pool.try_acquire(KIB).unwrap());
    assert_eq!(failure(&mut ring).kind(), ErrorKind::WouldBlock);
    assert!(ring.try_wait().unwrap().is_none());
    pipe_input.write_all(b"x").unwrap();
    assert_eq!(ring.wait().unwrap().unwrap().id, first);
}

fn a_buffer_in_flight_is_never_reused() {
    for forgets in [false, true] {
        let ((state, mut ring, pool), (mut pipe, mut pipe_input)) = (open(2), io::pipe().unwrap());
        ring.read(&pipe, 0, pool.try_acquire(MIB).unwrap());
        if forgets {
            std::mem::forget(ring)
        } else {
            drop(ring)
        }
        assert_eq!(state.stats()[0].live_bytes(), if forgets { MIB } else { 0 });

        let next = pool.try_acquire(MIB).unwrap();
        pipe_input.write_all(b"late").unwrap();
        drop(pipe_input);
        let mut unread = String::new();
        pipe.read_to_string(&mut unread).unwrap();
        assert!(forgets || unread == "late", "the read was not cancelled");
        assert_eq!(next[..4], [0; 4]);
    }
}

fn a_read_that_cannot_be_cancelled_keeps_its_buffer() {
    let ((state, mut ring, pool), (pipe, _pipe_input)) = (open(4), io::pipe().unwrap());
    ring.read(&pipe, 0, pool.try_acquire(MIB).unwrap());
    sys::deny_calls(&[libc::SYS_io_uring_enter], libc::EPERM);
    for words in ["not permitted", "make another ring"] {
        ring.read(&pipe, 0, pool.try_acquire(KIB).unwrap());
        let error = ring.try_wait().unwrap().unwrap().result.unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
    drop(ring);
    pool.trim();
    assert_eq!((state.stats()[0].live_bytes(), pool.held_bytes()), (MIB, MIB));
}

fn a_read_outlives_its_thread_its_pool_and_its_state() {
    let ((state, mut ring, pool), (pipe, mut pipe_input)) = (open(1), io::pipe().unwrap());
    let (host, buffer) = (state.pool(0).unwrap(), pool.try_acquire(MIB).unwrap());
    std::thread::scope(|scope| scope.spawn(|| ring.read(&pipe, 0, buffer)).join().unwrap());
    drop((pool, state));
    assert_eq!((host.stats().held_bytes(), status("VmPin:")), (MIB, MIB));

    pipe_input.write_all(b"late").unwrap();
    match ring.wait().unwrap().unwrap().into_transferred() {
        Ok(buffer) => assert_eq!(*buffer, *b"late"),
        // Kernels differ in what they make of a request whose thread has ended.
        Err(error) => assert!(matches!(error.raw_os_error(), Some(libc::ECANCELED | libc::EFAULT))),
    }
    assert_eq!(host.stats().held_bytes(), 0);
}

fn a_slot_that_is_older_than_the_region_is_not_used() {
    let (state, mut ring) = (ProcessState::new().unwrap(), Ring::new(1).unwrap());
    let (pool, file) = (StagingPool::on(&state, 0).build(()).unwrap(), file_with(b"text"));
    let _keeps_the_address_space = pool.try_acquire(MIB).unwrap();
    let buffer = pool.try_acquire(MIB).unwrap();
    let region = buffer.region();
    ring.fixed_buffers().register(region).unwrap();
    assert_eq!(*read(&mut ring, &file, buffer), *b"text");
    pool.trim();

    let buffer = pool.try_acquire(MIB).unwrap();
    assert_eq!(buffer.region(), region);
    ring.read(&file, 0, buffer);
    assert_eq!(ring.wait().unwrap().unwrap().result.unwrap_err().kind(), ErrorKind::InvalidInput);
}

fn an_event_loop_sees_a_completion() {
    let ((_state, mut ring, pool), (pipe, mut pipe_input)) = (open(1), io::pipe().unwrap());
    let is_readable = |ring: &Ring, patience: PollTimeout| loop {
        match poll(&mut [PollFd::new(ring.as_fd(), PollFlags::POLLIN)], patience) {
            Err(nix::Error::EINTR) => {}
            ready => break ready.unwrap() == 1,
        }
    };
    ring.read(pipe, 0, pool.try_acquire(KIB).unwrap());
    assert!(ring.try_wait().unwrap().is_none() && !is_readable(&ring, PollTimeout::ZERO));
    pipe_input.write_all(b"x").unwrap();
    assert!(is_readable(&ring, PollTimeout::NONE));
    assert_eq!(ring.try_wait().unwrap().unwrap().result.unwrap(), 1);
}

fn a_callers_ring_has_its_slots_filled_and_reused() {
    let (state, mut ring) = (ProcessState::new().unwrap(), IoUring::new(2).unwrap());
    let file = file_with(b"text");
    let refusal = |outcome: Result<_, numapool::Error>| outcome.unwrap_err().to_string();
    assert!(refusal(FixedBuffers::new(&ring, 0)).contains("1 to 16384"));
    assert!(refusal(FixedBuffers::new(&file, 2)).contains("descriptor of an io_uring"));
    let pool = StagingPool::on(&state, 0).build(FixedBuffers::new(&ring, 2).unwrap()).unwrap();
    assert!(refusal(FixedBuffers::new(&ring, 2)).contains("has one already"));

    for len in [MIB, 2 * MIB] {
        let (buffers, error) = until_refused(&pool, len);
        assert_eq!((buffers.len(), error.cause()), (2, Cause::StagingFull));
        assert!(error.to_string().contains("all 2 slots"), "{error}");
        for mut buffer in buffers {
            let (fd, slot) = (types::Fd(file.as_raw_fd()), buffer.token().index());
            let entry = opcode::ReadFixed::new(fd, buffer.as_mut_ptr(), 4, slot).build();
            // SAFETY: the buffer and the file are left alone until the read is complete.
            unsafe { ring.submission().push(&entry) }.unwrap();
            ring.submit_and_wait(1).unwrap();
            assert_eq!(ring.completion().next().unwrap().result(), 4);
            assert_eq!(buffer[..4], *b"text");
        }
    }
}

fn a_denied_ring_names_the_remedy() {
    assert!(Ring::<()>::new(0).unwrap_err().to_string().contains("1 to 32768"));
    sys::deny_calls(&[libc::SYS_io_uring_setup], libc::EPERM);
    let error = Ring::<()>::new(1).unwrap_err();
    assert_eq!(error.kind(), numapool::ErrorKind::Unsupported);
    assert!(error.to_string().contains("seccomp"), "{error}");
}
