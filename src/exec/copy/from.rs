//! `COPY ... FROM STDIN`. For a distributed table the proxy finds only the key's field of each row, and passes the
//! row on as it came. Keys that it cannot read exactly, and defaults that it must supply, Postgres computes in batches.

use std::sync::Arc;

use super::lanes::Lanes;
use super::options::Options;
use super::to::not_client;
use crate::catalog::{Catalog, Distribution, Draws, Placement, Table, Trigger};
use crate::copy::{Dialect, Field, Format, Piece, Row, Splitter};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::index::binary_key;
use crate::exec::moves::Use;
use crate::exec::relay::Relayed;
use crate::exec::translate::Embedded;
use crate::exec::{Executor, Progress, Request, Statement, Subject};
use crate::placement::{Key, ShardId, ShardSet};
use crate::plan::{
    check_copy_expressions, check_table_use, default_sql, for_row, key_sources, read_key, with_shared_clock,
};
use crate::sql::command::{Copy, CopySubject};
use crate::sql::{quote_literal, quote_name};
use crate::wire::{Arguments, Formats, Tag, oid, put, read_error};

const BATCH_BYTES: usize = 1 << 20;
const BATCH_ROWS: usize = 10_000;

pub enum CopyIn {
    /// One shard takes the whole stream.
    Whole(ShardId),
    /// The home shard takes it, and the other copies then follow.
    Reference,
    Split(Box<Split>),
}

pub struct Split {
    splitter: Splitter,
    router: Router,
}

struct Router {
    table: Arc<Table>,
    distribution: Arc<Distribution>,
    dialect: Dialect,
    lanes: Lanes,

    /// The field of each key column that the client gives, if the proxy can route by those alone.
    key_fields: Option<Vec<usize>>,
    /// The columns that the client gives.
    columns: Vec<String>,
    /// The columns that the proxy adds, and their defaults.
    supplied: Vec<(String, String)>,
    needs_home: bool,
    embedded: Embedded,
    /// Rows that wait for Postgres to compute something, and each one's line and the line before it.
    waiting: Vec<(Vec<u8>, u64, u64)>,
    waiting_bytes: usize,
    last_line: u64,
    /// `ON_ERROR ignore`.
    skips_errors: bool,
    reject_limit: Option<u64>,
    /// How many the client has sent.
    rows: u64,
}

impl Executor {
    pub async fn copy_in(&mut self, statement: &Arc<Statement>, copy: &Copy, request: Request<'_>) -> Result<Progress> {
        let CopySubject::Table { name, columns } = &copy.subject else {
            return Err(self.describe(statement).await.err().unwrap_or_else(not_client));
        };
        self.txn.awaken().await;
        let table = loop {
            self.refresh().await?;
            let table = self.scope.names().table(name).cloned();
            if self.admit(Use::Writes(table.iter().map(|table| table.oid).collect())).await? {
                break table;
            }
        };
        let catalog = self.scope.catalog.clone();
        let mut effects =
            table.as_ref().map(|table| check_table_use(&catalog, table, true)).transpose()?.unwrap_or_default();
        // The proxy supplies a distributed table's defaults where it must.
        let has_marker = copy.options.iter().any(|option| option.name == "default");
        let defaults = table.iter().filter(|table| table.distribution().is_none()).flat_map(|table| &table.columns);
        let defaults = defaults.filter(|column| has_marker || !columns.is_empty() && !columns.contains(&column.name));
        let filter = copy.filter.map(|span| statement.tokens().source(span));
        let expressions = defaults.filter_map(|column| column.default.as_deref()).chain(filter);
        effects.absorb(&check_copy_expressions(&catalog, table.as_deref(), expressions)?);
        self.txn.sequences.expect(&effects.draws);
        self.txn.sequences.expect(&table.as_ref().map_or_else(Draws::any, |table| catalog.draws_of_defaults(table)));
        let mut changed = table.iter().chain(effects.writes.iter().filter_map(|&oid| catalog.table(oid)));
        if changed.any(|table| !catalog.indexes_of(table).is_empty()) {
            self.expect_entries();
        }
        if let Some(table) = table.as_ref().filter(|table| table.distribution().is_some()) {
            return if copy.client {
                self.start_split(statement, copy, table, columns, request).await
            } else {
                Err(not_client())
            };
        }
        let mut written = table.iter().chain(effects.writes.iter().filter_map(|&oid| catalog.table(oid)));
        let copied = written.any(|table| table.placement == Placement::Reference);
        if copied {
            self.start_capture().await?;
        }
        self.txn.join_to_write(&ShardSet::one(ShardId::HOME)).await?;
        self.txn.progress.decider =
            self.txn.progress.decider.or((table.is_none() || effects.notifies).then_some(ShardId::HOME));
        self.out.describe(request.describe, None, request.formats);
        // In a Query message, so that no Sync is lost among the data.
        match self.relay(ShardId::HOME, Relayed::of(Subject::Text(statement.tokens())), request).await? {
            Progress::CopyIn(_) if copied => Ok(Progress::CopyIn(Box::new(CopyIn::Reference))),
            copying @ Progress::CopyIn(_) => Ok(copying),
            done => {
                if copied {
                    self.replicate().await?;
                }
                self.settle().await.map(|()| done)
            }
        }
    }

    async fn start_split(
        &mut self,
        statement: &Statement,
        copy: &Copy,
        table: &Arc<Table>,
        listed: &[String],
        request: Request<'_>,
    ) -> Result<Progress> {
        let (catalog, Some(distribution)) = (self.scope.catalog.clone(), table.distribution()) else {
            return Err(not_client());
        };
        if let Some(trigger) =
            table.triggers.iter().find(|trigger| !trigger.for_each_row && trigger.fires_on(Trigger::INSERT))
        {
            let reason = format!("statement trigger \"{}\" would fire once on each shard", trigger.name);
            return Err(SqlError::refusal(reason, "Use a row trigger, or disable it for the load."));
        }
        let columns: Vec<String> = if listed.is_empty() {
            table.stored_columns().map(|column| column.name.clone()).collect()
        } else {
            listed.into()
        };
        let options = Options { list: &copy.options, columns: &columns };
        let dialect = options.dialect()?;
        let (mut supplied, mut needs_home) = (Vec::new(), false);
        for column in table.stored_columns() {
            match default_sql(&catalog, table, column)? {
                Some((sql, home)) if !columns.contains(&column.name) => {
                    supplied.push((column.name.clone(), format!("CAST({sql} AS {})", column.sql_type)));
                    needs_home |= home;
                }
                Some(_) if dialect.default.is_some() && (column.default.is_some() || column.identity.is_some()) => {
                    let reason =
                        format!("COPY's DEFAULT option cannot be used for column \"{}\" across shards", column.name);
                    return Err(SqlError::refusal(reason, "Leave the column out of the list, or the option out."));
                }
                _ => {}
            }
        }
        let all: Vec<String> =
            columns.iter().chain(supplied.iter().map(|(name, _)| name)).map(|name| quote_name(name)).collect();
        let condition = copy.filter.map(|span| statement.tokens().source(span));
        let filter = condition.map_or(String::new(), |text| format!(" WHERE {}", with_shared_clock(text)));
        let reject_limit = options.text("reject_limit").map(|text| text.parse().ok());
        let mut triggers = catalog.tree(table).into_iter().flat_map(|each| &each.triggers);
        let drops_rows = condition.is_some() || triggers.any(|each| each.before && each.fires_on(Trigger::INSERT));
        if reject_limit.is_some_and(|limit| limit.is_none() || drops_rows) {
            let reason =
                "REJECT_LIMIT across shards must be a plain number, and cannot go with WHERE or a BEFORE trigger";
            return Err(SqlError::refusal(reason, "Leave it out, or copy into a temporary table first."));
        }
        let sql = format!("COPY {} ({}) FROM STDIN{}{filter}", table.sql_name(), all.join(", "), options.sql());
        let binary = dialect.format == Format::Binary;
        let types = columns.iter().map(|name| table.column(name).map_or(0, |column| column.base_type));
        let mut router = Router {
            lanes: Lanes::new(sql, dialect.trailer(), catalog.map.shards.len()),
            key_fields: table
                .key_columns()
                .map(|key| columns.iter().position(|name| *name == key.name))
                .collect::<Option<_>>()
                .filter(|_| distribution.is_computable()),
            embedded: Embedded::new(&catalog, types, if binary { &Formats::Binary } else { &Formats::Text }),
            table: table.clone(),
            distribution: distribution.clone(),
            dialect: dialect.clone(),
            columns: columns.clone(),
            supplied,
            needs_home,
            waiting: Vec::new(),
            waiting_bytes: 0,
            last_line: 0,
            skips_errors: options.text("on_error").is_some_and(|action| action.eq_ignore_ascii_case("ignore")),
            reject_limit: reject_limit.flatten(),
            rows: 0,
        };
        self.txn.open_implicit();
        if !router.supplied.is_empty() || condition.is_some() {
            self.share_clock().await?;
        }
        let mut shards = distribution.shards.clone();
        shards.insert(if needs_home { ShardId::HOME } else { router.first_shard() });
        self.txn.join_all(&shards).await?;
        // The first shard judges the statement before the client sends anything.
        router.lanes.open(self, router.first_shard()).await?;
        let version = self
            .defaults
            .get("server_version")
            .and_then(|version| version.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
        let splitter = Splitter::new(dialect, self.txn.cluster.config().limits.message_size, version.unwrap_or(15));
        self.out.describe(request.describe, None, request.formats);
        put::copy_response(&mut self.out.buffer, b'G', binary, columns.len());
        Ok(Progress::CopyIn(Box::new(CopyIn::Split(Box::new(Split { splitter, router })))))
    }

    pub async fn copy_data(&mut self, copy: &mut CopyIn, data: &[u8]) -> Result<()> {
        self.txn.activity.check()?;
        let shard = match copy {
            CopyIn::Split(split) => {
                split.splitter.push(data);
                return split.route(self).await;
            }
            CopyIn::Whole(shard) => *shard,
            CopyIn::Reference => ShardId::HOME,
        };
        let connection = self.txn.connection(shard)?;
        put::raw(connection.buffer(), b'd', data);
        if connection.queued() > BATCH_BYTES / 16 {
            connection.flush().await?;
            connection.poll_input()?;
        }
        while let Some(frame) = connection.buffered()? {
            match frame.kind() {
                b'E' => return Err(read_error(&frame)),
                _ => self.out.notice(&frame),
            }
        }
        self.out.flush_if_full().await
    }

    pub async fn copy_done(&mut self, copy: CopyIn) -> Result<Tag> {
        let shard = match copy {
            CopyIn::Split(mut split) => {
                split.splitter.finish();
                split.route(self).await?;
                split.router.compute(self).await?;
                split.router.lanes.close(self, |_| true).await?;
                split.router.check_rejects()?;
                self.settle().await?;
                return Ok(Tag::Counted("COPY", split.router.lanes.count));
            }
            CopyIn::Whole(shard) => shard,
            CopyIn::Reference => ShardId::HOME,
        };
        let connection = self.txn.connection(shard)?;
        connection.end_copy();
        let tag =
            connection.finish_with(|notice| self.out.notice(&notice)).await?.pop().map(|reply| Tag::Relayed(reply.tag));
        if matches!(copy, CopyIn::Reference) {
            self.replicate().await?;
        }
        self.settle().await?;
        tag.ok_or_else(|| SqlError::internal("a shard sent no command tag"))
    }
}

impl Split {
    async fn route(&mut self, executor: &mut Executor) -> Result<()> {
        let router = &mut self.router;
        loop {
            let piece = match self.splitter.next() {
                Ok(piece) => piece,
                Err(error) => {
                    // Postgres would report an earlier row's error first.
                    router.compute(executor).await?;
                    router.lanes.close(executor, |_| true).await?;
                    return Err(error.with(b'W', format!("COPY {}, line {}", router.table.name, self.splitter.line())));
                }
            };
            match piece {
                None => return router.lanes.send(executor, false).await,
                Some(Piece::Header(header)) => router.set_header(header),
                Some(Piece::Row(row)) => router.add(executor, row),
            }
            if router.waiting_bytes > BATCH_BYTES || router.waiting.len() >= BATCH_ROWS {
                router.compute(executor).await?;
            }
        }
    }
}

impl Router {
    fn first_shard(&self) -> ShardId {
        self.distribution.shards.first().unwrap_or(ShardId::HOME)
    }

    /// Each shard counts only the rows that it has skipped itself.
    fn check_rejects(&self) -> Result<()> {
        match self.reject_limit.filter(|&limit| self.rows.saturating_sub(self.lanes.count) > limit) {
            None => Ok(()),
            Some(limit) => Err(SqlError::new(
                SqlState::INVALID_TEXT_REPRESENTATION,
                format!("skipped more than REJECT_LIMIT ({limit}) rows due to data type incompatibility"),
            )),
        }
    }

    fn set_header(&mut self, header: &[u8]) {
        if self.dialect.format == Format::Binary {
            self.lanes.header = header.into();
            return;
        }
        // HEADER MATCH looks for every column.
        let names: Vec<Option<&[u8]>> = self.supplied.iter().map(|(name, _)| Some(name.as_bytes())).collect();
        Row::whole(header, &self.dialect).write_with(&names, &mut self.lanes.header);
        (self.lanes.header_lines, self.last_line) = (1, 1);
    }

    fn add(&mut self, executor: &Executor, row: Row) {
        self.rows += 1;
        let previous = std::mem::replace(&mut self.last_line, row.line);
        let known =
            if self.supplied.is_empty() && self.waiting.is_empty() { self.shard_of(executor, row) } else { None };
        match known {
            Some(shard) => self.write(executor, shard, row, &[], previous, row.line),
            None => {
                self.waiting_bytes += row.bytes.len();
                self.waiting.push((row.bytes.into(), row.line, previous));
            }
        }
    }

    fn write(
        &mut self,
        executor: &Executor,
        shard: ShardId,
        row: Row,
        extra: &[Option<&[u8]>],
        previous: u64,
        line: u64,
    ) {
        let out = self.lanes.row(shard, previous, line);
        let start = out.len();
        if extra.is_empty() {
            out.extend_from_slice(row.bytes)
        } else {
            row.write_with(extra, out)
        }
        if !self.embedded.is_empty() {
            self.embedded.to_shard(&executor.scope.catalog, shard, &mut out[start..]);
        }
    }

    /// A row that lacks its key goes to any shard, which rejects it.
    fn shard_of(&self, executor: &Executor, row: Row) -> Option<ShardId> {
        let binary = self.dialect.format == Format::Binary;
        let key = |index: usize, raw: &[u8]| {
            let column = &self.distribution.key[index];
            read_key(column.kind, raw, binary, &executor.scope.time)?
                .with_typmod(column.kind, column.typmod)
                .map(Key::into_owned)
        };
        let fields = self.key_fields.as_ref()?;
        let field = |index: usize| match row.field(fields[index]) {
            Field::Value(raw) => key(index, &raw),
            Field::Null | Field::Default | Field::Missing => Some(Key::Null),
        };
        match fields.len() {
            1 => self.distribution.shard_of(&[field(0)?]),
            count => self.distribution.shard_of(&(0..count).map(field).collect::<Option<Vec<_>>>()?),
        }
    }

    /// Has Postgres compute the waiting rows' keys and defaults, and sends the rows on.
    async fn compute(&mut self, executor: &mut Executor) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        self.waiting_bytes = 0;
        if waiting.is_empty() {
            return Ok(());
        }
        let (dialect, shard) = (self.dialect.clone(), if self.needs_home { ShardId::HOME } else { self.first_shard() });
        let rows: Vec<Row> = waiting.iter().map(|(bytes, ..)| Row::whole(bytes, &dialect)).collect();
        let (sql, types, arguments) = self.computing_query(&executor.scope.catalog, &rows)?;
        let formats = if dialect.format == Format::Binary { Formats::Binary } else { Formats::Text };
        let asks = !self.distribution.is_computable();
        self.lanes.close(executor, |open| open == shard || asks).await?;
        let computed = executor
            .ask_on(
                shard,
                &sql,
                &types,
                &arguments,
                &formats.then_binary(self.supplied.len(), self.distribution.key.len()),
            )
            .await?;
        if self.needs_home {
            executor.txn.note_write(shard)?;
        }
        let kinds = Vec::from_iter(self.distribution.key.iter().map(|column| column.kind));
        let keys = computed.iter().map(|row| binary_key(row.values().skip(self.supplied.len()), &kinds));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let shards = executor.place(&self.distribution, &keys).await?;
        for (((row, values), (_, line, previous)), shard) in rows.into_iter().zip(&computed).zip(&waiting).zip(shards) {
            let values: Vec<Option<&[u8]>> = values.values().take(self.supplied.len()).collect();
            if values.iter().flatten().any(|value| !dialect.can_write(value)) {
                return Err(SqlError::refusal(
                    "a default's value cannot be told from this COPY's NULL",
                    "Choose another NULL string.",
                ));
            }
            let short = matches!(row.field(self.columns.len() - 1), Field::Missing);
            self.write(executor, shard, row, if short { &[] } else { &values }, *previous, *line);
        }
        self.lanes.send(executor, false).await
    }

    /// One row for each waiting row: the supplied values, and then the key. The given keys go as binary arrays.
    fn computing_query(&self, catalog: &Catalog, rows: &[Row]) -> Result<(String, Vec<u32>, Arguments)> {
        let binary = self.dialect.format == Format::Binary;
        let (mut inputs, mut types, mut values) =
            (vec![format!("pg_catalog.generate_series(1, {})", rows.len())], Vec::new(), Vec::new());
        let (sources, mut keys, mut checks) = (key_sources(&self.table), Vec::new(), Vec::new());
        for column in &sources {
            let Some(field) = self.columns.iter().position(|name| *name == column.name) else {
                keys.extend(
                    self.supplied.iter().position(|(name, _)| *name == column.name).map(|index| format!("v{index}")),
                );
                continue;
            };
            let element = if binary { column.base_type } else { oid::TEXT };
            let mut array = Vec::new();
            put::array_header(&mut array, element, rows.len());
            for row in rows {
                let value = if let Field::Value(raw) = row.field(field) { Some(raw) } else { None };
                put::value(&mut array, value.as_deref());
            }
            types.push(
                catalog
                    .type_of(element)
                    .and_then(|found| found.array)
                    .ok_or_else(|| SqlError::internal("a key has no array type"))?,
            );
            values.push(Some(array.into()));
            inputs.push(format!("pg_catalog.unnest(${})", values.len()));
            keys.push(format!("CAST(k{} AS {})", values.len(), column.sql_type));
            checks.push(format!(
                "pg_catalog.pg_input_is_valid(k{}, {}) IS NOT FALSE",
                values.len(),
                quote_literal(&column.sql_type)
            ));
        }
        // A malformed key counts as NULL, and the shard of that key skips the row.
        let if_valid = |sql: &str| match self.skips_errors && !checks.is_empty() {
            true => format!("CASE WHEN {} THEN {sql} END", checks.join(" AND ")),
            false => sql.into(),
        };
        let given: Vec<String> = (0..inputs.len()).map(|index| format!("k{index}")).collect();
        let defaults: String =
            self.supplied.iter().enumerate().map(|(index, (_, sql))| format!(", {sql} AS v{index}")).collect();
        let supplied = (0..self.supplied.len())
            .map(|index| if binary { format!("v{index}") } else { format!("pgweave.to_text(v{index})") });
        let keys = self.table.key_columns().map(|key| match sources.iter().position(|source| *source == key) {
            Some(source) => keys[source].clone(),
            None => for_row(&self.table, &quote_name(&key.name), &sources, &keys),
        });
        let outputs: Vec<String> = supplied.chain(keys.map(|key| if_valid(&key))).collect();
        let sql = format!(
            "SELECT {} FROM (SELECT *{defaults} FROM ROWS FROM ({}) given ({}) OFFSET 0) computed",
            outputs.join(", "),
            inputs.join(", "),
            given.join(", ")
        );
        Ok((sql, types, Arguments { formats: Formats::Binary, values }))
    }
}
