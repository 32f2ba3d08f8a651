//! `pgweave.distribute_by`: the call, and the rule that it leaves in the map for later tables.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::declared::GroupChoice;
use super::draft::{MapDraft, Placed};
use super::inheritance::kin_share_column;
use super::request::{ColumnRequest, PlacementRequest};
use crate::catalog::map::ColumnRule;
use crate::catalog::snapshot::StoredRelation;
use crate::catalog::{Placement, RelationKind, Snapshot};
use crate::error::{Result, SqlError, SqlState};
use crate::wire::Oid;

const UNFIT_KIN: &str = "it shares INHERITS with a table that lacks the column, has rules, or is foreign";

/// The tables that the map's rules have placed in one reconciliation, and those that they must leave alone.
#[derive(Default)]
pub(super) struct RuledTables {
    placed: BTreeMap<Oid, String>,
    /// Each with the reason.
    unfit: BTreeMap<Oid, String>,
}

impl RuledTables {
    /// A rule must not make DDL fail that would work without it. Returns whether there is anything to take back.
    pub fn take_back(&mut self, error: &SqlError) -> bool {
        let is_named = |name: &String| error.message().contains(&format!("\"{name}\""));
        let (placed, known) = (std::mem::take(&mut self.placed), self.unfit.len());
        let has_culprit = placed.values().any(is_named);
        let blamed = placed.into_iter().filter(|(_, name)| !has_culprit || is_named(name));
        self.unfit.extend(blamed.map(|(oid, _)| (oid, error.message().into())));
        self.unfit.len() > known
    }
}

fn name_of(relation: &StoredRelation) -> (String, String) {
    (relation.schema.clone(), relation.name.clone())
}

fn is_root_table(relation: &StoredRelation) -> bool {
    matches!(relation.kind, RelationKind::Table | RelationKind::Partitioned) && relation.parent.is_none()
}

impl ColumnRule {
    fn covers(&self, relation: &StoredRelation) -> bool {
        self.schemas.contains(&relation.schema) && relation.column(&self.column).is_some()
    }

    /// The column by which the rule distributes the table, if it does.
    fn key_of(&self, relation: &StoredRelation) -> Option<&String> {
        let mut tenants =
            self.tenants.iter().filter(|(schema, name, _)| (schema, name) == (&relation.schema, &relation.name));
        let own = tenants.find_map(|(.., key)| relation.column(key).map(|_| key));
        own.or(self.covers(relation).then_some(&self.column))
    }

    pub fn leaves_out(&self, relation: &StoredRelation) -> bool {
        !self.except.is_empty() && self.except.contains(&name_of(relation))
    }
}

/// Does what a request means for the rules. Call before [`MapDraft::apply_request`].
pub(super) fn apply_to_column_rules(draft: &mut MapDraft, request: &PlacementRequest) -> Result<()> {
    match request {
        PlacementRequest::Family(call) => distribute_by_column(draft, call)?,
        PlacementRequest::Stop(call) => end_column_rule(draft, call)?,
        PlacementRequest::Reference { table } => overrule(draft, *table, None),
        PlacementRequest::Hash { table, column, buckets, colocate_with, apart } => {
            let is_plain = buckets.is_none() && colocate_with.is_none() && !apart;
            overrule(draft, *table, is_plain.then_some(column));
        }
        PlacementRequest::Local { table } => leave_out(draft, *table),
        _ => {}
    }
    Ok(())
}

fn distribute_by_column(draft: &mut MapDraft, request: &ColumnRequest) -> Result<()> {
    let ColumnRequest { column, schemas, except, owners } = request.clone();
    let except = except.into_iter().map(|oid| draft.relation(oid)).collect::<Result<Vec<_>>>()?;
    if let Some(other) = except.iter().find(|relation| !is_root_table(relation)) {
        let message = format!("\"{}\" cannot be left out: it is a partition, or not a table", other.name);
        return Err(SqlError::new(SqlState::WRONG_OBJECT_TYPE, message).hint("Name whole tables."));
    }
    let (except, tenants) = (except.into_iter().map(name_of).collect(), BTreeSet::new());
    let mut rule = ColumnRule { column, schemas: schemas.into_iter().collect(), except, tenants, owners };
    let is_meant = |relation: &&StoredRelation| is_root_table(relation) && !rule.leaves_out(relation);
    let covered = draft.relations.values().copied().filter(|relation| rule.covers(relation)).filter(is_meant);
    let (covered, apart): (Vec<_>, Vec<_>) = covered
        .filter(|relation| !relation.is_in_extension)
        .partition(|relation| kin_share_column(draft, relation, &rule.column));
    let stays = |relation: &&StoredRelation| format!("table \"{}\" stays local, since {UNFIT_KIN}", relation.name);
    draft.notices.extend(apart.iter().map(stays));
    let tenants = covered.iter().flat_map(|relation| tenant_tables(draft, relation, &rule.column));
    let tenants = Vec::from_iter(tenants.filter(|(relation, _)| is_meant(relation)));
    let mut seen = HashSet::new();
    let tables = tenants.iter().copied().chain(covered.into_iter().map(|relation| (relation, &rule.column)));
    let (tables, others): (Vec<_>, Vec<_>) = tables
        .filter(|(relation, _)| seen.insert(relation.oid))
        .partition(|(relation, key)| draft.group_of(relation.oid).is_err() || is_keyed_by(draft, relation.oid, key));
    if tables.is_empty() && others.is_empty() {
        let message = format!("no table on the search path has a column \"{}\"", rule.column);
        return Err(SqlError::new(SqlState::UNDEFINED_COLUMN, message));
    }
    let keyed = tables.iter().find(|(relation, _)| draft.group_of(relation.oid).is_ok());
    let anchor = keyed.or(tables.first()).map_or(0, |(relation, _)| relation.oid);
    for (relation, key) in tables {
        let is_new = draft.group_of(relation.oid).is_err();
        let group = if relation.oid == anchor { GroupChoice::Default(None) } else { GroupChoice::With(anchor) };
        draft.distribute(relation, vec![key.clone()], group)?;
        draft.notices.extend(is_new.then(|| format!("table \"{}\" is now distributed by {key}", relation.name)));
    }
    for (relation, _) in others {
        let key = draft.placed[&relation.oid].key().join(", ");
        draft.notices.push(format!("table \"{}\" stays distributed by {key}", relation.name));
    }
    rule.tenants.extend(tenants.iter().map(|&(table, key)| (table.schema.clone(), table.name.clone(), key.clone())));
    let is_same = |old: &mut ColumnRule| (&old.column, &old.owners) == (&rule.column, &rule.owners);
    for old in Vec::from_iter(draft.map.column_rules.extract_if(.., is_same)) {
        rule.except.extend(old.except.into_iter().filter(|(schema, _)| !rule.schemas.contains(schema)));
        rule.schemas.extend(old.schemas);
        rule.tenants.extend(old.tenants);
    }
    draft.map.column_rules.push(rule);
    Ok(())
}

/// The tables that the relation's `column` refers to, each with the column that it refers to.
fn tenant_tables<'a>(
    draft: &MapDraft<'a>,
    relation: &'a StoredRelation,
    column: &String,
) -> Vec<(&'a StoredRelation, &'a String)> {
    let links = relation.foreign_keys.iter().filter(|link| link.columns == std::slice::from_ref(column));
    links.filter_map(|link| Some((*draft.relations.get(&link.target)?, link.target_columns.first()?))).collect()
}

fn is_keyed_by(draft: &MapDraft, table: Oid, column: &String) -> bool {
    matches!(draft.placed.get(&table), Some(Placed::Keyed { key, .. }) if key == std::slice::from_ref(column))
}

/// Ends the rules for the column that a role with these `owners` has made. The database's owner ends all of them.
fn end_column_rule(draft: &mut MapDraft, request: &ColumnRequest) -> Result<()> {
    let is_own = |rule: &ColumnRule| match (&request.owners, &rule.owners) {
        (Some(own), theirs) => theirs.as_ref().is_some_and(|theirs| theirs.is_subset(own)),
        (None, _) => true,
    };
    if draft.map.column_rules.extract_if(.., |rule| rule.column == request.column && is_own(rule)).count() > 0 {
        return Ok(());
    }
    let message = format!("no call of yours distributes new tables by \"{}\"", request.column);
    Err(SqlError::new(SqlState::UNDEFINED_OBJECT, message).hint("pgweave.column_rules lists the calls that do."))
}

/// Takes away a placement that a rule gives, unless the call only repeats its `key`. So a migration can create a table and
/// then place it, as it could without the rule.
fn overrule(draft: &mut MapDraft, table: Oid, key: Option<&String>) {
    let Some(&relation) = draft.relations.get(&table) else { return };
    let is_ruled = |rule: &ColumnRule| {
        rule.covers(relation) && is_keyed_by(draft, relation.oid, &rule.column) && key != Some(&rule.column)
    };
    if relation.parent.is_none() && draft.map.column_rules.iter().any(is_ruled) {
        draft.placed.remove(&relation.oid);
    }
}

fn leave_out(draft: &mut MapDraft, table: Oid) {
    if let Some((_, relation)) = draft.placed.get(&table).zip(draft.relations.get(&table)) {
        let rules = draft.map.column_rules.iter_mut().filter(|rule| rule.key_of(relation).is_some());
        rules.for_each(|rule| rule.except.extend([name_of(relation)]));
    }
}

/// Makes the rules follow renames. A name that is left out stays so, for a table that is rebuilt under it.
pub(super) fn carry_column_rules(draft: &mut MapDraft) {
    let (relations, old) = (&draft.schema.relations, draft.old);
    let is_empty = |schema: &String| relations.iter().all(|each| each.schema != *schema);
    for rule in &mut draft.map.column_rules {
        for (was, now) in old.tables().filter_map(|was| Some((was, *draft.relations.get(&was.oid)?))) {
            if (&was.schema, &was.name) == (&now.schema, &now.name) {
                continue;
            }
            rule.except.extend(rule.leaves_out(was).then(|| name_of(now)));
            if was.schema != now.schema && rule.schemas.contains(&was.schema) && is_empty(&was.schema) {
                rule.schemas.insert(now.schema.clone());
            }
        }
    }
}

/// Distributes the tables that have just come under a rule. Any other table keeps the placement that it was given.
pub(super) fn follow_column_rules(draft: &mut MapDraft, snapshot: &Snapshot, ruled: &mut RuledTables) {
    for rule in draft.map.column_rules.clone() {
        let (old, mut found) = (draft.old, Vec::new());
        for relation in draft.relations.values().copied().filter(|relation| is_root_table(relation)) {
            let was = old.table(relation.oid);
            if rule.leaves_out(relation) && was.is_none_or(|was| was.placement == Placement::Local) {
                draft.chosen.extend((!draft.placed.contains_key(&relation.oid)).then_some(relation.oid));
            }
            if was.is_some_and(|was| std::ptr::eq::<StoredRelation>(&***was, relation)) {
                continue;
            }
            let is_new = |target: Oid| was.is_none_or(|was| was.foreign_keys.iter().all(|it| it.target != target));
            if rule.covers(relation) && !rule.leaves_out(relation) {
                found.extend(tenant_tables(draft, relation, &rule.column).into_iter().filter(|it| is_new(it.0.oid)));
            }
            let key = rule.key_of(relation).filter(|_| was.is_none_or(|was| rule.key_of(was).is_none()));
            found.extend(key.map(|key| (relation, key)));
        }
        let mut anchor = None;
        for (relation, key) in found {
            if is_up_to_rule(draft, &rule, relation) && is_everywhere(snapshot, relation.oid) {
                let anchor = *anchor.get_or_insert_with(|| typical_table(draft, &rule));
                place_by_column_rule(draft, &rule, relation, key, anchor, ruled);
            }
        }
    }
}

fn is_up_to_rule(draft: &MapDraft, rule: &ColumnRule, relation: &StoredRelation) -> bool {
    let is_free = match draft.placed.get(&relation.oid) {
        Some(placed) => *placed == Placed::Reference && !draft.chosen.contains(&relation.oid),
        None => draft.old.table(relation.oid).is_none_or(|was| was.distribution().is_none()),
    };
    let is_owned = rule.owners.as_ref().is_none_or(|owners| owners.contains(&relation.owner));
    is_free && is_owned && is_root_table(relation) && !relation.is_in_extension
}

/// A table of the colocation group that has most of the rule's tables.
fn typical_table(draft: &MapDraft, rule: &ColumnRule) -> Option<Oid> {
    let mut groups = BTreeMap::new();
    for (&oid, placed) in &draft.placed {
        if let Placed::Keyed { group, .. } = placed
            && rule.key_of(draft.relations[&oid]).is_some_and(|key| is_keyed_by(draft, oid, key))
        {
            groups.entry(group).or_insert((0, oid)).0 += 1;
        }
    }
    groups.into_values().max().map(|(_, oid)| oid)
}

fn place_by_column_rule<'a>(
    draft: &mut MapDraft<'a>,
    rule: &ColumnRule,
    relation: &'a StoredRelation,
    key: &String,
    anchor: Option<Oid>,
    ruled: &mut RuledTables,
) {
    let (name, call) = (&relation.name, format!("pgweave.distribute_by('{}')", rule.column));
    let group = anchor.map_or(GroupChoice::Default(None), GroupChoice::With);
    let obstacle = match ruled.unfit.get(&relation.oid) {
        _ if rule.leaves_out(relation) => Some("a table of that name was left out".into()),
        _ if !kin_share_column(draft, relation, key) => Some(UNFIT_KIN.into()),
        Some(reason) => Some(reason.clone()),
        None => draft.distribute(relation, vec![key.clone()], group).err().map(|error| error.message().into()),
    };
    draft.notices.push(match &obstacle {
        Some(reason) => format!("table \"{name}\" is not distributed, despite {call}: {reason}"),
        None => format!("table \"{name}\" is now distributed by {key}, because of {call}"),
    });
    ruled.placed.extend(obstacle.is_none().then(|| (relation.oid, name.clone())));
}

/// False for a table that was created directly on the home shard alone.
fn is_everywhere(snapshot: &Snapshot, table: Oid) -> bool {
    let mut names = snapshot.oids.first().into_iter().flat_map(|home| home.iter());
    let name = names.find(|&(name, &oid)| oid == table && name.starts_with("relation "));
    name.is_some_and(|(name, _)| snapshot.origins.keys().all(|&id| snapshot.oids[usize::from(id)].contains_key(name)))
}
