//! The system calls that the tests make for themselves. Each panics if it fails unexpectedly.

use std::time::{Duration, Instant};
use std::{fs, io, ptr, thread};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::{ForkResult, Pid, SysconfVar, sysconf};

use crate::nodes;

/// The calls that Docker's default seccomp profile answers with `EPERM`.
pub const DENIED_BY_DOCKER: &[libc::c_long] = &[
    libc::SYS_mbind,
    libc::SYS_set_mempolicy,
    libc::SYS_get_mempolicy,
    libc::SYS_move_pages,
    libc::SYS_migrate_pages,
];

/// The size of a base page.
pub fn page_size() -> usize {
    sysconf(SysconfVar::PAGE_SIZE).unwrap().unwrap() as usize
}

/// The CPUs that the calling thread may run on.
pub fn affinity() -> Vec<u32> {
    let set = sched_getaffinity(Pid::from_raw(0)).unwrap();
    (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu).unwrap()).map(|cpu| cpu as u32).collect()
}

/// Confines the calling thread to `cpus`, as `taskset` does.
pub fn set_affinity(cpus: &[u32]) {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        set.set(cpu as usize).unwrap();
    }
    sched_setaffinity(Pid::from_raw(0), &set).unwrap();
}

/// Confines the calling thread to those of its CPUs that belong to `node`.
pub fn move_to_node(node: u32) {
    set_affinity(&nodes::cpus_of(node));
}

/// Runs `work` on a new thread confined to `node`, and waits for that thread to end.
pub fn run_on_node<T: Send>(node: u32, work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let worker = scope.spawn(|| {
            move_to_node(node);
            work()
        });
        worker.join().unwrap()
    })
}

/// The node of each page of process `pid` (0 for this one), or `None` for one that is absent.
pub fn nodes_of_pages(pid: i32, pages: &[usize]) -> io::Result<Vec<Option<u32>>> {
    let mut status: Vec<libc::c_int> = vec![-1; pages.len()];
    let (count, no_targets) = (pages.len(), ptr::null::<libc::c_int>());
    // SAFETY: both arrays have `count` entries, and without target nodes the call moves nothing.
    let result = unsafe {
        let status = status.as_mut_ptr();
        libc::syscall(libc::SYS_move_pages, pid, count, pages.as_ptr(), no_targets, status, 0)
    };
    if result != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(status.into_iter().map(|node| node.try_into().ok()).collect())
}

/// Binds the calling thread's future pages to `node`, as `numactl --membind` does.
pub fn bind_memory_to(node: u32) {
    set_memory_policy(libc::MPOL_BIND, &[node]);
}

fn mask_of(nodes: &[u32]) -> [u64; 16] {
    let mut mask = [0; 16];
    nodes.iter().for_each(|&node| mask[node as usize / 64] |= 1 << (node % 64));
    mask
}

/// The kernel reads one bit fewer than it is told.
const MASK_BITS: usize = 16 * 64 + 1;

/// Sets the policy for the calling thread's future pages.
pub fn set_memory_policy(mode: libc::c_int, nodes: &[u32]) {
    let mask = mask_of(nodes);
    // SAFETY: the kernel reads the 1,024 bits of `mask` and writes nothing.
    let result = unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), MASK_BITS) };
    assert_eq!(result, 0, "set_mempolicy: {}", io::Error::last_os_error());
}

/// Binds the whole pages in `range` to `node` and moves them there, as a program does with a buffer.
pub fn move_range_to(node: u32, range: std::ops::Range<usize>) {
    const MPOL_MF_MOVE: usize = 2;
    let (start, mask) = (range.start.next_multiple_of(page_size()), mask_of(&[node]));
    let len = (range.end - start) / page_size() * page_size();
    // SAFETY: the kernel reads the mask, and placement changes no contents.
    let result = unsafe {
        let mode = libc::MPOL_BIND as usize;
        libc::syscall(libc::SYS_mbind, start, len, mode, mask.as_ptr(), MASK_BITS, MPOL_MF_MOVE)
    };
    assert_eq!(result, 0, "mbind: {}", io::Error::last_os_error());
}

/// Touches `bytes` of small pages, leaves every 64th in `pipe`, and gives the rest back.
pub(crate) fn pin_scattered_pages(bytes: usize, pipe: &io::PipeWriter) {
    let (page, pipe) = (page_size(), std::os::fd::AsRawFd::as_raw_fd(pipe));
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: every address is inside the new mapping, which nothing else uses.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), bytes, access, flags, -1, 0);
        assert!(
            start != libc::MAP_FAILED && libc::madvise(start, bytes, libc::MADV_NOHUGEPAGE) == 0
        );
        assert!(libc::fcntl(pipe, libc::F_SETPIPE_SZ, (bytes / 32) as libc::c_int) > 0);
        for offset in (0..bytes).step_by(page) {
            let piece = libc::iovec { iov_base: start.byte_add(offset), iov_len: 1 };
            piece.iov_base.cast::<u8>().write_volatile(1);
            assert!(offset % (64 * page) != 0 || libc::vmsplice(pipe, &piece, 1, 0) == 1);
        }
        libc::munmap(start, bytes);
    }
}

/// From now on `calls` fail with `errno`, in this thread and whatever it starts.
pub fn deny_calls(calls: &[libc::c_long], errno: i32) {
    let instruction = |code: u32, k: u32, skip_if_false: u8| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_false,
        k,
    };
    // The call's number is the first word of the data that a filter sees.
    let mut filter = vec![instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &call in calls {
        filter.push(instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, call as u32, 1));
        filter.push(instruction(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0));
    }
    filter.push(instruction(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));

    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    nix::sys::prctl::set_no_new_privs().unwrap();
    // SAFETY: `program` describes `filter`, which lives until the kernel has copied it.
    let result = unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) };
    assert_eq!(result, 0, "seccomp: {}", io::Error::last_os_error());
}

/// Forks a process that has one thread.
pub(crate) fn fork() -> ForkResult {
    // A thread that has been joined stays listed for a moment.
    let deadline = Instant::now() + Duration::from_secs(5);
    while fs::read_dir("/proc/self/task").unwrap().count() > 1 {
        assert!(Instant::now() < deadline, "start children while no other thread runs");
        thread::sleep(Duration::from_millis(1));
    }
    // SAFETY: no other thread exists, so the child inherits no lock that it cannot release.
    unsafe { nix::unistd::fork() }.unwrap()
}

/// Ends a forked child without the exit handlers, which belong to its parent.
pub(crate) fn exit_child(code: i32) -> ! {
    // SAFETY: `_exit` has no precondition.
    unsafe { libc::_exit(code) }
}

pub(crate) fn run_first_in_first_out() {
    let lowest = libc::sched_param { sched_priority: 1 };
    // SAFETY: the kernel only reads `lowest`.
    let status = unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &raw const lowest) };
    assert_eq!(status, 0, "{}", io::Error::last_os_error());
}

/// Maps the first `bytes` of a file for reading, until the process ends.
pub fn map_file(file: &fs::File, bytes: usize) {
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
    // SAFETY: the kernel picks addresses that nothing uses, and nothing here reads them.
    let start = unsafe {
        libc::mmap(ptr::null_mut(), bytes, libc::PROT_READ, libc::MAP_SHARED, descriptor, 0)
    };
    assert_ne!(start, libc::MAP_FAILED, "mmap: {}", io::Error::last_os_error());
}
