//! Intermediate results, stored as one binary array for each column, ready to be sent as parameters.
//!
//! Beyond a few megabytes they spill to an unnamed file, so that nothing outlives the statement or a crash.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use bytes::BufMut;

use super::backlog::Backlog;
use crate::backend::Connection;
use crate::catalog::KeyColumn;
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{Key, KeyType, ShardId, ShardSet};
use crate::plan::{Repartition, Subplan};
use crate::wire::oid::INT8;
use crate::wire::{Oid, put};

const IN_MEMORY: usize = 4 << 20;
const SENT_AT_ONCE: usize = 256 << 10;
const ARRAY_HEADER: usize = 20;

/// The intermediate results of all of one statement's subplans.
pub struct Spool {
    /// Indexed by subplan, and then by shard if the subplan is repartitioned.
    sets: Vec<Vec<RowSet>>,
    backlogs: BTreeMap<usize, Backlog>,
    file: Option<File>,
    file_size: u64,
    in_memory: usize,
    rows: i64,
    limit: usize,
    shards: usize,
    /// The shard of each repartitioned row, in order.
    pub row_shards: Vec<ShardId>,
}

#[derive(Clone)]
struct RowSet {
    rows: usize,
    arrays: Vec<Array>,
}

#[derive(Clone)]
struct Array {
    element: Oid,
    /// The offset and length of each piece that has been spilled to the file.
    spilled: Vec<(u64, usize)>,
    tail: Vec<u8>,
}

impl Spool {
    pub fn new(subplans: &[Subplan], shards: usize, limit: usize) -> Self {
        let (sets, backlogs, row_shards) = Default::default();
        let mut spool =
            Self { sets, backlogs, file: None, file_size: 0, in_memory: 0, rows: 0, limit, shards, row_shards };
        spool.replace_from(0, subplans, false);
        spool
    }

    /// Forgets the subplans from `first` on, and makes room for these. With `by_shard`, each shard has rows of its own.
    pub fn replace_from(&mut self, first: usize, subplans: &[Subplan], by_shard: bool) {
        self.sets.truncate(first);
        for subplan in subplans {
            let elements = subplan.columns.iter().copied().chain(subplan.repartition.as_ref().map(|_| INT8));
            let arrays = elements.map(|element| Array { element, spilled: Vec::new(), tail: Vec::new() }).collect();
            let count = if by_shard || subplan.repartition.is_some() { self.shards } else { 1 };
            self.sets.push(vec![RowSet { rows: 0, arrays }; count]);
        }
    }

    /// Makes room for bytes that have a bound of their own.
    pub fn raise_limit(&mut self, bytes: usize) {
        self.limit = self.limit.saturating_add(bytes);
    }

    pub fn push<'a>(
        &mut self,
        index: usize,
        subplan: &Subplan,
        values: impl Iterator<Item = Option<&'a [u8]>> + Clone,
    ) -> Result<()> {
        let set = match &subplan.repartition {
            None => 0,
            Some(repartition) if let Some(shard) = self.shard_of_listed(repartition, values.clone())? => shard.index(),
            Some(repartition) if repartition.needs_lookup() => {
                let backlog = self.backlogs.entry(index).or_insert_with(Backlog::new);
                backlog.push(values.take(subplan.columns.len())).map_err(disk_error)?;
                return if backlog.bytes > self.limit { Err(too_much()) } else { Ok(()) };
            }
            Some(repartition) => repartition
                .distribution
                .shard_of(&key_of(subplan, repartition, values.clone())?)
                .unwrap_or(ShardId::HOME)
                .index(),
        };
        self.push_to(index, subplan, set, values)
    }

    /// The shard in the row's `pgweave.row_id`, if it has one.
    fn shard_of_listed<'a>(
        &self,
        repartition: &Repartition,
        mut values: impl Iterator<Item = Option<&'a [u8]>>,
    ) -> Result<Option<ShardId>> {
        let Some(id) = repartition.row_id.and_then(|column| values.nth(column)?) else {
            return Ok(None);
        };
        let shard = str::from_utf8(id).ok().and_then(|id| id.split(' ').next()?.parse().ok()).map(ShardId);
        let shard = shard.filter(|shard| shard.index() < self.shards);
        shard.map(Some).ok_or_else(|| SqlError::internal("a row id is unreadable"))
    }

    pub fn take_backlog(&mut self, subplan: usize) -> Option<Backlog> {
        self.backlogs.remove(&subplan)
    }

    pub fn push_to<'a>(
        &mut self,
        index: usize,
        subplan: &Subplan,
        set: usize,
        values: impl Iterator<Item = Option<&'a [u8]>>,
    ) -> Result<()> {
        self.rows += 1;
        self.row_shards.extend(subplan.repartition.as_ref().map(|_| ShardId(set as u16)));
        let (set, position) = (&mut self.sets[index][set], self.rows.to_be_bytes());
        set.rows += 1;
        let mut values = values.take(subplan.columns.len());
        for array in &mut set.arrays {
            let value = values.next().map_or(Some(&position[..]), |value| value);
            put::value(&mut array.tail, value);
            self.in_memory += 4 + value.map_or(0, <[u8]>::len);
        }
        if self.in_memory + self.file_size as usize > self.limit {
            return Err(too_much());
        }
        if self.in_memory > IN_MEMORY { self.spill().map_err(disk_error) } else { Ok(()) }
    }

    fn spill(&mut self) -> std::io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        for array in
            self.sets.iter_mut().flatten().flat_map(|set| &mut set.arrays).filter(|array| !array.tail.is_empty())
        {
            let tail = std::mem::take(&mut array.tail);
            file.write_all_at(&tail, self.file_size)?;
            array.spilled.push((self.file_size, tail.len()));
            self.file_size += tail.len() as u64;
        }
        self.in_memory = 0;
        Ok(())
    }

    /// The shards that a repartitioned subplan has rows for.
    pub fn shards(&self, subplan: usize) -> ShardSet {
        self.sets[subplan]
            .iter()
            .enumerate()
            .filter(|(_, set)| set.rows > 0)
            .map(|(index, _)| ShardId(index as u16))
            .collect()
    }

    fn set(&self, subplan: usize, shard: ShardId) -> &RowSet {
        &self.sets[subplan][shard.index().min(self.sets[subplan].len() - 1)]
    }

    pub fn size(&self, (subplan, column): (usize, usize), shard: ShardId) -> usize {
        let array = &self.set(subplan, shard).arrays[column];
        ARRAY_HEADER + array.tail.len() + array.spilled.iter().map(|(_, length)| length).sum::<usize>()
    }

    /// One column of a subplan that is not repartitioned, as a binary array.
    pub fn array(&self, (subplan, column): (usize, usize)) -> std::io::Result<Vec<u8>> {
        let (set, mut out) = (self.set(subplan, ShardId::HOME), Vec::new());
        let array = &set.arrays[column];
        put::array_header(&mut out, array.element, set.rows);
        for (&(offset, length), file) in array.spilled.iter().zip(self.file.iter().cycle()) {
            let start = out.len();
            out.resize(start + length, 0);
            file.read_exact_at(&mut out[start..], offset)?;
        }
        out.extend_from_slice(&array.tail);
        Ok(out)
    }

    /// Writes one column's array as a parameter of the Bind message that is being built.
    pub async fn send(
        &self,
        (subplan, column): (usize, usize),
        shard: ShardId,
        connection: &mut Connection,
    ) -> Result<()> {
        let (set, out) = (self.set(subplan, shard), connection.buffer());
        let array = &set.arrays[column];
        out.put_u32(self.size((subplan, column), shard) as u32);
        put::array_header(out, array.element, set.rows);
        for (&(offset, length), file) in array.spilled.iter().zip(self.file.iter().cycle()) {
            let (start, out) = (connection.queued(), connection.buffer());
            out.resize(start + length, 0);
            if let Err(error) = file.read_exact_at(&mut out[start..], offset) {
                connection.mark_broken();
                return Err(disk_error(error));
            }
            if connection.queued() > SENT_AT_ONCE {
                connection.flush().await?;
            }
        }
        connection.buffer().extend_from_slice(&array.tail);
        Ok(())
    }
}

pub fn key_of<'a>(
    subplan: &Subplan,
    repartition: &Repartition,
    values: impl Iterator<Item = Option<&'a [u8]>> + Clone,
) -> Result<Vec<Key<'a>>> {
    let key = |(&column, own): (&usize, &KeyColumn)| match values.clone().nth(column)? {
        Some(raw) if own.kind.is_hashed() => Key::from_shard(own.kind, raw),
        Some(raw) => Key::from_binary(KeyType::from_oid(subplan.columns[column])?, raw),
        None => Some(Key::Null),
    };
    let columns = repartition.key.iter().zip(&repartition.distribution.key);
    columns.map(key).collect::<Option<_>>().ok_or_else(|| SqlError::internal("a key is unreadable"))
}

fn too_much() -> SqlError {
    SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "the statement gathers more rows than limits.gather_size allows")
        .hint(
            "Filter the rows, join and group on the distribution column, or make the smaller table a reference table.",
        )
}

pub fn disk_error(error: std::io::Error) -> SqlError {
    SqlError::new(SqlState::DISK_FULL, format!("cannot keep gathered rows in the proxy's temporary folder: {error}"))
        .hint("Make room there, or set TMPDIR for pgweave.")
}
