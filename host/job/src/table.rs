//! Typed reading of one table of the job file. A wrong value is reported, and then reads as absent.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::time::Duration;

use penstock_core::connector::{BadSetting, Pairs, Url};
use penstock_core::text::{closest, excerpt, size, suggestion};

use crate::document::{Document, Entry, Item, Value, json};
use crate::report::{At, Place};

/// Long enough for any use, and short enough that sums of times cannot overflow.
const LONGEST: Duration = Duration::from_secs(100 * 366 * 24 * 3600);

pub struct Table<'a> {
    pub name: &'a str,
    pub place: Place,
    pub entries: &'a [Entry],
    document: &'a Document<'a>,
    asked: RefCell<Vec<String>>,
}

impl<'a> Table<'a> {
    pub fn root(document: &'a Document<'a>) -> Table<'a> {
        Table { name: "", place: Place::default(), entries: &document.root, document, asked: RefCell::default() }
    }

    fn entry(&self, key: &str) -> Option<&'a Entry> {
        self.entries.iter().find(|entry| entry.key == key)
    }

    pub fn has(&self, key: &str) -> bool {
        self.entry(key).is_some()
    }

    /// Whether the key is there, or a slip for it, which is reported as unknown.
    pub fn may_have(&self, key: &str) -> bool {
        let asked = self.asked.borrow();
        let unknown = self.entries.iter().filter(|entry| !asked.contains(&entry.key));
        self.has(key) || closest(key, unknown.map(|entry| entry.key.as_str())).is_some()
    }

    /// The place of a key's value, or else of the table.
    pub fn place_of(&self, key: &str) -> Place {
        self.entry(key).map_or(self.place, |entry| entry.item.place)
    }

    pub fn refuse<T>(&self, key: &str, message: impl std::fmt::Display) -> Option<T> {
        self.document.report.refuse(self.place_of(key), message)
    }

    pub fn error(&self, key: &str, message: impl std::fmt::Display) {
        self.refuse::<()>(key, message);
    }

    pub fn accept<T>(&self, outcome: Result<T, BadSetting>) -> Option<T> {
        outcome.map_err(|bad| self.error(bad.key, bad.message)).ok()
    }

    pub fn item(&self, key: &str) -> Option<&'a Item> {
        let mut asked = self.asked.borrow_mut();
        if asked.last().is_none_or(|last| last != key) {
            asked.push(key.to_owned());
        }
        self.entry(key).map(|entry| &entry.item)
    }

    /// Returns the key, for a getter.
    pub fn need(&self, key: &'a str) -> &'a str {
        if !self.may_have(key) {
            self.error(key, format!("`{}` needs `{key}`", self.name));
        }
        key
    }

    fn get<T>(&self, key: &'a str, expected: &str, read: impl FnOnce(&'a Item) -> Option<T>) -> Option<T> {
        read(self.item(key)?).or_else(|| self.refuse(key, format!("`{key}` must be {expected}")))
    }

    pub fn text(&self, key: &'a str) -> Option<String> {
        self.get(key, "text, in quotes", Item::text).map(str::to_owned)
    }

    pub fn at<T>(&self, key: &'a str, get: impl FnOnce(&Self, &'a str) -> Option<T>) -> Option<At<T>> {
        get(self, key).map(|value| At { value, place: self.place_of(key) })
    }

    pub fn url(&self, key: &'a str) -> Option<Url> {
        let text = self.get(key, "text that is not empty", |item| item.text().filter(|text| !text.is_empty()))?;
        let Document { definition, fence, .. } = self.document;
        let base = if self.place_of(key).text == 0 { &definition.folder } else { &definition.working_folder };
        Some(Url { text: text.to_owned(), base: base.clone(), fence: fence.clone() })
    }

    pub fn flag(&self, key: &'a str) -> Option<bool> {
        self.get(key, "true or false", |item| if let Value::Bool(flag) = item.value { Some(flag) } else { None })
    }

    pub fn number(&self, key: &'a str, range: RangeInclusive<u64>) -> Option<usize> {
        self.get(key, &format!("a whole number from {} to {}", range.start(), range.end()), |item| match item.value {
            Value::Integer(number) => u64::try_from(number).ok().filter(|it| range.contains(it)).map(|it| it as usize),
            _ => None,
        })
    }

    pub fn duration(&self, key: &'a str) -> Option<Duration> {
        self.get(key, "a length of time such as \"500ms\", \"10s\" or \"1h\", of at most 100 years", |item| {
            humantime::parse_duration(item.text()?).ok().filter(|duration| *duration <= LONGEST)
        })
    }

    pub fn positive_duration(&self, key: &'a str) -> Option<Duration> {
        let duration = self.duration(key)?;
        if duration.as_millis() == 0 {
            self.refuse(key, format!("`{key}` must be at least \"1ms\""))
        } else {
            Some(duration)
        }
    }

    pub fn size(&self, key: &'a str, most: usize) -> Option<usize> {
        self.get(key, &format!("a size such as \"64 MiB\", of at most {}", size(most)), |item| {
            Some(item.text()?.parse::<bytesize::ByteSize>().ok()?.as_u64() as usize)
                .filter(|bytes| (1..=most).contains(bytes))
        })
    }

    pub fn choice<T: Copy>(&self, key: &'a str, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text(key)?;
        choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text)).map(|(_, choice)| *choice).or_else(|| {
            let hint = suggestion(&text, choices.iter().map(|(name, _)| *name));
            self.refuse(key, format!("`{key}` cannot be `{}`; {hint}", excerpt(text.as_bytes())))
        })
    }

    /// One name, or a list of them.
    pub fn names(&self, key: &'a str) -> Option<Vec<At<String>>> {
        let name = |item: &Item| Some(At { value: item.text()?.to_owned(), place: item.place });
        self.get(key, "a name in quotes, or a list of them", |item| match &item.value {
            Value::List(items) if !items.is_empty() => items.iter().map(name).collect(),
            _ => Some(vec![name(item)?]),
        })
    }

    pub fn strings(&self, key: &'a str) -> Option<Vec<String>> {
        Some(self.names(key)?.into_iter().map(|name| name.value).collect())
    }

    pub fn table(&self, key: &'a str) -> Option<Table<'a>> {
        let entries =
            self.get(key, "a table", |item| if let Value::Table(it) = &item.value { Some(it) } else { None })?;
        let place = self.entry(key)?.key_place;
        Some(Table { name: key, place, entries, document: self.document, asked: RefCell::default() })
    }

    /// A table of anything that can be spelled as text. Dots in a name make tables, and are put back.
    pub fn pairs(&self, key: &'a str) -> Pairs {
        let mut pairs = Pairs::new();
        self.table(key).inspect(|table| table.flatten("", &mut pairs));
        pairs
    }

    fn flatten(&self, prefix: &str, pairs: &mut Pairs) {
        for Entry { key, item, .. } in self.entries {
            match (&item.value, item.text()) {
                (Value::Table(_), _) => {
                    self.table(key).into_iter().for_each(|it| it.flatten(&format!("{prefix}{key}."), pairs))
                }
                (Value::List(_), _) => self.error(key, format!("`{key}` must be text, a number, or true or false")),
                (value, text) => {
                    pairs.push((format!("{prefix}{key}"), text.map_or_else(|| json(value).to_string(), str::to_owned)))
                }
            }
        }
    }

    /// Reads an inner table, and reports the keys that `read` did not ask for.
    pub fn within<T>(&self, key: &'a str, read: impl FnOnce(&Table<'a>) -> Option<T>) -> Option<T> {
        let table = self.table(key)?;
        let value = read(&table);
        table.refuse_unknown_keys();
        value
    }

    pub fn refuse_unknown_keys(&self) {
        let asked = self.asked.borrow();
        for entry in self.entries.iter().filter(|entry| !asked.contains(&entry.key)) {
            let hint = suggestion(&entry.key, asked.iter().map(String::as_str));
            self.document
                .report
                .error(entry.key_place, format!("unknown key `{}`; {hint}", excerpt(entry.key.as_bytes())));
        }
    }
}
