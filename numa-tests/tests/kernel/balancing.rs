//! Automatic NUMA balancing moves pages to the thread that uses them, unless a policy forbids it.

use numa_tests::Machine::TwoNodes;
use numa_tests::{MIB, Test, balancer, guest, pages, sys};
use numapool::{BigBufferBuilder, Policy, PoolConfig, ProcessLimit, ProcessState};

use crate::block::{Block, census, mixture};

pub fn tests() -> Vec<Test> {
    vec![
        Test::guest_only(only_first_touch_pages_follow_their_writer, &[TwoNodes]),
        Test::guest_only(balancing_is_a_limit_where_mbind_is_denied, &[TwoNodes]),
    ]
}

fn only_first_touch_pages_follow_their_writer() {
    guest::set_balancing(true);
    let states = [Policy::FirstTouch, Policy::Strict, Policy::Preferred, Policy::Bind]
        .map(|policy| ProcessState::with_config(PoolConfig::new().policy(policy)).unwrap());
    let mut mixtures =
        sys::run_on_node(1, || states.each_ref().map(|state| mixture(state.pool(1).unwrap())));
    let mut big = BigBufferBuilder::new(&states[1]).node(1).zeroed::<u8>(4 * MIB).unwrap();
    census(&mixtures[0]).assert_all_on(1);

    balancer::draw_pages(1, 0, || {
        mixtures.iter_mut().flatten().for_each(Block::write);
        big.iter_mut().step_by(sys::page_size()).for_each(|byte| *byte = 1);
    });
    let [first_touch, bound @ ..] = &mixtures;
    census(first_touch).assert_share_on(0, 50.0);
    bound.iter().for_each(|blocks| census(blocks).assert_all_on(1));
    pages::assert_on(1, &big);
}

fn balancing_is_a_limit_where_mbind_is_denied() {
    let is_listed_when = |is_on| {
        guest::set_balancing(is_on);
        ProcessLimit::detect().unwrap().iter().any(|limit| limit.name() == "numa-balancing")
    };
    assert!(!is_listed_when(true));
    sys::deny_calls(sys::DENIED_BY_DOCKER, libc::EPERM);
    assert!(is_listed_when(true) && !is_listed_when(false));
}
