//! Devices and caches as sysfs shows them.

use std::fs;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::cache::Cache;
use super::pci::{PciAddress, PciIds};
use super::{Device, Node};
use crate::types::{ByteSize, CpuSet, Error, ErrorKind, NodeId};

/// NVIDIA's driver keeps its device files out of sysfs.
const NVIDIA_MAJOR: u32 = 195;
const MOUNT_POINT: &str = "/sys";
const NAMED_CLASSES: [&str; 6] = ["net", "block", "nvme", "infiniband", "drm", "accel"];
/// Deeper than any real stack of volumes or interfaces.
const MAX_STACK_DEPTH: usize = 8;

#[derive(Debug)]
pub(super) struct Sysfs {
    root: PathBuf,
    /// Reads the process's environment, which says how GPUs are numbered.
    pub(super) environment: fn(&str) -> Option<String>,
}

/// What a name or a path turned out to be.
pub(super) enum Entry {
    Found(Place),
    /// Look for this name among the PCI functions' and GPUs' names.
    Named(String),
    /// A device file whose number sysfs does not know. Its name may be another device's.
    Unknown,
}

/// Where a named device is. Each field is `None` unless all the hardware under it agrees.
pub(super) struct Place {
    pub(super) name: String,
    pub(super) address: Option<PciAddress>,
    pub(super) node: Option<NodeId>,
}

impl Sysfs {
    pub(super) fn of_this_machine() -> Self {
        Self::at(MOUNT_POINT)
    }

    pub(super) fn at(root: impl Into<PathBuf>) -> Self {
        let environment = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
        Self { root: root.into(), environment }
    }

    pub(super) fn variable(&self, name: &str) -> Option<String> {
        (self.environment)(name)
    }

    /// An absolute path, in the file system that this sysfs is mounted in.
    pub(super) fn beside(&self, path: &str) -> PathBuf {
        self.root.with_file_name(path.trim_start_matches('/'))
    }

    #[cfg(feature = "hwloc")]
    pub(super) fn is_real(&self) -> bool {
        self.root == Path::new(MOUNT_POINT)
    }

    /// The PCI functions, without their names.
    pub(super) fn functions(&self) -> Result<Vec<Device>, Error> {
        let bus = self.root.join("bus/pci/devices");
        match fs::read_dir(&bus) {
            Ok(entries) => Ok(entries.flatten().filter_map(|it| function(&it.path())).collect()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => {
                let message = format!("cannot list the PCI devices in {}: {error}", bus.display());
                Err(Error::new(ErrorKind::Topology, message))
            }
        }
    }

    /// The names worth listing: not partitions, hidden NVMe paths, video connectors, or volumes
    /// and interfaces stacked on others.
    pub(super) fn names(&self) -> Vec<(PciAddress, String)> {
        let mut names = Vec::new();
        for class in NAMED_CLASSES {
            for entry in children(&self.root.join("class").join(class)) {
                let Ok(dir) = entry.canonicalize() else { continue };
                let name = file_name(&entry);
                let is_minor = dir.join("partition").exists()
                    || read(&dir, "hidden").as_deref() == Some("1")
                    || (class == "drm" && name.contains('-'))
                    || (pci_function_of(&dir).is_none() && !lower_devices(&dir).is_empty());
                if !is_minor {
                    let functions = hardware_under(&dir, 0);
                    let addresses = functions.iter().filter_map(|dir| pci_function_of(dir));
                    names.extend(addresses.map(|address| (address, name.to_owned())));
                }
            }
        }
        names
    }

    /// Finds a device by its name, or by a path such as `/dev/disk/by-id/...`.
    pub(super) fn find(&self, text: &str) -> Entry {
        if !text.starts_with('/') {
            return self.find_by_name(text);
        }
        let path = self.beside(text);
        match fs::metadata(&path) {
            Ok(file) if file.file_type().is_block_device() => {
                self.find_by_number("block", file.rdev())
            }
            Ok(file) if file.file_type().is_char_device() => {
                self.find_by_number("char", file.rdev())
            }
            // A container may show a device in sysfs and not in /dev.
            _ if text.starts_with("/dev/") => self.find_by_name(file_name(&path)),
            _ => Entry::Unknown,
        }
    }

    /// A container can give a device file any name, so only its number tells what it is.
    pub(super) fn find_by_number(&self, kind: &str, number: u64) -> Entry {
        let (major, minor) = (libc::major(number), libc::minor(number));
        if (kind, major) == ("char", NVIDIA_MAJOR) {
            return Entry::Named(format!("nvidia{minor}"));
        }
        let dir = self.root.join(format!("dev/{kind}/{major}:{minor}")).canonicalize();
        // Terminals and the likes of /dev/null are not devices in our sense.
        let is_device = |dir: &PathBuf| {
            kind == "block" || hardware_under(dir, 0).iter().any(|it| pci_function_of(it).is_some())
        };
        dir.ok().filter(is_device).map_or(Entry::Unknown, |dir| Entry::Found(place_of(&dir)))
    }

    fn find_by_name(&self, name: &str) -> Entry {
        if matches!(name, "" | "." | "..") || name.contains('/') {
            return Entry::Unknown;
        }
        let entries = NAMED_CLASSES.map(|class| self.root.join("class").join(class).join(name));
        match entries.iter().find(|entry| entry.is_dir()).map(|entry| entry.canonicalize()) {
            Some(Ok(dir)) => Entry::Found(place_of(&dir)),
            _ => Entry::Named(name.to_owned()),
        }
    }

    pub(super) fn caches(&self, nodes: &[Node]) -> Vec<Cache> {
        let mut caches: Vec<Cache> = Vec::new();
        for cpu in nodes.iter().flat_map(|node| node.cpus.iter()) {
            if !caches.iter().any(|cache| cache.cpus.contains(cpu)) {
                let levels =
                    children(&self.root.join(format!("devices/system/cpu/cpu{cpu}/cache")));
                caches.extend(levels.filter_map(|dir| cache(&dir)).max_by_key(|cache| cache.level));
            }
        }
        caches
    }
}

fn place_of(dir: &Path) -> Place {
    let hardware = hardware_under(dir, 0);
    Place {
        name: file_name(dir).to_owned(),
        address: unanimous(hardware.iter().map(|dir| pci_function_of(dir))),
        node: unanimous(hardware.iter().map(|dir| node_of(dir))),
    }
}

pub(super) fn children(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub(super) fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub(super) fn read(dir: &Path, file: &str) -> Option<String> {
    fs::read_to_string(dir.join(file)).ok().map(|text| text.trim().to_owned())
}

pub(super) fn unanimous<T: PartialEq>(mut answers: impl Iterator<Item = Option<T>>) -> Option<T> {
    let first = answers.next()?;
    if answers.all(|answer| answer == first) { first } else { None }
}

fn cache(dir: &Path) -> Option<Cache> {
    read(dir, "type").filter(|kind| kind != "Instruction")?;
    Some(Cache {
        level: read(dir, "level")?.parse().ok()?,
        bytes: ByteSize::parse(&read(dir, "size")?)?.get(),
        cpus: read(dir, "shared_cpu_list")?.parse::<CpuSet>().ok()?,
    })
}

fn function(dir: &Path) -> Option<Device> {
    let address = PciAddress::parse(file_name(dir))?;
    // The first four digits: a class has two more, for its programming interface.
    let id = |file| u16::from_str_radix(read(dir, file)?.get(2..6)?, 16).ok();
    let ids = PciIds { class: id("class")?, vendor: id("vendor")?, device: id("device")? };
    (!ids.is_bus_bridge()).then(|| Device::new(address, ids, node_of(dir)))
}

fn pci_function_of(dir: &Path) -> Option<PciAddress> {
    dir.ancestors().find_map(|dir| PciAddress::parse(file_name(dir)))
}

/// The nearest `numa_node` on the way up, which holds -1 where the firmware did not say.
fn node_of(dir: &Path) -> Option<NodeId> {
    dir.ancestors().find_map(|dir| read(dir, "numa_node"))?.parse().ok().map(NodeId::new)
}

/// What a RAID or mapped volume, a bond, a bridge or a VLAN is built on.
fn lower_devices(dir: &Path) -> Vec<PathBuf> {
    let interfaces = children(dir).filter(|link| file_name(link).starts_with("lower_"));
    children(&dir.join("slaves")).chain(interfaces).collect()
}

/// The controllers of a multipath NVMe namespace, which itself hangs off a virtual subsystem.
fn nvme_controllers(namespace: &Path) -> Vec<PathBuf> {
    let is_controller = |link: &PathBuf| {
        file_name(link).strip_prefix("nvme").is_some_and(|number| number.parse::<u32>().is_ok())
    };
    let subsystem = namespace.parent().filter(|dir| file_name(dir).starts_with("nvme-subsys"));
    subsystem.into_iter().flat_map(children).filter(is_controller).collect()
}

/// The directories of the devices that do the work of the one in `dir`.
fn hardware_under(dir: &Path, depth: usize) -> Vec<PathBuf> {
    if pci_function_of(dir).is_some() || depth == MAX_STACK_DEPTH {
        return vec![dir.to_owned()];
    }
    let whole = dir.parent().filter(|_| dir.join("partition").exists()).unwrap_or(dir);
    let lower = [lower_devices(whole), nvme_controllers(whole)].concat();
    if lower.is_empty() {
        return vec![dir.to_owned()];
    }
    let lower = lower.iter().filter_map(|link| link.canonicalize().ok());
    lower.flat_map(|dir| hardware_under(&dir, depth + 1)).collect()
}
