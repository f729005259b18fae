//! What the GPU drivers tell this process. In a container that is fewer GPUs than sysfs lists.

use super::Device;
use super::pci::PciAddress;
use super::sysfs::{Sysfs, children, file_name, read};

pub(super) struct NvidiaGpu<'a> {
    pub(super) device: &'a Device,
    /// Empty if unknown.
    pub(super) uuid: String,
    /// The N of `/dev/nvidiaN`.
    pub(super) minor: Option<u32>,
    pub(super) can_be_opened: bool,
    /// Whether it may have MIG instances.
    pub(super) may_be_split: bool,
}

/// The value on the line of `text` that starts with `key`.
fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

/// Those of `present` that NVIDIA's driver shows, in PCI order; all of them without the driver.
pub(super) fn nvidia<'a>(sysfs: &Sysfs, present: &[&'a Device]) -> Vec<NvidiaGpu<'a>> {
    let driver = sysfs.beside("/proc/driver/nvidia");
    let describe = |&device: &&'a Device| {
        let text = read(&driver.join("gpus").join(device.pci()), "information").unwrap_or_default();
        let minor = field(&text, "Device Minor:").and_then(|minor| minor.parse().ok());
        let instances = |minor| children(&driver.join(format!("capabilities/gpu{minor}/mig")));
        NvidiaGpu {
            device,
            uuid: field(&text, "GPU UUID:").unwrap_or_default().to_owned(),
            minor,
            can_be_opened: minor
                .is_some_and(|it| sysfs.beside(&format!("/dev/nvidia{it}")).exists()),
            may_be_split: minor.is_some_and(|minor| instances(minor).next().is_some()),
        }
    };
    let mut gpus: Vec<_> = present.iter().map(describe).collect();
    if gpus.iter().any(|gpu| gpu.minor.is_some()) {
        gpus.retain(|gpu| gpu.minor.is_some());
    }
    // Device files are made on first use, and a container may hide the instances. So where no GPU
    // has them, that tells nothing.
    if !gpus.iter().any(|gpu| gpu.can_be_opened) {
        gpus.iter_mut().for_each(|gpu| gpu.can_be_opened = true);
    }
    if !gpus.iter().any(|gpu| gpu.may_be_split) {
        gpus.iter_mut().for_each(|gpu| gpu.may_be_split = gpu.minor.is_some());
    }
    gpus
}

/// Those of `present` that ROCm can open, each with its UUID, in the order of the compute driver
/// (KFD); all of them without it. A partitioned GPU is there once for each partition.
pub(super) fn amd<'a>(sysfs: &Sysfs, present: &[&'a Device]) -> Vec<(&'a Device, String)> {
    let agents = children(&sysfs.beside("/sys/class/kfd/kfd/topology/nodes")).filter_map(|dir| {
        let text = read(&dir, "properties")?;
        let number = |key| field(&text, key)?.parse::<u64>().ok();
        let [place, bus, ..] = number("location_id ")?.to_le_bytes();
        let domain = number("domain ").unwrap_or(0) as u32;
        // The function's bits hold the partition.
        let address = PciAddress { domain, bus, slot: place >> 3, function: 0 };
        let device =
            *present.iter().find(|it| PciAddress { function: 0, ..it.address } == address)?;
        let uuid = number("unique_id ").map(|id| format!("GPU-{id:016x}")).unwrap_or_default();
        let file = sysfs.beside(&format!("/dev/dri/renderD{}", number("drm_render_minor ")?));
        Some((file_name(&dir).parse::<u32>().ok()?, device, uuid, file.exists()))
    });
    let mut agents: Vec<_> = agents.collect();
    if agents.is_empty() {
        return present.iter().map(|&device| (device, String::new())).collect();
    }
    agents.sort_by_key(|&(order, ..)| order);
    if agents.iter().any(|&(.., can_be_opened)| can_be_opened) {
        agents.retain(|&(.., can_be_opened)| can_be_opened);
    }
    agents.into_iter().map(|(_, device, uuid, _)| (device, uuid)).collect()
}
