//! Makes subplans. Their rows come to the proxy, and go back to Postgres as one typed array for each column.

use super::planner::{DraftSubplan, IntermediateResult, Planned, Planner, decline};
use crate::bind::{SourceId, SourceKind};
use crate::catalog::FIRST_USER_OID;
use crate::plan::steps::{Fallback, Repartition, Target, Work};
use crate::sql::quote_name;
use crate::sql::tree::{GroupBy, Span};
use crate::wire::Oid;
use crate::wire::oid::{INT8_ARRAY, TEXT, TEXT_ARRAY};

/// A column's type and collation.
pub(super) type ColumnType = (Oid, Option<String>);

pub(super) fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (1..=count).map(|number| format!("{prefix}{number}")).collect()
}

impl Planner<'_> {
    pub fn kinds(&self, sql: &str) -> Planned<Vec<ColumnType>> {
        let answer = self.describe(sql)?;
        let collation = |index: usize| answer.collations.get(index).cloned().flatten();
        Ok(answer.columns.iter().enumerate().map(|(index, column)| (column.type_oid, collation(index))).collect())
    }

    pub fn gather(&mut self, sql: &str, target: Target, work: Work) -> Planned<IntermediateResult> {
        self.gather_as(sql, &self.kinds(sql)?, target, work)
    }

    /// Adds a subplan with columns of these types. Built-in scalars are transferred in binary. All else is transferred
    /// as text, since its binary form may hold a shard's OIDs.
    pub fn gather_as(
        &mut self,
        sql: &str,
        kinds: &[ColumnType],
        target: Target,
        work: Work,
    ) -> Planned<IntermediateResult> {
        if !self.stepwise && work == Work::Read && self.reads_inputs(sql) {
            return decline("it would read a table after its snapshot");
        }
        let (subplan, first_slot) = (self.draft.subplans.len(), self.draft.slots.len());
        let (mut sent, mut values, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        for (name, (oid, collation)) in numbered("c", kinds.len()).iter().zip(kinds) {
            let found =
                self.names.catalog.type_of(*oid).filter(|found| found.kind != 'p' && !found.name.starts_with("record"));
            let Some(found) = found else {
                return decline("a value of an anonymous type would have to move between shards");
            };
            let plain =
                *oid < FIRST_USER_OID && !found.is_array && found.has_binary && !self.names.catalog.is_oid_alias(*oid);
            let array = found.array.filter(|_| plain);
            self.draft.slots.push((subplan, columns.len(), array.unwrap_or(TEXT_ARRAY)));
            columns.push(array.map_or(TEXT, |_| *oid));
            sent.push(match array {
                Some(_) => name.clone(),
                None if found.kind == 'e' => format!("{name}::pg_catalog.text"),
                None => format!("pgweave.to_text({name})"),
            });
            let value =
                array.map_or_else(|| format!("CAST(rows.{name} AS {})", found.name), |_| format!("rows.{name}"));
            values.push(collation.as_ref().map_or(value.clone(), |collation| format!("{value} COLLATE {collation}")));
        }
        if kinds.is_empty() {
            // There are no columns, so a dummy column carries the number of rows.
            self.draft.slots.push((subplan, 0, TEXT_ARRAY));
            columns.push(TEXT);
            sent.push("NULL::pg_catalog.text".into());
        }
        let names =
            if kinds.is_empty() { String::new() } else { format!(" ({})", numbered("c", kinds.len()).join(", ")) };
        let sql = match work {
            Work::Compute | Work::Read | Work::Lock => format!("SELECT {} FROM ({sql}) part{names}", sent.join(", ")),
            Work::Store | Work::Modify => {
                format!("WITH part{names} AS ({sql}) SELECT {} FROM part", sent.join(", "))
            }
        };
        self.draft.subplans.push(DraftSubplan {
            sql,
            target,
            work,
            columns,
            repartition: None,
            semijoin: None,
            fallback: Fallback::None,
        });
        Ok(IntermediateResult { subplan, first_slot, values, vars: Vec::new(), rows: f64::MAX, share: 1.0 })
    }

    fn reads_inputs(&self, sql: &str) -> bool {
        !self.fragment(sql, Target::Any, Work::Read).inputs.is_empty()
    }

    pub fn slot(&self, slot: usize) -> String {
        format!("pg_catalog.unnest(${})", self.description.parameters.len() + slot + 1)
    }

    /// The `FROM` item that [`IntermediateResult::values`] refer to.
    pub fn rows_of(&self, gathered: &IntermediateResult) -> String {
        let slots = (gathered.first_slot..self.draft.slots.len())
            .take_while(|&slot| self.draft.slots[slot].0 == gathered.subplan);
        let arrays: Vec<String> = slots.map(|slot| self.slot(slot)).collect();
        format!("ROWS FROM ({}) rows ({})", arrays.join(", "), numbered("c", arrays.len()).join(", "))
    }

    /// A query for the intermediate result, with these names for its columns.
    pub fn select_from(&self, gathered: &IntermediateResult, names: &[String]) -> String {
        Self::select_among(gathered, names, &self.rows_of(gathered))
    }

    pub fn select_among(gathered: &IntermediateResult, names: &[String], rows: &str) -> String {
        let items: Vec<String> =
            gathered.values.iter().zip(names).map(|(value, name)| format!("{value} AS {}", quote_name(name))).collect();
        format!("SELECT {} FROM {rows}", items.join(", "))
    }

    /// Sends each row only to the shard of its key. With `numbered`, the rows get their position as a last column.
    pub fn repartition(&mut self, gathered: &IntermediateResult, repartition: Repartition, numbered: bool) {
        let subplan = &mut self.draft.subplans[gathered.subplan];
        subplan.repartition = Some(repartition);
        self.draft.slots.extend(numbered.then_some((gathered.subplan, subplan.columns.len(), INT8_ARRAY)));
    }

    /// Replaces a named relation with the `FROM` item `relation`.
    pub fn replace(&mut self, source: SourceId, relation: &str) {
        let (found, graph) = (&self.graph.sources[source], self.graph);
        if let Some(mention) = found.mention {
            self.edit(
                mention.span,
                if mention.whole_query { format!("SELECT * FROM {relation}") } else { relation.into() },
            );
        }
        for reference in
            graph.references.iter().filter(|reference| reference.qualified && reference.source == Some(source))
        {
            self.edit(reference.span, self.tokens.source(Span::new(reference.span.end - 3, reference.span.end)).into());
        }
        self.draft.replaced_sources.insert(source);
        if let SourceKind::View(_, inner) = found.kind {
            self.mark_replaced(inner);
        }
    }

    /// The last keyword of `GROUP BY`, after which more elements can be spliced in.
    pub fn group_keyword(&self, group: &GroupBy) -> Span {
        let first = group.items.first().map_or(group.span.end, |item| item.span.start);
        Span::new(first - 1, first)
    }
}
