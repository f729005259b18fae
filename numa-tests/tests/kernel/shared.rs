//! Shared replicas: where their pages are, how many there are, and who gets them.

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, seteuid, setuid};
use numa_tests::Machine::TwoNodes;
use numa_tests::pages::{self, Census, assert_on};
use numa_tests::{Child, Exit, MIB, Test, guest, nodes, sys};
use numapool::{
    BigBufferBuilder, Cause, NodeSet, Policy, ProcessState, SharedReplicas, SharedReplicasBuilder,
};

const LEN: usize = 12 * MIB;

pub fn tests() -> Vec<Test> {
    vec![
        Test::guest_only(each_node_has_one_copy_until_the_last_user_is_killed, &[TwoNodes]),
        Test::guest_only(a_full_node_refuses_or_uses_the_nearest_copy, &[TwoNodes]),
        Test::guest_only(users_do_not_get_each_others_copies, &[TwoNodes]),
    ]
}

/// All `byte` if this call fills it.
fn ask(builder: SharedReplicasBuilder<'_>, len: usize, byte: u8) -> SharedReplicas<u8> {
    let fill = |bytes: &mut [u8]| {
        bytes.fill(byte);
        Ok(())
    };
    builder.named("weights", len, fill).unwrap()
}

/// Maps every page, so that the kernel can be asked about it.
fn read_all(bytes: &[u8], expected: u8) -> &[u8] {
    assert!(bytes.iter().step_by(sys::page_size()).all(|&byte| byte == expected));
    bytes
}

fn ids(nodes: NodeSet) -> Vec<u32> {
    nodes.iter().map(|node| node.get()).collect()
}

/// Each worker runs on node 0. The first wants only that; the second adds node 1 by copying.
fn each_node_has_one_copy_until_the_last_user_is_killed() {
    let shared_memory = || {
        guest::set("/proc/sys/vm/stat_refresh", "1");
        [0, 1].map(|node| nodes::meminfo(node, "Shmem"))
    };
    let before = shared_memory();
    let copies = || [0, 1].map(|node| (shared_memory()[node] + LEN / 2 - before[node]) / LEN);
    for policy in [Policy::Strict, Policy::FirstTouch] {
        let start = |(byte, wanted, to_fill): (u8, &[u32], &[u32])| {
            let worker = Child::start(|judge| {
                if policy == Policy::FirstTouch {
                    sys::deny_calls(sys::DENIED_BY_DOCKER, libc::EPERM);
                }
                let state = ProcessState::new().unwrap();
                sys::move_to_node(0);
                let builder = SharedReplicasBuilder::new(&state).nodes(wanted.iter().copied());
                let replicas = ask(builder, LEN, byte);
                assert_eq!((&*ids(replicas.filled_nodes()), replicas.policy()), (to_fill, policy));
                for &node in wanted {
                    sys::set_affinity(&[2 * node]);
                    judge.send(pages::range_of(read_all(replicas.local(), 1)).start);
                }
                judge.receive();
            });
            for &node in wanted {
                let start = worker.link.receive().expect("the worker ended early");
                Census::of_process(worker.pid(), std::iter::once(start..start + LEN))
                    .assert_all_on(node);
            }
            worker
        };
        let orders = [(1, &[0][..], &[0][..]), (2, &[0, 1], &[1]), (3, &[0, 1], &[])];
        for worker in orders.map(start) {
            assert_eq!(copies(), [1, 1]);
            kill(Pid::from_raw(worker.pid()), Signal::SIGKILL).unwrap();
            assert_eq!(worker.wait(), Exit::Killed(Signal::SIGKILL));
        }
        assert_eq!(copies(), [0, 0]);
    }
}

fn a_full_node_refuses_or_uses_the_nearest_copy() {
    guest::set_huge_pages(true);
    let state = ProcessState::new().unwrap();
    // Not with hugetlb pages, of which a fragmented node gives too few.
    let other = ProcessState::new().unwrap();
    let piece = || BigBufferBuilder::new(&other).node(1).zeroed::<u8>(2 * MIB).ok();
    let filling: Vec<_> = std::iter::from_fn(piece).collect();
    sys::move_to_node(1);
    // Takes what that state left for its page tables.
    let _margin = std::hint::black_box(vec![1_u8; 4 * MIB]);
    assert!(BigBufferBuilder::new(&state).node(1).zeroed::<u8>(LEN).is_err(), "it is not full");

    let builder = SharedReplicasBuilder::new(&state);
    let error = builder.named::<u8>("weights", LEN, |_| panic!("it was filled")).unwrap_err();
    let refusal = error.alloc_error().map(|it| (it.cause(), it.node().unwrap().get()));
    assert_eq!(refusal, Some((Cause::NodeFull, 1)), "{error}");
    assert!(state.stats().iter().all(|node| node.held_bytes() == 0));

    let lenient = builder.clone().or_nearest(true);
    let all = [ask(lenient.clone().node(1), LEN, 1), ask(lenient, LEN, 2)];
    for replicas in &all {
        assert_eq!((ids(replicas.nodes()), replicas.local_node().get()), (vec![0], 0));
        assert_on(0, read_all(replicas.local(), 1));
    }
    drop(filling);
    assert_on(1, read_all(ask(builder, LEN, 3).local(), 1));
}

fn users_do_not_get_each_others_copies() {
    let (state, stranger) = (ProcessState::new().unwrap(), Uid::from_raw(1000));
    let seen = |byte| ask(SharedReplicasBuilder::new(&state).node(0), 1, byte);
    // As if it had been passed to a process of root's, who may open anything.
    seteuid(stranger).unwrap();
    let strangers = seen(1);
    seteuid(Uid::from_raw(0)).unwrap();
    let roots = seen(2);
    assert_eq!((strangers.local(), roots.local()), (&[1][..], &[2][..]));

    // Not even with both files open in its own process.
    let third = Child::run(|| {
        setuid(Uid::from_raw(1001)).unwrap();
        nix::sys::prctl::set_dumpable(true).unwrap();
        let own = seen(3);
        assert_eq!(own.local(), [3]);
        // Users without any privilege do share among themselves.
        let holder = Child::start(|link| {
            let _held = ask(SharedReplicasBuilder::new(&state).node(0), 2, 4);
            link.send(0);
            link.receive();
        });
        holder.link.receive().unwrap();
        assert_eq!(ask(SharedReplicasBuilder::new(&state).node(0), 2, 5).local(), [4, 4]);
        assert_eq!(holder.wait(), Exit::Success);
    });
    assert_eq!(third, Exit::Success);
}
