//! Saves a profile as pprof or as a flame graph, by the file's name.

use std::io::Cursor;
use std::path::{Path, PathBuf};

use super::model::Profile;
use super::view::View;
use super::{encode, flame_graph};
use crate::failure::Failure;
use crate::present::OutputFile;

/// These promise something that would not be in the file.
const OTHER_FORMATS: [&str; 6] = ["json", "txt", "csv", "html", "png", "pdf"];

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case(extension))
}

pub fn checked_path(path: PathBuf) -> Result<PathBuf, &'static str> {
    match OTHER_FORMATS.iter().any(|it| has_extension(&path, it)) {
        true => Err("end the name in .pb.gz for pprof, or in .svg for a flame graph"),
        false => Ok(path),
    }
}

pub struct Output {
    pub file: OutputFile,
    pub(super) is_flame_graph: bool,
}

impl Output {
    /// A new file is as private as the memory that its stacks were read from.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        Ok(Self {
            file: OutputFile::open(path, 0o600)?,
            is_flame_graph: has_extension(path, "svg"),
        })
    }

    pub(super) fn save(&self, profile: &Profile, view: View) -> Result<(), Failure> {
        let bytes = if self.is_flame_graph {
            let nothing = "no sampled block is left to draw; for blocks that have been freed, \
                use `numapool profile --peak` on the process or on a .pb.gz file";
            flame_graph::draw(profile, view)?.ok_or(Failure::new(nothing))?.into_bytes()
        } else {
            encode::to_pprof(profile)
        };
        self.file.save(Cursor::new(bytes))
    }
}
