//! `penstock new` and `penstock doctor`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use penstock_build::{Language, TEMPLATES, examine};

use crate::local::cache;
use crate::{say, wrong_call};

#[derive(Args)]
pub struct NewArgs {
    /// The folder to make
    dir: PathBuf,
    /// The kind of function
    #[arg(long, short, default_value = "keyed", value_parser = TEMPLATES)]
    template: String,
    /// Its language; js is TypeScript, and takes JavaScript too
    #[arg(long, short, default_value = "rust", value_parser = language())]
    lang: Language,
}

#[derive(Args)]
pub struct DoctorArgs {
    /// Look at this language alone, and fail unless it is ready [default: fail only if none is]
    #[arg(long, short, value_parser = language())]
    lang: Option<Language>,
}

fn language() -> impl TypedValueParser<Value = Language> {
    let aliases = [&["rs"][..], &["javascript", "ts", "typescript"], &["py"]];
    let spellings = move |language: Language| PossibleValue::new(language.name()).aliases(aliases[language as usize]);
    PossibleValuesParser::new(Language::ALL.map(spellings)).try_map(move |name| {
        Language::ALL.into_iter().find(|it| spellings(*it).matches(&name, false)).ok_or("no such language")
    })
}

impl NewArgs {
    pub fn run(&self) -> Result<()> {
        penstock_build::create(&self.dir, &self.template, self.lang).map_err(wrong_call)?;
        say(format!(
            "Made {}. The function is in {}. In that folder:\n  \
             penstock run    runs the job on its sample data\n  \
             penstock test   runs its tests\n  \
             penstock dev    runs it, and takes up each change that you save",
            self.dir.display(),
            self.lang.source()
        ));
        if let Err(missing) = examine(self.lang, cache().as_deref()) {
            say(format!("warn: this machine cannot build it yet: {missing}"));
        }
        Ok(())
    }
}

impl DoctorArgs {
    pub fn run(&self) -> Result<()> {
        let mut is_ready = false;
        for language in Language::ALL.into_iter().filter(|it| self.lang.is_none_or(|only| only == *it)) {
            let finding = examine(language, cache().as_deref());
            let (Ok(text) | Err(text)) = &finding;
            writeln!(
                io::stdout(),
                "{:8}{:9}{text}",
                language.name(),
                if finding.is_ok() { "ready" } else { "missing" }
            )?;
            is_ready |= finding.is_ok();
        }
        ensure!(is_ready, "this machine cannot build functions yet, though it can run components that are built");
        Ok(())
    }
}
