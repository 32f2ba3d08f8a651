//! Applies the placements that users ask for, by function calls, DDL or rules in the configuration.

use super::draft::{MapDraft, Placed, check_buckets, key_families};
use super::splits::{bucket_points, literals};
use super::{PlacementRequest, ReconcileNeed, Spread};
use crate::catalog::RelationKind;
use crate::catalog::bounds::invalid;
use crate::catalog::map::{DEFAULT_BUCKETS, FunctionEntry};
use crate::catalog::snapshot::StoredRelation;
use crate::config::{RulePlacement, TableRule};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::MAX_KEY_COLUMNS;
use crate::sql::{Tokens, lex};
use crate::wire::Oid;

/// Which colocation group a table is to join. The numbers are bucket counts.
pub(super) enum GroupChoice {
    Default(Option<u32>),
    Apart(Option<u32>),
    With(Oid),
}

impl GroupChoice {
    fn asked(buckets: Option<u32>, with: Option<Oid>, apart: bool) -> Self {
        with.map_or(if apart { Self::Apart(buckets) } else { Self::Default(buckets) }, Self::With)
    }
}

/// The column that a configuration rule names: as written if the table has such a column, and otherwise in lower case.
pub(super) fn folded(relation: &StoredRelation, name: &str) -> String {
    if relation.column(name).is_some() { name.into() } else { name.to_lowercase() }
}

impl<'a> MapDraft<'a> {
    /// The relation that a configuration rule names. The name is in SQL syntax, and its schema defaults to `public`.
    fn named(&self, text: &str) -> Option<&'a StoredRelation> {
        let mut list = Vec::new();
        lex(text, &mut list);
        let (name, _) = Tokens { text, list: &list }.qualified_name(0)?;
        let schema = name.schema.as_deref().unwrap_or("public");
        self.relations.values().copied().find(|relation| relation.schema == schema && relation.name == name.name)
    }

    pub(super) fn apply_rule(&mut self, rule: &TableRule) -> Result<(), ReconcileNeed> {
        let Some(relation) = self.named(&rule.name) else { return Ok(()) };
        let applied = self.place_by_rule(relation, &rule.placement);
        let applied =
            applied.and_then(|()| rule.indexes.iter().try_for_each(|index| self.apply_index_rule(relation, index)));
        applied.map_err(|need| {
            let ReconcileNeed::Fail(error) = need else { return need };
            let message = format!("the shard map's rule for \"{}\" cannot hold: {}", rule.name, error.message());
            error.with(b'M', message).hint("Change or remove that [[tables]] entry, and reload pgweave.").into()
        })
    }

    fn place_by_rule(&mut self, relation: &StoredRelation, placement: &RulePlacement) -> Result<(), ReconcileNeed> {
        match placement {
            RulePlacement::Reference => self.choose_reference(relation)?,
            RulePlacement::Hash { columns, bucket_count, colocate_with } => {
                let colocation = match colocate_with.as_deref() {
                    None | Some("default") => GroupChoice::Default(*bucket_count),
                    Some("none") => GroupChoice::Apart(*bucket_count),
                    Some(other) => GroupChoice::With(self.named(other).map_or(0, |other| other.oid)),
                };
                self.distribute(relation, columns.iter().map(|name| folded(relation, name)).collect(), colocation)?;
            }
            RulePlacement::Range { columns, split_at } => {
                let key = Vec::from_iter(columns.iter().map(|column| folded(relation, &column.name)));
                let descending = Vec::from_iter(columns.iter().map(|column| column.descending));
                let order = self.group_of(relation.oid).ok().and_then(|id| self.map.group(id)?.order.as_ref());
                let holds =
                    order.is_some_and(|order| order.columns.iter().map(|each| &each.descending).eq(&descending));
                if !holds || self.placed[&relation.oid].key() != key {
                    self.place_by_range(relation, &key, &descending, &literals(split_at))?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn apply_request(&mut self, request: &PlacementRequest) -> Result<(), ReconcileNeed> {
        match request {
            PlacementRequest::Reference { table } => self.choose_reference(self.relation(*table)?)?,
            PlacementRequest::Hash { table, column, buckets, colocate_with, apart } => {
                self.distribute(
                    self.relation(*table)?,
                    vec![column.clone()],
                    GroupChoice::asked(*buckets, *colocate_with, *apart),
                )?;
            }
            PlacementRequest::Alter { table, column, buckets, colocate_with, apart } => {
                let relation = self.relation(*table)?;
                let Some(Placed::Keyed { group, key }) = self.placed.remove(table) else {
                    let message = format!("table \"{}\" has no distribution column", relation.name);
                    return Err(SqlError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                        .hint("Call create_distributed_table.")
                        .into());
                };
                self.by_primary_key.remove(table);
                let kept =
                    self.map.group(group).filter(|group| group.order.is_none()).map(|group| group.bucket_count());
                let key = column.clone().map_or(key, |column| vec![column]);
                self.distribute(relation, key, GroupChoice::asked(buckets.or(kept), *colocate_with, *apart))?;
            }
            PlacementRequest::Local { table } => {
                self.placed.remove(table);
                self.by_primary_key.remove(table);
                self.kept_local.insert(*table);
                self.chosen.insert(*table);
            }
            PlacementRequest::Function { schema, name, argument, argument_name, colocate_with } => {
                let group = self.group_of(*colocate_with)?;
                self.map.functions.retain(|entry| entry.schema != *schema || entry.name != *name);
                let (schema, name, argument_name) = (schema.clone(), name.clone(), argument_name.clone());
                self.map.functions.push(FunctionEntry { schema, name, argument: *argument, argument_name, group });
            }
            PlacementRequest::Declare(declared) => {
                self.map.declarations.retain(|old| (&old.schema, &old.name) != (&declared.schema, &declared.name));
                self.map.declarations.push(declared.clone());
            }
            // See `by_column.rs`.
            PlacementRequest::Family(_) | PlacementRequest::Stop(_) => {}
            PlacementRequest::Key { table, key, spread } => {
                let relation = self.relation(*table)?;
                self.placed.remove(table);
                // Any prefix of a key can place the rows, so use the longest whose types are supported.
                let is_fit = |name: &&String| relation.column(name).is_some_and(|column| column.key_type().is_some());
                let key = &key[..key.iter().take_while(is_fit).count().clamp(1, MAX_KEY_COLUMNS).min(key.len())];
                match spread {
                    Spread::Hash { buckets } => {
                        self.distribute(relation, key.into(), GroupChoice::Default(*buckets))?
                    }
                    Spread::Range { descending, splits }
                        if splits.is_empty()
                            && let Some(points) = bucket_points(relation, key, descending) =>
                    {
                        self.place_by_range(relation, key, descending, &points)?;
                        let (name, count) = (&relation.name, points.len() + 1);
                        self.notices.push(format!("table \"{name}\" is split into {count} ranges of {}", key[0]));
                    }
                    Spread::Range { descending, splits } => self.place_by_range(relation, key, descending, splits)?,
                }
                self.by_primary_key.insert(*table);
            }
            PlacementRequest::Index { table, name, layout, splits, is_implied, spans_partitions, builder } => {
                let index = self.declare_index(self.relation(*table)?, name, layout, splits)?;
                (index.is_implied, index.spans_partitions, index.builder) = (*is_implied, *spans_partitions, *builder);
            }
            PlacementRequest::Built { id } => self.end_build(*id),
            PlacementRequest::Split { relation, splits } => self.split_relation(*relation, splits)?,
        }
        Ok(())
    }

    /// Fails if a table that was to become local is still placed. Call after partitions and heirs have been placed.
    pub(super) fn check_request(&self, request: &PlacementRequest) -> Result<()> {
        let PlacementRequest::Local { table } = request else { return Ok(()) };
        let reason = format!("table \"{}\" cannot be local", self.relation(*table)?.name);
        match self.placed.contains_key(table) {
            true => Err(SqlError::refusal(
                reason,
                "Its partitioned table, its base table or a [[tables]] entry places it. Change that instead.",
            )),
            false => Ok(()),
        }
    }

    fn choose_reference(&mut self, relation: &StoredRelation) -> Result<()> {
        self.chosen.insert(relation.oid);
        self.declare(relation, Placed::Reference)
    }

    pub(super) fn group_of(&self, table: Oid) -> Result<u32> {
        match self.placed.get(&table) {
            Some(Placed::Keyed { group, .. }) => Ok(*group),
            _ => Err(invalid("the table in colocate_with is not distributed").hint("Distribute that table first.")),
        }
    }

    pub(super) fn distribute(
        &mut self,
        relation: &StoredRelation,
        key: Vec<String>,
        colocation: GroupChoice,
    ) -> Result<()> {
        let families = key_families(relation, &key)?;
        let current = self.group_of(relation.oid).ok().and_then(|id| self.map.group(id)).cloned();
        let group = match colocation {
            GroupChoice::With(other) => self.group_of(other)?,
            GroupChoice::Default(buckets) | GroupChoice::Apart(buckets) => {
                check_buckets(buckets)?;
                let kept = current.as_ref().filter(|group| buckets.is_none_or(|count| count == group.bucket_count()));
                match kept.filter(|group| group.families == families && group.order.is_none()) {
                    Some(group) => group.id,
                    None => {
                        let apart = matches!(colocation, GroupChoice::Apart(_));
                        self.map.group_for(families.clone(), buckets.unwrap_or(DEFAULT_BUCKETS), apart)
                    }
                }
            }
        };
        if self.map.group(group).is_none_or(|group| group.families != families) {
            let message = format!("\"{}\" cannot be colocated with a table whose key has another type", relation.name);
            return Err(SqlError::new(SqlState::DATATYPE_MISMATCH, message).hint("Give both keys the same type."));
        }
        if let Some(current) = current.filter(|current| [Some(current.id), current.joins].contains(&Some(group))) {
            let id = current.id;
            self.declare(relation, Placed::Keyed { group: id, key })?;
            // An earlier call may have been interrupted before its move finished.
            if self.changes.is_online && self.map.job.is_none() {
                self.map.resume_merge(id);
            }
            return Ok(());
        }
        self.declare(relation, Placed::Keyed { group, key })
    }

    fn place_by_range(
        &mut self,
        relation: &StoredRelation,
        key: &[String],
        descending: &[bool],
        splits: &[Vec<String>],
    ) -> Result<(), ReconcileNeed> {
        key_families(relation, key)?;
        let columns = Vec::from_iter(key.iter().filter_map(|name| relation.column(name)));
        if let Some(column) = columns.iter().find(|column| column.key_type().is_none()) {
            return Err(SqlError::refusal(
                format!("cannot place \"{}\" by ranges of type {}", relation.name, column.sql_type),
                "Place it by hash. Ranges are of an integer type, text, varchar, uuid, numeric, date, timestamp or timestamptz.",
            )
            .into());
        }
        let group = self.range_group(&columns, descending);
        self.split(group, &relation.name, splits)?;
        Ok(self.declare(relation, Placed::Keyed { group, key: key.into() })?)
    }

    /// Sets a table's placement. A reference table may be given another, since a foreign key may have made it one.
    pub(super) fn declare(&mut self, relation: &StoredRelation, placement: Placed) -> Result<()> {
        let name = &relation.name;
        if !matches!(relation.kind, RelationKind::Table | RelationKind::Partitioned) {
            return Err(SqlError::new(SqlState::WRONG_OBJECT_TYPE, format!("\"{name}\" is not a table")));
        }
        match self.placed.get(&relation.oid) {
            Some(current) if *current == placement => Ok(()),
            Some(Placed::Keyed { key, .. }) => {
                let message = format!("table \"{name}\" is already distributed, by {}", key.join(", "));
                Err(SqlError::new(SqlState::INVALID_TABLE_DEFINITION, message)
                    .hint("Call alter_distributed_table or undistribute_table."))
            }
            _ if relation
                .bases
                .iter()
                .filter_map(|base| self.placed.get(base))
                .any(|base| !base.key().is_empty() && *base != placement) =>
            {
                Err(SqlError::refusal(format!("\"{name}\" inherits its placement"), "Place its base table instead."))
            }
            _ if relation.parent.is_some() => {
                Err(SqlError::refusal(format!("\"{name}\" is a partition"), "Place the partitioned table instead."))
            }
            _ => {
                self.placed.insert(relation.oid, placement);
                Ok(())
            }
        }
    }
}
