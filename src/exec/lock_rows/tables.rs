//! Locks the rows that candidates are made of, one table after the other for each candidate.

use std::collections::{BTreeMap, HashMap};

use super::candidates::ListedRow;
use crate::error::{Result, Retry, SqlError};
use crate::integrity::{RowLock, RowVersion, Tid, lock_row_versions};
use crate::placement::{ShardId, ShardSet};
use crate::plan::{LockRows, LockedTable, RowAddress};
use crate::sql::tree::LockMode;
use crate::sql::{LockWait, array_text};
use crate::statement::StatementCtx;
use crate::txn::{Transaction, VersionHold};
use crate::wire::Row;

/// Up to this many candidates are locked one at a time, since a savepoint would cost as much.
const FEW_CANDIDATES: usize = 2;
/// How often a query without `ORDER BY` gives its locks back to wait, before it locks in the order of its candidates.
const MOST_YIELDS: usize = 3;

pub struct HeldRow {
    pub shard: ShardId,
    pub is_changed: bool,
    pub version: Option<RowVersion>,
    /// The row of [`LockedTable::read`], once it has been read.
    pub values: Option<Row>,
}

/// How the locking of a row, or of all of a candidate's, has ended.
pub type Held<T> = std::result::Result<T, Missed>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Missed {
    Gone,
    Skipped,
}

pub async fn lock_candidates(
    ctx: &mut StatementCtx<'_>,
    hold: &VersionHold,
    plan: &LockRows,
    candidates: &[ListedRow],
) -> Result<Vec<Held<Vec<HeldRow>>>> {
    let tables = &plan.tables[..];
    if candidates.len() <= 1 || tables.iter().all(|table| table.mode.wait != LockWait::Wait) {
        return lock_by_table(ctx, hold, tables, candidates, None).await;
    }
    // Without ORDER BY, one Postgres locks in the order of its scan, which no shard knows. So the statement waits for a
    // row while it holds no other, lest the transaction that it waits for needs one next.
    let mut awaited: &[ListedRow] = &[];
    for _ in (0..=MOST_YIELDS).filter(|_| !plan.is_ordered) {
        match lock_if_free(ctx, hold, tables, awaited, candidates).await? {
            Ok(all) => return Ok(all),
            Err(busy) => awaited = &candidates[busy..=busy],
        }
    }
    if matches!(tables, [LockedTable { address: RowAddress::Version { is_secured: false }, .. }]) {
        return lock_by_table(ctx, hold, tables, candidates, None).await;
    }
    // Rows that are all free can be locked in any order.
    let (mut done, mut at_once) = (Vec::new(), candidates.len());
    while done.len() < candidates.len() {
        let part = &candidates[done.len()..candidates.len().min(done.len() + at_once)];
        if part.len() <= FEW_CANDIDATES {
            done.extend(lock_by_table(ctx, hold, tables, &part[..1], None).await?);
            at_once += 1;
            continue;
        }
        match lock_if_free(ctx, hold, tables, &[], part).await? {
            Ok(all) => {
                done.extend(all);
                at_once = part.len() * 2;
            }
            Err(busy) => at_once = busy.max(1),
        }
    }
    Ok(done)
}

/// Waits for `awaited`, and then locks the candidates without waiting. If one is busy, gives all of the locks back and
/// returns its position.
async fn lock_if_free(
    ctx: &mut StatementCtx<'_>,
    hold: &VersionHold,
    tables: &[LockedTable],
    awaited: &[ListedRow],
    candidates: &[ListedRow],
) -> Result<std::result::Result<Vec<Held<Vec<HeldRow>>>, usize>> {
    ctx.txn.savepoint(String::new())?;
    let trying = async {
        lock_by_table(ctx, hold, tables, awaited, None).await?;
        let all = lock_by_table(ctx, hold, tables, candidates, Some(LockWait::SkipLocked)).await?;
        let busy = all.iter().position(|held| matches!(held, Err(Missed::Skipped)));
        Ok(busy.map_or(Ok(all), Err))
    };
    let tried: Result<_> = trying.await;
    if matches!(tried, Ok(Ok(_))) {
        ctx.txn.release_internal_savepoint();
        return tried;
    }
    let undone = ctx.txn.undo_internal_savepoint().await;
    tried.and_then(|busy| undone.map(|()| busy))
}

/// As in Postgres, a candidate that loses one row keeps the locks on its earlier ones, and takes no more.
async fn lock_by_table(
    ctx: &mut StatementCtx<'_>,
    hold: &VersionHold,
    tables: &[LockedTable],
    candidates: &[ListedRow],
    wait: Option<LockWait>,
) -> Result<Vec<Held<Vec<HeldRow>>>> {
    let mut all: Vec<Held<Vec<HeldRow>>> = candidates.iter().map(|_| Ok(Vec::new())).collect();
    for table in tables {
        let mode = LockMode { wait: wait.unwrap_or(table.mode.wait), ..table.mode };
        let alive = Vec::from_iter(candidates.iter().zip(&all).filter(|(_, held)| held.is_ok()).map(|(each, _)| each));
        let locked = match &table.address {
            _ if alive.is_empty() => break,
            RowAddress::Version { is_secured } => {
                let versions =
                    alive.iter().map(|each| read_version(each.hidden(table.id))).collect::<Result<Vec<_>>>()?;
                match is_secured {
                    true => lock_secured(ctx, hold, table, &versions, mode).await?,
                    false => lock_versions(ctx, hold, &versions, mode).await?,
                }
            }
            RowAddress::Key { columns, shards } => {
                let array = |column| array_text(alive.iter().filter_map(|each| each.hidden(column)));
                let names = Vec::from_iter(alive.iter().map(|each| each.hidden(table.id).unwrap_or_default()));
                lock_keys(ctx.txn, table, shards, &names, &Vec::from_iter(columns.clone().map(array)), mode).await?
            }
        };
        for (held, row) in all.iter_mut().filter(|held| held.is_ok()).zip(locked) {
            match (held, row) {
                (Ok(rows), Ok(row)) => rows.push(row),
                (held, row) => *held = row.map(|_| Vec::new()),
            }
        }
    }
    Ok(all)
}

async fn lock_versions(
    ctx: &mut StatementCtx<'_>,
    hold: &VersionHold,
    versions: &[RowVersion],
    mode: LockMode,
) -> Result<Vec<Held<HeldRow>>> {
    let held = |(lock, &version)| match lock {
        RowLock::Unchanged => Ok(HeldRow::of(version, false)),
        RowLock::Changed(newer) => Ok(HeldRow::of(newer, true)),
        RowLock::Gone => Err(Missed::Gone),
        RowLock::Skipped => Err(Missed::Skipped),
    };
    Ok(lock_row_versions(ctx, hold, versions, mode.strength, mode.wait)
        .await?
        .into_iter()
        .zip(versions)
        .map(held)
        .collect())
}

/// Locks with the role's own policies, and follows only the rows that have changed.
async fn lock_secured(
    ctx: &mut StatementCtx<'_>,
    hold: &VersionHold,
    table: &LockedTable,
    versions: &[RowVersion],
    mode: LockMode,
) -> Result<Vec<Held<HeldRow>>> {
    let locked = read_versions(ctx.txn, table, versions, Some(mode)).await?;
    let missed = Vec::from_iter(versions.iter().copied().filter(|version| !locked.contains_key(version)));
    let unchanged = read_versions(ctx.txn, table, &missed, None).await?;
    let changed = Vec::from_iter(missed.into_iter().filter(|version| !unchanged.contains_key(version)));
    let mut followed = lock_versions(ctx, hold, &changed, mode).await?.into_iter();
    let held = |version: &RowVersion| match locked.get(version) {
        Some(values) => Ok(HeldRow { values: Some(values.clone()), ..HeldRow::of(*version, false) }),
        None if unchanged.contains_key(version) => Err(Missed::under(mode)),
        None => followed.next().unwrap_or(Err(Missed::Gone)).map(|row| HeldRow { is_changed: true, ..row }),
    };
    Ok(versions.iter().map(held).collect())
}

async fn lock_keys(
    txn: &mut Transaction,
    table: &LockedTable,
    shards: &ShardSet,
    names: &[&str],
    arrays: &[String],
    mode: LockMode,
) -> Result<Vec<Held<HeldRow>>> {
    let requests = BTreeMap::from_iter(shards.iter().map(|shard| (shard, arrays.to_vec())));
    let mut found = HashMap::new();
    for is_retry in [false, true] {
        if is_retry {
            // A row that was waited for may have moved to a shard that had already answered.
            txn.await_commits(shards).await?;
        }
        for (shard, row) in read_rows(txn, table, &requests, Some(mode)).await? {
            found.insert(row.text(0).unwrap_or_default().to_owned(), (shard, row));
        }
        if mode.wait == LockWait::SkipLocked || names.iter().all(|&name| found.contains_key(name)) {
            break;
        }
    }
    let held = |&name: &&str| match found.get(name) {
        Some((shard, row)) => Ok(HeldRow { shard: *shard, is_changed: true, version: None, values: Some(row.clone()) }),
        None => Err(Missed::under(mode)),
    };
    Ok(names.iter().map(held).collect())
}

/// Reads the values that these rows of one table lack. A row that a policy now hides stays without them.
pub async fn read_values(txn: &mut Transaction, table: &LockedTable, rows: Vec<&mut HeldRow>) -> Result<()> {
    let is_secured = matches!(table.address, RowAddress::Version { is_secured: true });
    let unread = Vec::from_iter(rows.into_iter().filter(|row| row.values.is_none()));
    let versions = Vec::from_iter(unread.iter().filter_map(|row| row.version));
    let found = read_versions(txn, table, &versions, is_secured.then_some(table.mode)).await?;
    for row in unread {
        row.values = row.version.and_then(|version| found.get(&version).cloned());
        if row.values.is_none() && !is_secured {
            // FOR KEY SHARE lets others update the row.
            return Err(Retry::RowMoved.into());
        }
    }
    Ok(())
}

async fn read_versions(
    txn: &mut Transaction,
    table: &LockedTable,
    versions: &[RowVersion],
    mode: Option<LockMode>,
) -> Result<HashMap<RowVersion, Row>> {
    let mut by_shard = BTreeMap::<ShardId, Vec<&RowVersion>>::new();
    versions.iter().for_each(|version| by_shard.entry(version.shard).or_default().push(version));
    let arrays = |own: Vec<&RowVersion>| {
        let names = own.iter().map(|each| format!("{:05} {} {}", each.shard.0, each.relation, each.tid));
        vec![array_text(names), array_text(own.iter().map(|each| each.tid.to_string()))]
    };
    let requests = by_shard.into_iter().map(|(shard, own)| (shard, arrays(own))).collect();
    let rows = read_rows(txn, table, &requests, mode).await?;
    rows.into_iter().map(|(_, row)| Ok((read_version(row.text(0))?, row))).collect()
}

/// Runs [`LockedTable::read`] on each shard, with that shard's arguments.
async fn read_rows(
    txn: &mut Transaction,
    table: &LockedTable,
    requests: &BTreeMap<ShardId, Vec<String>>,
    mode: Option<LockMode>,
) -> Result<Vec<(ShardId, Row)>> {
    let sql = format!("{} {}", table.read, mode.map(LockMode::sql).unwrap_or_default());
    let shards = ShardSet::from_iter(requests.keys().copied());
    txn.join_all(&shards).await?;
    for (&shard, arguments) in requests {
        txn.request(shard)?.run_text(&sql, &Vec::from_iter(arguments.iter().map(String::as_str)));
    }
    let mut rows = Vec::new();
    for (shard, replies) in shards.iter().zip(txn.finish_all(&shards).await?) {
        rows.extend(replies.into_iter().flat_map(|reply| reply.rows).map(|row| (shard, row)));
        if mode.is_some() && rows.last().is_some_and(|(last, _)| *last == shard) {
            txn.note_lock(shard)?;
        }
    }
    Ok(rows)
}

/// Reads a value of `pgweave.row_id`.
fn read_version(text: Option<&str>) -> Result<RowVersion> {
    let read = || {
        let mut parts = text?.split(' ');
        let (shard, relation) = (ShardId(parts.next()?.parse().ok()?), parts.next()?.parse().ok()?);
        Some(RowVersion { shard, relation, tid: Tid::from_text(parts.next()?)? })
    };
    read().ok_or_else(|| SqlError::internal("a row id is unreadable"))
}

impl HeldRow {
    fn of(version: RowVersion, is_changed: bool) -> Self {
        Self { shard: version.shard, is_changed, version: Some(version), values: None }
    }
}

impl Missed {
    /// Why a locking read has not returned a row.
    fn under(mode: LockMode) -> Self {
        if mode.wait == LockWait::SkipLocked { Self::Skipped } else { Self::Gone }
    }
}
