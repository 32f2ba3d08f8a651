//! Brings rows to the proxy, and gives them back to Postgres as typed arrays.

use std::collections::BTreeSet;

use tokio_postgres::types::Type;

use super::builder::{DraftSubplan, Planned, Planner, decline};
use super::steps::{Repartition, Target, Work};
use crate::bind::{BlockId, SourceId, SourceKind, VarId};
use crate::catalog::{FIRST_USER_OID, Placement, TableColumn};
use crate::sql::calls::{called_names, subscripted_names};
use crate::sql::quote_name;
use crate::sql::tree::{Body, GroupBy, Name, Span};
use crate::wire::Oid;
use crate::wire::oid::{INT8_ARRAY, TEXT, TEXT_ARRAY};

#[derive(Clone)]
pub(super) struct Gathered {
    pub stage: usize,
    pub first_slot: usize,
    /// How each column is read from `rows.cN`.
    pub values: Vec<String>,
    /// For a relation, the column that each is.
    pub vars: Vec<VarId>,
    /// The rows expected, and their share of the relation.
    pub rows: f64,
    pub share: f64,
}

/// A column's type and collation.
pub(super) type GatheredKind = (Oid, Option<String>);

pub(super) fn numbered(prefix: &str, count: usize) -> Vec<String> {
    (1..=count).map(|number| format!("{prefix}{number}")).collect()
}

fn system_type(column: &str) -> Oid {
    match column {
        "ctid" => Type::TID,
        "cmin" | "cmax" => Type::CID,
        _ => Type::XID,
    }
    .oid()
}

impl Planner<'_> {
    pub fn kinds(&self, sql: &str) -> Planned<Vec<GatheredKind>> {
        let answer = self.describe(sql)?;
        let collation = |index: usize| answer.collations.get(index).cloned().flatten();
        Ok(answer.columns.iter().enumerate().map(|(index, column)| (column.type_oid, collation(index))).collect())
    }

    pub fn gather(&mut self, sql: &str, target: Target, work: Work) -> Planned<Gathered> {
        self.gather_as(sql, &self.kinds(sql)?, target, work)
    }

    /// Built-in scalars travel in binary. All else travels as text, since its binary form may hold a shard's OIDs.
    pub fn gather_as(&mut self, sql: &str, kinds: &[GatheredKind], target: Target, work: Work) -> Planned<Gathered> {
        if !self.stepwise && work == Work::Read && self.reads_inputs(sql) {
            return decline("it would read a table after its snapshot");
        }
        let (stage, first_slot) = (self.draft.subplans.len(), self.draft.slots.len());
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
            self.draft.slots.push((stage, columns.len(), array.unwrap_or(TEXT_ARRAY)));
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
            // Only the number of rows matters.
            self.draft.slots.push((stage, 0, TEXT_ARRAY));
            columns.push(TEXT);
            sent.push("NULL::pg_catalog.text".into());
        }
        let names =
            if kinds.is_empty() { String::new() } else { format!(" ({})", numbered("c", kinds.len()).join(", ")) };
        let sql = match work {
            Work::Compute | Work::Read => format!("SELECT {} FROM ({sql}) part{names}", sent.join(", ")),
            Work::Store | Work::Modify(_) => {
                format!("WITH part{names} AS ({sql}) SELECT {} FROM part", sent.join(", "))
            }
        };
        self.draft.subplans.push(DraftSubplan { sql, target, work, columns, repartition: None, narrowed: None });
        Ok(Gathered { stage, first_slot, values, vars: Vec::new(), rows: f64::MAX, share: 1.0 })
    }

    fn reads_inputs(&self, sql: &str) -> bool {
        !self.fragment(sql, Target::Any, Work::Read).inputs.is_empty()
    }

    fn slot(&self, slot: usize) -> String {
        format!("pg_catalog.unnest(${})", self.description.parameters.len() + slot + 1)
    }

    /// The `FROM` item that [`Gathered::values`] read.
    pub fn rows_of(&self, gathered: &Gathered) -> String {
        let slots = (gathered.first_slot..self.draft.slots.len())
            .take_while(|&slot| self.draft.slots[slot].0 == gathered.stage);
        let arrays: Vec<String> = slots.map(|slot| self.slot(slot)).collect();
        format!("ROWS FROM ({}) rows ({})", arrays.join(", "), numbered("c", arrays.len()).join(", "))
    }

    /// A query for the rows, with these names for their columns.
    pub fn select_from(&self, gathered: &Gathered, names: &[String]) -> String {
        Self::select_among(gathered, names, &self.rows_of(gathered))
    }

    fn select_among(gathered: &Gathered, names: &[String], rows: &str) -> String {
        let items: Vec<String> =
            gathered.values.iter().zip(names).map(|(value, name)| format!("{value} AS {}", quote_name(name))).collect();
        format!("SELECT {} FROM {rows}", items.join(", "))
    }

    /// Sends each row only to the shard of its key. With `numbered`, the rows get their position as a last column.
    pub fn deal(&mut self, gathered: &Gathered, deal: Repartition, numbered: bool) {
        let stage = &mut self.draft.subplans[gathered.stage];
        stage.repartition = Some(deal);
        self.draft.slots.extend(numbered.then_some((gathered.stage, stage.columns.len(), INT8_ARRAY)));
    }

    /// Where a relation can be read by itself, and into how many parts it is split.
    pub fn home_of(&self, source: SourceId) -> Planned<Target> {
        let found = &self.analysis.sources[source];
        Ok(match &found.kind {
            SourceKind::Table(table) if table.distribution().is_some() => {
                self.analysis.key_filter(source).map_or(Target::Home, Target::Pruned)
            }
            SourceKind::Table(table) if table.placement == Placement::Reference && !self.needs_home(source) => {
                Target::Any
            }
            &SourceKind::View(_, inner) => match self.target_for_whole(inner) {
                Some(target) => target,
                None => return Err(self.expand_view(source)),
            },
            _ => Target::Home,
        })
    }

    /// A query for the rows of a relation that can matter, and their columns that do.
    fn scan_sql(&self, source: SourceId, columns: &[String], conditions: &[String]) -> Planned<String> {
        let found = &self.analysis.sources[source];
        let Some(mention) = found.mention else { return decline("part of a view needs a plan of its own") };
        let span = Span::new(mention.span.start + usize::from(mention.whole_query), mention.span.end);
        let columns: Vec<String> = columns.iter().map(|name| quote_name(name)).collect();
        let filter =
            if conditions.is_empty() { String::new() } else { format!(" WHERE ({})", conditions.join(") AND (")) };
        Ok(format!("SELECT {} FROM {}{filter}", columns.join(", "), self.render(span)))
    }

    fn filters(&self, source: SourceId) -> Vec<String> {
        self.analysis.sources[source].filters.iter().map(|filter| self.render(filter.span)).collect()
    }

    /// The rows that a relation has after its own conditions, and before them.
    pub fn size(&self, source: SourceId) -> Planned<(f64, f64)> {
        let parts = match self.home_of(source)? {
            Target::Pruned(key_filter) if !key_filter.has_keys() => key_filter.distribution.shards.len() as f64,
            _ => 1.0,
        };
        let whole = self.estimate(&self.scan_sql(source, &[], &[])?)? * parts;
        let filtered = self.estimate(&self.scan_sql(source, &[], &self.filters(source))?)? * parts;
        let pinned = self.analysis.key_filter(source).is_some_and(|key_filter| key_filter.has_keys());
        Ok((filtered, if pinned { whole.max(filtered * 10.0) } else { whole }))
    }

    /// Rows already gathered whose values limit a column of the relation, where that is likely to pay.
    fn key_filters(&self, source: SourceId, rows: f64) -> Vec<(VarId, &Gathered, usize)> {
        let useful = |gathered: &&Gathered| gathered.share < 0.5 && gathered.rows <= rows;
        let best = |var: VarId| {
            let limiters: BTreeSet<VarId> = self.analysis.limiters(var);
            let options = self.draft.fetched.values().filter(useful);
            let options = options.filter_map(|gathered| {
                Some((var, gathered, gathered.vars.iter().position(|var| limiters.contains(var))?))
            });
            options.min_by(|a, b| a.1.rows.total_cmp(&b.1.rows))
        };
        self.analysis.sources[source]
            .vars
            .iter()
            .copied()
            .filter(|&var| self.analysis.vars[var].used)
            .filter_map(best)
            .collect()
    }

    /// The rows that fetching the relation is expected to bring, and their share of it.
    pub fn expected(&self, source: SourceId) -> Planned<(f64, f64)> {
        let (filtered, whole) = self.size(source)?;
        let kept = self.key_filters(source, filtered).iter().map(|filter| filter.1.share).fold(1.0, f64::min);
        Ok((filtered * kept, filtered * kept / whole.max(1.0)))
    }

    /// Gathers a table or view, and puts the rows in its place.
    pub fn fetch(&mut self, source: SourceId) -> Planned<Gathered> {
        let (found, analysis) = (&self.analysis.sources[source], self.analysis);
        let (SourceKind::Table(table) | SourceKind::View(table, _)) = &found.kind else {
            return decline("a system table would have to move");
        };
        // FOR UPDATE reaches into FROM, and not into a subquery of a condition.
        let above =
            |&block: &BlockId| analysis.blocks[block].parent.filter(|_| !analysis.blocks[block].feeds.is_empty());
        let locked = std::iter::successors(Some(found.block), above).any(|block| analysis.blocks[block].locks);
        // System columns travel as plain ones, which a star would show.
        let mut outputs =
            analysis.blocks[found.block..analysis.blocks[found.block].end].iter().flat_map(|block| &block.outputs);
        let is_shown = found.whole_row || outputs.any(|output| output.sql.is_some());
        let system = &found.system_columns;
        if locked || system.contains("tableoid") || !system.is_empty() && (is_shown || !found.needs_first_copy()) {
            return decline(format!(
                "rows of \"{}\" would have to leave their shard, where they cannot be locked and have no system columns",
                table.name
            ));
        }
        let vars: Vec<VarId> =
            found.vars.iter().copied().filter(|&var| found.whole_row || analysis.vars[var].used).collect();
        let names = vars.iter().map(|&var| analysis.vars[var].name.clone());
        let names = Vec::from_iter(names.chain(system.iter().map(|&name| name.into())));
        let (own, (rows, share)) = (self.filters(source), self.expected(source)?);
        let by_keys = |(var, gathered, column): (VarId, &Gathered, usize)| {
            format!(
                "{} IN (SELECT * FROM {})",
                quote_name(&analysis.vars[var].name),
                self.slot(gathered.first_slot + column)
            )
        };
        let keys = self.key_filters(source, self.size(source)?.0).into_iter().map(by_keys);
        let narrowed = self.scan_sql(source, &names, &Vec::from_iter(own.iter().cloned().chain(keys)))?;
        let sql = if self.stepwise { narrowed.clone() } else { self.scan_sql(source, &names, &own)? };
        let columns: Vec<&TableColumn> = vars.iter().map(|var| &table.columns[var - found.vars[0]]).collect();
        let kinds = columns.iter().map(|column| (column.base_type, column.collation.clone()));
        let kinds: Vec<GatheredKind> = kinds.chain(system.iter().map(|name| (system_type(name), None))).collect();
        let mut gathered =
            Gathered { vars, rows, share, ..self.gather_as(&sql, &kinds, self.home_of(source)?, Work::Read)? };
        let stage = &mut self.draft.subplans[gathered.stage];
        stage.narrowed =
            (narrowed != sql).then(|| stage.sql.replacen(&format!("({sql})"), &format!("({narrowed})"), 1));
        // A cast checks the value again, which can fail for an old row, or for the NULL of a view's outer join.
        let may_fail =
            |column: &TableColumn| table.definition.is_some() || self.names.catalog.may_reject_stored(column);
        let is_cast = |column: &TableColumn| {
            column.is_domain && (!may_fail(column) || found.whole_row || self.can_tell_domains())
        };
        for (value, column) in gathered.values.iter_mut().zip(columns).filter(|(_, column)| is_cast(column)) {
            *value = format!("CAST({value} AS {})", column.sql_type);
        }
        let rows = self.matching_rows(source, &gathered).unwrap_or_else(|| self.rows_of(&gathered));
        let relation = match found.whole_row {
            true => {
                let rows = format!("SELECT ROW({})::{} FROM {rows}", gathered.values.join(", "), table.sql_name());
                let names: Vec<String> = names.iter().map(|name| quote_name(name)).collect();
                format!("pg_catalog.unnest(ARRAY({rows})) {} ({})", quote_name(&found.name), names.join(", "))
            }
            false => format!("({}) {}", Self::select_among(&gathered, &names, &rows), quote_name(&found.name)),
        };
        self.replace(source, &relation);
        self.keep_grouping_valid(source)?;
        self.draft.fetched.insert(source, gathered.clone());
        Ok(gathered)
    }

    /// The statement may treat a domain's value otherwise than its base type's.
    fn can_tell_domains(&self) -> bool {
        let (tokens, catalog) = (self.tokens, self.names.catalog);
        let is_own =
            |name: String| catalog.functions(&Name { schema: None, name }).any(|each| each.schema != "pg_catalog");
        let tells =
            |name: String| name.starts_with("array") || ["pg_typeof", "row"].contains(&name.as_str()) || is_own(name);
        called_names(tokens).chain(subscripted_names(tokens)).any(|(_, name)| tells(name))
    }

    /// Puts a `FROM` item in the place of a named relation.
    pub fn replace(&mut self, source: SourceId, relation: &str) {
        let (found, analysis) = (&self.analysis.sources[source], self.analysis);
        if let Some(mention) = found.mention {
            self.edit(
                mention.span,
                if mention.whole_query { format!("SELECT * FROM {relation}") } else { relation.into() },
            );
        }
        for reference in
            analysis.references.iter().filter(|reference| reference.qualified && reference.source == Some(source))
        {
            self.edit(reference.span, self.tokens.source(Span::new(reference.span.end - 3, reference.span.end)).into());
        }
        self.draft.replaced.insert(source);
        if let SourceKind::View(_, inner) = found.kind {
            self.absorb(inner);
        }
    }

    /// The token just before the first element.
    pub fn group_keyword(&self, group: &GroupBy) -> Span {
        let first = group.items.first().map_or(group.span.end, |item| item.span.start);
        Span::new(first - 1, first)
    }

    /// Postgres lets a query select any column of a table whose primary key it groups by. Gathered rows have no key.
    fn keep_grouping_valid(&mut self, source: SourceId) -> Planned<()> {
        let (found, analysis) = (&self.analysis.sources[source], self.analysis);
        let (Some(table), Body::Select(select)) = (found.table(), &self.query(found.block)?.body) else {
            return Ok(());
        };
        let Some((group, key)) = select.group_by.as_ref().zip(table.primary_key()) else { return Ok(()) };
        let key: Vec<VarId> = key.iter().filter_map(|name| Some(found.vars[table.column_index(name)?])).collect();
        let grouped = &analysis.blocks[found.block].grouped;
        if !key.iter().all(|var| grouped.contains(var)) {
            return Ok(());
        }
        let name = quote_name(&found.name);
        let others = found.vars.iter().filter(|&var| analysis.vars[*var].used && !grouped.contains(var));
        let mut more: String =
            others.map(|&var| format!(" {name}.{},", quote_name(&analysis.vars[var].name))).collect();
        more.extend(found.whole_row.then(|| format!(" {name},")));
        more.extend(found.system_columns.iter().map(|column| format!(" {name}.{column},")));
        let keyword = self.group_keyword(group);
        self.edit(keyword, self.render(keyword) + &more);
        Ok(())
    }
}
