//! What the kernel can reclaim is room, and what only looks so is not.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use nix::sys::mman::{MlockAllFlags, mlockall};
use numa_tests::Machine::TwoNodes;
use numa_tests::guest::{Cgroup, PageCache};
use numa_tests::{Child, MIB, Test, nodes, sys};

use crate::program::{Program, shell, stat_mib, test};

pub fn tests() -> Vec<Test> {
    vec![
        test(a_siblings_protected_cache_is_no_room, &[TwoNodes]),
        test(cache_that_is_not_really_protected_is_room, &[TwoNodes]),
        test(protected_cache_is_no_room_on_a_full_node, &[TwoNodes]),
        test(shared_and_locked_memory_are_no_room, &[TwoNodes]),
        test(unused_slab_is_room_in_a_cgroup, &[TwoNodes]),
        test(unused_slab_is_room_on_a_node, &[TwoNodes]),
        test(slab_in_use_is_no_room, &[TwoNodes]),
        // With x86-64's small pages the lag stays within the margin.
        #[cfg(target_arch = "aarch64")]
        test(a_cgroups_lagging_figures_neither_kill_nor_starve, &[numa_tests::Machine::ManyCpus]),
    ]
}

/// A process in a cgroup that keeps something there until this is dropped.
pub struct Tenant(Option<Child>);

impl Tenant {
    pub fn new<T>(cgroup: &Path, node: u32, make: impl FnOnce() -> T) -> Self {
        let child = Child::start(|link| {
            fs::write(cgroup.join("cgroup.procs"), "0").unwrap();
            sys::move_to_node(node);
            let _kept = make();
            link.send(0);
            link.receive();
        });
        child.link.receive().expect("the tenant has ended");
        Self(Some(child))
    }
}

impl Drop for Tenant {
    fn drop(&mut self) {
        let _ = self.0.take().map(Child::wait);
    }
}

fn cache_in(cgroup: &Cgroup, node: u32, mib: usize) -> Tenant {
    Tenant::new(cgroup.path(), node, || PageCache::read_on(node, mib * MIB))
}

/// A name of the greatest length, with which a dentry takes about 700 bytes of slab.
fn long_name(directory: &str, number: usize) -> String {
    format!("{directory}/{number:08}{}", "x".repeat(247))
}

/// The kernel remembers each name that it did not find, until it needs the memory.
pub fn look_up_missing_names(mib: usize) {
    shell("echo 2 >/proc/sys/vm/drop_caches");
    (0..mib * MIB / 700)
        .for_each(|number| assert!(fs::metadata(long_name("/sys", number)).is_err()));
}

fn a_siblings_protected_cache_is_no_room() {
    let pod = Cgroup::new("pod");
    let (own, sibling) = (pod.set("memory.max", "112M").child("own"), pod.child("sibling"));
    let inner = sibling.set("memory.min", "70M").child("inner");
    let _cache = cache_in(inner.set("memory.min", "70M"), 0, 64);
    Program::inside(own.path()).assert_refused_near(48);
}

/// A parent's protection is no use to a child that asks for none, and our own ends as we grow.
fn cache_that_is_not_really_protected_is_room() {
    let pod = Cgroup::new("pod");
    let (own, sibling) = (pod.set("memory.max", "112M").child("own"), pod.child("sibling"));
    let inner = sibling.set("memory.min", "70M").child("inner");
    let program = Program::inside(own.set("memory.min", "70M").path()).in_blocks_of(80);
    program.assert_given(80, || cache_in(&inner, 0, 64));
    program.assert_given(80, || cache_in(&own, 0, 64));
}

/// The more CPUs and the larger the pages, the longer `memory.stat` goes without an update.
#[cfg(target_arch = "aarch64")]
fn a_cgroups_lagging_figures_neither_kill_nor_starve() {
    for mib in [100, 200, 300] {
        let own = Cgroup::new(&format!("own-{mib}"));
        let _cache = cache_in(own.set("memory.max", &format!("{mib}M")), 0, mib * 3 / 4);
        let margin = mib / 16;
        Program::inside(own.path()).assert_refused_near(mib - margin);
    }
}

fn protected_cache_is_no_room_on_a_full_node() {
    let (own, other) = (Cgroup::new("own"), Cgroup::new("other"));
    let boost = nodes::watermark_boost() / MIB;
    let _cache = cache_in(other.set("memory.min", "160M"), 1, 144 - boost);
    let room = nodes::meminfo(1, "MemFree") / MIB - boost;
    Program::inside(own.set("cpuset.mems", "1").path()).on(1).assert_refused_near(room);
}

fn shared_and_locked_memory_are_no_room() {
    let pod = Cgroup::new("pod");
    let (own, sibling) = (pod.set("memory.max", "112M").child("own"), pod.child("sibling"));
    let _tenant = Tenant::new(sibling.path(), 0, || {
        let mut shared = tempfile::tempfile().unwrap();
        std::io::copy(&mut File::open("/dev/zero").unwrap().take(32 << 20), &mut shared).unwrap();
        mlockall(MlockAllFlags::MCL_FUTURE).unwrap();
        sys::map_file(&File::open("/dev/nvme0n1").unwrap(), 32 * MIB);
        shared
    });
    assert!(stat_mib(sibling.path(), "file") >= 64);
    Program::inside(own.path()).assert_refused_near(48);
}

fn unused_slab_is_room_in_a_cgroup() {
    // A cgroup's figures are off by up to 64 pages for each CPU, so larger pages need a larger scene.
    let (own, scale) = (Cgroup::new("own"), (sys::page_size() / 4096).isqrt());
    let limit = format!("{}M", 36 * scale);
    Program::inside(own.set("memory.max", &limit).path()).assert_given(16 * scale, || {
        drop(Tenant::new(own.path(), 0, || look_up_missing_names(30 * scale)));
        assert!(stat_mib(own.path(), "slab_reclaimable") > 26 * scale);
    });
}

fn unused_slab_is_room_on_a_node() {
    let (own, other) = (Cgroup::new("own"), Cgroup::new("other"));
    // Plain memory fills part of the node faster than names would.
    let (free, boost) = (|| nodes::meminfo(1, "MemFree"), nodes::watermark_boost());
    let _filler = Tenant::new(other.path(), 1, || vec![1u8; free() - 80 * MIB - 2 * boost]);
    Program::inside(own.set("cpuset.mems", "1").path()).on(1).assert_given(24, || {
        drop(Tenant::new(other.path(), 1, || look_up_missing_names(60 + 2 * boost / MIB)));
        assert!(free() < 32 * MIB + boost);
    });
}

/// The names of files in tmpfs count as reclaimable, yet are never reclaimed. The machine has
/// plenty of unused names too, but they are another cgroup's.
fn slab_in_use_is_no_room() {
    let (own, other) = (Cgroup::new("own"), Cgroup::new("other"));
    drop(Tenant::new(other.path(), 0, || look_up_missing_names(16)));
    let directory = tempfile::tempdir().unwrap();
    drop(Tenant::new(own.set("memory.max", "64M").path(), 0, || {
        let name = |number| long_name(directory.path().to_str().unwrap(), number);
        File::create(name(0)).unwrap();
        (1..24 * MIB / 700).for_each(|number| fs::hard_link(name(0), name(number)).unwrap());
    }));
    assert!(stat_mib(own.path(), "slab_reclaimable") > 20);
    Program::inside(own.path()).assert_refused_near(40);
}
