//! Shell completions and man pages, made from the arguments' own descriptions.

use std::fs;
use std::path::PathBuf;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::failure::Failure;
use crate::{Cli, present};

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell that will read the script
    shell: Shell,
}

#[derive(clap::Args)]
pub struct ManPagesArgs {
    directory: PathBuf,
}

pub fn completions(args: &CompletionsArgs) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "numapool", &mut script);
    present::print(&String::from_utf8_lossy(&script))
}

pub fn man_pages(ManPagesArgs { directory }: &ManPagesArgs) -> Result<(), Failure> {
    fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), directory))
        .map_err(|error| Failure::new(format_args!("cannot write to {directory:?}: {error}")))
}
