//! A random schema, with its placements, indexes and rows.

use std::cmp::Ordering;
use std::collections::HashSet;

use super::dice::{Dice, Edits};
use super::grammar::{self, Source};
use super::index::Index;
use super::ranges::Ranges;
use super::types::Ty;

/// Whose SQL declares placements and indexes.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Pgweave,
    Postgres,
}

#[derive(Clone)]
pub struct World {
    pub tables: Vec<Table>,
    pub views: Vec<View>,
    /// Whether the planners have statistics.
    pub analyzed: bool,
}

/// Every table has `k` and `r`, which draw on the same values. One is its key, so the other is a near miss.
/// `id` is unique and never NULL, declared so or not.
#[derive(Clone)]
pub struct Table {
    pub name: String,
    pub columns: Vec<Column>,
    pub key: &'static str,
    pub placement: Placement,
    /// Empty, or starts with the key. Any other primary key is among `indexes`.
    pub primary_key: Vec<&'static str>,
    /// Whether the table is distributed only after its rows are loaded.
    pub placed_late: bool,
    /// Only a local table can be.
    pub is_temporary: bool,
    pub indexes: Vec<Index>,
    pub rows: Vec<Row>,
}

#[derive(Clone)]
pub struct Column {
    pub name: &'static str,
    pub ty: Ty,
    declared: String,
}

#[derive(Clone)]
pub enum Placement {
    Hash {
        colocate_with: Option<String>,
    },
    /// By the primary key.
    Range(Ranges),
    /// Its key refers to the parent's `id`.
    Child {
        parent: String,
        on_update: &'static str,
    },
    Reference,
    Local,
}

#[derive(Clone)]
pub struct Row {
    pub id: usize,
    /// One for each column, unquoted.
    pub values: Vec<Option<String>>,
}

#[derive(Clone)]
pub struct View {
    pub source: Source,
    pub create: String,
}

const BYTEWISE: &str = "text COLLATE \"C\"";

const OPTIONAL_COLUMNS: [(&str, Ty); 9] = [
    ("big", Ty::Big),
    ("amount", Ty::Num),
    ("f", Ty::Float),
    ("u", Ty::Uuid),
    ("d", Ty::Date),
    ("\"At\"", Ty::Stamp),
    ("flag", Ty::Bool),
    ("m", Ty::Mood),
    ("tags", Ty::Ints),
];

impl World {
    pub fn generate(seed: u64) -> World {
        let mut d = Dice::new(seed, 1, Edits::new());
        let key_type = d.pick(&Ty::KEYS);
        let mut world = World { tables: Vec::new(), views: Vec::new(), analyzed: d.chance(50) };
        for mut d in d.list("table", 5, 6) {
            let table = Table::generate(&mut d, key_type, &world.tables);
            world.tables.push(table);
        }
        for d in d.list("view", 1, 2) {
            let view = grammar::view(d, &world, format!("v{}", world.views.len()));
            world.views.push(view);
        }
        world
    }

    /// Everything but the views.
    pub fn setup(&self, dialect: Dialect) -> Vec<String> {
        let analyze = self.tables.iter().filter(|_| self.analyzed).map(|table| format!("ANALYZE {}", table.name));
        self.tables.iter().flat_map(|table| table.setup(dialect)).chain(analyze).collect()
    }

    pub fn teardown(&self) -> Vec<String> {
        let views = self.views.iter().rev().map(|view| format!("DROP VIEW {}", view.source.name));
        views.chain(self.tables.iter().rev().map(|table| format!("DROP TABLE {} CASCADE", table.name))).collect()
    }

    pub fn table(&self, name: &str) -> &Table {
        self.tables.iter().find(|table| table.name == name).expect("a table's name")
    }

    /// The table, and then its child tables at every level.
    pub fn with_descendants<'w>(&'w self, table: &'w Table) -> Vec<&'w Table> {
        let children = self.tables.iter().filter(|other| other.parent() == Some(&table.name));
        std::iter::once(table).chain(children.flat_map(|child| self.with_descendants(child))).collect()
    }

    /// The tables and views that `sql` depends on.
    pub fn needed_by(&self, sql: &str) -> World {
        let mut text = sql.to_owned();
        for table in self.tables.iter().filter(|_| ["UPDATE", "DELETE"].iter().any(|word| sql.contains(word))) {
            text.extend(table.parent().filter(|parent| text.contains(parent)).map(|_| format!(" {}", table.name)));
        }
        let mut needed = self.clone();
        // A definition mentions only earlier ones.
        let mut need = |name: &str, definition: &str| {
            let mentioned = text.split(|c: char| !c.is_alphanumeric()).any(|word| word == name);
            if mentioned {
                text = format!("{text} {definition}");
            }
            mentioned
        };
        for place in (0..self.views.len()).rev() {
            if !need(&self.views[place].source.name, &self.views[place].create) {
                needed.views.remove(place);
            }
        }
        for place in (0..self.tables.len()).rev() {
            if !need(&self.tables[place].name, &self.tables[place].place().unwrap_or_default()) {
                needed.tables.remove(place);
            }
        }
        needed
    }
}

impl Table {
    fn generate(d: &mut Dice, usual_type: Ty, earlier: &[Table]) -> Table {
        let may_follow = matches!(earlier.len(), 2 | 5) && d.chance(40);
        let is_parent = |other: &&Table| !other.rows.is_empty() && other.indexes.iter().any(Index::identifies);
        let parent = earlier.iter().rev().find(is_parent).filter(|_| may_follow);
        let key_type = match usual_type {
            _ if parent.is_some() => Ty::Int,
            _ if d.chance(10) => d.pick(&Ty::KEYS),
            Ty::Int | Ty::Big if d.chance(25) => d.pick(&[Ty::Int, Ty::Big]),
            usual => usual,
        };
        let key = if d.chance(85) { "k" } else { "r" };
        let mut columns = vec![("k", key_type), ("r", key_type), ("id", Ty::Int), ("n", Ty::Int), ("s", Ty::Text)];
        columns.extend(OPTIONAL_COLUMNS.into_iter().filter(|_| d.chance(35)));
        let first = d.below(columns.len());
        columns.rotate_left(first);
        let columns = columns.into_iter().map(|(name, ty)| {
            let declared = match ty {
                Ty::Num => "numeric(20, 2)".to_owned(),
                Ty::Text if d.chance(if name == "s" { 40 } else { 20 }) => BYTEWISE.to_owned(),
                Ty::Text if d.chance(25) => "varchar".to_owned(),
                _ => ty.sql().to_owned(),
            };
            Column { name, ty, declared }
        });
        let columns: Vec<Column> = columns.collect();

        let key_column = columns.iter().find(|column| column.name == key).expect("the key is a column");
        let is_hashed = |other: &&Table| matches!(other.placement, Placement::Hash { .. });
        let peer = earlier.iter().filter(is_hashed).find(|other| other.key_column().declared == key_column.declared);
        let placement = match (earlier.len(), d.below(10)) {
            _ if let Some(parent) = parent => {
                Placement::Child { parent: parent.name.clone(), on_update: d.pick(&["", " ON UPDATE CASCADE"]) }
            }
            (3, 0..=7) | (5, 7 | 8) => Placement::Reference,
            (4, 0..=5) => Placement::Local,
            (_, 0 | 9) => Placement::Hash { colocate_with: Some("none".to_owned()) },
            (_, 1..=3) => Placement::Hash { colocate_with: peer.map(|peer| peer.name.clone()) },
            _ => Placement::Hash { colocate_with: None },
        };
        let is_ranged = matches!(placement, Placement::Hash { .. }) && d.chance(28);
        let primary_key = match d.below(if is_ranged { 6 } else { 10 }) {
            0..=1 if parent.is_some() => vec![],
            0..=1 => vec![key],
            2..=5 => vec![key, "id"],
            _ => vec![],
        };
        let name = format!("t{}", earlier.len());
        let mut table = Table {
            name,
            columns,
            key,
            placement,
            primary_key,
            placed_late: d.chance(20),
            is_temporary: false,
            indexes: vec![],
            rows: vec![],
        };
        table.is_temporary = matches!(table.placement, Placement::Local) && d.maybe("temporary", 50).is_some();
        table.fill(d, !earlier.is_empty(), parent);
        if table.is_spread() && d.chance(75) {
            table.index(d, earlier.is_empty());
        }
        if is_ranged {
            table.placement = Placement::Range(Ranges::generate(d, &table, &table.primary_key));
        }
        table
    }

    fn fill(&mut self, d: &mut Dice, may_be_sparse: bool, parent: Option<&Table>) {
        let mut keys = match parent {
            Some(parent) => parent.rows.iter().filter_map(|row| parent.value(row, "id")).collect(),
            None => self.key_column().ty.values().to_vec(),
        };
        let first = d.below(keys.len());
        keys.rotate_left(first);
        let mut count = 12 + d.below(14);
        match d.below(100) {
            0..=2 if may_be_sparse => count = 0,
            3..=9 if may_be_sparse => keys.truncate(1 + d.below(3)),
            _ => {}
        }
        let unique = self.primary_key.len() == 1;
        if unique {
            count = count.min(keys.len()).min(9);
        }
        let skew = d.pick(&[0, 0, 0, 50]);
        let nulls = d.pick(&[0, 10, 10, 25]);
        for id in 1..=count {
            let values = self.columns.iter().map(|column| match column.name {
                "id" => Some(id.to_string()),
                name if !self.primary_key.contains(&name) && d.chance(nulls) => None,
                name if name != self.key => Some(column.ty.value(d).to_owned()),
                _ if unique => Some(keys[id - 1].to_owned()),
                _ if d.chance(skew) => Some(keys[0].to_owned()),
                _ => Some(d.pick(&keys).to_owned()),
            });
            self.rows.push(Row { id, values: values.collect() });
        }
    }

    /// Some indexes, and only such rows as the unique ones allow.
    fn index(&mut self, d: &mut Dice, is_parent: bool) {
        type Maker = fn(&mut Dice, &Table) -> Index;
        let makers: [(usize, Maker); 4] = [
            (if is_parent { 80 } else { 40 }, Index::on_id),
            (30, Index::unique),
            (45, Index::secondary),
            (20, Index::secondary),
        ];
        for (percent, make) in makers {
            let Some(index) = d.maybe("index", percent).map(|mut d| make(&mut d, self)) else { continue };
            let (mut held, first) = (HashSet::new(), self.place_of(index.columns[0]));
            for mut row in std::mem::take(&mut self.rows) {
                if index.unique_value(self, &row).is_some_and(|unique_value| held.contains(&unique_value)) {
                    row.values[first] = None;
                }
                if index.unique_value(self, &row).is_none_or(|unique_value| held.insert(unique_value)) {
                    self.rows.push(row);
                }
            }
            self.indexes.push(index);
        }
    }

    /// Whether its rows are shared out among the shards.
    pub fn is_spread(&self) -> bool {
        !matches!(self.placement, Placement::Reference | Placement::Local)
    }

    pub fn parent(&self) -> Option<&str> {
        if let Placement::Child { parent, .. } = &self.placement { Some(parent) } else { None }
    }

    pub fn unique_indexes(&self) -> impl Iterator<Item = &Index> {
        self.indexes.iter().filter(|index| index.unique)
    }

    /// Whether it has constraints besides `primary_key`. Writes may break those.
    pub fn is_constrained(&self) -> bool {
        self.unique_indexes().next().is_some() || self.parent().is_some()
    }

    pub fn column(&self, name: &str) -> &Column {
        &self.columns[self.place_of(name)]
    }

    pub fn key_column(&self) -> &Column {
        self.column(self.key)
    }

    pub fn any_row(&self, d: &mut Dice) -> Option<&Row> {
        self.rows.get(d.below(self.rows.len().max(1)))
    }

    pub fn value<'r>(&self, row: &'r Row, column: &str) -> Option<&'r str> {
        row.values[self.place_of(column)].as_deref()
    }

    pub fn literal(&self, row: &Row, column: &str) -> String {
        self.value(row, column).map_or("NULL".to_owned(), |value| self.column(column).ty.loose_literal(value))
    }

    fn place_of(&self, name: &str) -> usize {
        self.columns.iter().position(|column| column.name == name).expect("a column's name")
    }

    pub fn create(&self, dialect: Dialect) -> String {
        let mut parts: Vec<_> = self.columns.iter().map(|c| format!("{} {}", c.name, c.declared)).collect();
        let (key, split) = match &self.placement {
            Placement::Range(ranges) if dialect == Dialect::Pgweave => (ranges.key.clone(), ranges.split.as_str()),
            _ => (self.primary_key.join(", "), ""),
        };
        parts.extend((!key.is_empty()).then(|| format!("PRIMARY KEY ({key})")));
        parts.extend(self.indexes.iter().filter(|index| !index.late).filter_map(Index::constraint));
        let temporary = if self.is_temporary { " TEMP" } else { "" };
        format!("CREATE{temporary} TABLE {} ({}){split}", self.name, parts.join(", "))
    }

    /// The name of an updatable view that has the table's columns in reverse, and hides some of its rows.
    pub fn view(&self) -> Option<String> {
        (!self.is_temporary).then(|| format!("{}_view", self.name))
    }

    fn place(&self) -> Option<String> {
        let Table { name, key, .. } = self;
        match &self.placement {
            Placement::Hash { colocate_with: None } => {
                Some(format!("SELECT create_distributed_table('{name}', '{key}')"))
            }
            Placement::Hash { colocate_with: Some(other) } => {
                Some(format!("SELECT create_distributed_table('{name}', '{key}', colocate_with => '{other}')"))
            }
            Placement::Child { parent, on_update } => Some(format!(
                "ALTER TABLE {name} ADD FOREIGN KEY ({key}) REFERENCES {parent} (id) ON DELETE CASCADE{on_update}"
            )),
            Placement::Reference => Some(format!("SELECT create_reference_table('{name}')")),
            Placement::Range(_) | Placement::Local => None,
        }
    }

    pub fn insert(&self) -> Option<String> {
        let values = |row| self.columns.iter().map(|column| self.literal(row, column.name)).collect::<Vec<_>>();
        let rows: Vec<_> = self.rows.iter().map(|row| format!("({})", values(row).join(", "))).collect();
        (!rows.is_empty()).then(|| format!("INSERT INTO {} VALUES\n  {}", self.name, rows.join(",\n  ")))
    }

    /// The statements that create, place, index and fill it.
    fn setup(&self, dialect: Dialect) -> Vec<String> {
        let indexes = |late: bool| {
            let due = self.indexes.iter().filter(|index| index.late == late && (late || index.constraint().is_none()));
            due.map(|index| index.create(&self.name, dialect)).collect()
        };
        let (place, insert) = (Vec::from_iter(self.place()), Vec::from_iter(self.insert()));
        let middle = if self.placed_late { [indexes(false), insert, place] } else { [place, indexes(false), insert] };
        let columns = Vec::from_iter(self.columns.iter().rev().map(|column| column.name)).join(", ");
        let view = self
            .view()
            .map(|view| format!("CREATE VIEW {view} AS SELECT {columns} FROM {} WHERE id % 5 > 0", self.name));
        [vec![self.create(dialect)], middle.concat(), indexes(true), Vec::from_iter(view)].concat()
    }
}

impl Column {
    /// Postgres's order of two values of a key's type.
    pub fn compare(&self, a: &str, b: &str) -> Ordering {
        let number = |value: &str| value.parse::<f64>().expect("a number");
        let place = |value| self.ty.values().iter().position(|&other| other == value);
        match self.ty {
            ty if ty.is_exact_number() => number(a).total_cmp(&number(b)),
            Ty::Text | Ty::Stamp if self.declared != BYTEWISE => place(a).cmp(&place(b)),
            _ => a.cmp(b),
        }
    }
}
