//! Finds the function or procedure that a call means, and matches the call's arguments with its parameters.

use std::sync::Arc;

use serde::Deserialize;

use super::definition::{Routine, RoutineParameter};
use super::value::{DataType, ask_catalog, type_sql, unsupported};
use crate::error::{Result, SqlError};
use crate::sql::plpgsql::{CallArgument, call_argument};
use crate::sql::tree::{Name, Span};
use crate::sql::{Tokens, quote_literal};
use crate::statement::StatementCtx;
use crate::wire::Oid;

/// The polymorphic types that stand for one type in a call: those of an element, and that of its array.
const FAMILIES: [(&[&str], &str); 2] = [
    (&["anyelement", "anynonarray", "anyenum"], "anyarray"),
    (&["anycompatible", "anycompatiblenonarray"], "anycompatiblearray"),
];
const UNRESOLVED: [&str; 6] =
    ["anyrange", "anymultirange", "anycompatiblerange", "anycompatiblemultirange", "\"any\"", "record[]"];

/// A routine, and what a call gives each of its parameters.
pub struct ResolvedCall {
    /// With the call's types in place of polymorphic ones.
    pub routine: Arc<Routine>,
    /// For each parameter, the call's arguments. A variadic parameter may have several.
    pub arguments: Vec<Vec<CallArgument>>,
}

/// How an argument suits a parameter, as `pgweave.read_fit` reports it.
#[derive(Deserialize)]
struct ArgumentFit {
    is_untyped: bool,
    is_exact: bool,
    coerces: bool,
    /// The parameter has the argument's base type, or the preferred type of the argument's category.
    is_base: bool,
    is_favoured: bool,
    /// Of the parameter's type.
    category: char,
    is_preferred: bool,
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
        let routines = Routine::all_named(ctx, name).await?;
        let mut candidates = Vec::from_iter(routines.iter().filter_map(|each| Self::matching(each, tokens, spans)));
        if candidates.len() > 1 {
            let mut fitted = Vec::new();
            for candidate in candidates {
                fitted.push((candidate.fits(ctx, tokens, types).await?, candidate));
            }
            candidates = best_overloads(fitted);
        }
        let Ok([mut call]) = <[_; 1]>::try_from(candidates) else {
            return Err(unsupported(format!("pgweave cannot tell which overload of {} is meant", name.name)));
        };
        let Routine { kind, language, .. } = &*call.routine;
        let is_known = ["sql", "plpgsql"].contains(&language.as_str()) || call.routine.takes_query(0);
        if *kind != if is_procedure { 'p' } else { 'f' } || !is_known {
            return Err(ctx.names.catalog.unreadable_error(name).unwrap_or_else(|| {
                unsupported(format!("{} is not a function or procedure in SQL or PL/pgSQL", name.name))
            }));
        }
        call.resolve_polymorphic(ctx, tokens, types).await.map(|()| call)
    }

    /// `None` if the call's number or names of arguments do not fit.
    fn matching(routine: &Arc<Routine>, tokens: Tokens, spans: &[Span]) -> Option<Self> {
        let parameters = &routine.parameters;
        let is_given = |each: &RoutineParameter| each.is_input() || routine.is_procedure();
        let inputs = Vec::from_iter((0..parameters.len()).filter(|&at| is_given(&parameters[at])));
        let variadic = inputs.last().copied().filter(|&last| parameters[last].is_variadic());
        let mut arguments = Vec::from_iter(parameters.iter().map(|_| Vec::new()));
        for (position, &span) in spans.iter().enumerate() {
            let argument = call_argument(tokens, span);
            let at = match &argument.name {
                Some(name) => {
                    inputs.iter().copied().find(|&at| parameters[at].name == *name && arguments[at].is_empty())
                }
                None => inputs.get(position).copied().or(variadic),
            };
            arguments[at?].push(argument);
        }
        let is_complete = inputs.iter().all(|&at| !arguments[at].is_empty() || parameters[at].default.is_some());
        is_complete.then(|| Self { routine: routine.clone(), arguments })
    }

    /// Each argument with its parameter, and whether it is one element of a variadic array.
    fn given(&self) -> impl Iterator<Item = (&RoutineParameter, &CallArgument, bool)> {
        self.routine.parameters.iter().zip(&self.arguments).flat_map(|(parameter, arguments)| {
            arguments.iter().map(move |each| (parameter, each, parameter.is_variadic() && !each.is_variadic))
        })
    }

    /// In the order of the call.
    async fn fits(&self, ctx: &mut StatementCtx<'_>, tokens: Tokens<'_>, types: &[Oid]) -> Result<Vec<ArgumentFit>> {
        let (mut given, mut fits) = (Vec::from_iter(self.given()), Vec::new());
        given.sort_by_key(|(_, argument, _)| argument.value);
        for (parameter, argument, is_element) in given {
            let kind = match argument.is_untyped {
                true => "unknown".into(),
                false => type_of(ctx, tokens.source(argument.value), types).await?,
            };
            let [kind, wanted] = [&kind, &parameter.kind].map(|name| quote_literal(name));
            let fit =
                ask_catalog(ctx, &format!("SELECT pgweave.read_fit({kind}, {wanted}, {is_element})"), &[]).await?;
            fits.push(serde_json::from_str(&fit).map_err(SqlError::internal)?);
        }
        Ok(fits)
    }

    async fn resolve_polymorphic(
        &mut self,
        ctx: &mut StatementCtx<'_>,
        tokens: Tokens<'_>,
        types: &[Oid],
    ) -> Result<()> {
        let kinds = |routine: &Routine| {
            Vec::from_iter(routine.parameters.iter().map(|each| each.kind.clone()).chain([routine.returns.clone()]))
        };
        for (elements, array) in FAMILIES {
            let is_member = |kind: &str| kind == array || elements.contains(&kind);
            if !kinds(&self.routine).iter().any(|kind| is_member(kind)) {
                continue;
            }
            let typed = self.given().filter(|(parameter, each, _)| is_member(&parameter.kind) && !each.is_untyped);
            let values = typed.map(|(parameter, argument, is_element)| {
                let subscript = if parameter.kind == array && !is_element { "[1]" } else { "" };
                format!("({}){subscript}", tokens.source(argument.value))
            });
            let values = Vec::from_iter(values.chain(["NULL".into()]));
            if values.len() == 1 && array == "anyarray" {
                return Err(unsupported(format!("a default gives {} its polymorphic type", self.routine.name)));
            }
            // The trailing NULL would turn a domain into its base type.
            let common = format!("COALESCE({})", values[..(values.len() - 1).max(1)].join(", "));
            let element = type_of(ctx, &common, types).await?;
            let routine = Arc::make_mut(&mut self.routine);
            for kind in routine.parameters.iter_mut().map(|each| &mut each.kind).chain([&mut routine.returns]) {
                if is_member(kind) {
                    *kind = if kind == array { format!("{element}[]") } else { element.clone() };
                }
            }
        }
        // A `record` parameter takes the type of its argument.
        for at in 0..self.arguments.len() {
            if let ("record", [argument]) = (self.routine.parameters[at].kind.as_str(), &self.arguments[at][..]) {
                let kind = type_of(ctx, tokens.source(argument.value), types).await?;
                let kind = DataType::named(ctx, &kind).await?;
                Arc::make_mut(&mut self.routine).parameters[at].kind = type_sql(ctx, kind.oid)?;
            }
        }
        let has_record = self.routine.parameters.iter().any(|each| each.kind == "record");
        match has_record || kinds(&self.routine).iter().any(|kind| UNRESOLVED.contains(&kind.as_str())) {
            true => Err(unsupported(format!("{} has a polymorphic range or an untyped row", self.routine.name))),
            false => Ok(()),
        }
    }

    /// A query with a column for each input parameter. `None` if there is none.
    pub fn inputs_sql(&self, tokens: Tokens) -> Option<String> {
        let input = |(parameter, arguments): (&RoutineParameter, &Vec<CallArgument>)| {
            let values = Vec::from_iter(arguments.iter().map(|argument| tokens.source(argument.value))).join(", ");
            let value = match arguments.first() {
                None => parameter.default.clone().unwrap_or_default(),
                Some(first) if parameter.is_variadic() && !first.is_variadic => format!("ARRAY[{values}]"),
                Some(_) => values,
            };
            format!("CAST({value} AS {})", parameter.kind)
        };
        let inputs = self.routine.parameters.iter().zip(&self.arguments).filter(|(parameter, _)| parameter.is_input());
        let items = Vec::from_iter(inputs.map(input));
        (!items.is_empty()).then(|| format!("SELECT {}", items.join(", ")))
    }
}

/// The type of an expression, which is not evaluated. Unlike a description, this tells a domain from its base type.
async fn type_of(ctx: &mut StatementCtx<'_>, expression: &str, types: &[Oid]) -> Result<String> {
    let sql = format!(
        "SELECT pg_catalog.format_type(pg_catalog.pg_typeof(value), -1) \
         FROM (SELECT) one LEFT JOIN (SELECT {expression} LIMIT 0) given (value) ON true"
    );
    ask_catalog(ctx, &sql, types).await
}

/// The steps of "Function Type Resolution" in Postgres's manual, apart from the last.
fn best_overloads(mut all: Vec<(Vec<ArgumentFit>, ResolvedCall)>) -> Vec<ResolvedCall> {
    type Fitted = (Vec<ArgumentFit>, ResolvedCall);
    fn keep_most(all: &mut Vec<Fitted>, score: impl Fn(&Fitted) -> usize) {
        let best = all.iter().map(&score).max();
        all.retain(|each| Some(score(each)) == best);
    }
    let count =
        |holds: fn(&ArgumentFit) -> bool| move |(fits, _): &Fitted| fits.iter().filter(|fit| holds(fit)).count();
    all.retain(|(fits, _)| fits.iter().all(|fit| fit.coerces));
    keep_most(&mut all, |(fits, _)| fits.iter().all(|fit| fit.is_exact).into());
    keep_most(&mut all, count(|fit| fit.is_base));
    keep_most(&mut all, count(|fit| fit.is_favoured));
    // An untyped argument prefers a string, and then the preferred type of its category.
    let width = all.first().map_or(0, |(fits, _)| fits.len());
    let wish = |at: usize| {
        let fits = || all.iter().map(|(fits, _)| &fits[at]).filter(|fit| fit.is_untyped);
        let category = fits().find(|fit| fit.category == 'S').or(fits().next())?.category;
        let is_clear = category == 'S' || fits().all(|fit| fit.category == category);
        Some((at, category, fits().any(|fit| fit.category == category && fit.is_preferred), is_clear))
    };
    let wishes = Vec::from_iter((0..width).filter_map(wish));
    if wishes.iter().all(|&(.., is_clear)| is_clear) {
        keep_most(&mut all, |(fits, _)| {
            let suits = |&(at, category, prefers, _): &(usize, char, bool, bool)| {
                fits[at].category == category && fits[at].is_preferred == prefers
            };
            wishes.iter().all(suits).into()
        });
    }
    // Of two with the same types, one that is not variadic hides the other.
    if all.iter().all(|(fits, _)| fits.iter().all(|fit| fit.is_exact)) {
        keep_most(&mut all, |(_, call)| call.given().all(|(.., is_element)| !is_element).into());
    }
    all.into_iter().map(|(_, call)| call).collect()
}
