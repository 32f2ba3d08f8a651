//! The fields of a row, in the text that Postgres writes for it.

use std::borrow::Cow;

/// Each field's text, or `None` for NULL.
pub fn record_fields(row: &str) -> impl Iterator<Item = Option<Cow<'_, str>>> {
    let mut rest = row.get(1..).unwrap_or_default();
    std::iter::from_fn(move || {
        let Some(quoted) = rest.strip_prefix('"') else {
            let (field, after) = rest.split_once([',', ')'])?;
            rest = after;
            return Some((!field.is_empty()).then_some(field.into()));
        };
        let (mut field, mut characters) = (String::new(), quoted.chars());
        loop {
            match characters.next()? {
                '\\' => field.push(characters.next()?),
                '"' if characters.next()? != '"' => break,
                other => field.push(other),
            }
        }
        rest = characters.as_str();
        Some(Some(field.into()))
    })
}

/// The text that Postgres writes for a row with these fields.
pub fn record_text<'a>(fields: impl Iterator<Item = Option<&'a str>>) -> String {
    let needs_quotes =
        |text: &str| text.is_empty() || text.bytes().any(|byte| b"\"\\(), \t\n\r\x0b\x0c".contains(&byte));
    let field = |text: Option<&str>| match text {
        Some(text) if needs_quotes(text) => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\"\"")),
        other => other.unwrap_or_default().into(),
    };
    format!("({})", Vec::from_iter(fields.map(field)).join(","))
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_quoted_empty_and_null_fields() {
        let fields: Vec<_> = super::record_fields(r#"(1,,"","a ""b"", \\c)",é,)"#).collect();
        let fields: Vec<_> = fields.iter().map(Option::as_deref).collect();
        assert_eq!(fields, [Some("1"), None, Some(""), Some(r#"a "b", \c)"#), Some("é"), None]);
        assert_eq!(super::record_text(fields.into_iter()), r#"(1,,"","a ""b"", \\c)",é,)"#);
    }
}
