//! The variables of a function, and what is known of each at one point of the code.

use super::value::{Declared, Traced};
use crate::sql::plpgsql::NameConflict;

pub(super) struct VariableScope<'a> {
    pub conflict: NameConflict,
    /// Outermost first.
    levels: Vec<ScopeLevel>,
    pub values: Vec<Traced>,
    kinds: Vec<Declared<'a>>,
    /// Every value that has been assigned, with its variable.
    assigned: Vec<(usize, Traced)>,
}

/// The variables of one block, by name. An alias is a second name for a variable.
struct ScopeLevel {
    label: Option<String>,
    names: Vec<(String, usize)>,
    first: usize,
}

/// The variables' values at some point, and how many assignments came before it.
pub(super) struct ScopeMark(Vec<Traced>, usize);

impl<'a> VariableScope<'a> {
    pub fn new(conflict: NameConflict, label: Option<&str>) -> Self {
        let levels = vec![ScopeLevel { label: label.map(String::from), names: Vec::new(), first: 0 }];
        Self { conflict, levels, values: Vec::new(), kinds: Vec::new(), assigned: Vec::new() }
    }

    pub fn enter(&mut self, label: Option<&String>) {
        self.levels.push(ScopeLevel { label: label.cloned(), names: Vec::new(), first: self.values.len() });
    }

    /// The scope in which `variable` was declared, with the values that its variables have now.
    pub fn before(&self, variable: usize) -> Self {
        let level = |level: &ScopeLevel| ScopeLevel {
            names: level.names.iter().filter(|&&(_, own)| own < variable).cloned().collect(),
            label: level.label.clone(),
            first: level.first,
        };
        let levels = self.levels.iter().filter(|level| level.first <= variable).map(level).collect();
        Self { levels, values: self.values.clone(), kinds: self.kinds.clone(), assigned: Vec::new(), ..*self }
    }

    pub fn leave(&mut self) {
        let first = self.levels.pop().map_or(0, |level| level.first);
        self.values.truncate(first);
        self.kinds.truncate(first);
    }

    pub fn declare(&mut self, name: &str, kind: Declared<'a>, value: Traced) -> usize {
        self.values.push(value.converted(kind));
        self.kinds.push(kind);
        self.alias(name, self.values.len() - 1);
        self.values.len() - 1
    }

    pub fn alias(&mut self, name: &str, variable: usize) {
        self.levels.last_mut().into_iter().for_each(|level| level.names.push((name.into(), variable)));
    }

    /// The variable that a path starts with, and the names of fields after it. As in Postgres, a qualified name can
    /// mean a field only of a variable that has fields.
    pub fn find<'p>(&self, path: &'p [String]) -> Option<(usize, &'p [String])> {
        self.levels.iter().rev().find_map(|level| {
            let named = |path: &'p [String]| {
                let (name, fields) = path.split_first()?;
                let &(_, variable) = level.names.iter().rfind(|(own, _)| own == name)?;
                (fields.is_empty() || !matches!(self.kinds[variable], Declared::Key(..))).then_some((variable, fields))
            };
            named(path).or_else(|| named(&path[1..]).filter(|_| level.label.as_ref() == path.first()))
        })
    }

    pub fn read(&self, path: &[String]) -> Option<Traced> {
        let (variable, fields) = self.find(path)?;
        Some(fields.iter().fold(self.values[variable].clone(), |value, name| value.field(name)))
    }

    /// The fields of `path.*`, if they are known.
    pub fn fields(&self, path: &[String]) -> Option<Vec<(String, Traced)>> {
        match (self.read(path)?, self.kind(path)?) {
            (Traced::Row(fields), _) => Some(fields),
            (value, Declared::Row(table)) => {
                Some(table.columns.iter().map(|it| (it.name.clone(), value.field(&it.name))).collect())
            }
            _ => None,
        }
    }

    pub fn kind(&self, path: &[String]) -> Option<Declared<'a>> {
        let (variable, fields) = self.find(path)?;
        Some(match (self.kinds[variable], fields) {
            (kind, []) => kind,
            (Declared::Row(table), [name]) => table.column(name).map_or(Declared::Other, Declared::of_column),
            _ => Declared::Other,
        })
    }

    /// False if there is no such variable.
    pub fn assign(&mut self, path: &[String], value: Traced) -> bool {
        let Some(((variable, fields), kind)) = self.find(path).zip(self.kind(path)) else { return false };
        let (value, old) = (value.converted(kind), &self.values[variable]);
        let with_field =
            |name: &String| (name.clone(), if Some(name) == fields.first() { value.clone() } else { old.field(name) });
        let value = match (self.kinds[variable], old) {
            _ if fields.is_empty() => value.clone(),
            (Declared::Row(table), _) => Traced::Row(table.columns.iter().map(|it| with_field(&it.name)).collect()),
            (_, Traced::Row(fields)) => Traced::Row(fields.iter().map(|(name, _)| with_field(name)).collect()),
            _ => Traced::Unknown,
        };
        self.assigned.push((variable, value.clone()));
        self.values[variable] = value;
        true
    }

    pub fn mark(&self) -> ScopeMark {
        ScopeMark(self.values.clone(), self.assigned.len())
    }

    /// Keeps only what has held at every point since the mark. Returns whether that is less than held at the mark.
    pub fn widen(&mut self, ScopeMark(values, first): &ScopeMark) -> bool {
        self.values.clone_from(values);
        for (variable, value) in &self.assigned[*first..] {
            self.values.get_mut(*variable).into_iter().for_each(|known| *known = known.join(value));
        }
        self.values != *values
    }
}
