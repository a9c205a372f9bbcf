//! The languages that have an SDK, and how a folder shows which it is in.

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Rust,
    JavaScript,
    Python,
}

impl Language {
    pub const ALL: [Language; 3] = [Language::Rust, Language::JavaScript, Language::Python];

    /// As `--lang` has it.
    pub fn name(self) -> &'static str {
        ["rust", "js", "python"][self as usize]
    }

    pub fn manifest(self) -> &'static str {
        ["Cargo.toml", "package.json", "pyproject.toml"][self as usize]
    }

    /// The file in which a new project has its functions.
    pub fn source(self) -> &'static str {
        ["src/lib.rs", "main.ts", "main.py"][self as usize]
    }

    pub fn of(project: &Path) -> Option<Language> {
        Language::ALL.into_iter().find(|language| project.join(language.manifest()).is_file())
    }

    /// A project's manifest, and its own files in this language.
    pub fn files(self, project: &Path) -> Vec<PathBuf> {
        let extensions: &[&str] = [&["rs"][..], &["ts", "mts", "js", "mjs", "cjs"], &["py"]][self as usize];
        let is_own = |entry: &DirEntry| {
            let name = entry.file_name().to_string_lossy();
            entry.depth() == 0 || !(name.starts_with('.') || ["target", "node_modules", "venv"].contains(&&*name))
        };
        let paths = WalkDir::new(project)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_own)
            .flatten()
            .map(DirEntry::into_path);
        let sources =
            paths.filter(|path| path.extension().is_some_and(|it| extensions.iter().any(|known| it == *known)));
        sources.chain([project.join(self.manifest())]).collect()
    }
}
