//! Reads several subplans with one statement on each shard, and so with one snapshot even under READ COMMITTED.
//!
//! One subplan then cannot wait for another's join keys. So the join keys are read first, and the one statement is
//! filtered by those keys. If it finds the same keys again, it has missed no row. Otherwise it tries again.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use super::start::start_fragment;
use super::state::{PlanRun, new_spool};
use crate::error::Result;
use crate::placement::{ShardId, ShardSet};
use crate::plan::{Fallback, Fragment, Subplan, Target, Work};
use crate::sql::{ShardSql, renumber_parameters};
use crate::statement::StatementCtx;
use crate::wire::{Formats, Oid};

/// After this many tries, the subplans are read without the filter on join keys.
const TRIES: usize = 3;

/// A hash of the join keys that were read, which does not depend on their order.
struct KeyDigest<'a> {
    /// The subplan and the column of each join key.
    keys: &'a BTreeSet<(usize, usize)>,
    hasher: &'a RandomState,
    sum: u64,
}

pub async fn read_in_one_snapshot(ctx: &mut StatementCtx<'_>, run: &mut PlanRun<'_>, indexes: &[usize]) -> Result<()> {
    let (subplans, hasher) = (&run.plan.subplans, &RandomState::new());
    let keys = &subplans
        .iter()
        .flat_map(|subplan| &subplan.semijoin)
        .flat_map(|each| each.inputs.clone())
        .collect::<BTreeSet<_>>();
    let mut used = KeyDigest { keys, hasher, sum: 0 };
    for index in BTreeSet::from_iter(keys.iter().map(|key| key.0)) {
        read_union(ctx, run, &[index], true, &mut used).await?;
    }
    for _ in 0..if keys.is_empty() { 0 } else { TRIES } {
        let mut found = KeyDigest { keys, hasher, sum: 0 };
        read_union(ctx, run, indexes, true, &mut found).await?;
        if found.sum == used.sum {
            return Ok(());
        }
        used = found;
    }
    read_union(ctx, run, indexes, false, &mut used).await
}

/// Reads the subplans with one `UNION ALL`, in which each has its own columns. With `narrow`, they are filtered by the
/// spooled join keys. Reading several subplans replaces the spool, and reading one adds to it.
async fn read_union(
    ctx: &mut StatementCtx<'_>,
    run: &mut PlanRun<'_>,
    indexes: &[usize],
    narrow: bool,
    digest: &mut KeyDigest<'_>,
) -> Result<()> {
    let (subplans, catalog) = (&run.plan.subplans, ctx.names.catalog.clone());
    let nulls = |subplan: &Subplan| {
        let null = |oid: &Oid| format!(", NULL::{}", catalog.type_of(*oid).map_or("text", |found| &found.name));
        subplan.columns.iter().map(null).collect::<String>()
    };
    let (mut types, mut inputs, mut arms) = (run.plan.description.parameters.clone(), Vec::new(), Vec::new());
    let clients = types.len();
    for &own in indexes {
        let fragment = subplans[own].semijoin.as_ref().filter(|_| narrow).unwrap_or(&subplans[own].fragment);
        let columns: String = indexes
            .iter()
            .map(|&index| if index == own { ", stage.*".into() } else { nulls(&subplans[index]) })
            .collect();
        let sql = renumber_parameters(&fragment.sql.text, |number| (number >= clients).then(|| number + inputs.len()));
        arms.push((run.shards_of(fragment, &ctx.names.time), format!("SELECT {own}{columns} FROM ({sql}) stage")));
        types.extend(&fragment.sql.types[clients..]);
        inputs.extend(&fragment.inputs);
    }
    let shards: ShardSet = arms.iter().flat_map(|(shards, _)| shards.iter()).collect();
    let union = |shard: ShardId| {
        let own: Vec<&str> =
            arms.iter().filter(|(shards, _)| shards.contains(shard)).map(|(_, sql)| sql.as_str()).collect();
        ShardSql::once(own.join(" UNION ALL "), types.clone())
    };
    let statements: Vec<ShardSql> = (0..catalog.map.shards.len() as u16).map(ShardId).map(union).collect();
    let whole = Fragment {
        sql: ShardSql::once("", types),
        inputs,
        target: Target::Any,
        work: Work::Read,
        locks_in_place: false,
        fallback: Fallback::None,
    };
    ctx.txn.join_all(&shards).await?;
    let sql = |shard: ShardId| &statements[shard.index()];
    let mut streams = start_fragment(ctx, run, &shards, &sql, &whole, &Formats::Binary, String::new()).await?;
    if indexes.len() > 1 {
        run.spool = new_spool(ctx, run.plan);
    }
    while let Some((_, row)) = streams.next_of_any(ctx).await? {
        let own = row.value(0).and_then(|raw| raw.first_chunk()).map_or(0, |&raw| u32::from_be_bytes(raw) as usize);
        let before: usize =
            indexes.iter().take_while(|&&index| index != own).map(|&index| subplans[index].columns.len()).sum();
        for key in digest.keys.range((own, 0)..(own + 1, 0)) {
            digest.sum = digest.sum.wrapping_add(digest.hasher.hash_one((key, row.value(1 + before + key.1))));
        }
        run.spool.push(own, &subplans[own], row.values().skip(1 + before))?;
    }
    Ok(())
}
