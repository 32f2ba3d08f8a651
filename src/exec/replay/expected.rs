//! The questions that a statement's stubs can ask, and those that are worth answering before it runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Deserialize;

use crate::bind::{SourceKind, StatementEffects, bind};
use crate::catalog::{AnswerShape, ExpressionSite, Question, RelationKind, StoredExpression, Table};
use crate::error::{Result, SqlError};
use crate::sql::tree::Body;
use crate::statement::{Statement, StatementCtx, ask_any};
use crate::wire::{Arguments, Formats, Oid};

/// What `pgweave.read_role_facts` reports.
#[derive(Deserialize)]
pub struct RoleFacts {
    /// The schema, the table and the name of each policy that binds the role.
    policies: BTreeSet<(String, String, String)>,
    /// The names in `pg_catalog` for which the search path also offers an object of a user's.
    pub shadowed: BTreeSet<String>,
}

pub struct ExpectedQuestion {
    pub question: Question,
    /// `None` for a call in the statement, whose question also has the statement's parameters.
    pub site: Option<ExpressionSite>,
    /// The tables whose expressions ask it.
    pub tables: Vec<Oid>,
    /// The statement will probably need it.
    pub is_likely: bool,
    /// A provisional `true` can show no stored row.
    pub may_presume: bool,
    /// The policy may be reached through a view, and so with the privileges of that view's owner.
    pub is_behind_view: bool,
}

#[derive(Default)]
pub struct Expectations {
    pub by_id: BTreeMap<String, ExpectedQuestion>,
    /// The stubs of [`ExpectedQuestion::is_likely`] are all that the statement can reach.
    pub is_closed: bool,
}

pub async fn role_facts(ctx: &mut StatementCtx<'_>) -> Result<Arc<RoleFacts>> {
    if let Some(facts) = ctx.shared.memos.get(ctx.names, "") {
        return Ok(facts);
    }
    let sql = "SELECT pgweave.read_role_facts(pg_catalog.current_schemas(true))";
    let rows = ask_any(ctx, sql, &[], &Arguments::default(), &Formats::Text).await?;
    let json = rows.first().and_then(|row| row.value(0)).unwrap_or_default();
    let facts: RoleFacts = serde_json::from_slice(json).map_err(SqlError::internal)?;
    Ok(ctx.shared.memos.keep(ctx.names, "", facts, 4 * json.len()))
}

/// `calls` are the questions of the stubs in the statement's own text.
pub async fn expectations(
    ctx: &mut StatementCtx<'_>,
    statement: &Statement,
    effects: &StatementEffects,
    only_reads: bool,
    calls: Vec<Question>,
) -> Result<Expectations> {
    let context = ctx.names.current.clone();
    let mut expected = Expectations { is_closed: only_reads, ..Expectations::default() };
    for question in calls {
        // An unused call may never return, as where a function calls itself in one branch of a CASE.
        let is_likely = effects.writes && !ctx.call.is_in_routine() || question.role.is_some();
        let each = ExpectedQuestion {
            question,
            site: None,
            tables: Vec::new(),
            is_likely,
            may_presume: false,
            is_behind_view: false,
        };
        expected.is_closed &= each.question.role.is_some();
        expected.by_id.insert(each.question.id.clone(), each);
    }
    let (catalog, facts) = (&context.catalog, role_facts(ctx).await?);
    let tables = Vec::from_iter(effects.tables.iter().filter_map(|&oid| catalog.table(oid)));
    let is_foreign =
        |view: &&Arc<Table>| view.kind == RelationKind::View && !view.security_invoker && view.owner != context.role;
    let (is_behind_view, inserted) =
        (tables.iter().any(is_foreign), effects.writes.then(|| only_inserted(ctx, statement)).flatten());
    for expression in catalog.snapshot.schema.expressions.iter().filter(|each| each.questions.is_some()) {
        let table = catalog.table(expression.relation);
        let is_used = table.is_some_and(|table| tables.iter().any(|used| used.oid == table.oid));
        let is_likely = match table {
            Some(table) if expression.is_policy() => {
                let name = (table.schema.clone(), table.name.clone(), expression.name.clone());
                let may_apply = is_used && (effects.writes || applies_to_reads(expression, effects.locks_rows));
                if !may_apply || !is_behind_view && !facts.policies.contains(&name) {
                    continue;
                }
                true
            }
            // Partitions have their parent's checks, and defaults are computed also for writes through views.
            Some(_) if !effects.writes => continue,
            Some(_) => is_used,
            None => false,
        };
        expected.is_closed &= is_likely;
        let may_presume = expression.site == ExpressionSite::WithCheck
            || expression.site == ExpressionSite::Using && inserted == Some(expression.relation);
        for question in expression.read_questions() {
            let (site, is_behind_view) = (Some(expression.site), is_behind_view && expression.is_policy());
            let each = ExpectedQuestion { question, site, tables: Vec::new(), is_likely, may_presume, is_behind_view };
            // Several tables can have one question.
            let known = expected.by_id.entry(each.question.id.clone()).or_insert(each);
            known.tables.push(expression.relation);
            (known.is_likely, known.may_presume) = (known.is_likely || is_likely, known.may_presume && may_presume);
        }
    }
    Ok(expected)
}

fn applies_to_reads(policy: &StoredExpression, locks_rows: bool) -> bool {
    policy.site == ExpressionSite::Using && (matches!(policy.command, Some('*' | 'r')) || locks_rows)
}

/// The table that the statement inserts into, if no policy filters a stored row for it.
fn only_inserted(ctx: &StatementCtx<'_>, statement: &Statement) -> Option<Oid> {
    let bound = bind(ctx.names.resolver(), statement.tokens()).ok()?;
    let Body::Insert(insert) = &bound.query.body else { return None };
    let target = bound.graph.sources.iter().find(|source| source.block == 0 && source.target)?;
    let is_filtered = |kind: &SourceKind| matches!(kind, SourceKind::Table(table) if table.row_security);
    let filtered = bound.graph.sources.iter().filter(|source| is_filtered(&source.kind)).count();
    let updates = insert.on_conflict.as_ref().is_some_and(|conflict| !conflict.assignments.is_empty());
    target.table().filter(|_| filtered == 1 && !updates && bound.calls.effects.reads.is_empty()).map(|table| table.oid)
}

impl Expectations {
    /// Whether no stub can miss an answer, given which questions without operands have a value.
    pub fn are_met(&self, has_value: impl Fn(&str) -> bool) -> bool {
        let is_met = |each: &ExpectedQuestion| match &each.question.shape {
            AnswerShape::ValueUnless(shortcuts) => shortcuts.iter().all(|id| has_value(id)),
            _ => each.question.operands == 0,
        };
        self.is_closed && self.by_id.values().all(is_met)
    }
}
