//! Decides which policies, checks and defaults are lifted, and writes the stubs that stand for them on the shards.
//!
//! Invariant: only `AND` and `OR` lie above a stub with operands. So while its answer is missing, and it gives NULL, a
//! policy shows no row that it would hide.

use std::sync::Arc;

use super::locality::expression_stays_on_shard;
use super::names::Names;
use super::statement::bind;
use crate::catalog::{AnswerShape, Catalog, CodeEffects, ExpressionSite, Placement, Question, StoredExpression, Table};
use crate::error::{Result, SqlError};
use crate::sql::calls::{is_quantified, is_row_value};
use crate::sql::search::highest_parameter;
use crate::sql::tree::{Body, Distinct, Expr, ExprKind, Item, Name, Query, Span};
use crate::sql::{Tokens, lex, scan};

/// One way to lift an expression.
pub struct LiftedForm {
    pub stub: String,
    pub questions: Vec<Question>,
}

pub fn needs_lifting(catalog: &Catalog, expression: &StoredExpression) -> bool {
    let table = catalog.table(expression.relation);
    if !catalog.has_placed_tables() || expression.is_policy() && table.is_none_or(|table| !table.row_security) {
        return false;
    }
    let effects = catalog.effects_of_text(&format!("SELECT {}", expression.written));
    let reads = |wanted: fn(&Table) -> bool| effects.tables().filter_map(|oid| catalog.table(oid)).any(|it| wanted(it));
    let spans = effects.dynamic || reads(|table| table.distribution().is_some());
    let reads_local = reads(|table| table.placement == Placement::Local);
    match (expression.site, table) {
        (ExpressionSite::Default | ExpressionSite::Function, _) => spans,
        _ if effects.has_stubs && !effects.reaches_stubs => true,
        // Every copy of a reference table checks its rows.
        (_, Some(table)) => {
            table.placement == Placement::Reference && reads_local
                || !expression_stays_on_shard(catalog, table, &expression.written)
        }
        (_, None) => {
            let mut columns = catalog.tables().filter(|it| it.placement != Placement::Local).flat_map(|it| &it.columns);
            spans || reads_local && columns.any(|column| column.sql_type.starts_with(&expression.holder))
        }
    }
}

/// Refuses the use of a table whose policy or check needs other shards and is not lifted.
pub fn check_native_expressions(catalog: &Catalog, table: &Table, writing: bool) -> Result<()> {
    let all = catalog.snapshot.schema.expressions.iter().filter(|each| each.relation == table.oid);
    let mut used = all.clone().filter(|each| each.is_policy() || writing && each.site == ExpressionSite::Check);
    if let Some(found) = used.find(|each| each.questions.is_none() && needs_lifting(catalog, each)) {
        let noun = if found.is_policy() { "policy" } else { "check constraint" };
        return Err(SqlError::refusal(
            format!(
                "{noun} \"{}\" of table \"{}\" needs other shards, and pgweave cannot run it",
                found.name, table.name
            ),
            "Let it change nothing, and declare its functions STABLE. pgweave's login must be a member of the table's owner.",
        ));
    }
    // The stored snapshot of an earlier release lists no expressions.
    let is_unjudged = all.count() == 0 && !(table.policy_relations.is_empty() && table.policy_functions.is_empty());
    match is_unjudged && table.distribution().is_some() {
        true => Err(SqlError::refusal(
            format!("pgweave has not yet read the policies of table \"{}\"", table.name),
            "Restart a proxy while all shards are up.",
        )),
        false => Ok(()),
    }
}

/// Whether the calls in `text` give the same results whenever one statement makes them, and change nothing.
pub fn is_repeatable(catalog: &Catalog, text: &str) -> bool {
    let mut list = Vec::new();
    lex(text, &mut list);
    let tokens = Tokens { text, list: &list };
    let found = scan(tokens);
    let mut calls = found.calls.into_iter().chain(catalog.implicit_calls(tokens).into_iter().map(|(_, name)| name));
    !found.locks && calls.all(|name| is_repeatable_call(catalog, &name))
}

/// A function that is `VOLATILE` only because that is the default counts too.
pub(super) fn is_repeatable_call(catalog: &Catalog, name: &Name) -> bool {
    let effects = catalog.effects_of_call(name);
    let is_stable = catalog.functions(name).all(|function| !function.volatile);
    let acts = effects.ddl || effects.session || effects.notifies || effects.unsupported.is_some();
    !acts
        && effects.writes.is_empty()
        && effects.settings.is_empty()
        && (is_stable || !effects.changes && !effects.calls_volatile_built_in)
}

/// The forms to try, best first. None if the expression cannot be lifted.
pub fn lifted_forms(names: Names, expression: &StoredExpression) -> Vec<LiftedForm> {
    let (catalog, names) = (names.catalog, Names { search_path: &[], temporary: &[], ..names });
    if expression.site == ExpressionSite::Function {
        return Vec::from_iter(function_form(catalog, expression));
    }
    let table = catalog.table(expression.relation);
    let from = table.map_or("(SELECT NULL) domain (value)".into(), |table| table.sql_name());
    let (text, mut list) = (format!("SELECT {} FROM {from}", expression.written), Vec::new());
    lex(&text, &mut list);
    let tokens = Tokens { text: &text, list: &list };
    let forms = || {
        let bound = bind(names, tokens).ok().filter(|_| is_repeatable(catalog, &text))?;
        let Body::Select(select) = &bound.query.body else { return None };
        let (whole, own) = (select.items.first()?.expr()?, *bound.graph.blocks[0].sources.first()?);
        let mut columns = Vec::new();
        for reference in bound.graph.references.iter().filter(|each| each.source == Some(own)) {
            let name = reference.var.map(|var| bound.graph.vars[var].name.as_str());
            let kind = operand_type(catalog, expression, name).filter(|_| reference.system_column.is_none())?;
            columns.push((reference.span, kind));
        }
        columns.sort_by_key(|(span, _)| *span);
        let form = |has_shortcuts| {
            let (columns, questions) = (&columns[..], Vec::new());
            let mut writer = StubWriter { catalog, expression, table, tokens, columns, has_shortcuts, questions };
            Some(LiftedForm { stub: writer.whole(whole)?, questions: writer.questions })
        };
        Some(Vec::from_iter(expression.is_policy().then(|| form(true)).into_iter().chain([form(false)]).flatten()))
    };
    forms().unwrap_or_default()
}

fn function_form(catalog: &Catalog, call: &StoredExpression) -> Option<LiftedForm> {
    let (query, mut list) = (format!("SELECT {}", call.written), Vec::new());
    lex(&query, &mut list);
    let count = highest_parameter(Tokens { text: &query, list: &list }).map_or(0, |last| last + 1);
    let (operands, kind) = (Vec::from_iter((1..=count).map(|at| format!("${at}"))), catalog.type_of(call.base_type?)?);
    let question = is_repeatable(catalog, &query).then(|| Question::new("", query, count, AnswerShape::Value))?;
    // The result of a `SECURITY DEFINER` function is the same for every role.
    let answer = question.stub(&operands, if call.command == Some('s') { "''" } else { "CURRENT_USER" });
    Some(LiftedForm { stub: format!("CAST({answer} AS {})", kind.name), questions: vec![question] })
}

/// A column's type without its domain, whose checks have no place here, and its collation.
struct OperandType {
    column: String,
    name: String,
    collation: Option<String>,
}

/// `column` is `None` for the whole row.
fn operand_type(catalog: &Catalog, expression: &StoredExpression, column: Option<&str>) -> Option<OperandType> {
    let (base_type, collation) = match (catalog.table(expression.relation), column) {
        (Some(table), None) => {
            return Some(OperandType { column: String::new(), name: table.sql_name(), collation: None });
        }
        (Some(table), Some(name)) => table.column(name).map(|column| (column.base_type, column.collation.clone()))?,
        (None, _) => (expression.base_type?, None),
    };
    Some(OperandType { column: column?.into(), name: catalog.type_of(base_type)?.name.clone(), collation })
}

struct StubWriter<'a> {
    catalog: &'a Catalog,
    expression: &'a StoredExpression,
    table: Option<&'a Arc<Table>>,
    tokens: Tokens<'a>,
    /// The references to the row, in order.
    columns: &'a [(Span, OperandType)],
    has_shortcuts: bool,
    questions: Vec<Question>,
}

impl StubWriter<'_> {
    fn whole(&mut self, whole: &Expr) -> Option<String> {
        match self.expression.site {
            ExpressionSite::Using | ExpressionSite::WithCheck => Some(self.condition(whole)),
            ExpressionSite::Check | ExpressionSite::Domain => {
                Some(format!("CASE WHEN pgweave.skips_lifted_checks() THEN true ELSE {} END", self.condition(whole)))
            }
            ExpressionSite::Default | ExpressionSite::Function => {
                let kind = operand_type(self.catalog, self.expression, Some(&self.expression.name))?.name;
                let query = format!("SELECT CAST({} AS {kind})", self.tokens.source(whole.span));
                Some(format!("CAST({} AS {kind})", self.ask(query, &[], AnswerShape::Value)))
            }
        }
    }

    fn condition(&mut self, node: &Expr) -> String {
        if self.is_local(node.span) {
            return self.tokens.source(node.span).into();
        }
        if matches!(node.kind, ExprKind::And | ExprKind::Or) {
            let edits = Vec::from_iter(node.operands.iter().map(|each| (each.span, self.condition(each))));
            return self.edited(node.span, edits);
        }
        let known = self.questions.len();
        let quick = self.has_shortcuts.then(|| self.for_all_rows(node)).flatten();
        self.questions.truncate(if quick.is_some() { usize::MAX } else { known });
        let shortcuts = self.questions[known..].iter().filter(|each| each.shape == AnswerShape::Shortcut);
        let (ids, tests): (Vec<_>, Vec<_>) =
            shortcuts.map(|each| (each.id.clone(), format!("{} IS NOT NULL", each.stub(&[], self.role())))).unzip();
        match quick {
            None => self.for_each_row(node.span, AnswerShape::Value),
            Some(quick) if ids.is_empty() => quick,
            Some(quick) => {
                let slow = self.for_each_row(node.span, AnswerShape::ValueUnless(ids));
                format!("CASE WHEN (SELECT {}) THEN {quick} ELSE {slow} END", tests.join(" AND "))
            }
        }
    }

    /// A stub that asks for the condition's value, given the row's columns.
    fn for_each_row(&mut self, span: Span, shape: AnswerShape) -> String {
        let (mut operands, mut columns, mut edits) = (Vec::new(), Vec::new(), Vec::new());
        for (reference, kind) in self.columns.iter().filter(|(reference, _)| span.contains(*reference)) {
            let operand = format!("CAST({} AS {})", self.tokens.source(*reference), kind.name);
            let number = operands.iter().position(|known| *known == operand).unwrap_or_else(|| {
                operands.push(operand);
                columns.push(kind.column.clone());
                operands.len() - 1
            });
            let value = format!("CAST(${} AS {})", number + 1, kind.name);
            // A subquery makes the collation an implicit one, as a column's is.
            let collated = kind.collation.as_ref().map(|name| format!("(SELECT {value} COLLATE {name})"));
            edits.push((*reference, collated.filter(|_| kind.name != "name").unwrap_or(value)));
        }
        let query = format!("SELECT {}", self.edited(span, edits));
        let answer = self.ask(query, &operands, shape);
        self.questions.last_mut().into_iter().for_each(|question| question.columns = std::mem::take(&mut columns));
        format!("CAST({answer} AS boolean)")
    }

    /// The node with only such stubs as do not depend on the row.
    fn for_all_rows(&mut self, node: &Expr) -> Option<String> {
        let (text, is_constant) = (self.tokens.source(node.span), !self.uses_row(node.span));
        if self.is_local(node.span) {
            return Some(text.into());
        }
        match &node.kind {
            ExprKind::Subquery(query) if is_constant && is_quantified(self.tokens, node.span) => {
                let Body::Select(select) = &query.body else { return None };
                let width = select.items.iter().all(|item| item.expr().is_some()).then_some(select.items.len())?;
                Some(self.rows(self.tokens.source(query.span), width, !select.from.is_empty()))
            }
            _ if is_constant && !is_row_value(node) => {
                let answer = self.ask(format!("SELECT {text}"), &[], AnswerShape::Value);
                Some(format!("(SELECT pgweave.typed_like(CASE WHEN false THEN {text} END, {answer}))"))
            }
            ExprKind::Exists => self.decorrelated(node.operands.first()?.as_subquery()?),
            ExprKind::Subquery(_) => None,
            _ => {
                let operands = node.operands.iter().map(|each| Some((each.span, self.for_all_rows(each)?)));
                let edits = operands.collect::<Option<Vec<_>>>()?;
                let rest = self.edited(node.span, edits.iter().map(|(span, _)| (*span, "NULL".into())).collect());
                self.is_local_text(&rest).then(|| self.edited(node.span, edits))
            }
        }
    }

    /// `EXISTS` as `IN`, if the subquery only equates its own values with the row's.
    fn decorrelated(&mut self, query: &Query) -> Option<String> {
        let Body::Select(select) = &query.body else { return None };
        let (filter, is_bare) = (select.filter.as_ref()?, query.span.end == select.source_span.end);
        let mut items = select.items.iter().filter_map(Item::expr);
        let head = Span::new(select.source_span.start, filter.span.start);
        let is_plain = is_bare && query.with.is_none() && matches!(select.distinct, Distinct::No);
        if !is_plain || self.uses_row(head) || items.any(|item| item.calls().next().is_some()) {
            return None;
        }
        let (mut outer, mut inner, mut rest) = (Vec::new(), Vec::new(), vec!["true"]);
        for conjunct in filter.conjuncts() {
            if !self.uses_row(conjunct.span) {
                rest.push(self.tokens.source(conjunct.span));
                continue;
            }
            let (left, right) = conjunct.as_equality()?;
            let (own, theirs) = if self.uses_row(left.span) { (left, right) } else { (right, left) };
            let is_row = |span: Span| self.columns.iter().any(|(reference, _)| reference.contains(span));
            let is_own = own.columns().all(|column| is_row(column.span)) && !own.has_subquery();
            if !is_own || !self.is_local(own.span) || self.uses_row(theirs.span) || is_row_value(own) {
                return None;
            }
            outer.push(self.tokens.source(own.span));
            inner.push(self.tokens.source(theirs.span));
        }
        let query = format!("SELECT {} {} {}", inner.join(", "), self.tokens.source(head), rest.join(" AND "));
        Some(format!("COALESCE(({}) IN {}, false)", outer.join(", "), self.rows(&query, inner.len(), true)))
    }

    /// A subquery with the rows of `query`.
    fn rows(&mut self, query: &str, width: usize, reads_tables: bool) -> String {
        let limited = format!("SELECT * FROM ({query}) query LIMIT {}", Question::MOST_SHORTCUT_ROWS + 1);
        let answer = self.ask(if reads_tables { limited } else { query.into() }, &[], AnswerShape::Shortcut);
        let names = Vec::from_iter((1..=width).map(|at| format!("c{at}"))).join(", ");
        let column = |at| {
            let model = format!("CASE WHEN false THEN ARRAY(SELECT c{at} FROM ({query}) query ({names})) END");
            format!("unnest(pgweave.typed_like({model}, (pgweave.lifted_columns({answer}))[{at}]))")
        };
        format!("(SELECT * FROM ROWS FROM ({}) answer ({names}))", Vec::from_iter((1..=width).map(column)).join(", "))
    }

    fn ask(&mut self, query: String, operands: &[String], shape: AnswerShape) -> String {
        // A missing answer may count as true in WITH CHECK, so such a question must not pass for that of a USING.
        let origin = if operands.is_empty() { String::new() } else { format!("{:?}", self.expression.site) };
        let question = Question::new(&origin, query, operands.len(), shape);
        let stub = question.stub(operands, self.role());
        self.questions.push(question);
        stub
    }

    fn role(&self) -> &'static str {
        if self.expression.is_policy() { "CURRENT_USER" } else { "pgweave.checking_role()" }
    }

    fn uses_row(&self, span: Span) -> bool {
        self.columns.iter().any(|(reference, _)| span.contains(*reference))
    }

    fn is_local(&self, span: Span) -> bool {
        self.is_local_text(self.tokens.source(span))
    }

    fn is_local_text(&self, text: &str) -> bool {
        let effects: CodeEffects = self.catalog.effects_of_text(&format!("SELECT {text}"));
        let is_at_home = self.table.is_some_and(|table| table.placement == Placement::Local);
        let mut tables = effects.tables().filter_map(|oid| self.catalog.table(oid));
        !(effects.dynamic || effects.has_stubs || effects.home && !is_at_home)
            && tables.all(|table| table.placement == Placement::Reference)
    }

    /// The text of `span` with `edits`, which are in order.
    fn edited(&self, span: Span, edits: Vec<(Span, String)>) -> String {
        let shifted = |(at, text): (Span, String)| (Span::new(at.start - span.start, at.end - span.start), text);
        self.tokens.slice(span).edited(&Vec::from_iter(edits.into_iter().map(shifted)))
    }
}
