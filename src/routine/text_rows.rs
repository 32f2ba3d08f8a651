//! Rows that the proxy holds as text, and SQL that gives them back to Postgres.

use super::nested::ResultSet;
use super::value::{DataType, Datum, Parameters, type_sql};
use crate::error::{Result, SqlError, SqlState};
use crate::sql::{nullable_array_text, quote_name};
use crate::statement::StatementCtx;
use crate::wire::oid::TEXT_ARRAY;
use crate::wire::{Column, Row};

pub type TextRow = Vec<Option<String>>;

#[derive(Default)]
pub struct TextRows {
    pub columns: Vec<Column>,
    pub rows: Vec<TextRow>,
    bytes: usize,
}

pub fn texts_of(row: &Row) -> TextRow {
    row.values().map(|value| value.map(|bytes| String::from_utf8_lossy(bytes).into_owned())).collect()
}

impl TextRows {
    pub fn new(columns: Vec<Column>) -> Self {
        Self { columns, ..Self::default() }
    }

    pub fn of(result: &ResultSet) -> Self {
        Self {
            rows: result.rows.iter().map(texts_of).collect(),
            ..Self::new(result.columns.clone().unwrap_or_default())
        }
    }

    pub fn push(&mut self, ctx: &StatementCtx<'_>, row: TextRow) -> Result<()> {
        self.bytes += row.iter().map(|text| size_of_val(text) + text.as_ref().map_or(0, String::len)).sum::<usize>();
        if self.bytes > ctx.txn.cluster.config().limits.gather_size {
            let message = "the calls return more rows than limits.gather_size allows";
            return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Return fewer rows."));
        }
        self.rows.push(row);
        Ok(())
    }

    /// An item of `FROM` that gives the rows in order, and an expression for each of its columns.
    pub async fn source_sql(
        &self,
        ctx: &mut StatementCtx<'_>,
        parameters: &mut Parameters,
    ) -> Result<(String, Vec<String>)> {
        let (mut arrays, mut names, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for (at, column) in self.columns.iter().enumerate() {
            let texts = Datum::new(TEXT_ARRAY, nullable_array_text(self.rows.iter().map(|row| row[at].as_deref())));
            arrays.push(format!("pg_catalog.unnest({})", parameters.push(&texts)?));
            names.push(format!("pgweave_{at}"));
            values.push(format!("CAST(pgweave_rows.pgweave_{at} AS {})", column_type_sql(ctx, column).await?));
        }
        let source = match arrays.is_empty() {
            true => format!("pg_catalog.generate_series(1, {}) pgweave_rows", self.rows.len()),
            false => format!("ROWS FROM ({}) pgweave_rows ({})", arrays.join(", "), names.join(", ")),
        };
        Ok((source, values))
    }

    pub async fn select_sql(&self, ctx: &mut StatementCtx<'_>, parameters: &mut Parameters) -> Result<String> {
        let (source, values) = self.source_sql(ctx, parameters).await?;
        let item = |(value, column): (&String, &Column)| format!("{value} AS {}", quote_name(&column.name));
        Ok(format!("SELECT {} FROM {source}", Vec::from_iter(values.iter().zip(&self.columns).map(item)).join(", ")))
    }
}

pub async fn column_type_sql(ctx: &mut StatementCtx<'_>, column: &Column) -> Result<String> {
    let kind = DataType::with_modifier(ctx, column.type_oid, column.typmod).await?;
    kind.modified.map_or_else(|| type_sql(ctx, column.type_oid), Ok)
}
