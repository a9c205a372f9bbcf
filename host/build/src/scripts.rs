//! Builds projects in Python and JavaScript, each of which becomes a component with its interpreter inside.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use wasmparser::{Parser, Payload};

use crate::tools::{COMPONENTIZE_PY, JCO, run};
use crate::{Built, Language, sdk};

/// `compile` writes the component to the path that it is given, in a scratch folder, with the files that it has
/// read in `sources.json` beside it. It returns further sources.
fn build(project: &Path, language: Language, compile: impl FnOnce(&Path) -> Result<Vec<PathBuf>>) -> Result<Built> {
    let scratch = tempfile::tempdir()?;
    let component = scratch.path().join("component.wasm");
    let more = compile(&component).with_context(|| format!("cannot build {}", project.display()))?;
    let read: Vec<PathBuf> = serde_json::from_slice(&fs::read(component.with_file_name("sources.json"))?)?;
    let is_source = |path: &PathBuf| path.is_file() && path.extension().is_none_or(|extension| extension != "pyc");
    let read = read.iter().map(|path| project.join(path)).filter(is_source).collect();
    let name = project.file_name().unwrap_or_default().to_string_lossy();
    Ok(Built {
        bytes: fs::read(component)?,
        path: project.join(format!("target/components/{name}.wasm")),
        sources: [language.files(project), read, more].concat(),
    })
}

pub fn python(project: &Path, cache: Option<&Path>) -> Result<Built> {
    build(project, Language::Python, |component| {
        ensure!(project.join("main.py").is_file(), "it has no main.py");
        let versions = fs::read_dir(project.join(".venv/lib")).into_iter().flatten().flatten();
        let packages: Vec<_> = versions.map(|it| it.path().join("site-packages")).filter(|it| it.is_dir()).collect();
        let (sdk, tool) = (project.join(sdk::FOLDER), COMPONENTIZE_PY.get(cache)?);
        // An export named `open` would clash with the C library's, so it goes in capitals until the linking is done.
        let (wit, contract) = (component.with_extension("wit"), fs::read_to_string(sdk.join("wit/function.wit"))?);
        fs::write(&wit, contract.replace("export open:", "export OPEN:"))?;
        let mut command = Command::new(tool.join("bin/componentize-py"));
        command.args(["--quiet", "--world=functions", "--bindings-module=wit_world", "--wit-path"]).arg(wit);
        command.args(["componentize", "penstock_component", "--output"]).arg(component);
        for path in
            [project.to_owned(), component.with_file_name(""), sdk.join("guest-sdk/python")].iter().chain(&packages)
        {
            command.arg("--python-path").arg(path);
        }
        // It would otherwise take packages from whichever environment is active.
        run(command.env("VIRTUAL_ENV", &tool).env("RUST_BACKTRACE", "0").current_dir(project))?;
        fs::write(component, with_exports_in_lower_case(fs::read(component)?)?)?;
        Ok(packages)
    })
}

fn with_exports_in_lower_case(mut component: Vec<u8>) -> Result<Vec<u8>> {
    let (mut depth, mut names) = (0, Vec::new());
    for payload in Parser::new(0).parse_all(&component) {
        match payload? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentExportSection(exports) if depth == 1 => {
                for export in exports {
                    let name = export?.name.name;
                    let start = name.as_ptr().addr() - component.as_ptr().addr();
                    names.push(start..start + name.len());
                }
            }
            _ => {}
        }
    }
    names.into_iter().for_each(|name| component[name].make_ascii_lowercase());
    Ok(component)
}

pub fn javascript(project: &Path, cache: Option<&Path>) -> Result<Built> {
    build(project, Language::JavaScript, |component| {
        let script = project.join(sdk::FOLDER).join("guest-sdk/js/build.mjs");
        run(Command::new("node").args([&script, &JCO.get(cache)?, component]).current_dir(project)).map(|()| Vec::new())
    })
}
