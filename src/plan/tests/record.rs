//! Puts the planner's questions to real shards, and saves the answers. `tests/cluster/plans.rs` sets the shards up.

use std::{env, fs};

use tokio::runtime::{Builder, Runtime};
use tokio_postgres::types::{Kind, Type};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::fixture::{FOLDER, Recording, TextRows, Topic};
use crate::catalog::Catalog;
use crate::wire::Oid;

pub struct Recorder {
    runtime: Runtime,
    /// By shard id.
    shards: Vec<Client>,
    answers: Recording,
}

impl Recorder {
    pub fn from_env() -> Option<Self> {
        let urls = env::var("PGWEAVE_TEST_SHARD_URLS").ok()?;
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let connect = |url| {
            let (client, connection) = runtime.block_on(tokio_postgres::connect(url, NoTls)).unwrap();
            runtime.spawn(connection);
            client
        };
        Some(Self { shards: urls.split(' ').map(connect).collect(), runtime, answers: Recording::new() })
    }

    pub fn ask(&mut self, catalog: &Catalog, topic: Topic, sql: &str, types: &[Oid]) -> TextRows {
        let home = &self.shards[0];
        let rows = match topic {
            Topic::Columns => self.columns(sql, types),
            Topic::Collations => self.collations(catalog, sql),
            Topic::Estimate => self.first_row(home, &format!("EXPLAIN (FORMAT json) {sql}")).map(|row| {
                let plan: serde_json::Value = serde_json::from_str(&row[0]).unwrap();
                vec![vec![plan[0]["Plan"]["Plan Rows"].to_string()]]
            }),
            Topic::Bounds => self.first_row(home, sql).map(|row| vec![row]),
            Topic::Extremes | Topic::Lookup => self.shards.iter().map(|shard| self.first_row(shard, sql)).collect(),
        };
        self.answers.insert((topic, sql.into(), types.into()), rows.clone());
        rows
    }

    pub fn save(self) {
        let lines = self.answers.iter().map(|entry| serde_json::to_string(&entry).unwrap() + "\n");
        fs::write(format!("{FOLDER}/fixture/answers.jsonl"), String::from_iter(lines)).unwrap();
    }

    fn columns(&self, sql: &str, types: &[Oid]) -> TextRows {
        let types = Vec::from_iter(types.iter().map(|&oid| Type::new(String::new(), oid, Kind::Simple, String::new())));
        let statement = self.runtime.block_on(self.shards[0].prepare_typed(sql, &types)).ok()?;
        let rows = statement.columns().iter().map(|column| {
            vec![column.name().into(), column.type_().oid().to_string(), column.type_modifier().to_string()]
        });
        Some(rows.collect())
    }

    fn collations(&self, catalog: &Catalog, sql: &str) -> TextRows {
        let columns = self.columns(sql, &[])?;
        let names = Vec::from_iter((0..columns.len()).map(|index| format!("c{index}")));
        let collations =
            columns.iter().zip(&names).map(|(column, name)| match catalog.type_of(column[1].parse().unwrap()) {
                Some(kind) if kind.collatable => format!("nullif(pg_collation_for({name}), '\"default\"')"),
                _ => "NULL".into(),
            });
        let (collations, names) = (Vec::from_iter(collations).join(", "), names.join(", "));
        let sql = format!(
            "SELECT {collations} FROM (SELECT) one LEFT JOIN (SELECT * FROM ({sql}) q LIMIT 0) q ({names}) ON true"
        );
        Some(vec![self.first_row(&self.shards[0], &sql)?])
    }

    /// NULL becomes the empty string.
    fn first_row(&self, shard: &Client, sql: &str) -> Option<Vec<String>> {
        self.runtime.block_on(shard.simple_query(sql)).ok()?.into_iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|at| row.get(at).unwrap_or("").into()).collect()),
            _ => None,
        })
    }
}
