//! FROM: tables, views, CTEs, subqueries, functions and joins.

use super::Grammar;
use super::expr::constant;
use super::predicate::link;
use super::query::Want;
use super::scope::{self, Field, Scope, Source, Term};
use crate::generated::dice::{Dice, tag};
use crate::generated::types::Ty;
use crate::generated::world::Table;

/// No more is joined to an input that is guessed to be this large.
const MANY_ROWS: usize = 150;

pub struct Input {
    pub sql: String,
    pub scope: Scope,
    /// The conditions of comma joins, for WHERE.
    pub conditions: Vec<String>,
}

impl<'w> Grammar<'w> {
    pub(super) fn input(&mut self, mut d: Dice, outer: &[Term], join_percent: usize) -> Input {
        let mut input = self.item(d.part("item"), outer);
        let commas = d.maybe("commas", 15).is_some();
        for percent in [join_percent, join_percent / 3, join_percent / 8] {
            if let Some(d) = d.maybe("join", percent).filter(|_| input.scope.rows < MANY_ROWS) {
                input = self.join(d, input, commas);
            }
        }
        if d.maybe("bare names", 25).is_some() {
            let all = input.scope.terms.clone();
            for term in &mut input.scope.terms {
                term.bare = all.iter().filter(|other| other.name == term.name).count() == 1;
            }
        }
        // A column that USING merged has no alias, so it can be named only while it is the one of its name.
        let Scope { terms, star, .. } = &mut input.scope;
        let alone = |term: &&Term| !term.qualified && star.iter().filter(|other| other.name == term.name).count() == 1;
        terms.extend(star.iter().filter(alone).cloned());
        input
    }

    pub(super) fn table(&self, d: &mut Dice) -> &'w Table {
        let weigh = |table: &&Table| (tag(0, &table.name), if table.is_spread() { 2 } else { 1 });
        let usable = self.world.tables.iter().filter(|table| !(table.is_temporary && self.is_stored));
        d.pick_tagged(usable, weigh).expect("a world has tables")
    }

    /// `sql` is the source's name or its definition.
    pub(super) fn aliased(&mut self, d: &mut Dice, sql: &str, source: Source, outer: &[Term]) -> Input {
        let alias = self.fresh_name("x");
        Input { sql: format!("{sql} {alias}"), scope: Scope::of(d, source, alias, outer), conditions: Vec::new() }
    }

    pub(super) fn item(&mut self, mut d: Dice, outer: &[Term]) -> Input {
        let mut source = Source::of(self.table(&mut d));
        if let Some(mut d) = d.maybe("cte", 60).filter(|_| !self.ctes.is_empty()) {
            source = self.ctes[d.below(self.ctes.len())].clone();
        } else if let Some(mut d) = d.maybe("subquery", 20).filter(Dice::can_nest) {
            return self.subquery(&mut d, "", outer, outer);
        } else if let Some(mut d) = d.maybe("view", 7).filter(|_| !self.world.views.is_empty()) {
            source = self.world.views[d.below(self.world.views.len())].source.clone();
        }
        let name = source.name.clone();
        if d.maybe("renamed", 5).is_none() {
            return self.aliased(&mut d, &name, source, outer);
        }
        // Each column takes its neighbour's name, so `k` is no longer the key.
        let mut names: Vec<_> = source.fields.iter().map(|field| field.name.clone()).collect();
        names.rotate_right(1);
        let fields =
            source.fields.iter().zip(&names).map(|(field, name)| Field { name: name.clone(), ..field.clone() });
        let renamed = Source::derived(name.clone(), fields.collect(), source.rows);
        self.aliased(&mut d, &name, renamed, outer).with_column_names()
    }

    fn subquery(&mut self, d: &mut Dice, prefix: &str, visible: &[Term], outer: &[Term]) -> Input {
        let query = self.query(d.nested("query"), visible, Want::Relation);
        self.aliased(d, &format!("{prefix}({})", query.sql), query.source(String::new()), outer)
    }

    /// A few rows that come from no table.
    fn values(&mut self, mut d: Dice, left: &Scope) -> Input {
        let ty = left.find(&mut d, |term| term.key).map_or(Ty::Int, |term| term.ty);
        let (sql, ty) = if ty.is_exact_number() && d.chance(40) {
            ("generate_series(1, 5)".to_owned(), Ty::Int)
        } else {
            let rows: Vec<_> = d.list("row", 1, 6).iter_mut().map(|d| format!("({})", constant(d, ty))).collect();
            (format!("(VALUES {})", rows.join(", ")), ty)
        };
        let source = Source::derived(String::new(), vec![Field { name: "k".to_owned(), ty, key: true }], 5);
        self.aliased(&mut d, &sql, source, &left.outer).with_column_names()
    }

    fn lateral(&mut self, mut d: Dice, left: &Scope) -> Input {
        match left.find(&mut d, |term| term.ty == Ty::Ints).filter(|_| d.chance(40)) {
            Some(array) => {
                let source =
                    Source::derived(String::new(), vec![Field { name: "n".into(), ty: Ty::Int, key: false }], 2);
                self.aliased(&mut d, &format!("unnest({})", array.sql), source, &left.outer).with_column_names()
            }
            None => self.subquery(&mut d, "LATERAL ", &left.for_subquery(), &left.outer),
        }
    }

    /// The parent or a child table of one of the scope's tables, and the condition that joins them by the foreign key.
    pub(super) fn relative(&mut self, mut d: Dice, scope: &Scope) -> Option<(Input, String)> {
        let near = scope.relation(&mut d).filter(|relation| relation.source.is_table)?;
        let table = self.world.table(&near.source.name);
        let options = self.world.tables.iter().filter_map(|other| match () {
            _ if table.parent() == Some(&other.name) => Some((other, table.key, "id")),
            _ => (other.parent() == Some(&table.name)).then_some((other, "id", other.key)),
        });
        let (other, ours, theirs) = d.pick_tagged(options, |(other, ..)| (tag(0, &other.name), 1))?;
        let far = self.aliased(&mut d, &other.name, Source::of(other), &scope.outer);
        let condition = format!("{}.{ours} = {}.{theirs}", near.alias, far.scope.relations[0].alias);
        Some((far, condition))
    }

    fn join(&mut self, mut d: Dice, mut left: Input, comma: bool) -> Input {
        let outer = left.scope.outer.clone();
        if let Some(mut d) = d.maybe("lateral", 12).filter(Dice::can_nest) {
            let right = self.lateral(d.part("right"), &left.scope);
            let sql = match d.below(3) {
                _ if comma => format!("{}, {}", left.sql, right.sql),
                0 => format!("{} CROSS JOIN {}", left.sql, right.sql),
                _ => format!("{} LEFT JOIN {} ON true", left.sql, right.sql),
            };
            return Input { sql, scope: left.scope.with(&right.scope), ..left };
        }
        if let Some((right, condition)) = d.maybe("relative", 50).and_then(|d| self.relative(d, &left.scope)) {
            let scope = Scope { rows: left.scope.rows * 2, ..left.scope.with(&right.scope) };
            if comma {
                left.conditions.push(condition);
                return Input { sql: format!("{}, {}", left.sql, right.sql), scope, ..left };
            }
            let kind = d.pick(&["JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]);
            return Input { sql: format!("{} {kind} {} ON {condition}", left.sql, right.sql), scope, ..left };
        }
        let mut right = match d.maybe("values", 5) {
            Some(d) => self.values(d, &left.scope),
            None => self.item(d.part("item"), &outer),
        };
        if let Some(mut d) = d.maybe("bushy", 8).filter(|d| d.can_nest() && right.scope.rows < MANY_ROWS) {
            right = self.join(d.nested("join"), right, false);
            right.sql = format!("({})", right.sql);
        }
        let mut scope = left.scope.with(&right.scope);
        let kind =
            d.maybe("outer", 50).map_or("JOIN", |mut d| d.pick(&["LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"]));
        let link = link(d.part("link"), &left.scope.terms, &right.scope.terms, kind == "FULL JOIN" && !comma);
        let sql = if comma {
            left.conditions.push(link.sql);
            scope.rows /= link.thinning;
            format!("{}, {}", left.sql, right.sql)
        } else if d.maybe("cross", 3).is_some() {
            format!("{} CROSS JOIN {}", left.sql, right.sql)
        } else if let Some(shared) = d.maybe("using", 18).and_then(|mut d| shared(&mut d, &left.scope, &right.scope)) {
            let name = shared.name.clone().expect("a column has a name");
            scope.star.retain(|term| !term.is_named(&name));
            scope.star.insert(0, Term { sql: name.clone(), qualified: false, tag: d.draw(), ..shared });
            scope.rows /= 6;
            format!("{} {kind} {} USING ({name})", left.sql, right.sql)
        } else {
            let extra =
                d.maybe("on", 30).map(|mut d| format!(" AND {}", self.predicate(d.nested("predicate"), &scope)));
            scope.rows /= link.thinning;
            format!("{} {kind} {} ON {}{}", left.sql, right.sql, link.sql, extra.unwrap_or_default())
        };
        scope.rows = scope.rows.max(left.scope.rows);
        Input { sql, scope, ..left }
    }
}

impl Input {
    fn with_column_names(mut self) -> Input {
        let names: Vec<_> = self.scope.star.iter().filter_map(|term| term.name.clone()).collect();
        self.sql = format!("{} ({})", self.sql, names.join(", "));
        self
    }
}

/// A column that USING can name.
fn shared(d: &mut Dice, left: &Scope, right: &Scope) -> Option<Term> {
    let once_in = |scope: &Scope, term: &Term| {
        let same: Vec<_> = scope.star.iter().filter(|other| other.name == term.name).collect();
        same.len() == 1 && same[0].ty == term.ty
    };
    let usable = |term: &Term| once_in(left, term) && once_in(right, term);
    let key = scope::find(d, &left.star, |term| term.key && usable(term)).filter(|_| d.chance(70));
    key.or_else(|| scope::find(d, &left.star, usable))
}
