//! `--profile`: the program's processes leave dumps in a directory, and one becomes the profile.

use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{env, io};

use tempfile::TempDir;

use crate::failure::Failure;
use crate::profile::{self, Output};

const AT_EXIT: &str = "NUMAPOOL_PROFILE_AT_EXIT";
const ON_REFUSAL: &str = "NUMAPOOL_PROFILE_ON_REFUSAL";

pub(super) struct Dumps {
    directory: TempDir,
    output: Output,
}

impl Dumps {
    pub(super) fn collect_from(command: &mut Command, path: &Path) -> Result<Self, Failure> {
        let output = Output::open(path)?;
        let directory = TempDir::with_prefix("numapool-profile-").map_err(|error: io::Error| {
            Failure::new(format_args!("cannot make room for the profile: {error}; set TMPDIR"))
        })?;
        command.env(AT_EXIT, directory.path().join("exit-%p"));
        // A program that aborts when it is refused never reaches its exit.
        if env::var_os(ON_REFUSAL).is_none_or(|path| path.is_empty()) {
            command.env(ON_REFUSAL, directory.path().join("refusal-%p"));
        }
        Ok(Self { directory, output })
    }

    pub(super) fn save(self, status: ExitStatus) -> Result<(), Failure> {
        let (exits, refusals) = (self.named("exit-"), self.named("refusal-"));
        let was_cut_off = status.signal().is_some() || exits.is_empty();
        let dumps = if was_cut_off && !refusals.is_empty() { refusals } else { exits };
        if dumps.is_empty() {
            return Err(Failure::new(
                "the program left no profile, as happens when it ends by a signal or _exit, or \
                 changes its user; while it runs, `numapool profile PID` can read it",
            ));
        }
        let files = dumps.iter().filter_map(|path| File::open(path).ok());
        profile::save_pprof(&numapool::profile::pprof_of_dumps(files)?, &self.output)
    }

    fn named(&self, prefix: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.directory.path()).into_iter().flatten().flatten();
        let named = entries.filter(|it| it.file_name().to_string_lossy().starts_with(prefix));
        named.map(|entry| entry.path()).collect()
    }
}
