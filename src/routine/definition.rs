//! Finds the function or procedure that a call means, and matches the call's arguments with its parameters.

use serde::Deserialize;

use super::value::{DataType, unsupported};
use crate::error::{Result, SqlError};
use crate::sql::Tokens;
use crate::sql::plpgsql::{CallArgument, call_argument};
use crate::sql::tree::{Name, Span};
use crate::statement::{StatementCtx, ask_any, describe_statement, statement_for};
use crate::wire::{Arguments, Formats, Oid};

/// A row of `pg_proc`, as `pgweave.read_routines` reports it. Types are SQL.
#[derive(Deserialize)]
pub struct Routine {
    pub name: String,
    pub signature: String,
    /// `pg_proc.prokind`.
    kind: char,
    pub language: String,
    pub source: String,
    /// Each `SET` clause, as `name=value`.
    pub settings: Vec<String>,
    pub is_volatile: bool,
    pub is_strict: bool,
    pub may_execute: bool,
    /// The owner, under `SECURITY DEFINER`.
    pub definer: Option<String>,
    /// The client could `SET ROLE` to the owner.
    pub may_become_definer: bool,
    pub returns_set: bool,
    pub returns: String,
    pub parameters: Vec<RoutineParameter>,
}

#[derive(Deserialize)]
pub struct RoutineParameter {
    pub name: String,
    /// As in `pg_proc.proargmodes`.
    mode: char,
    pub kind: String,
    default: Option<String>,
}

/// A routine, and what a call gives each of its parameters.
pub struct ResolvedCall {
    pub routine: Routine,
    /// For each parameter, the call's arguments. A variadic parameter may have several.
    pub arguments: Vec<Vec<CallArgument>>,
}

impl Routine {
    pub fn is_procedure(&self) -> bool {
        self.kind == 'p'
    }

    /// `None` if the call's number or names of arguments do not fit.
    fn match_arguments(&self, tokens: Tokens, spans: &[Span]) -> Option<Vec<Vec<CallArgument>>> {
        let is_given = |each: &RoutineParameter| each.is_input() || self.is_procedure();
        let inputs = Vec::from_iter((0..self.parameters.len()).filter(|&at| is_given(&self.parameters[at])));
        let variadic = inputs.last().copied().filter(|&last| self.parameters[last].mode == 'v');
        let mut matched = Vec::from_iter(self.parameters.iter().map(|_| Vec::new()));
        for (position, &span) in spans.iter().enumerate() {
            let argument = call_argument(tokens, span);
            let at = match &argument.name {
                Some(name) => {
                    inputs.iter().copied().find(|&at| self.parameters[at].name == *name && matched[at].is_empty())
                }
                None => inputs.get(position).copied().or(variadic),
            };
            matched[at?].push(argument);
        }
        inputs.iter().all(|&at| !matched[at].is_empty() || self.parameters[at].default.is_some()).then_some(matched)
    }
}

impl RoutineParameter {
    pub fn is_input(&self) -> bool {
        matches!(self.mode, 'i' | 'b' | 'v')
    }

    pub fn is_output(&self) -> bool {
        matches!(self.mode, 'o' | 'b' | 't')
    }
}

impl ResolvedCall {
    /// Postgres must have accepted the call. `types` are those of the parameters in `tokens`.
    pub async fn find(
        ctx: &mut StatementCtx<'_>,
        tokens: Tokens<'_>,
        types: &[Oid],
        (name, spans): (&Name, &[Span]),
        is_procedure: bool,
    ) -> Result<Self> {
        let given = Arguments::text(&[&name.name, name.schema.as_deref().unwrap_or_default()]);
        let mut candidates = Vec::new();
        for row in ask_any(ctx, "SELECT pgweave.read_routines($1, $2)", &[], &given, &Formats::Text).await? {
            let routine: Routine =
                serde_json::from_slice(row.value(0).unwrap_or_default()).map_err(SqlError::internal)?;
            candidates.extend(routine.match_arguments(tokens, spans).map(|arguments| Self { routine, arguments }));
        }
        if candidates.len() > 1 {
            let mut exact = Vec::new();
            for candidate in candidates {
                if candidate.has_exact_types(ctx, tokens, types).await? {
                    exact.push(candidate);
                }
            }
            candidates = exact;
        }
        let Ok([call]) = <[_; 1]>::try_from(candidates) else {
            return Err(unsupported(format!(
                "{} is overloaded, and the arguments do not have the exact types of one",
                name.name
            )));
        };
        let Routine { kind, language, parameters, returns, .. } = &call.routine;
        let is_polymorphic =
            |kind: &String| kind.starts_with("any") || ["record", "\"any\"", "refcursor"].contains(&kind.as_str());
        if *kind != if is_procedure { 'p' } else { 'f' } || !["sql", "plpgsql"].contains(&language.as_str()) {
            return Err(unsupported(format!("{} is not a function or procedure in SQL or PL/pgSQL", name.name)));
        }
        let has_outputs = parameters.iter().any(RoutineParameter::is_output);
        if parameters.iter().map(|each| &each.kind).chain((!has_outputs).then_some(returns)).any(is_polymorphic) {
            return Err(unsupported(format!(
                "{} takes or returns a polymorphic type, a record or a cursor",
                name.name
            )));
        }
        Ok(call)
    }

    /// Postgres prefers the overload with the most exact matches, so one that has only those is the one that it picks.
    async fn has_exact_types(&self, ctx: &mut StatementCtx<'_>, tokens: Tokens<'_>, types: &[Oid]) -> Result<bool> {
        for (parameter, arguments) in self.routine.parameters.iter().zip(&self.arguments) {
            for argument in arguments.iter().filter(|argument| !argument.is_untyped) {
                if parameter.mode == 'v' || parameter.kind.starts_with("any") {
                    return Err(unsupported(format!(
                        "{} is overloaded, and variadic or polymorphic",
                        self.routine.name
                    )));
                }
                let statement = statement_for(ctx, &format!("SELECT {}", tokens.source(argument.value)), types).await?;
                let description = describe_statement(ctx, &statement).await?;
                let found = description.columns.iter().flatten().next().map(|column| column.type_oid);
                if found != Some(DataType::named(ctx, &parameter.kind).await?.base) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// A query with a column for each input parameter. `None` if there is none.
    pub fn inputs_sql(&self, tokens: Tokens) -> Option<String> {
        let input = |(parameter, arguments): (&RoutineParameter, &Vec<CallArgument>)| {
            let values = Vec::from_iter(arguments.iter().map(|argument| tokens.source(argument.value))).join(", ");
            let value = match arguments.first() {
                None => parameter.default.clone().unwrap_or_default(),
                Some(first) if parameter.mode == 'v' && !first.is_variadic => format!("ARRAY[{values}]"),
                Some(_) => values,
            };
            format!("CAST({value} AS {})", parameter.kind)
        };
        let inputs = self.routine.parameters.iter().zip(&self.arguments).filter(|(parameter, _)| parameter.is_input());
        let items = Vec::from_iter(inputs.map(input));
        (!items.is_empty()).then(|| format!("SELECT {}", items.join(", ")))
    }
}
