//! A made-up `/sys`, with room for a `/proc` and a `/dev` beside it, and a made-up environment.

use std::cell::RefCell;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::kernel;
use crate::topology::Topology;
use crate::topology::detect::{Inherited, read_nodes};
use crate::topology::sysfs::Sysfs;

thread_local! {
    /// Words of the form `NAME=value`.
    pub(super) static ENVIRONMENT: RefCell<&'static str> = const { RefCell::new("") };
}

pub(super) struct Tree(TempDir);

impl Tree {
    pub(super) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// Makes a directory under `/sys`, with `files` in it.
    pub(super) fn dir(&self, path: impl AsRef<Path>, files: &[(&str, &str)]) -> PathBuf {
        let dir = self.0.path().join("sys").join(path);
        fs::create_dir_all(&dir).unwrap();
        files
            .iter()
            .for_each(|(name, text)| fs::write(dir.join(name), format!("{text}\n")).unwrap());
        dir
    }

    pub(super) fn link(&self, from: impl AsRef<Path>, to: &Path) {
        symlink(to, self.dir(from, &[]).join(to.file_name().unwrap())).unwrap();
    }

    pub(super) fn function(&self, address: &str, class: &str, vendor: &str, node: &str) -> PathBuf {
        let files =
            [("class", class), ("vendor", vendor), ("device", "0x7400"), ("numa_node", node)];
        let dir = self.dir(format!("devices/pci/{address}"), &files);
        self.link("bus/pci/devices", &dir);
        dir
    }

    pub(super) fn named(
        &self,
        class: &str,
        path: impl AsRef<Path>,
        files: &[(&str, &str)],
    ) -> PathBuf {
        let dir = self.dir(path, files);
        self.link(format!("class/{class}"), &dir);
        dir
    }

    pub(super) fn topology(&self, nodes: &[(u32, &str, usize)]) -> Topology {
        let mut sysfs = Sysfs::at(self.0.path().join("sys"));
        sysfs.environment = |name| {
            let value = |word: &str| Some(word.strip_prefix(name)?.strip_prefix('=')?.to_owned());
            ENVIRONMENT.with_borrow(|words| words.split(' ').find_map(value))
        };
        Topology::live(read_nodes(kernel(nodes), &Inherited::default()).unwrap(), sysfs)
    }
}
