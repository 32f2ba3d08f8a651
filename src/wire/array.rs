//! Arrays as binary parameters.

use bytes::Bytes;

use super::oid::TEXT;
use super::put;

/// A `text[]` in binary.
pub fn text_array<'a>(elements: impl ExactSizeIterator<Item = Option<&'a str>>) -> Bytes {
    let mut array = Vec::new();
    put::array_header(&mut array, TEXT, elements.len());
    elements.for_each(|element| put::value(&mut array, element.map(str::as_bytes)));
    array.into()
}
