//! Makes subplans. Their rows come to the proxy, and go back to Postgres as one typed array for each column.

use super::planner::{DraftSubplan, IntermediateResult, Planned, Planner, Stop, decline};
use crate::bind::{ROW_ID, Reference, Source, SourceId, SourceKind, VarId};
use crate::catalog::{FIRST_USER_OID, Placement};
use crate::plan::steps::{Fallback, Repartition, Target, Work};
use crate::sql::quote_name;
use crate::sql::search::{is_cast_at, may_spell_tid};
use crate::sql::tree::{GroupBy, Span};
use crate::wire::Oid;
use crate::wire::oid::{INT8_ARRAY, TEXT, TEXT_ARRAY, TID};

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

/// A system column as it may leave its shard. `prefix` is the relation's name and a dot, or empty.
pub(super) fn portable_sql(source: &Source, prefix: &str, column: &str) -> String {
    match column {
        "ctid" if source.is_distributed() => format!("pgweave.ctid({prefix}ctid)"),
        "tableoid" => format!("{prefix}tableoid::pg_catalog.regclass"),
        _ => format!("{prefix}{column}"),
    }
}

fn uses_ctid(source: &Source) -> bool {
    source.is_distributed() && source.system_columns.contains("ctid") && !source.system_columns.contains(ROW_ID)
}

/// Plans again with each `ctid` made unique in the cluster. A statement on one shard sees the plain values, so none may
/// enter or leave this one.
pub(super) fn make_ctids_unique(planner: &Planner) -> Planned<()> {
    let (graph, tokens, catalog) = (planner.graph, planner.tokens, planner.names.catalog);
    let is_plain = |each: &&Reference| {
        let is_unique = each.span.start > 1 && tokens.name(each.span.start - 2).is_some_and(|name| name == "ctid");
        each.system_column == Some("ctid")
            && each.source.is_some_and(|source| uses_ctid(&graph.sources[source]))
            && !(is_unique && tokens.token(each.span.start - 1) == "(")
    };
    let mut plain = Vec::from_iter(graph.references.iter().filter(is_plain).map(|each| each.span));
    if plain.is_empty() {
        return Ok(());
    }
    let description = planner.description;
    let shown = description.columns.iter().flatten().map(|column| column.type_oid);
    let stored = graph.sources.iter().filter_map(Source::table).flat_map(|table| &table.columns);
    let mut types = shown.chain(description.parameters.iter().copied()).chain(stored.map(|column| column.base_type));
    let array = catalog.type_of(TID).and_then(|kind| kind.array);
    if types.any(|oid| oid == TID || Some(oid) == array)
        || may_spell_tid(tokens)
        || plain.iter().any(|&span| is_cast_at(tokens, span))
    {
        return decline("a ctid that it takes or returns does not name one row across shards");
    }
    plain.sort();
    let edit = |span: Span| (span, format!("pgweave.ctid({})", tokens.source(span)));
    Err(Stop::Restart(tokens.edited(&Vec::from_iter(plain.into_iter().map(edit)))))
}

/// Whether a view's definition reads `ctid`.
pub(super) fn has_hidden_ctid(planner: &Planner) -> bool {
    planner.graph.sources.iter().any(|source| uses_ctid(source) && source.mention.is_none())
}

fn is_placed(source: &Source) -> bool {
    source.table().is_some_and(|table| table.placement != Placement::Local)
}

/// Whether the column is a `regclass` or the like, of a table that is not only on the home shard.
pub(super) fn holds_oids(planner: &Planner, var: VarId) -> bool {
    let source = &planner.graph.sources[planner.graph.vars[var].source];
    let column = source.table().and_then(|table| table.columns.get(var - source.vars[0]));
    is_placed(source) && column.is_some_and(|column| planner.names.catalog.is_oid_alias(column.base_type))
}

/// Whether the statement may use an object's OID as a number. Clients know the home shard's.
pub(super) fn needs_home_oids(planner: &Planner) -> bool {
    let graph = planner.graph;
    let is_bare_oid = |reference: &Reference| {
        reference.source.is_some_and(|source| is_placed(&graph.sources[source]))
            && reference.system_column == Some("tableoid")
            && !reference.is_cast_to_regclass
    };
    let reads_catalog = graph.sources.iter().any(|source| matches!(source.kind, SourceKind::Unknown(_)));
    graph.references.iter().any(is_bare_oid)
        || reads_catalog && (0..graph.vars.len()).any(|var| graph.vars[var].used && holds_oids(planner, var))
}
