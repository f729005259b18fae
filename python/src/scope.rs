//! `with` blocks that change NumPy's handler.
//!
//! They are native so that no signal can come between a block's end and the handler's return.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use numapool::{NodePool, WhenFull};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::handler::{self, Route};
use crate::{errors, state};

/// The blocks of one object, which may be nested or in several threads and tasks.
#[derive(Default)]
pub(crate) struct Blocks(Arc<()>);

/// One `with` block. Its handler leads to it, and it leads to the enclosing one's handler.
pub(crate) struct Block {
    owner: Arc<()>,
    /// `None` once the block's handler has been taken off.
    earlier: Mutex<Option<Py<PyCapsule>>>,
    /// It ended under a later block, whose own end goes back past it. Relaxed: the GIL orders it.
    has_ended_early: AtomicBool,
}

impl Block {
    fn of(handler: &Bound<'_, PyCapsule>) -> Option<Arc<Self>> {
        handler::route_of(handler)?.block
    }

    fn earlier(&self) -> MutexGuard<'_, Option<Py<PyCapsule>>> {
        self.earlier.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether the running code is a generator's, plain or asynchronous.
fn is_in_generator(py: Python<'_>) -> bool {
    const GENERATOR_FLAGS: u32 = 0x20 | 0x200;
    let flags = || {
        py.import("sys")?
            .call_method0("_getframe")?
            .getattr("f_code")?
            .getattr("co_flags")?
            .extract::<u32>()
    };
    flags().is_ok_and(|flags: u32| flags & GENERATOR_FLAGS != 0)
}

impl Blocks {
    /// `change` is given the route of the enclosing block, or else one to the thread's own node.
    pub(crate) fn enter(&self, py: Python<'_>, change: impl FnOnce(&mut Route)) -> PyResult<()> {
        let earlier = handler::current(py)?;
        let mut route = handler::route_of(&earlier).map_or_else(local_route, Ok)?;
        route.is_for_new_arrays = false;
        change(&mut route);
        let (owner, earlier) = (self.0.clone(), Mutex::new(Some(earlier.unbind())));
        route.block = Some(Arc::new(Block { owner, earlier, has_ended_early: false.into() }));
        handler::set(&handler::for_route(py, route)?)?;
        errors::forget_refusal();
        Ok(())
    }

    /// A generator that yields inside a block leaves that block's handler behind. An outer block's end takes
    /// it off too. The generator's own end must not take off blocks that its caller has entered since.
    pub(crate) fn exit(&self, raised: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = raised.py();
        let enclosing = |block: &Arc<Block>| Block::of(block.earlier().as_ref()?.bind(py));
        let open = std::iter::successors(Block::of(&handler::current(py)?), enclosing);
        let is_own = |block: &Block| {
            Arc::ptr_eq(&block.owner, &self.0) && !block.has_ended_early.load(Relaxed)
        };
        match open.enumerate().find(|(_, block)| is_own(block)) {
            Some((1.., block)) if is_in_generator(py) => block.has_ended_early.store(true, Relaxed),
            Some((_, block)) => take_off(py, block)?,
            None => {}
        }
        errors::explain(raised)
    }
}

fn take_off(py: Python<'_>, mut block: Arc<Block>) -> PyResult<()> {
    loop {
        let Some(earlier) = block.earlier().take() else { return Ok(()) };
        match Block::of(earlier.bind(py))
            .filter(|it| it.has_ended_early.load(Relaxed) && it.earlier().is_some())
        {
            Some(ended) => block = ended,
            None => return handler::set(earlier.bind(py)),
        }
    }
}

fn local_route() -> PyResult<Route> {
    let pool = state()?.local_pool().map_err(errors::from_error)?.when_full(WhenFull::Fail);
    Ok(Route {
        pool,
        follows_thread: true,
        waits: false,
        account: None,
        is_for_new_arrays: false,
        block: None,
    })
}

/// A `with` block inside which NumPy puts its arrays on one node. `numapool.on_node` makes it.
#[pyclass(frozen, module = "numapool")]
pub(crate) struct NodeScope {
    /// `None` keeps the enclosing block's node, or follows the thread.
    pool: Option<NodePool>,
    waits: bool,
    is_for_new_arrays: bool,
    blocks: Blocks,
}

#[pyfunction]
pub(crate) fn node_scope(
    node: Option<u32>,
    wait: f64,
    spill: bool,
    is_for_new_arrays: bool,
) -> PyResult<NodeScope> {
    let when_full = match wait > 0.0 {
        true => WhenFull::Wait(Duration::try_from_secs_f64(wait).unwrap_or(Duration::MAX)),
        false if spill => WhenFull::Spill,
        false => WhenFull::Fail,
    };
    let pool_of = |node| state()?.pool(node).map_err(errors::from_error);
    let pool = node.map(pool_of).transpose()?.map(|pool| pool.when_full(when_full));
    Ok(NodeScope { pool, waits: wait > 0.0, is_for_new_arrays, blocks: Blocks::default() })
}

#[pymethods]
impl NodeScope {
    fn __enter__(&self, py: Python<'_>) -> PyResult<()> {
        self.blocks.enter(py, |route| {
            route.is_for_new_arrays = self.is_for_new_arrays;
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
