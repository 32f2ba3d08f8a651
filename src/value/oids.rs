//! Rewrites the type OIDs inside binary arrays and records, since a user's type has another OID on each shard.
//!
//! Invariant: a value is rewritten wholly or not at all, and its length never changes.

use super::ValueReader;

const MAX_DEPTH: u32 = 200;
const MAX_DIMENSIONS: u32 = 6;
const RANGE_EMPTY: u8 = 0x01;
const RANGE_NO_LOWER: u8 = 0x08;
const RANGE_NO_UPPER: u8 = 0x10;

/// How a type's binary format contains other values. A domain counts as its base type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    Array,
    Record,
    /// `Range` and `Multirange` carry the OID of the subtype.
    Range(u32),
    Multirange(u32),
}

/// Rewrites the OIDs in `value` with `translate`. `container` is asked about OIDs as they were before translation.
pub fn translate_oids(
    value: &mut [u8],
    type_oid: u32,
    container: &dyn Fn(u32) -> Option<Container>,
    translate: &dyn Fn(u32) -> u32,
) {
    let mut walk = Walk { container, translate, edits: Vec::new() };
    if walk.value(value, 0, container(type_oid), 0).is_some() {
        for (at, oid) in walk.edits {
            value[at..at + 4].copy_from_slice(&oid.to_be_bytes());
        }
    }
}

struct Walk<'a> {
    container: &'a dyn Fn(u32) -> Option<Container>,
    translate: &'a dyn Fn(u32) -> u32,
    edits: Vec<(usize, u32)>,
}

impl Walk<'_> {
    /// `base` is where `bytes` starts in the outermost value.
    fn value(&mut self, bytes: &[u8], base: usize, kind: Option<Container>, depth: u32) -> Option<()> {
        let Some(kind) = kind else { return Some(()) };
        if depth > MAX_DEPTH {
            return None;
        }
        let reader = &mut ValueReader::new(bytes);
        match kind {
            Container::Array => {
                let dimensions = reader.u32().filter(|dimensions| *dimensions <= MAX_DIMENSIONS)?;
                let _flags = reader.u32()?;
                let element = self.oid(reader, base)?;
                let mut count = u32::from(dimensions > 0);
                for _ in 0..dimensions {
                    count = count.checked_mul(reader.u32()?)?;
                    let _lower_bound = reader.i32()?;
                }
                (0..count).try_for_each(|_| self.member(reader, base, element, depth))?;
            }
            Container::Record => {
                for _ in 0..reader.u32()? {
                    let field = self.oid(reader, base)?;
                    self.member(reader, base, field, depth)?;
                }
            }
            Container::Range(subtype) => {
                let [flags] = reader.fixed()?;
                for absent in [RANGE_NO_LOWER, RANGE_NO_UPPER] {
                    if flags & (RANGE_EMPTY | absent) == 0 {
                        self.member(reader, base, (self.container)(subtype), depth)?;
                    }
                }
            }
            Container::Multirange(subtype) => {
                (0..reader.u32()?)
                    .try_for_each(|_| self.member(reader, base, Some(Container::Range(subtype)), depth))?;
            }
        }
        reader.is_done().then_some(())
    }

    fn member(&mut self, reader: &mut ValueReader, base: usize, kind: Option<Container>, depth: u32) -> Option<()> {
        let Some(bytes) = reader.value()? else { return Some(()) };
        self.value(bytes, base + reader.position() - bytes.len(), kind, depth + 1)
    }

    /// Reads an OID, records its translation, and returns how values of that type contain others.
    fn oid(&mut self, reader: &mut ValueReader, base: usize) -> Option<Option<Container>> {
        let at = base + reader.position();
        let oid = reader.u32()?;
        let translated = (self.translate)(oid);
        if translated != oid {
            self.edits.push((at, translated));
        }
        Some((self.container)(oid))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(words: &[i32]) -> Vec<u8> {
        words.iter().copied().flat_map(i32::to_be_bytes).collect()
    }

    fn counted(before: &[u8], value: &[u8]) -> Vec<u8> {
        [before, &words(&[value.len() as i32]), value].concat()
    }

    /// An array of a NULL and a record, which holds a multirange of one range whose lower bound is an empty array.
    fn nested(shift: i32) -> Vec<u8> {
        let range = counted(&[RANGE_NO_UPPER], &words(&[0, 0, 4 + shift]));
        let record = counted(&words(&[1, 3 + shift]), &counted(&words(&[1]), &range));
        counted(&words(&[1, 1, 2 + shift, 2, 1, -1]), &record)
    }

    fn translated(mut value: Vec<u8>) -> Vec<u8> {
        let kinds = [None, Some(Container::Array), Some(Container::Record), Some(Container::Multirange(1)), None];
        translate_oids(&mut value, 1, &|oid| kinds[oid as usize], &|oid| oid + 100);
        value
    }

    #[test]
    fn rewrites_every_level() {
        assert_eq!(translated(nested(0)), nested(100));
    }

    #[test]
    fn leaves_malformed_and_bottomless_values_alone() {
        let whole = nested(0);
        (0..whole.len()).for_each(|length| assert_eq!(translated(whole[..length].to_vec()), whole[..length]));
        let deep = (0..1000).fold(words(&[0, 0, 4]), |inner, _| counted(&words(&[1, 0, 1, 1, 1]), &inner));
        assert_eq!(translated(deep.clone()), deep);
    }
}
