//! Replays events in one pass. Only the table of live blocks can grow without a bound.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::accounts::{Accounts, Name};
use super::node::{Node, Share};
use super::reader::{Event, Header, Kind};
use super::summary::{Deferred, Holding, NodeSummary, Refused, Route, StepSummary, Summary};

/// Lists of steps, accounts, failures and deferred frees are cut to this.
const LISTED: usize = 1000;
const MOST_OPERATIONS: usize = 10_000;
const IDLE_STEPS_KEPT: usize = 50_000;

struct Block {
    bytes: u64,
    step: i64,
    born_after_peaks: u64,
    operation: u32,
    node: Option<u32>,
    account: Option<Name>,
}

#[derive(Default)]
struct Step {
    handle: String,
    live: u64,
    peak: u64,
}

#[derive(Default)]
struct Operations(HashMap<String, u32>);

impl Operations {
    /// Zero stands for no name.
    fn id(&mut self, name: &str) -> u32 {
        if name.is_empty() {
            return 0;
        }
        if let Some(&id) = self.0.get(name) {
            return id;
        }
        let name = if self.0.len() < MOST_OPERATIONS { name } else { "(further operations)" };
        let next = self.0.len() as u32 + 1;
        *self.0.entry(name.to_owned()).or_insert(next)
    }
}

#[derive(Default)]
pub(super) struct Replay {
    summary: Summary,
    blocks: HashMap<u64, Block>,
    deferred: HashMap<u64, Deferred>,
    nodes: BTreeMap<Option<u32>, Node>,
    steps: BTreeMap<i64, Step>,
    steps_when_pruned: usize,
    operations: Operations,
    accounts: Accounts,
    routes: BTreeMap<(u32, u32), Share>,
    has_ended: bool,
    has_gone_back: bool,
}

impl Replay {
    pub(super) fn apply(&mut self, event: &Event) {
        let (address, bytes) = (event.address.unwrap_or(0), event.bytes.unwrap_or(0));
        self.summary.events += u64::from(event.event != Kind::End);
        self.has_gone_back |= event.ns < self.summary.duration_ns;
        self.summary.duration_ns = self.summary.duration_ns.max(event.ns);
        match event.event {
            Kind::Allocate => self.allocate(event, address, bytes),
            Kind::Free if event.deferred => {
                let (operation, step) = (event.name.to_string(), event.step);
                let bytes = self.blocks.get(&address).map(|block| block.bytes).or(event.bytes);
                let deferred = Deferred { ns: event.ns, address, bytes, step, operation };
                self.deferred.insert(address, deferred);
            }
            Kind::Free => self.free(event, address, bytes),
            Kind::Resize => match self.blocks.remove(&address) {
                Some(block) => {
                    self.count(event.ns, &block, bytes as i64 - block.bytes as i64, 0);
                    self.blocks.insert(address, Block { bytes, ..block });
                }
                None => self.allocate(event, address, bytes),
            },
            Kind::Step => self.step(event.step).handle = event.name.to_string(),
            Kind::TensorAllocate => self.name_after_tensor(event, address),
            Kind::Wait => {
                let node = self.node(event.node);
                node.waits += 1;
                node.waited_ns = node.waited_ns.saturating_add(event.waited_ns.unwrap_or(0));
            }
            Kind::Spill => self.node(event.node).spills += 1,
            Kind::Failure => {
                self.node(event.node).failures += 1;
                if self.summary.failures.len() < LISTED {
                    self.summary.failures.push(Refused::from(event));
                }
            }
            Kind::End => {
                (self.has_ended, self.summary.dropped) = (true, event.dropped.unwrap_or(0))
            }
            Kind::TensorFree | Kind::TensorOutput | Kind::Grow | Kind::Release | Kind::Other => {}
        }
    }

    fn node(&mut self, id: Option<u32>) -> &mut Node {
        self.nodes.entry(id).or_default()
    }

    fn step(&mut self, id: i64) -> &mut Step {
        if self.steps.len() > 2 * self.steps_when_pruned.max(IDLE_STEPS_KEPT) {
            self.prune_steps();
        }
        self.steps.entry(id).or_default()
    }

    /// Forgets old steps that hold nothing and whose peak is too low to be listed.
    fn prune_steps(&mut self) {
        let mut ranks: Vec<_> = self.steps.iter().map(|(&id, it)| (Reverse(it.peak), id)).collect();
        let last_listed = *ranks.select_nth_unstable(LISTED).1;
        let recent = self.steps.keys().nth_back(IDLE_STEPS_KEPT / 2).copied().unwrap_or(0);
        self.steps
            .retain(|&id, it| it.live > 0 || id >= recent || (Reverse(it.peak), id) <= last_listed);
        self.steps_when_pruned = self.steps.len();
    }

    fn count(&mut self, ns: u64, block: &Block, bytes: i64, blocks: i64) {
        self.node(block.node).change(ns, block.operation, bytes, blocks);
        self.count_in_step(block.step, bytes);
        block.account.iter().for_each(|account| self.accounts.change(account, bytes));
    }

    fn count_in_step(&mut self, id: i64, bytes: i64) {
        let step = self.step(id);
        step.live = step.live.saturating_add_signed(bytes);
        step.peak = step.peak.max(step.live);
    }

    fn allocate(&mut self, event: &Event, address: u64, bytes: u64) {
        // The address is in use only if its free was dropped.
        if let Some(old) = self.blocks.remove(&address) {
            self.count(event.ns, &old, -(old.bytes as i64), -1);
        }
        let (operation, account) =
            (self.operations.id(&event.name), self.accounts.named(&event.account, LISTED));
        let node = self.node(event.node);
        node.allocations += 1;
        let born_after_peaks = node.peaks_seen();
        let block = Block {
            bytes,
            step: event.step,
            born_after_peaks,
            operation,
            node: event.node,
            account,
        };
        self.count(event.ns, &block, bytes as i64, 1);
        self.blocks.insert(address, block);
    }

    fn free(&mut self, event: &Event, address: u64, bytes: u64) {
        if !self.deferred.is_empty() {
            self.deferred.remove(&address);
        }
        if let (Some(node), Some(from)) = (event.node, event.thread_node)
            && from != node
        {
            self.node(event.node).remote_frees += 1;
            let route = self.routes.entry((node, from)).or_default();
            (route.bytes, route.blocks) = (route.bytes.saturating_add(bytes), route.blocks + 1);
        }
        match self.blocks.remove(&address) {
            Some(block) => self.count(event.ns, &block, -(block.bytes as i64), -1),
            None => self.summary.frees_of_unknown_blocks += 1,
        }
    }

    /// A block that was allocated outside any operation or step takes those of its tensor.
    fn name_after_tensor(&mut self, event: &Event, address: u64) {
        self.summary.tensors += 1;
        let Some(mut block) = self.blocks.remove(&address) else { return };
        if block.operation == 0 {
            block.operation = self.operations.id(&event.name);
            self.node(block.node).rename(0, block.operation, block.bytes, block.born_after_peaks);
        }
        if block.step == -6 {
            self.count_in_step(block.step, -(block.bytes as i64));
            block.step = event.step;
            self.count_in_step(block.step, block.bytes as i64);
        }
        self.blocks.insert(address, block);
    }

    pub(super) fn finish(self, header: &Header, cut_at: Option<u64>) -> Summary {
        let mut summary = self.summary;
        (summary.pid, summary.dropped) = (header.pid, summary.dropped.max(header.dropped));
        summary.warnings.extend(match cut_at {
            Some(line) => Some(format!("line {line} is cut off; the log was read up to it")),
            None if self.has_ended => None,
            None => Some("the log has no end: its process is running, or did not call exit".into()),
        });
        if self.has_gone_back {
            let warning = "time goes back, so this is not one log and its figures may be wrong";
            summary.warnings.push(warning.into());
        }
        if summary.dropped > 0 {
            let dropped = summary.dropped;
            summary
                .warnings
                .push(format!("{dropped} events were dropped, so figures may be wrong"));
        }

        let names: HashMap<_, _> = self.operations.0.iter().map(|(name, &id)| (id, name)).collect();
        let holdings = |shares: &mut dyn Iterator<Item = (u32, Share)>| {
            let holding = |(id, Share { bytes, blocks })| {
                let operation = names.get(&id).map_or(String::new(), |&name| name.clone());
                Holding { operation, bytes, blocks }
            };
            let mut list: Vec<_> = shares.filter(|(_, it)| it.blocks > 0).map(holding).collect();
            list.sort_by(|a, b| (b.bytes, &a.operation).cmp(&(a.bytes, &b.operation)));
            list
        };
        for (id, mut node) in self.nodes {
            node.timeline.note(summary.duration_ns, node.live);
            summary.nodes.push(NodeSummary {
                id,
                peak_bytes: node.peak,
                peak_ns: node.peak_ns,
                live_bytes: node.live,
                allocations: node.allocations,
                remote_frees: node.remote_frees,
                waits: node.waits,
                waited_ns: node.waited_ns,
                spills: node.spills,
                failures: node.failures,
                at_peak: holdings(&mut node.at_peak()),
                never_freed: holdings(&mut node.at_end()),
                timeline: node.timeline.points(),
            });
        }
        summary.nodes.sort_by_key(|node| node.id.is_none());

        let step = |(id, Step { handle, live, peak })| StepSummary::new(id, handle, peak, live);
        summary.steps = self.steps.into_iter().map(step).collect();
        summary.steps.sort_by_key(|step| Reverse(step.peak_bytes));
        summary.steps.truncate(LISTED);
        summary.accounts = self.accounts.highest(LISTED);
        summary.unmatched_deferred_free_count = self.deferred.len();
        summary.unmatched_deferred_frees = self.deferred.into_values().collect();
        summary.unmatched_deferred_frees.sort_by_key(|it| (it.ns, it.address));
        summary.unmatched_deferred_frees.truncate(LISTED);
        let route = |((node, thread_node), Share { bytes, blocks })| Route {
            node,
            thread_node,
            bytes,
            blocks,
        };
        summary.cross_node_frees = self.routes.into_iter().map(route).collect();
        summary.cross_node_frees.sort_by_key(|route| Reverse(route.bytes));
        summary
    }
}
