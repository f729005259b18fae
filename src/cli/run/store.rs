//! The directories where `run` keeps copies of the library, and links to it.
//!
//! Whoever can write there chooses the code that programs run, so only their owner may. All may
//! read, because a program can change its user before it starts another. Nothing is ever removed,
//! since a program's descendants may need its file at any time.

use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, io};

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;
use tempfile::NamedTempFile;

pub(super) const FILE_NAME: &str = "libnumapool.so";
const MODE: u32 = 0o755;

/// The loader splits its list at spaces and colons, expands `$LIB`, and has no way to quote.
pub(super) fn is_plain(path: &Path) -> bool {
    path.is_absolute() && !path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte))
}

/// Better than the temporary directory, which may be swept while a server runs. Root's is outside
/// its home, which the users that a server changes to cannot read.
pub(super) fn cache_directory() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let chosen =
        chosen.filter(|it| it.is_absolute() && is_owned_by_root_or(geteuid().as_raw(), it));
    let usual = || match geteuid().is_root() {
        true => Some("/var/cache".into()),
        false => env::home_dir().filter(|it| it.is_absolute()).map(|home| home.join(".cache")),
    };
    Some(chosen.or_else(usual)?.join("numapool"))
}

/// Under `sudo -E` the cache is another user's, who could then choose the code that root runs. A path
/// that does not exist yet goes by its nearest ancestor.
fn is_owned_by_root_or(user: u32, path: &Path) -> bool {
    let owner = path.ancestors().find_map(|it| fs::metadata(it).ok()).map(|it| it.uid());
    owner.is_some_and(|owner| owner == 0 || owner == user)
}

/// Its path is plain.
pub(super) fn temporary_directory() -> PathBuf {
    let parent = Some(env::temp_dir()).filter(|it| is_plain(it)).unwrap_or_else(|| "/tmp".into());
    parent.join(format!("numapool-{}", geteuid()))
}

/// Makes `directory` if need be, and names the file there that stands for `identity`.
fn entry(directory: &Path, identity: impl Hash) -> io::Result<PathBuf> {
    directory.parent().map_or(Ok(()), fs::create_dir_all)?;
    match fs::DirBuilder::new().mode(MODE).create(directory) {
        // Whatever the umask.
        Ok(()) => fs::set_permissions(directory, Permissions::from_mode(MODE))?,
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error),
    }
    let found = fs::symlink_metadata(directory)?;
    if !found.is_dir() || found.uid() != geteuid().as_raw() || found.mode() & 0o022 != 0 {
        return Err(io::Error::other("others can write there"));
    }
    let mut hasher = DefaultHasher::new();
    identity.hash(&mut hasher);
    Ok(directory.join(format!("{:016x}-{FILE_NAME}", hasher.finish())))
}

/// A link in `directory` to `library`.
pub(super) fn link(directory: &Path, library: &Path) -> io::Result<PathBuf> {
    let link = entry(directory, library)?;
    match symlink(library, &link) {
        Err(error) if !fs::read_link(&link).is_ok_and(|found| found == library) => Err(error),
        _ => Ok(link),
    }
}

/// A file in `directory` that holds `library`, and that the loader can map.
pub(super) fn write(directory: &Path, library: &[u8]) -> io::Result<PathBuf> {
    let file = entry(directory, library)?;
    if statvfs(directory)?.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(io::Error::other("its file system is mounted noexec"));
    }
    if !fs::read(&file).is_ok_and(|found| found == library) {
        // By a rename, so that a program that starts meanwhile never maps half of it.
        let mut draft = NamedTempFile::new_in(directory)?;
        draft.write_all(library)?;
        draft.as_file().set_permissions(Permissions::from_mode(MODE))?;
        draft.persist(&file)?;
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Beside this program, where the file system cannot be noexec.
    fn scratch() -> tempfile::TempDir {
        tempfile::tempdir_in(env::current_exe().unwrap().parent().unwrap()).unwrap()
    }

    #[test]
    fn each_library_is_written_once_and_again_if_damaged() {
        let scratch = scratch();
        let directory = scratch.path().join("new cache/numapool");
        let file = write(&directory, b"one").unwrap();
        let first = fs::metadata(&file).unwrap();
        assert_eq!(first.mode() & 0o777, MODE);
        assert_ne!(write(&directory, b"two").unwrap(), file);
        assert_eq!(fs::metadata(write(&directory, b"one").unwrap()).unwrap().ino(), first.ino());

        fs::write(&file, b"o").unwrap();
        assert_eq!(fs::read(write(&directory, b"one").unwrap()).unwrap(), b"one");
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 2);
    }

    #[test]
    fn first_runs_at_the_same_time_each_get_the_whole_library() {
        let (scratch, library) = (scratch(), vec![7; 1 << 20]);
        let directory = scratch.path().join("numapool");
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    assert!(fs::read(write(&directory, &library).unwrap()).unwrap() == library);
                });
            }
        });
    }

    #[test]
    fn a_cache_serves_its_owner_and_not_root() {
        let home = scratch();
        if geteuid().is_root() {
            std::os::unix::fs::chown(&home, Some(65534), None).unwrap();
        }
        let owner = fs::metadata(&home).unwrap().uid();
        for cache in [home.path(), &home.path().join("not yet/made")] {
            assert!(is_owned_by_root_or(owner, cache));
            assert!(!is_owned_by_root_or(0, cache) && !is_owned_by_root_or(owner + 1, cache));
        }
        assert!(is_owned_by_root_or(owner, Path::new("/proc/not made")));
    }

    #[test]
    fn a_directory_that_others_could_change_is_refused() {
        let scratch = scratch();
        let (open, linked) = (scratch.path().join("open"), scratch.path().join("linked"));
        fs::create_dir(&open).unwrap();
        fs::set_permissions(&open, Permissions::from_mode(0o775)).unwrap();
        symlink(scratch.path(), &linked).unwrap();
        for directory in [open, linked] {
            let error = write(&directory, b"one").unwrap_err();
            assert_eq!(error.to_string(), "others can write there", "{directory:?}");
        }
    }
}
