//! The statements of the workload, and what their answers mean.

use std::ops::Range;

use super::record::{INITIAL, Op, RowId, Strength, Value, Write};
use super::schema::{BRANCH, TOTAL, Table, lists_in, tenant_of, text};
use crate::support::Answer;

pub struct Request {
    /// `#` stands before each integer that a prepared statement takes as a parameter.
    pub sql: String,
    /// The rows that it writes or locks, in ascending order.
    pub targets: Vec<RowId>,
    /// The other rows that it returns.
    reads: Vec<RowId>,
    pub action: Action,
    /// Without its target, it returns nothing at all.
    is_join: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Read,
    ReadKey,
    Total,
    Lock(Strength),
    Append(Write, Value),
    InsertOrNothing(Value),
}

/// Writes the statement that appends `value`, if it appends.
#[derive(Clone, Copy)]
pub struct Author {
    pub tenants: RowId,
    pub value: Value,
}

impl Request {
    fn new(action: Action, targets: &[RowId], reads: &[RowId], sql: String) -> Request {
        Request { sql, targets: targets.into(), reads: reads.into(), action, is_join: false }
    }

    fn joined(self) -> Request {
        Request { is_join: true, ..self }
    }

    pub fn ops(&self, answer: &Answer) -> Vec<Op> {
        if answer.error.is_some() {
            return self.targets.iter().filter_map(|&row| self.append(row, None)).collect();
        }
        let single_numbers = || answer.rows.iter().map(|row| text(&row[0]).parse::<i32>().unwrap_or_default());
        let mut ops: Vec<_> = match self.action {
            Action::Total => single_numbers().map(|total| Op::Total(total.into(), TOTAL)).collect(),
            Action::ReadKey => single_numbers().map(|key| Op::ReadKey(self.reads[0], key.max(INITIAL))).collect(),
            _ => lists_in(answer).into_iter().map(|(row, list)| self.found(row, list)).collect(),
        };
        let returned: Vec<_> = ops.iter().filter_map(Op::row).collect();
        let absent = |rows: &[RowId]| Vec::from_iter(rows.iter().copied().filter(|row| !returned.contains(row)));
        let miss = if matches!(self.action, Action::InsertOrNothing(_)) { Op::Conflict } else { Op::Miss };
        ops.extend(absent(&self.targets).into_iter().map(miss));
        if !(self.is_join && returned.is_empty()) {
            ops.extend(absent(&self.reads).into_iter().map(|row| Op::Read(row, Vec::new())));
        }
        ops
    }

    fn found(&self, row: RowId, list: Vec<Value>) -> Op {
        match self.action {
            _ if !self.targets.contains(&row) => Op::Read(row, list),
            Action::Lock(strength) => Op::Lock(row, strength, list),
            _ => self.append(row, Some(list)).expect("a statement with targets locks or appends"),
        }
    }

    fn append(&self, row: RowId, list: Option<Vec<Value>>) -> Option<Op> {
        match self.action {
            Action::Append(write, value) => Some(Op::Append(row, write, value, list)),
            Action::InsertOrNothing(value) => Some(Op::Append(row, Write::Upsert, value, list)),
            _ => None,
        }
    }
}

/// Rows that a statement takes together are of one table, and in ascending order.
impl Author {
    pub fn read(self, rows: &[RowId]) -> Request {
        Request::new(Action::Read, &[], rows, self.select(rows))
    }

    /// On every shard, unless the range is within one tenant's `lists`.
    pub fn read_range(self, table: Table, ids: Range<RowId>) -> Request {
        let rows = Vec::from_iter(ids.filter(|&row| Table::of(row) == table));
        let sql = format!("SELECT id, items FROM {} t WHERE {}", table.name(), self.between(&rows));
        Request::new(Action::Read, &[], &rows, sql)
    }

    /// Both rows are there from the start.
    pub fn read_join(self, one: RowId, other: RowId) -> Request {
        Request::new(Action::Read, &[], &[one, other], self.join(one, other))
    }

    /// The global index alone can answer this.
    pub fn read_key(self, mover: RowId) -> Request {
        Request::new(Action::ReadKey, &[], &[mover], format!("SELECT tenant FROM movers WHERE id = #{mover}"))
    }

    pub fn total(self, branch: RowId) -> Request {
        let sql = format!("SELECT sum(balance) FROM lists WHERE id >= #{branch} AND id < #{}", branch + BRANCH);
        Request::new(Action::Total, &[], &[], sql)
    }

    pub fn lock(self, rows: &[RowId], strength: Strength) -> Request {
        let order = if rows.len() > 1 { " ORDER BY id" } else { "" };
        let mode = if strength == Strength::Shared { "SHARE" } else { "UPDATE" };
        Request::new(Action::Lock(strength), rows, &[], format!("{}{order} FOR {mode}", self.select(rows)))
    }

    /// The other rows of a join are there from the start.
    pub fn lock_join(self, row: RowId, source: RowId) -> Request {
        let sql = format!("{} FOR UPDATE OF t", self.join(row, source));
        Request::new(Action::Lock(Strength::Exclusive), &[row], &[source], sql).joined()
    }

    pub fn append(self, rows: &[RowId]) -> Request {
        self.update(rows, &[], self.update_sql(rows[0], "", &self.filter("t", rows), ""))
    }

    pub fn append_range(self, table: Table, ids: Range<RowId>) -> Request {
        let rows = Vec::from_iter(ids.filter(|&row| Table::of(row) == table));
        self.update(&rows, &[], self.update_sql(rows[0], "", &self.between(&rows), ""))
    }

    /// Adds `amount` to the first row's balance, and takes it from the second's, if there is a second.
    pub fn pay(self, rows: &[RowId], amount: i32) -> Request {
        let set = format!(", balance = balance + CASE id WHEN #{} THEN #{amount} ELSE #{} END", rows[0], -amount);
        self.update(rows, &[], self.update_sql(rows[0], &set, &self.filter("t", rows), ""))
    }

    pub fn change_key(self, mover: RowId) -> Request {
        let sql = self.update_sql(mover, &format!(", tenant = #{}", self.value), &self.filter("t", &[mover]), "");
        Request::new(Action::Append(Write::ChangeKey, self.value), &[mover], &[], sql)
    }

    pub fn append_from(self, row: RowId, [a, b]: [RowId; 2]) -> Request {
        let from = format!(" FROM {} a, {} b", Table::of(a).name(), Table::of(b).name());
        let filter = [("t", row), ("a", a), ("b", b)].map(|(alias, row)| self.filter(alias, &[row])).join(" AND ");
        self.update(&[row], &[a, b], self.update_sql(row, &from, &filter, ", a.id, a.items, b.id, b.items")).joined()
    }

    /// Reads the branch's other `lists`: some beside the row, and the rest on every shard.
    pub fn append_with_subqueries(self, row: RowId) -> Request {
        let branch = row - row % BRANCH..=row - row % BRANCH + BRANCH - 1;
        let lists = |filter: &str| {
            let ids = format!("s.id BETWEEN #{} AND #{}", branch.start(), branch.end());
            format!("(SELECT string_agg(s.id || ':' || s.items::text, ' ') FROM lists s WHERE {ids} AND {filter})")
        };
        let (near, far) = ("s.tenant = t.tenant AND s.id <> t.id", format!("s.tenant <> #{}", self.tenant(row)));
        let set = format!(", seen = {} || ' ' || {}", lists(near), lists(&far));
        let reads = Vec::from_iter(branch.filter(|&other| other != row && Table::of(other) == Table::Lists));
        self.update(&[row], &reads, self.update_sql(row, &set, &self.filter("t", &[row]), ", t.seen")).joined()
    }

    pub fn append_in_cte(self, row: RowId, reads: &[RowId]) -> Request {
        let sql = format!("WITH w AS ({}) SELECT * FROM w UNION ALL {}", self.append(&[row]).sql, self.select(reads));
        self.update(&[row], reads, sql)
    }

    pub fn upsert(self, row: RowId) -> Request {
        let sql = self.insert(row, "UPDATE SET items = t.items || excluded.items");
        Request::new(Action::Append(Write::Upsert, self.value), &[row], &[], sql)
    }

    pub fn insert_or_nothing(self, row: RowId) -> Request {
        Request::new(Action::InsertOrNothing(self.value), &[row], &[], self.insert(row, "NOTHING"))
    }

    fn insert(self, row: RowId, action: &str) -> String {
        let (table, value) = (Table::of(row), self.value);
        let (tenant, key) = if table == Table::Lists { (self.tenant(row), "tenant, id") } else { (value, "id") };
        let values = format!("(tenant, id, items) VALUES (#{tenant}, #{row}, ARRAY[#{value}])");
        format!("INSERT INTO {} AS t {values} ON CONFLICT ({key}) DO {action} RETURNING id, items", table.name())
    }

    fn update(self, rows: &[RowId], reads: &[RowId], sql: String) -> Request {
        Request::new(Action::Append(Write::Update, self.value), rows, reads, sql)
    }

    fn update_sql(self, row: RowId, after_set: &str, filter: &str, returned: &str) -> String {
        let (table, value) = (Table::of(row).name(), self.value);
        format!(
            "UPDATE {table} t SET items = t.items || #{value}{after_set} WHERE {filter} RETURNING t.id, t.items{returned}"
        )
    }

    fn select(self, rows: &[RowId]) -> String {
        format!("SELECT id, items FROM {} t WHERE {}", Table::of(rows[0]).name(), self.filter("t", rows))
    }

    fn join(self, one: RowId, other: RowId) -> String {
        let from = format!("{} t, {} s", Table::of(one).name(), Table::of(other).name());
        let filters = [self.filter("t", &[one]), self.filter("s", &[other])];
        format!("SELECT t.id, t.items, s.id, s.items FROM {from} WHERE {}", filters.join(" AND "))
    }

    fn filter(self, alias: &str, rows: &[RowId]) -> String {
        let ids = one_of(alias, "id", rows.into());
        match Table::of(rows[0]) {
            Table::Lists => {
                format!("{} AND {ids}", one_of(alias, "tenant", rows.iter().map(|&row| self.tenant(row)).collect()))
            }
            _ => ids,
        }
    }

    fn between(self, rows: &[RowId]) -> String {
        let (first, last) = (rows[0], rows[rows.len() - 1]);
        let ids = format!("t.id BETWEEN #{first} AND #{last}");
        match Table::of(first) == Table::Lists && self.tenant(first) == self.tenant(last) {
            true => format!("t.tenant = #{} AND {ids}", self.tenant(first)),
            false => ids,
        }
    }

    fn tenant(self, row: RowId) -> RowId {
        tenant_of(row, self.tenants)
    }
}

fn one_of(alias: &str, column: &str, mut values: Vec<i32>) -> String {
    values.dedup();
    match values[..] {
        [only] => format!("{alias}.{column} = #{only}"),
        _ => {
            format!("{alias}.{column} IN ({})", Vec::from_iter(values.iter().map(|each| format!("#{each}"))).join(", "))
        }
    }
}
