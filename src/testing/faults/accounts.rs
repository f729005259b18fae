//! Accounts against a shadow count, with blocks that cross threads, nodes and accounts.

use std::collections::BTreeMap;
use std::sync::{Barrier, Mutex};
use std::thread;

use super::*;
use crate::buffers::BigBufferBuilder;
use crate::buffers::staging::StagingPool;
use crate::wrappers::account::Account;

const NODES: [u32; 3] = [0, 2, 5];
const THREADS: usize = 4;
/// What a thread may keep from its account.
const SLACK: usize = 64 * KIB;

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % bound
    }

    fn size(&mut self) -> usize {
        let most = [100, 100, 1000, 1000, 1000, 40 * KIB, 40 * KIB, 2 * MIB][self.below(8)];
        1 + self.below(most)
    }
}

/// A block, and the index of the account that it was allocated in.
type Owned = (Stamped, Option<usize>);

/// Two tenants with two requests each, and an operator below the first request.
const PARENTS: [Option<usize>; 7] = [None, None, Some(0), Some(0), Some(1), Some(1), Some(2)];

fn family() -> Vec<Account> {
    let mut accounts = Vec::new();
    for parent in PARENTS {
        let builder = Account::builder("model");
        let account = match parent {
            Some(parent) => builder.parent(&accounts[parent]).build(),
            None => builder.build(),
        };
        accounts.push(account.unwrap());
    }
    accounts
}

fn lineage(owner: Option<usize>) -> impl Iterator<Item = usize> {
    std::iter::successors(owner, |&account| PARENTS[account])
}

/// The bytes and blocks ever granted to each account itself.
type Granted = [(u64, u64); PARENTS.len()];

fn act(
    rig: &Rig,
    random: &mut Random,
    inside: Option<usize>,
    blocks: &Mutex<Vec<Owned>>,
    granted: &mut Granted,
) {
    let mut note = |owner: Option<usize>, bytes: usize, count: u64| {
        if let Some(owner) = owner {
            granted[owner] = (granted[owner].0 + bytes as u64, granted[owner].1 + count);
        }
    };
    let (action, pick) = (random.below(8), random.below(1 << 20));
    let mut list = blocks.lock().unwrap();
    let (count, wants_old) = (list.len(), action >= 4 || list.len() > 300);
    // Mostly a recent one, which is often the thread's own.
    let index = || count - 1 - pick % count.min(if pick < 1 << 19 { 4 } else { count });
    let old = (count > 0 && wants_old).then(|| list.swap_remove(index()));
    drop(list);
    let kept = match old {
        None => {
            let block = take(rig.pool(NODES[random.below(NODES.len())]), random.size());
            note(inside, block.granted(), 1);
            (block, inside)
        }
        Some((mut block, owner)) if action == 7 => {
            let (address, size) = (block.address(), block.granted());
            block.resize_in(rig.pool(NODES[random.below(NODES.len())]), random.size()).unwrap();
            match block.address() == address {
                true => note(owner, block.granted().saturating_sub(size), 0),
                false => note(owner, block.granted(), 1),
            }
            (block, owner)
        }
        Some(_) => return,
    };
    blocks.lock().unwrap().push(kept);
}

fn audit(accounts: &[Account], blocks: &[Owned], granted: &[Mutex<Granted>]) {
    for (index, account) in accounts.iter().enumerate() {
        let is_within = |owner| lineage(owner).any(|it| it == index);
        let mut live = BTreeMap::new();
        for (block, _) in blocks.iter().filter(|(_, owner)| is_within(*owner)) {
            *live.entry(block.node()).or_insert(0) += block.granted();
        }
        let stats = account.stats();
        assert_eq!(stats.live_bytes(), live.values().sum::<usize>(), "account {index}");
        for node in NODES.map(NodeId::new) {
            assert_eq!(stats.on_node(node).live_bytes(), live.get(&node).copied().unwrap_or(0));
        }
        let all = granted.iter().flat_map(|it| it.lock().unwrap().into_iter().enumerate());
        let own = all.filter(|&(owner, _)| is_within(Some(owner)));
        let sums = own.fold((0, 0), |sum, (_, it)| (sum.0 + it.0, sum.1 + it.1));
        assert_eq!((stats.total_bytes(), stats.allocations()), sums, "account {index}");
        assert!(stats.peak_bytes() >= stats.live_bytes());
    }
}

fn run_model(accounts: Vec<Account>) {
    const ROUNDS: usize = 12;
    let rig = Rig::new(machine(4 * KIB, &NODES), config().policy(Policy::Preferred));
    let (blocks, quiet) = (Mutex::new(Vec::new()), Barrier::new(THREADS));
    let granted: [Mutex<Granted>; THREADS] = Default::default();
    let failure = Mutex::new(None);
    let work = |thread: usize| {
        let mut random = Random(thread as u64);
        for _ in 0..ROUNDS {
            let mut guard = None;
            for _ in 0..20 {
                let inside =
                    Some(random.below(accounts.len() + 1)).filter(|&it| it < accounts.len());
                drop(guard.take());
                guard = inside.map(|index| accounts[index].enter());
                let granted = &mut granted[thread].lock().unwrap();
                (0..random.below(40))
                    .for_each(|_| act(&rig, &mut random, inside, &blocks, granted));
            }
            // The threads stay inside their accounts, with their tabs open, while these are read.
            if quiet.wait().is_leader() {
                let blocks = blocks.lock().unwrap();
                let check = std::panic::AssertUnwindSafe(|| audit(&accounts, &blocks, &granted));
                std::panic::catch_unwind(check)
                    .err()
                    .into_iter()
                    .for_each(|it| *failure.lock().unwrap() = Some(it));
            }
            quiet.wait();
        }
    };
    thread::scope(|scope| (0..THREADS).for_each(|thread| _ = scope.spawn(move || work(thread))));
    if let Some(panic) = failure.into_inner().unwrap() {
        std::panic::resume_unwind(panic);
    }
    rig.audit(blocks.lock().unwrap().iter().map(|(block, _)| block));
    drop(blocks);
    audit(&accounts, &[], &granted);
    rig.finish();
}

#[test]
fn accounts_agree_with_a_shadow_count() {
    run_model(family());
}

#[test]
fn so_do_accounts_whose_ids_do_not_fit_a_byte() {
    let _low_ids: Vec<_> = (0..300).map(|_| Account::new("filler").unwrap()).collect();
    run_model(family());
}

#[test]
fn one_thread_has_an_exact_peak() {
    let (rig, account) = (one_node(config()), Account::new("peak").unwrap());
    let (mut random, mut blocks, mut peak) = (Random(1), Vec::new(), 0);
    let _inside = account.enter();
    for step in 0..3000 {
        match random.below(2) {
            0 => drop(blocks.pop()),
            _ => blocks.push(take(rig.pool(0), 1 + random.below(1 + step * 20))),
        }
        peak = peak.max(blocks.iter().map(Stamped::granted).sum());
        if step % 100 == 0 {
            assert_eq!(account.stats().peak_bytes(), peak);
        }
    }
}

#[test]
fn a_pool_refuses_at_the_accounts_limit_without_waiting_or_spilling() {
    for when_full in [WhenFull::Wait(PATIENCE), WhenFull::Spill] {
        let rig = Rig::new(machine(4 * KIB, &[0, 1]), config().when_full(when_full));
        for size in [16, KIB, 64 * KIB, 2 * MIB] {
            let account = Account::builder("query").limit(4 * MIB).build().unwrap();
            let (blocks, cause) = account.run(|| fill(rig.pool(0), size));
            assert_eq!((blocks.len() * size, cause), (4 * MIB, Cause::Account));
            let error = account.run(|| Stamped::new(rig.pool(1), size)).unwrap_err();
            assert_eq!((error.limit_bytes(), error.live_bytes()), (Some(4 * MIB), 4 * MIB));
            assert!(account.check().is_ok() && rig.pool(0).stats().failures() == 0);
        }
    }
}

#[test]
fn racing_threads_cannot_pass_a_parents_limit_by_more_than_their_slack() {
    let rig = one_node(config().policy(Policy::Preferred));
    for size in [100, 20 * KIB, 3 * MIB] {
        let tenant = Account::builder("tenant").limit(8 * MIB).build().unwrap();
        let start = Barrier::new(THREADS);
        let work = || {
            let request = Account::builder("request").parent(&tenant).build().unwrap();
            start.wait();
            request.run(|| fill(rig.pool(0), size).0)
        };
        let blocks: Vec<_> = thread::scope(|scope| {
            [(); THREADS]
                .map(|()| scope.spawn(work))
                .into_iter()
                .flat_map(|it| it.join().unwrap())
                .collect()
        });
        let live: usize = blocks.iter().map(Stamped::granted).sum();
        assert!(
            live <= 8 * MIB + THREADS * SLACK && live + THREADS * size + SLACK > 8 * MIB,
            "{live}"
        );
        assert_eq!(tenant.stats().live_bytes(), live);
    }
}

#[test]
fn a_realloc_needs_room_only_for_what_it_adds() {
    let rig = one_node(config());
    let account = Account::builder("sort").limit(3 * MIB).build().unwrap();
    let mut block = account.run(|| take(rig.pool(0), 2 * MIB));
    let _in_its_way = take(rig.pool(0), 2 * MIB);
    block.resize(3 * MIB).unwrap();
    assert_eq!(block.resize(4 * MIB).unwrap_err().cause(), Cause::Account);
    assert_eq!((account.stats().live_bytes(), account.stats().peak_bytes()), (3 * MIB, 3 * MIB));
}

#[test]
fn big_buffers_and_staging_are_charged_and_limited() {
    let rig = Rig::new(machine(4 * KIB, &[0, 1]), config());
    let staging = StagingPool::on(&rig.state, 0).build(()).unwrap();
    let account = Account::builder("load").limit(3 * MIB).build().unwrap();
    let big = || BigBufferBuilder::new(&rig.state).node(1).zeroed::<u8>(2 * MIB);
    let held = account.run(|| (big().unwrap(), staging.try_acquire(MIB).unwrap()));
    let on = |node: u32| account.stats().on_node(node).live_bytes();
    assert_eq!([on(0), on(1)], [MIB, 2 * MIB]);
    assert_eq!(account.run(big).unwrap_err().alloc_error().unwrap().cause(), Cause::Account);
    assert_eq!(account.run(|| staging.try_acquire(MIB)).unwrap_err().cause(), Cause::Account);
    drop(held);
    assert_eq!([on(0), on(1)], [0, 0]);
}

#[test]
fn a_pressure_callback_finds_the_largest_accounts_on_its_node() {
    // No other test uses these nodes.
    let rig = Rig::new(machine(4 * KIB, &[70, 71]), config().limit(8 * MIB));
    rig.state.on_pressure(|pressure| {
        assert!(Account::current().is_none());
        Account::largest_on(pressure.node(), 1).iter().for_each(Account::stop);
    });
    let accounts = ["small", "large", "elsewhere"].map(|name| Account::new(name).unwrap());
    let sizes = [(70, MIB), (70, 3 * MIB), (71, 5 * MIB)];
    let _blocks: Vec<_> = accounts
        .iter()
        .zip(sizes)
        .map(|(it, (node, size))| it.run(|| take(rig.pool(node), size)))
        .collect();
    assert_eq!(Account::largest_on(70, 5), [accounts[1].clone(), accounts[0].clone()]);
    assert_eq!(accounts[0].run(|| refusal(rig.pool(70), 6 * MIB)), Cause::Limit);
    assert_eq!(accounts.each_ref().map(|it| it.check().is_ok()), [true, false, true]);
    assert!(accounts[1].check().unwrap_err().is_stopped());
}
