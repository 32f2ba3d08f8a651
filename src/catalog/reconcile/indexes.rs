//! Which indexes are global, and where their entries go.

use std::collections::HashSet;

use super::declared::folded;
use super::draft::{DraftIndex, MapDraft, Placed, check_buckets};
use super::{ReconcileNeed, splits};
use crate::catalog::bounds::invalid;
use crate::catalog::index::IndexShape;
use crate::catalog::map::{DEFAULT_BUCKETS, IndexEntry, Layout};
use crate::catalog::snapshot::{Index, StoredRelation};
use crate::catalog::{Catalog, RelationKind};
use crate::config::IndexRule;
use crate::error::{Result, SqlError};
use crate::sql::calls::called_names;
use crate::sql::tree::Name;
use crate::sql::{Tokens, index_name, lex, quote_name};

impl<'a> MapDraft<'a> {
    /// Copies the old map's global indexes. A local index is matched by OID, which survives a rename, or else by name,
    /// which survives a change of a column's type.
    pub(super) fn carry_indexes(&mut self) {
        for mut entry in self.old.map.indexes.iter().cloned() {
            let was = self.old.resolve(&Name { schema: Some(entry.schema.clone()), name: entry.table.clone() }, &[]);
            let Some((was, relation)) = was.and_then(|was| Some((was, *self.relations.get(&was.oid)?))) else {
                continue;
            };
            let oid = was.indexes.iter().find(|index| index.name == entry.name).map(|index| index.oid);
            let renamed = relation.indexes.iter().find(|index| Some(index.oid) == oid);
            entry.name = renamed.map_or(entry.name, |index| index.name.clone());
            (entry.schema, entry.table) = (relation.schema.clone(), relation.name.clone());
            if local_index(relation, &entry.name).map_or(entry.builder.is_some(), |index| !index.inherited) {
                self.indexes.push(DraftIndex { table: relation.oid, entry, splits: Vec::new() });
            }
        }
    }

    fn index_entry(&mut self, relation: &StoredRelation, name: &str) -> &mut DraftIndex {
        let known = self.indexes.iter().position(|index| index.table == relation.oid && index.entry.name == name);
        let at = known.unwrap_or_else(|| {
            self.map.last_index += 1;
            let entry = IndexEntry {
                id: self.map.last_index,
                schema: relation.schema.clone(),
                table: relation.name.clone(),
                name: name.into(),
                group: None,
                declared: None,
                is_implied: false,
                spans_partitions: false,
                builder: None,
            };
            self.indexes.push(DraftIndex { table: relation.oid, entry, splits: Vec::new() });
            self.indexes.len() - 1
        });
        &mut self.indexes[at]
    }

    pub(super) fn declare_index(
        &mut self,
        relation: &StoredRelation,
        name: &str,
        layout: &Layout,
        splits: &[Vec<String>],
    ) -> Result<&mut IndexEntry> {
        if !matches!(relation.kind, RelationKind::Table | RelationKind::Partitioned) {
            let reason = format!("\"{}\" cannot have a global index", relation.name);
            return Err(SqlError::refusal(reason, "Index a table, or create a plain index."));
        }
        let index = self.index_entry(relation, name);
        (index.entry.declared, index.entry.group, index.splits) = (Some(layout.clone()), None, splits.into());
        Ok(&mut index.entry)
    }

    pub(super) fn apply_index_rule(
        &mut self,
        relation: &StoredRelation,
        rule: &IndexRule,
    ) -> Result<(), ReconcileNeed> {
        let names = Vec::from_iter(rule.columns.iter().map(|column| folded(relation, &column.name)));
        let name = rule.name.clone().unwrap_or_else(|| index_name(&relation.name, &names, "idx", |_| false));
        let Some(found) = local_index(relation, &name) else {
            let direction = |descending| if descending { " DESC" } else { "" };
            let keys =
                names.iter().zip(&rule.columns).map(|(name, column)| quote_name(name) + direction(column.descending));
            let include =
                Vec::from_iter(rule.include.iter().map(|name| quote_name(&folded(relation, name)))).join(", ");
            return Err(ReconcileNeed::Ddl(format!(
                "CREATE {}INDEX {} ON {} ({}){}",
                if rule.unique { "UNIQUE " } else { "" },
                quote_name(&name),
                relation.sql_name(),
                Vec::from_iter(keys).join(", "),
                if include.is_empty() { include } else { format!(" INCLUDE ({include})") }
            )));
        };
        if found.unique != rule.unique || !found.keys.iter().map(|key| key.column.as_ref()).eq(names.iter().map(Some)) {
            return Err(invalid(format!("index \"{name}\" exists, with another definition")).into());
        }
        if self.index_entry(relation, &name).entry.declared.is_none() {
            let layout = match &rule.split_at {
                Some(_) => Layout::Range,
                None => Layout::Hash { columns: if rule.unique { names.len() } else { 1 }, buckets: rule.bucket_count },
            };
            self.declare_index(
                relation,
                &name,
                &layout,
                &splits::literals(rule.split_at.as_deref().unwrap_or_default()),
            )?;
        }
        Ok(())
    }

    pub(super) fn end_build(&mut self, id: u32) {
        self.indexes.retain_mut(|DraftIndex { table, entry, .. }| {
            entry.builder.take_if(|_| entry.id == id).is_none()
                || local_index(self.relations[table], &entry.name).is_some()
        });
    }

    /// Whether a constraint's index lacks the distribution key, so that the shards cannot each enforce it alone.
    fn needs_global(&self, relation: &StoredRelation, index: &Index) -> bool {
        let Some(placed) = self.placed.get(&relation.oid).filter(|placed| !placed.key().is_empty()) else {
            return false;
        };
        let compared =
            relation.uniques.iter().find(|unique| unique.name == index.name).map_or(&[][..], |each| &each.columns);
        (index.unique || index.exclusion.is_some()) && !placed.key().iter().all(|column| compared.contains(column))
    }

    /// Whether a global index would repay its upkeep. A user's function might also fail under the empty search path that
    /// the capture triggers have.
    fn serves_lookups(&self, relation: &StoredRelation, index: &Index, entry: &IndexEntry) -> bool {
        let key = self.placed.get(&relation.oid).map_or(&[][..], Placed::key);
        let calls_users_code = |text: &String| {
            let mut list = Vec::new();
            lex(text, &mut list);
            let is_users = |name: &str| self.old.functions_named(name).iter().any(|each| each.schema != "pg_catalog");
            called_names(Tokens { text, list: &list }).any(|(_, name)| is_users(&name))
        };
        !key.is_empty()
            && !index.keys.iter().map(|each| &each.sql).chain(&index.predicate).any(calls_users_code)
            && IndexShape::of(self.schema, relation, key, index, entry).is_ok_and(|shape| shape.key.first() == Some(&0))
    }

    pub(super) fn place_indexes(&mut self) -> Result<(), ReconcileNeed> {
        let known = HashSet::<_>::from_iter(self.indexes.iter().map(|each| (each.table, each.entry.name.clone())));
        for relation in self.relations.clone().into_values() {
            for index in relation.indexes.iter().filter(|index| !index.inherited) {
                if self.needs_global(relation, index) && !known.contains(&(relation.oid, index.name.clone())) {
                    self.index_entry(relation, &index.name);
                    let (name, table) = (&index.name, &relation.name);
                    self.notices.push(format!(
                        "\"{name}\" of table \"{table}\" lacks the distribution key, so it is a global index"
                    ));
                }
            }
        }
        for mut index in std::mem::take(&mut self.indexes) {
            let relation = self.relations[&index.table];
            let found = local_index(relation, &index.entry.name)
                .filter(|local_index| local_index.valid || index.entry.builder.is_none());
            let entry = &mut index.entry;
            if let Some(local_index) = found.filter(|_| entry.is_implied) {
                if !self.serves_lookups(relation, local_index, entry) {
                    (entry.is_implied, entry.declared, entry.group) = (false, None, None);
                } else if entry.group.is_none() {
                    let (name, table) = (&entry.name, &relation.name);
                    self.notices
                        .push(format!("\"{name}\" is a global index, since its primary key places table \"{table}\""));
                }
            }
            if entry.declared.is_none() && !found.is_some_and(|local_index| self.needs_global(relation, local_index)) {
                // A concurrent build must still find its entry.
                self.indexes.extend(entry.builder.is_some().then_some(index));
                continue;
            }
            index.entry.group = match found.filter(|_| self.placed.get(&relation.oid) != Some(&Placed::Reference)) {
                Some(local_index) => Some(self.group_for_index(relation, local_index, &index)?),
                None => None,
            };
            self.indexes.push(index);
        }
        Ok(())
    }

    fn group_for_index(
        &mut self,
        relation: &StoredRelation,
        local_index: &Index,
        index: &DraftIndex,
    ) -> Result<u32, ReconcileNeed> {
        let key = self.placed.get(&relation.oid).map_or(&[][..], Placed::key);
        let shape = IndexShape::of(self.schema, relation, key, local_index, &index.entry)?;
        let columns = Vec::from_iter(shape.key.iter().map(|&field| &shape.columns[field]));
        let families =
            Vec::from_iter(columns.iter().filter_map(|column| Some(column.key_type()?.family().name().to_owned())));
        let kept = index
            .entry
            .group
            .and_then(|id| self.map.group(id))
            .filter(|group| group.families == families && self.sorts_like(group, columns.iter().copied()));
        let group = match (kept, &index.entry.declared) {
            (Some(group), _) => group.id,
            (_, Some(Layout::Range)) => {
                self.range_group(&columns, &Vec::from_iter(local_index.keys.iter().map(|key| key.descending)))
            }
            (_, Some(Layout::Hash { buckets, .. })) => {
                check_buckets(*buckets)?;
                self.map.group_for(families, buckets.unwrap_or(DEFAULT_BUCKETS), false)
            }
            (_, None) => self.map.group_for(families, DEFAULT_BUCKETS, false),
        };
        self.split(group, &local_index.name, &index.splits).map(|()| group)
    }

    /// Gives a new id, and so a new index table, to each index whose stored entries are no longer right. Returns
    /// whether any got one.
    pub(super) fn renew_indexes(&mut self, new: &Catalog) -> bool {
        let last = self.map.last_index;
        for entry in &mut self.map.indexes {
            let Some((index, was)) = new.index(entry.id).zip(self.old.index(entry.id)) else { continue };
            let Some((table, old)) = new.table(index.table).zip(self.old.table(was.table)) else { continue };
            let fields = index.fields.iter().filter_map(|field| table.columns.get(field.column?));
            let mut used = fields.chain(index.local_index.uses.iter().filter_map(|name| table.column(name)));
            let is_retyped = used.any(|column| self.changes.retyped.contains(&(table.oid, column.number)));
            if is_retyped
                || !index.index_table.is_placed_like(&was.index_table)
                || !index.has_entries_of(table, was, old)
            {
                self.map.last_index += 1;
                if self.map.dangling.remove(&entry.id).is_some() {
                    self.map.dangling.insert(self.map.last_index, None);
                }
                entry.id = self.map.last_index;
            }
        }
        self.map.last_index != last
    }
}

fn local_index<'a>(relation: &'a StoredRelation, name: &str) -> Option<&'a Index> {
    relation.indexes.iter().find(|index| index.name == name).map(|index| &**index)
}
