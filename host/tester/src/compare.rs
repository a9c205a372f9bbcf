//! How two lists of records differ.

use serde_json::Value;
use similar::{Algorithm, ChangeTag, capture_diff_slices, group_diff_ops};

const CONTEXT: usize = 2;
const MOST_LINES: usize = 40;

/// Without what TOML cannot say, or JSON does not mean: nulls, the order of fields, and whether 6 is written 6.0.
pub fn canonical(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.iter().filter(|(_, value)| !value.is_null()).collect();
            fields.sort_by_key(|(name, _)| *name);
            fields.into_iter().map(|(name, value)| (name.clone(), canonical(value))).collect()
        }
        Value::Array(items) => items.iter().map(canonical).collect(),
        Value::Number(number) if number.is_f64() => match number.as_f64() {
            Some(float) if float == float as i64 as f64 => (float as i64).into(),
            _ => value.clone(),
        },
        _ => value.clone(),
    }
}

/// Whether a dead letter has the fields that a test names. Of its reason, which may hold a trace, a part will do.
pub fn describes(wanted: &Value, letter: &Value) -> bool {
    let fits = |(name, value): (&String, &Value)| match (name.as_str(), letter[name].as_str()) {
        ("reason", Some(reason)) => value.as_str().is_some_and(|part| reason.contains(part)),
        ("record", Some(text)) if value.is_object() => text.parse().is_ok_and(|it| canonical(&it) == canonical(value)),
        _ => letter[name] == *value,
    };
    wanted.as_object().is_some_and(|fields| fields.iter().all(fits))
}

/// `-` marks what only `expected` has. None if they are the same.
pub fn difference(expected: &[Value], found: &[Value]) -> Option<String> {
    let [old, new] = [expected, found].map(|all| all.iter().map(|it| canonical(it).to_string()).collect::<Vec<_>>());
    // Myers's method is slow on long lists that have little in common, and only the start is shown.
    let same = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let [old, new] = [&old, &new].map(|all| &all[..all.len().min(same + 25 * MOST_LINES)]);
    let mut lines = Vec::new();
    for group in group_diff_ops(capture_diff_slices(Algorithm::Myers, old, new), CONTEXT) {
        lines.extend(
            group
                .first()
                .map(|it| it.new_range().start)
                .filter(|at| *at > 0)
                .map(|at| format!("  … from record {}", at + 1)),
        );
        lines.extend(group.iter().flat_map(|op| op.iter_changes(old, new)).map(|change| match change.tag() {
            ChangeTag::Delete => format!("- {}", expected[change.old_index().unwrap_or_default()]),
            ChangeTag::Insert => format!("+ {}", found[change.new_index().unwrap_or_default()]),
            ChangeTag::Equal => format!("  {}", found[change.new_index().unwrap_or_default()]),
        }));
    }
    if lines.len() > MOST_LINES {
        lines.splice(MOST_LINES.., [format!("  … {} records against {}", found.len(), expected.len())]);
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}
