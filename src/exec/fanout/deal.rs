//! Deals out the rows whose shards must be asked for. They wait in a file until their stage has ended.

use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use tempfile::SpooledTempFile;

use super::run::Run;
use super::spool::{disk_error, key_of};
use crate::error::Result;
use crate::exec::Executor;
use crate::wire::put;

const IN_MEMORY: usize = 1 << 20;
/// An upsert sees the conflicts among this much of its own rows.
const BATCH_BYTES: usize = 16 << 20;

type Values = Vec<Option<Vec<u8>>>;

pub struct Backlog {
    file: BufWriter<SpooledTempFile>,
    rows: usize,
    pub bytes: usize,
}

impl Backlog {
    pub fn new() -> Self {
        Self { file: BufWriter::new(SpooledTempFile::new(IN_MEMORY)), rows: 0, bytes: 0 }
    }

    pub fn push<'a>(&mut self, values: impl Iterator<Item = Option<&'a [u8]>>) -> io::Result<()> {
        let mut row = Vec::new();
        values.for_each(|value| put::value(&mut row, value));
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + row.len());
        self.file.write_all(&row)
    }

    fn into_rows(self, width: usize) -> io::Result<impl Iterator<Item = io::Result<Values>>> {
        let mut file = BufReader::new(self.file.into_inner()?);
        file.rewind()?;
        let mut value = move || {
            let mut length = [0; 4];
            file.read_exact(&mut length)?;
            let mut value = usize::try_from(i32::from_be_bytes(length)).ok().map(|length| vec![0; length]);
            value.iter_mut().try_for_each(|value| file.read_exact(value)).map(|()| value)
        };
        Ok((0..self.rows).map(move |_| (0..width).map(|_| value()).collect()))
    }
}

impl Executor {
    pub(super) async fn deal_backlog(&mut self, run: &mut Run<'_>, index: usize) -> Result<()> {
        let stage = &run.planned.plan.stages[index];
        let Some((backlog, deal)) = run.spool.take_backlog(index).zip(stage.deal.as_ref()) else { return Ok(()) };
        let mut rows = backlog.into_rows(stage.columns.len()).map_err(disk_error)?;
        loop {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while bytes < BATCH_BYTES
                && let Some(row) = rows.next().transpose().map_err(disk_error)?
            {
                bytes += row.iter().map(|value| 32 + value.as_ref().map_or(0, Vec::len)).sum::<usize>();
                batch.push(row);
            }
            if batch.is_empty() {
                return Ok(());
            }
            let key = |row: &Values| {
                Ok(key_of(stage, deal, row.iter().map(Option::as_deref))?
                    .into_iter()
                    .map(|key| key.into_owned())
                    .collect())
            };
            let keys = batch.iter().map(key).collect::<Result<Vec<_>>>()?;
            let mut shards = self.place(&deal.distribution, &keys).await?;
            let entries =
                |column: usize| Vec::from_iter(batch.iter().map(|row| str::from_utf8(row[column].as_deref()?).ok()));
            let arbiters = Vec::from_iter(deal.arbiters.iter().map(|(index, column)| (&**index, entries(*column))));
            self.send_to_conflicts(&deal.distribution, &arbiters, &mut shards).await?;
            for (row, shard) in batch.iter().zip(shards) {
                run.spool.push_to(index, stage, shard.index(), row.iter().map(Option::as_deref))?;
            }
        }
    }
}
