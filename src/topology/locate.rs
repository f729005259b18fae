//! From a device's name, however it is spelt, to its node.

use super::gpu::{Gpu, Numbering};
use super::pci::PciAddress;
use super::sysfs::{Entry, unanimous};
use super::{Device, DeviceKind, Topology, device};
use crate::types::{CpuSet, Error, ErrorKind, NodeId};

/// What a name turned out to mean.
struct Found {
    /// The same for all spellings of the name.
    key: String,
    near: Near,
}

enum Near {
    /// The user chose this very node.
    Chosen(NodeId),
    Node(NodeId),
    Unknown,
    /// It is one of several GPUs on different nodes. This says why, and what to do.
    InDoubt(&'static str),
}

impl Found {
    fn new(key: impl ToString, node: Option<NodeId>) -> Self {
        Self { key: key.to_string(), near: node.map_or(Near::Unknown, Near::Node) }
    }

    /// It does not matter which GPU `name` means if all that it may mean are on one node.
    fn gpu(name: &str, gpu: &Gpu<'_>) -> Self {
        if let [device] = gpu.candidates[..] {
            return device.into();
        }
        let node = unanimous(gpu.candidates.iter().map(|device| device.node()));
        Self {
            key: name.to_ascii_lowercase(),
            near: node.map_or(Near::InDoubt(gpu.doubt), Near::Node),
        }
    }
}

impl From<&Device> for Found {
    fn from(device: &Device) -> Self {
        Self::new(device.pci(), device.node())
    }
}

fn unknown_device(name: &str, explanation: &str) -> Error {
    let message = format!("there is no device {}; {explanation}", Error::quote(name));
    Error::new(ErrorKind::UnknownDevice, message)
}

/// Splits `GPU: 1` into `gpu` and 1.
fn numbered(name: &str) -> Option<(String, u32)> {
    let (prefix, number) = name.split_once(':')?;
    Some((prefix.trim().to_ascii_lowercase(), number.trim().parse().ok()?))
}

impl Topology {
    /// The node whose memory serves a device.
    ///
    /// | Name | Means |
    /// |---|---|
    /// | `node:1` | that node, whether or not it has memory |
    /// | `cpu:12` | a CPU, by the kernel's number |
    /// | `gpu:0` | a compute GPU: as `CUDA_VISIBLE_DEVICES` or a relative has it, or else in PCI order |
    /// | `cuda:0` | the GPU that CUDA or HIP calls 0 in this process |
    /// | `GPU-5f3a`, `MIG-...` | a GPU by its UUID, or by a unique start of it |
    /// | `0000:3b:00.0`, `3B:00.0` | a PCI function |
    /// | `eth0`, `mlx5_0`, `nvme0n1`, `/dev/sda2` | a network or block device |
    ///
    /// A CPU or a device on a memoryless node gives the [nearest memory](Self::nearest_memory).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::UnknownNode`] or [`ErrorKind::UnknownDevice`] if the name matches nothing, and
    /// [`ErrorKind::UnknownLocality`] if the machine has several nodes and does not say which one
    /// the device is near, or if it cannot be known which GPU is meant.
    pub fn locate(&self, name: &str) -> Result<NodeId, Error> {
        let name = name.trim();
        match self.resolve(name)?.near {
            Near::Chosen(node) => Ok(node),
            Near::Node(node) if self.node(node)?.has_memory() => Ok(node),
            Near::Node(memoryless) => self.nearest_memory(memoryless),
            Near::InDoubt(doubt) => {
                let message =
                    format!("{} could be GPUs on different nodes: {doubt}", Error::quote(name));
                Err(Error::new(ErrorKind::UnknownLocality, message))
            }
            Near::Unknown => {
                let (name, nodes) = (Error::quote(name), self.memory_nodes());
                let message = format!(
                    "the machine names no single node that {name} is near; register a node for \
                     it, or ask for node:N with N in {nodes}"
                );
                Err(Error::new(ErrorKind::UnknownLocality, message))
            }
        }
    }

    /// One key for all spellings of a device. Any other text is its own key, trimmed.
    pub(crate) fn canonical_device_name(&self, name: &str) -> String {
        let name = name.trim();
        self.resolve(name).map_or_else(|_| name.to_owned(), |found| found.key)
    }

    fn resolve(&self, name: &str) -> Result<Found, Error> {
        match numbered(name).as_ref().map(|(prefix, number)| (prefix.as_str(), *number)) {
            Some(("node", id)) => {
                let near = Near::Chosen(self.node(NodeId::new(id))?.id());
                Ok(Found { key: format!("node:{id}"), near })
            }
            Some(("cpu", cpu)) => self.resolve_cpu(name, cpu),
            Some(("gpu", index)) => resolve_gpu(name, "gpu", index, &self.gpu_numbering()?),
            Some(("cuda", index)) => resolve_gpu(name, "cuda", index, &self.cuda_numbering()?),
            _ => match self.find_by_address(name)? {
                Some(device) => Ok(device.into()),
                None => self.resolve_system_name(name),
            },
        }
    }

    fn resolve_cpu(&self, name: &str, cpu: u32) -> Result<Found, Error> {
        self.require_known_nodes()?;
        let node = self.node_of_cpu(cpu).ok_or_else(|| {
            let cpus: CpuSet = self.nodes().iter().flat_map(|node| node.cpus().iter()).collect();
            unknown_device(name, &format!("the CPUs that are online on a node are {cpus}"))
        })?;
        Ok(Found::new(format_args!("cpu:{cpu}"), Some(node)))
    }

    /// An address without a domain means domain 0, or else the one domain that has it.
    fn find_by_address(&self, name: &str) -> Result<Option<&Device>, Error> {
        let short = PciAddress::parse_without_domain(name);
        let Some(address) = PciAddress::parse(name).or(short) else { return Ok(None) };
        let devices = self.devices()?;
        if let Some(device) = devices.iter().find(|device| device.address == address) {
            return Ok(Some(device));
        }
        let in_any_domain =
            |device: &&Device| Some(PciAddress { domain: 0, ..device.address }) == short;
        match devices.iter().filter(in_any_domain).collect::<Vec<_>>()[..] {
            [] => Err(unknown_device(name, "`numapool topology --all` lists the PCI addresses")),
            [device] => Ok(Some(device)),
            [first, second, ..] => {
                let (name, first, second) = (Error::quote(name), first.pci(), second.pci());
                let message = format!("{name} could be {first} or {second}; add the PCI domain");
                Err(Error::new(ErrorKind::UnknownDevice, message))
            }
        }
    }

    fn resolve_system_name(&self, name: &str) -> Result<Found, Error> {
        let unknown = || {
            let forms = "write node:N, cpu:N, gpu:N, cuda:N, a GPU's UUID, a PCI address, or the name \
                         of a network or block device, as `numapool topology` lists them";
            self.require_known_nodes().err().unwrap_or_else(|| unknown_device(name, forms))
        };
        // Sysfs comes first: it knows the devices that appeared or were renamed since the list
        // was read, and those that span several functions.
        let bare = match self.sysfs().map(|sysfs| sysfs.find(name)) {
            Some(Entry::Found(place)) => {
                let key = place.address.map_or(place.name, |address| address.to_string());
                return Ok(Found::new(key, device::locality(place.node, self.nodes())));
            }
            Some(Entry::Named(bare)) => bare,
            // The older form of a MIG name has slashes.
            Some(Entry::Unknown) if !name.starts_with('/') => name.to_owned(),
            Some(Entry::Unknown) => return Err(unknown()),
            None => name
                .rsplit('/')
                .next()
                .filter(|_| name.starts_with("/dev/"))
                .unwrap_or(name)
                .to_owned(),
        };
        let devices = self.devices()?;
        let named = |name: &str| devices.iter().find(|it| it.names().iter().any(|own| own == name));
        // An export lists whole disks only.
        let by_partition = || {
            let disk = named(disk_of_partition(&bare).filter(|_| !self.is_this_machine())?)?;
            (disk.kind() == DeviceKind::Storage).then_some(disk)
        };
        match named(&bare).or_else(by_partition) {
            Some(device) => Ok(device.into()),
            None => self.gpu_named(&bare)?.map(|gpu| Found::gpu(&bare, &gpu)).ok_or_else(unknown),
        }
    }
}

fn resolve_gpu(
    name: &str,
    prefix: &str,
    index: u32,
    numbering: &Numbering<'_>,
) -> Result<Found, Error> {
    if let Some(gpu) = numbering.gpus.get(index as usize) {
        return Ok(Found::gpu(&format!("{prefix}:{index}"), gpu));
    }
    let explanation = match (numbering.shaped_by, numbering.gpus.len()) {
        (None, 0) => "this machine has no compute GPU".to_owned(),
        (None, 1) => format!("this machine's only compute GPU is {prefix}:0"),
        (None, count) => format!("the GPUs are {prefix}:0 to {prefix}:{}", count - 1),
        (Some(cause), 0) => format!("{cause} leaves no GPU visible"),
        (Some(cause), 1) => format!("{cause} leaves only {prefix}:0"),
        (Some(cause), count) => format!("{cause} leaves {prefix}:0 to {prefix}:{}", count - 1),
    };
    Err(unknown_device(name, &explanation))
}

/// `sda` for `sda2`, and `nvme0n1` for `nvme0n1p2`.
fn disk_of_partition(name: &str) -> Option<&str> {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let stem = Some(name.trim_end_matches(is_digit)).filter(|stem| stem.len() < name.len())?;
    Some(stem.strip_suffix('p').filter(|disk| disk.ends_with(is_digit)).unwrap_or(stem))
}
