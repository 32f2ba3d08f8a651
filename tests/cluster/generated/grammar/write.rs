//! INSERT, UPDATE, DELETE and MERGE. None breaks a table's `primary_key`, but they may break its other constraints.
//! Source rows compete for one target row or one unique value only in an order that the statement gives.

use super::expr::{constant, operand};
use super::from::Input;
use super::predicate::{filter, link};
use super::query::Want;
use super::scope::{Field, Scope, Source};
use super::{Grammar, Statement, clause};
use crate::generated::dice::Dice;
use crate::generated::types::Ty;
use crate::generated::world::{Column, Table};

/// A write without its RETURNING.
struct Write {
    sql: String,
    /// What RETURNING may use, if it is allowed.
    returnable: Option<Scope>,
    ordered: bool,
}

impl Grammar<'_> {
    pub(super) fn write(&mut self, mut d: Dice) -> Statement {
        let (table, other) = (self.table(&mut d), self.table(&mut d));
        let table = if other.is_constrained() { other } else { table };
        let (form, body) = (d.below(20), d.part("body"));
        // Before Postgres 17, MERGE takes no view.
        let view = table.view().filter(|_| form < 19 && d.maybe("through a view", 20).is_some());
        let name = view.as_ref().unwrap_or(&table.name);
        let target = self.aliased(&mut d, &format!("{name} AS"), Source::of(table), &[]);
        let Write { mut sql, returnable, mut ordered } = match form {
            0..=4 => self.insert_values(body, table, target),
            5..=9 => self.insert_select(body, table, target),
            10..=14 => self.update(body, table, target),
            15..=18 => self.delete(body, target),
            _ => self.merge(body, table, target),
        };
        if let Some((scope, mut d)) = returnable.zip(d.maybe("returning", 65)) {
            let items = d.list("item", 1, 3).into_iter().enumerate().map(|(i, mut d)| {
                let ty = scope.any(&mut d).ty;
                format!("{} AS c{i}", self.expr(d.nested("expr"), &scope, ty))
            });
            let items = items.collect::<Vec<_>>().join(", ");
            let star = d.maybe("star", 35).map(|_| format!(", {}.*", scope.relations[0].alias));
            sql = format!("{sql} RETURNING {items}{}", star.unwrap_or_default());
            if d.maybe("writing cte", 10).is_some() {
                sql = format!("WITH changed AS ({sql}) SELECT c0, count(*) FROM changed GROUP BY c0");
                ordered = false;
            }
        }
        Statement { sql, ordered, writes: Some(table.name.clone()), updates_in_any_order: form >= 10 }
    }

    fn insert_values(&mut self, mut d: Dice, table: &Table, target: Input) -> Write {
        let columns = inserted_columns(&mut d, table);
        let keys = table.key_column().ty.values();
        let first_key = d.below(keys.len());
        let unique = table.primary_key.len() == 1;
        let conflict = d.maybe("upsert", 60).filter(|_| has_arbiter(table));
        let may_collide = conflict.is_some() || unique || (has_arbiter(table) && d.chance(40));
        let parent = table.parent().map(|name| self.world.table(name));
        let most = if table.is_constrained() { d.pick(&[1, 3, 7]) } else { 7 };
        let rows = d.list("row", 1, most).into_iter().enumerate().map(|(i, mut d)| {
            let existing = table.rows.get(i).filter(|_| may_collide && d.chance(50));
            let stays = d.chance(70);
            let values = columns.iter().map(|column| match (column.name, existing) {
                ("id", _) => existing.map_or(100 + i, |row| row.id).to_string(),
                (name, _) if name == table.key && unique => column.ty.loose_literal(keys[(first_key + i) % keys.len()]),
                (name, Some(row)) if name == table.key && (stays || !table.is_constrained()) => {
                    table.literal(row, name)
                }
                (name, Some(row))
                    if table.unique_indexes().any(|index| index.columns.contains(&name)) && d.chance(80) =>
                {
                    table.literal(row, name)
                }
                (name, _)
                    if name == table.key
                        && let Some(parent) = parent
                        && d.chance(85) =>
                {
                    parent.any_row(&mut d).map_or(0, |row| row.id).to_string()
                }
                (name, _) if !table.primary_key.contains(&name) && d.chance(12) => {
                    d.pick(&["NULL", "DEFAULT"]).to_owned()
                }
                _ if d.chance(10) => constant(&mut d, column.ty),
                _ => operand(&mut d, column.ty),
            });
            format!("({})", values.collect::<Vec<_>>().join(", "))
        });
        let source = format!("VALUES {}", rows.collect::<Vec<_>>().join(", "));
        let conflict = self.on_conflict(conflict, may_collide, table, &target.scope);
        Write { sql: insert(&target, &columns, &source, &conflict), returnable: Some(target.scope), ordered: true }
    }

    fn insert_select(&mut self, mut d: Dice, table: &Table, target: Input) -> Write {
        let columns = inserted_columns(&mut d, table);
        let types: Vec<Ty> = columns.iter().map(|column| column.ty).collect();
        let key_type = table.key_column().ty;
        let other = Some(self.table(&mut d)).filter(|other| other.key_column().ty == key_type).unwrap_or(table);
        let mut source = if table.primary_key.len() != 1 && d.chance(50) {
            // Row by row, which each shard can do alone if the key is copied from a colocated table's key.
            let from = self.aliased(&mut d, &other.name, Source::of(other), &[]);
            let alias = &from.scope.relations[0].alias;
            let key = format!("{alias}.{}", d.pick(&["k", "k", "k", "r"]));
            let items = columns.iter().map(|column| match column.name {
                "id" => format!("{alias}.id + {}", if has_arbiter(table) { 100 } else { 0 }),
                name if name == table.key => key.clone(),
                _ => self.expr(d.nested("expr"), &from.scope, column.ty),
            });
            let items = items.collect::<Vec<_>>().join(", ");
            let mut conditions = Vec::from_iter(d.maybe("where", 60).map(|d| self.predicate(d, &from.scope)));
            conditions.extend((!table.primary_key.is_empty()).then(|| format!("{key} IS NOT NULL")));
            format!("SELECT {items} FROM {}{}", from.sql, clause("WHERE", &conditions, " AND "))
        } else if table.primary_key.is_empty() {
            self.query(d.nested("query"), &[], Want::Columns(&types)).sql
        } else {
            let query = self.query(d.nested("query"), &[], Want::Columns(&types)).sql;
            let names: Vec<_> = columns.iter().map(|column| column.name).collect();
            let (names, key) = (names.join(", "), table.primary_key.join(", "));
            let present = table.primary_key.join(" IS NOT NULL AND ") + " IS NOT NULL";
            format!("SELECT DISTINCT ON ({key}) * FROM ({query}) q ({names}) WHERE {present} ORDER BY {key}, {names}")
        };
        let may_collide =
            has_arbiter(table) && !(table.is_constrained() && table.primary_key.is_empty() && d.chance(25));
        if table.is_constrained() {
            let names = columns.iter().map(|column| column.name).collect::<Vec<_>>().join(", ");
            let mut conditions = vec!["id IS NOT NULL".to_owned()];
            let parent = table.parent().filter(|_| columns.iter().any(|column| column.name == table.key));
            conditions.extend(parent.map(|parent| format!("{} IN (SELECT id FROM {parent})", table.key)));
            let conditions = conditions.join(" AND ");
            source = format!(
                "SELECT DISTINCT ON (id) * FROM ({source}) q ({names}) WHERE {conditions} ORDER BY id, {names}"
            );
        }
        let conflict = self.on_conflict(d.maybe("upsert", 60), may_collide, table, &target.scope);
        Write { sql: insert(&target, &columns, &source, &conflict), returnable: Some(target.scope), ordered: false }
    }

    fn on_conflict(&mut self, update: Option<Dice>, may_collide: bool, table: &Table, target: &Scope) -> String {
        match update {
            _ if !may_collide => String::new(),
            None => " ON CONFLICT DO NOTHING".to_owned(),
            Some(mut d) => {
                let mut arbiters: Vec<_> = table.unique_indexes().map(|index| index.arbiter(&mut d)).collect();
                arbiters.extend((!table.primary_key.is_empty()).then(|| format!("({})", table.primary_key.join(", "))));
                let arbiter = arbiters.swap_remove(d.below(arbiters.len()));
                if d.chance(15) {
                    return format!(" ON CONFLICT {arbiter} DO NOTHING");
                }
                let scope = target.with(&Scope::of(&mut d, Source::of(table), "excluded".to_owned(), &[]));
                let set = self.assignments(d.nested("set"), table, &scope);
                let condition = Vec::from_iter(d.maybe("where", 30).map(|d| filter(d, &scope)));
                format!(" ON CONFLICT {arbiter} DO UPDATE SET {set}{}", clause("WHERE", &condition, ""))
            }
        }
    }

    fn update(&mut self, mut d: Dice, table: &Table, target: Input) -> Write {
        let (from, conditions, scope) = self.matching(&mut d, "FROM", &target.scope);
        let mut set = self.assignments(d.part("set"), table, &scope);
        if let Some(mut d) = d.maybe("move", 25).filter(|_| table.primary_key.len() != 1) {
            let ty = table.key_column().ty;
            set += &format!(
                ", {} = coalesce({}, {})",
                table.key,
                self.expr(d.nested("expr"), &scope, ty),
                constant(&mut d, ty)
            );
        }
        if let Some(mut d) = d.maybe("renumber", 15) {
            set += &format!(", id = {}.id{}", target.scope.relations[0].alias, d.pick(&["", " + 100", " + 100"]));
        }
        Write {
            sql: format!("UPDATE {} SET {set}{from}{conditions}", target.sql),
            returnable: Some(scope),
            ordered: false,
        }
    }

    fn delete(&mut self, mut d: Dice, target: Input) -> Write {
        let (using, conditions, scope) = self.matching(&mut d, "USING", &target.scope);
        Write { sql: format!("DELETE FROM {}{using}{conditions}", target.sql), returnable: Some(scope), ordered: false }
    }

    fn merge(&mut self, mut d: Dice, table: &Table, target: Input) -> Write {
        let (source, condition) = self.one_row_for_each_key(d.part("source"), table.key_column().ty, &target.scope);
        let scope = target.scope.with(&source.scope);
        let delete = d.maybe("delete", 40).map(|d| format!(" WHEN MATCHED AND {} THEN DELETE", filter(d, &scope)));
        let set = self.assignments(d.nested("set"), table, &scope);
        let key = &source.scope.terms[0].sql;
        let insert = d.maybe("insert", 70).map(|_| {
            format!(" WHEN NOT MATCHED AND {key} IS NOT NULL THEN INSERT ({}, id) VALUES ({key}, 100)", table.key)
        });
        let (delete, insert) = (delete.unwrap_or_default(), insert.unwrap_or_default());
        let head = format!("MERGE INTO {} USING {} ON {condition}", target.sql, source.sql);
        Write {
            sql: format!("{head}{delete} WHEN MATCHED THEN UPDATE SET {set}{insert}"),
            returnable: None,
            ordered: false,
        }
    }

    /// FROM or USING, WHERE, and the columns that have one value for each target row.
    fn matching(&mut self, d: &mut Dice, keyword: &str, target: &Scope) -> (String, String, Scope) {
        let (mut from, mut conditions, mut all, mut usable) = (vec![], vec![], target.clone(), target.clone());
        if let Some(condition) = d.maybe("aimed", 40).and_then(|d| self.aimed(d, target)) {
            return (String::new(), format!(" WHERE {condition}"), usable);
        }
        if let Some(mut d) = d.maybe("joined", 50) {
            let (source, condition) = if d.chance(40) {
                let ty = target.terms.iter().find(|term| term.key).expect("a table has a key").ty;
                let (source, condition) = self.one_row_for_each_key(d.part("source"), ty, target);
                usable = target.with(&source.scope);
                (source, condition)
            } else if let Some(relative) = self.relative(d.part("relative"), target) {
                relative
            } else {
                let source = self.item(d.part("item"), &[]);
                let condition = link(d.part("link"), &target.terms, &source.scope.terms, false).sql;
                (source, condition)
            };
            all = target.with(&source.scope);
            from.push(source.sql);
            conditions.push(condition);
        }
        conditions.extend(d.maybe("where", if from.is_empty() { 90 } else { 45 }).map(|d| self.predicate(d, &all)));
        (clause(keyword, &from, ""), clause("WHERE", &conditions, " AND "), usable)
    }

    /// A source whose first column is unique, and the condition that joins it to the target's key.
    fn one_row_for_each_key(&mut self, mut d: Dice, ty: Ty, target: &Scope) -> (Input, String) {
        let input = self.input(d.nested("from"), &[], 15);
        let key = input.scope.find(&mut d, |term| term.ty == ty && term.qualified);
        let key = key.map_or_else(|| ty.literal(ty.value(&mut d)), |term| term.sql);
        let total = self.aggregate(d.nested("aggregate"), &input.scope, None, false);
        let conditions = clause("WHERE", &input.conditions, " AND ");
        let sql = format!("(SELECT {key} AS k, {} AS total FROM {}{conditions} GROUP BY 1)", total.sql, input.sql);
        let fields =
            vec![Field { name: "k".into(), ty, key: true }, Field { name: "total".into(), ty: total.ty, key: false }];
        let source = self.aliased(&mut d, &sql, Source::derived(String::new(), fields, 10), &[]);
        let target_key = target.terms.iter().find(|term| term.key).expect("a table has a key");
        let condition = format!("{} = {}", target_key.sql, source.scope.terms[0].sql);
        (source, condition)
    }

    /// Sets columns other than the key and `id`.
    fn assignments(&mut self, mut d: Dice, table: &Table, scope: &Scope) -> String {
        let mut free: Vec<&Column> = table.columns.iter().filter(|c| c.name != table.key && c.name != "id").collect();
        let assignments = d.list("assignment", 1, 2).into_iter().map(|mut d| {
            let is_indexed = |column: &&Column| table.indexes.iter().any(|index| index.columns.contains(&column.name));
            let indexed = free.iter().position(is_indexed).filter(|_| d.chance(35));
            let column = free.remove(indexed.unwrap_or(d.below(free.len())));
            let value = d.maybe("expr", 75).map(|d| self.expr(d, scope, column.ty));
            format!("{} = {}", column.name, value.unwrap_or_else(|| operand(&mut d, column.ty)))
        });
        assignments.collect::<Vec<_>>().join(", ")
    }
}

fn has_arbiter(table: &Table) -> bool {
    !table.primary_key.is_empty() || table.unique_indexes().next().is_some()
}

/// The primary key's columns, most often the key, and some others, in an order that need not be the table's.
fn inserted_columns<'t>(d: &mut Dice, table: &'t Table) -> Vec<&'t Column> {
    let wanted = |column: &&Column| match column.name {
        name if name == "id" || table.primary_key.contains(&name) => true,
        name => d.maybe("column", if name == table.key { 92 } else { 45 }).is_some(),
    };
    let mut columns: Vec<_> = table.columns.iter().filter(wanted).collect();
    if d.chance(50) {
        columns.reverse();
    }
    columns
}

fn insert(target: &Input, columns: &[&Column], source: &str, conflict: &str) -> String {
    let names: Vec<_> = columns.iter().map(|column| column.name).collect();
    format!("INSERT INTO {} ({}) {source}{conflict}", target.sql, names.join(", "))
}
