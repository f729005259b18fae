//! Embeds `libnumapool.so` in the command, because `cargo install` installs nothing but programs.
//!
//! The library is this same crate under other flags, so it takes a second cargo and a minute or
//! two. Only builds that may be installs pay for that. docs/installing.md lists them.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// `yes` or `no` overrules [`may_be_an_install`]. The allocator reports names that start with
/// `NUMAPOOL_` and are not its settings.
const CHOICE: &str = "EMBED_LIBNUMAPOOL";

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Cargo does not say. In a checkout, `cargo install` and `cargo build --release` even share
/// their products.
fn may_be_an_install() -> bool {
    let is_dependency = option_env!("CARGO_PRIMARY_PACKAGE").is_none();
    // Cargo leaves these in its own git checkouts and in crate archives, which nobody edits.
    let is_copy = [".cargo-ok", "Cargo.toml.orig"].iter().any(|file| Path::new(file).exists());
    let has_glibcs_loader = variable("CARGO_CFG_TARGET_ENV") == "gnu"
        && !variable("CARGO_CFG_TARGET_FEATURE").contains("crt-static");
    let is_only_read = cfg!(clippy) || env::var_os("DOCS_RS").is_some();
    !is_dependency
        && !is_only_read
        && has_glibcs_loader
        && (is_copy || variable("PROFILE") == "release")
}

/// Leaves the library in `OUT_DIR`.
fn build_library() -> Result<(), Box<dyn Error>> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo set no OUT_DIR")?);
    let target = variable("TARGET");
    let mut build = Command::new("bash");
    build.arg("scripts/build-preload").args(cfg!(feature = "hardened").then_some("--hardened"));
    // The cargo that runs this script holds a lock on its own directories.
    build.env("CARGO_TARGET_DIR", &out).env("CARGO_BUILD_BUILD_DIR", &out);
    build.env("CARGO_BUILD_TARGET", &target);
    if let Some(linker) = env::var_os("RUSTC_LINKER") {
        let target = target.to_uppercase().replace(['-', '.'], "_");
        build.env(format!("CARGO_TARGET_{target}_LINKER"), linker);
    }
    // Cargo reads a build script's stdout as instructions.
    if !build.stdout(std::io::stderr()).status()?.success() {
        return Err("scripts/build-preload failed".into());
    }
    fs::copy(out.join(target).join("preload/libnumapool.so"), out.join("libnumapool.so"))?;
    Ok(())
}

fn main() {
    println!("cargo::rustc-check-cfg=cfg(numapool_embedded)");
    println!("cargo::rerun-if-changed=build.rs");
    if !cfg!(feature = "cli") {
        return;
    }
    println!("cargo::rerun-if-env-changed={CHOICE}");
    match variable(CHOICE).as_str() {
        "yes" => {}
        "" if may_be_an_install() => {}
        "" | "no" => return,
        other => return println!("cargo::error={CHOICE} is {other:?}; write yes or no"),
    }
    for input in ["src", "scripts/build-preload", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
    }
    match build_library() {
        Ok(()) => println!("cargo::rustc-cfg=numapool_embedded"),
        Err(error) => {
            eprintln!("cannot build libnumapool.so for `numapool run`: {error}");
            eprintln!("{CHOICE}=no builds the command without it");
            std::process::exit(1);
        }
    }
}
