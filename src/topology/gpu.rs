//! Which GPU a number or a UUID means, as the vendor's runtime in this process would take it.
//!
//! A runtime lists the GPUs that its driver shows it, in an order of its own, and variables such
//! as `CUDA_VISIBLE_DEVICES` then pick from that list. Where the order cannot be told without
//! loading the runtime, a number stands for every GPU that it might mean.

use super::gpu_drivers::{self, NvidiaGpu};
use super::pci::{AMD, INTEL, NVIDIA};
use super::sysfs::Sysfs;
use super::{Device, DeviceKind, Topology};
use crate::types::Error;

const CUDA_ORDER: &str = "CUDA numbers GPUs of different models fastest first, and that order \
                          cannot be known here; set CUDA_DEVICE_ORDER=PCI_BUS_ID, or use a UUID or a PCI address";
const MIG_PARENT: &str = "the driver does not say which GPU a MIG UUID is part of; use that GPU's \
                          UUID or PCI address, which `nvidia-smi -L` shows";
const LEVEL_ZERO_ORDER: &str = "Level Zero's order cannot be known here; set \
                                ZE_ENABLE_PCI_ID_DEVICE_ORDER=1 and ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE, or use a PCI address";

/// One entry of a runtime's list.
#[derive(Clone)]
pub(super) struct Gpu<'a> {
    /// The devices that it may be. Never empty.
    pub(super) candidates: Vec<&'a Device>,
    /// Why there are several, and the remedy.
    pub(super) doubt: &'static str,
}

impl<'a> Gpu<'a> {
    fn exactly(device: &'a Device) -> Self {
        Self { candidates: vec![device], doubt: "" }
    }

    fn is(&self, device: &Device) -> bool {
        matches!(self.candidates[..], [only] if only.address == device.address)
    }
}

/// The GPUs by number.
pub(super) struct Numbering<'a> {
    pub(super) gpus: Vec<Gpu<'a>>,
    /// The variable, or other cause, that hides or reorders some.
    pub(super) shaped_by: Option<&'static str>,
}

impl<'a> Numbering<'a> {
    fn in_order(devices: impl IntoIterator<Item = &'a Device>) -> Self {
        Self { gpus: devices.into_iter().map(Gpu::exactly).collect(), shaped_by: None }
    }

    fn in_unknown_order(devices: &[&'a Device], doubt: &'static str) -> Self {
        let any = Gpu { candidates: devices.to_vec(), doubt };
        Self { gpus: vec![any; devices.len()], shaped_by: None }
    }

    /// Keeps what `variable` lists, if it is set. As in the runtimes, a bad entry ends the list.
    fn select(
        &mut self,
        sysfs: &Sysfs,
        variable: &'static str,
        by_uuid: impl Fn(&str) -> Option<Gpu<'a>>,
    ) {
        let Some(list) = sysfs.variable(variable) else { return };
        let pick = |entry: &str| match entry.parse::<usize>() {
            Ok(index) => self.gpus.get(index).cloned(),
            Err(_) => by_uuid(entry),
        };
        self.gpus = list.split(',').map(str::trim).map_while(pick).collect();
        self.shaped_by = Some(variable);
    }

    fn note_hidden(&mut self, shown: usize, present: usize) {
        self.shaped_by = (shown < present).then_some("the container or the driver");
    }
}

fn strip_prefix_in_any_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// The one device whose UUID starts with `prefix`.
fn with_uuid<'a, 'b>(
    devices: impl Iterator<Item = (&'a Device, &'b str)>,
    prefix: &str,
) -> Option<Gpu<'a>> {
    let mut found = devices.filter(|(_, uuid)| strip_prefix_in_any_case(uuid, prefix).is_some());
    let (device, _) = found.next().filter(|_| prefix.len() > "GPU-".len())?;
    found.all(|(other, _)| other.address == device.address).then(|| Gpu::exactly(device))
}

fn nvidia_by_uuid<'a>(gpus: &[NvidiaGpu<'a>], name: &str) -> Option<Gpu<'a>> {
    let uuids = gpus.iter().map(|gpu| (gpu.device, &*gpu.uuid));
    let Some(instance) = strip_prefix_in_any_case(name, "MIG-") else {
        return with_uuid(uuids, name);
    };
    // The older form, `MIG-GPU-<uuid>/1/0`, names its GPU.
    if let Some((parent, _)) = instance.split_once('/') {
        return with_uuid(uuids, parent);
    }
    let candidates: Vec<_> =
        gpus.iter().filter(|gpu| gpu.may_be_split).map(|gpu| gpu.device).collect();
    (!candidates.is_empty() && !instance.is_empty())
        .then_some(Gpu { candidates, doubt: MIG_PARENT })
}

fn cuda<'a>(sysfs: &Sysfs, present: &[&'a Device]) -> Numbering<'a> {
    let shown = gpu_drivers::nvidia(sysfs, present);
    let devices: Vec<_> =
        shown.iter().filter(|gpu| gpu.can_be_opened).map(|gpu| gpu.device).collect();
    let order = sysfs.variable("CUDA_DEVICE_ORDER");
    let are_alike = devices.iter().all(|device| device.ids.device == devices[0].ids.device);
    let mut numbering = match are_alike || order.as_deref() == Some("PCI_BUS_ID") {
        true => Numbering::in_order(devices.iter().copied()),
        false => Numbering::in_unknown_order(&devices, CUDA_ORDER),
    };
    numbering.note_hidden(devices.len(), present.len());
    numbering.shaped_by = numbering.shaped_by.or(order.map(|_| "CUDA_DEVICE_ORDER"));
    numbering.select(sysfs, "CUDA_VISIBLE_DEVICES", |name| nvidia_by_uuid(&shown, name));
    numbering
}

/// ROCr picks first, and HIP picks from what is left.
fn hip<'a>(sysfs: &Sysfs, present: &[&'a Device]) -> Numbering<'a> {
    let shown = gpu_drivers::amd(sysfs, present);
    let by_uuid =
        |name: &str| with_uuid(shown.iter().map(|(device, uuid)| (*device, &**uuid)), name);
    let mut numbering = Numbering::in_order(shown.iter().map(|(device, _)| *device));
    numbering.note_hidden(shown.len(), present.len());
    numbering.select(sysfs, "ROCR_VISIBLE_DEVICES", by_uuid);
    let synonyms = ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];
    if let Some(variable) = synonyms.into_iter().find(|name| sysfs.variable(name).is_some()) {
        numbering.select(sysfs, variable, by_uuid);
    }
    numbering
}

/// The mask hides devices and never reorders them. `1.0` is a tile of device 1.
fn level_zero<'a>(sysfs: &Sysfs, present: &[&'a Device]) -> Numbering<'a> {
    let Some(mask) = sysfs.variable("ZE_AFFINITY_MASK").filter(|mask| !mask.is_empty()) else {
        return Numbering::in_order(present.iter().copied());
    };
    let is = |name, value| sysfs.variable(name).as_deref() == Some(value);
    let index = |entry: &str| entry.split('.').next()?.trim().parse::<usize>().ok();
    let chosen: std::collections::BTreeSet<_> = mask.split(',').filter_map(index).collect();
    // By default each tile of a Data Center GPU Max is a device of its own.
    let counts_tiles = present.iter().any(|device| (0x0bd0..=0x0bdb).contains(&device.ids.device))
        && !is("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE");
    let is_ordered = present.len() == 1 || is("ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1");
    let gpus = match is_ordered && !counts_tiles {
        true => chosen
            .iter()
            .filter_map(|&index| present.get(index).copied().map(Gpu::exactly))
            .collect(),
        false => vec![Gpu { candidates: present.to_vec(), doubt: LEVEL_ZERO_ORDER }; chosen.len()],
    };
    Numbering { gpus, shaped_by: Some("ZE_AFFINITY_MASK") }
}

impl Topology {
    fn gpus_of(&self, is_wanted: impl Fn(u16) -> bool) -> Result<Vec<&Device>, Error> {
        let gpus = self.devices()?.iter().filter(|device| device.kind() == DeviceKind::Gpu);
        Ok(gpus.filter(|device| is_wanted(device.ids.vendor)).collect())
    }

    /// The list of each runtime that has a GPU here. None for another machine's topology.
    fn runtimes(&self, vendors: &[u16]) -> Result<Vec<Numbering<'_>>, Error> {
        let mut lists = Vec::new();
        for &vendor in vendors {
            let present = self.gpus_of(|it| it == vendor)?;
            lists.extend(self.sysfs().filter(|_| !present.is_empty()).map(|sysfs| match vendor {
                NVIDIA => cuda(sysfs, &present),
                AMD => hip(sysfs, &present),
                _ => level_zero(sysfs, &present),
            }));
        }
        Ok(lists)
    }

    /// What `gpu:N` counts: a runtime's list if something shapes it, or else all GPUs in PCI order.
    pub(super) fn gpu_numbering(&self) -> Result<Numbering<'_>, Error> {
        let shaped =
            self.runtimes(&[NVIDIA, AMD, INTEL])?.into_iter().find(|it| it.shaped_by.is_some());
        Ok(shaped.unwrap_or(Numbering::in_order(self.gpus_of(|_| true)?)))
    }

    /// What `cuda:N` counts. Frameworks call AMD's GPUs that too.
    pub(super) fn cuda_numbering(&self) -> Result<Numbering<'_>, Error> {
        match self.runtimes(&[NVIDIA, AMD])?.into_iter().next() {
            Some(numbering) => Ok(numbering),
            None => Ok(Numbering::in_order(self.gpus_of(|vendor| vendor != INTEL)?)),
        }
    }

    /// The GPU that a UUID, a unique start of one, or `nvidiaN` names.
    pub(super) fn gpu_named(&self, name: &str) -> Result<Option<Gpu<'_>>, Error> {
        let Some(sysfs) = self.sysfs() else { return Ok(None) };
        let nvidia = gpu_drivers::nvidia(sysfs, &self.gpus_of(|vendor| vendor == NVIDIA)?);
        if let Some(Ok(minor)) = name.strip_prefix("nvidia").map(str::parse) {
            let gpu = nvidia.iter().find(|gpu| gpu.minor == Some(minor));
            return Ok(gpu.map(|gpu| Gpu::exactly(gpu.device)));
        }
        let amd = gpu_drivers::amd(sysfs, &self.gpus_of(|vendor| vendor == AMD)?);
        let amd = amd.iter().map(|(device, uuid)| (*device, &**uuid));
        Ok(nvidia_by_uuid(&nvidia, name).or_else(|| with_uuid(amd, name)))
    }

    /// The N for which `gpu:N` means `device`. `None` if it is no GPU, if it is hidden from this
    /// process, or if its number cannot be known.
    pub fn gpu_number(&self, device: &Device) -> Option<usize> {
        if device.kind() != DeviceKind::Gpu {
            return None;
        }
        self.gpu_numbering().ok()?.gpus.iter().position(|gpu| gpu.is(device))
    }
}
