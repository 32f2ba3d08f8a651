//! The rows that a function returns.

use super::definition::Routine;
use super::frame::{CallFrame, VariableId};
use super::nested::ResultSet;
use super::value::{
    DataType, Datum, Record, VariableValue, compose, convert, fields_of, is_composite, split, unsupported,
};
use crate::error::{Result, SqlError, SqlState};
use crate::statement::StatementCtx;
use crate::wire::oid::{RECORD, VOID};

#[derive(Default)]
pub struct Returned {
    /// The output parameters, or else one unnamed column of the return type. A procedure may have none.
    pub columns: Vec<(String, DataType)>,
    pub rows: Vec<Vec<Option<String>>>,
    /// The variables of the output parameters.
    pub outputs: Vec<VariableId>,
    /// The function returns `record`. Its columns are those of the call or, if that has none, of its first row.
    pub is_record: bool,
    bytes: usize,
}

impl Returned {
    pub async fn of(ctx: &mut StatementCtx<'_>, routine: &Routine) -> Result<Self> {
        let mut columns = Vec::new();
        for parameter in routine.parameters.iter().filter(|parameter| parameter.is_output()) {
            columns.push((parameter.name.clone(), DataType::named(ctx, &parameter.kind).await?));
        }
        let is_record = columns.is_empty() && routine.returns == "record";
        if columns.is_empty() && !routine.is_procedure() && !is_record {
            columns.push((String::new(), DataType::named(ctx, &routine.returns).await?));
        }
        Ok(Self { columns, is_record, ..Self::default() })
    }

    pub fn of_type(kind: DataType) -> Self {
        Self { columns: vec![(String::new(), kind)], ..Self::default() }
    }

    pub fn without_rows(&self) -> Self {
        Self { columns: self.columns.clone(), is_record: self.is_record, ..Self::default() }
    }

    pub fn is_void(&self) -> bool {
        !self.is_record && self.columns.iter().all(|(_, kind)| kind.oid == VOID)
    }

    pub fn push(&mut self, ctx: &StatementCtx<'_>, row: Vec<Option<String>>) -> Result<()> {
        self.bytes += row.iter().map(|text| size_of_val(text) + text.as_ref().map_or(0, String::len)).sum::<usize>();
        if self.bytes > ctx.txn.cluster.config().limits.gather_size {
            let message = "the function returns more rows than limits.gather_size allows";
            return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Return fewer rows."));
        }
        self.rows.push(row);
        Ok(())
    }

    /// For `RETURN` and `RETURN NEXT` with an expression.
    pub async fn push_value(&mut self, ctx: &mut StatementCtx<'_>, value: VariableValue) -> Result<()> {
        if self.is_record {
            return self.push_record(ctx, value).await;
        }
        let [(_, kind)] = &self.columns[..] else {
            return Err(unsupported("it returns a value beside output parameters"));
        };
        let datum = match value {
            VariableValue::Datum(datum)
                if datum.kind == kind.oid || datum.text.is_none() || !is_composite(ctx, kind.oid) =>
            {
                convert(ctx, datum, kind).await?
            }
            VariableValue::Datum(Datum { kind: RECORD, .. }) => {
                return Err(unsupported("it returns a row without a cast to its type"));
            }
            VariableValue::Datum(datum) if !is_composite(ctx, datum.kind) => {
                let message = "cannot return non-composite value from function returning composite type";
                return Err(SqlError::new(SqlState::DATATYPE_MISMATCH, message));
            }
            row if is_composite(ctx, kind.oid) => {
                let row = split(ctx, &row).await?;
                check_types(
                    &row,
                    &fields_of(ctx, kind.oid).await?,
                    "returned record type does not match expected record type",
                )?;
                compose(ctx, row, kind.oid).await?
            }
            record => convert(ctx, record.into_datum(), kind).await?,
        };
        self.push(ctx, vec![datum.text])
    }

    async fn push_record(&mut self, ctx: &mut StatementCtx<'_>, value: VariableValue) -> Result<()> {
        let row = match value {
            VariableValue::Datum(Datum { text: None, .. }) if self.columns.is_empty() => return Ok(()),
            VariableValue::Datum(Datum { text: None, .. }) => return self.push(ctx, vec![None; self.columns.len()]),
            VariableValue::Datum(datum) if !is_composite(ctx, datum.kind) => {
                return Err(unsupported("it returns a row whose type is not known"));
            }
            row => split(ctx, &row).await?,
        };
        self.adopt_columns(&row);
        check_types(&row, &self.columns, "returned record type does not match expected record type")?;
        self.push(ctx, row.into_iter().map(|(_, datum)| datum.text).collect())
    }

    fn adopt_columns(&mut self, row: &Record) {
        if self.is_record && self.columns.is_empty() {
            self.columns.extend(row.iter().map(|(name, datum)| (name.clone(), DataType::plain(datum.kind))));
        }
    }

    /// Whether `RETURN` takes a row constructor field by field.
    pub fn takes_row(&self, ctx: &StatementCtx<'_>) -> bool {
        self.is_record || self.composite(ctx).is_some()
    }

    pub fn push_outputs(&mut self, ctx: &StatementCtx<'_>, frame: &mut CallFrame) -> Result<()> {
        let text = |&id: &VariableId| frame.variable(id).value.clone().and_then(|value| value.into_datum().text);
        self.push(ctx, self.outputs.iter().map(text).collect())
    }

    /// For `RETURN QUERY`, whose columns must have exactly the right types.
    pub async fn push_query(&mut self, ctx: &mut StatementCtx<'_>, result: &ResultSet) -> Result<()> {
        let composite = self.composite(ctx);
        let expected = match composite {
            Some(composite) => fields_of(ctx, composite).await?,
            None => self.columns.clone(),
        };
        check_types(&result.record(None), &expected, "structure of query does not match function result type")?;
        for row in &result.rows {
            let row = result.record(Some(row));
            let texts = match composite {
                Some(_) => vec![VariableValue::Record(row).into_datum().text],
                None => row.into_iter().map(|(_, datum)| datum.text).collect(),
            };
            self.push(ctx, texts)?;
        }
        Ok(())
    }

    /// For a row of a SQL function's last statement, whose columns are converted.
    pub async fn push_converted(&mut self, ctx: &mut StatementCtx<'_>, row: Record) -> Result<()> {
        self.adopt_columns(&row);
        let mut texts = Vec::new();
        match (self.composite(ctx), &row[..]) {
            (Some(composite), [(_, only)]) if only.kind == composite || only.kind == RECORD => {
                texts.push(convert(ctx, only.clone(), &DataType::plain(composite)).await?.text);
            }
            (Some(composite), _) => texts.push(compose(ctx, row, composite).await?.text),
            (None, _) if row.len() != self.columns.len() => {
                return Err(unsupported("it returns its outputs as one row"));
            }
            (None, _) => {
                for ((_, datum), (_, kind)) in row.into_iter().zip(&self.columns) {
                    texts.push(convert(ctx, datum, kind).await?.text);
                }
            }
        }
        self.push(ctx, texts)
    }

    /// The return type, if it is composite.
    pub fn composite(&self, ctx: &StatementCtx<'_>) -> Option<crate::wire::Oid> {
        let [(_, only)] = &self.columns[..] else { return None };
        (!self.is_record && is_composite(ctx, only.oid)).then_some(only.oid)
    }
}

fn check_types(row: &Record, expected: &[(String, DataType)], message: &str) -> Result<()> {
    match row.iter().map(|(_, datum)| datum.kind).eq(expected.iter().map(|(_, kind)| kind.base)) {
        true => Ok(()),
        false => Err(SqlError::new(SqlState::DATATYPE_MISMATCH, message)),
    }
}
