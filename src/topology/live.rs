//! This machine's devices and caches, from hwloc where it is built in and from sysfs.
//!
//! Sysfs has the last word on which devices exist and where, because hwloc drops those in wide
//! PCI domains and cannot tell "near every CPU" from "unknown".

use super::cache::Cache;
#[cfg(feature = "hwloc")]
use super::hwloc;
use super::sysfs::Sysfs;
use super::{Device, Node};
use crate::types::Error;

pub(super) fn devices(sysfs: &Sysfs) -> Result<Vec<Device>, Error> {
    let mut devices = sysfs.functions()?;
    let names = sysfs.names().into_iter();
    #[cfg(feature = "hwloc")]
    let names = names.chain(sysfs.is_real().then(hwloc::live_names).into_iter().flatten());
    for (address, name) in names {
        if let Some(device) = devices.iter_mut().find(|device| device.address == address) {
            device.names.push(name);
        }
    }
    Ok(devices)
}

pub(super) fn caches(sysfs: &Sysfs, nodes: &[Node]) -> Vec<Cache> {
    #[cfg(feature = "hwloc")]
    if let Some(caches) = sysfs.is_real().then(hwloc::live_caches).filter(|it| !it.is_empty()) {
        return caches;
    }
    sysfs.caches(nodes)
}
