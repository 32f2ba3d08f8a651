//! The values of variables, as text, and their types. Postgres makes every conversion.

use std::borrow::Cow;

use bytes::Bytes;

use crate::error::{Result, SqlError};
use crate::sql::search::possible_names;
use crate::sql::{Tokens, lex, quote_literal, quote_name};
use crate::statement::{StatementCtx, ask_any, ask_on, describe_statement, statement_for};
use crate::value::{Container, record_fields, record_text};
use crate::wire::oid::{INT4, INT8, INTERVAL, NAME, NUMERIC, RECORD, TEXT, UNKNOWN, VARCHAR};
use crate::wire::{Arguments, Formats, Oid};

#[derive(Clone, Debug, PartialEq)]
pub struct Datum {
    pub kind: Oid,
    /// That of the query's column which the value came from, or -1.
    pub typmod: i32,
    pub text: Option<String>,
}

/// A row without a named type, such as a query's.
pub type Record = Vec<(String, Datum)>;

#[derive(Clone, Debug)]
pub enum VariableValue {
    Datum(Datum),
    Record(Record),
}

#[derive(Clone, Debug)]
pub struct DataType {
    pub oid: Oid,
    /// For a domain, its base type. A query reports its columns as base types.
    pub base: Oid,
    /// The type as SQL, if it has a modifier.
    pub modified: Option<String>,
}

/// The refusal of code that cannot be run exactly.
pub fn unsupported(what: impl std::fmt::Display) -> SqlError {
    SqlError::refusal(
        format!("cannot run this code across shards: {what}"),
        "Rewrite that part, or limit each of the code's tables to a key that is an argument, so that one shard can run it.",
    )
}

impl Datum {
    pub fn new(kind: Oid, text: impl ToString) -> Self {
        Self::of(kind, Some(text.to_string()))
    }

    pub fn of(kind: Oid, text: Option<String>) -> Self {
        Self { kind, typmod: -1, text }
    }

    pub fn null(kind: Oid) -> Self {
        Self::of(kind, None)
    }
}

impl VariableValue {
    /// A record becomes text, which can be read as a value of a composite type.
    pub fn into_datum(self) -> Datum {
        match self {
            Self::Datum(datum) => datum,
            Self::Record(fields) => {
                Datum::new(RECORD, record_text(fields.iter().map(|(_, each)| each.text.as_deref())))
            }
        }
    }
}

impl DataType {
    pub fn plain(oid: Oid) -> Self {
        Self { oid, base: oid, modified: None }
    }

    pub async fn with_modifier(ctx: &mut StatementCtx<'_>, oid: Oid, typmod: i32) -> Result<Self> {
        let name = if typmod == -1 { String::new() } else { quote_literal(&type_sql(ctx, oid)?) };
        let sql = format!("SELECT pg_catalog.format_type(CAST({name} AS pg_catalog.regtype), {typmod})");
        let modified = if typmod == -1 { None } else { Some(ask_catalog(ctx, &sql, &[]).await?) };
        Ok(Self { modified, ..Self::plain(oid) })
    }

    pub async fn named(ctx: &mut StatementCtx<'_>, sql: &str) -> Result<Self> {
        ctx.refresh().await?;
        if let Some(known) = ctx.shared.memos.get::<Self>(ctx.names, sql) {
            return Ok(Self::clone(&known));
        }
        let statement = statement_for(ctx, &format!("SELECT CAST(NULL AS {sql})"), &[]).await?;
        let description = describe_statement(ctx, &statement).await?;
        let (shard, name) = (ctx.txn.borrow_any_connection().await?, Arguments::text(&[sql]));
        let rows =
            ask_on(ctx, shard, "SELECT $1::pg_catalog.regtype::pg_catalog.oid", &[], &name, &Formats::Text).await?;
        let oid =
            rows.first().and_then(|row| row.text(0)?.parse().ok()).map(|oid| ctx.names.catalog.home_oid(shard, oid));
        let (oid, column) = (oid.zip(description.columns.iter().flatten().next()))
            .ok_or_else(|| unsupported(format!("it uses the type {sql}")))?;
        let modified = (column.typmod != -1 && oid == column.type_oid).then(|| sql.into());
        check_conversion(ctx, oid, oid)?;
        let kind = Self { oid, base: column.type_oid, modified };
        Ok(Self::clone(&ctx.shared.memos.keep(ctx.names, sql, kind, sql.len())))
    }
}

pub fn type_sql(ctx: &StatementCtx<'_>, oid: Oid) -> Result<String> {
    let found = ctx.names.catalog.type_of(oid).filter(|_| oid != RECORD);
    found
        .map(|found| found.name.clone())
        .ok_or_else(|| unsupported("it uses a value of an anonymous or temporary type"))
}

/// Values are read and converted on any shard, where the function of a cast or of a domain would see only its rows.
fn check_conversion(ctx: &StatementCtx<'_>, from: Oid, to: Oid) -> Result<()> {
    let catalog = &ctx.names.catalog;
    if catalog.impure_conversion().is_none() {
        return Ok(());
    }
    let [from, to] = [from, to].map(|oid| catalog.type_of(oid).map_or("text", |kind| kind.name.as_str()));
    let mut sql = format!("INSERT SELECT CAST(CAST(NULL AS {from}) AS {to})");
    let mut list = Vec::new();
    lex(to, &mut list);
    for name in possible_names(Tokens { text: to, list: &list }) {
        let columns = catalog.candidates(&name).flat_map(|table| &table.columns);
        sql.extend(columns.map(|column| format!(", CAST(NULL AS {})", column.sql_type)));
    }
    lex(&sql, &mut list);
    check_implicit_calls(ctx, Tokens { text: &sql, list: &list })
}

pub fn check_implicit_calls(ctx: &StatementCtx<'_>, tokens: Tokens) -> Result<()> {
    let catalog = &ctx.names.catalog;
    let calls = catalog.impure_conversion().map(|_| catalog.implicit_calls(tokens)).unwrap_or_default();
    calls.iter().find(|(_, name)| !catalog.effects_of_call(name).is_self_contained()).map_or(Ok(()), |(_, function)| {
        Err(unsupported(format!(
            "a cast or a domain calls {}, which uses tables or the session's state",
            function.name
        )))
    })
}

pub fn brings_collation(ctx: &StatementCtx<'_>, text: &str) -> bool {
    let mut list = Vec::new();
    lex(text, &mut list);
    (0..list.len()).any(|at| ctx.names.catalog.brings_collation(Tokens { text, list: &list }, at))
}

pub fn is_composite(ctx: &StatementCtx<'_>, oid: Oid) -> bool {
    oid != RECORD && matches!(ctx.names.catalog.container(oid), Some(Container::Record))
}

pub async fn fields_of(ctx: &mut StatementCtx<'_>, composite: Oid) -> Result<Vec<(String, DataType)>> {
    let sql = format!("SELECT (NULL::{}).*", type_sql(ctx, composite)?);
    let statement = statement_for(ctx, &sql, &[]).await?;
    let mut fields = Vec::new();
    for column in describe_statement(ctx, &statement).await?.columns.iter().flatten() {
        fields.push((column.name.clone(), DataType::with_modifier(ctx, column.type_oid, column.typmod).await?));
    }
    Ok(fields)
}

/// The fields of a record, or of a value of a composite type. Those of a NULL value are NULL.
pub async fn split(ctx: &mut StatementCtx<'_>, held: &VariableValue) -> Result<Record> {
    let datum = match held {
        VariableValue::Record(fields) => return Ok(fields.clone()),
        VariableValue::Datum(datum) => datum,
    };
    let fields = fields_of(ctx, datum.kind).await?;
    let mut texts = record_fields(datum.text.as_deref().unwrap_or_default());
    let field =
        |(name, kind): (String, DataType)| (name, Datum::of(kind.oid, texts.next().flatten().map(Cow::into_owned)));
    Ok(fields.into_iter().map(field).collect())
}

/// Converts a value as PL/pgSQL's assignment does.
pub async fn convert(ctx: &mut StatementCtx<'_>, mut datum: Datum, to: &DataType) -> Result<Datum> {
    // A modifier can change how a literal is read: in an `interval minute`, '5' is five minutes.
    let is_read_below = to.modified.is_some() && (datum.kind == UNKNOWN || datum.kind == TEXT && to.oid != INTERVAL);
    if datum.kind == RECORD || datum.kind == UNKNOWN {
        datum.kind = TEXT;
    }
    if is_widened(datum.kind, to.base) {
        datum.kind = to.base;
    } else if datum.kind != to.oid {
        check_conversion(ctx, datum.kind, to.oid)?;
    }
    if datum.kind != to.oid && datum.kind != to.base && datum.text.is_some() && !is_read_below {
        // A function in PL/pgSQL converts to a composite type only from another row.
        let sql = match (type_sql(ctx, to.base)?, datum.kind == TEXT && is_composite(ctx, to.base)) {
            (name, true) => format!("SELECT CAST($1 AS {name})"),
            (name, false) => format!("SELECT pgweave.assign($1, CAST(NULL AS {name}))"),
        };
        datum = Datum::of(to.base, ask_value(ctx, &sql, &[datum]).await?);
    }
    if datum.kind != to.oid && to.oid != to.base {
        // Reading a parameter of a domain applies the domain's modifier and its constraints.
        datum.text = ask_value(ctx, "SELECT $1", &[Datum { kind: to.oid, ..datum }]).await?;
    }
    if let Some(modified) = to.modified.as_ref().filter(|_| datum.text.is_some()) {
        // Unlike a cast, a type's input function rejects a string that is too long.
        let sql =
            format!("SELECT v FROM pg_catalog.json_to_record(pg_catalog.json_build_object('v', $1)) r (v {modified})");
        datum.text = ask_value(ctx, &sql, &[Datum { kind: TEXT, ..datum }]).await?;
    }
    Ok(Datum::of(to.oid, datum.text))
}

/// Whether every value of one built-in type has the same text as a value of the other.
fn is_widened(from: Oid, to: Oid) -> bool {
    matches!((from, to), (INT4, INT8 | NUMERIC | TEXT) | (INT8, NUMERIC | TEXT) | (VARCHAR | NAME, TEXT))
}

/// A value of a composite type from a row. Fields that the row lacks are NULL.
pub async fn compose(ctx: &mut StatementCtx<'_>, row: Record, composite: Oid) -> Result<Datum> {
    let (mut values, mut texts) = (row.into_iter().map(|(_, datum)| datum), Vec::new());
    for (_, kind) in fields_of(ctx, composite).await? {
        texts.push(convert(ctx, values.next().unwrap_or(Datum::null(kind.oid)), &kind).await?.text);
    }
    reread(ctx, Datum::new(composite, record_text(texts.iter().map(Option::as_deref)))).await
}

/// Has Postgres read and write a value. That checks the domains of its fields, and applies the current time zone.
pub async fn reread(ctx: &mut StatementCtx<'_>, datum: Datum) -> Result<Datum> {
    Ok(Datum::of(datum.kind, ask_value(ctx, "SELECT $1", &[datum]).await?))
}

/// An expression for a record whose fields keep their names.
pub fn record_sql<'a>(fields: impl Iterator<Item = (&'a str, String)>) -> String {
    let items = Vec::from_iter(fields.map(|(name, value)| format!("{value} AS {}", quote_name(name))));
    format!("(SELECT pgweave_row FROM (SELECT {}) pgweave_row)", items.join(", "))
}

/// The values of a statement's parameters, and their types.
#[derive(Clone, Default)]
pub struct Parameters {
    pub types: Vec<Oid>,
    pub arguments: Arguments,
}

impl Parameters {
    /// Returns the new parameter, as SQL.
    pub fn push(&mut self, datum: &Datum) -> Result<String> {
        if datum.kind == RECORD {
            return Err(unsupported("it passes on a row whose type is not known"));
        }
        let Arguments { formats, values } = &mut self.arguments;
        if *formats != Formats::Text {
            *formats = Formats::Each((0..values.len()).map(|at| formats.is_binary(at)).chain([false]).collect());
        }
        values.push(datum.text.clone().map(Bytes::from));
        self.types.push(datum.kind);
        Ok(format!("${}", self.types.len()))
    }
}

/// The one value of an internal query that uses no table.
pub async fn ask_value(ctx: &mut StatementCtx<'_>, sql: &str, values: &[Datum]) -> Result<Option<String>> {
    let mut parameters = Parameters::default();
    values.iter().try_for_each(|datum| parameters.push(datum).map(drop))?;
    let rows = ask_any(ctx, sql, &parameters.types, &parameters.arguments, &Formats::Text).await?;
    Ok(rows.first().and_then(|row| row.text(0)).map(String::from))
}

/// Like [`ask_value`], for a query whose answer lasts as long as the catalog. Its parameters are NULL.
pub async fn ask_catalog(ctx: &mut StatementCtx<'_>, sql: &str, types: &[Oid]) -> Result<String> {
    ctx.refresh().await?;
    let key = format!("{types:?} {sql}");
    if let Some(known) = ctx.shared.memos.get::<String>(ctx.names, &key) {
        return Ok(String::clone(&known));
    }
    let rows = ask_any(ctx, sql, types, &Arguments::default(), &Formats::Text).await?;
    let answer = rows.first().and_then(|row| row.text(0)).unwrap_or_default();
    Ok(String::clone(&ctx.shared.memos.keep(ctx.names, &key, answer.to_owned(), answer.len())))
}
