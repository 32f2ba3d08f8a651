//! One SELECT, up to its ORDER BY.

use super::aggregate::Grouping;
use super::expr::derived;
use super::predicate::{key_or_any, link};
use super::query::Want;
use super::scope::{Field, Scope, Term};
use super::window::window;
use super::{Grammar, clause};
use crate::generated::dice::Dice;
use crate::generated::types::Ty;

pub struct Select {
    pub sql: String,
    pub outputs: Vec<Output>,
    /// What ORDER BY may use besides the outputs; nothing after DISTINCT or a set operation.
    pub scope: Option<Scope>,
    /// ORDER BY must start with these, and leave no ties.
    pub distinct_on: Vec<String>,
    pub rows: usize,
}

pub struct Output {
    pub field: Field,
    pub term: Term,
}

impl Grammar<'_> {
    pub(super) fn select(&mut self, mut d: Dice, outer: &[Term], want: Want) -> Select {
        let join_percent = match want {
            Want::Answer => 55,
            _ if outer.is_empty() => 30,
            _ => 12,
        };
        let mut input = self.input(d.part("from"), outer, join_percent);
        let correlated = if matches!(want, Want::Columns(_)) { 25 } else { 80 };
        if let Some(d) = d.maybe("correlation", correlated).filter(|_| !outer.is_empty()) {
            input.conditions.push(link(d, &input.scope.terms, outer, false).sql);
        }
        for percent in [if matches!(want, Want::Answer) { 55 } else { 35 }, 8] {
            input.conditions.extend(d.maybe("where", percent).map(|d| self.predicate(d, &input.scope)));
        }
        let body = format!("FROM {}{}", input.sql, clause("WHERE", &input.conditions, " AND "));

        let distinct = d.maybe("distinct", 9).is_some();
        let opaque = matches!(want, Want::Answer) && !distinct;
        let grouped = d.maybe("grouped", if matches!(want, Want::Scalar(_)) { 70 } else { 33 });
        let (list, outputs, tail, scope) = match grouped {
            Some(d) => self.grouped(d, &input.scope, &body, want, opaque),
            None => {
                let (list, outputs) = self.plain(d.part("list"), &input.scope, want, opaque);
                (list, outputs, String::new(), input.scope)
            }
        };
        let mut distinct_on = Vec::new();
        for mut d in d.maybe("distinct on", 6).filter(|_| !distinct).map_or(vec![], |mut d| d.list("key", 1, 2)) {
            let term = scope.find(&mut d, |term| term.qualified).map(|term| derived(&mut d, term, 15).sql);
            distinct_on.extend(term.filter(|sql| !distinct_on.contains(sql)));
        }
        let quantifier = match () {
            _ if distinct => "DISTINCT ".to_owned(),
            _ if distinct_on.is_empty() => String::new(),
            _ => format!("DISTINCT ON ({}) ", distinct_on.join(", ")),
        };
        let (sql, rows) = (format!("SELECT {quantifier}{list} {body}{tail}"), scope.rows);
        Select { sql, outputs, scope: (!distinct).then_some(scope), distinct_on, rows }
    }

    /// A select list without grouping.
    fn plain(&mut self, mut d: Dice, scope: &Scope, want: Want, opaque: bool) -> (String, Vec<Output>) {
        if let Some(types) = want.types() {
            let terms = types.iter().map(|&ty| Term::computed(self.expr(d.part("expr"), scope, ty), ty, 0)).collect();
            return named(&mut d, terms);
        }
        if let Some(mut d) = d.maybe("star", 14) {
            let unique = |term: &Term| scope.star.iter().filter(|other| other.name == term.name).count() == 1;
            let (list, terms) = match scope.relation(&mut d) {
                _ if d.chance(60) && (opaque || scope.star.iter().all(unique)) => ("*".to_owned(), &scope.star),
                Some(relation) => (format!("{}.*", relation.alias), &relation.terms),
                None => unreachable!("FROM has a relation"),
            };
            let output = |term: &Term| Output::new(term.clone(), term.name.clone().expect("a column has a name"));
            return (list, terms.iter().map(output).collect());
        }
        let mut terms = Vec::new();
        let key_percent = if matches!(want, Want::Relation) { 75 } else { 30 };
        terms.extend(d.maybe("key", key_percent).map(|mut d| key_or_any(&mut d, scope, 100)));
        for mut d in d.list("item", 1, 3) {
            let term = scope.any(&mut d);
            terms.push(if let Some(d) = d.maybe("window", 9) {
                window(d, scope)
            } else if let Some(mut d) = d.maybe("whole row", 4) {
                let forms =
                    [("#::text", Ty::Text), ("(# IS NULL)", Ty::Bool), ("#", Ty::Opaque), ("to_jsonb(#)", Ty::Opaque)];
                let (form, ty) = d.pick(if opaque { &forms } else { &forms[..2] });
                let alias = &scope.relation(&mut d).expect("FROM has a relation").alias;
                Term::computed(form.replace('#', alias), ty, 0)
            } else if let Some(d) = d.maybe("expr", 55) {
                Term::computed(self.expr(d, scope, term.ty), term.ty, 0)
            } else {
                term
            });
        }
        named(&mut d, terms)
    }

    /// A select list, its outputs, its GROUP BY and HAVING, and the scope after grouping.
    fn grouped(
        &mut self,
        mut d: Dice,
        input: &Scope,
        body: &str,
        want: Want,
        opaque: bool,
    ) -> (String, Vec<Output>, String, Scope) {
        let keyed = if matches!(want, Want::Scalar(_)) { 8 } else { 75 };
        let grouping = d.maybe("group by", keyed).map(|d| Grouping::generate(d, input, body)).unwrap_or_default();
        let aggregates: Vec<Term> = match want.types() {
            Some(types) => {
                types.iter().map(|&ty| self.aggregate(d.part("aggregate"), input, Some(ty), false)).collect()
            }
            None => d.list("aggregate", 1, 3).into_iter().map(|d| self.aggregate(d, input, None, opaque)).collect(),
        };
        let count = Term::computed("count(*)".to_owned(), Ty::Big, 1);
        let mut terms = [&grouping.keys[..], &grouping.extras, &aggregates, &[count]].concat();
        terms.retain(|term| term.ty != Ty::Opaque);
        // A bare name in ORDER BY would be taken for an output's.
        let identifies = grouping.sets.is_none() && grouping.keys.iter().all(|key| key.qualified || key.name.is_none());
        let scope = Scope {
            terms,
            outer: input.outer.clone(),
            identity: identifies.then(|| grouping.keys.iter().map(|key| key.sql.clone()).collect()),
            rows: if grouping.keys.is_empty() { 1 } else { input.rows.min(20) },
            ..Scope::default()
        };

        let mut terms = Vec::new();
        if want.types().is_some() {
            for aggregate in aggregates {
                let key = grouping.keys.iter().find(|key| key.ty == aggregate.ty);
                terms.push(key.filter(|_| d.chance(60)).cloned().unwrap_or(aggregate));
            }
        } else {
            terms.extend(
                grouping.keys.iter().chain(&grouping.extras).filter(|_| d.maybe("shown", 88).is_some()).cloned(),
            );
            terms.extend(aggregates);
            if let Some(mut d) = d.maybe("expr", 20) {
                let ty = scope.any(&mut d).ty;
                terms.push(Term::computed(self.expr(d.part("expr"), &scope, ty), ty, 0));
            }
            terms.extend(d.maybe("window", 8).map(|d| window(d, &scope)));
        }
        let (list, outputs) = named(&mut d, terms);

        let keys = grouping.keys.iter().map(|key| {
            let position = outputs.iter().position(|output| output.term.sql == key.sql);
            // In GROUP BY, an input column hides an output of the same name.
            let hidden = |name: &str| input.terms.iter().any(|term| term.is_named(name));
            match (position, d.below(4)) {
                (Some(position), 0) => (position + 1).to_string(),
                (Some(position), 1) if !hidden(&outputs[position].field.name) => outputs[position].field.name.clone(),
                _ => key.text(),
            }
        });
        let keys = grouping.sets.clone().map_or_else(|| keys.collect(), |sets| vec![sets]);
        let having = Vec::from_iter(d.maybe("having", 20).map(|d| self.predicate(d, &scope)));
        (list, outputs, clause("GROUP BY", &keys, ", ") + &clause("HAVING", &having, ""), scope)
    }
}

impl Output {
    fn new(term: Term, name: String) -> Output {
        Output { field: Field { name, ty: term.ty, key: term.key }, term }
    }
}

/// Gives the terms distinct names; now and then a misleading one.
fn named(d: &mut Dice, terms: Vec<Term>) -> (String, Vec<Output>) {
    let (mut list, mut outputs) = (Vec::new(), Vec::<Output>::new());
    for term in terms {
        let misleading = d.maybe("misleading name", 12).map(|mut d| d.pick(&["k", "k", "r", "id"]).to_owned());
        let free = |name: &String| outputs.iter().all(|output| output.field.name != *name);
        let name = misleading.or(term.name.clone()).filter(free);
        let numbered = (outputs.len() + 1..).map(|n| format!("c{n}")).find(free);
        let name = name.or(numbered).expect("there are names enough");
        list.push(if term.is_named(&name) { term.text() } else { format!("{} AS {name}", term.text()) });
        outputs.push(Output::new(term, name));
    }
    (list.join(", "), outputs)
}
