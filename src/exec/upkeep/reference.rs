//! Keeps the copies of reference tables equal.
//!
//! A write runs on the home shard alone, so its volatile values, sequences and triggers are computed once. A trigger
//! notes each changed row there, and the other shards then make the same changes, under the client's own rights.

use std::collections::HashSet;

use super::{TAKEN_AT_ONCE, insert_sql};
use crate::backend::Reply;
use crate::catalog::Table;
use crate::error::{Result, SqlError};
use crate::exec::Executor;
use crate::placement::{ShardId, ShardSet};
use crate::sql::{array_text, quote_name};
use crate::wire::{Oid, Row, Tag};

/// Changes of one kind to one table, which one statement can make. Rows are in their text form.
#[derive(Default)]
struct Batch<'a> {
    table: Oid,
    old: Vec<&'a str>,
    new: Vec<&'a str>,
}

impl Executor {
    pub async fn start_capture(&mut self) -> Result<()> {
        self.txn.open_implicit();
        self.txn.join(ShardId::HOME).await?;
        self.txn.request(ShardId::HOME)?.prelude_text("SET LOCAL pgweave.copying = 'from'");
        Ok(())
    }

    pub async fn replicate(&mut self) -> Result<()> {
        let (catalog, secret) = (self.scope.catalog.clone(), self.txn.cluster.secret.clone());
        let others: ShardSet = catalog.shards().iter().skip(1).collect();
        loop {
            let connection = self.txn.request(ShardId::HOME)?;
            connection.run_text("SET LOCAL pgweave.copying = ''", &[]);
            connection.run_with(&secret, "SELECT * FROM pgweave.take_changes($1, $2)", &[&TAKEN_AT_ONCE.to_string()]);
            let changes = connection.rows().await?;
            if changes.is_empty() {
                return Ok(());
            }
            self.txn.join_to_write(&catalog.shards()).await?;
            for batch in batches(&changes) {
                let table =
                    catalog.table(batch.table).ok_or_else(|| SqlError::internal("a changed table is unknown"))?;
                let (sql, old, new) = (replay_sql(table, &batch), array_text(&batch.old), array_text(&batch.new));
                for shard in others.iter() {
                    let connection = self.txn.request(shard)?;
                    connection.run_text("SET LOCAL pgweave.copying = 'to'", &[]);
                    // Waits for the table's last writer, so that the next statement's snapshot has its rows.
                    connection.run_text("SELECT pgweave.await_writers($1)", &[&table.sql_name()]);
                    connection.run_text(&sql, &[&old, &new]);
                    connection.run_text("SET LOCAL pgweave.copying = ''", &[]);
                }
                let replies = self.txn.finish_all(&others).await?;
                let is_whole = |replies: &Vec<Reply>| {
                    replies
                        .iter()
                        .nth_back(1)
                        .is_some_and(|replay| Tag::Relayed(replay.tag.clone()).count() >= batch.old.len() as u64)
                };
                if table.row_security && !replies.iter().all(is_whole) {
                    let reason =
                        format!("row security hides rows of reference table \"{}\" on other shards", table.name);
                    return Err(SqlError::refusal(
                        reason,
                        "Let its policies show the role the rows that it changes, and use no local table.",
                    ));
                }
                self.pass_notices();
            }
            if changes.len() < TAKEN_AT_ONCE {
                return Ok(());
            }
        }
    }
}

fn batches(changes: &[Row]) -> Vec<Batch<'_>> {
    let (mut batches, mut written) = (Vec::<Batch>::new(), HashSet::new());
    for change in changes {
        let (table, old, new) =
            (change.text(0).and_then(|oid| oid.parse().ok()).unwrap_or(0), change.text(1), change.text(2));
        let fits = |batch: &Batch| {
            batch.table == table && batch.old.is_empty() == old.is_none() && batch.new.is_empty() == new.is_none()
        };
        if !batches.last().is_some_and(fits) || old.is_some_and(|old| written.contains(old)) {
            batches.push(Batch { table, ..Batch::default() });
            written.clear();
        }
        written.extend(new);
        if let Some(batch) = batches.last_mut() {
            batch.old.extend(old);
            batch.new.extend(new);
        }
    }
    batches
}

/// A row that is already gone is passed over: a cascade on that shard has made the same change.
fn replay_sql(table: &Table, batch: &Batch) -> String {
    let name = table.sql_name();
    let changes = format!(
        "SELECT old, old::{name} AS was, new::{name} AS row, pg_catalog.row_number() OVER (PARTITION BY old) AS nth \
         FROM ROWS FROM (pg_catalog.unnest($1::text[]), pg_catalog.unnest($2::text[])) pair (old, new)"
    );

    if batch.old.is_empty() {
        return insert_sql(table, table, "$1::text[] || $2::text[]");
    }
    let (source, same) = match table.primary_key() {
        Some(key) => {
            let equal: Vec<String> =
                key.iter().map(|column| format!("t.{0} = (c.was).{0}", quote_name(column))).collect();
            (format!("({changes}) c"), equal.join(" AND "))
        }
        // Equal rows are interchangeable, so the nth change goes to the nth of them.
        None => {
            let text = "pgweave.to_text(s.*)";
            let rows = format!(
                "SELECT ctid AS place, {text} AS old, pg_catalog.row_number() OVER (PARTITION BY {text}) AS nth FROM ONLY {name} s"
            );
            (format!("(({changes}) a JOIN ({rows}) b USING (old, nth)) c"), "t.ctid = c.place".into())
        }
    };
    if batch.new.is_empty() {
        return format!("DELETE FROM ONLY {name} t USING {source} WHERE {same}");
    }
    let columns =
        table.stored_columns().filter(|column| column.identity != Some('a')).map(|column| quote_name(&column.name));
    let assignments: Vec<String> = columns.map(|column| format!("{column} = (c.row).{column}")).collect();
    format!("UPDATE ONLY {name} t SET {} FROM {source} WHERE {same}", assignments.join(", "))
}
