//! The actions of an `ALTER TABLE`, as far as pgweave must know them before it runs.

use super::Tokens;
use super::cursor::TokenCursor;
use super::tree::{Name, Span};

pub struct AlterTable {
    pub name: Name,
    pub actions: Vec<(Action, Span)>,
    /// A column's type is changed with a `USING` expression.
    pub has_using: bool,
    /// A new column has a `DEFAULT`.
    pub has_default: bool,
    /// The condition of each `CHECK` that is added, alone or with a new column.
    pub checks: Vec<Span>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Retype(String),
    /// `SET EXPRESSION`.
    Regenerate(String),
    SetDefault(String),
    DropColumn,
    AddColumn,
    AddCheck,
    AddForeignKey {
        checked: bool,
    },
    ValidateConstraint(String),
    DetachPartition,
    /// `ENABLE` or `DISABLE TRIGGER ALL`.
    SwitchTriggers {
        on: bool,
    },
    Other,
}

impl AlterTable {
    pub fn read(tokens: Tokens) -> Option<Self> {
        let mut input = TokenCursor::new(tokens, 0);
        input.eat_all(&["alter", "table"]).then_some(())?;
        input.eat_all(&["if", "exists"]);
        let name = input.relation_name()?;
        let actions = Vec::from_iter(tokens.parts(input.rest()?).map(|span| (action(tokens.slice(span)), span)));
        let says = |wanted: fn(&Action) -> bool, word| {
            let mut actions = actions.iter().filter(|(action, _)| wanted(action));
            actions.any(|(_, span)| (span.start..span.end).any(|index| tokens.is(index, word)))
        };
        Some(Self {
            name,
            has_using: says(|action| matches!(action, Action::Retype(_)), "using"),
            has_default: says(|action| *action == Action::AddColumn, "default"),
            checks: (0..tokens.list.len())
                .filter(|&at| tokens.is(at, "check"))
                .filter_map(|at| Some(Span::new(at + 2, tokens.close(at + 1)?)))
                .collect(),
            actions,
        })
    }

    pub fn has(&self, action: &Action) -> bool {
        self.actions.iter().any(|(own, _)| own == action)
    }

    pub fn changes_columns(&self) -> bool {
        self.has(&Action::AddColumn) || self.has(&Action::DropColumn) || self.retyped().next().is_some()
    }

    /// The statement with only some of its actions. `None` if none is `wanted`.
    pub fn with_actions(&self, tokens: Tokens, wanted: impl Fn(&Action) -> bool) -> Option<String> {
        let head = tokens.source(Span::new(0, self.actions.first()?.1.start));
        let actions = self.actions.iter().filter(|(action, _)| wanted(action));
        let actions = Vec::from_iter(actions.map(|&(_, span)| tokens.source(span)));
        (!actions.is_empty()).then(|| format!("{head} {}", actions.join(", ")))
    }

    pub fn disables_triggers(&self) -> bool {
        let last = self.actions.iter().rfind(|(action, _)| matches!(action, Action::SwitchTriggers { .. }));
        matches!(last, Some((Action::SwitchTriggers { on: false }, _)))
    }

    /// The columns that get new values.
    pub fn retyped(&self) -> impl Iterator<Item = &str> {
        self.actions.iter().filter_map(|(action, _)| match action {
            Action::Retype(column) | Action::Regenerate(column) => Some(column.as_str()),
            _ => None,
        })
    }
}

fn action(tokens: Tokens) -> Action {
    let mut input = TokenCursor::new(tokens, 1);
    match &*tokens.word(0) {
        "drop" if !input.is("constraint") => Action::DropColumn,
        "detach" => Action::DetachPartition,
        "validate" if input.eat("constraint") => input.identifier().map_or(Action::Other, Action::ValidateConstraint),
        word @ ("enable" | "disable") if input.are(&["trigger", "all"]) => {
            Action::SwitchTriggers { on: word == "enable" }
        }
        "alter" => {
            input.eat("column");
            match input.identifier() {
                Some(column) if input.is("type") || input.are(&["set", "data", "type"]) => Action::Retype(column),
                Some(column) if input.are(&["set", "expression"]) => Action::Regenerate(column),
                Some(column) if input.are(&["set", "default"]) => Action::SetDefault(column),
                _ => Action::Other,
            }
        }
        "add" => {
            input.advance_if(input.is("constraint"), 2);
            match &*input.word() {
                "foreign" => Action::AddForeignKey {
                    checked: !(0..tokens.list.len()).any(|at| tokens.are(at, &["not", "valid"])),
                },
                "check" => Action::AddCheck,
                "unique" | "primary" => Action::Other,
                _ => Action::AddColumn,
            }
        }
        _ => Action::Other,
    }
}

/// The partitioned table and the partition of a `DETACH PARTITION`.
pub fn detached_partition(tokens: Tokens) -> Option<[Name; 2]> {
    let AlterTable { name, actions, .. } = AlterTable::read(tokens)?;
    let [(Action::DetachPartition, span)] = actions[..] else { return None };
    Some([name, tokens.qualified_name(span.start + 2)?.0])
}

pub enum CheckedObject {
    Table(Name),
    Domain(Name),
}

/// An `ALTER TABLE` or `ALTER DOMAIN` whose only action is about a check constraint.
pub enum CheckChange {
    /// `condition` includes its parentheses.
    Add { condition: Span, is_validated: bool },
    /// The constraint may be of any kind.
    Validate(String),
}

impl CheckChange {
    pub fn read(tokens: Tokens) -> Option<(CheckedObject, Self)> {
        let mut input = TokenCursor::new(tokens, 0);
        let object = if input.eat_all(&["alter", "domain"]) {
            CheckedObject::Domain(input.qualified_name()?)
        } else {
            input.eat_all(&["alter", "table"]).then_some(())?;
            input.eat_all(&["if", "exists"]);
            CheckedObject::Table(input.relation_name()?)
        };
        let change = if input.eat_all(&["validate", "constraint"]) {
            Self::Validate(input.identifier()?)
        } else {
            input.eat("add").then_some(())?;
            input.advance_if(input.is("constraint"), 2);
            let start = input.eat("check").then_some(input.at)?;
            let condition = input.eat_parentheses().map(|_| Span::new(start, input.at))?;
            input.eat_all(&["no", "inherit"]);
            Self::Add { condition, is_validated: !input.eat_all(&["not", "valid"]) }
        };
        input.is_done().then_some((object, change))
    }
}
