//! PCI addresses, and what a function's ids say that it is.

use std::fmt;

use super::DeviceKind;

/// Ordered as the bus is. Domains have 32 bits: Intel VMD numbers its own from 0x10000.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PciAddress {
    pub(super) domain: u32,
    pub(super) bus: u8,
    pub(super) slot: u8,
    pub(super) function: u8,
}

fn hex<T: TryFrom<u32>>(digits: &str) -> Option<T> {
    let is_hex = digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    u32::from_str_radix(digits, 16).ok().filter(|_| is_hex)?.try_into().ok()
}

impl PciAddress {
    /// Reads `domain:bus:slot.function`.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (domain, rest) = text.split_once(':')?;
        Some(Self { domain: hex(domain)?, ..Self::parse_without_domain(rest)? })
    }

    /// Reads `bus:slot.function`, as an address in domain 0.
    pub(super) fn parse_without_domain(text: &str) -> Option<Self> {
        let (bus, rest) = text.split_once(':')?;
        let (slot, function) = rest.split_once('.')?;
        Some(Self { domain: 0, bus: hex(bus)?, slot: hex(slot)?, function: hex(function)? })
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, slot, function } = self;
        write!(f, "{domain:04x}:{bus:02x}:{slot:02x}.{function:x}")
    }
}

/// The ids in a function's configuration space.
#[derive(Clone, Copy, Debug)]
pub(super) struct PciIds {
    /// Class and subclass.
    pub(super) class: u16,
    pub(super) vendor: u16,
    pub(super) device: u16,
}

pub(super) const AMD: u16 = 0x1002;
pub(super) const INTEL: u16 = 0x8086;
pub(super) const NVIDIA: u16 = 0x10de;
/// What an export holds where the configuration space could not be read.
const UNREAD_VENDOR: u16 = 0;

impl PciIds {
    pub(super) fn is_bus_bridge(self) -> bool {
        self.class == 0x0604
    }

    pub(super) fn kind(self, address: PciAddress) -> DeviceKind {
        match self.class.to_be_bytes() {
            [0x01, _] | [0x0c, 0x04] => DeviceKind::Storage,
            [0x02, _] | [0x0c, 0x06] => DeviceKind::Network,
            [0x03, 0x02] => DeviceKind::Gpu,
            [0x03, _] if self.is_compute_display(address) => DeviceKind::Gpu,
            [0x03, _] => DeviceKind::Display,
            // AMD's Instinct MI300 calls itself a processing accelerator.
            [0x12, _] if self.vendor == AMD => DeviceKind::Gpu,
            [0x12, _] | [0x0b, 0x40] => DeviceKind::Accelerator,
            _ => DeviceKind::Other,
        }
    }

    /// A GPU with a video output has the class of a board's display chip, so the maker decides.
    fn is_compute_display(self, address: PciAddress) -> bool {
        match self.vendor {
            NVIDIA | UNREAD_VENDOR => true,
            // The Rage XL, Radeon 7000 and ES1000 of server boards lie in this range.
            AMD => !(0x4000..0x6000).contains(&self.device),
            // Integrated graphics sit on the root bus.
            INTEL => address.bus != 0,
            _ => false,
        }
    }
}
