//! Changes to the whole machine. They panic outside a guest, and are undone after each test.

use std::fs::{self, File, OpenOptions};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use crate::{MIB, nodes, sys};

const MACHINE_NAME: &str = "/guest/machine";
/// A file, so that the runner can undo the settings of a test that was killed.
const OLD_SETTINGS: &str = "/guest/old-settings";
const CGROUPS: &str = "/sys/fs/cgroup";
const BALANCING: &str = "/proc/sys/kernel/numa_balancing";

pub(crate) fn is_guest() -> bool {
    Path::new(MACHINE_NAME).exists()
}

#[track_caller]
fn assert_guest() {
    assert!(is_guest(), "this changes the whole machine, so declare the test with `guest_only`");
}

#[track_caller]
fn write(path: &Path, value: &str) {
    if let Err(error) = fs::write(path, value) {
        panic!("writing {value:?} to {}: {error}", path.display());
    }
}

/// Writes a one-line setting under `/proc/sys` or `/sys`.
pub fn set(path: &str, value: &str) {
    assert_guest();
    let shown = fs::read_to_string(path).expect(path);
    // A choice is shown as "always [madvise] never".
    let old = shown.split(['[', ']']).nth(1).unwrap_or(shown.trim());
    let mut journal = OpenOptions::new().create(true).append(true).open(OLD_SETTINGS).unwrap();
    writeln!(journal, "{path} {old}").unwrap();
    write(Path::new(path), value);
}

/// Turns transparent huge pages on or off for every process.
pub fn set_huge_pages(on: bool) {
    set("/sys/kernel/mm/transparent_hugepage/enabled", if on { "always" } else { "never" });
}

/// Turns automatic NUMA balancing on or off. Every test starts with it off.
pub fn set_balancing(on: bool) {
    set(BALANCING, if on { "1" } else { "0" });
}

/// Once for all tests, because each switch patches the kernel's code, and now and then QEMU runs a stale
/// copy of that and crashes the guest.
pub(crate) fn stop_balancing() {
    write(Path::new(BALANCING), "0");
}

/// Sets aside `count` hugetlb pages of 2 MiB on `node`.
pub fn set_hugetlb_pages(node: u32, count: usize) {
    let path =
        format!("/sys/devices/system/node/node{node}/hugepages/hugepages-2048kB/nr_hugepages");
    set(&path, &count.to_string());
    assert_eq!(
        fs::read_to_string(path).unwrap().trim(),
        count.to_string(),
        "the kernel gave fewer"
    );
}

/// Gives the calling thread, and those that it starts, real-time priority.
pub fn outrank_kernel_threads() {
    assert_guest();
    sys::run_first_in_first_out();
}

/// How many processes the kernel has killed for memory since it booted.
pub fn oom_kills() -> u64 {
    let vmstat = fs::read_to_string("/proc/vmstat").unwrap();
    vmstat.lines().find_map(|line| line.strip_prefix("oom_kill ")).unwrap().parse().unwrap()
}

/// Clean page cache, which lasts until this is dropped or the kernel reclaims it.
#[derive(Debug)]
#[must_use = "the kernel drops a disk's cache when the disk is closed"]
pub struct PageCache(#[expect(dead_code, reason = "held open")] File);

impl PageCache {
    /// Reads `bytes` of the guest's disk from a CPU of `node`.
    pub fn read_on(node: u32, bytes: usize) -> Self {
        assert_guest();
        let disk = nodes::disks().pop().expect("this machine has no disk");
        let mut file = File::open(format!("/dev/{}", disk.name)).unwrap();
        sys::run_on_node(node, || {
            sys::bind_memory_to(node);
            let mut buffer = vec![0; MIB];
            for _ in 0..bytes / MIB {
                file.read_exact(&mut buffer).unwrap();
            }
        });
        Self(file)
    }

    /// Leaves `node` with little free memory and no more than the kernel can reclaim.
    pub fn fill(node: u32) -> Self {
        let total = nodes::meminfo(node, "MemTotal");
        let cache = Self::read_on(node, total);
        let (free, cached) = (nodes::meminfo(node, "MemFree"), nodes::meminfo(node, "FilePages"));
        let most_free = total / 5 + nodes::watermark_boost();
        assert!(free < most_free && cached > total / 2, "{free} bytes free, {cached} cached");
        cache
    }
}

/// Leaves `node` with most of its memory free but no free huge page, until the result is dropped.
/// Compaction cannot move a page that a pipe refers to, so one pipe holds a page of every few.
pub fn fragment(node: u32) -> (std::io::PipeReader, std::io::PipeWriter) {
    assert_guest();
    let pipe = std::io::pipe().unwrap();
    // More than the node has, so that none of its free pages is missed.
    sys::run_on_node(node, || sys::pin_scattered_pages(nodes::meminfo(node, "MemTotal"), &pipe.1));
    pipe
}

/// A cgroup with the cpu, cpuset, memory and hugetlb controllers.
#[derive(Debug)]
pub struct Cgroup(PathBuf);

impl Cgroup {
    /// Makes a cgroup under the root.
    pub fn new(name: &str) -> Self {
        assert_guest();
        Self(CGROUPS.into()).child(name)
    }

    /// Makes a cgroup under this one, which must hold no process.
    pub fn child(&self, name: &str) -> Self {
        self.set("cgroup.subtree_control", "+cpu +cpuset +memory +hugetlb");
        let path = self.0.join(name);
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    /// Writes one of its files, such as `memory.max`.
    pub fn set(&self, file: &str, value: &str) -> &Self {
        write(&self.0.join(file), value);
        self
    }

    /// Its directory.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Moves the calling process into it.
    pub fn enter(&self) {
        self.set("cgroup.procs", "0");
    }
}

/// Gives the nodes back the free pages that each CPU keeps to itself, so that a test's room does
/// not depend on what ran before it. They can be an eighth of a node, and `MemFree` leaves them out.
pub(crate) fn drain_per_cpu_pages() {
    const SHARE: &str = "/proc/sys/vm/percpu_pagelist_high_fraction";
    // Each refresh shrinks the lists by an eighth, towards the least size that the share sets.
    const REFRESHES: usize = 48;
    // Before Linux 5.14 the lists are small, and have no such setting.
    if !Path::new(SHARE).exists() {
        return;
    }
    write(Path::new(SHARE), "1000000");
    (0..REFRESHES).for_each(|_| write(Path::new("/proc/sys/vm/stat_refresh"), "1"));
    // Back to the kernel's own tuning, which is what users have.
    write(Path::new(SHARE), "0");
}

/// Undoes what a test did through this module.
pub(crate) fn restore() {
    for line in fs::read_to_string(OLD_SETTINGS).unwrap_or_default().lines().rev() {
        let (path, value) = line.split_once(' ').unwrap();
        write(Path::new(path), value);
    }
    write(Path::new(OLD_SETTINGS), "");
    remove_cgroups_under(Path::new(CGROUPS));
}

fn remove_cgroups_under(parent: &Path) {
    for entry in fs::read_dir(parent).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            write(&path.join("cgroup.kill"), "1");
            remove_cgroups_under(&path);
            while let Err(error) = fs::remove_dir(&path) {
                assert_eq!(error.kind(), ErrorKind::ResourceBusy, "{}", path.display());
                std::thread::yield_now();
            }
        }
    }
}
