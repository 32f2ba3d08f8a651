//! Follows the control flow of a PL/pgSQL function, and checks each statement that can be reached.

use super::proof::{Proven, Prover, Site, Unproven, ensure};
use super::scope::VariableScope;
use super::statement::{TracedOutputs, check_statement};
use super::value::{Declared, Traced};
use crate::catalog::{Catalog, CodeEffects, Table};
use crate::sql::command::Command;
use crate::sql::plpgsql::{
    AssignedPart, PlAction, PlBlock, PlDeclaration, PlDirection, PlLoop, PlQuery, PlStatement, PlType, VariablePath,
    may_execute_ddl,
};
use crate::sql::search::possible_names;
use crate::sql::tree::Name;
use crate::sql::{Tokens, classify, lex};

pub(super) struct ProgramWalk<'w, 'a> {
    proof: &'w mut Prover<'a>,
    scope: VariableScope<'a>,
    is_reachable: bool,
    /// The declarations of the bound cursors in scope, with their variables.
    bound_cursors: Vec<(usize, &'w PlDeclaration)>,
    /// The cursors that have been opened, and whether some statement closes each.
    opened: Vec<(&'w String, bool)>,
    returned: Vec<Traced>,
}

/// Returns the value of each `RETURN`.
pub(super) fn check_program<'a>(
    proof: &mut Prover<'a>,
    scope: VariableScope<'a>,
    block: &PlBlock,
) -> Proven<Vec<Traced>> {
    let (bound_cursors, opened, returned) = Default::default();
    let mut walk = ProgramWalk { proof, scope, is_reachable: true, bound_cursors, opened, returned };
    walk.block(block)?;
    // The client could not fetch from a cursor that is left on some shard.
    ensure(walk.proof.site == Site::Home || walk.opened.iter().all(|&(_, is_closed)| is_closed))?;
    Ok(walk.returned)
}

impl<'w, 'a> ProgramWalk<'w, 'a> {
    fn block(&mut self, block: &'w PlBlock) -> Proven {
        let cursors = self.bound_cursors.len();
        self.scope.enter(block.label.as_ref());
        block.declarations.iter().try_for_each(|(name, declaration)| self.declare(name, declaration))?;
        let start = self.scope.mark();
        self.statements(&block.body)?;
        for (_, statements) in &block.handlers {
            self.proof.catches_errors = true;
            self.scope.widen(&start);
            self.scope.enter(None);
            for name in ["sqlstate", "sqlerrm"] {
                self.scope.declare(name, Declared::Other, Traced::Unknown);
            }
            self.is_reachable = true;
            self.statements(statements)?;
            self.scope.leave();
        }
        // `EXIT` can leave a block that has a label.
        if block.label.is_some() || !block.handlers.is_empty() {
            self.scope.widen(&start);
            self.is_reachable = true;
        }
        self.scope.leave();
        self.bound_cursors.truncate(cursors);
        Ok(())
    }

    fn declare(&mut self, name: &str, declaration: &'w PlDeclaration) -> Proven {
        match declaration {
            PlDeclaration::Variable { kind, default, .. } => {
                let value = default.as_ref().map_or(Ok(Traced::Null), |default| self.expression(default))?;
                self.scope.declare(name, self.declared(kind), value);
            }
            PlDeclaration::Alias(other) => {
                let (variable, _) = self.scope.find(std::slice::from_ref(other)).ok_or(Unproven)?;
                self.scope.alias(name, variable);
            }
            PlDeclaration::Cursor { .. } => {
                self.bound_cursors.push((self.scope.declare(name, Declared::Other, Traced::Unknown), declaration))
            }
        }
        Ok(())
    }

    fn declared(&self, kind: &PlType) -> Declared<'a> {
        let catalog = self.proof.catalog;
        match kind {
            PlType::Record => Declared::Any,
            PlType::Like(path) => self.scope.kind(path).unwrap_or_else(|| {
                let mut parts = path.iter().rev().cloned();
                let (column, name, schema) = (parts.next(), parts.next(), parts.next());
                let table = name.and_then(|name| sole_table(catalog, &Name { schema, name }));
                table
                    .zip(column)
                    .and_then(|(table, name)| table.column(&name))
                    .map_or(Declared::Other, Declared::of_column)
            }),
            PlType::Named(text) => {
                let mut list = Vec::new();
                lex(text, &mut list);
                match (Tokens { text, list: &list }).whole_type().map(|cast| (Declared::of_cast(&cast), cast)) {
                    Some((Declared::Other, cast)) if !cast.array => {
                        sole_table(catalog, &cast.name).map_or(Declared::Other, Declared::Row)
                    }
                    found => found.map_or(Declared::Other, |(kind, _)| kind),
                }
            }
        }
    }

    fn statements(&mut self, statements: &'w [PlStatement]) -> Proven {
        for statement in statements {
            if self.is_reachable {
                self.proof.step()?;
                stacker::maybe_grow(256 << 10, 2 << 20, || self.action(&statement.action))?;
            }
        }
        Ok(())
    }

    fn action(&mut self, action: &'w PlAction) -> Proven {
        match action {
            PlAction::Block(block) => self.block(block)?,
            PlAction::Assign { target, parts, value } => {
                let mut value = self.expression(value)?;
                for part in parts {
                    let AssignedPart::Subscript(subscript) = part else { continue };
                    value = self.expression(&format!("(NULL)[{subscript}]")).map(|_| Traced::Unknown)?;
                }
                ensure(self.scope.assign(target, value))?;
            }
            PlAction::Branch { subject, arms, otherwise } => self.branch(subject.as_ref(), arms, otherwise.as_ref())?,
            PlAction::Loop { label, kind, body } => self.repeat(label.as_ref(), kind, body)?,
            PlAction::Exit { condition, .. } => {
                self.expressions(condition)?;
                self.is_reachable = condition.is_some();
            }
            PlAction::Return(value) => {
                let value = value.as_ref().map_or(Ok(Traced::Null), |value| self.expression(value))?;
                self.returned.push(value);
                self.is_reachable = false;
            }
            PlAction::ReturnNext(value) => self.expressions(value)?,
            PlAction::ReturnQuery(query) => drop(self.query(query)?),
            PlAction::Raise(raise) => {
                self.expressions(raise.format.iter().flat_map(|(_, values)| values))?;
                self.expressions(raise.options.iter().map(|(_, value)| value))?;
                self.is_reachable = raise.level.as_ref().is_some_and(|level| level != "exception");
            }
            PlAction::Assert { condition, message } => self.expressions(message.iter().chain([condition]))?,
            PlAction::Sql { query, into, is_strict } => {
                let outputs = self.query(query)?;
                self.assign_row(into, outputs, !is_strict)?;
            }
            PlAction::Perform(sql) => drop(self.sql(sql)?),
            PlAction::Diagnostics(items) => {
                items.iter().try_for_each(|(target, _)| ensure(self.scope.assign(target, Traced::Unknown)))?
            }
            PlAction::Open { cursor, arguments, query, .. } => {
                query.as_ref().map(|query| self.query(query)).unwrap_or_else(|| self.open(cursor, arguments))?;
                self.opened.push((cursor, false));
            }
            PlAction::Fetch { cursor, direction, into } => {
                ensure(self.proof.site == Site::Home || self.opened.iter().any(|(name, _)| *name == cursor))?;
                self.expressions(match direction {
                    PlDirection::Absolute(count) | PlDirection::Relative(count) => Some(count),
                    PlDirection::Step { count, .. } => count.as_ref(),
                })?;
                self.assign_row(into, None, true)?;
            }
            PlAction::Close(cursor) => {
                ensure(self.proof.site == Site::Home || self.opened.iter().any(|(name, _)| *name == cursor))?;
                self.opened.iter_mut().filter(|(name, _)| *name == cursor).for_each(|(_, is_closed)| *is_closed = true)
            }
            PlAction::EndTransaction { .. } => self.proof.commits = true,
            PlAction::Null => {}
        }
        Ok(())
    }

    fn branch(
        &mut self,
        subject: Option<&String>,
        arms: &'w [(String, Vec<PlStatement>)],
        otherwise: Option<&'w Vec<PlStatement>>,
    ) -> Proven {
        let (before, mut taken, mut otherwise) = (self.scope.values.clone(), Vec::new(), otherwise);
        for (condition, statements) in arms {
            let compared = subject.map(|subject| format!("({subject}) IN ({condition})"));
            match self.expression(compared.as_ref().unwrap_or(condition))? {
                Traced::Truth(false) => {}
                Traced::Truth(true) => {
                    otherwise = Some(statements);
                    break;
                }
                _ => taken.push(statements),
            }
        }
        let mut ends = Vec::new();
        for statements in taken.into_iter().chain(otherwise) {
            (self.scope.values, self.is_reachable) = (before.clone(), true);
            self.statements(statements)?;
            ends.extend(self.is_reachable.then(|| self.scope.values.clone()));
        }
        self.is_reachable = !ends.is_empty();
        let join = |a: Vec<Traced>, b: Vec<Traced>| a.iter().zip(&b).map(|(a, b)| a.join(b)).collect();
        self.scope.values = ends.into_iter().reduce(join).unwrap_or(before);
        Ok(())
    }

    /// Goes round until a round has taught nothing new.
    fn repeat(&mut self, label: Option<&String>, kind: &'w PlLoop, body: &'w [PlStatement]) -> Proven {
        let outputs = match kind {
            PlLoop::While(_) => None,
            PlLoop::Count { from, to, step, .. } => self.expressions(step.iter().chain([from, to])).map(|()| None)?,
            PlLoop::Rows { query, .. } => self.query(query)?,
            PlLoop::Cursor { cursor, arguments, .. } => self.open(cursor, arguments)?,
            PlLoop::Elements { array, .. } => self.expression(array).map(|_| None)?,
        };
        loop {
            self.proof.step()?;
            let start = self.scope.mark();
            self.scope.enter(label);
            match kind {
                PlLoop::While(condition) => self.expressions(condition)?,
                PlLoop::Count { variable, .. } => _ = self.scope.declare(variable, Declared::Other, Traced::Unknown),
                PlLoop::Rows { targets, .. } => {
                    // A loop over no rows sets its targets to NULL.
                    self.assign_row(targets, outputs.clone(), true)?;
                    self.assign_row(targets, outputs.clone(), false)?;
                }
                PlLoop::Cursor { variable, .. } => {
                    self.scope.declare(variable, Declared::Any, outputs.clone().map_or(Traced::Unknown, Traced::Row));
                }
                PlLoop::Elements { target, .. } => ensure(self.scope.assign(target, Traced::Unknown))?,
            }
            self.statements(body)?;
            self.scope.leave();
            self.is_reachable = true;
            if !self.scope.widen(&start) {
                return Ok(());
            }
        }
    }

    /// The query of a bound cursor sees the variables that were declared before the cursor.
    fn open(&mut self, cursor: &String, arguments: &[(Option<String>, String)]) -> Proven<TracedOutputs> {
        let (variable, _) = self.scope.find(std::slice::from_ref(cursor)).ok_or(Unproven)?;
        let found = self.bound_cursors.iter().find(|&&(own, _)| own == variable);
        let Some(&(_, PlDeclaration::Cursor { parameters, query, .. })) = found else { return Err(Unproven) };
        let values = arguments.iter().map(|(_, value)| self.expression(value)).collect::<Proven<Vec<_>>>()?;
        let mut inner = self.scope.before(variable);
        inner.enter(Some(cursor));
        for (position, (name, kind)) in parameters.iter().enumerate() {
            let is_meant = |at: usize| arguments[at].0.as_ref().map_or(at == position, |own| own == name);
            let value = (0..values.len()).find(|&at| is_meant(at)).map_or(Traced::Unknown, |at| values[at].clone());
            inner.declare(name, self.declared(kind), value);
        }
        check_statement(self.proof, &inner, query, None)
    }

    fn assign_row(&mut self, targets: &[VariablePath], outputs: TracedOutputs, may_be_empty: bool) -> Proven {
        for (position, target) in targets.iter().enumerate() {
            let value = match (self.scope.kind(target), &outputs) {
                (Some(Declared::Any | Declared::Row(_)), Some(fields)) if targets.len() == 1 => {
                    Traced::Row(fields.clone())
                }
                (Some(Declared::Key(..)), Some(fields)) if position < fields.len() => fields[position].1.clone(),
                _ => Traced::Unknown,
            };
            ensure(self.scope.assign(target, if may_be_empty { value.join(&Traced::Null) } else { value }))?;
        }
        Ok(())
    }

    fn query(&mut self, query: &PlQuery) -> Proven<TracedOutputs> {
        match query {
            PlQuery::Static(sql) => self.sql(sql),
            PlQuery::Dynamic(text, using) => {
                let ddl = self.proof.catalog.shards().len() > 1 && may_execute_ddl(&format!("EXECUTE {text}"));
                self.proof.allow(&CodeEffects { dynamic: true, ddl, ..CodeEffects::default() })?;
                self.expressions(using.iter().chain([text])).map(|()| None)
            }
        }
    }

    fn sql(&mut self, sql: &str) -> Proven<TracedOutputs> {
        let (outputs, mut list) = (check_statement(self.proof, &self.scope, sql, None)?, Vec::new());
        lex(sql, &mut list);
        let tokens = Tokens { text: sql, list: &list };
        if let Command::Call { name, .. } = classify(tokens)
            && self.proof.catalog.functions(&name).flat_map(|it| &it.parameters).any(|it| matches!(it.mode, 'o' | 'b'))
        {
            let names = possible_names(tokens).map(|name| name.name);
            for name in names.chain((0..list.len()).map(|at| tokens.token(at).into())) {
                self.scope.assign(&[name], Traced::Unknown);
            }
        }
        Ok(outputs)
    }

    fn expression(&mut self, text: &str) -> Proven<Traced> {
        let outputs = self.sql(&format!("SELECT {text}"))?.and_then(|outputs| <[_; 1]>::try_from(outputs).ok());
        Ok(outputs.map_or(Traced::Unknown, |[(_, value)]| value))
    }

    fn expressions<'e>(&mut self, texts: impl IntoIterator<Item = &'e String>) -> Proven {
        texts.into_iter().try_for_each(|text| self.expression(text).map(drop))
    }
}

fn sole_table<'a>(catalog: &'a Catalog, name: &Name) -> Option<&'a Table> {
    let [oid] = <[_; 1]>::try_from(Vec::from_iter(catalog.candidates(name).map(|table| table.oid))).ok()?;
    catalog.table(oid).map(|table| &**table)
}
