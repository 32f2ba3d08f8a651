//! The statements of PL/pgSQL.

use super::sql::Rules;
use crate::generated::dice::Dice;

pub const DECLARATIONS: &str = "x int := 1; y smallint; z numeric(6, 0) := 2.5; list int[] := '{3,1}'; changed bigint;";
const CONDITIONS: [&str; 5] =
    ["unique_violation", "division_by_zero OR no_data_found", "SQLSTATE 'GN001'", "too_many_rows", "OTHERS"];

#[derive(Clone, Default)]
pub struct Body {
    pub rules: Rules,
    /// An expression for the text of a log's row.
    pub note: String,
    /// The statement that ends the code early, with `{}` for a value.
    pub exit: String,
    pub returns_set: bool,
    pub may_commit: bool,
    /// Errors other than a duplicate key may arise here.
    pub may_fail: bool,
    /// A `VOLATILE` function of two integers.
    pub writer: Option<String>,
    /// The labels of the enclosing loops.
    pub loops: Vec<String>,
}

impl Body {
    pub fn new(mut rules: Rules, note: &str, exit: &str) -> Self {
        rules.values.extend(["x", "y", "z::int", "list[2]"].map(String::from));
        Self { may_fail: !rules.is_for_each_row, rules, note: note.into(), exit: exit.into(), ..Self::default() }
    }

    pub fn statements(&self, dice: &mut Dice, most: usize) -> String {
        let all = dice.list("statement", 1, most).into_iter().map(|mut dice| self.statement(&mut dice));
        Vec::from_iter(all).join("\n")
    }

    fn nested(&self, dice: &mut Dice) -> String {
        format!("\n{}", self.statements(&mut dice.nested("block"), 2)).replace('\n', "\n  ") + "\n"
    }

    fn statement(&self, dice: &mut Dice) -> String {
        loop {
            let statement = match dice.below(10) {
                0..=2 if dice.can_nest() => self.control(dice),
                3..=5 => self.read(dice),
                6..=7 => self.write(dice),
                _ => self.other(dice),
            };
            if let Some(statement) = statement {
                return statement;
            }
        }
    }

    fn control(&self, dice: &mut Dice) -> Option<String> {
        let (rules, name) = (&self.rules, format!("n{}", dice.below(100_000)));
        let mut inner = self.clone();
        let mut looping = |value: Option<String>| {
            inner.rules.values.extend(value);
            inner.loops.push(format!("l{name}"));
            inner.clone()
        };
        Some(match dice.below(11) {
            0 => format!("IF {} THEN{}END IF;", rules.condition(dice), self.nested(dice)),
            1 => {
                let [first, second] = [(); 2].map(|()| format!("{} THEN{}", rules.condition(dice), self.nested(dice)));
                format!("IF {first}ELSIF {second}ELSE{}END IF;", self.nested(dice))
            }
            2 => {
                let otherwise = if self.may_fail && dice.chance(15) { "" } else { "ELSE NULL; " };
                let (subject, first, second) = (rules.below(dice, 4), self.nested(dice), self.nested(dice));
                format!("CASE {subject} WHEN 0, 1 THEN{first}WHEN 2 THEN{second}{otherwise}END CASE;")
            }
            3 => {
                let range = dice.pick(&["1..2", "REVERSE 5..2 BY 2", "coalesce(x % 3, 0)..1"]);
                format!("<<l{name}>> FOR {name} IN {range} LOOP{}END LOOP;", looping(Some(name.clone())).nested(dice))
            }
            4 => {
                let (head, body) =
                    (dice.pick(&["WHILE $ < 2 LOOP", "LOOP EXIT WHEN $ = 2;"]), looping(None).nested(dice));
                let head = head.replace('$', &name);
                format!("DECLARE {name} int := 0; BEGIN <<l{name}>> {head} {name} := {name} + 1;{body}END LOOP; END;")
            }
            5 => {
                let (first, body) = (rules.atom(dice), looping(Some(name.clone())).nested(dice));
                format!(
                    "DECLARE {name} int; BEGIN <<l{name}>> FOREACH {name} IN ARRAY ARRAY[{first}, 4] LOOP{body}END LOOP; END;"
                )
            }
            6 | 7 if !rules.readable.is_empty() => {
                let (query, body) = (rules.rows(dice), looping(Some(format!("{name}.v"))).nested(dice));
                match dice.chance(70) {
                    true => format!(
                        "DECLARE {name} record; BEGIN <<l{name}>> FOR {name} IN {query} LOOP{body}END LOOP; END;"
                    ),
                    false => format!(
                        "DECLARE c{name} CURSOR FOR {query}; BEGIN <<l{name}>> FOR {name} IN c{name} LOOP{body}END LOOP; END;"
                    ),
                }
            }
            8..=10 => {
                let mut caught = vec![dice.pick(&CONDITIONS)];
                caught.extend((!self.may_fail || dice.chance(60)).then_some("OTHERS"));
                let body = Self { may_fail: true, may_commit: false, ..self.clone() }.nested(dice);
                let handler = |condition: &&str| {
                    let first = match dice.below(8) {
                        0 if self.may_fail => "RAISE;",
                        1 => {
                            "DECLARE state text; BEGIN GET STACKED DIAGNOSTICS state = RETURNED_SQLSTATE; y := ascii(state) % 50; END;"
                        }
                        _ => "x := ascii(right(SQLSTATE, 1)) % 50;",
                    };
                    format!(" WHEN {condition} THEN {first}{}", Self { may_commit: false, ..self.clone() }.nested(dice))
                };
                format!("BEGIN{body}EXCEPTION{}END;", String::from_iter(caught.iter().map(handler)))
            }
            _ => return None,
        })
    }

    fn read(&self, dice: &mut Dice) -> Option<String> {
        let rules = Some(&self.rules).filter(|rules| !rules.readable.is_empty())?;
        let (table, target) = (dice.pick(&rules.readable), dice.pick(&["x", "y", "z"]));
        Some(match dice.below(9) {
            0 => format!("{} INTO {target};", rules.total(dice)),
            1 => format!("{} INTO y, z, x;", rules.rows(dice)),
            2 if self.may_fail => {
                format!("SELECT t.v INTO STRICT {target} FROM {table} t WHERE {};", rules.one_row(dice))
            }
            3 if self.may_fail && dice.chance(30) => format!("SELECT t.v INTO STRICT {target} {};", rules.source(dice)),
            4 => format!("PERFORM {}; y := FOUND::int;", rules.source(dice)),
            5 if rules.key.is_none() => format!(
                "EXECUTE format('SELECT max(v) FROM %I WHERE k = $1 OR v < $2', '{table}') INTO {target} USING {}, {};",
                rules.key(dice),
                rules.simple(dice)
            ),
            6 => {
                let moves = ["NEXT", "LAST", "PRIOR", "RELATIVE 2", "ABSOLUTE -2", "FIRST"];
                format!(
                    "DECLARE walk refcursor; one by_key; BEGIN OPEN walk SCROLL FOR {}; MOVE {} IN walk; FETCH {} FROM walk INTO one; \
                     {target} := one.v; list[1] := FOUND::int; CLOSE walk; END;",
                    rules.rows(dice),
                    dice.pick(&moves),
                    dice.pick(&moves)
                )
            }
            7 | 8 if self.returns_set => format!("RETURN QUERY SELECT v FROM ({}) found_rows;", rules.rows(dice)),
            _ => return None,
        })
    }

    fn write(&self, dice: &mut Dice) -> Option<String> {
        let rules = Some(&self.rules).filter(|rules| rules.may_log)?;
        let may_write = !rules.writable.is_empty();
        Some(match dice.below(10) {
            0..=2 => format!("{};", rules.log(dice, &self.note)),
            3 | 4 if may_write => format!("{}; y := FOUND::int;", rules.write(dice)),
            5 | 6 if may_write => format!("{}; GET DIAGNOSTICS changed = ROW_COUNT; x := changed;", rules.write(dice)),
            7 if may_write => {
                let table = dice.pick(&rules.writable);
                let filter = if dice.chance(85) { rules.one_row(dice) } else { rules.filter(dice) };
                format!("UPDATE {table} t SET v = {} WHERE {filter} RETURNING t.v INTO x;", rules.simple(dice))
            }
            8 if may_write && rules.key.is_none() => format!(
                "EXECUTE 'UPDATE {} SET v = (v + $1) % 50 WHERE id = $2' USING {}, {}; GET DIAGNOSTICS y = ROW_COUNT;",
                dice.pick(&rules.writable),
                rules.atom(dice),
                rules.below(dice, 3)
            ),
            9 if rules.key.is_none() && !rules.readable.is_empty() => match dice.chance(50) {
                true => format!("PERFORM bump(t.k, t.v) {};", rules.source(dice)),
                false => format!("SELECT sum(bump(t.id, t.v)) % 50 INTO z {};", rules.source(dice)),
            },
            _ => return None,
        })
    }

    fn other(&self, dice: &mut Dice) -> Option<String> {
        let (rules, target) = (&self.rules, dice.pick(&["x", "y", "z", "list[2]"]));
        let when = |dice: &mut Dice, action: &str| format!("IF {} THEN {action}; END IF;", rules.condition(dice));
        Some(match (dice.below(14), &self.writer) {
            (0..=2, _) => format!("{target} := {};", rules.value(dice)),
            (3, _) if self.may_fail => format!("{target} := {} / ({} % 4);", rules.atom(dice), rules.atom(dice)),
            (4, _) if self.may_fail && dice.chance(40) => {
                let raise =
                    dice.pick(&["RAISE 'at %', x USING ERRCODE = 'GN001'", "RAISE no_data_found", "ASSERT y > 2"]);
                when(dice, raise)
            }
            (4, _) if dice.chance(15) => when(dice, "RAISE unique_violation"),
            (5, _) if !rules.is_for_each_row => format!("RAISE NOTICE 'seen % and %', {}, list;", rules.value(dice)),
            (6 | 7, _) if !self.loops.is_empty() => {
                let label = &self.loops[dice.below(self.loops.len())];
                format!("{} {label} WHEN {};", dice.pick(&["EXIT", "CONTINUE"]), rules.condition(dice))
            }
            (8, _) if dice.chance(40) => {
                let exit = self.exit.replace("{}", &rules.simple(dice));
                when(dice, &exit)
            }
            (9 | 10, _) if self.returns_set => format!("RETURN NEXT {};", rules.value(dice)),
            (9 | 10, _) if self.may_commit => dice.pick(&["COMMIT;", "COMMIT;", "ROLLBACK;"]).into(),
            (11 | 12, Some(writer)) => format!("{target} := {writer}({}, {});", rules.key(dice), rules.simple(dice)),
            (13, _) => {
                let value = rules.atom(dice);
                format!(
                    "<<own>> DECLARE x int := {value}; BEGIN y := own.x + 1; z := x * 1.5; z := z % 50; y := y % 50; END;"
                )
            }
            _ => return None,
        })
    }
}
