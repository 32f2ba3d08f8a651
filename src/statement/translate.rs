//! Translates OIDs between shards. Users' types and tables have different OIDs on each, and clients see the home
//! shard's.

use std::borrow::Cow;

use crate::catalog::{Catalog, FIRST_USER_OID};
use crate::placement::ShardId;
use crate::value::{Container, translate_oids};
use crate::wire::{Arguments, Column, Formats, Frame, Oid, Row, put};

const RECORDS: [Oid; 2] = [2249, 2287];

fn holds_oids(catalog: &Catalog, oid: Oid) -> bool {
    (oid >= FIRST_USER_OID || RECORDS.contains(&oid)) && catalog.container(oid).is_some()
}

pub fn to_home_columns(catalog: &Catalog, shard: ShardId, mut columns: Vec<Column>) -> Vec<Column> {
    for column in &mut columns {
        (column.table, column.type_oid) =
            (catalog.home_oid(shard, column.table), catalog.home_oid(shard, column.type_oid));
    }
    columns
}

/// Appends a shard's RowDescription, with the home shard's OIDs for tables and types.
pub fn put_description(out: &mut Vec<u8>, catalog: &Catalog, shard: ShardId, frame: &Frame) {
    let mut at = out.len() + 7;
    out.extend_from_slice(frame.bytes());
    while let Some(name) = out.get(at..).and_then(|rest| memchr::memchr(0, rest)) {
        for offset in [1, 7] {
            if let Some(oid) = out.get_mut(at + name + offset..).and_then(|rest| rest.first_chunk_mut()) {
                *oid = catalog.home_oid(shard, Oid::from_be_bytes(*oid)).to_be_bytes();
            }
        }
        at += name + 19;
    }
}

pub fn to_shard_arguments<'a>(
    catalog: &Catalog,
    shard: ShardId,
    types: &[Oid],
    arguments: &'a Arguments,
) -> Cow<'a, Arguments> {
    let mut arguments = Cow::Borrowed(arguments);
    for (index, &oid) in types.iter().enumerate() {
        if shard != ShardId::HOME && arguments.formats.is_binary(index) && holds_oids(catalog, oid) {
            let Some(mut value) = arguments.get(index).map(Vec::from) else { continue };
            translate_oids(&mut value, oid, &|oid| catalog.container(oid), &|oid| catalog.shard_oid(shard, oid));
            arguments.to_mut().values[index] = Some(value.into());
        }
    }
    arguments
}

/// The positions and types of the binary columns whose values contain type OIDs, such as arrays and records.
#[derive(Default)]
pub struct EmbeddedOids(Vec<(usize, Oid)>);

impl EmbeddedOids {
    pub fn new(catalog: &Catalog, types: impl Iterator<Item = Oid>, formats: &Formats) -> Self {
        Self(types.enumerate().filter(|&(index, oid)| formats.is_binary(index) && holds_oids(catalog, oid)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Appends the row's first `width` values as a DataRow, with the home shard's OIDs inside them.
    pub fn put_row(&self, out: &mut Vec<u8>, catalog: &Catalog, shard: ShardId, row: &Row, width: usize) {
        let start = out.len() + 7;
        put::message(out, b'D', |out| {
            out.extend_from_slice(&(width as u16).to_be_bytes());
            out.extend_from_slice(row.prefix(width));
        });
        let own = |oid| catalog.shard_oid(shard, oid);
        let container = |oid| match catalog.container(catalog.home_oid(shard, oid))? {
            Container::Range(inner) => Some(Container::Range(own(inner))),
            Container::Multirange(inner) => Some(Container::Multirange(own(inner))),
            other => Some(other),
        };
        for &(index, oid) in &self.0 {
            let (from, to) = (start + row.prefix(index).len() + 4, start + row.prefix(index + 1).len());
            out.get_mut(from..to)
                .into_iter()
                .for_each(|value| translate_oids(value, own(oid), &container, &|oid| catalog.home_oid(shard, oid)));
        }
    }

    /// Turns a row of binary COPY data from the home shard's OIDs to another's.
    pub fn to_shard(&self, catalog: &Catalog, shard: ShardId, row: &mut [u8]) {
        let (mut at, mut wanted) = (2, self.0.iter().peekable());
        for index in 0.. {
            let (Some(&&(next, oid)), Some(length)) =
                (wanted.peek(), row.get(at..).and_then(|rest| rest.first_chunk()))
            else {
                break;
            };
            let end = at + 4 + i32::from_be_bytes(*length).max(0) as usize;
            if let Some(value) = wanted.next_if(|_| next == index).and(row.get_mut(at + 4..end)) {
                translate_oids(value, oid, &|oid| catalog.container(oid), &|oid| catalog.shard_oid(shard, oid));
            }
            at = end;
        }
    }
}
