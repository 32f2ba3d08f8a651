//! A random global index, as pgweave's SQL and as plain Postgres's.

use super::dice::Dice;
use super::ranges::Ranges;
use super::types::Ty;
use super::world::{Column, Dialect, Row, Table};

/// The condition of every partial index.
pub const PARTIAL: &str = "n > 2";

#[derive(Clone)]
pub struct Index {
    pub name: String,
    pub columns: Vec<&'static str>,
    /// Applied to the first column.
    pub function: Option<&'static str>,
    pub include: Vec<&'static str>,
    pub unique: bool,
    pub nulls_collide: bool,
    pub partial: bool,
    pub form: Form,
    /// Whether the index is made when the table already has its rows.
    pub late: bool,
}

#[derive(Clone)]
pub enum Form {
    PrimaryKey,
    Constraint,
    /// `CREATE UNIQUE INDEX`, which is global for lack of the table's key.
    Plain,
    Global,
    Hash {
        buckets: usize,
    },
    Range(Ranges),
}

impl Index {
    pub fn on_id(d: &mut Dice, table: &Table) -> Index {
        let form = match d.below(4) {
            0..=2 if table.primary_key.is_empty() => Form::PrimaryKey,
            0 => Form::Plain,
            _ => Form::Constraint,
        };
        Index { unique: true, ..Index::new(d, table, vec!["id"], form) }
    }

    pub fn unique(d: &mut Dice, table: &Table) -> Index {
        let width = d.pick(&[1, 2, 2]);
        let columns = draw_columns(d, table, width, |column| column.name != table.key && column.name != "id");
        let mut index = Index { unique: true, ..Index::new(d, table, columns, Form::Plain) };
        index.nulls_collide = d.chance(25);
        if d.chance(45) {
            index.form = Form::Constraint;
        } else {
            index.vary(d, table);
        }
        index
    }

    pub fn secondary(d: &mut Dice, table: &Table) -> Index {
        let (form, width) = (d.below(3), d.pick(&[1, 1, 2]));
        let columns = draw_columns(d, table, width, |column| form == 0 || column.ty.is_key());
        let form = match form {
            0 => Form::Global,
            1 => Form::Hash { buckets: d.pick(&[2, 3, 8, 16]) },
            _ => Form::Range(Ranges::generate(d, table, &columns)),
        };
        let mut index = Index::new(d, table, columns, form);
        index.vary(d, table);
        index
    }

    fn new(d: &mut Dice, table: &Table, columns: Vec<&'static str>, form: Form) -> Index {
        Index {
            name: format!("{}_i{}", table.name, table.indexes.len()),
            columns,
            function: None,
            include: Vec::new(),
            unique: false,
            nulls_collide: false,
            partial: false,
            form,
            late: d.chance(40),
        }
    }

    /// Adds what a constraint cannot have.
    fn vary(&mut self, d: &mut Dice, table: &Table) {
        self.partial = d.chance(if self.unique { 35 } else { 12 });
        self.function = match table.column(self.columns[0]).ty {
            _ if matches!(self.form, Form::Range(_) | Form::Hash { .. }) || d.chance(50) => None,
            Ty::Text => Some("lower"),
            ty => ty.is_exact_number().then_some("abs"),
        };
        let percent = d.pick(&[0, 30, 60]);
        let others = table.columns.iter().map(|column| column.name).filter(|name| !self.columns.contains(name));
        self.include = others.filter(|_| d.chance(percent)).collect();
    }

    /// Whether a foreign key can refer to `id` because of it.
    pub fn identifies(&self) -> bool {
        self.unique && self.columns == ["id"]
    }

    /// Its key's columns or expressions. `prefix` goes before each column's name.
    pub fn elements(&self, prefix: &str) -> Vec<String> {
        let element = |(place, name)| match self.function {
            Some(function) if place == 0 => format!("{function}({prefix}{name})"),
            _ => format!("{prefix}{name}"),
        };
        self.columns.iter().enumerate().map(element).collect()
    }

    /// What follows `ON CONFLICT`.
    pub fn arbiter(&self, d: &mut Dice) -> String {
        match self.form {
            Form::PrimaryKey | Form::Constraint if d.chance(25) => format!("ON CONSTRAINT {}", self.name),
            _ => format!("({}){}", self.elements("").join(", "), self.condition()),
        }
    }

    /// Its part of CREATE TABLE or ALTER TABLE, if it is a constraint.
    pub fn constraint(&self) -> Option<String> {
        let kind = match self.form {
            Form::PrimaryKey => "PRIMARY KEY",
            Form::Constraint => "UNIQUE",
            _ => return None,
        };
        Some(format!("CONSTRAINT {} {kind}{} ({})", self.name, self.nulls(), self.columns.join(", ")))
    }

    pub fn create(&self, table: &str, dialect: Dialect) -> String {
        if let Some(constraint) = self.constraint() {
            return format!("ALTER TABLE {table} ADD {constraint}");
        }
        let mut kind = if self.unique { "UNIQUE " } else { "" };
        let (mut key, mut hash, mut split) = (self.elements("").join(", "), String::new(), "");
        match &self.form {
            _ if dialect == Dialect::Postgres => {}
            Form::Global => kind = "GLOBAL ",
            Form::Hash { buckets } => hash = format!(" USING HASH WITH (bucket_count = {buckets})"),
            Form::Range(ranges) => {
                (key, split) = (ranges.key.clone(), &ranges.split);
                kind = if split.is_empty() { "GLOBAL " } else { "" };
            }
            _ => {}
        }
        let include =
            if self.include.is_empty() { String::new() } else { format!(" INCLUDE ({})", self.include.join(", ")) };
        let (name, nulls, condition) = (&self.name, self.nulls(), self.condition());
        format!("CREATE {kind}INDEX {name} ON {table} ({key}){hash}{include}{nulls}{condition}{split}")
    }

    /// The value of `row` in this unique index. Where unsure, two rows are taken to collide.
    pub fn unique_value(&self, table: &Table, row: &Row) -> Option<Vec<Option<String>>> {
        let n = table.value(row, "n").map(|n| n.parse::<i32>().expect("n is an integer"));
        let values = self.columns.iter().enumerate().map(|(place, name)| {
            table.value(row, name).map(|value| match self.function.filter(|_| place == 0) {
                Some(_) => value.trim_start_matches('-').to_lowercase(),
                None => value.to_owned(),
            })
        });
        let values: Vec<_> = values.collect();
        let is_held = (!self.partial || n > Some(2)) && (self.nulls_collide || values.iter().all(Option::is_some));
        (self.unique && is_held).then_some(values)
    }

    /// A query for each value in this unique index, and the `id` that its row had before any write added 100.
    pub fn unique_values(&self, table: &str) -> String {
        let key = format!("ROW({})", self.elements("").join(", "));
        let held = if self.nulls_collide { "true".to_owned() } else { format!("{key} IS NOT NULL") };
        let condition = if self.partial { PARTIAL } else { "true" };
        format!("SELECT '{}' || {key}::text, id % 100 FROM {table} WHERE {held} AND {condition}", self.name)
    }

    fn nulls(&self) -> &'static str {
        if self.nulls_collide { " NULLS NOT DISTINCT" } else { "" }
    }

    fn condition(&self) -> String {
        if self.partial { format!(" WHERE {PARTIAL}") } else { String::new() }
    }
}

/// The first is of a type that can be a key.
fn draw_columns(d: &mut Dice, table: &Table, width: usize, usable: impl Fn(&Column) -> bool) -> Vec<&'static str> {
    let mut names = Vec::new();
    while names.len() < width {
        let column = &table.columns[d.below(table.columns.len())];
        if usable(column) && !names.contains(&column.name) && (column.ty.is_key() || !names.is_empty()) {
            names.push(column.name);
        }
    }
    names
}
