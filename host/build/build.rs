//! Lists the SDKs' and templates' files for `src/sdk.rs` to embed, so that the binary needs no checkout.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

/// The Rust SDK, and the test kit with the parts of the host that it runs.
const CRATES: [&str; 11] = [
    "guest-sdk",
    "guest-sdk/derive",
    "guest-sdk/row",
    "guest-sdk/test",
    "host/core",
    "host/formats",
    "host/fuzz",
    "host/job",
    "host/operators",
    "host/rig",
    "host/state",
];

const OTHERS: [&str; 10] = [
    "Cargo.lock",
    "docs/job.schema.json",
    "guest-sdk/js/*.*",
    "guest-sdk/js/src/*.ts",
    "guest-sdk/python/**/*.py",
    "guest-sdk/python/penstock/py.typed",
    "guest-sdk/templates/*/**/*.*",
    "host/wasm/src/describe.rs",
    "host/wasm/src/effects.rs",
    "wit/*.wit",
];

fn main() -> Result<(), Box<dyn Error>> {
    let manifest = Path::new(&env::var("OUT_DIR")?).join("workspace.toml");
    env::set_current_dir("../..")?;
    let mut workspace: toml::Table = fs::read_to_string("Cargo.toml")?.parse()?;
    workspace["workspace"]["members"] = CRATES.to_vec().into();
    fs::write(&manifest, workspace.to_string())?;

    let mut files = vec![("Cargo.toml".into(), manifest.clone())];
    let of_crates = CRATES.iter().flat_map(|folder| [format!("{folder}/Cargo.toml"), format!("{folder}/src/**/*.rs")]);
    println!("cargo::rerun-if-changed=../../Cargo.toml\ncargo::rerun-if-changed=../../guest-sdk/templates");
    for pattern in of_crates.chain(OTHERS.map(str::to_owned)) {
        for path in glob::glob(&pattern)?.collect::<Result<Vec<_>, _>>()? {
            if path.is_file() && !path.iter().any(|part| part == "target" || part.as_encoded_bytes().starts_with(b"."))
            {
                println!("cargo::rerun-if-changed=../../{}", path.display());
                files.push((path.clone(), path.canonicalize()?));
            }
        }
    }
    let (mut list, mut digest) = (String::new(), xxhash_rust::xxh3::Xxh3::new());
    for (name, path) in files {
        digest.update(&fs::read(&path)?);
        writeln!(list, "({name:?}, include_bytes!({path:?})),")?;
    }
    println!("cargo::rustc-env=SDK_DIGEST={:032x}", digest.digest128());
    Ok(fs::write(manifest.with_file_name("files.rs"), format!("&[{list}]"))?)
}
