//! One random schema, and writes to it. Each table has an `id`, a tenant `org`, two references `a` and `b`, and a count `v`.

use crate::generated::dice::Dice;

const ROWS: usize = 8;
const TENANTS: usize = 5;
const ACTIONS: [&str; 7] = ["CASCADE", "CASCADE", "CASCADE", "SET NULL", "SET DEFAULT", "NO ACTION", "RESTRICT"];

pub struct RandomSchema {
    tables: usize,
    /// The table, its column, the table referred to, and the rest of the definition.
    keys: Vec<(usize, &'static str, usize, String)>,
    pub create: String,
    /// Only for the proxy.
    pub place: String,
    /// Keys that are added once the rows have been spread.
    pub finish: String,
}

impl RandomSchema {
    pub fn new(dice: &mut Dice) -> Self {
        let (tables, mut keys, mut calls) = (2 + dice.below(4), Vec::new(), Vec::new());
        let mut create = String::from(
            "CREATE SCHEMA own; CREATE TABLE log (note text);
             CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
                 'BEGIN INSERT INTO log VALUES (concat_ws('' '', TG_OP, TG_TABLE_NAME, OLD.id)); RETURN NULL; END';
             CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.v := OLD.v + 1; RETURN NEW; END';\n",
        );
        let (mut finish, crosses) = (String::new(), dice.chance(60));
        for at in 0..tables {
            let placement = match dice.below(if at == 0 { 4 } else { 8 }) {
                0..=2 => Some(format!("create_distributed_table('t{at}', 'org')")),
                3 => Some(format!("create_distributed_table('t{at}', 'id')")),
                4 => Some(format!("create_reference_table('t{at}')")),
                _ => None,
            };
            calls.extend(placement);
            create += &format!(
                "CREATE TABLE t{at} (id int PRIMARY KEY, org int, a int DEFAULT 1, b int, v int DEFAULT 0);\n"
            );
            let mut reference = |id| if dice.chance(25) { "NULL".into() } else { reference_sql(dice, id, crosses) };
            let rows = (1..=ROWS).map(|id| format!("({id}, {}, {}, {})", id % TENANTS, reference(id), reference(id)));
            create += &format!("INSERT INTO t{at} VALUES {};\n", Vec::from_iter(rows).join(", "));
            for (chance, trigger) in [(20, "note AFTER DELETE"), (15, "bump BEFORE UPDATE")] {
                let call = format!("ON t{at} FOR EACH ROW EXECUTE FUNCTION {}()", &trigger[..4]);
                create.extend(dice.chance(chance).then(|| format!("CREATE TRIGGER {trigger} {call};\n")));
            }
            for column in ["a", "b"] {
                let (on_delete, on_update) = (dice.pick(&ACTIONS), dice.pick(&ACTIONS));
                let mode = dice.pick(&["", "", "", " DEFERRABLE", " INITIALLY DEFERRED"]);
                let rest = format!("ON DELETE {on_delete} ON UPDATE {on_update}{mode}");
                keys.extend(dice.chance(60).then(|| (at, column, dice.below(tables), rest)));
            }
        }
        // Postgres acts in the order in which the keys were made, so both sides add them in one order.
        let early = dice.below(2 * keys.len() + 1);
        for (number, (child, column, parent, rest)) in keys.iter().enumerate() {
            *(if number < early { &mut create } else { &mut finish }) +=
                &format!("ALTER TABLE t{child} ADD FOREIGN KEY ({column}) REFERENCES t{parent} {rest};\n");
        }
        Self { tables, keys, create, place: format!("SELECT {}", calls.join(", ")), finish }
    }

    pub fn statement(&self, dice: &mut Dice) -> String {
        let (table, column) = (format!("t{}", dice.below(self.tables)), dice.pick(&["a", "b"]));
        let (id, org, crosses) = (1 + dice.below(ROWS + 2), dice.below(TENANTS), dice.chance(40));
        let rows = match dice.below(6) {
            0 => format!("org = {org}"),
            1 => format!("id IN ({id}, {})", 1 + dice.below(ROWS)),
            _ => format!("id = {id}"),
        };
        match dice.below(12) {
            0..=2 => {
                let [a, b] =
                    [(); 2].map(|()| if dice.chance(30) { "NULL".into() } else { reference_sql(dice, id, crosses) });
                let new = id + TENANTS * dice.below(4);
                format!("INSERT INTO {table} VALUES ({new}, {}, {a}, {b}) ON CONFLICT DO NOTHING", id % TENANTS)
            }
            3..=5 => format!("DELETE FROM {table} WHERE {rows}"),
            6 | 7 => format!("UPDATE {table} SET {column} = {} WHERE {rows}", reference_sql(dice, id, crosses)),
            8 => format!("UPDATE {table} SET id = id + {} WHERE {rows}", 100 * (1 + dice.below(1000))),
            9 => format!("UPDATE {table} SET org = {org} WHERE {rows}"),
            10 if !self.keys.is_empty() => {
                let (child, column, parent, _) = &self.keys[dice.below(self.keys.len())];
                format!("SELECT c.*, p.* FROM t{child} c JOIN t{parent} p ON p.id = c.{column} WHERE c.org = {org}")
            }
            _ => format!("SET CONSTRAINTS ALL {}", dice.pick(&["DEFERRED", "IMMEDIATE"])),
        }
    }

    /// Returns every row, and a line for each that lacks its parent.
    pub fn dump(&self) -> String {
        let rows = (0..self.tables).map(|at| format!("SELECT 't{at} ' || t::text FROM t{at} t;"));
        let orphans = self.keys.iter().map(|(child, column, parent, _)| {
            format!("SELECT 'orphan' FROM t{child} WHERE {column} NOT IN (SELECT id FROM t{parent}) AND {column} IS NOT NULL;")
        });
        rows.chain(orphans).chain(["TABLE log".into()]).collect()
    }
}

/// An id for the row `id` to refer to. Unless it `crosses`, that is one of the same tenant's.
fn reference_sql(dice: &mut Dice, id: usize, crosses: bool) -> String {
    let own = 1 + (id - 1) % TENANTS;
    let other = if crosses { 1 + dice.below(ROWS) } else { own + TENANTS * dice.below(2) };
    (if other > ROWS { own } else { other }).to_string()
}
