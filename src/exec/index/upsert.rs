//! `ON CONFLICT` on a global index. A row that conflicts is sent to the shard of the row that it conflicts with, where
//! the index's twin lets Postgres do the rest. If another transaction gets in between, the statement runs again.

use std::collections::{BTreeMap, HashMap};

use super::place::row_key;
use crate::catalog::{Distribution, GlobalIndex};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::{Executor, Progress, Request, Subject};
use crate::index::holders_sql;
use crate::placement::ShardId;
use crate::plan::{Route, Upsert};
use crate::sql::array_text;

const TRIES: usize = 30;
/// When the statement's own update may be what breaks the key.
const TRIES_IN_DOUBT: usize = 3;

/// What a new row's entry meets.
#[derive(Clone, Copy, Default)]
struct Meeting {
    /// The shard of the row that has its key.
    holder: Option<ShardId>,
    /// The first of the statement's rows with that key.
    first: Option<usize>,
}

impl Executor {
    pub async fn upsert(
        &mut self,
        subject: Subject<'_>,
        route: &Route,
        upsert: &Upsert,
        request: Request<'_>,
    ) -> Result<Progress> {
        let (catalog, sent) = (self.scope.catalog.clone(), self.out.sent());
        let is_race = |error: &SqlError| {
            let mut arbiters = upsert.arbiters.iter().filter_map(|&id| catalog.index(id));
            error.is(&SqlState::UNIQUE_VIOLATION) && arbiters.any(|index| error.field(b'n') == Some(&index.twin.name))
        };
        // A row was sent after an earlier one, which its shard then skipped for another key.
        let is_misled = |error: &SqlError| {
            let tables = upsert.arbiters.iter().filter_map(|&id| catalog.table(catalog.index(id)?.table));
            let is_own =
                tables.flat_map(|table| catalog.tree(table)).any(|table| error.field(b't') == Some(&table.name));
            upsert.skips_any && is_own && error.is(&SqlState::UNIQUE_VIOLATION) && !is_race(error)
        };
        self.txn.open_implicit();
        for tried in 1.. {
            self.txn.savepoint(String::new())?;
            self.out.is_tentative = true;
            let outcome = self.plan_and_run(subject, route, request).await;
            self.out.is_tentative = false;
            let Err(error) = outcome else {
                self.txn.forget_savepoint();
                return outcome;
            };
            self.departures = None;
            let error = self.txn.activity.explain(error);
            let is_undone = self.txn.undo_side_job().await.is_ok();
            if is_undone && is_misled(&error) {
                return Err(SqlError::refusal(
                    "ON CONFLICT cannot tell which of its rows to skip, as they repeat several keys across shards",
                    "Name one key after ON CONFLICT, or insert the rows one at a time.",
                ));
            }
            if !is_undone || !is_race(&error) || upsert.can_break && tried >= TRIES_IN_DOUBT {
                return Err(error);
            }
            if self.txn.has_snapshots() && !upsert.can_break || !self.out.rewind(sent) {
                let message = "could not serialize access due to concurrent update";
                return Err(
                    SqlError::new(SqlState::T_R_SERIALIZATION_FAILURE, message).hint("Run the transaction again.")
                );
            }
            if tried >= TRIES {
                break;
            }
        }
        Err(SqlError::refusal(
            "ON CONFLICT keeps meeting a duplicate on another shard that the proposed rows do not show",
            "Give the values that triggers would leave in the key, or insert the rows one at a time.",
        ))
    }

    /// Changes the shard of each row that conflicts with a stored row, or with an earlier one that will be stored.
    pub async fn send_to_conflicts(
        &mut self,
        distribution: &Distribution,
        arbiters: &[(&GlobalIndex, Vec<Option<&str>>)],
        shards: &mut [ShardId],
    ) -> Result<()> {
        let (mut meetings, mut stored) = (Vec::new(), HashMap::new());
        for (index, entries) in arbiters {
            meetings.push(self.meet(distribution, index, entries).await?);
        }
        for (row, shard) in shards.iter_mut().enumerate() {
            let keys = || meetings.iter().enumerate().filter_map(|(arbiter, each)| Some((arbiter, each[row].first?)));
            match meetings
                .iter()
                .find_map(|each| each[row].holder)
                .or_else(|| keys().find_map(|key| stored.get(&key).copied()))
            {
                Some(other) => *shard = other,
                None => stored.extend(keys().map(|key| (key, *shard))),
            }
        }
        Ok(())
    }

    async fn meet(
        &mut self,
        distribution: &Distribution,
        index: &GlobalIndex,
        entries: &[Option<&str>],
    ) -> Result<Vec<Meeting>> {
        let (rows, texts): (Vec<usize>, Vec<&str>) =
            entries.iter().enumerate().filter_map(|(row, entry)| Some((row, (*entry)?))).unzip();
        let fields = index.distribution().fields();
        let (keys, mut sorted) = (self.keys_in(&texts, &fields).await?, BTreeMap::<_, Vec<_>>::new());
        for (row, shard) in rows.into_iter().zip(self.place(index.distribution(), &keys).await?) {
            sorted.entry(shard).or_default().push(row);
        }
        for (&shard, rows) in &sorted {
            self.reach(shard).await?;
            self.queue_read(
                shard,
                &holders_sql(index),
                &[array_text(rows.iter().filter_map(|&row| entries[row]))],
                &["int8", "text"],
            )?;
        }
        let answers = self.rows_of_each(&sorted.keys().copied().collect()).await?;
        self.txn.shed();
        let (mut meetings, mut held, mut holders) = (vec![Meeting::default(); entries.len()], Vec::new(), Vec::new());
        for (rows, answers) in sorted.values().zip(&answers) {
            for (&row, answer) in rows.iter().zip(answers) {
                let first =
                    answer.value(0).and_then(|raw| raw.first_chunk()).map(|&raw| i64::from_be_bytes(raw) as usize);
                meetings[row].first = first.and_then(|first| rows.get(first)).copied();
                held.extend(answer.value(1).map(|_| row));
                holders.extend(answer.text(1));
            }
        }
        let fields = self.scope.catalog.table(index.table).map(|table| row_key(index, table)).unwrap_or_default();
        let keys = self.keys_in(&holders, &fields).await?;
        held.into_iter()
            .zip(self.place(distribution, &keys).await?)
            .for_each(|(row, shard)| meetings[row].holder = Some(shard));
        Ok(meetings)
    }
}
