//! `with` blocks that change NumPy's handler.
//!
//! They are native so that no signal can come between a block's end and the handler's return.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use numapool::{NodePool, WhenFull};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::handler::{self, Route};
use crate::{errors, state};

/// The blocks that one object has open, which may be nested or in several threads and tasks.
#[derive(Default)]
pub(crate) struct Blocks(Mutex<HashMap<usize, Block>>);

struct Block {
    /// Keeps the address by which the block is found from being used again.
    _own: Py<PyCapsule>,
    earlier: Py<PyCapsule>,
    depth: usize,
}

impl Blocks {
    /// `change` is given the route of the enclosing block, or else one to the thread's own node.
    pub(crate) fn enter(&self, py: Python<'_>, change: impl FnOnce(&mut Route)) -> PyResult<()> {
        let earlier = handler::current(py)?;
        let mut route = handler::route_of(&earlier).map_or_else(local_route, Ok)?;
        change(&mut route);
        let depth = route.depth + 1;
        let own = handler::for_route(py, Route { depth, ..route })?;
        handler::set(&own)?;
        errors::forget_refusal();
        let (address, block) =
            (own.as_ptr().addr(), Block { _own: own.unbind(), earlier: earlier.unbind(), depth });
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(address, block);
        Ok(())
    }

    pub(crate) fn exit(&self, raised: &Bound<'_, PyAny>) -> PyResult<()> {
        let current = handler::current(raised.py())?;
        let depth = handler::route_of(&current).map_or(0, |route| route.depth);
        let mut open = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let block = open.remove(&current.as_ptr().addr()).or_else(|| {
            // A generator that yields inside a block leaves that block's handler behind. An outer
            // block still ends, and the generator's then has nothing left to undo.
            let only = open.keys().next().copied().filter(|_| open.len() == 1)?;
            open.remove(&only).filter(|block| block.depth < depth)
        });
        drop(open);
        block.map_or(Ok(()), |block| handler::set(block.earlier.bind(raised.py())))?;
        errors::explain(raised)
    }
}

fn local_route() -> PyResult<Route> {
    let pool = state()?.local_pool().map_err(errors::from_error)?.when_full(WhenFull::Fail);
    Ok(Route { pool, follows_thread: true, waits: false, account: None, depth: 0 })
}

/// A `with` block inside which NumPy puts its arrays on one node. `numapool.on_node` makes it.
#[pyclass(frozen, module = "numapool")]
pub(crate) struct NodeScope {
    /// `None` keeps the enclosing block's node, or follows the thread.
    pool: Option<NodePool>,
    waits: bool,
    blocks: Blocks,
}

#[pymethods]
impl NodeScope {
    #[new]
    fn new(node: Option<u32>, wait: f64, spill: bool) -> PyResult<Self> {
        let when_full = match wait > 0.0 {
            true => WhenFull::Wait(Duration::try_from_secs_f64(wait).unwrap_or(Duration::MAX)),
            false if spill => WhenFull::Spill,
            false => WhenFull::Fail,
        };
        let pool_of = |node| state()?.pool(node).map_err(errors::from_error);
        let pool = node.map(pool_of).transpose()?.map(|pool| pool.when_full(when_full));
        Ok(Self { pool, waits: wait > 0.0, blocks: Blocks::default() })
    }

    fn __enter__(&self, py: Python<'_>) -> PyResult<()> {
        self.blocks.enter(py, |route| {
            if let Some(pool) = self.pool {
                (route.pool, route.follows_thread, route.waits) = (pool, false, self.waits);
            }
        })
    }

    #[pyo3(signature = (_kind, raised, _traceback, /))]
    fn __exit__(
        &self,
        _kind: &Bound<'_, PyAny>,
        raised: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        self.blocks.exit(raised)
    }
}
