//! What each language needs, and whether this machine has it.

use std::path::Path;
use std::process::Command;

use crate::tools::{COMPONENTIZE_PY, JCO, Tool};
use crate::{Language, cargo};

/// Its first line, if the command succeeds.
fn answer(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).lines().next().unwrap_or_default().to_owned())
}

/// What a program says of its version, if that is at least `least`.
fn version(command: &mut Command, least: &str) -> Option<String> {
    let numbers = |text: &str| -> Vec<u32> { text.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect() };
    answer(command.arg("--version")).filter(|found| numbers(found) >= numbers(least))
}

fn with_tool(tool: &Tool, found: Option<String>, cache: Option<&Path>) -> Result<String, String> {
    let (found, Tool { name, version, .. }) = (found.ok_or_else(|| format!("it needs {}", tool.needs))?, tool);
    let when =
        if cache.is_some_and(|cache| tool.is_installed(cache)) { "" } else { ", which the first build downloads" };
    Ok(format!("{found}, with {name} {version}{when}"))
}

/// What it would build with, or else what is missing and how to get it.
pub fn examine(language: Language, cache: Option<&Path>) -> Result<String, String> {
    match language {
        Language::Rust => {
            let least = env!("CARGO_PKG_RUST_VERSION");
            cargo::command(Path::new("."), cache).map_err(|error| error.to_string())?;
            let found = version(&mut Command::new("cargo"), least)
                .ok_or(format!("it needs Rust {least} or later: run `rustup update`"))?;
            let linker = answer(Command::new("cc").arg("--version"));
            linker.map(|_| found).ok_or("it needs a linker: on Debian, `apt install gcc`".to_owned())
        }
        Language::Python => {
            let has_venv = answer(Command::new("python3").args(["-c", "import venv, ensurepip"]));
            with_tool(
                &COMPONENTIZE_PY,
                has_venv.and_then(|_| version(&mut Command::new("python3"), COMPONENTIZE_PY.needs.least)),
                cache,
            )
        }
        Language::JavaScript => {
            let node = answer(Command::new("npm").arg("--version"))
                .and_then(|_| version(&mut Command::new("node"), JCO.needs.least));
            with_tool(&JCO, node.map(|version| format!("Node.js {version}")), cache)
        }
    }
}
