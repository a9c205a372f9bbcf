//! Names that users give, and those that the server makes.

use anyhow::Result;
use penstock_core::text::{excerpt, suggestion};
use penstock_protocol::{Fault, Kind, Outcome};
use sha2::{Digest, Sha256};

pub fn check_name(what: &str, name: &str) -> Outcome<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if is_plain && (1..=100).contains(&name.len()) {
        return Ok(());
    }
    let name = excerpt(name.as_bytes());
    Err(Kind::Invalid
        .because(format!("`{name}` cannot name a {what}: use 1 to 100 ASCII letters, digits, `_` and `-`")))
}

pub(crate) fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// In hexadecimal, and fit for a secret.
pub(crate) fn random(digits: usize) -> Result<String> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|error| anyhow::anyhow!("the system gives no random numbers: {error}"))?;
    Ok(sha256(&seed)[..digits].to_owned())
}

pub fn not_found<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Fault {
    Kind::NotFound.because(format!("there is no {what} `{}`; {}", excerpt(name.as_bytes()), suggestion(name, known)))
}
