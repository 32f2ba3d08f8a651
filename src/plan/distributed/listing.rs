//! Restates an `UPDATE`, `DELETE` or `MERGE` as a query that lists its rows, and a write of the listed rows.
//!
//! The query locks the target's rows, and computes whatever a row's own shard cannot. It is planned like any other
//! query, so it may use every shard. The write finds each row by its `ctid`, and reads no other table for it.

use std::sync::Arc;

use super::gather::numbered;
use super::planner::{Planned, Planner, Stop, decline};
use super::stored_values::cast_sql;
use crate::bind::{BlockId, Reference, SourceId, needs_home_default, row_id_sql};
use crate::catalog::{RelationKind, Table, TableColumn, Trigger};
use crate::plan::defaults::{any_default, default_sql};
use crate::sql::clauses::update_action;
use crate::sql::tree::{Assignment, Body, Cte, Expr, ExprKind, Item, Merge, MergeAction, Query, Span};
use crate::sql::{LockStrength, keep_output_names, quote_name};

/// The alias of the listed rows. Their first column is `pgweave_id`: a `pgweave.row_id`, or NULL for a row to insert.
const LISTED: &str = "pgweave_listed";

/// The first output of a locking query, which [the locking step fills](crate::plan::LockedTable::ID_OUTPUT).
const LOCKED_ID: &str = "NULL::pg_catalog.text AS pgweave_id";

type Edit = (Span, String);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Target,
    Source,
}

/// Where an expression stands in a `MERGE`.
#[derive(Clone, Copy, Default)]
struct ClauseScope {
    /// The number of the clause for whose rows the expression is computed.
    action: Option<usize>,
    /// The clause sees only this side.
    sole_side: Option<Side>,
}

struct ListedWrite<'p, 'a> {
    planner: &'p Planner<'a>,
    query: &'a Query,
    block: BlockId,
    target: SourceId,
    table: &'a Arc<Table>,
    /// What the query computes for the write.
    values: Vec<String>,
    /// For a `MERGE`, whose two sides are read apart: the references that each must supply.
    source_columns: Vec<&'a str>,
    target_columns: Vec<&'a str>,
}

/// The block of the listed rows, if the write has been restated.
pub(super) fn listed_rows(planner: &Planner, write: BlockId) -> Option<BlockId> {
    let graph = planner.graph;
    let is_listed = |&&source: &&SourceId| graph.sources[source].name == LISTED;
    graph.inner_block(*graph.blocks[write].sources.iter().find(is_listed)?)
}

/// Stops with the statement's new text, or declines.
pub(super) fn list_rows_first(planner: &Planner, target: SourceId) -> Stop {
    restated_sql(planner, target).map_or_else(|stop| stop, Stop::Restart)
}

fn restated_sql(planner: &Planner, target: SourceId) -> Planned<String> {
    let mut listing = ListedWrite::new(planner, target)?;
    let query = listing.query;
    let (returning, mut edits) = (listing.returning()?, Vec::new());
    let rest = match &query.body {
        Body::Update(update) if update.cursor.is_none() => {
            edits = listing.assignments(&update.assignments, ClauseScope::default())?;
            let start = update.assignments.last().map_or(update.table.span, |last| last.value.span).end;
            let mut rows = listing.locked_rows(start, !update.from.is_empty(), LockStrength::NoKeyUpdate);
            if !update.from.is_empty() && listing.may_draw() {
                // Postgres draws for each match of a row, and stores what it drew first.
                rows = format!(
                    "SELECT DISTINCT ON (pgweave_id) * FROM (SELECT *, pg_catalog.row_number() OVER () AS pgweave_number \
                     FROM ({rows}) pgweave_matches) pgweave_rows ORDER BY pgweave_id, pgweave_number"
                );
            }
            (start, format!("FROM ({rows}) {LISTED} WHERE {}", listing.is_listed_row()))
        }
        Body::Delete(delete) if delete.cursor.is_none() => {
            let rows = listing.locked_rows(delete.table.span.end, !delete.using.is_empty(), LockStrength::Update);
            (delete.table.span.end, format!("USING ({rows}) {LISTED} WHERE {}", listing.is_listed_row()))
        }
        Body::Merge(merge) => (merge.source_span.start, listing.merge(merge)?),
        _ => return decline("its rows cannot be listed beforehand"),
    };
    let reads_draw = |at| planner.tokens.name(at).is_some_and(|name| name == "currval" || name == "lastval");
    if (0..planner.graph.blocks[0].span.end).any(reads_draw) && listing.may_draw() {
        return decline("its rows must be listed first, and it calls currval or lastval beside nextval");
    }
    edits.push((Span::new(rest.0, query.span.end), format!("{} {returning}", rest.1)));
    Ok(planner.tokens.edited(&edits))
}

/// Stops with a text in which the `DELETE` in `cte` only locks and returns its rows. A new CTE, which nothing reads and
/// which therefore runs last, deletes them. `None` if that could return other rows.
pub(super) fn delete_last(planner: &Planner, target: SourceId, (cte, span): (&Cte, Span)) -> Planned<Option<Stop>> {
    let (found, query, tokens) = (&planner.graph.sources[target], &cte.query, planner.tokens);
    let (Body::Delete(delete), Some((_, returning))) = (&query.body, query.body.returning()) else { return Ok(None) };
    let may_skip = |table: &&Arc<Table>| table.triggers.iter().any(Trigger::is_before_row);
    let tables = found.table().map(|table| planner.names.catalog.descendants(table)).unwrap_or_default();
    if !delete.using.is_empty() || delete.cursor.is_some() || tables.iter().any(may_skip) {
        return Ok(None);
    }
    let (listing, own) = (ListedWrite::new(planner, target)?, planner.render(query.span));
    let names = Vec::from_iter(planner.columns(&own)?.iter().map(|column| quote_name(&column.name)));
    let (columns, number) = (numbered("c", names.len()), planner.graph.blocks.len());
    let shown = Vec::from_iter(columns.iter().zip(&names).map(|(column, name)| format!("{column} AS {name}")));
    let locked = format!(
        "pgweave_doomed_{number} (pgweave_id, {}) AS ({} SELECT {LOCKED_ID}, {} FROM {} FOR UPDATE OF {}),",
        columns.join(", "),
        query.with.as_ref().map_or("", |with| tokens.source(with.span)),
        tokens.source(Span::new(returning.span.start + 1, returning.span.end)),
        tokens.source(Span::new(delete.table.span.start, returning.span.start)),
        listing.alias()
    );
    let deleted = format!(
        ", pgweave_deleted_{number} AS (DELETE FROM {} USING (SELECT pgweave_id FROM pgweave_doomed_{number}) {LISTED} \
         WHERE {})",
        listing.table_sql(),
        listing.is_listed_row()
    );
    Ok(Some(Stop::Restart(tokens.edited(&[
        (Span::at(span.start), locked),
        (query.span, format!("SELECT {} FROM pgweave_doomed_{number}", shown.join(", "))),
        (Span::at(span.end), deleted),
    ]))))
}

impl<'p, 'a> ListedWrite<'p, 'a> {
    fn new(planner: &'p Planner<'a>, target: SourceId) -> Planned<Self> {
        let (found, block) = (&planner.graph.sources[target], planner.graph.sources[target].block);
        let is_plain = |table: &&Arc<Table>| matches!(table.kind, RelationKind::Table | RelationKind::Partitioned);
        let Some(table) = found.table().filter(is_plain).filter(|table| !table.has_rules) else {
            return decline("its target is not a plain table");
        };
        let (query, (values, source_columns, target_columns)) = (planner.query(block)?, Default::default());
        let listing = Self { planner, query, block, target, table, values, source_columns, target_columns };
        listing.check_access().map(|()| listing)
    }

    fn alias(&self) -> String {
        quote_name(&self.planner.graph.sources[self.target].name)
    }

    fn table_sql(&self) -> &'a str {
        let mention = self.planner.graph.sources[self.target].mention;
        mention.map_or("", |mention| self.planner.tokens.source(mention.span))
    }

    fn row_id(&self) -> String {
        row_id_sql(&(self.alias() + "."))
    }

    fn is_listed_row(&self) -> String {
        let place = "CAST(pg_catalog.split_part(pgweave_id, ' ', 3) AS pg_catalog.tid)";
        format!("{}.ctid = {place} AND {} = pgweave_id", self.alias(), self.row_id())
    }

    /// Whether the write changes rows that the target already has.
    fn changes_rows(&self) -> bool {
        let block = &self.planner.graph.blocks[self.block];
        block.deletes || !block.assigned.is_empty()
    }

    /// Whether the query's values mention `nextval`.
    fn may_draw(&self) -> bool {
        self.values.iter().any(|sql| sql.to_ascii_lowercase().contains("nextval"))
    }

    /// Declines unless a locking query would find exactly the rows that the write may change.
    fn check_access(&self) -> Planned<()> {
        let (table, is_owner) = (self.table, self.table.owner == self.planner.names.role);
        let is_secured = table.row_security && (!is_owner || table.forces_security);
        if is_secured && table.policies.iter().any(|policy| matches!(policy.command, 'r' | 'w' | 'd')) {
            return decline("its rows must be listed first, and its table has policies for single commands");
        }
        let lock = if self.changes_rows() { " FOR KEY SHARE" } else { "" };
        match is_owner || self.planner.is_permitted(format!("SELECT ctid FROM {}{lock}", table.sql_name()))? {
            true => Ok(()),
            false => decline("its rows must be listed first, which takes SELECT and UPDATE on its table"),
        }
    }

    fn references(&self, span: Span) -> impl Iterator<Item = &'a Reference> + use<'a> {
        self.planner.graph.references.iter().filter(move |reference| span.contains(reference.span))
    }

    /// `None` for a column of a subquery.
    fn side_of(&self, reference: &Reference, scope: ClauseScope) -> Planned<Option<Side>> {
        let (graph, tokens) = (self.planner.graph, self.planner.tokens);
        if reference.source.map_or(reference.block, |source| graph.sources[source].block) != self.block {
            return match reference.source.is_none() && graph.blocks[reference.block].outermost <= self.block {
                true => decline("a column in one of its subqueries needs its table's name"),
                false => Ok(None),
            };
        }
        let is_version = || {
            tokens.name(reference.span.start).is_some_and(|name| name == "old" || name == "new")
                && self.query.body.returning().is_some_and(|(_, returning)| returning.span.contains(reference.span))
        };
        let is_target = reference.source.map_or_else(is_version, |source| source == self.target);
        Ok(Some(scope.sole_side.unwrap_or(if is_target { Side::Target } else { Side::Source })))
    }

    /// The text of the span, with these references replaced.
    fn spliced(&self, span: Span, mut edits: Vec<Edit>) -> String {
        let replaced = Vec::from_iter(edits.iter().map(|(span, _)| *span));
        edits.extend(keep_output_names(self.planner.tokens, self.query, &replaced));
        self.edited(span, edits)
    }

    fn edited(&self, span: Span, mut edits: Vec<Edit>) -> String {
        edits.retain(|(inner, _)| span.contains(*inner));
        edits.sort_by_key(|(inner, _)| *inner);
        edits.iter_mut().for_each(|(inner, _)| *inner = Span::new(inner.start - span.start, inner.end - span.start));
        self.planner.tokens.slice(span).edited(&edits)
    }

    /// The name under which the query has a column of the target or the source.
    fn column(&mut self, sql: &'a str, side: Side) -> String {
        let (columns, prefix) = match side {
            _ if !matches!(self.query.body, Body::Merge(_)) => return sql.into(),
            Side::Source => (&mut self.source_columns, "pgweave_source_"),
            Side::Target => (&mut self.target_columns, "pgweave_target_"),
        };
        let index = columns.iter().position(|known| *known == sql).unwrap_or_else(|| {
            columns.push(sql);
            columns.len() - 1
        });
        format!("{prefix}{}", index + 1)
    }

    fn referenced_column(&mut self, reference: &Reference, side: Side) -> Planned<String> {
        if reference.star {
            return decline("its rows must be listed first, and it uses them whole");
        }
        Ok(self.column(self.planner.tokens.source(reference.span), side))
    }

    /// The span as the query evaluates it. The target's columns stay as they are if the query `has_target` in scope.
    fn in_query(&mut self, span: Span, scope: ClauseScope, has_target: bool) -> Planned<String> {
        if !matches!(self.query.body, Body::Merge(_)) {
            return Ok(self.planner.tokens.source(span).into());
        }
        let mut edits = Vec::new();
        for reference in self.references(span) {
            if let Some(side) = self.side_of(reference, scope)?.filter(|&side| side == Side::Source || !has_target) {
                edits.push((reference.span, self.referenced_column(reference, side)?));
            }
        }
        Ok(self.spliced(span, edits))
    }

    /// Has the query compute `sql`, and returns the name under which the write gets the result.
    fn carry(&mut self, sql: String, scope: ClauseScope) -> String {
        self.values.push(match scope.action {
            Some(action) => format!("CASE WHEN pgweave_action = {action} THEN {sql} END"),
            None => sql,
        });
        format!("pgweave_value_{}", self.values.len())
    }

    /// The edits with which the write can evaluate the span itself.
    fn carry_sources(&mut self, span: Span, scope: ClauseScope) -> Planned<Vec<Edit>> {
        let mut edits = Vec::new();
        for reference in self.references(span) {
            if self.side_of(reference, scope)? == Some(Side::Source) {
                let column = self.referenced_column(reference, Side::Source)?;
                edits.push((reference.span, self.carry(column, ClauseScope::default())));
            }
        }
        Ok(edits)
    }

    /// Whether the write's own shard can compute the expression, given the source's columns.
    fn is_portable(&self, expr: &Expr) -> bool {
        let Planner { names, calls, .. } = self.planner;
        let is_source_row = |each: &Reference| each.var.is_none() && each.source != Some(self.target);
        !expr.has_subquery()
            && !self.references(expr.span).any(is_source_row)
            && !expr.calls().any(|call| names.needs_home(&names.catalog.effects_of_call(&call.name)))
            && calls.implicit_home.range(expr.span.start..expr.span.end).next().is_none()
    }

    fn assignments(&mut self, assignments: &[Assignment], scope: ClauseScope) -> Planned<Vec<Edit>> {
        let mut edits = Vec::new();
        for Assignment { columns, subscripts, value } in assignments {
            subscripts.iter().try_for_each(|subscript| self.value(subscript, None, scope, &mut edits))?;
            let is_list = columns.len() > 1 || self.planner.tokens.token(value.span.start - 2) == ")";
            match value.as_row() {
                Some(fields) if is_list => {
                    for (field, name) in fields.iter().zip(columns) {
                        self.value(field, self.table.column(name), scope, &mut edits)?;
                    }
                }
                None if is_list => edits.extend(self.carry_sources(value.span, scope)?),
                _ => self.value(value, columns.first().and_then(|name| self.table.column(name)), scope, &mut edits)?,
            }
        }
        edits.sort_by_key(|(span, _)| *span);
        Ok(edits)
    }

    fn value(
        &mut self,
        value: &Expr,
        column: Option<&TableColumn>,
        scope: ClauseScope,
        edits: &mut Vec<Edit>,
    ) -> Planned<()> {
        let sql = match (&value.kind, column) {
            (ExprKind::Default, Some(column)) if needs_home_default(self.planner.names.catalog, column) => {
                if column.identity == Some('a') {
                    return decline("it gives a new value to an identity column that is GENERATED ALWAYS");
                }
                any_default(self.table, column)
            }
            // An anonymous row cannot travel, but its fields can.
            (ExprKind::Row, _) => {
                return value.operands.iter().try_for_each(|field| self.value(field, None, scope, edits));
            }
            _ if self.is_portable(value) => {
                edits.extend(self.carry_sources(value.span, scope)?);
                return Ok(());
            }
            _ => self.in_query(value.span, scope, false)?,
        };
        edits.push((value.span, self.carry(sql, scope)));
        Ok(())
    }

    /// `RETURNING`, with the listed rows hidden from its stars.
    fn returning(&mut self) -> Planned<String> {
        let Some((_, returning)) = self.query.body.returning() else { return Ok(String::new()) };
        let (graph, own) = (self.planner.graph, self.alias() + ".");
        let (found, mut edits) = (&graph.blocks[self.block], Vec::new());
        for (index, item) in returning.items.iter().enumerate() {
            let (qualifier, span) = match item {
                Item::Expr { expr, .. } => {
                    edits.extend(self.carry_sources(expr.span, ClauseScope::default())?);
                    continue;
                }
                Item::Star { qualifier, span } => (qualifier.last(), *span),
            };
            let is_shown = |&&source: &&SourceId| qualifier.is_none_or(|name| *name == graph.sources[source].name);
            let shown = || found.sources.iter().filter(is_shown);
            if shown().any(|&source| graph.sources[source].has_unknown_columns) {
                return decline("its rows must be listed first, and RETURNING has a star of unknown columns");
            }
            let outputs = found.outputs.iter().filter(|output| output.item == index);
            let mut outputs = Vec::from_iter(outputs.filter_map(|it| it.sql.as_deref().zip(it.name.as_deref())));
            if !matches!(self.query.body, Body::Merge(_)) {
                outputs.sort_by_key(|(sql, _)| !sql.starts_with(&own));
            }
            let mut columns = Vec::new();
            for (sql, name) in outputs {
                columns.push(if sql.starts_with(&own) {
                    sql.into()
                } else {
                    let column = self.column(sql, Side::Source);
                    format!("{} AS {}", self.carry(column, ClauseScope::default()), quote_name(name))
                });
            }
            edits.extend((!columns.is_empty()).then(|| (span, columns.join(", "))));
        }
        Ok(self.spliced(returning.span, edits))
    }

    /// The query for an `UPDATE` or a `DELETE`, whose `FROM` or `USING` would stand at the token `start`.
    fn locked_rows(&self, start: usize, is_joined: bool, strength: LockStrength) -> String {
        let end = self.query.body.returning().map_or(self.query.span.end, |(_, returning)| returning.span.start);
        let rest = self.planner.tokens.source(Span::new(start + usize::from(is_joined), end));
        format!(
            "SELECT {LOCKED_ID}{} FROM {}{} {rest} {} OF {}",
            named("pgweave_value_", &self.values),
            self.table_sql(),
            if is_joined { "," } else { "" },
            strength.sql(),
            self.alias()
        )
    }

    /// The restated `MERGE`, from its source to its last clause.
    fn merge(&mut self, merge: &Merge) -> Planned<String> {
        // The cases for matched rows, for those that only the target has, and for those that only the source has.
        let (mut cases, mut clauses, mut inserts) = ([(); 3].map(|()| String::new()), String::new(), Vec::new());
        for (clause, action) in merge.clauses.iter().zip(1..) {
            let (kind, sole_side) = match (clause.is_matched, clause.by_source) {
                (true, _) => (0, None),
                (_, true) => (1, Some(Side::Target)),
                _ => (2, Some(Side::Source)),
            };
            let scope = ClauseScope { action: Some(action), sole_side };
            let condition = clause.condition.as_ref().map(|condition| self.in_query(condition.span, scope, false));
            let chosen = if matches!(clause.action, MergeAction::Nothing) { 0 } else { action };
            cases[kind] += &format!(" WHEN {} THEN {chosen}", condition.unwrap_or(Ok("true".into()))?);
            let head = format!(" WHEN MATCHED AND pgweave_action = {action} THEN");
            match &clause.action {
                MergeAction::Update(assignments) => {
                    let edits = self.assignments(assignments, scope)?;
                    clauses +=
                        &format!("{head} {}", self.edited(update_action(self.planner.tokens, assignments), edits));
                }
                MergeAction::Delete => clauses += &format!("{head} DELETE"),
                MergeAction::Insert { columns, values } => inserts.push((scope, &columns[..], &values[..])),
                MergeAction::Nothing => {}
            }
        }
        clauses += &self.insert_clause(&inserts)?;
        let [matched, target_only, source_only] =
            cases.map(|cases| if cases.is_empty() { "0".into() } else { format!("CASE{cases} END") });
        let on = self.in_query(merge.on.span, ClauseScope::default(), true)?;

        let (id, lock) = match self.changes_rows() {
            true => (LOCKED_ID.into(), format!(" {} OF {}", LockStrength::NoKeyUpdate.sql(), self.alias())),
            false => (self.row_id() + " AS pgweave_id", String::new()),
        };
        let columns = id + &named("pgweave_target_", &self.target_columns);
        let table = self.table_sql();
        let mut targets = format!("SELECT {columns}, pgweave_number FROM {table} JOIN pgweave_source ON {on}{lock}");
        let mut join = "LEFT";
        if merge.clauses.iter().any(|clause| clause.by_source) {
            let is_unmatched = format!("NOT EXISTS (SELECT FROM pgweave_source WHERE {on})");
            let unmatched = format!("SELECT {columns}, NULL::pg_catalog.int8 FROM {table} WHERE {is_unmatched}{lock}");
            (targets, join) = (format!("SELECT * FROM ({targets}) a UNION ALL SELECT * FROM ({unmatched}) b"), "FULL");
        }
        Ok(format!(
            "(WITH pgweave_source AS MATERIALIZED (SELECT pg_catalog.row_number() OVER () AS pgweave_number{} FROM {}) \
             SELECT pgweave_id, pgweave_action{} FROM (\
             SELECT *, CASE WHEN pgweave_id IS NULL THEN {source_only} WHEN pgweave_number IS NULL THEN {target_only} \
             ELSE {matched} END AS pgweave_action \
             FROM pgweave_source {join} JOIN ({targets}) pgweave_target USING (pgweave_number) \
             ORDER BY pgweave_number OFFSET 0) pgweave_rows WHERE pgweave_action > 0) {LISTED} ON {}{clauses}",
            named("pgweave_source_", &self.source_columns),
            self.planner.tokens.source(merge.source_span),
            named("pgweave_value_", &self.values),
            self.is_listed_row(),
        ))
    }

    /// One clause for all that insert. Each column's value is a column of the listed rows.
    fn insert_clause(&mut self, inserts: &[(ClauseScope, &[String], &[Expr])]) -> Planned<String> {
        if inserts.is_empty() {
            return Ok(" WHEN NOT MATCHED THEN DO NOTHING".into());
        }
        let (table, mut names, mut carried) = (self.table, Vec::new(), Vec::new());
        for (index, column) in table.columns.iter().enumerate().filter(|(_, column)| !column.generated) {
            let given = Vec::from_iter(inserts.iter().map(|(_, names, values)| {
                let at = if names.is_empty() { Some(index) } else { names.iter().position(|it| *it == column.name) };
                values.get(at?).filter(|value| !matches!(value.kind, ExprKind::Default))
            }));
            let is_supplied =
                given.iter().any(Option::is_none) && default_sql(self.planner.names.catalog, table, column)?.is_some();
            if !is_supplied && given.iter().all(Option::is_none) {
                continue;
            }
            let mut cases = String::new();
            for (&(scope, ..), value) in inserts.iter().zip(given) {
                let sql = value.map_or(Ok(any_default(table, column)), |it| self.in_query(it.span, scope, false))?;
                cases += &format!(" WHEN {} THEN {}", scope.action.unwrap_or(0), cast_sql(self.planner, &sql, column));
            }
            names.push(quote_name(&column.name));
            carried.push(self.carry(format!("CASE pgweave_action{cases} END"), ClauseScope::default()));
        }
        let row = match names.is_empty() {
            true => "DEFAULT VALUES".into(),
            false => format!("({}) OVERRIDING SYSTEM VALUE VALUES ({})", names.join(", "), carried.join(", ")),
        };
        Ok(format!(" WHEN NOT MATCHED AND pgweave_id IS NULL THEN INSERT {row}"))
    }
}

/// The items for a select list, each after a comma and with a numbered name.
fn named(prefix: &str, items: &[impl AsRef<str>]) -> String {
    items.iter().zip(1..).map(|(sql, number)| format!(", {} AS {prefix}{number}", sql.as_ref())).collect()
}
