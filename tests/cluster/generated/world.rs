//! A random schema, with its placements and rows.

use super::dice::{Dice, Edits};
use super::grammar::{self, Source};
use super::types::Ty;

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
    /// Empty, or starts with the key.
    pub primary_key: Vec<&'static str>,
    /// Whether it is placed when it already has its rows.
    pub placed_late: bool,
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
    Hash { colocate_with: Option<String> },
    Reference,
    Local,
}

#[derive(Clone)]
pub struct Row {
    pub id: usize,
    /// One literal for each column.
    pub values: Vec<String>,
}

#[derive(Clone)]
pub struct View {
    pub source: Source,
    pub create: String,
}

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
    pub fn setup(&self) -> Vec<String> {
        let analyze = self.tables.iter().filter(|_| self.analyzed).map(|table| format!("ANALYZE {}", table.name));
        self.tables.iter().flat_map(Table::setup).chain(analyze).collect()
    }

    pub fn teardown(&self) -> Vec<String> {
        let views = self.views.iter().rev().map(|view| format!("DROP VIEW {}", view.source.name));
        views.chain(self.tables.iter().map(|table| format!("DROP TABLE {}", table.name))).collect()
    }

    pub fn table(&self, name: &str) -> &Table {
        self.tables.iter().find(|table| table.name == name).expect("a table's name")
    }

    /// The part that `sql` depends on.
    pub fn needed_by(&self, sql: &str) -> World {
        let mut text = sql.to_owned();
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
        let key_type = match usual_type {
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
                Ty::Text if name == "s" && d.chance(40) => "text COLLATE \"C\"".to_owned(),
                Ty::Text if d.chance(25) => "varchar".to_owned(),
                _ => ty.sql().to_owned(),
            };
            Column { name, ty, declared }
        });
        let columns: Vec<Column> = columns.collect();

        let key_column = columns.iter().find(|column| column.name == key).expect("the key is a column");
        let twin = earlier.iter().find(|other| other.is_hashed() && other.key_column().declared == key_column.declared);
        let placement = match (earlier.len(), d.below(10)) {
            (3, 0..=7) | (5, 7 | 8) => Placement::Reference,
            (4, 0..=5) => Placement::Local,
            (_, 0 | 9) => Placement::Hash { colocate_with: Some("none".to_owned()) },
            (_, 1..=3) => Placement::Hash { colocate_with: twin.map(|twin| twin.name.clone()) },
            _ => Placement::Hash { colocate_with: None },
        };
        let primary_key = match d.below(10) {
            0..=1 => vec![key],
            2..=5 => vec![key, "id"],
            _ => vec![],
        };
        let name = format!("t{}", earlier.len());
        let mut table = Table { name, columns, key, placement, primary_key, placed_late: d.chance(20), rows: vec![] };
        table.fill(d, !earlier.is_empty());
        table
    }

    fn fill(&mut self, d: &mut Dice, may_be_sparse: bool) {
        let mut keys = self.key_column().ty.values().to_vec();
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
                "id" => id.to_string(),
                name if !self.primary_key.contains(&name) && d.chance(nulls) => "NULL".to_owned(),
                name if name != self.key => column.ty.loose_literal(column.ty.value(d)),
                _ if unique => column.ty.loose_literal(keys[id - 1]),
                _ if d.chance(skew) => column.ty.loose_literal(keys[0]),
                _ => column.ty.loose_literal(d.pick(&keys)),
            });
            self.rows.push(Row { id, values: values.collect() });
        }
    }

    pub fn is_hashed(&self) -> bool {
        matches!(self.placement, Placement::Hash { .. })
    }

    pub fn key_column(&self) -> &Column {
        self.columns.iter().find(|column| column.name == self.key).expect("the key is a column")
    }

    pub fn create(&self) -> String {
        let mut parts: Vec<_> = self.columns.iter().map(|c| format!("{} {}", c.name, c.declared)).collect();
        if !self.primary_key.is_empty() {
            parts.push(format!("PRIMARY KEY ({})", self.primary_key.join(", ")));
        }
        format!("CREATE TABLE {} ({})", self.name, parts.join(", "))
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
            Placement::Reference => Some(format!("SELECT create_reference_table('{name}')")),
            Placement::Local => None,
        }
    }

    pub fn insert(&self) -> Option<String> {
        let rows: Vec<_> = self.rows.iter().map(|row| format!("({})", row.values.join(", "))).collect();
        (!rows.is_empty()).then(|| format!("INSERT INTO {} VALUES\n  {}", self.name, rows.join(",\n  ")))
    }

    /// The statements that create, place and fill it.
    fn setup(&self) -> Vec<String> {
        let rest = if self.placed_late { [self.insert(), self.place()] } else { [self.place(), self.insert()] };
        std::iter::once(self.create()).chain(rest.into_iter().flatten()).collect()
    }
}
