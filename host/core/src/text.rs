//! Pieces of messages for people.

/// Whether two names of fields differ only as a person might retype them: in case, spaces, dashes and underscores.
pub fn same_name(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|c| !c.is_whitespace() && !matches!(c, '_' | '-')).flat_map(char::to_lowercase)
    }
    letters(a).eq(letters(b))
}

/// The index of `name` among `columns`: exactly, or else retyped.
pub fn find_column(columns: &[String], name: &str) -> Option<usize> {
    let exact = columns.iter().position(|column| column == name);
    exact.or_else(|| columns.iter().position(|column| same_name(column, name)))
}

/// The known name that `name` is most likely a slip for.
pub fn closest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let lower: String = name.to_lowercase().chars().take(100).collect();
    let distance = |candidate: &str| strsim::osa_distance(&lower, &candidate.to_lowercase());
    let scored = known.into_iter().map(|candidate| (distance(candidate), candidate));
    scored.filter(|(distance, _)| *distance <= (lower.len() / 3).max(1)).min().map(|(_, candidate)| candidate)
}

/// "did you mean", or else the names that there are.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    match closest(name, known.iter().copied()) {
        Some(candidate) => format!("did you mean `{candidate}`?"),
        None if known.is_empty() => "there are none".to_owned(),
        None => format!("expected one of {}", quoted_list(known)),
    }
}

pub fn quoted_list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const MOST: usize = 40;
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(MOST).map(|name| format!("`{}`", excerpt(name.as_bytes()))).collect();
    shown.join(", ") + if names.next().is_some() { ", …" } else { "" }
}

/// Text that is safe to show on a terminal.
pub fn printable(text: &str) -> String {
    let escape = |c: char| if c.is_control() && c != '\t' { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect()
}

/// The start of some data, on one line.
pub fn excerpt(data: &[u8]) -> String {
    const MOST: usize = 400;
    let shown = printable(&String::from_utf8_lossy(&data[..data.len().min(MOST)]));
    if data.len() > MOST { shown + "…" } else { shown }
}

pub fn size(bytes: usize) -> String {
    match bytes.trailing_zeros() {
        30.. => format!("{} GiB", bytes >> 30),
        20.. => format!("{} MiB", bytes >> 20),
        10.. => format!("{} KiB", bytes >> 10),
        _ => format!("{bytes} bytes"),
    }
}

/// In a message, it comes before each line that the user is to copy.
pub const LISTED: &str = "\n    ";

/// As `printable`, for a message that may hold a stack trace. No later line can pass for a message of its own.
pub fn indented(text: &str) -> String {
    text.trim_end().split('\n').map(printable).collect::<Vec<_>>().join("\n  | ")
}
