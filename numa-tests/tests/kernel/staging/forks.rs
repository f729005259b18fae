//! A fork leaves the parent's registrations as they were, whatever the child does with its copy.

use super::*;

pub fn tests() -> Vec<Test> {
    vec![
        Test::guest_only(reads_are_right_after_a_fork_and_a_trim, &[TwoNodes]),
        Test::guest_only(a_wiped_pool_shares_no_page_with_a_child, &[TwoNodes]),
    ]
}

fn reads_are_right_after_a_fork_and_a_trim() {
    let (state, mut ring) = (ProcessState::new().unwrap(), Ring::new(4).unwrap());
    let pool = StagingPool::on(&state, 1).build((Mlock, ring.fixed_buffers())).unwrap();
    let contents = pattern(4 * MIB);
    let file = file_with(&contents);
    let mut buffers = [4 * KIB, MIB, 4 * MIB].map(|len| pool.try_acquire(len).unwrap());
    buffers.iter_mut().for_each(|buffer| buffer.fill(7));
    let (pipe, mut pipe_input) = std::io::pipe().unwrap();
    ring.read(pipe, 0, pool.try_acquire(5).unwrap());
    pool.reserve(2, 2 * MIB).unwrap();

    let mut everything = Some((state, ring, pool, buffers));
    let child = Child::start(|link| {
        let (state, mut ring, pool, [small, mut medium, _large]) = everything.take().unwrap();
        link.receive();
        assert!(medium.iter().all(|&byte| byte == 7));
        medium.fill(8);
        assert_eq!(pool.try_acquire(1).unwrap_err().cause(), Cause::Forked);
        assert_eq!(pool.reserve(1, 8 * MIB).unwrap_err().cause(), Cause::Forked);
        ring.read(&file, 0, small);
        let error = ring.wait().unwrap().unwrap().result.unwrap_err();
        assert!(error.to_string().contains("parent process"), "{error}");
        ring.wait().unwrap_err();

        let mut own_ring = Ring::new(1).unwrap();
        let own = StagingPool::on(&state, 1).build(own_ring.fixed_buffers()).unwrap();
        assert!(*read(&mut own_ring, &file, own.try_acquire(KIB).unwrap()) == contents[..KIB]);
        state.trim();
    });
    let (state, mut ring, pool, mut buffers) = everything.unwrap();
    // While the child lives, this is what would part a shared page from its registration.
    buffers.iter_mut().for_each(|buffer| buffer.fill(9));
    assert_eq!(child.wait(), Exit::Success);
    assert_eq!(status("VmPin:"), pool.held_bytes());
    assert!(state.trim() >= 4 * MIB);

    pipe_input.write_all(b"later").unwrap();
    assert_eq!(*ring.wait().unwrap().unwrap().into_transferred().unwrap(), *b"later");
    for buffer in buffers.into_iter().chain([pool.try_acquire(2 * MIB).unwrap()]) {
        let buffer = read(&mut ring, &file, buffer);
        assert!(*buffer == contents[..buffer.capacity()]);
        pages::assert_on(1, &buffer);
    }
}

fn a_wiped_pool_shares_no_page_with_a_child() {
    use std::os::unix::fs::FileExt;

    let frame = |buffer: &[u8]| {
        let (mut entry, page) = ([0; 8], buffer.as_ptr().addr() / sys::page_size());
        let pagemap = File::open("/proc/self/pagemap").unwrap();
        pagemap.read_exact_at(&mut entry, page as u64 * 8).unwrap();
        u64::from_ne_bytes(entry) % (1 << 55)
    };
    let state = ProcessState::new().unwrap();
    for wipe in [false, true] {
        let pool = StagingPool::on(&state, 1).wipe_on_fork(wipe).build(Mlock).unwrap();
        let mut buffer = pool.try_acquire(4 * KIB).unwrap();
        buffer.fill(7);
        let before = frame(&buffer);
        let child = Child::start(|link| {
            link.receive();
            assert_eq!(*buffer, [if wipe { 0 } else { 7 }; 4 * KIB]);
        });
        buffer.fill(9);
        assert_eq!(frame(&buffer) == before, wipe);
        assert_eq!((child.wait(), status("VmLck:")), (Exit::Success, pool.held_bytes()));
    }
}
