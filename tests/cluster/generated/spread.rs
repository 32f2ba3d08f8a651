//! Measures whether an answer draws on several shards, without trusting the proxy's plan.
//!
//! The oracle gets one copy of the world for each shard, lacking that shard's rows of the distributed tables. An
//! answer counts if it has rows, and two or more of the copies give another. That errs low: the minimum of a table
//! counts for one shard at most, and the rows of reference and local tables count for none.

use super::case::Case;
use super::world::{Dialect, Table, World};
use crate::support::{Answer, Client, SHARDS, Site, compare, plain};

pub struct Spread {
    /// For each shard, a session on the oracle that does not see its rows.
    without: Vec<Client>,
    shards: Vec<Client>,
}

impl Spread {
    pub fn new(site: &Site) -> Self {
        let session = |shard| {
            let mut client = site.oracle();
            client.ok(&format!("SET search_path = without_{shard}, public; SET statement_timeout = '2s'"));
            client
        };
        let shards = (0..SHARDS).map(|shard| site.shard(shard)).collect();
        Spread { without: (0..SHARDS).map(session).collect(), shards }
    }

    pub fn enter(&mut self, world: &World) {
        for shard in 0..SHARDS {
            let mut script = vec![format!("CREATE SCHEMA without_{shard}")];
            for table in world.tables.iter().filter(|table| table.is_spread()) {
                let held = self.ids_on(shard, table);
                let mut rest = table.clone();
                rest.rows.retain(|row| !held.contains(&row.id.to_string()));
                script.push(rest.create(Dialect::Postgres));
                script.extend(rest.insert());
            }
            for table in world.tables.iter().filter(|table| table.is_temporary) {
                script.extend([table.create(Dialect::Postgres)].into_iter().chain(table.insert()));
            }
            script.extend(world.views.iter().map(|view| view.create.clone()));
            self.without[shard].ok(&script.join(";"));
        }
    }

    pub fn leave(&mut self) {
        for (shard, client) in self.without.iter_mut().enumerate() {
            client.ok(&format!("DROP SCHEMA without_{shard} CASCADE; DISCARD TEMP"));
        }
    }

    /// `case` must be a read, and `answer` the oracle's.
    pub fn draws_on_several(&mut self, case: &Case, answer: &Answer) -> bool {
        let differs = |other: &Answer| other.error.is_none() && compare(answer, other, false).is_err();
        !answer.rows.is_empty()
            && self.without.iter_mut().map(|client| case.send(client)).filter(differs).nth(1).is_some()
    }

    fn ids_on(&mut self, shard: usize, table: &Table) -> Vec<String> {
        let Table { name, key, .. } = table;
        if !plain() {
            return self.shards[shard].lines(&format!("SELECT id FROM {name}"));
        }
        // There are no shards, so go by where a hash would put each row.
        self.without[shard].lines(&format!(
            "CREATE TEMP TABLE hashed (key {ty}) PARTITION BY HASH (key);
             SELECT id FROM {name} WHERE satisfies_hash_partition('hashed'::regclass, {SHARDS}, {shard}, {key}::{ty});
             DROP TABLE hashed",
            ty = table.key_column().ty.sql()
        ))
    }
}
