//! Plans `UPDATE`, `DELETE` and `MERGE`. The target stays where it is, and whatever else is needed comes to it.

use std::sync::Arc;

use super::builder::{Planned, Planner, decline};
use super::steps::{Repartition, Root, Target, Work};
use crate::bind::{
    BlockId, KeyFilter, SourceId, SourceKind, check_cascades, check_statement_triggers, needs_computing,
};
use crate::catalog::{KeyColumn, Table};
use crate::error::SqlError;
use crate::placement::KeyType;
use crate::sql::quote_name;
use crate::sql::tree::{Body, Expr, ExprKind, Item, Merge, MergeAction, Query, Span};
use crate::value::{SortRule, SortType};
use crate::wire::oid::INT8;

pub(super) struct Write {
    pub sql: String,
    pub target: Target,
    pub work: Work,
    pub verb: &'static str,
    /// Gives each returned row's position among the rows that were to be inserted.
    pub position: Option<&'static str>,
}

impl Write {
    pub fn positioned_sql(&self) -> String {
        self.position.map_or(self.sql.clone(), |position| format!("{}, {position}", self.sql))
    }

    pub fn into_last(self, planner: &Planner) -> Root {
        let sql = self.positioned_sql();
        let by_position = self.position.and(SortType::of(INT8, false));
        let order = by_position.map(|kind| SortRule { kind, descending: false, nulls_first: false });
        Root { order: Vec::from_iter(order), ..planner.last(&sql, self.target, self.work, self.verb) }
    }
}

impl Planner<'_> {
    pub fn write(&mut self, block: BlockId) -> Planned<Write> {
        let (query, analysis) = (self.query(block)?, self.analysis);
        let Some(&target) = analysis.blocks[block].sources.iter().find(|&&source| analysis.sources[source].target)
        else {
            return decline("it has no target");
        };
        let (verb, event) = match &query.body {
            Body::Insert(insert) => ("INSERT 0", 4 | if insert.on_conflict.is_some() { 16 } else { 0 }),
            Body::Update(_) => ("UPDATE", 16),
            Body::Delete(_) => ("DELETE", 8),
            _ => ("MERGE", 4 | 8 | 16),
        };
        let Some(table) = analysis.sources[target].table().filter(|table| table.distribution().is_some()) else {
            self.localize(block)?;
            return Ok(Write {
                sql: self.render(query.span),
                target: Target::Home,
                work: Work::Store,
                verb,
                position: None,
            });
        };
        check_statement_triggers(table, event)?;
        check_cascades(self.names.catalog, table, &analysis.blocks[block])?;
        let is_plain_insert = matches!(&query.body, Body::Insert(insert) if insert.on_conflict.is_none());
        if analysis.blocks[block].moves_rows && !is_plain_insert {
            self.check_movable(table, query)?;
        }
        match &query.body {
            Body::Insert(insert) => self.insert(block, table, insert),
            Body::Merge(merge) => self.merge(block, target, table, merge),
            Body::Update(update) if update.cursor.is_some() => decline("WHERE CURRENT OF needs a condition on the key"),
            Body::Delete(delete) if delete.cursor.is_some() => decline("WHERE CURRENT OF needs a condition on the key"),
            _ => {
                let Some(strays) = self.strays(target, block, &|_| true) else {
                    let is_view = |&source: &SourceId| {
                        let found = &analysis.sources[source];
                        matches!(found.kind, SourceKind::View(..)) && found.mention.is_some()
                    };
                    if let Some(view) = self.live(block).find(is_view) {
                        return Err(self.expand_view(view));
                    }
                    return decline(
                        "it writes a distributed table with values that only the home shard can compute for each row",
                    );
                };
                self.bring(target, &strays)?;
                Ok(Write {
                    sql: self.announcing(query),
                    target: self.target(target),
                    work: Work::Modify(table.oid),
                    verb,
                    position: None,
                })
            }
        }
    }

    /// The update runs on the row's old shard, where nothing of its new key can be read.
    fn check_movable(&self, table: &Table, query: &Query) -> Planned<()> {
        let catalog = self.names.catalog;
        let returning = query.body.returning().map(|(_, returning)| returning);
        let reads = catalog.effects_of_use(table, true).reads;
        let why =
            if returning.iter().flat_map(|returning| &returning.items).filter_map(Item::expr).any(Expr::has_subquery) {
                "RETURNING has a subquery"
            } else if reads.iter().filter_map(|&oid| catalog.table(oid)).any(|other| other.distribution().is_some()) {
                "its triggers, policies or checks read distributed tables"
            } else {
                return Ok(());
            };
        let reason = format!("cannot change the distribution key of rows of \"{}\": {why}", table.name);
        Err(SqlError::refusal(reason, "Delete the rows and insert them with the new key, in one transaction.").into())
    }

    /// The statement with a first condition that tells the proxy when it has its snapshot.
    fn announcing(&self, query: &Query) -> String {
        let end = query.body.returning().map_or(query.span.end, |(_, returning)| returning.span.start);
        let filter = query.body.filter().map(|filter| filter.span);
        let head = self.render(Span::new(query.span.start, filter.map_or(end, |filter| filter.start - 1)));
        let own = filter.map_or(String::new(), |filter| format!(" AND ({})", self.render(filter)));
        format!("{head} WHERE (SELECT pgweave.started()){own} {}", self.render(Span::new(end, query.span.end)))
            .trim()
            .into()
    }

    /// Each source row goes to the shard of the key that it is matched on, where it is also inserted if it must be.
    fn merge(&mut self, block: BlockId, target: SourceId, table: &Arc<Table>, merge: &Merge) -> Planned<Write> {
        let (analysis, span) = (self.analysis, self.query(block)?.span);
        let (Some(distribution), &[_, source]) = (table.distribution(), &analysis.blocks[block].sources[..]) else {
            return decline("its source is a join");
        };
        let Some(keys) = self.merge_keys(target, source, merge) else {
            return decline("its ON condition does not equate the distribution key with a column of the source");
        };
        for clause in &merge.clauses {
            let MergeAction::Insert { columns, values } = &clause.action else { continue };
            let value = |index: usize| match columns.is_empty() {
                true => values.get(index),
                false => values.get(columns.iter().position(|name| *name == table.columns[index].name)?),
            };
            let given = |index| value(index).filter(|value| !matches!(value.kind, ExprKind::Default));
            let var = |index| analysis.var_at(given(index)?.as_column()?.span);
            let computed = (0..table.columns.len())
                .any(|index| given(index).is_none() && needs_computing(self.names.catalog, &table.columns[index]));
            if computed
                || distribution
                    .key
                    .iter()
                    .zip(&keys)
                    .any(|(key, &matched)| var(key.index) != Some(matched) || key.typmod != -1)
            {
                return decline("its INSERT does not give the key that ON matches, or leaves a sequence to draw from");
            }
        }
        let others = self
            .live_blocks(block)
            .filter(|&inner| analysis.blocks[inner].parent == Some(block) && analysis.blocks[inner].view.is_none());
        let others: Vec<BlockId> =
            others.filter(|&inner| !merge.source_span.contains(analysis.blocks[inner].span)).collect();
        if analysis.blocks[block].home || others.iter().any(|&inner| !self.stands_alone(inner)) {
            return decline("its actions need other shards for each row");
        }
        others.into_iter().try_for_each(|inner| self.materialize(inner).map(drop))?;

        let found = &analysis.sources[source];
        if found.mention.is_some() && !self.draft.replaced.contains(&source) {
            self.fetch(source)?;
        }
        let inner =
            self.live_blocks(block).filter(|&inner| analysis.blocks[inner].parent == Some(block)).collect::<Vec<_>>();
        inner.into_iter().try_for_each(|inner| self.localize(inner))?;
        let rows = format!("SELECT * FROM {}", self.render(merge.source_span));
        let columns = &self.describe(&rows)?.columns;
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        let position = |(&var, key): (&usize, &KeyColumn)| {
            let index = names.iter().position(|name| *name == analysis.vars[var].name)?;
            (KeyType::from_oid(columns[index].type_oid)?.family() == key.kind.family()).then_some(index)
        };
        let Some(key) = keys.iter().zip(&distribution.key).map(position).collect() else {
            return decline("its source's key has another type than the distribution key");
        };
        let gathered = self.gather(&rows, self.finisher(block).0, Work::Compute)?;
        self.deal(&gathered, Repartition::new(distribution, key), false);
        self.edit(merge.source_span, format!("({}) {}", self.select_from(&gathered, &names), quote_name(&found.name)));
        let everywhere = merge.clauses.iter().any(|clause| clause.by_source);
        let target = if everywhere {
            Target::Pruned(KeyFilter::unlimited(distribution))
        } else {
            Target::Repartitioned(gathered.stage)
        };
        Ok(Write { sql: self.render(span), target, work: Work::Store, verb: "MERGE", position: None })
    }

    /// The column of the source that `ON` equates with each key column.
    fn merge_keys(&self, target: SourceId, source: SourceId, merge: &Merge) -> Option<Vec<usize>> {
        let analysis = self.analysis;
        let pairs = merge.on.conjuncts().iter().filter_map(Expr::as_equal_columns);
        let pairs = pairs.filter_map(|(a, b)| analysis.var_at(a.span).zip(analysis.var_at(b.span)));
        let pairs: Vec<_> = pairs.flat_map(|(a, b)| [(a, b), (b, a)]).collect();
        let partner =
            |key| pairs.iter().find(|pair| pair.0 == key && analysis.vars[pair.1].source == source).map(|pair| pair.1);
        analysis.key_vars(target).into_iter().map(partner).collect()
    }
}
