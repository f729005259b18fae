//! Buffers become `Bytes` in place, and go home on the last drop.

use bytes::Bytes;
use numapool::{Buffer, BufferPool};

use super::*;

#[track_caller]
fn assert_shared_until_last_drop(bytes: Bytes, start: *const u8, is_out: impl Fn() -> bool) {
    assert_eq!(bytes.as_ptr(), start);
    let tail = bytes.slice(1..);
    drop(bytes);
    assert!(is_out());
    assert_eq!(tail.as_ptr(), start.wrapping_add(1));
    thread::spawn(|| drop(tail)).join().unwrap();
    assert!(!is_out());
}

#[test]
fn a_staged_buffer_is_as_long_as_it_was_truncated_to() {
    let (state, host) = open(steady());
    let mut buffer = beside(&state, host).build(Device::new()).unwrap().try_acquire(MIB).unwrap();
    buffer[..5].copy_from_slice(b"hello");
    buffer.truncate(5);
    let (start, bytes) = (buffer.as_ptr(), Bytes::from(buffer));
    assert_eq!(bytes, "hello");
    assert_shared_until_last_drop(bytes, start, || host.stats().held_bytes() > 0);
}

#[test]
fn a_typed_buffer_is_not_copied() {
    let (_state, host) = open(steady());
    let buffer = Buffer::from_slice(host, b"hello").unwrap();
    let (start, mut bytes) = (buffer.as_ptr(), Bytes::from(buffer));
    bytes.truncate(4);
    assert_eq!(bytes, "hell");
    assert_shared_until_last_drop(bytes, start, || host.stats().live_bytes() > 0);
}

#[test]
fn a_pooled_buffer_is_not_copied() {
    let (_state, host) = open(steady());
    let pool = BufferPool::new(host, KIB);
    let buffer = pool.get().unwrap();
    let start = buffer.as_ptr();
    assert_shared_until_last_drop(buffer.into(), start, || pool.idle() == 0);
}
