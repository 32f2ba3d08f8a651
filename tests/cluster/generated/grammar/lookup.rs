//! Conditions and reads aimed at a table's global indexes and ranges, with the values of its rows and bounds.

use super::expr::operand_of;
use super::predicate::filter;
use super::query::limit_and_offset;
use super::scope::{Scope, Source};
use super::{Grammar, Statement, clause};
use crate::generated::dice::{Dice, tag};
use crate::generated::index::{Form, Index, PARTIAL};
use crate::generated::ranges::Ranges;
use crate::generated::types::Ty;
use crate::generated::world::{Placement, Table};

/// A key that says where a table's rows are: an index's, or the table's own.
struct Path<'w> {
    table: &'w Table,
    columns: Vec<&'static str>,
    index: Option<&'w Index>,
    ranges: Option<&'w Ranges>,
}

impl<'w> Grammar<'w> {
    /// A read of one table by one key, often of no more columns than the index has.
    pub(super) fn lookup(&mut self, mut d: Dice) -> Statement {
        let weigh = |table: &&Table| (tag(0, &table.name), 1 + 4 * Path::all(table).len() as u64);
        let table = d.pick_tagged(self.world.tables.iter(), weigh).expect("a world has tables");
        let own = || Path { table, columns: vec![table.key], index: None, ranges: None };
        let path = Path::draw(&mut d, table).unwrap_or_else(own);
        let input = self.aliased(&mut d, &table.name, Source::of(table), &[]);
        let alias = &input.scope.relations[0].alias;

        let mut held = [&path.columns[..], path.index.map_or(&[], |index| &index.include), &[table.key]].concat();
        held.retain(|_| d.maybe("column", 75).is_some());
        held.extend(d.maybe("other", 25).map(|mut d| table.columns[d.below(table.columns.len())].name));
        let mut shown: Vec<_> = held.iter().map(|name| format!("{alias}.{name}")).collect();
        if shown.is_empty() {
            shown.push(format!("{alias}.id"));
        }
        let percent = if path.ranges.is_some() { 75 } else { 97 };
        let mut conditions = Vec::from_iter(d.maybe("aim", percent).map(|d| path.condition(d, alias)));
        conditions.extend(d.maybe("filter", 15).map(|d| filter(d, &input.scope)));
        let body = format!("FROM {}{}", input.sql, clause("WHERE", &conditions, " AND "));
        if d.maybe("count", 10).is_some() {
            return Statement::read(format!("SELECT count(*), count({}) {body}", shown[0]), false);
        }

        let mut sql = format!("SELECT {} {body}", shown.join(", "));
        let Some(mut d) = d.maybe("order", if path.ranges.is_some() { 75 } else { 30 }) else {
            return Statement::read(sql, false);
        };
        let skipped = usize::from(d.chance(15));
        let keys = path.columns[skipped..].iter().map(|name| {
            let is_text = table.column(name).ty == Ty::Text;
            let collation = if is_text && d.chance(20) { d.pick(&COLLATIONS) } else { "" };
            let direction = d.pick(&["", "", "", " DESC", " DESC", " DESC", " NULLS FIRST", " DESC NULLS LAST"]);
            format!("{alias}.{name}{collation}{direction}")
        });
        sql += &clause("ORDER BY", &keys.chain(shown).collect::<Vec<_>>(), ", ");
        sql.extend(d.maybe("limit", 65).map(limit_and_offset));
        Statement::read(sql, true)
    }

    /// A condition on one of the scope's tables, if that has an index or ranges.
    pub(super) fn aimed(&self, mut d: Dice, scope: &Scope) -> Option<String> {
        let relation = scope.relation(&mut d).filter(|relation| relation.source.is_table)?;
        let path = Path::draw(&mut d, self.world.table(&relation.source.name))?;
        Some(path.condition(d, &relation.alias))
    }
}

const COLLATIONS: [&str; 2] = [" COLLATE \"C\"", " COLLATE \"default\""];

impl<'w> Path<'w> {
    fn all(table: &'w Table) -> Vec<Path<'w>> {
        let indexes = table.indexes.iter().map(|index| {
            let ranges = if let Form::Range(ranges) = &index.form { Some(ranges) } else { None };
            Path { table, columns: index.columns.clone(), index: Some(index), ranges }
        });
        let own = match &table.placement {
            Placement::Range(ranges) => Some((table.primary_key.clone(), Some(ranges))),
            Placement::Child { .. } => Some((vec![table.key], None)),
            _ => None,
        };
        indexes.chain(own.map(|(columns, ranges)| Path { table, columns, index: None, ranges })).collect()
    }

    fn draw(d: &mut Dice, table: &'w Table) -> Option<Path<'w>> {
        let weigh = |(place, path): &(usize, Path)| (*place as u64, if path.ranges.is_some() { 3 } else { 1 });
        d.pick_tagged(Path::all(table).into_iter().enumerate(), weigh).map(|(_, path)| path)
    }

    fn condition(&self, mut d: Dice, alias: &str) -> String {
        let mut elements: Vec<_> = self.columns.iter().map(|name| format!("{alias}.{name}")).collect();
        if let Some(index) = self.index.filter(|_| d.chance(85)) {
            elements = index.elements(&format!("{alias}."));
        }
        elements.truncate(if d.chance(30) { 1 } else { usize::MAX });
        let mut points = d.list("point", 2, 5).into_iter().map(|d| self.point(d)).collect::<Vec<_>>();
        points.iter_mut().for_each(|point| point.truncate(elements.len()));
        let last = elements.len() - 1;
        let (a, b, x) = (&points[0][last], &points[1][last], &elements[last]);
        let equal = |point: &[String], width| -> Vec<String> {
            elements.iter().zip(point).take(width).map(|(element, value)| format!("{element} = {value}")).collect()
        };
        let row = |values: &[String]| format!("({})", values.join(", "));
        let (above, below) = (d.pick(&[">", ">="]), d.pick(&["<", "<="]));
        let side = d.pick(&[above, below]);

        let mut parts = equal(&points[0], last);
        match d.below(if self.ranges.is_some() { 26 } else { 13 }) {
            0..=3 => parts.push(format!("{x} = {a}")),
            4..=6 => {
                let list = |place: usize| points.iter().map(|point| point[place].clone()).collect::<Vec<_>>();
                parts = elements.iter().enumerate().map(|(i, x)| format!("{x} IN {}", row(&list(i)))).collect();
            }
            7 => {
                let rows: Vec<_> = points.iter().map(|point| row(point)).collect();
                parts = vec![format!("{} IN {}", row(&elements), row(&rows))];
            }
            8 => {
                let options: Vec<_> = points.iter().map(|point| equal(point, usize::MAX).join(" AND ")).collect();
                parts = vec![format!("({})", options.join(" OR "))];
            }
            9 => parts.push(format!("{x} IS NULL")),
            10 => parts.push(format!("({x} = {a} OR {x} IS NULL)")),
            11 | 13..=16 => parts.push(format!("{x} {side} {a}")),
            12 | 17 => parts.push(format!("{a} {side} {x}")),
            18 | 19 => parts.push(format!("{x} {above} {a} AND {x} {below} {b}")),
            20 => parts.push(format!(
                "{x} {}BETWEEN {}{a} AND {b}",
                d.pick(&["", "", "NOT "]),
                d.pick(&["", "SYMMETRIC "])
            )),
            21 => parts.push(format!("({x} {below} {a} OR {x} {above} {b})")),
            22 if self.table.column(self.columns[last]).ty == Ty::Text => {
                parts.push(format!("{x}{} {side} {a}", d.pick(&COLLATIONS)));
            }
            22 => parts.push(format!("NOT ({x} {side} {a})")),
            _ => parts = vec![format!("{} {side} {}", row(&elements), row(&points[0]))],
        }
        if self.index.is_some_and(|index| index.partial) {
            parts.extend(
                d.maybe("partial", 80).map(|mut d| format!("{alias}.{}", d.pick(&[PARTIAL, PARTIAL, "n > 1"]))),
            );
        }
        parts.join(" AND ")
    }

    /// A constant for each column: a bound's or a row's, or very near that.
    fn point(&self, mut d: Dice) -> Vec<String> {
        let bounds = self.ranges.map(|ranges| &ranges.points).filter(|points| !points.is_empty() && d.chance(60));
        let (bound, row) = (bounds.map(|points| &points[d.below(points.len())]), self.table.any_row(&mut d));
        let constants = self.columns.iter().enumerate().map(|(place, name)| {
            let ty = self.table.column(name).ty;
            let value = bound.and_then(|bound| bound.get(place).map(String::as_str));
            let value = value.or(row.and_then(|row| self.table.value(row, name))).unwrap_or_else(|| ty.value(&mut d));
            let near = d.maybe("near", if self.ranges.is_some() { 25 } else { 8 }).filter(|_| ty.is_key());
            match near {
                Some(mut d) => d.pick(neighbours(ty)).replace('#', &ty.literal(value)),
                None => operand_of(&mut d, ty, value),
            }
        });
        constants.collect()
    }
}

/// Constants at or beside `#`, some of another type.
fn neighbours(ty: Ty) -> &'static [&'static str] {
    match ty {
        Ty::Int | Ty::Big | Ty::Num => &["(# + 1)", "(# - 1)", "(# + 0.001)", "(# - 0.001)", "#::numeric", "#::float8"],
        Ty::Date => &["(# + 1)", "(# - 1)", "(# + interval '1 second')", "(# - interval '1 second')", "#::timestamptz"],
        Ty::Stamp => &["(# + interval '1 microsecond')", "(# - interval '1 microsecond')", "#::date", "#::timestamp"],
        Ty::Text => &["(# || ' ')", "upper(#)", "#::varchar", "#::name"],
        _ => &["#"],
    }
}
