//! `INSERT`, `UPDATE`, `DELETE` and `MERGE`.

use super::{Read, Reader, Unreadable};
use crate::sql::{
    Kind,
    cursor::TokenCursor,
    tree::{
        Alias, Arbiter, Assignment, Conjunct, Delete, Expr, Insert, Merge, MergeAction, MergeClause, OnConflict,
        Overriding, Returning, TableName, Update,
    },
};

impl Reader<'_> {
    pub(super) fn insert(&mut self) -> Read<Insert> {
        self.expect(&["insert", "into"])?;
        let table = self.target(false)?;
        let (columns, assigns_parts) = self.insert_columns()?;
        let overriding = self.overriding();
        let source = if self.input.eat_all(&["default", "values"]) { None } else { Some(self.deeper(Self::query)?) };
        let on_conflict = self.after(&["on", "conflict"], Self::on_conflict)?;
        Ok(Insert { table, columns, assigns_parts, overriding, source, on_conflict, returning: self.returning()? })
    }

    pub(super) fn update(&mut self) -> Read<Update> {
        self.expect(&["update"])?;
        let table = self.target(true)?;
        let assignments = self.assignments()?;
        let from = self.relations_after("from")?;
        let (filter, cursor) = self.filter_or_cursor()?;
        Ok(Update { table, assignments, from, filter, cursor, returning: self.returning()? })
    }

    pub(super) fn delete(&mut self) -> Read<Delete> {
        self.expect(&["delete", "from"])?;
        let table = self.target(true)?;
        let using = self.relations_after("using")?;
        let (filter, cursor) = self.filter_or_cursor()?;
        Ok(Delete { table, using, filter, cursor, returning: self.returning()? })
    }

    pub(super) fn merge(&mut self) -> Read<Merge> {
        self.expect(&["merge", "into"])?;
        let table = self.target(true)?;
        self.expect(&["using"])?;
        let start = self.input.at;
        let source = self.joined()?;
        let source_span = self.input.since(start);
        self.expect(&["on"])?;
        let on = self.condition()?;
        let mut clauses = vec![self.merge_clause()?];
        while self.input.is("when") {
            clauses.push(self.merge_clause()?);
        }
        Ok(Merge { table, source, source_span, on, clauses, returning: self.returning()? })
    }

    fn target(&mut self, allows_bare_alias: bool) -> Read<TableName> {
        let start = self.input.at;
        let name = self.relation_name()?;

        let bare = allows_bare_alias && self.tokens().is_identifier(self.input.at) && !self.input.is("set");
        let alias = (bare || self.input.eat("as")).then(|| self.alias_name()).transpose()?;
        let alias = alias.map(|name| Alias { name, columns: Vec::new() });
        Ok(TableName { name, alias, sample: None, span: self.input.since(start) })
    }

    /// The list of columns if there is one, and whether any has a subscript or a field.
    fn insert_columns(&mut self) -> Read<(Vec<String>, bool)> {
        if !self.input.has(Kind::Open) || self.encloses_query(self.input.at) {
            return Ok((Vec::new(), false));
        }
        let mut assigns_parts = false;
        let column = |reader: &mut Self| {
            let name = reader.take(TokenCursor::identifier)?;
            let end = reader.input.at;
            reader.mentionless(Self::show_indirection)?;
            assigns_parts |= reader.input.at > end;
            Ok(name)
        };
        let columns = self.parenthesised(|reader| reader.list(column))?;
        Ok((columns, assigns_parts))
    }

    fn overriding(&mut self) -> Option<Overriding> {
        if self.input.eat_all(&["overriding", "system", "value"]) {
            return Some(Overriding::System);
        }
        self.input.eat_all(&["overriding", "user", "value"]).then_some(Overriding::User)
    }

    fn on_conflict(&mut self) -> Read<OnConflict> {
        let start = self.input.at - 2;
        let mut arbiter = Arbiter::Any;
        if self.input.eat_all(&["on", "constraint"]) {
            arbiter = Arbiter::Constraint(self.take(TokenCursor::identifier)?);
        } else if let Some(keys) = self.input.eat_parentheses() {
            arbiter = Arbiter::Keys(keys);
            // The target only picks an index and is never evaluated. A subquery in it is refused: here if it is in
            // the predicate, and otherwise for being unaccounted for.
            let predicate = self.after(&["where"], Self::expression)?;
            self.require(predicate.is_none_or(|predicate| predicate.mentions.subqueries.is_empty()))?;
        }
        let (mut assignments, mut filter) = (Vec::new(), None);
        if !self.input.eat_all(&["do", "nothing"]) {
            self.expect(&["do", "update"])?;
            assignments = self.assignments()?;
            filter = self.after(&["where"], Self::expression)?;
        }
        Ok(OnConflict { span: self.input.since(start), arbiter, assignments, filter })
    }

    fn assignments(&mut self) -> Read<Vec<Assignment>> {
        self.expect(&["set"])?;
        self.list(Self::assignment)
    }

    /// What the subscripts of the columns mention counts as mentioned by the value.
    fn assignment(&mut self) -> Read<Assignment> {
        let mut columns = Vec::new();
        let Expr { mut mentions, .. } = self.bag(|reader, draft| {
            let mut column = |reader: &mut Self| {
                columns.push(reader.take(TokenCursor::identifier)?);
                reader.show_indirection(draft)
            };
            match reader.input.has(Kind::Open) {
                true => reader.parenthesised(|reader| reader.list(column)).map(drop),
                false => column(reader),
            }
        })?;
        self.take(|input| input.eat_operator("=").then_some(()))?;
        let value = self.expression()?;
        mentions.append(value.mentions);
        Ok(Assignment { columns, value: Expr { span: value.span, mentions } })
    }

    fn filter_or_cursor(&mut self) -> Read<(Vec<Conjunct>, Option<String>)> {
        if self.input.eat_all(&["where", "current", "of"]) {
            return Ok((Vec::new(), Some(self.take(TokenCursor::identifier)?)));
        }
        Ok((self.after(&["where"], Self::condition)?.unwrap_or_default(), None))
    }

    fn returning(&mut self) -> Read<Option<Returning>> {
        let start = self.input.at;
        if self.input.are(&["returning", "with"]) {
            return Err(Unreadable("aliases for OLD and NEW in RETURNING".into()));
        }
        let items = self.after(&["returning"], |reader| reader.list(Self::item))?;
        Ok(items.map(|items| Returning { span: self.input.since(start), items }))
    }

    fn merge_clause(&mut self) -> Read<MergeClause> {
        self.expect(&["when"])?;
        let by_source = self.input.eat_all(&["not", "matched", "by", "source"]);
        if !by_source && !self.input.eat("matched") {
            self.expect(&["not", "matched"])?;
            self.input.eat_all(&["by", "target"]);
        }
        let condition = self.after(&["and"], Self::expression)?;
        self.expect(&["then"])?;
        let action = if self.input.eat("update") {
            MergeAction::Update(self.assignments()?)
        } else if self.input.eat("delete") {
            MergeAction::Delete
        } else if self.input.eat_all(&["do", "nothing"]) {
            MergeAction::Nothing
        } else {
            self.merge_insert()?
        };
        Ok(MergeClause { by_source, condition, action })
    }

    fn merge_insert(&mut self) -> Read<MergeAction> {
        self.expect(&["insert"])?;
        let (columns, assigns_parts) = self.insert_columns()?;
        if assigns_parts {
            return Err(Unreadable("a subscript or field among the columns that MERGE inserts".into()));
        }
        // The tree cannot say that the values given for identity columns are to be ignored.
        if self.overriding() == Some(Overriding::User) {
            return Err(Unreadable("OVERRIDING USER VALUE in MERGE".into()));
        }
        let values = if self.account_for("values") {
            self.parenthesised(|reader| reader.list(Self::expression))?
        } else {
            self.expect(&["default", "values"]).map(|()| Vec::new())?
        };
        Ok(MergeAction::Insert { columns, values })
    }
}
