//! What an expression may refer to.

use crate::generated::dice::{Dice, tag};
use crate::generated::types::Ty;
use crate::generated::world::Table;

/// Something that FROM can name: a table, a view or a CTE.
#[derive(Clone)]
pub struct Source {
    pub name: String,
    pub fields: Vec<Field>,
    /// Only a table has an `id` that tells its rows apart.
    pub is_table: bool,
    pub primary_key: Vec<&'static str>,
    /// A rough guess, to keep joins small.
    pub rows: usize,
}

#[derive(Clone)]
pub struct Field {
    pub name: String,
    pub ty: Ty,
    /// Whether it carries a table's key.
    pub key: bool,
}

/// A source under an alias.
#[derive(Clone)]
pub struct Relation {
    pub alias: String,
    pub source: Source,
    pub terms: Vec<Term>,
}

/// A column or, after grouping, a group key or an aggregate.
#[derive(Clone)]
pub struct Term {
    pub sql: String,
    pub ty: Ty,
    pub key: bool,
    /// The column's name, if this is a column.
    pub name: Option<String>,
    /// Whether `sql` is `alias.column`, which means the same in a subquery or in ORDER BY.
    pub qualified: bool,
    /// Whether to write it without its alias.
    pub bare: bool,
    /// Identifies the term across shrinking, which renumbers aliases.
    pub tag: u64,
}

#[derive(Clone, Default)]
pub struct Scope {
    pub terms: Vec<Term>,
    /// Columns of enclosing queries.
    pub outer: Vec<Term>,
    /// Empty after grouping.
    pub relations: Vec<Relation>,
    /// What `*` stands for.
    pub star: Vec<Term>,
    /// Expressions on which no two rows tie, if any are known.
    pub identity: Option<Vec<String>>,
    pub rows: usize,
}

impl Source {
    pub fn of(table: &Table) -> Source {
        let fields = table.columns.iter().map(|c| Field { name: c.name.into(), ty: c.ty, key: c.name == table.key });
        let primary_key = table.primary_key.clone();
        Source { name: table.name.clone(), fields: fields.collect(), is_table: true, primary_key, rows: 20 }
    }

    pub fn derived(name: String, fields: Vec<Field>, rows: usize) -> Source {
        Source { name, fields, is_table: false, primary_key: Vec::new(), rows }
    }
}

impl Term {
    pub fn computed(sql: String, ty: Ty, tag: u64) -> Term {
        Term { sql, ty, key: false, name: None, qualified: false, bare: false, tag }
    }

    pub fn text(&self) -> String {
        self.name.clone().filter(|_| self.bare).unwrap_or_else(|| self.sql.clone())
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.as_deref() == Some(name)
    }
}

impl Scope {
    pub fn of(d: &mut Dice, source: Source, alias: String, outer: &[Term]) -> Scope {
        let seed = d.draw();
        let terms = source.fields.iter().map(|field| Term {
            key: field.key,
            name: Some(field.name.clone()),
            qualified: true,
            ..Term::computed(format!("{alias}.{}", field.name), field.ty, tag(seed, &field.name))
        });
        let terms: Vec<Term> = terms.collect();
        Scope {
            outer: outer.to_vec(),
            star: terms.clone(),
            identity: source.is_table.then(|| vec![format!("{alias}.id")]),
            rows: source.rows,
            relations: vec![Relation { alias, source, terms: terms.clone() }],
            terms,
        }
    }

    /// The cross product.
    pub fn with(&self, other: &Scope) -> Scope {
        Scope {
            terms: [&self.terms[..], &other.terms].concat(),
            outer: self.outer.clone(),
            relations: [&self.relations[..], &other.relations].concat(),
            star: [&self.star[..], &other.star].concat(),
            identity: self.identity.clone().zip(other.identity.clone()).map(|(left, right)| [left, right].concat()),
            rows: self.rows * other.rows,
        }
    }

    /// For an aggregate's argument: one that named only outer columns would belong to the outer query.
    pub fn without_outer(&self) -> Scope {
        Scope { outer: Vec::new(), ..self.clone() }
    }

    /// The columns that a subquery here may use.
    pub fn for_subquery(&self) -> Vec<Term> {
        let own = self.terms.iter().filter(|term| term.qualified).map(|term| Term { bare: false, ..term.clone() });
        own.chain(self.outer.iter().cloned()).collect()
    }

    pub fn any(&self, d: &mut Dice) -> Term {
        self.find(d, |_| true).expect("a scope has a term")
    }

    pub fn find(&self, d: &mut Dice, wanted: impl Fn(&Term) -> bool) -> Option<Term> {
        find(d, &self.terms, wanted)
    }

    pub fn relation(&self, d: &mut Dice) -> Option<&Relation> {
        d.pick_tagged(self.relations.iter(), |relation| (relation.terms[0].tag, 1))
    }
}

/// Picks a term, and prefers distribution keys.
pub fn find(d: &mut Dice, terms: &[Term], wanted: impl Fn(&Term) -> bool) -> Option<Term> {
    d.pick_tagged(terms.iter().filter(|term| wanted(term)), |term| (term.tag, if term.key { 2 } else { 1 })).cloned()
}
