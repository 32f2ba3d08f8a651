//! What is wrong with the configuration file, and where.
//!
//! Invariant: the offending line is never quoted, since it may hold a password.

use std::{collections::HashSet, ops::RangeInclusive, path::Path};

use toml::Spanned;

pub struct Problem {
    offset: usize,
    cause: String,
}

impl Problem {
    pub fn at<T>(value: &Spanned<T>, cause: impl Into<String>) -> Problem {
        Problem { offset: value.span().start, cause: cause.into() }
    }

    /// For something that is missing, and so has no line of its own.
    pub fn at_start(cause: &str) -> Problem {
        Problem { offset: 0, cause: cause.into() }
    }

    pub fn locate(self, text: &str, path: &Path) -> anyhow::Error {
        let line = 1 + text.bytes().take(self.offset).filter(|&byte| byte == b'\n').count();
        anyhow::anyhow!("{}, line {line}: {}", path.display(), self.cause)
    }
}

impl From<toml::de::Error> for Problem {
    fn from(error: toml::de::Error) -> Problem {
        let message = error.message();
        // Serde's message quotes the value that it found, which may be a password, so keep only what it expected.
        let cause = match message.rsplit_once(", expected ") {
            Some((found, expected)) if found.starts_with("invalid type") || found.starts_with("invalid value") => {
                format!("wrong kind of value, expected {}", expected.replace("i64", "a whole number"))
            }
            _ => message.replace("unknown field", "unknown key").replace("missing field", "missing key"),
        };
        Problem { offset: error.span().map_or(0, |span| span.start), cause }
    }
}

pub fn nonempty(key: &str, value: &Spanned<String>) -> Result<String, Problem> {
    match value.get_ref() {
        text if text.is_empty() => Err(Problem::at(value, format!("`{key}` is empty"))),
        text if text.contains('\0') => Err(Problem::at(value, format!("`{key}` holds a NUL character"))),
        text => Ok(text.clone()),
    }
}

pub fn number(key: &str, value: Option<&Spanned<i64>>, range: RangeInclusive<u32>) -> Result<Option<u32>, Problem> {
    let Some(value) = value else { return Ok(None) };
    match u32::try_from(*value.get_ref()) {
        Ok(number) if range.contains(&number) => Ok(Some(number)),
        _ => Err(Problem::at(value, format!("`{key}` must be from {} to {}", range.start(), range.end()))),
    }
}

pub fn distinct<'a>(kind: &str, names: impl IntoIterator<Item = &'a Spanned<String>>) -> Result<(), Problem> {
    let mut seen = HashSet::new();
    match names.into_iter().find(|name| !seen.insert(name.get_ref())) {
        Some(name) => Err(Problem::at(name, format!("{kind} {:?} is listed twice", name.get_ref()))),
        None => Ok(()),
    }
}

pub fn absent<T>(why: &str, key: &str, value: Option<&Spanned<T>>) -> Result<(), Problem> {
    value.map_or(Ok(()), |value| Err(Problem::at(value, format!("{why}, so it takes no `{key}`"))))
}
