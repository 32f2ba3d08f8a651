//! Whole programs: a routine with its helpers, or a trigger, and the statements that run it.

use super::body::{Body, DECLARATIONS};
use super::schema::{COLOCATED, KEYS, TABLES};
use super::sql::Rules;
use crate::generated::dice::{Dice, Edits};

/// How deep blocks nest.
const DEPTH: u32 = 2;

#[derive(Default)]
pub struct Program {
    pub kind: &'static str,
    pub functions: Vec<String>,
    pub trigger: Option<String>,
    pub calls: Vec<String>,
    /// What starts the transaction block around the calls, if they have one.
    pub begin: Option<&'static str>,
    /// The calls come from a role that may use no table.
    pub is_for_guest: bool,
    pub may_commit: bool,
}

impl Program {
    pub fn routine(seed: u64, name: &str) -> Self {
        let dice = &mut Dice::new(seed, DEPTH, Edits::new());
        let kind = dice.pick(&["function", "function", "function", "set", "stable", "sql", "procedure", "do"]);
        let is_definer = kind != "do" && dice.chance(15);
        let mut program = Self { kind, is_for_guest: is_definer, begin: begin(dice), ..Self::default() };
        let key = (kind != "do" && dice.chance(20)).then_some("p");
        let mut rules = Rules { values: vec!["p".into(), "q".into()], ..Rules::default() }.with_tables(key);
        let reading = rules.clone();
        if dice.chance(25) {
            program.functions.push(function(
                dice,
                &format!("{name}_read"),
                "STABLE",
                Body::new(Rules { is_for_each_row: true, ..rules.clone() }, "", RETURN),
                "",
            ));
            rules.reader = Some(format!("{name}_read"));
        }
        (rules.writable, rules.may_log) = (rules.readable.clone(), true);
        let mut body = Body::new(rules.clone(), &format!("'{name}'"), RETURN);
        if dice.chance(25) {
            program.functions.push(function(dice, &format!("{name}_write"), "", body.clone(), ""));
            body.writer = Some(format!("{name}_write"));
        }
        program.may_commit = matches!(kind, "procedure" | "do") && !is_definer && program.begin.is_none();
        body.may_commit = program.may_commit;
        let (rights, [p, q]) = (if is_definer { "SECURITY DEFINER" } else { "" }, [dice.below(KEYS), dice.below(3)]);
        let recursion =
            if dice.chance(25) { format!("IF q > 0 THEN x := {name}(p, q - 1); END IF;") } else { String::new() };
        let select = format!("SELECT {}{name}({p}, {q})", dice.pick(&["", "* FROM "]));
        let (definition, call) = match kind {
            "function" => (Some(function(dice, name, rights, body, &recursion)), select),
            "stable" => {
                let body = Body::new(Rules { reader: rules.reader, ..reading }, "", RETURN);
                (Some(function(dice, name, &format!("STABLE {rights}"), body, &recursion)), select)
            }
            "sql" => {
                let (first, second) = (rules.write(dice), rules.log(dice, "'sql'"));
                let text = format!("{first};\n{second};\n{}", rules.rows(dice));
                let head = format!("FUNCTION {name}(p int, q int) RETURNS SETOF by_key {rights} LANGUAGE sql");
                (Some(format!("CREATE {head} AS $$\n{text} $$")), select)
            }
            "set" => {
                let text =
                    block(dice, &Body { returns_set: true, exit: "RETURN".into(), ..body }, "", "RETURN NEXT x;");
                (Some(create(&format!("FUNCTION {name}(p int, q int) RETURNS SETOF int {rights}"), &text)), select)
            }
            "procedure" => {
                let text = block(dice, &Body { exit: "RETURN".into(), ..body }, "", "q := x;");
                (
                    Some(create(&format!("PROCEDURE {name}(p int, INOUT q int) {rights}"), &text)),
                    format!("CALL {name}({p}, {q})"),
                )
            }
            _ => {
                let text = block(dice, &Body { exit: "RETURN".into(), ..body }, "", "RAISE NOTICE '% % %', x, y, z;");
                (None, format!("DO $$ DECLARE p int := {p}; q int := {q}; BEGIN {text}; END $$"))
            }
        };
        program.functions.extend(definition);
        program.calls.push(call);
        program
    }

    /// A trigger writes logs and counters, and before a row is written, it does not read that row's table. An `AFTER
    /// STATEMENT` trigger may also write the tables that follow its own, so no trigger fires itself.
    pub fn trigger(seed: u64, name: &str) -> Self {
        let dice = &mut Dice::new(seed, DEPTH - 1, Edits::new());
        let (at, is_before, is_row) = (dice.pick(&[0, 0, 1, 2, 3, 4]), dice.chance(40), dice.chance(65));
        let (table, is_deferred) = (TABLES[at], is_row && !is_before && dice.chance(25));
        let event = dice.pick(&["INSERT", "UPDATE", "UPDATE", "UPDATE OF v", "DELETE", "INSERT OR UPDATE"]);
        let (has_old, has_new) = (!event.contains("INSERT"), event != "DELETE");
        let row = if has_new { "NEW" } else { "OLD" };
        let key = (is_row && at < COLOCATED && dice.chance(35)).then(|| format!("{row}.k"));
        let mut rules =
            Rules { may_log: true, is_for_each_row: is_row, ..Rules::default() }.with_tables(key.as_deref());
        let mut clauses = String::new();
        if !is_before
            && !is_deferred
            && matches!(event, "INSERT" | "UPDATE" | "DELETE")
            && dice.chance(if is_row { 4 } else { 70 })
        {
            let tables = [("OLD", "old_rows", has_old), ("NEW", "new_rows", has_new)].into_iter().filter(|each| each.2);
            clauses += "REFERENCING ";
            for (word, relation, _) in tables {
                clauses += &format!("{word} TABLE AS {relation} ");
                rules.readable.extend([relation; 3]);
            }
        }
        clauses += if is_row { "FOR EACH ROW" } else { "FOR EACH STATEMENT" };
        if is_row {
            rules.values.extend(["k", "id", "v"].map(|column| format!("{row}.{column}")));
            rules.values.extend(has_old.then(|| "OLD.v".to_owned()));
            rules.readable.retain(|&other| !is_before || other != table);
            let changes =
                if has_old && has_new { "OLD.v IS DISTINCT FROM NEW.v".into() } else { format!("{row}.v > 8") };
            clauses.extend(dice.chance(30).then(|| format!(" WHEN ({changes})")));
        } else if !is_before {
            rules.writable = TABLES[at + 1..].into();
        }
        let last = match dice.below(5) {
            _ if !is_row || !is_before => "RETURN NULL;".into(),
            0 => format!("IF {row}.v % 3 = 0 THEN RETURN NULL; END IF; RETURN {row};"),
            1 if event == "INSERT" => format!("NEW.k := (NEW.k + 1) % {KEYS}; RETURN NEW;"),
            _ if has_new => "NEW.v := coalesce(x + NEW.v, y) % 50; RETURN NEW;".into(),
            _ => "RETURN OLD;".into(),
        };
        let body = Body::new(
            rules,
            "concat_ws(' ', TG_NAME, TG_WHEN, TG_LEVEL, TG_OP, TG_TABLE_NAME, TG_ARGV[0])",
            &format!("RETURN {row}"),
        );
        let last = format!("{}; {last}", body.rules.log(dice, &body.note));
        // A deferred trigger fires as the client, who may be a guest.
        let rights = if is_deferred || dice.chance(25) { "SECURITY DEFINER" } else { "" };
        let (kind, timing) = (if is_deferred { "CONSTRAINT " } else { "" }, if is_before { "BEFORE" } else { "AFTER" });
        let deferral = if is_deferred { "INITIALLY DEFERRED " } else { "" };
        let own = name.replace('.', "_");

        let writes = Rules { writable: vec![table], ..Rules::default() }.with_tables(None);
        let fires = |sql: &String| event.split(' ').any(|verb| sql.starts_with(verb));
        let calls = std::iter::repeat_with(|| writes.write(dice)).filter(fires).take(2);
        Self {
            kind: "trigger",
            calls: calls.map(|write| format!("{write} RETURNING t.*")).collect(),
            functions: vec![create(
                &format!("FUNCTION {name}() RETURNS trigger {rights}"),
                &block(dice, &body, "", &last),
            )],
            trigger: Some(format!(
                "CREATE {kind}TRIGGER {own} {timing} {event} ON {table} {deferral}{clauses} EXECUTE FUNCTION {name}('given')"
            )),
            begin: begin(dice),
            ..Self::default()
        }
    }

    pub fn source(&self) -> String {
        String::from_iter(self.functions.iter().chain(&self.trigger).map(|sql| format!("{sql};\n")))
    }
}

const RETURN: &str = "RETURN {}";

fn begin(dice: &mut Dice) -> Option<&'static str> {
    dice.pick(&[None, None, None, Some("BEGIN"), Some("BEGIN"), Some("BEGIN ISOLATION LEVEL REPEATABLE READ")])
}

fn function(dice: &mut Dice, name: &str, options: &str, body: Body, first: &str) -> String {
    let text = block(dice, &body, first, "RETURN (coalesce(x, 9) + 3 * coalesce(y, 8) + 7 * coalesce(z, 7)) % 50;");
    create(&format!("FUNCTION {name}(p int, q int) RETURNS int {options}"), &text)
}

fn block(dice: &mut Dice, body: &Body, first: &str, last: &str) -> String {
    format!("DECLARE {DECLARATIONS}\nBEGIN {first}\n{}\n{last}\nEND", body.statements(&mut dice.part("body"), 4))
}

fn create(head: &str, block: &str) -> String {
    format!("CREATE {head} LANGUAGE plpgsql AS $$\n{block} $$")
}
