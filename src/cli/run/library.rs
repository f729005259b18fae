//! Finds `libnumapool.so`, and names it in a way that the dynamic loader can read.

use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, io};

use super::program;
use crate::failure::Failure;

const FILE_NAME: &str = "libnumapool.so";
const VARIABLE: &str = "NUMAPOOL_LIBRARY";
/// From the command's directory: beside it, as installed, and in cargo's target directory.
const PLACES: [&str; 4] = [".", "../lib", "../lib64", "../preload"];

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
        return Err(Failure::new(format_args!(
            "{FILE_NAME} is missing, and cargo does not build it unasked. Run \
             scripts/build-preload in numapool's source, then copy the file that it names to \
             {home:?} or set {VARIABLE} to its path"
        )));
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

/// The loader splits its list at spaces and colons, expands `$LIB`, and has no way to quote.
fn is_plain(path: &Path) -> bool {
    path.is_absolute() && !path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte))
}

/// A link with a plain path. It stays, since the program's descendants may need it at any time.
fn link_to(library: &Path) -> Result<PathBuf, Failure> {
    let user = nix::unistd::geteuid().as_raw();
    let parent = Some(env::temp_dir()).filter(|it| is_plain(it)).unwrap_or_else(|| "/tmp".into());
    let directory = parent.join(format!("numapool-{user}"));
    let mut hasher = DefaultHasher::new();
    library.hash(&mut hasher);
    let link = directory.join(format!("{:016x}-{FILE_NAME}", hasher.finish()));

    let unless_present = |outcome: io::Result<()>| match outcome {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        outcome => outcome,
    };
    let make = || {
        unless_present(DirBuilder::new().mode(0o755).create(&directory))?;
        // Whoever can write there chooses the code that the program runs.
        let found = fs::symlink_metadata(&directory)?;
        if !found.is_dir() || found.uid() != user || found.mode() & 0o022 != 0 {
            return Err(io::Error::other("others can write there"));
        }
        unless_present(symlink(library, &link))?;
        (fs::read_link(&link)? == library).then_some(()).ok_or(io::ErrorKind::AlreadyExists.into())
    };
    make().map(|()| link).map_err(|error| {
        Failure::new(format_args!(
            "LD_PRELOAD cannot hold the path {library:?}, and no link to it can be made in \
             {directory:?}: {error}; set TMPDIR, or move it to a path without a space, colon or $"
        ))
    })
}
