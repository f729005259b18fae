//! Turns sampling and its dumps on and off, for the variables, for C and for Rust.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::dump::{AT_EXIT, Dump, ON_REFUSAL};
use super::layout::Store;
use super::{DEFAULT_INTERVAL, SIGNPOST, STORE};
use crate::config::{self, SAMPLE_INTERVALS};
use crate::os::text::StackBytes;
use crate::os::{self, Errno, c_runtime, process};
use crate::pool;

fn open_store() -> Result<&'static Store, Errno> {
    let _creating = pool::CREATION.lock();
    if let Some(store) = STORE.get() {
        return Ok(store);
    }
    let store = Store::map()?;
    let name =
        StackBytes::<64>::format(format_args!("{SIGNPOST}{:x}", (&raw const store.image).addr()))?;
    // Where a sandbox denies this, the process can still read its own samples and leave dumps.
    let _ = os::post_in_maps(name.as_c_str());
    STORE.set(Some(store));
    Ok(store)
}

/// Turns sampling on, or changes its interval. No lock may be held.
pub(crate) fn turn_on(interval: usize) -> Result<(), Errno> {
    if !SAMPLE_INTERVALS.contains(&interval) {
        return Err(Errno::EINVAL);
    }
    pool::prepare_process();
    let header = &open_store()?.image.header;
    header.interval.set(interval as u64);
    header.is_sampling.set(1);
    pool::set_sample_interval(interval);
    Ok(())
}

/// Takes no more samples. Those already taken stay until their blocks are freed.
pub(crate) fn stop() {
    if let Some(store) = STORE.get() {
        pool::set_sample_interval(0);
        store.image.header.is_sampling.set(0);
    }
}

/// Sets or withdraws a dump's path. A path starts sampling if that has never been on.
pub(crate) fn ask_for(dump: &Dump, path: Option<&[u8]>) -> Result<(), Errno> {
    set_path(dump, path)?;
    if path.is_some() && STORE.get().is_none() { turn_on(DEFAULT_INTERVAL) } else { Ok(()) }
}

fn set_path(dump: &Dump, path: Option<&[u8]>) -> Result<(), Errno> {
    extern "C" fn at_exit() {
        STORE.get().inspect(|store| AT_EXIT.write_once(store));
    }
    // Relaxed: it only picks the one thread that registers.
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    pool::prepare_process();
    dump.set_path(path)?;
    if std::ptr::eq(dump, &AT_EXIT) && !IS_REGISTERED.swap(true, Relaxed) {
        c_runtime::at_exit(at_exit);
    }
    Ok(())
}

/// Obeys the `NUMAPOOL_PROFILE` variables, on the first call. No lock may be held.
pub(crate) fn start_from_environment() {
    // Relaxed: it only picks the one thread that looks.
    static HAS_LOOKED: AtomicBool = AtomicBool::new(false);
    if HAS_LOOKED.swap(true, Relaxed) {
        return;
    }
    let mut interval = config::wanted_sample_interval();
    for (name, dump) in [("PROFILE_ON_REFUSAL", &ON_REFUSAL), ("PROFILE_AT_EXIT", &AT_EXIT)] {
        config::with_path(name, &mut |path| match set_path(dump, Some(path)) {
            Ok(()) => interval = interval.or(STORE.get().is_none().then_some(DEFAULT_INTERVAL)),
            Err(errno) => {
                let (path, reason) = (path[..path.len().min(200)].escape_ascii(), errno.desc());
                process::warn(format_args!("NUMAPOOL_{name}={path} is ignored: {reason}"));
            }
        });
    }
    if let Some(Err(errno)) = interval.filter(|&interval| interval != 0).map(turn_on) {
        process::warn(format_args!("cannot take heap samples: {}", errno.desc()));
    }
}

/// The same switches, with errors for people.
pub(super) mod explained {
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;

    use super::{Errno, ON_REFUSAL, Store};
    use crate::trace::samples::dump::LONGEST_PATH;
    use crate::types::{ByteSize, Error, ErrorKind};

    fn no_room() -> Error {
        let needed = ByteSize::new(size_of::<Store>());
        let message =
            format!("cannot map {needed} for heap samples; raise the limit on address space");
        Error::new(ErrorKind::System, message)
    }

    /// Turns sampling on, or changes its interval, which must be from 1 byte to 1 TiB.
    pub(crate) fn start(interval: usize) -> Result<(), Error> {
        super::turn_on(interval).map_err(|errno| start_error(interval, errno))
    }

    pub(crate) fn start_error(interval: usize, errno: Errno) -> Error {
        match errno {
            Errno::EINVAL => Error::invalid(
                &interval.to_string(),
                "an interval between samples; give from 1 byte to 1 TiB",
            ),
            _ => no_room(),
        }
    }

    /// Sets where the next refusal leaves a dump. `%p` stands for the process id.
    pub(crate) fn dump_on_refusal(path: Option<&Path>) -> Result<(), Error> {
        let path = path.map(|path| path.as_os_str().as_bytes());
        super::ask_for(&ON_REFUSAL, path).map_err(|it| path_error(path.unwrap_or_default(), it))
    }

    pub(crate) fn path_error(path: &[u8], errno: Errno) -> Error {
        let reason = match errno {
            Errno::ENOMEM => return no_room(),
            Errno::EINVAL | Errno::EISDIR => "give the path of a file".into(),
            Errno::ENOENT => "its directory does not exist; make that first".into(),
            Errno::ENAMETOOLONG => format!("give a path of at most {LONGEST_PATH} bytes"),
            errno => errno.desc().into(),
        };
        let path = Error::quote(&String::from_utf8_lossy(path));
        Error::new(ErrorKind::File, format!("cannot leave a profile at {path}: {reason}"))
    }
}
