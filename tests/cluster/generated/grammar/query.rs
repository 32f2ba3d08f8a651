//! Whole queries: WITH, set operations, ORDER BY and LIMIT.

use super::expr::derived;
use super::predicate::filter;
use super::scope::{Field, Source, Term};
use super::select::Select;
use super::{Grammar, clause, direction};
use crate::generated::dice::Dice;
use crate::generated::params;
use crate::generated::types::Ty;

/// What a query is for.
#[derive(Clone, Copy)]
pub enum Want<'a> {
    /// The client's rows.
    Answer,
    /// Columns with distinct names.
    Relation,
    Existence,
    Columns(&'a [Ty]),
    /// One column, and at most one row.
    Scalar(Ty),
}

pub struct Query {
    pub sql: String,
    pub ordered: bool,
    fields: Vec<Field>,
    rows: usize,
}

impl Want<'_> {
    pub fn types(&self) -> Option<&[Ty]> {
        match self {
            Want::Answer | Want::Relation => None,
            Want::Existence => Some(&[Ty::Int]),
            Want::Columns(types) => Some(types),
            Want::Scalar(ty) => Some(std::slice::from_ref(ty)),
        }
    }
}

impl Query {
    pub fn source(&self, name: String) -> Source {
        Source::derived(name, self.fields.clone(), self.rows)
    }
}

impl Grammar<'_> {
    pub(super) fn query(&mut self, mut d: Dice, outer: &[Term], want: Want) -> Query {
        let top = matches!(want, Want::Answer);
        let ctes_outside = self.ctes.len();
        let with = d.maybe("with", if top { 14 } else { 3 }).filter(Dice::can_nest).map(|d| self.with(d));
        let select = match d.maybe("set operation", if top { 10 } else { 6 }).filter(Dice::can_nest) {
            Some(operation) => {
                let left = self.select(d.part("select"), outer, if top { Want::Relation } else { want });
                self.set_operation(operation, left, outer)
            }
            None => self.select(d.part("select"), outer, want),
        };
        self.ctes.truncate(ctes_outside);

        let one_row = select.scope.as_ref().is_some_and(|scope| scope.identity.as_ref().is_some_and(Vec::is_empty));
        let (tail, ordered) = if matches!(want, Want::Scalar(_)) && !one_row {
            (order_by(d.part("order"), &select, true) + " LIMIT 1", true)
        } else if let Some(mut limit) = d.maybe("limit", if top { 22 } else { 12 }).filter(|_| !one_row) {
            if limit.chance(8) && select.distinct_on.is_empty() {
                (order_by(d.part("order"), &select, false) + " FETCH FIRST 3 ROWS WITH TIES", false)
            } else {
                (order_by(d.part("order"), &select, true) + &limit_and_offset(limit), true)
            }
        } else if d.maybe("sorted", if top { 35 } else { 2 }).is_some() || !select.distinct_on.is_empty() {
            (order_by(d.part("order"), &select, true), true)
        } else {
            (String::new(), false)
        };
        let fields = select.outputs.into_iter().map(|output| output.field).collect();
        Query { sql: format!("{}{}{tail}", with.unwrap_or_default(), select.sql), ordered, fields, rows: select.rows }
    }

    fn set_operation(&mut self, mut d: Dice, mut left: Select, outer: &[Term]) -> Select {
        let types: Vec<Ty> = left.outputs.iter().map(|output| output.field.ty).collect();
        let right = self.query(d.nested("query"), outer, Want::Columns(&types));
        let operator = match d.below(10) {
            0..=3 => "UNION ALL",
            4..=5 => "UNION",
            6..=7 if types.len() <= 2 => d.pick(&["INTERSECT", "INTERSECT ALL"]),
            _ => d.pick(&["EXCEPT", "EXCEPT ALL"]),
        };
        if !left.distinct_on.is_empty() {
            left.sql = format!("({}{})", left.sql, order_by(d.part("order"), &left, true));
        }
        let needs_parentheses =
            ["WITH ", "ORDER BY", "UNION", "EXCEPT", "INTERSECT"].iter().any(|word| right.sql.contains(word));
        let right_sql = if needs_parentheses { format!("({})", right.sql) } else { right.sql };
        let sql = format!("{} {operator} {right_sql}", left.sql);
        Select { sql, outputs: left.outputs, scope: None, distinct_on: Vec::new(), rows: left.rows + right.rows }
    }

    /// Brings its CTEs into scope.
    fn with(&mut self, mut d: Dice) -> String {
        let (mut keyword, mut definitions) = ("WITH", Vec::new());
        for mut d in d.list("cte", 1, 2) {
            let name = self.fresh_name("w");
            let (definition, source) = match d.maybe("recursive", 20) {
                Some(d) => {
                    keyword = "WITH RECURSIVE";
                    self.recursive(d, name)
                }
                None => {
                    let query = self.query(d.nested("query"), &[], Want::Relation);
                    let how = d.pick(&["", "", "", "MATERIALIZED ", "NOT MATERIALIZED "]);
                    (format!("{name} AS {how}({})", query.sql), query.source(name))
                }
            };
            definitions.push(definition);
            self.ctes.push(source);
        }
        format!("{keyword} {} ", definitions.join(", "))
    }

    /// Walks from `k` to `r` and on, which crosses shards at each step.
    fn recursive(&mut self, mut d: Dice, name: String) -> (String, Source) {
        let table = self.table(&mut d);
        let ty = table.key_column().ty;
        let start = self.aliased(&mut d, &table.name, Source::of(table), &[]);
        let condition = filter(d.part("filter"), &start.scope);
        let (first, next) = (&start.scope.relations[0].alias, self.fresh_name("x"));
        let (from, to) = d.pick(&[("k", "r"), ("r", "k")]);
        let (union, depth) = d.pick(&[("UNION", 3), ("UNION ALL", 1), ("UNION ALL", 2)]);
        let definition = format!(
            "{name} (k, n) AS (SELECT {first}.k::{cast}, 0 FROM {start} WHERE {condition} {union} \
             SELECT {next}.{to}::{cast}, {name}.n + 1 FROM {name} JOIN {table} {next} ON {next}.{from} = {name}.k \
             WHERE {name}.n < {depth})",
            // Both terms must have one collation.
            cast = if ty == Ty::Text { "text COLLATE \"default\"" } else { ty.sql() },
            start = start.sql,
            table = table.name,
        );
        let fields =
            vec![Field { name: "k".into(), ty, key: true }, Field { name: "n".into(), ty: Ty::Int, key: false }];
        (definition, Source::derived(name, fields, 80))
    }
}

/// With `total`, the order leaves ties only between rows that look alike.
fn order_by(mut d: Dice, select: &Select, total: bool) -> String {
    let mut keys: Vec<String> = select.distinct_on.iter().map(|key| format!("{key}{}", direction(&mut d))).collect();
    let mut unsorted: Vec<usize> = (0..select.outputs.len()).collect();
    for mut d in d.list("key", usize::from(!total), 2) {
        let position = d.below(select.outputs.len());
        let field = &select.outputs[position].field;
        let hidden =
            select.scope.as_ref().and_then(|scope| scope.find(&mut d, |term| term.qualified || term.name.is_none()));
        let key = if let Some(term) = hidden.filter(|_| d.chance(35) || field.ty == Ty::Opaque) {
            let term = derived(&mut d, term, 25);
            if term.ty == Ty::Text && d.chance(25) { format!("{} COLLATE \"C\"", term.sql) } else { term.sql }
        } else {
            unsorted.retain(|&other| other != position);
            let unique = select.outputs.iter().filter(|output| output.field.name == field.name).count() == 1;
            if unique && d.chance(60) { field.name.clone() } else { (position + 1).to_string() }
        };
        keys.push(key + direction(&mut d));
    }
    let identity = select.scope.as_ref().and_then(|scope| scope.identity.as_ref());
    match identity.filter(|_| d.chance(50)) {
        _ if !total => {}
        Some(identity) => keys.extend(identity.iter().cloned()),
        None => keys.extend(unsorted.into_iter().map(|position| match &select.outputs[position].term {
            term if term.ty == Ty::Opaque => format!("({})::text", term.sql),
            _ => (position + 1).to_string(),
        })),
    }
    clause("ORDER BY", &keys, ", ")
}

pub fn limit_and_offset(mut d: Dice) -> String {
    let count = |d: &mut Dice, options: &[&str]| {
        let count = d.pick(options);
        d.maybe("parameter", 25).map_or(count.to_owned(), |_| params::mark("count", count, count))
    };
    let limit = count(&mut d, &["1", "2", "3", "3", "5", "5", "5", "8", "8", "10", "10", "20", "100", "0"]);
    let offset = d.maybe("offset", 35).map(|mut d| format!(" OFFSET {}", count(&mut d, &["0", "1", "1", "2", "5"])));
    match (d.below(12), offset) {
        (0, Some(offset)) => offset,
        (1, offset) => format!("{} FETCH FIRST {limit} ROWS ONLY", offset.unwrap_or_default()),
        (2, Some(offset)) => format!(" LIMIT ALL{offset}"),
        (_, offset) => format!(" LIMIT {limit}{}", offset.unwrap_or_default()),
    }
}
