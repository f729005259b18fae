//! What a log comes to. The fields' names are the keys of `--json`.

use serde::Serialize;

use super::reader::Event;

#[derive(Default, Serialize)]
pub(super) struct Summary {
    pub(super) pid: Option<u64>,
    pub(super) events: u64,
    pub(super) dropped: u64,
    pub(super) duration_ns: u64,
    pub(super) tensors: u64,
    pub(super) frees_of_unknown_blocks: u64,
    pub(super) warnings: Vec<String>,
    pub(super) nodes: Vec<NodeSummary>,
    pub(super) steps: Vec<StepSummary>,
    pub(super) accounts: Vec<AccountSummary>,
    pub(super) failures: Vec<Refused>,
    pub(super) cross_node_frees: Vec<Route>,
    pub(super) unmatched_deferred_free_count: usize,
    pub(super) unmatched_deferred_frees: Vec<Deferred>,
}

#[derive(Serialize)]
pub(super) struct NodeSummary {
    /// `None` for unplaced memory.
    pub(super) id: Option<u32>,
    pub(super) peak_bytes: u64,
    pub(super) peak_ns: u64,
    pub(super) live_bytes: u64,
    pub(super) allocations: u64,
    pub(super) remote_frees: u64,
    pub(super) waits: u64,
    pub(super) waited_ns: u64,
    pub(super) spills: u64,
    pub(super) failures: u64,
    pub(super) at_peak: Vec<Holding>,
    pub(super) never_freed: Vec<Holding>,
    #[serde(skip)]
    pub(super) timeline: Vec<(u64, u64)>,
}

impl NodeSummary {
    pub(super) fn name(&self) -> String {
        self.id.map_or("Unplaced".to_owned(), |id| format!("Node {id}"))
    }
}

#[derive(Serialize)]
pub(super) struct Holding {
    pub(super) operation: String,
    pub(super) bytes: u64,
    pub(super) blocks: u64,
}

/// All accounts of one name.
#[derive(Serialize)]
pub(super) struct AccountSummary {
    pub(super) name: String,
    pub(super) peak_bytes: u64,
    pub(super) live_bytes: u64,
}

#[derive(Serialize)]
pub(super) struct StepSummary {
    pub(super) id: i64,
    pub(super) handle: String,
    pub(super) peak_bytes: u64,
    pub(super) live_bytes: u64,
}

impl StepSummary {
    pub(super) fn new(id: i64, handle: String, peak_bytes: u64, live_bytes: u64) -> Self {
        let handle = match id {
            -1 => "constant folding".to_owned(),
            -2 => "kernel construction".to_owned(),
            -3 => "external tensor".to_owned(),
            -4 => "network buffer".to_owned(),
            -5 => "proto buffer".to_owned(),
            -6 => "unknown".to_owned(),
            _ => handle,
        };
        Self { id, handle, peak_bytes, live_bytes }
    }
}

#[derive(Serialize)]
pub(super) struct Refused {
    pub(super) ns: u64,
    pub(super) node: Option<u32>,
    pub(super) bytes: Option<u64>,
    pub(super) cause: String,
    pub(super) live_bytes: Option<u64>,
    pub(super) limit_bytes: Option<u64>,
    pub(super) step: i64,
    pub(super) operation: String,
}

impl From<&Event<'_>> for Refused {
    fn from(event: &Event) -> Self {
        let &Event { ns, node, bytes, live_bytes, limit_bytes, step, .. } = event;
        let (cause, operation) = (event.cause.clone().unwrap_or_default(), event.name.to_string());
        Self { ns, node, bytes, cause, live_bytes, limit_bytes, step, operation }
    }
}

#[derive(Serialize)]
pub(super) struct Route {
    pub(super) node: u32,
    pub(super) thread_node: u32,
    pub(super) bytes: u64,
    pub(super) blocks: u64,
}

#[derive(Serialize)]
pub(super) struct Deferred {
    pub(super) ns: u64,
    pub(super) address: u64,
    pub(super) bytes: Option<u64>,
    pub(super) step: i64,
    pub(super) operation: String,
}
