//! SQL's cursors. One shard's is that shard's own; over several, the proxy merges pages of their portals.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::control::outside_block;
use super::watch::changed_settings;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::fanout::rows::Sink;
use crate::exec::relay::Relayed;
use crate::exec::translate::Embedded;
use crate::exec::{Describe, Executor, Progress, Request, Rows, Statement, Subject};
use crate::placement::ShardId;
use crate::plan::Route;
use crate::sql::command::{Command, Direction};
use crate::sql::tree::Span;
use crate::sql::{quote_literal, quote_name};
use crate::txn::{Block, rerouted};
use crate::wire::{Column, Formats, Tag};

const MOST_CURSORS: usize = 10_000;

pub struct Cursor {
    pub columns: Vec<Column>,
    /// How many savepoints it lies inside.
    pub depth: usize,
    pub held: bool,
    /// It is held, and the transaction that declared it has committed.
    pub is_kept: bool,
    has_failed: bool,
    binary: bool,
    place: Place,
}

impl Cursor {
    fn new(columns: Vec<Column>, depth: usize, held: bool, binary: bool, place: Place) -> Self {
        Self { columns, depth, held, is_kept: false, has_failed: false, binary, place }
    }
}

enum Place {
    On(ShardId),
    Merged(Box<Rows>),
}

impl Executor {
    pub async fn declare(&mut self, outer: &Arc<Statement>, request: Request<'_>) -> Result<Progress> {
        let Command::Declare { name, binary, scroll, hold, query } = &outer.command else {
            return Err(SqlError::internal("not a DECLARE"));
        };
        if self.txn.block == Block::None && !hold {
            return Err(outside_block("DECLARE CURSOR"));
        }
        if self.cursors.contains_key(name) {
            return Err(SqlError::new(SqlState::DUPLICATE_CURSOR, format!("cursor \"{name}\" already exists")));
        }
        if self.cursors.len() >= MOST_CURSORS {
            let message = format!("a session can have {MOST_CURSORS} cursors at the most");
            return Err(
                SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Close those that have been read.")
            );
        }
        self.describe(outer).await?;
        let statement = self.inner_statement(outer, *query, outer.parameter_types()).await?;
        let subject = Subject::Statement(&statement);
        let columns = self.describe(&statement).await?.columns.clone().unwrap_or_default();
        let route = match self.route_inner((outer, *query), &statement, request).await? {
            ControlFlow::Continue(route) => route,
            ControlFlow::Break(progress) => return Ok(progress),
        };
        let changed = changed_settings(&route.conduct, subject.tokens(), request.arguments)?;
        if *hold && changed.iter().any(|(_, is_local)| !is_local) {
            let reason = "a cursor WITH HOLD cannot change the session's settings";
            return Err(SqlError::refusal(reason, "Change them in a statement of their own."));
        }
        self.txn.open_implicit();
        let sole = self.sole_shard(&route, self.inputs(subject, request.arguments))?;
        let place = match sole.filter(|&shard| !hold || shard == ShardId::HOME) {
            Some(shard) => {
                hold.then(|| self.keep_home());
                self.txn.progress.decider = self.txn.progress.decider.or(hold.then_some(shard));
                self.enter(&route, shard, subject, request.arguments).await?;
                let declared = self
                    .relay(shard, Relayed::of(Subject::Statement(outer)), Request { describe: Describe::No, ..request })
                    .await;
                if declared.as_ref().is_err_and(|error| *error == rerouted()) {
                    self.txn.drain().await?;
                    self.txn.rows_on(shard, &format!("CLOSE {}", quote_name(name))).await?;
                }
                declared?;
                Place::On(shard)
            }
            None => {
                if *scroll || *hold {
                    let prefix = outer.tokens().source(Span::new(0, query.start));
                    Place::On(self.declare_gathered(&statement, &route, prefix, *hold, request).await?)
                } else {
                    let planned = self.plan(&statement, &route, request.arguments).await?;
                    let text = Request { formats: &Formats::Text, ..request };
                    Place::Merged(self.open(&planned, &route, subject, text, true).await?)
                }
            }
        };
        self.cursors.insert(name.clone(), Cursor::new(columns, self.txn.depth(), *hold, *binary, place));
        self.out.describe(request.describe, None, request.formats);
        Ok(Progress::Done(Tag::Word("DECLARE CURSOR")))
    }

    /// A cursor that can go back or outlive its transaction is the home shard's, over gathered rows.
    async fn declare_gathered(
        &mut self,
        statement: &Arc<Statement>,
        route: &Route,
        prefix: &str,
        hold: bool,
        request: Request<'_>,
    ) -> Result<ShardId> {
        let planned = self.plan_for_home(statement, route, prefix, request.arguments).await?;
        if hold {
            self.keep_home();
            self.txn.progress.decider.get_or_insert(ShardId::HOME);
        }
        let request = Request { formats: &Formats::Text, ..request };
        let mut rows = self.open(&planned, route, Subject::Statement(statement), request, false).await?;
        rows.send(self, u64::MAX, Sink::Discard).await.map(|_| ShardId::HOME)
    }

    pub async fn fetch(
        &mut self,
        outer: &Arc<Statement>,
        name: &str,
        skip: bool,
        direction: Direction,
        request: Request<'_>,
    ) -> Result<Progress> {
        let Some(mut cursor) = self.cursors.remove(name) else {
            let mut cursor = self.find_cursor(name).await?.ok_or_else(|| missing(name))?;
            return self.fetch_from(&mut cursor, outer, skip, direction, request).await;
        };
        let fetched = match cursor.has_failed {
            true => Err(SqlError::new(
                SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!("portal \"{name}\" cannot be run"),
            )
            .hint("An earlier FETCH from it has failed. Declare it again.")),
            false => self.fetch_from(&mut cursor, outer, skip, direction, request).await,
        };
        self.cursors.insert(name.into(), cursor);
        fetched
    }

    async fn fetch_from(
        &mut self,
        cursor: &mut Cursor,
        outer: &Arc<Statement>,
        skip: bool,
        direction: Direction,
        request: Request<'_>,
    ) -> Result<Progress> {
        let formats =
            if cursor.binary && request.describe == Describe::IfRows { &Formats::Binary } else { request.formats };
        let rows = match &mut cursor.place {
            &mut Place::On(shard) => {
                self.txn.join(shard).await?;
                let description =
                    crate::wire::Description { parameters: Vec::new(), columns: Some(cursor.columns.clone()) };
                let relayed =
                    Relayed { description: Some(description.into()), ..Relayed::of(Subject::Statement(outer)) };
                return self.relay(shard, relayed, Request { formats, ..request }).await;
            }
            Place::Merged(rows) => rows,
        };
        let Direction::Forward(count) = direction else {
            return Err(SqlError::refusal(
                "this cursor reads several shards, and can only go forward",
                "Declare it with SCROLL.",
            ));
        };
        let wanted = formats.then_binary(cursor.columns.len(), rows.order.len());
        if rows.holds_rows() && rows.feeds.fetch_as.as_ref() != Some(&wanted) {
            return Err(SqlError::refusal(
                "this cursor reads several shards, and cannot change its format",
                "Declare it with SCROLL.",
            ));
        }
        rows.feeds.fetch_as = Some(wanted);
        rows.embedded =
            Embedded::new(&self.scope.catalog, cursor.columns.iter().map(|column| column.type_oid), formats);
        self.out.describe(request.describe, Some(&cursor.columns[..]).filter(|_| !skip), formats);
        let sent = rows.send(self, count.unwrap_or(u64::MAX), if skip { Sink::Discard } else { Sink::Client }).await;
        cursor.has_failed = sent.is_err();
        let (sent, _) = sent?;
        Ok(Progress::Done(Tag::Counted(if skip { "MOVE" } else { "FETCH" }, sent)))
    }

    /// One that a function has opened on a shard of this transaction.
    pub async fn find_cursor(&mut self, name: &str) -> Result<Option<Cursor>> {
        let (shards, name_sql) = (self.txn.joined(), quote_literal(name));
        let sql =
            format!("SELECT is_binary FROM pg_catalog.pg_cursors WHERE name = {name_sql} AND name !~ '^pgweave_'");
        let replies = self.txn.run_on(&shards, &sql).await?;
        let rows = replies.iter().map(|replies| replies.last()?.rows.first()?.text(0));
        let (shard, binary) = match Vec::from_iter(shards.iter().zip(rows).filter(|(_, row)| row.is_some()))[..] {
            [] => return Ok(None),
            [(shard, binary)] => (shard, binary == Some("t")),
            _ => {
                return Err(SqlError::refusal(
                    format!("several shards have a cursor \"{name}\""),
                    "Give each cursor a name of its own.",
                ));
            }
        };
        let columns =
            self.describe_on(shard, &format!("FETCH {}", quote_name(name)), &[]).await?.columns.unwrap_or_default();
        Ok(Some(Cursor::new(columns, 0, false, binary, Place::On(shard))))
    }

    pub fn cursor_columns(&self, name: &str) -> Option<Vec<Column>> {
        self.cursors.get(name).map(|cursor| cursor.columns.clone())
    }

    pub async fn close_cursors(&mut self, name: Option<&str>) -> Result<()> {
        let names: Vec<String> = name.map_or_else(|| self.cursors.keys().cloned().collect(), |name| vec![name.into()]);
        for name in names {
            let cursor = match self.cursors.remove(&name) {
                None => self.find_cursor(&name).await?,
                known => known,
            };
            match cursor.ok_or_else(|| missing(&name))?.place {
                Place::Merged(rows) => self.close(&rows),
                Place::On(shard) => {
                    self.txn.join(shard).await?;
                    let connection = self.txn.request(shard)?;
                    connection.query(&format!("CLOSE {}", quote_name(&name)));
                    connection.finish().await?;
                }
            }
        }
        Ok(())
    }
}

fn missing(name: &str) -> SqlError {
    SqlError::new(SqlState::INVALID_CURSOR_NAME, format!("cursor \"{name}\" does not exist"))
}
