//! Gathers a job file's errors, and shows each in its place.

use std::cell::RefCell;
use std::fmt::{self, Display};
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use penstock_core::text::{LISTED, printable};

const MOST_SHOWN: usize = 100;

/// A range of the job file, which is text 0, or of a `--set`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub text: usize,
    start: usize,
    end: usize,
}

impl Place {
    pub fn new(text: usize, range: Range<usize>) -> Place {
        Place { text, start: range.start, end: range.end }
    }
}

/// A value, and where it was written.
#[derive(Clone, Debug)]
pub struct At<T> {
    pub value: T,
    pub place: Place,
}

#[derive(Default)]
pub struct Report {
    /// Each with its name.
    texts: Vec<(String, String)>,
    errors: RefCell<Vec<(Place, String)>>,
}

/// All that is wrong with a job, ready to print.
#[derive(Debug)]
pub struct Invalid(pub String);

impl Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Invalid {}

impl Report {
    pub fn add_text(&mut self, name: String, text: &str) -> usize {
        self.texts.push((name, without_passwords(text)));
        self.texts.len() - 1
    }

    pub fn error(&self, place: Place, message: impl Display) {
        self.errors.borrow_mut().push((place, format!("{message:#}")));
    }

    /// Records an error in place of a value.
    pub fn refuse<T>(&self, place: Place, message: impl Display) -> Option<T> {
        self.error(place, message);
        None
    }

    pub fn is_clean(&self) -> bool {
        self.errors.borrow().is_empty()
    }

    pub fn invalid(&self) -> Invalid {
        let mut errors = self.errors.borrow().clone();
        errors.sort();
        errors.dedup();
        let shown = errors.iter().take(MOST_SHOWN).map(|(place, message)| {
            let (name, text) = &self.texts[place.text];
            let mark =
                AnnotationKind::Primary.span(text.floor_char_boundary(place.start)..text.ceil_char_boundary(place.end));
            let message = without_passwords(message);
            let mut parts = message.split(LISTED).map(printable);
            let title = Level::ERROR.primary_title(parts.next().unwrap_or_default());
            let shown = Renderer::plain().render(&[title.element(Snippet::source(text).path(name).annotation(mark))]);
            [shown].into_iter().chain(parts).collect::<Vec<_>>().join(LISTED) + "\n\n"
        });
        let count = if errors.len() == 1 { "1 error".to_owned() } else { format!("{} errors", errors.len()) };
        Invalid(format!("{}{} has {count}", shown.collect::<String>(), self.texts[0].0))
    }
}

/// How the names of keys end whose values are credentials.
pub const SECRET_KEYS: [&str; 7] = ["password", "secret", "authorization", "api-key", "api_key", "token", "key.pem"];

/// Stars out the passwords of URLs and keys, and keeps every other byte where it is.
pub fn without_passwords(text: &str) -> String {
    let mut masked = text.to_owned();
    let star = |byte: u8| if byte == b'\n' { '\n' } else { '*' };
    let mut hide = |range: Range<usize>| {
        let is_reference = text[range.clone()]
            .strip_prefix("${secret:")
            .is_some_and(|it| it.find('}') == Some(it.len().saturating_sub(1)));
        if !is_reference {
            masked.replace_range(range.clone(), &String::from_iter(text[range].bytes().map(star)));
        }
    };
    for (at, mark) in text.match_indices("://") {
        let start = at + mark.len();
        let line = text[start..].lines().next().unwrap_or_default();
        if let Some((end, colon)) = line.rfind('@').and_then(|end| Some((end, line[..end].find(':')?))) {
            hide(start + colon + 1..start + end);
        }
    }
    let lower = text.to_ascii_lowercase();
    for (at, name) in SECRET_KEYS.iter().flat_map(|name| lower.match_indices(name)) {
        let rest = &text[at + name.len()..];
        let Some(value) = rest.trim_start_matches(['"', '\'', ' ']).strip_prefix('=').map(str::trim_start) else {
            continue;
        };
        let is_in_query = text[..at].rsplit(['\n', ' ', '"']).next().is_some_and(|word| word.contains('?'));
        let (start, within) = (text.len() - value.len(), extent(value, is_in_query));
        hide(start + within.start..start + within.end);
    }
    masked
}

/// Of the value that `text` begins with, less its quotes.
fn extent(text: &str, is_in_query: bool) -> Range<usize> {
    let line = text.lines().next().unwrap_or_default();
    let Some(quote) = ["\"\"\"", "'''", "\"", "'"].into_iter().find(|quote| text.starts_with(quote)) else {
        return 0..line.find(['&', '"']).filter(|_| is_in_query).unwrap_or(line.len());
    };
    let rest = &(if quote.len() == 1 { line } else { text })[quote.len()..];
    let end = rest.match_indices(quote).map(|(at, _)| at).find(|at| !rest[..*at].ends_with('\\'));
    quote.len()..quote.len() + end.unwrap_or(rest.len())
}
