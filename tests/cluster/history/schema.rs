//! The tables, and what a row's id says about the row.
//!
//! Each tenant has a *group* of eight ids, and four groups in a row are a *branch*. A transaction keeps to one branch.
//! Every tenant gets a fresh group from time to time, which keeps the lists short and brings rows yet to be inserted.

use std::ops::Range;

use super::record::{INITIAL, List, RowId};
use crate::support::{Answer, Client};

pub const GROUP: RowId = 8;
pub const TENANTS_IN_A_BRANCH: RowId = 4;
pub const BRANCH: RowId = GROUP * TENANTS_IN_A_BRANCH;

/// Places in a group. The two that are `NEW_` are not there from the start.
pub const LISTS: Range<RowId> = 0..4;
pub const NEW_LIST: RowId = 4;
pub const MOVER: RowId = 5;
pub const NEW_MOVER: RowId = 6;
pub const COPY: RowId = 7;

const BALANCE: i64 = 1000;
/// Of the `lists` of one branch. Transfers keep it so.
pub const TOTAL: i64 = BALANCE * (LISTS.end * TENANTS_IN_A_BRANCH) as i64;

/// A row of `movers` has a global unique key, and changes its tenant. `copies` is a reference table.
pub const SCHEMA: [&str; 5] = [
    "CREATE TABLE lists (tenant int, id int, items int[], balance int DEFAULT 0, seen text, PRIMARY KEY (tenant, id));
     CREATE INDEX ON lists (id)",
    "CREATE TABLE movers (tenant int NOT NULL, id int PRIMARY KEY, items int[])",
    "CREATE TABLE copies (id int PRIMARY KEY, items int[])",
    "SELECT create_distributed_table('lists', 'tenant'), create_distributed_table('movers', 'tenant')",
    "SELECT create_reference_table('copies')",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Table {
    Lists,
    Movers,
    Copies,
}

impl Table {
    pub fn of(row: RowId) -> Table {
        match row % GROUP {
            MOVER | NEW_MOVER => Table::Movers,
            COPY => Table::Copies,
            _ => Table::Lists,
        }
    }

    pub fn name(self) -> &'static str {
        ["lists", "movers", "copies"][self as usize]
    }
}

pub fn is_initial(row: RowId) -> bool {
    ![NEW_LIST, NEW_MOVER].contains(&(row % GROUP))
}

/// Of a row of `lists`.
pub fn tenant_of(row: RowId, tenants: RowId) -> RowId {
    row / GROUP % tenants + 1
}

/// Replaces all rows with those of `groups`, and returns their ids. A mover starts with a negative tenant.
pub fn load(client: &mut Client, groups: Range<RowId>, tenants: RowId) -> Vec<RowId> {
    let ids = format!("generate_series({}, {}) id WHERE id % {GROUP}", groups.start * GROUP, groups.end * GROUP - 1);
    let (items, tenant) = (format!("ARRAY[{INITIAL}]"), format!("id / {GROUP} % {tenants} + 1"));
    client.ok("TRUNCATE lists, movers, copies");
    client.ok(&format!("INSERT INTO lists SELECT {tenant}, id, {items}, {BALANCE} FROM {ids} < {NEW_LIST}"));
    client.ok(&format!("INSERT INTO movers SELECT -id, id, {items} FROM {ids} = {MOVER}"));
    client.ok(&format!("INSERT INTO copies SELECT id, {items} FROM {ids} = {COPY}"));
    (groups.start * GROUP..groups.end * GROUP).filter(|&row| is_initial(row)).collect()
}

pub fn all_rows(client: &mut Client) -> Vec<(RowId, List)> {
    let read = |table: Table| lists_in(&client.ok(&format!("SELECT id, items FROM {}", table.name())));
    [Table::Lists, Table::Movers, Table::Copies].map(read).concat()
}

/// An answer's columns are pairs of an id and a list. An odd column at the end has more, as `1:{0} 2:{0,5}`.
pub fn lists_in(answer: &Answer) -> Vec<(RowId, List)> {
    let mut pairs = Vec::new();
    for row in &answer.rows {
        let (columns, odd) = row.as_chunks();
        pairs.extend(columns.iter().map(|[id, list]| (text(id), text(list))));
        pairs.extend(odd.iter().flat_map(|more| text(more).split(' ').filter_map(|pair| pair.split_once(':'))));
    }
    let numbers = |list: &str| list.trim_matches(['{', '}']).split(',').map(|each| each.parse().unwrap()).collect();
    pairs.into_iter().map(|(id, list)| (id.parse().unwrap(), numbers(list))).collect()
}

/// Empty for NULL.
pub fn text(value: &Option<Vec<u8>>) -> &str {
    str::from_utf8(value.as_deref().unwrap_or_default()).unwrap()
}
