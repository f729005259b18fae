//! One PCI function.

use std::fmt;

use super::Node;
use super::pci::{PciAddress, PciIds};
use crate::types::NodeId;

/// What a device is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A GPU that can compute. These are the devices that `gpu:N` counts.
    Gpu,
    /// The display chip of a board or a virtual machine.
    Display,
    /// An accelerator other than a GPU.
    Accelerator,
    /// An Ethernet, InfiniBand or other network adapter.
    Network,
    /// An NVMe drive or a disk controller.
    Storage,
    /// Anything else.
    Other,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Gpu => "gpu",
            Self::Display => "display",
            Self::Accelerator => "accelerator",
            Self::Network => "network",
            Self::Storage => "storage",
            Self::Other => "other",
        })
    }
}

/// A PCI function, and the node it is near.
#[derive(Clone, Debug)]
pub struct Device {
    pub(super) address: PciAddress,
    address_text: String,
    pub(super) ids: PciIds,
    kind: DeviceKind,
    pub(super) names: Vec<String>,
    pub(super) node: Option<NodeId>,
}

impl Device {
    pub(super) fn new(address: PciAddress, ids: PciIds, node: Option<NodeId>) -> Self {
        let (address_text, kind) = (address.to_string(), ids.kind(address));
        Self { address, address_text, ids, kind, names: Vec::new(), node }
    }

    /// The address as the kernel writes it, such as `0000:3b:00.0`.
    pub fn pci(&self) -> &str {
        &self.address_text
    }

    /// What it is for.
    pub fn kind(&self) -> DeviceKind {
        self.kind
    }

    /// The system's names for it, such as `eth0`, `mlx5_0` or `nvme0n1`, in sorted order.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The node it is near, or `None` if the machine has several and does not say.
    pub fn node(&self) -> Option<NodeId> {
        self.node
    }
}

/// The node of a device, given the one that the machine reports.
pub(super) fn locality(reported: Option<NodeId>, nodes: &[Node]) -> Option<NodeId> {
    match nodes {
        [only] => Some(only.id),
        _ => reported.filter(|&id| nodes.iter().any(|node| node.id == id)),
    }
}

/// Brings devices from any source into the form that callers are promised.
pub(super) fn in_order(mut devices: Vec<Device>, nodes: &[Node]) -> Vec<Device> {
    devices.sort_by_key(|device| device.address);
    for device in &mut devices {
        device.node = locality(device.node, nodes);
        device.names.sort();
        device.names.dedup();
    }
    devices
}
