//! Has PostgreSQL take every value as text and give every value as JSON, so that all of its types work.

use anyhow::Result;
use sqlx::postgres::types::Oid;
use sqlx::{Column, Executor, PgConnection, Statement, TypeInfo};

use crate::connection::{Prepared, plain, sql};
use crate::database::Dialect;

enum Piece<'a> {
    Text(&'a str),
    Mark,
    Numbered(usize),
}

/// Tells parameters from what only looks like one, in quotes or a comment.
fn pieces(mut rest: &str) -> Vec<Piece<'_>> {
    let (mut pieces, mut last) = (Vec::new(), ' ');
    while let Some(first) = rest.chars().next() {
        let through = |skip: usize, end: &str| rest[skip..].find(end).map_or(rest.len(), |at| skip + at + end.len());
        let word =
            rest[first.len_utf8()..].split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or("");
        let is_dollar = first == '$' && !last.is_alphanumeric() && last != '_';
        let (length, piece) = match first {
            '?' => (1, Some(Piece::Mark)),
            '$' if is_dollar && word.parse::<usize>().is_ok() => {
                (1 + word.len(), word.parse().ok().map(Piece::Numbered))
            }
            '$' if is_dollar && rest[1 + word.len()..].starts_with('$') => {
                (through(word.len() + 2, &rest[..word.len() + 2]), None)
            }
            '\'' if last.eq_ignore_ascii_case(&'e') => {
                let mut is_escaped = false;
                let is_end = |c| {
                    let is_end = c == '\'' && !is_escaped;
                    is_escaped = c == '\\' && !is_escaped;
                    is_end
                };
                (rest[1..].find(is_end).map_or(rest.len(), |at| at + 2), None)
            }
            '\'' | '"' => (through(1, &rest[..1]), None),
            '-' if rest.starts_with("--") => (through(2, "\n"), None),
            '/' if rest.starts_with("/*") => (through(2, "*/"), None),
            _ => (first.len_utf8(), None),
        };
        pieces.push(piece.unwrap_or(Piece::Text(&rest[..length])));
        (last, rest) = (first, &rest[length..]);
    }
    pieces
}

/// In a query that numbers its parameters, `?` is an operator.
fn with_parameters(query: &str, parameter: impl Fn(usize) -> String) -> String {
    let (pieces, mut marks) = (pieces(query), 0);
    let is_numbered = pieces.iter().any(|piece| matches!(piece, Piece::Numbered(_)));
    let text = |piece| match piece {
        Piece::Text(text) => text.to_owned(),
        Piece::Mark if is_numbered => "?".to_owned(),
        Piece::Mark => {
            marks += 1;
            parameter(marks)
        }
        Piece::Numbered(number) => parameter(number),
    };
    pieces.into_iter().map(text).collect()
}

pub async fn prepare(connection: &mut PgConnection, query: &str) -> Result<Prepared> {
    let query = query.trim_end_matches(|c: char| c.is_whitespace() || c == ';');
    let statement =
        connection.prepare(sql(with_parameters(query, |number| format!("${number}")))).await.map_err(plain)?;
    let ids: Vec<Oid> =
        statement.parameters().and_then(|it| it.left()).into_iter().flatten().filter_map(|ty| ty.oid()).collect();
    let names = sqlx::query_scalar("SELECT format_type(id, -1) FROM unnest($1::oid[]) AS id").bind(ids);
    let types: Vec<String> = names.fetch_all(&mut *connection).await.map_err(plain)?;
    let cast = |number: usize| format!("(${number}::text::{})", types.get(number - 1).map_or("text", String::as_str));
    let (aliases, values): (Vec<_>, Vec<_>) = statement
        .columns()
        .iter()
        .map(|column| {
            let alias = format!("c{}", column.ordinal());
            let is_binary = column.type_info().name() == "BYTEA";
            let value =
                if is_binary { format!("replace(encode({alias}, 'base64'), chr(10), '')") } else { alias.clone() };
            (alias, format!("to_jsonb({value})::text AS {}", Dialect::Postgres.column(column.name())))
        })
        .unzip();
    let text =
        format!("SELECT {} FROM ({}\n) AS q({})", values.join(", "), with_parameters(query, cast), aliases.join(", "));
    let columns: Vec<_> = statement.columns().iter().map(|column| column.name().to_owned()).collect();
    if !columns.is_empty() {
        connection.prepare(sql(text.as_str())).await.map_err(plain)?;
    }
    Ok(Prepared { sql: sql(text), parameters: types.len(), columns })
}

#[cfg(test)]
mod tests {
    use super::with_parameters;

    #[test]
    fn only_real_marks_become_parameters() {
        let numbered = |query: &str| with_parameters(query, |number| format!("<{number}>"));
        let quoted = "'?' \"?\" E'\\'?' $$?$$ $t$?$t$ /* ? */ a$1 -- ?\n";
        assert_eq!(numbered(&format!("? {quoted}é?")), format!("<1> {quoted}é<2>"));
        assert_eq!(numbered("tags ? $2 AND $1"), "tags ? <2> AND <1>");
    }
}
