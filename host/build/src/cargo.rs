//! Runs cargo for WebAssembly.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use wit_component::ComponentEncoder;

use crate::{Built, Fast};

const TARGET: &str = "wasm32-unknown-unknown";

/// A profile of Penstock's own, so that a project needs no settings to be fast and its other builds are not disturbed.
const PROFILE: [&str; 9] = [
    "profile.penstock.inherits='release'",
    "profile.penstock.lto='fat'",
    "profile.penstock.codegen-units=1",
    "profile.penstock.incremental=false",
    "profile.penstock.strip='debuginfo'",
    // In the user's own code, a sum that wraps round would be a wrong result.
    "profile.penstock.overflow-checks=true",
    "profile.penstock.package.'*'.overflow-checks=false",
    "profile.penstock.package.penstock-sdk.overflow-checks=false",
    "profile.penstock.package.penstock-row.overflow-checks=false",
];

/// It has the checks of the other.
const QUICK_PROFILE: [&str; 5] = [
    "profile.penstock-dev.inherits='penstock'",
    "profile.penstock-dev.lto='off'",
    "profile.penstock-dev.opt-level=1",
    "profile.penstock-dev.codegen-units=16",
    "profile.penstock-dev.incremental=true",
];

#[derive(Deserialize)]
struct Artifact {
    package_id: String,
    manifest_path: PathBuf,
    filenames: Vec<PathBuf>,
}

/// The user's cargo if it has the target, and else the one that set-up has put in the cache.
pub fn command(project: &Path, cache: Option<&Path>) -> Result<Command> {
    let asked =
        Command::new("rustc").args(["--print", "target-libdir", "--target", TARGET]).current_dir(project).output();
    let has_rust = asked.is_ok();
    if asked.is_ok_and(|answer| Path::new(String::from_utf8_lossy(&answer.stdout).trim()).is_dir()) {
        return Ok(Command::new("cargo"));
    }
    let Some(bin) = cache.map(|cache| cache.join("guest-rust/bin")).filter(|bin| bin.is_dir()) else {
        let first = if has_rust { "" } else { "install Rust from https://rustup.rs, and " };
        bail!("building a function needs Rust with its WebAssembly target: {first}run `rustup target add {TARGET}`");
    };
    let mut command = Command::new(bin.join("cargo"));
    command.env("RUSTC", bin.join("rustc"));
    command.env(
        "PATH",
        env::join_paths([bin].into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap_or_default())))?,
    );
    Ok(command)
}

pub fn build(project: &Path, cache: Option<&Path>, fast: Fast) -> Result<Built> {
    let (profile, folder) =
        if fast == Fast::Code { ("penstock", "components") } else { ("penstock-dev", "components/dev") };
    let mut command = command(project, cache)?;
    command.args(["build", "--lib", "--target", TARGET, "--profile", profile]);
    command
        .args(["--message-format", "json-render-diagnostics"])
        .args(PROFILE.iter().chain(&QUICK_PROFILE).flat_map(|it| ["--config", it]));
    let output = command.current_dir(project).stdin(Stdio::null()).stderr(Stdio::inherit()).output();
    let output = output.context("cannot run cargo")?;
    ensure!(output.status.success(), "cargo could not build {}", project.display());
    let artifacts = output.stdout.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
    let own = artifacts.filter(|artifact: &Artifact| artifact.manifest_path == project.join("Cargo.toml"));
    let is_module = |file: &PathBuf| file.extension().is_some_and(|extension| extension == "wasm");
    let found = own.into_iter().find_map(|it| Some((it.package_id, it.filenames.into_iter().find(is_module)?)));
    let (id, module) =
        found.context("the project makes no module: its Cargo.toml needs `[lib] crate-type = [\"cdylib\"]`")?;
    // An id ends in `#NAME@VERSION`, or in `#VERSION` where the folder has the package's name.
    let named = id.rsplit_once('#').and_then(|(_, end)| end.split_once('@')).map(|(name, _)| name.to_owned());
    let package = named.unwrap_or_else(|| project.file_name().unwrap_or_default().to_string_lossy().into_owned());
    let target_folder = module.ancestors().nth(3).context("cargo's target folder is not as expected")?;
    Ok(Built {
        bytes: ComponentEncoder::default().validate(true).module(&fs::read(&module)?)?.encode()?,
        path: target_folder.join(format!("{folder}/{package}.wasm")),
        sources: sources(&module)?,
    })
}

/// From cargo's list beside the module, which is a rule for make.
fn sources(module: &Path) -> Result<Vec<PathBuf>> {
    let rule = fs::read_to_string(module.with_extension("d"))?.replace("\\ ", "\0");
    Ok(rule.split_ascii_whitespace().skip(1).map(|path| path.replace('\0', " ").into()).collect())
}
