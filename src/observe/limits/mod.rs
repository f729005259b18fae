//! What holds this process back, and how to lift it.

use std::ffi::CStr;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

use crate::os::cgroup::CgroupMount;
use crate::os::thread::{self, MemoryPolicy};
use crate::os::{self, Binding, Errno, Existing, Extent, Kernel, Linux, nodes, text};
use crate::topology::{Node, Topology};
use crate::types::{ByteSize, CpuSet, Error, KIB, NodeId, NodeSet};

/// A setting of the kernel, the container or the parent process that restricts where memory can
/// go, or how much of it.
///
/// ```
/// for limit in numapool::ProcessLimit::detect()? {
///     eprintln!("{}: {}; {}", limit.name(), limit.effect(), limit.remedy());
/// }
/// # Ok::<(), numapool::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcessLimit {
    name: &'static str,
    effect: String,
    remedy: &'static str,
}

impl ProcessLimit {
    /// The limits on the calling process. A setting that cannot be read is left out.
    pub fn detect() -> Result<Vec<Self>, Error> {
        let (kernel, topology) = (&Linux, Topology::detect()?);
        let unbound = try_binding().err().and_then(binding);
        let unsettled = unbound.as_ref().and_then(|_| balancing(kernel));
        let limits = [
            hidden_nodes(&topology),
            unbound,
            unsettled,
            os::page_nodes(&[0], &mut [0]).err().and_then(page_query),
            cpuset(kernel, &topology),
            cpu_mask(&topology),
            thread::memory_policy().ok().and_then(inherited_policy),
            cgroup(kernel),
            unmounted_cgroup(kernel),
            soft_limit(Resource::RLIMIT_AS).and_then(address_space),
            overcommit(kernel),
            huge_pages(kernel),
            soft_limit(Resource::RLIMIT_MEMLOCK).and_then(|most| memlock(kernel, most)),
        ];
        Ok(limits.into_iter().flatten().collect())
    }

    /// A fixed word for programs to match on: `sysfs`, `mbind`, `numa-balancing`, `move-pages`,
    /// `cpuset`, `cpu-mask`, `numactl`, `cgroup`, `cgroup-mount`, `address-space`, `overcommit`,
    /// `huge-pages` or `memlock`. More may come.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What the limit is and what follows from it, for people.
    pub fn effect(&self) -> &str {
        &self.effect
    }

    /// How to lift it, for people.
    pub fn remedy(&self) -> &str {
        self.remedy
    }
}

fn limit(
    name: &'static str,
    effect: impl Into<String>,
    remedy: &'static str,
) -> Option<ProcessLimit> {
    Some(ProcessLimit { name, effect: effect.into(), remedy })
}

fn hidden_nodes(topology: &Topology) -> Option<ProcessLimit> {
    if topology.nodes_are_known() {
        return None;
    }
    let effect = "/sys/devices/system/node is missing or hidden, so the nodes' CPUs are unknown: no \
                  worker can be pinned, and the global heap leaves placement to the kernel";
    limit("sysfs", effect, "mount sysfs at /sys, read-only if need be")
}

/// How a call is unavailable, and the remedy, which is `if_denied` for a system-call filter.
fn unavailable(errno: Errno, if_denied: &'static str) -> Option<(&'static str, &'static str)> {
    match errno {
        Errno::EPERM => Some(("denied", if_denied)),
        Errno::ENOSYS => Some((
            "missing",
            "use a kernel with CONFIG_NUMA, and a sandbox that passes the call on",
        )),
        _ => None,
    }
}

/// An empty range changes nothing, yet the call has to pass any filter.
fn try_binding() -> Result<(), Errno> {
    Linux.bind(Extent { start: 0, len: 0 }, Binding::Prefer(NodeId::new(0)), Existing::Ignore)
}

fn binding(errno: Errno) -> Option<ProcessLimit> {
    let if_denied = "allow it in the seccomp profile (in Docker, --cap-add SYS_NICE)";
    let (state, remedy) = unavailable(errno, if_denied)?;
    let effect = format!(
        "mbind is {state}, so pools fall back to first touch: pages are not verified, and go to \
         another node if page cache fills theirs"
    );
    limit("mbind", effect, remedy)
}

/// It leaves alone the ranges that `mbind` has given a policy.
fn balancing(kernel: &dyn Kernel) -> Option<ProcessLimit> {
    let mode = text::read_number(kernel, c"/proc/sys/kernel/numa_balancing").ok()??;
    if mode == 0 || nodes::with_memory(kernel).ok()?.iter().count() < 2 {
        return None;
    }
    let effect = "automatic NUMA balancing is on, and moves first-touch pages to whichever node \
                  uses them";
    limit("numa-balancing", effect, "allow mbind, or set kernel.numa_balancing to 0 on the host")
}

fn page_query(errno: Errno) -> Option<ProcessLimit> {
    let if_denied = "allow it in the seccomp profile, or read /proc/PID/numa_maps";
    let (state, remedy) = unavailable(errno, if_denied)?;
    let effect = format!("move_pages is {state}, so the kernel will not say where pages are");
    limit("move-pages", effect, remedy)
}

fn cpuset(kernel: &dyn Kernel, topology: &Topology) -> Option<ProcessLimit> {
    let allowed = NodeSet::from(&nodes::in_cpuset(kernel)?);
    let with_memory = topology.nodes().iter().filter(|node| node.memory_bytes() != Some(0));
    let barred: NodeSet = with_memory.map(Node::id).filter(|&id| !allowed.contains(id)).collect();
    if barred.is_empty() {
        return None;
    }
    let effect = format!("the cpuset allows memory on {}, not {barred}", named(&allowed));
    limit("cpuset", effect, "widen cpuset.mems (in Docker, --cpuset-mems)")
}

fn cpu_mask(topology: &Topology) -> Option<ProcessLimit> {
    let cpus = |of: fn(&Node) -> &CpuSet| -> CpuSet {
        topology.nodes().iter().flat_map(|node| of(node).iter()).collect()
    };
    let (online, allowed) = (cpus(Node::cpus), cpus(Node::allowed_cpus));
    if allowed == online {
        return None;
    }
    let effect = format!("of CPUs {online}, workers may run only on {allowed}");
    limit("cpu-mask", effect, "widen taskset, numactl or cpuset.cpus (in Docker, --cpuset-cpus)")
}

fn inherited_policy(policy: MemoryPolicy) -> Option<ProcessLimit> {
    const ELSEWHERE: &str = "which governs only memory outside the pools";
    let (verb, nodes, consequence) = match &policy {
        MemoryPolicy::Local => return None,
        MemoryPolicy::Bind(nodes) => ("binds memory to", nodes, "so no other node has a pool"),
        MemoryPolicy::Prefer(nodes) => ("prefers", nodes, ELSEWHERE),
        MemoryPolicy::Interleave(nodes) => ("interleaves over", nodes, ELSEWHERE),
    };
    let effect = format!("the inherited policy {verb} {}, {consequence}", named(&nodes.into()));
    limit("numactl", effect, "start without numactl's memory options or systemd's NUMAPolicy")
}

fn cgroup(kernel: &dyn Kernel) -> Option<ProcessLimit> {
    let memory = CgroupMount::find(kernel).ok()??.memory(kernel, usize::MAX).ok()??;
    let [most, left] = [memory.limit, memory.available].map(ByteSize::new);
    let effect = format!("all nodes share a memory limit of {most}, with {left} left");
    limit(
        "cgroup",
        effect,
        "raise memory.max, memory.high or memory.limit_in_bytes (in Docker, --memory)",
    )
}

fn unmounted_cgroup(kernel: &dyn Kernel) -> Option<ProcessLimit> {
    if CgroupMount::find(kernel).ok()?.is_some() {
        return None;
    }
    // A kernel without cgroups has no such file.
    kernel.read(c"/proc/self/cgroup", &mut |_| {}).ok()?;
    let effect = "no memory cgroup is mounted, so a limit there cannot be seen, and the kernel may \
                  kill where a strict pool would have refused";
    limit("cgroup-mount", effect, "mount cgroup2 at /sys/fs/cgroup, read-only if need be")
}

fn soft_limit(resource: Resource) -> Option<ByteSize> {
    let (soft, _) = getrlimit(resource).ok()?;
    (soft != RLIM_INFINITY).then_some(ByteSize::new(soft as usize))
}

fn address_space(most: ByteSize) -> Option<ProcessLimit> {
    let effect = format!("RLIMIT_AS is {most}, and reserved addresses count as well as memory");
    limit("address-space", effect, "raise `ulimit -v` (in systemd, LimitAS)")
}

fn overcommit(kernel: &dyn Kernel) -> Option<ProcessLimit> {
    const NEVER_OVERCOMMIT: usize = 2;
    if text::read_number(kernel, c"/proc/sys/vm/overcommit_memory") != Ok(Some(NEVER_OVERCOMMIT)) {
        return None;
    }
    let effect =
        match text::read_fields(kernel, c"/proc/meminfo", ["CommitLimit:", "Committed_AS:"]) {
            Ok([Some(most), Some(used)]) => {
                let left = ByteSize::new(most.saturating_sub(used).saturating_mul(KIB));
                format!("overcommit is strict, and the machine has {left} left to commit")
            }
            _ => "overcommit is strict, so free memory can be refused".to_owned(),
        };
    limit("overcommit", effect, "raise vm.overcommit_ratio, or set vm.overcommit_memory to 0")
}

fn huge_pages(kernel: &dyn Kernel) -> Option<ProcessLimit> {
    let is_never = has_word(kernel, c"/sys/kernel/mm/transparent_hugepage/enabled", b"[never]");
    let for_process = text::read_fields(kernel, c"/proc/self/status", ["THP_enabled:"]);
    let (state, remedy) = match (is_never, for_process) {
        (Ok(true), _) => ("off", "write madvise to /sys/kernel/mm/transparent_hugepage/enabled"),
        (Ok(false), Ok([Some(0)])) => {
            ("off for this process", "start it from a parent without PR_SET_THP_DISABLE")
        }
        (Err(Errno::ENOENT), Ok([Some(0)])) => {
            ("missing", "use a kernel with CONFIG_TRANSPARENT_HUGEPAGE")
        }
        _ => return None,
    };
    let effect = format!("transparent huge pages are {state}, so large buffers miss the TLB more");
    limit("huge-pages", effect, remedy)
}

fn memlock(kernel: &dyn Kernel, most: ByteSize) -> Option<ProcessLimit> {
    if may_lock_any_amount(kernel) {
        return None;
    }
    let effect = format!("{most} can be locked or registered for I/O; pools need none");
    limit("memlock", effect, "raise `ulimit -l` (in Docker, --ulimit memlock=-1)")
}

/// `CAP_IPC_LOCK` lifts the limit, but only in the first user namespace, which maps every user.
fn may_lock_any_amount(kernel: &dyn Kernel) -> bool {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    let mut capabilities = None;
    let _ = text::for_each_line(kernel, c"/proc/self/status", &mut |line| {
        if let Some(Ok(digits)) = line.strip_prefix(b"CapEff:").map(str::from_utf8) {
            capabilities = u64::from_str_radix(digits.trim(), 16).ok();
        }
    });
    capabilities.is_some_and(|bits| bits & CAP_IPC_LOCK != 0)
        && has_word(kernel, c"/proc/self/uid_map", b"4294967295") != Ok(false)
}

fn has_word(kernel: &dyn Kernel, path: &CStr, wanted: &[u8]) -> Result<bool, Errno> {
    let mut found = false;
    text::for_each_piece(kernel, path, b" \n", &mut |word| found |= word == wanted)?;
    Ok(found)
}

fn named(nodes: &NodeSet) -> String {
    format!("node{} {nodes}", if nodes.len() == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests;
