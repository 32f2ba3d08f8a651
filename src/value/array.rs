//! The elements of a one-dimensional array.
//!
//! Invariant: only forms that Postgres 15 to 18 all read alike are accepted; 17 rewrote the text parser.

use std::borrow::Cow;

use super::ValueReader;

type Element<'a> = Option<Cow<'a, [u8]>>;

/// Each element in the array's own format, or `None` for NULL. Text is taken to be delimited by commas.
pub fn array_elements(raw: &[u8], binary: bool) -> Option<Vec<Option<Cow<'_, [u8]>>>> {
    if binary { binary_elements(raw) } else { text_elements(raw) }
}

fn binary_elements(raw: &[u8]) -> Option<Vec<Element<'_>>> {
    let mut reader = ValueReader::new(raw);
    let (dimensions, flags, _element_type) = (reader.u32()?, reader.u32()?, reader.u32()?);
    let count = match (dimensions, flags) {
        (0, 0 | 1) => 0,
        (1, 0 | 1) => {
            let (count, lower_bound) = (reader.i32()?, reader.i32()?);
            lower_bound.checked_add(count)?;
            usize::try_from(count).ok()?
        }
        _ => return None,
    };
    let elements = (0..count).map(|_| Some(reader.value()?.map(Cow::Borrowed))).collect::<Option<_>>()?;
    reader.is_done().then_some(elements)
}

fn text_elements(raw: &[u8]) -> Option<Vec<Element<'_>>> {
    let mut rest = raw.trim_ascii().strip_prefix(b"{")?.strip_suffix(b"}")?.trim_ascii();
    let mut elements = Vec::new();
    while !rest.is_empty() {
        if !elements.is_empty() {
            rest = rest.strip_prefix(b",")?.trim_ascii_start();
        }
        let (element, after) = rest.strip_prefix(b"\"").map_or_else(|| bare(rest), quoted)?;
        elements.push(element);
        rest = after.trim_ascii_start();
    }
    Some(elements)
}

/// Reads an unquoted element. `NULL` is read as under `array_nulls = on`, the default.
fn bare(text: &[u8]) -> Option<(Element<'_>, &[u8])> {
    let (word, rest) = text.split_at(memchr::memchr(b',', text).unwrap_or(text.len()));
    let word = word.trim_ascii_end();
    // A vertical tab is white space to Postgres, but not to `trim_ascii`.
    let plain = !word.is_empty() && !word.iter().any(|byte| b"{}\"\\\x0B".contains(byte));
    plain.then(|| ((!word.eq_ignore_ascii_case(b"null")).then_some(word.into()), rest))
}

fn quoted(mut text: &[u8]) -> Option<(Element<'_>, &[u8])> {
    let mut unescaped = Vec::new();
    loop {
        let (plain, rest) = text.split_at(memchr::memchr2(b'"', b'\\', text)?);
        match rest {
            [b'"', rest @ ..] if unescaped.is_empty() => return Some((Some(plain.into()), rest)),
            [b'"', rest @ ..] => {
                unescaped.extend_from_slice(plain);
                return Some((Some(unescaped.into()), rest));
            }
            [_, escaped, rest @ ..] => {
                unescaped.extend_from_slice(plain);
                unescaped.push(*escaped);
                text = rest;
            }
            _ => return None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(raw: &[u8], binary: bool) -> Option<String> {
        let show =
            |element: Element| element.map_or("∅".into(), |bytes| String::from_utf8_lossy(&bytes).into_owned());
        Some(array_elements(raw, binary)?.into_iter().map(show).collect::<Vec<_>>().join("|"))
    }

    #[test]
    fn text() {
        assert_eq!(read(b" { } ", false).unwrap(), "");
        assert_eq!(read(br#"{ a b , nUll,"NULL" ,"","x\"\\,}"}"#, false).unwrap(), r#"a b|∅|NULL||x"\,}"#);
        for declined in ["", "{", "{,}", "{1,}", "{,1}", "{{1}}", "[1:1]={1}", r#"{"a"b}"#, r"{a\,b}", r#"{"a}"#] {
            assert_eq!(read(declined.as_bytes(), false), None, "{declined}");
        }
    }

    #[test]
    fn binary() {
        let mut raw: Vec<u8> = [1, 1, 25, 2, 1, -1, 2].into_iter().flat_map(i32::to_be_bytes).collect();
        raw.extend(b"ab");
        assert_eq!(read(&raw, true).unwrap(), "∅|ab");
        assert!((0..raw.len()).all(|length| read(&raw[..length], true).is_none()));
        raw.push(0);
        assert_eq!(read(&raw, true), None);
    }
}
