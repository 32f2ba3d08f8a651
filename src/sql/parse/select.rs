//! The clauses of one `SELECT`, from its list to `WINDOW`.

use super::{Read, Reader};
use crate::sql::{
    Kind,
    cursor::TokenCursor,
    keywords,
    tree::{Distinct, Expr, GroupBy, Item, Select, Span},
};

impl Reader<'_> {
    /// What follows the keyword.
    pub(super) fn select(&mut self) -> Read<Select> {
        let distinct = if self.input.eat_all(&["distinct", "on"]) {
            Distinct::On(self.parenthesised(|reader| reader.list(Self::expression))?)
        } else if !self.input.eat("all") && self.input.eat("distinct") {
            Distinct::Rows
        } else {
            Distinct::No
        };
        let start = self.input.at;
        let items = if self.at_clause_end() { Vec::new() } else { self.list(Self::item)? };
        let items_span = self.input.since(start);
        let into = self.after(&["into"], Self::select_into)?;
        let start = self.input.at;
        let from = self.relations_after("from")?;
        let filter = self.after(&["where"], Self::condition)?.unwrap_or_default();
        let source_span = self.input.since(start);
        let group_by = self.after(&["group", "by"], Self::group_by)?;
        let having = self.after(&["having"], Self::expression)?;
        let windows = self.input.is("window").then(|| self.windows()).transpose()?;
        Ok(Select { distinct, items, items_span, into, from, filter, source_span, group_by, having, windows })
    }

    pub(super) fn item(&mut self) -> Read<Item> {
        let (tokens, start) = (self.tokens(), self.input.at);
        if self.input.eat_operator("*") {
            return Ok(Item::Star { qualifier: Vec::new(), span: self.input.since(start) });
        }
        let expr = self.expression()?;
        let labelled =
            self.input.eat("as") || (tokens.is_label(self.input.at) && !keywords::needs_as(&self.input.word()));
        let alias = labelled.then(|| self.label()).transpose()?;
        let (span, bare) = (self.input.since(start), self.strip(expr.span));
        // Postgres expands `t.*` even in parentheses or with an alias, but not as the operand of an operator.
        Ok(match expr.mentions.columns.last().filter(|column| column.star && column.span.end == bare.end) {
            Some(row) if row.span == bare => Item::Star { qualifier: row.parts.clone(), span },
            row => Item::Expr { expands: row.is_none() && tokens.is_operator(bare.end - 1, "*"), expr, alias },
        })
    }

    fn select_into(&mut self) -> Read<Span> {
        let start = self.input.at - 1;
        let mut ahead = self.input;
        ahead.eat_any(&["local", "global"]);
        // Each of these words can also be the name of the table.
        if ahead.eat_any(&["temp", "temporary", "unlogged"])
            && (ahead.is("table") || ahead.tokens.is_identifier(ahead.at))
        {
            self.input = ahead;
        }
        self.account_for("table");
        self.relation_name()?;
        Ok(self.input.since(start))
    }

    fn group_by(&mut self) -> Read<GroupBy> {
        let (start, mut has_sets) = (self.input.at - 2, false);
        self.input.eat_any(&["all", "distinct"]);
        let items =
            self.list(|reader| reader.bag(|reader, draft| reader.show_grouping(draft).map(|sets| has_sets |= sets)))?;
        Ok(GroupBy { span: self.input.since(start), items, has_sets })
    }

    fn windows(&mut self) -> Read<Expr> {
        self.bag(|reader, draft| {
            reader.expect(&["window"])?;
            loop {
                reader.take(TokenCursor::identifier)?;
                reader.expect(&["as"])?;
                reader.show_window(draft)?;
                if !reader.input.eat_kind(Kind::Comma) {
                    return Ok(());
                }
            }
        })
    }
}
