//! A kernel for tests: real memory, invented files and placement, and calls that fail on demand.

use std::collections::{BTreeSet, HashMap};
use std::ffi::CStr;

use parking_lot::{Mutex, MutexGuard};

use crate::os::{Access, Advice, Binding, Errno, Existing, Extent, Kernel, Linux};
use crate::types::NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    Read,
    Map(Access),
    Bind(Existing),
    Unmap,
    MakeWritable,
    Reset,
    Advise(Advice),
}

type Fault = Box<dyn FnMut(Call) -> Option<Errno> + Send>;

#[derive(Default)]
struct State {
    files: HashMap<String, Vec<u8>>,
    fault: Option<Fault>,
    calls: Vec<Call>,
    reserved: Vec<Extent>,
    bindings: Vec<(Extent, NodeId)>,
    address_space_limit: Option<usize>,
}

pub(crate) struct FakeKernel {
    page_size: usize,
    state: Mutex<State>,
}

impl FakeKernel {
    /// A machine with no files yet. Leaked, because pools keep their kernel for good.
    pub(crate) fn new(page_size: usize) -> &'static Self {
        Box::leak(Box::new(Self { page_size, state: Mutex::default() }))
    }

    /// For a test that makes pools. Its pages are real ones, and so no smaller than this host's.
    pub(crate) fn with_memory(page_size: usize) -> &'static Self {
        Self::new(page_size.max(Linux.page_size()))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Back to a machine with no files. Nothing may be mapped.
    pub(crate) fn clear(&self) {
        *self.state() = State::default();
    }

    pub(crate) fn set_file(&self, path: &str, contents: impl Into<Vec<u8>>) {
        self.state().files.insert(path.to_owned(), contents.into());
    }

    pub(crate) fn remove_file(&self, path: &str) {
        self.state().files.remove(path);
    }

    pub(crate) fn set_node_memory(&self, node: u32, total: usize, free: usize, cache: usize) {
        let fields = [("MemTotal", total), ("MemFree", free), ("Inactive(file)", cache)];
        let lines = fields.map(|(key, bytes)| format!("Node {node} {key}: {:8} kB\n", bytes >> 10));
        self.set_file(&format!("/sys/devices/system/node/node{node}/meminfo"), lines.concat());
    }

    /// Describes a machine of `(id, CPU list, bytes of memory)` nodes, in rising order of id.
    /// Distances grow with the difference of ids.
    pub(crate) fn set_nodes(&self, nodes: &[(u32, &str, usize)]) {
        let root = "/sys/devices/system/node";
        let list = |least_bytes: usize| {
            let chosen = nodes.iter().filter(|node| node.2 >= least_bytes);
            chosen.map(|node| node.0.to_string()).collect::<Vec<_>>().join(",") + "\n"
        };
        self.set_file(&format!("{root}/online"), list(0));
        self.set_file(&format!("{root}/has_memory"), list(1));
        for &(id, cpus, bytes) in nodes {
            let distance = |other: u32| if other == id { 10 } else { 20 + other.abs_diff(id) };
            let row: Vec<_> = nodes.iter().map(|other| distance(other.0).to_string()).collect();
            self.set_file(&format!("{root}/node{id}/distance"), row.join(" ") + "\n");
            self.set_file(&format!("{root}/node{id}/cpulist"), format!("{cpus}\n"));
            self.set_node_memory(id, bytes, bytes, 0);
        }
    }

    pub(crate) fn set_address_space_limit(&self, bytes: usize) {
        self.state().address_space_limit = Some(bytes);
    }

    /// From now on each call asks `fault` whether to fail.
    pub(crate) fn set_fault(&self, fault: impl FnMut(Call) -> Option<Errno> + Send + 'static) {
        self.state().fault = Some(Box::new(fault));
    }

    /// From now on every call that `chosen` picks fails with `errno`.
    pub(crate) fn refuse(&self, errno: Errno, chosen: fn(Call) -> bool) {
        self.set_fault(move |call| chosen(call).then_some(errno));
    }

    pub(crate) fn clear_fault(&self) {
        self.state().fault = None;
    }

    pub(crate) fn calls(&self) -> Vec<Call> {
        self.state().calls.clone()
    }

    /// Address space that was mapped without access, as reservations are, and is still mapped.
    pub(crate) fn reserved_bytes(&self) -> usize {
        self.state().reserved.iter().map(|extent| extent.len).sum()
    }

    pub(crate) fn reservations(&self) -> Vec<Extent> {
        self.state().reserved.clone()
    }

    /// The node that `address` was last bound to.
    pub(crate) fn bound_node(&self, address: usize) -> Option<NodeId> {
        let covers = |extent: &Extent| (extent.start..extent.end()).contains(&address);
        self.state().bindings.iter().rfind(|(extent, _)| covers(extent)).map(|&(_, node)| node)
    }

    fn enter(&self, call: Call) -> Result<(), Errno> {
        let mut state = self.state();
        state.calls.push(call);
        state.fault.as_mut().and_then(|fault| fault(call)).map_or(Ok(()), Err)
    }

    fn enter_on(&self, extent: Extent, call: Call) -> Result<(), Errno> {
        assert!(
            (extent.start | extent.len).is_multiple_of(self.page_size),
            "{call:?} on {extent:x?} would be rounded onto a neighbour"
        );
        self.enter(call)
    }
}

// SAFETY: memory calls go to the real kernel or fail without effect.
unsafe impl Kernel for FakeKernel {
    fn page_size(&self) -> usize {
        self.page_size
    }

    fn address_space_limit(&self) -> Option<usize> {
        self.state().address_space_limit
    }

    fn read(&self, path: &CStr, sink: &mut dyn FnMut(&[u8])) -> Result<(), Errno> {
        self.enter(Call::Read)?;
        let contents = self.state().files.get(&*path.to_string_lossy()).cloned();
        // Short pieces, so that readers meet a boundary inside most words.
        contents.ok_or(Errno::ENOENT)?.chunks(7).for_each(sink);
        Ok(())
    }

    fn subdirectories(&self, path: &CStr, found: &mut dyn FnMut(&[u8])) -> Result<(), Errno> {
        self.enter(Call::Read)?;
        let prefix = format!("{}/", path.to_string_lossy());
        let name = |file: &String| Some(file.strip_prefix(&prefix)?.split_once('/')?.0.to_owned());
        let names: BTreeSet<_> = self.state().files.keys().filter_map(name).collect();
        names.iter().for_each(|name| found(name.as_bytes()));
        Ok(())
    }

    fn map(&self, bytes: usize, access: Access) -> Result<Extent, Errno> {
        self.enter(Call::Map(access))?;
        let wanted = self.reserved_bytes().saturating_add(bytes);
        let limit = self.address_space_limit();
        // The page map is the whole process's, so other tests decide when it grows.
        if access == Access::None && limit.is_some_and(|limit| wanted > limit) {
            return Err(Errno::ENOMEM);
        }
        let whole_pages = bytes.next_multiple_of(self.page_size);
        let padded = Linux.map(whole_pages + self.page_size, access)?;
        let start = padded.start.next_multiple_of(self.page_size);
        let extent = Extent { start, len: whole_pages };
        for spare in [(padded.start, start), (extent.end(), padded.end())] {
            // SAFETY: the padding was mapped just above, and nobody has seen it.
            let _ = unsafe { Linux.unmap(Extent::between(spare.0, spare.1)) };
        }
        if access == Access::None {
            self.state().reserved.push(extent);
        }
        Ok(Extent { start, len: bytes })
    }

    fn map_hugetlb(&self, _: usize) -> Result<Extent, Errno> {
        Err(Errno::ENOMEM)
    }

    fn bind(&self, extent: Extent, binding: Binding<'_>, existing: Existing) -> Result<(), Errno> {
        self.enter_on(extent, Call::Bind(existing))?;
        let (Binding::Prefer(node) | Binding::Bind(node) | Binding::PreferWithin(node, _)) =
            binding
        else {
            return Ok(());
        };
        if self.bound_node(extent.start) != Some(node) {
            self.state().bindings.push((extent, node));
        }
        Ok(())
    }

    unsafe fn unmap(&self, extent: Extent) -> Result<(), Errno> {
        self.enter_on(extent, Call::Unmap)?;
        let mut state = self.state();
        let outside = |kept: &Extent| {
            [
                Extent::between(kept.start, kept.end().min(extent.start)),
                Extent::between(kept.start.max(extent.end()), kept.end()),
            ]
        };
        state.reserved = state.reserved.iter().flat_map(outside).filter(|e| e.len > 0).collect();
        state.bindings.retain(|(bound, _)| !(extent.start..extent.end()).contains(&bound.start));
        // SAFETY: the caller's promise is passed on.
        unsafe { Linux.unmap(extent) }
    }

    unsafe fn reset(&self, extent: Extent) -> Result<(), Errno> {
        self.enter_on(extent, Call::Reset)?;
        // SAFETY: the caller's promise is passed on.
        unsafe { Linux.reset(extent) }
    }

    unsafe fn make_writable(&self, extent: Extent) -> Result<(), Errno> {
        self.enter_on(extent, Call::MakeWritable)?;
        // SAFETY: the caller's promise is passed on.
        unsafe { Linux.make_writable(extent) }
    }

    unsafe fn advise(&self, extent: Extent, advice: Advice) -> Result<(), Errno> {
        self.enter_on(extent, Call::Advise(advice))?;
        // Nothing is really locked, and the real kernel may be too old for that advice.
        let advice = if advice == Advice::DiscardLocked { Advice::Discard } else { advice };
        // SAFETY: the caller's promise is passed on.
        unsafe { Linux.advise(extent, advice) }
    }
}
