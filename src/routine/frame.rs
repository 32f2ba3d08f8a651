//! The variables of one running function, by block.

use std::collections::HashMap;
use std::ops::Range;

use super::value::{
    DataType, Datum, Record, VariableValue, compose, convert, fields_of, is_composite, reread, split, unsupported,
};
use crate::error::{Result, SqlError, SqlState};
use crate::sql::plpgsql::{NameConflict, VariablePath};
use crate::statement::StatementCtx;
use crate::wire::oid::{BOOL, RECORD, TEXT};

pub struct Variable {
    /// `None` for a `record`, which takes the type of each row that it is given.
    pub kind: Option<DataType>,
    pub is_not_null: bool,
    /// `None` for a record that has no row yet.
    pub value: Option<VariableValue>,
}

pub type VariableId = usize;

#[derive(Default)]
struct BlockNames {
    label: Option<String>,
    names: HashMap<String, VariableId>,
    /// How many variables the enclosing blocks have.
    outer_variables: usize,
}

pub struct CallFrame {
    pub conflict: NameConflict,
    /// A variable may have a collation, which its parameter would lack.
    pub may_collate: bool,
    /// The variables that names do not find for now.
    pub hidden: Range<VariableId>,
    /// A trigger's transition tables. Each is the name of a relation, and of a variable that has its rows as an array.
    pub transition_tables: Vec<(String, String)>,
    variables: Vec<Variable>,
    blocks: Vec<BlockNames>,
}

impl Variable {
    pub fn holding(datum: Datum) -> Self {
        Self { kind: Some(DataType::plain(datum.kind)), is_not_null: false, value: Some(VariableValue::Datum(datum)) }
    }

    pub fn declared(kind: Option<DataType>) -> Self {
        Self { value: kind.as_ref().map(|kind| VariableValue::Datum(Datum::null(kind.oid))), kind, is_not_null: false }
    }
}

impl CallFrame {
    /// The outermost block has the function's parameters, and its name as the label.
    pub fn new(label: Option<String>, conflict: NameConflict) -> Self {
        Self {
            conflict,
            may_collate: false,
            hidden: 0..0,
            transition_tables: Vec::new(),
            variables: Vec::new(),
            blocks: vec![BlockNames { label, ..BlockNames::default() }],
        }
    }

    pub fn enter(&mut self, label: Option<&String>) {
        self.blocks.push(BlockNames {
            label: label.cloned(),
            names: HashMap::new(),
            outer_variables: self.variables.len(),
        });
    }

    pub fn depth(&self) -> usize {
        self.blocks.len()
    }

    /// Leaves the blocks that were entered after [`Self::depth`] returned `depth`.
    pub fn leave_to(&mut self, depth: usize) {
        if let Some(outermost) = self.blocks.drain(depth..).next() {
            self.variables.truncate(outermost.outer_variables);
        }
    }

    pub fn declare(&mut self, name: &str, variable: Variable) -> VariableId {
        self.variables.push(variable);
        self.alias(name, self.variables.len() - 1);
        self.variables.len() - 1
    }

    pub fn alias(&mut self, name: &str, id: VariableId) {
        self.blocks.last_mut().into_iter().for_each(|block| _ = block.names.insert(name.into(), id));
    }

    pub fn declared_after(&self, id: VariableId) -> Range<VariableId> {
        id + 1..self.variables.len()
    }

    pub fn variable(&mut self, id: VariableId) -> &mut Variable {
        &mut self.variables[id]
    }

    pub fn set_bool(&mut self, id: VariableId, value: bool) {
        self.variables[id].value = Some(VariableValue::Datum(Datum::new(BOOL, if value { "t" } else { "f" })));
    }

    /// The variable that a dotted name starts with, and the field that follows it, if any.
    pub fn find<'p>(&self, ctx: &StatementCtx<'_>, path: &'p [String]) -> Option<(VariableId, Option<&'p String>)> {
        let has_fields =
            |id: VariableId| self.variables[id].kind.as_ref().is_none_or(|kind| is_composite(ctx, kind.oid));
        let within = |block: &BlockNames, path: &'p [String]| match path {
            [name] => Some((*block.names.get(name)?, None)),
            [name, field] => block.names.get(name).filter(|&&id| has_fields(id)).map(|&id| (id, Some(field))),
            _ => None,
        };
        self.blocks.iter().rev().find_map(|block| {
            let is_labelled = path.len() > 1 && block.label.as_ref() == path.first();
            let found = within(block, path).or_else(|| is_labelled.then(|| within(block, &path[1..]))?);
            found.filter(|(id, _)| !self.hidden.contains(id))
        })
    }

    pub fn require<'p>(&self, ctx: &StatementCtx<'_>, path: &'p [String]) -> Result<(VariableId, Option<&'p String>)> {
        self.find(ctx, path).ok_or_else(|| unsupported(format!("\"{}\" is not a variable", path.join("."))))
    }

    pub async fn read(&self, ctx: &mut StatementCtx<'_>, path: &[String]) -> Result<VariableValue> {
        let (id, field) = self.require(ctx, path)?;
        let Some(field) = field else {
            return Ok(self.variables[id].value.clone().unwrap_or(VariableValue::Datum(Datum::null(TEXT))));
        };
        let mut fields = self.fields(ctx, id, path).await?;
        Ok(VariableValue::Datum(fields.swap_remove(position_of(&fields, field, path)?).1))
    }

    pub async fn fields(&self, ctx: &mut StatementCtx<'_>, id: VariableId, path: &[String]) -> Result<Record> {
        let Some(held) = &self.variables[id].value else {
            let message = format!("record \"{}\" is not assigned yet", record_name(path));
            return Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .detail("The tuple structure of a not-yet-assigned record is indeterminate."));
        };
        split(ctx, held).await
    }

    pub async fn assign(&mut self, ctx: &mut StatementCtx<'_>, path: &[String], value: VariableValue) -> Result<()> {
        let (id, field) = self.require(ctx, path)?;
        let value = match (field, self.variables[id].kind.clone(), value) {
            (Some(field), _, value) => Some(self.with_field(ctx, id, field, path, value.into_datum()).await?),
            (None, Some(kind), VariableValue::Record(row)) if is_composite(ctx, kind.oid) => {
                Some(VariableValue::Datum(compose(ctx, row, kind.oid).await?))
            }
            (None, Some(kind), VariableValue::Datum(row))
                if row.kind != kind.oid
                    && row.text.is_some()
                    && [row.kind, kind.oid].iter().all(|&oid| is_composite(ctx, oid)) =>
            {
                let fields = split(ctx, &VariableValue::Datum(row)).await?;
                Some(VariableValue::Datum(compose(ctx, fields, kind.oid).await?))
            }
            (None, Some(kind), value) => Some(VariableValue::Datum(convert(ctx, value.into_datum(), &kind).await?)),
            (None, None, VariableValue::Datum(datum)) if !is_composite(ctx, datum.kind) => match datum.text {
                None => None,
                Some(_) if datum.kind == RECORD => return Err(unsupported("it keeps a row whose type is not known")),
                Some(_) => {
                    let message = "cannot assign non-composite value to a record variable";
                    return Err(SqlError::new(SqlState::DATATYPE_MISMATCH, message));
                }
            },
            (None, None, row) => Some(row),
        };
        if self.variables[id].is_not_null
            && matches!(value, None | Some(VariableValue::Datum(Datum { text: None, .. })))
        {
            let message = format!("null value cannot be assigned to variable \"{}\" declared NOT NULL", path.join("."));
            return Err(SqlError::new(SqlState::NULL_VALUE_NOT_ALLOWED, message));
        }
        self.variables[id].value = value;
        Ok(())
    }

    async fn with_field(
        &self,
        ctx: &mut StatementCtx<'_>,
        id: VariableId,
        field: &str,
        path: &[String],
        value: Datum,
    ) -> Result<VariableValue> {
        let mut fields = self.fields(ctx, id, path).await?;
        let at = position_of(&fields, field, path)?;
        let Some(VariableValue::Datum(Datum { kind: composite, .. })) = self.variables[id].value else {
            let kind = DataType::with_modifier(ctx, fields[at].1.kind, fields[at].1.typmod).await?;
            fields[at].1.text = convert(ctx, value, &kind).await?.text;
            return Ok(VariableValue::Record(fields));
        };
        let (_, kind) = fields_of(ctx, composite).await?.swap_remove(at);
        fields[at].1 = convert(ctx, value, &kind).await?;
        reread(ctx, Datum { kind: composite, ..VariableValue::Record(fields).into_datum() })
            .await
            .map(VariableValue::Datum)
    }

    /// Gives a row to one record or composite variable, or else a field to each target.
    pub async fn assign_row(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        targets: &[VariablePath],
        row: Record,
    ) -> Result<()> {
        if let [only] = targets
            && let (id, None) = self.require(ctx, only)?
            && self.variables[id].kind.as_ref().is_none_or(|kind| is_composite(ctx, kind.oid))
        {
            return self.assign(ctx, only, VariableValue::Record(row)).await;
        }
        let mut values = row.into_iter().map(|(_, datum)| datum);
        for target in targets {
            self.assign(ctx, target, VariableValue::Datum(values.next().unwrap_or(Datum::null(TEXT)))).await?;
        }
        Ok(())
    }
}

fn record_name(path: &[String]) -> &str {
    &path[path.len().saturating_sub(2)]
}

fn position_of(fields: &Record, field: &str, path: &[String]) -> Result<usize> {
    fields.iter().position(|(name, _)| name == field).ok_or_else(|| {
        SqlError::new(SqlState::UNDEFINED_COLUMN, format!("record \"{}\" has no field \"{field}\"", record_name(path)))
    })
}
