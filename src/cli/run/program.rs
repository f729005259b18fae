//! What a file's ELF header and mode say about preloading.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use nix::unistd::{getgid, getuid};

/// A 64-bit ELF file in this machine's byte order.
struct Elf(File);

impl Elf {
    fn open(path: &Path) -> io::Result<Option<Self>> {
        // Opening a pipe would wait for ever.
        if !path.metadata()?.is_file() {
            return Ok(None);
        }
        let elf = Self(File::open(path)?);
        Ok((elf.field(0) == Some(*b"\x7fELF\x02")).then_some(elf))
    }

    fn field<const BYTES: usize>(&self, offset: u64) -> Option<[u8; BYTES]> {
        let mut bytes = [0; BYTES];
        self.0.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }

    fn kind(&self) -> Option<u16> {
        self.field(16).map(u16::from_ne_bytes)
    }

    fn machine(&self) -> Option<u16> {
        self.field(18).map(u16::from_ne_bytes)
    }

    fn names_a_loader(&self) -> Option<bool> {
        let table = u64::from_ne_bytes(self.field(32)?);
        let entry_bytes = u64::from(u16::from_ne_bytes(self.field(54)?));
        for index in 0..u64::from(u16::from_ne_bytes(self.field(56)?)) {
            let kind = self.field(table.checked_add(index * entry_bytes)?)?;
            if u32::from_ne_bytes(kind) == libc::PT_INTERP {
                return Some(true);
            }
        }
        Some(false)
    }
}

pub(super) fn is_shared_library(path: &Path) -> io::Result<bool> {
    let ours = env::current_exe().and_then(|path| Elf::open(&path)).ok().flatten();
    Ok(Elf::open(path)?.is_some_and(|elf| {
        elf.kind() == Some(libc::ET_DYN)
            && elf.names_a_loader() == Some(false)
            && ours.is_none_or(|ours| ours.machine() == elf.machine())
    }))
}

fn on_path(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Some(name.into());
    }
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
    };
    env::split_paths(&env::var_os("PATH")?).map(|directory| directory.join(name)).find(is_program)
}

/// Why the loader will pass over `LD_PRELOAD` for this program, if that can be told.
pub(super) fn obstacle_to_preloading(name: &OsStr) -> Option<&'static str> {
    let path = on_path(name)?;
    let file = path.metadata().ok().filter(|file| file.is_file())?;
    if file.mode() & libc::S_ISUID != 0 && file.uid() != getuid().as_raw() {
        return Some("is set-uid");
    }
    if file.mode() & libc::S_ISGID != 0 && file.gid() != getgid().as_raw() {
        return Some("is set-gid");
    }
    (!Elf::open(&path).ok()??.names_a_loader()?).then_some("is statically linked")
}
