//! Reads several stages with one statement on each shard, and so with one snapshot even under READ COMMITTED.
//!
//! No stage can then wait for another's keys. So the stages that give keys are first rehearsed, and the one statement
//! uses the keys that they gave. If it finds those keys unchanged, it has missed no row.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use super::run::Run;
use crate::backend::ShardSql;
use crate::error::Result;
use crate::exec::Executor;
use crate::placement::{ShardId, ShardSet};
use crate::plan::{Fragment, Stage, Target, Work};
use crate::sql::renumber_parameters;
use crate::wire::{Formats, Oid};

/// After this many, the stages are read whole.
const TRIES: usize = 3;

/// The sum of the hashes of the keys that were read, whatever their order.
struct Digest<'a> {
    /// By stage and column.
    keys: &'a BTreeSet<(usize, usize)>,
    hasher: &'a RandomState,
    sum: u64,
}

impl Executor {
    pub(super) async fn read_together(&mut self, run: &mut Run<'_>, indexes: &[usize]) -> Result<()> {
        let (stages, hasher) = (&run.planned.plan.stages, &RandomState::new());
        let keys = &stages
            .iter()
            .flat_map(|stage| &stage.narrowed)
            .flat_map(|each| each.inputs.clone())
            .collect::<BTreeSet<_>>();
        let mut used = Digest { keys, hasher, sum: 0 };
        for index in BTreeSet::from_iter(keys.iter().map(|key| key.0)) {
            self.read_union(run, &[index], true, &mut used).await?;
        }
        for _ in 0..if keys.is_empty() { 0 } else { TRIES } {
            let mut found = Digest { keys, hasher, sum: 0 };
            self.read_union(run, indexes, true, &mut found).await?;
            if found.sum == used.sum {
                return Ok(());
            }
            used = found;
        }
        self.read_union(run, indexes, false, &mut used).await
    }

    /// Each stage has columns of its own. Several stages replace the spool; one adds to it.
    async fn read_union(
        &mut self,
        run: &mut Run<'_>,
        indexes: &[usize],
        narrow: bool,
        digest: &mut Digest<'_>,
    ) -> Result<()> {
        let (stages, catalog) = (&run.planned.plan.stages, self.scope.catalog.clone());
        let nulls = |stage: &Stage| {
            let null = |oid: &Oid| format!(", NULL::{}", catalog.type_of(*oid).map_or("text", |found| &found.name));
            stage.columns.iter().map(null).collect::<String>()
        };
        let (mut types, mut inputs, mut arms) = (run.planned.description.parameters.clone(), Vec::new(), Vec::new());
        let clients = types.len();
        for &own in indexes {
            let fragment = stages[own].narrowed.as_ref().filter(|_| narrow).unwrap_or(&stages[own].fragment);
            let columns: String = indexes
                .iter()
                .map(|&index| if index == own { ", stage.*".into() } else { nulls(&stages[index]) })
                .collect();
            let sql =
                renumber_parameters(&fragment.sql.text, |number| (number >= clients).then(|| number + inputs.len()));
            arms.push((self.shards_of(run, fragment), format!("SELECT {own}{columns} FROM ({sql}) stage")));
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
        let whole = Fragment { sql: ShardSql::once("", types), inputs, target: Target::Any, work: Work::Read };
        self.txn.join_all(&shards).await?;
        let sql = |shard: ShardId| &statements[shard.index()];
        let mut feeds = self.start(run, &shards, &sql, &whole, &Formats::Binary, String::new()).await?;
        if indexes.len() > 1 {
            run.spool = self.new_spool(run.planned);
        }
        while let Some((_, row)) = feeds.next_of_any(self).await? {
            let own = row.value(0).and_then(|raw| raw.first_chunk()).map_or(0, |&raw| u32::from_be_bytes(raw) as usize);
            let before: usize =
                indexes.iter().take_while(|&&index| index != own).map(|&index| stages[index].columns.len()).sum();
            for key in digest.keys.range((own, 0)..(own + 1, 0)) {
                digest.sum = digest.sum.wrapping_add(digest.hasher.hash_one((key, row.value(1 + before + key.1))));
            }
            run.spool.push(own, &stages[own], row.values().skip(1 + before))?;
        }
        Ok(())
    }
}
