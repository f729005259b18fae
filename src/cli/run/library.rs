//! Finds `libnumapool.so`, and names it in a way that the dynamic loader can read.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use super::program;
use super::store::{self, FILE_NAME, is_plain};
use crate::failure::Failure;

const VARIABLE: &str = "NUMAPOOL_LIBRARY";
/// From the command's directory: beside it, as installed, and in cargo's target directory.
const PLACES: [&str; 4] = [".", "../lib", "../lib64", "../preload"];

/// The library itself, in the builds that `build.rs` embeds it in.
const EMBEDDED: Option<&[u8]> = cfg_select! {
    numapool_embedded => Some(include_bytes!(concat!(env!("OUT_DIR"), "/libnumapool.so"))),
    _ => None,
};

/// The new `LD_PRELOAD`: this library, and then what was there, less any other copy of it.
pub(super) fn preload_list() -> Result<OsString, Failure> {
    let library = find()?;
    let library = if is_plain(&library) { library } else { link_to(&library)? };
    let inherited = env::var_os("LD_PRELOAD").unwrap_or_default();
    let others = inherited
        .as_bytes()
        .split(|byte| b" :".contains(byte))
        .filter(|entry| !entry.is_empty() && !entry.ends_with(FILE_NAME.as_bytes()));
    let entries: Vec<_> = [library.as_os_str().as_bytes()].into_iter().chain(others).collect();
    Ok(OsString::from_vec(entries.join(&b':')))
}

/// Absolute, because the program may change directory before it starts others.
fn find() -> Result<PathBuf, Failure> {
    if let Some(named) = env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from) {
        let file = if named.is_dir() { named.join(FILE_NAME) } else { named };
        return verified(&file).map_err(|error| {
            Failure::new(format_args!(
                "{VARIABLE} leads to {file:?}: {error}; give the path of {FILE_NAME}, or unset it"
            ))
        });
    }
    let command = env::current_exe()?;
    let home = command.parent().unwrap_or(Path::new("/"));
    let mut candidates = PLACES.iter().map(|place| home.join(place).join(FILE_NAME));
    let Some(file) = candidates.find(|file| file.exists()) else {
        return unpack(EMBEDDED.ok_or_else(|| {
            Failure::new(format_args!(
                "{FILE_NAME} is missing, and this build has none inside, as a release build does. \
                 Run scripts/build-preload in numapool's source, then copy the file that it names \
                 to {home:?} or set {VARIABLE} to its path"
            ))
        })?);
    };
    verified(&file).map_err(|error| {
        Failure::new(format_args!("cannot use {file:?}: {error}; scripts/build-preload remakes it"))
    })
}

/// The loader would only grumble, and run the program without the library.
fn verified(file: &Path) -> io::Result<PathBuf> {
    let file = file.canonicalize()?;
    match program::is_shared_library(&file)? {
        true => Ok(file),
        false => Err(io::Error::other("it is not a shared library for this machine")),
    }
}

/// A link with a plain path.
fn link_to(library: &Path) -> Result<PathBuf, Failure> {
    let directory = store::temporary_directory();
    store::link(&directory, library).map_err(|error| {
        Failure::new(format_args!(
            "LD_PRELOAD cannot hold the path {library:?}, and no link to it can be made in \
             {directory:?}: {error}; set TMPDIR, or move it to a path without a space, colon or $"
        ))
    })
}

fn unpack(library: &[u8]) -> Result<PathBuf, Failure> {
    let mut obstacles = String::new();
    for directory in store::cache_directory().into_iter().chain([store::temporary_directory()]) {
        match store::write(&directory, library) {
            Ok(file) => return Ok(file),
            Err(error) => obstacles += &format!(" in {directory:?}: {error};"),
        }
    }
    Err(Failure::new(format_args!(
        "cannot unpack {FILE_NAME}{obstacles} set XDG_CACHE_HOME to a directory of your own from \
         which programs can run"
    )))
}
