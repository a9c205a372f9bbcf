//! The compilers for Python and JavaScript. Each is installed into the cache when first needed, at the version that the
//! SDK was tested with.

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub struct Tool {
    pub name: &'static str,
    pub version: &'static str,
    pub needs: Needs,
    install: fn(&Tool, &Path) -> Result<()>,
}

/// What the user must have.
pub struct Needs {
    program: &'static str,
    pub least: &'static str,
    advice: &'static str,
}

impl Display for Needs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} or later {}", self.program, self.least, self.advice)
    }
}

pub const COMPONENTIZE_PY: Tool = Tool {
    name: "componentize-py",
    version: "0.26.0",
    needs: Needs { program: "Python", least: "3.15", advice: "with venv, from https://www.python.org" },
    install: |Tool { name, version, .. }, folder| {
        run(Command::new("python3").args(["-m", "venv"]).arg(folder))?;
        run(Command::new(folder.join("bin/pip")).args([
            "install",
            "--quiet",
            "--disable-pip-version-check",
            &format!("{name}=={version}"),
        ]))
    },
};

pub const JCO: Tool = Tool {
    name: "jco",
    version: "1.43.0",
    needs: Needs { program: "Node.js", least: "26", advice: "with npm, from https://nodejs.org" },
    install: |Tool { name, version, .. }, folder| {
        let package = format!("@bytecodealliance/{name}@{version}");
        run(Command::new("npm")
            .args(["install", "--no-audit", "--no-fund", "--loglevel=error", &package, "--prefix"])
            .arg(folder))
    },
};

/// All that it prints goes to standard error.
pub fn run(command: &mut Command) -> Result<()> {
    let name = Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
    let status =
        command.stdin(Stdio::null()).stdout(io::stderr()).status().with_context(|| format!("cannot run `{name}`"))?;
    ensure!(status.success(), "it has failed, for the reason above");
    Ok(())
}

impl Tool {
    fn folder(&self, cache: &Path) -> PathBuf {
        cache.join(format!("tools/{}-{}", self.name, self.version))
    }

    pub fn is_installed(&self, cache: &Path) -> bool {
        self.folder(cache).join("installed").is_file()
    }

    /// Returns its folder.
    pub fn get(&self, cache: Option<&Path>) -> Result<PathBuf> {
        let cache = cache.context("there is no cache folder; set `XDG_CACHE_HOME`")?;
        let (folder, Tool { name, version, needs, install }) = (self.folder(cache), self);
        fs::create_dir_all(&folder)?;
        let lock = File::create(folder.join("lock"))?;
        lock.lock()?;
        if !self.is_installed(cache) {
            _ = writeln!(io::stderr(), "info: installing {name} {version} into {}", folder.display());
            install(self, &folder).with_context(|| format!("cannot install {name}, which needs {needs}"))?;
            File::create(folder.join("installed"))?;
        }
        Ok(folder)
    }
}
