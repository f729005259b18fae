//! The benchmark's settings.

use std::time::Duration;

use super::plan::Plan;
use super::{Measurement, Report, measure};
use crate::config::{PoolConfig, WhenFull};
use crate::registry::ProcessState;
use crate::types::{Error, NodeId, NodeSet};

/// Sets up and runs the benchmark. It uses pools and threads of its own, and leaves the calling
/// thread as it was.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Bench {
    pub(super) quick: bool,
    pub(super) nodes: Option<NodeSet>,
    pub(super) size: Option<usize>,
    pub(super) threads: Option<usize>,
    pub(super) time: Option<Duration>,
    pub(super) only: Option<Vec<Measurement>>,
}

impl Bench {
    /// Every measurement, on every node and CPU that this process may use, in about a minute.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes fewer and shorter samples on smaller buffers, to finish in seconds.
    pub fn quick(self, quick: bool) -> Self {
        Self { quick, ..self }
    }

    /// Uses only the CPUs and the memory of these nodes.
    pub fn nodes(self, nodes: impl IntoIterator<Item: Into<NodeId>>) -> Self {
        Self { nodes: Some(nodes.into_iter().map(Into::into).collect()), ..self }
    }

    /// The bytes of each node's buffer, which its threads divide. By default it is several times
    /// the last-level cache. A buffer that does not fit shrinks, with a [`Note`](super::Note).
    pub fn size(self, bytes: usize) -> Self {
        Self { size: Some(bytes), ..self }
    }

    /// Measures bandwidth on at most this many of a node's CPUs, the lowest numbers first.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The time that all samples share, up to a day. Filling the buffers comes on top. If it is too
    /// short for their number, the run takes longer, with a [`Note`](super::Note).
    pub fn time(self, time: Duration) -> Self {
        Self { time: Some(time), ..self }
    }

    /// Makes only these measurements.
    pub fn only(self, measurements: impl IntoIterator<Item = impl Into<Measurement>>) -> Self {
        Self { only: Some(measurements.into_iter().map(Into::into).collect()), ..self }
    }

    /// Runs the benchmark.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, a chosen node cannot be used, no node can hold a buffer, or a
    /// thread cannot be started or pinned.
    pub fn run(&self) -> Result<Report, Error> {
        self.run_with_progress(|_| ())
    }

    /// As [`run`](Self::run), and calls `progress` on this thread before each step.
    pub fn run_with_progress(&self, mut progress: impl FnMut(Progress)) -> Result<Report, Error> {
        let state = ProcessState::with_config(PoolConfig::new().when_full(WhenFull::Fail))?;
        measure::all(&state, &Plan::new(self, state.topology())?, &mut progress)
    }
}

/// How far a run has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub(super) done: usize,
    pub(super) total: usize,
    pub(super) memory_node: NodeId,
    pub(super) measurement: Measurement,
}

impl Progress {
    /// The steps that are over.
    pub fn done(&self) -> usize {
        self.done
    }

    /// The steps of the whole run.
    pub fn total(&self) -> usize {
        self.total
    }

    /// What the next step measures.
    pub fn measurement(&self) -> Measurement {
        self.measurement
    }

    /// The node whose memory the next step uses; the first, if it uses several.
    pub fn memory_node(&self) -> NodeId {
        self.memory_node
    }
}
