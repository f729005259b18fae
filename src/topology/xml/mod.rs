//! Other machines, from the XML that `lstopo` exports.

#[cfg(feature = "hwloc")]
mod distances;
#[cfg(feature = "hwloc")]
mod element;
#[cfg(feature = "hwloc")]
mod file;
#[cfg(feature = "hwloc")]
mod objects;

use std::path::Path;

use super::Topology;
use crate::types::{Error, ErrorKind};

impl Topology {
    /// Reads a machine from a file that `lstopo machine.xml` wrote. All of its CPUs and memory
    /// count as allowed.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Topology`] if the file is missing, damaged, larger than 32 MiB or not a
    /// regular file, and [`ErrorKind::Unsupported`] without the `hwloc` feature.
    pub fn from_xml_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        load(path).map_err(|cause| {
            let kind =
                if cfg!(feature = "hwloc") { ErrorKind::Topology } else { ErrorKind::Unsupported };
            let path = Error::quote(&path.to_string_lossy());
            Error::new(kind, format!("cannot read a topology from {path}: {cause}"))
        })
    }
}

#[cfg(feature = "hwloc")]
fn load(path: &Path) -> Result<Topology, String> {
    file::read_text(path)
        .and_then(|text| objects::read(&text))
        .map_err(|cause| format!("{cause}; `lstopo machine.xml` writes the file that is needed"))
}

#[cfg(not(feature = "hwloc"))]
fn load(_: &Path) -> Result<Topology, String> {
    Err("this build has no XML support; turn on numapool's `hwloc` feature".to_owned())
}
