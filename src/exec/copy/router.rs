//! `COPY ... FROM STDIN` into a distributed table. The proxy parses only each row's key, and passes the row on
//! unchanged. Postgres computes, in batches, the keys that the proxy cannot read exactly and the defaults that it must
//! supply.

use std::sync::Arc;

use super::options::{CopyOptions, server_file_refusal};
use super::shard_copies::ShardCopies;
use crate::bind::key_sources;
use crate::catalog::{Catalog, Distribution, Table, Trigger};
use crate::copy::{CopyRow, Dialect, Field, Format, Piece, Splitter};
use crate::error::{Result, SqlError, SqlState};
use crate::index::{binary_key, place_keys};
use crate::placement::{Key, ShardId, key_sql};
use crate::plan::{default_sql, for_row, read_key, with_shared_clock};
use crate::sql::command::Copy;
use crate::sql::{quote_literal, quote_name};
use crate::statement::{EmbeddedOids, Request, Statement, StatementCtx, ask_on};
use crate::txn::share_clock;
use crate::wire::{Arguments, Formats, oid, put};

const BATCH_BYTES: usize = 1 << 20;
const BATCH_ROWS: usize = 10_000;

pub struct RoutedCopy {
    splitter: Splitter,
    router: Router,
}

struct Router {
    table: Arc<Table>,
    distribution: Arc<Distribution>,
    dialect: Dialect,
    copies: ShardCopies,

    /// The position of each key column among the client's fields. `None` if the proxy cannot route by those fields
    /// alone.
    key_fields: Option<Vec<usize>>,
    /// The columns that the client gives.
    columns: Vec<String>,
    /// The columns that the proxy adds, and their defaults.
    supplied: Vec<(String, String)>,
    needs_home: bool,
    embedded: EmbeddedOids,
    /// Rows that wait for Postgres to compute their key or defaults, each with its last line and the line before its
    /// first.
    waiting: Vec<(Vec<u8>, u64, u64)>,
    waiting_bytes: usize,
    last_line: u64,
    /// The COPY has the option `ON_ERROR ignore`.
    skips_errors: bool,
    reject_limit: Option<u64>,
    /// How many rows the client has sent.
    rows: u64,
    /// If the rows fire lifted triggers, the shard of each so far.
    row_shards: Option<Vec<ShardId>>,
}

pub async fn start_routed_copy(
    ctx: &mut StatementCtx<'_>,
    statement: &Statement,
    copy: &Copy,
    table: &Arc<Table>,
    listed: &[String],
    request: Request<'_>,
) -> Result<Box<RoutedCopy>> {
    let (catalog, Some(distribution)) = (ctx.names.catalog.clone(), table.distribution()) else {
        return Err(server_file_refusal());
    };
    if let Some(trigger) =
        table.triggers.iter().find(|trigger| !trigger.for_each_row && trigger.fires_on_shard(Trigger::INSERT))
    {
        let reason = format!("statement trigger \"{}\" would fire once on each shard", trigger.name);
        return Err(SqlError::refusal(reason, "Use a row trigger, or disable it for the load."));
    }
    let columns: Vec<String> = if listed.is_empty() {
        table.stored_columns().map(|column| column.name.clone()).collect()
    } else {
        listed.into()
    };
    let options = CopyOptions { list: &copy.options, columns: &columns };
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
        let reason = "REJECT_LIMIT across shards must be a plain number, and cannot go with WHERE or a BEFORE trigger";
        return Err(SqlError::refusal(reason, "Leave it out, or copy into a temporary table first."));
    }
    let sql = format!("COPY {} ({}) FROM STDIN{}{filter}", table.sql_name(), all.join(", "), options.sql());
    let binary = dialect.format == Format::Binary;
    let types = columns.iter().map(|name| table.column(name).map_or(0, |column| column.base_type));
    let mut router = Router {
        copies: ShardCopies::new(sql, dialect.trailer(), catalog.map.shards.len()),
        key_fields: table
            .key_columns()
            .map(|key| columns.iter().position(|name| *name == key.name))
            .collect::<Option<_>>()
            .filter(|_| distribution.is_computable()),
        embedded: EmbeddedOids::new(&catalog, types, if binary { &Formats::Binary } else { &Formats::Text }),
        table: table.clone(),
        distribution: distribution.clone(),
        dialect: dialect.clone(),
        columns: columns.clone(),
        supplied,
        needs_home,
        row_shards: ctx.is_in_write.then(Vec::new),
        waiting: Vec::new(),
        waiting_bytes: 0,
        last_line: 0,
        skips_errors: options.text("on_error").is_some_and(|action| action.eq_ignore_ascii_case("ignore")),
        reject_limit: reject_limit.flatten(),
        rows: 0,
    };
    ctx.txn.open_implicit();
    if !router.supplied.is_empty() || condition.is_some() {
        share_clock(ctx.txn).await?;
    }
    let mut shards = distribution.shards.clone();
    shards.insert(if needs_home { ShardId::HOME } else { router.first_shard() });
    ctx.txn.join_all(&shards).await?;
    // Start the COPY on one shard now, so that Postgres reports a faulty statement before the client sends data.
    router.copies.open(ctx, router.first_shard()).await?;
    let splitter =
        Splitter::new(dialect, ctx.txn.cluster.config().limits.message_size, ctx.txn.defaults.major_version());
    ctx.out.describe(request.describe, None, request.formats);
    put::copy_response(&mut ctx.out.buffer, b'G', binary, columns.len());
    Ok(Box::new(RoutedCopy { splitter, router }))
}

impl RoutedCopy {
    pub async fn push(&mut self, ctx: &mut StatementCtx<'_>, data: &[u8]) -> Result<()> {
        self.splitter.push(data);
        self.route(ctx).await
    }

    /// Ends the COPY, and returns the number of rows that the shards have stored.
    pub async fn finish(&mut self, ctx: &mut StatementCtx<'_>) -> Result<u64> {
        self.splitter.finish();
        self.route(ctx).await?;
        self.router.compute(ctx).await?;
        self.router.copies.close(ctx, |_| true).await?;
        ctx.txn.top_level.row_shards = self.router.row_shards.take().unwrap_or_default();
        self.router.check_rejects().map(|()| self.router.copies.count)
    }

    async fn route(&mut self, ctx: &mut StatementCtx<'_>) -> Result<()> {
        let router = &mut self.router;
        loop {
            let piece = match self.splitter.next() {
                Ok(piece) => piece,
                Err(error) => {
                    // Finish the earlier rows, since Postgres would report an error in one of them first.
                    router.compute(ctx).await?;
                    router.copies.close(ctx, |_| true).await?;
                    return Err(error.with(b'W', format!("COPY {}, line {}", router.table.name, self.splitter.line())));
                }
            };
            match piece {
                None => return router.copies.send(ctx, false).await,
                Some(Piece::Header(header)) => router.set_header(header),
                Some(Piece::Row(row)) => router.add(ctx, row),
            }
            if router.waiting_bytes > BATCH_BYTES || router.waiting.len() >= BATCH_ROWS {
                router.compute(ctx).await?;
            }
        }
    }
}

impl Router {
    fn first_shard(&self) -> ShardId {
        self.distribution.shards.first().unwrap_or(ShardId::HOME)
    }

    /// Enforces `REJECT_LIMIT` over all shards. Each shard counts only the rows that it has skipped itself.
    fn check_rejects(&self) -> Result<()> {
        match self.reject_limit.filter(|&limit| self.rows.saturating_sub(self.copies.count) > limit) {
            None => Ok(()),
            Some(limit) => Err(SqlError::new(
                SqlState::INVALID_TEXT_REPRESENTATION,
                format!("skipped more than REJECT_LIMIT ({limit}) rows due to data type incompatibility"),
            )),
        }
    }

    fn set_header(&mut self, header: &[u8]) {
        if self.dialect.format == Format::Binary {
            self.copies.header = header.into();
            return;
        }
        // Add the supplied columns to the header, since HEADER MATCH expects every column.
        let names: Vec<Option<&[u8]>> = self.supplied.iter().map(|(name, _)| Some(name.as_bytes())).collect();
        CopyRow::whole(header, &self.dialect).write_with(&names, &mut self.copies.header);
        (self.copies.header_lines, self.last_line) = (1, 1);
    }

    fn add(&mut self, ctx: &StatementCtx<'_>, row: CopyRow) {
        self.rows += 1;
        let previous = std::mem::replace(&mut self.last_line, row.line);
        let known = if self.supplied.is_empty() && self.waiting.is_empty() { self.shard_of(ctx, row) } else { None };
        match known {
            Some(shard) => self.write(ctx, shard, row, &[], previous, row.line),
            None => {
                self.waiting_bytes += row.bytes.len();
                self.waiting.push((row.bytes.into(), row.line, previous));
            }
        }
    }

    fn write(
        &mut self,
        ctx: &StatementCtx<'_>,
        shard: ShardId,
        row: CopyRow,
        extra: &[Option<&[u8]>],
        previous: u64,
        line: u64,
    ) {
        // With more rows than this, their trigger events would exceed the limit too.
        let most = || ctx.txn.cluster.config().limits.gather_size / 64;
        self.row_shards.iter_mut().filter(|shards| shards.len() < most()).for_each(|shards| shards.push(shard));
        let out = self.copies.row(shard, previous, line);
        let start = out.len();
        if extra.is_empty() {
            out.extend_from_slice(row.bytes)
        } else {
            row.write_with(extra, out)
        }
        if !self.embedded.is_empty() {
            self.embedded.to_shard(&ctx.names.catalog, shard, &mut out[start..]);
        }
    }

    /// `None` if Postgres must compute the key. A row that lacks its key is routed as NULL, and that shard rejects it.
    fn shard_of(&self, ctx: &StatementCtx<'_>, row: CopyRow) -> Option<ShardId> {
        let binary = self.dialect.format == Format::Binary;
        let key = |index: usize, raw: &[u8]| {
            let column = &self.distribution.key[index];
            read_key(column.kind, raw, binary, &ctx.names.time)?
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
    async fn compute(&mut self, ctx: &mut StatementCtx<'_>) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        self.waiting_bytes = 0;
        if waiting.is_empty() {
            return Ok(());
        }
        let (dialect, shard) = (self.dialect.clone(), if self.needs_home { ShardId::HOME } else { self.first_shard() });
        let rows: Vec<CopyRow> = waiting.iter().map(|(bytes, ..)| CopyRow::whole(bytes, &dialect)).collect();
        let (sql, types, arguments) = self.computing_query(&ctx.names.catalog, &rows)?;
        let formats = if dialect.format == Format::Binary { Formats::Binary } else { Formats::Text };
        let asks = !self.distribution.is_computable();
        self.copies.close(ctx, |open| open == shard || asks).await?;
        let computed = ask_on(
            ctx,
            shard,
            &sql,
            &types,
            &arguments,
            &formats.then_binary(self.supplied.len(), self.distribution.key.len()),
        )
        .await?;
        if self.needs_home {
            ctx.txn.note_write(shard)?;
        }
        let kinds = Vec::from_iter(self.distribution.key.iter().map(|column| column.kind));
        let keys = computed.iter().map(|row| binary_key(row.values().skip(self.supplied.len()), &kinds));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let shards = place_keys(ctx, &self.distribution, &keys).await?;
        for (((row, values), (_, line, previous)), shard) in rows.into_iter().zip(&computed).zip(&waiting).zip(shards) {
            let values: Vec<Option<&[u8]>> = values.values().take(self.supplied.len()).collect();
            if values.iter().flatten().any(|value| !dialect.can_write(value)) {
                return Err(SqlError::refusal(
                    "a default's value cannot be told from this COPY's NULL",
                    "Choose another NULL string.",
                ));
            }
            let short = matches!(row.field(self.columns.len() - 1), Field::Missing);
            self.write(ctx, shard, row, if short { &[] } else { &values }, *previous, *line);
        }
        self.copies.send(ctx, false).await
    }

    /// A query that returns, for each waiting row, the supplied defaults and then the key. The client's key fields are
    /// passed as binary arrays.
    fn computing_query(&self, catalog: &Catalog, rows: &[CopyRow]) -> Result<(String, Vec<u32>, Arguments)> {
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
        // Under ON_ERROR ignore, a malformed key is routed as NULL, and that shard then skips the row.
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
        let keys = keys.zip(&self.distribution.key).map(|(key, own)| key_sql(&key, own.kind));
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
