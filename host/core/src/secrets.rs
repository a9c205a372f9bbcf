//! Values that a job file names as `${secret:NAME}`, and that must never be shown.

use std::collections::BTreeMap;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

const OPENING: &str = "${secret:";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Secrets(pub BTreeMap<String, String>);

fn encoded(value: &str) -> String {
    utf8_percent_encode(value, NON_ALPHANUMERIC).to_string()
}

/// Each reference in a text: what comes before it, and its name. Then what is left.
fn references(mut text: &str) -> (Vec<(&str, &str)>, &str) {
    let mut found = Vec::new();
    while let Some((before, (name, rest))) = text.split_once(OPENING).and_then(|it| Some((it.0, it.1.split_once('}')?)))
    {
        found.push((before, name));
        text = rest;
    }
    (found, text)
}

impl Secrets {
    /// Those that a text refers to.
    pub fn names_in(text: &str) -> impl Iterator<Item = &str> {
        references(text).0.into_iter().map(|(_, name)| name)
    }

    /// Fails with the name of a secret that is not there. After a URL's `://`, a value is percent-encoded.
    pub fn fill<'a>(&self, text: &'a str, is_url: bool) -> Result<String, &'a str> {
        let ((found, rest), mut filled) = (references(text), String::new());
        for (before, name) in found {
            let value = self.0.get(name).ok_or(name)?;
            filled += before;
            filled += &if is_url && filled.contains("://") { encoded(value) } else { value.clone() };
        }
        Ok(filled + rest)
    }

    pub fn mask(&self, text: &str) -> String {
        let mut spellings: Vec<_> = self
            .0
            .values()
            .filter(|it| !it.is_empty())
            .flat_map(|value| {
                let escaped = format!("{value:?}");
                [value.clone(), encoded(value), escaped[1..escaped.len() - 1].to_owned()]
            })
            .collect();
        // One may hold another.
        spellings.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
        spellings.iter().fold(text.to_owned(), |text, spelling| text.replace(spelling, "***"))
    }
}
