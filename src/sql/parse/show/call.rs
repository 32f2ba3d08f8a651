//! Calls, sort orders and windows. A call is shown with every expression in it, from its arguments to its window's
//! frame, as one list of arguments.

use super::Restated;
use crate::sql::{
    Kind,
    parse::{Read, Reader},
    tree::{Call, Over, Span},
};

/// What follows the expression in `ORDER BY`.
pub(in crate::sql::parse) struct SortOptions {
    pub descending: bool,
    pub nulls_first: bool,
    pub custom: bool,
}

impl Reader<'_> {
    pub(super) fn show_call(&mut self, draft: &mut Restated) -> Read<()> {
        let (tokens, start) = (self.tokens(), self.input.at);
        let (name, open) = self.take(|_| tokens.qualified_name(start))?;
        self.input.at = open;
        draft.shown.name(self.input.since(start));
        // Its place among the calls is before those in its arguments.
        let place = draft.calls.len();
        let blank = |name| Call {
            name,
            span: Span::at(start),
            args: Vec::new(),
            distinct: false,
            ordered: false,
            filter: None,
            over: None,
        };
        draft.calls.push(blank(name.clone()));
        let mut call = blank(name);
        let keyword = if open == start + 1 { tokens.word(start) } else { Default::default() };
        self.show_bag(draft, |reader, draft| {
            reader.parenthesised(|reader| match reader.show_special_arguments(draft, &keyword, &mut call)? {
                true => Ok(()),
                false => reader.show_arguments(draft, &mut call),
            })?;
            reader.show_call_clauses(draft, &mut call)
        })?;
        call.span = self.input.since(start);
        draft.calls[place] = call;
        Ok(())
    }

    fn show_arguments(&mut self, draft: &mut Restated, call: &mut Call) -> Read<()> {
        if self.input.eat_operator("*") {
            call.args.push(self.input.since(self.input.at - 1));
        } else if !self.input.has(Kind::Close) {
            call.distinct = !self.input.eat("all") && self.input.eat("distinct");
            call.args = self.list(|reader| reader.show_argument(draft))?;
            call.ordered = self.show_order_by(draft)?;
        }
        Ok(())
    }

    /// Its span includes `VARIADIC` and its name.
    pub(super) fn show_argument(&mut self, draft: &mut Restated) -> Read<Span> {
        let (tokens, start) = (self.tokens(), self.input.at);
        self.input.eat("variadic");
        let named = tokens.is_label(self.input.at) && matches!(tokens.token(self.input.at + 1), "=>" | ":=");
        self.input.advance_if(named, 2);
        self.show_element(draft)?;
        Ok(self.input.since(start))
    }

    fn show_call_clauses(&mut self, draft: &mut Restated, call: &mut Call) -> Read<()> {
        if self.input.eat_all(&["within", "group"]) {
            call.ordered = self.parenthesised(|reader| reader.show_order_by(draft))?;
            self.require(call.ordered)?;
        }
        if self.input.next_has(Kind::Open) && self.input.eat("filter") {
            call.filter = Some(self.parenthesised(|reader| {
                reader.expect(&["where"])?;
                reader.show_element(draft)
            })?);
        }
        call.over = self.after(&["over"], |reader| match reader.input.identifier() {
            Some(_) => Ok(Over { partition: Vec::new() }),
            None => reader.show_window(draft),
        })?;
        Ok(())
    }

    /// Adds an `ORDER BY` to the open bag, and says whether there was one.
    pub(super) fn show_order_by(&mut self, draft: &mut Restated) -> Read<bool> {
        let item = |reader: &mut Self| reader.show_element(draft).and_then(|_| reader.sort_options());
        Ok(self.after(&["order", "by"], |reader| reader.list(item))?.is_some())
    }

    pub(in crate::sql::parse) fn sort_options(&mut self) -> Read<SortOptions> {
        let custom = self.input.eat("using");
        let descending = if custom {
            let descending = self.tokens().is_operator(self.input.at, ">");
            self.eat_symbol()?.ok_or_else(|| self.unexpected())?;
            descending
        } else {
            !self.input.eat("asc") && self.input.eat("desc")
        };
        let nulls_first =
            self.input.eat_all(&["nulls", "first"]) || (!self.input.eat_all(&["nulls", "last"]) && descending);
        Ok(SortOptions { descending, nulls_first, custom })
    }

    /// Adds a window's definition, which is in parentheses, to the open bag.
    pub(in crate::sql::parse) fn show_window(&mut self, draft: &mut Restated) -> Read<Over> {
        self.parenthesised(|reader| {
            if !matches!(&*reader.input.word(), "partition" | "range" | "rows" | "groups") {
                reader.input.identifier();
            }
            let partition = reader.after(&["partition", "by"], |reader| reader.list(|it| it.show_element(draft)))?;
            reader.show_order_by(draft)?;
            if reader.input.eat_any(&["range", "rows", "groups"]) {
                reader.show_frame(draft)?;
            }
            let columns = partition.into_iter().flatten().filter_map(|span| reader.column(span));
            Ok(Over { partition: columns.collect() })
        })
    }

    fn show_frame(&mut self, draft: &mut Restated) -> Read<()> {
        if self.input.eat("between") {
            self.show_frame_bound(draft)?;
            self.expect(&["and"])?;
        }
        self.show_frame_bound(draft)?;
        if self.input.eat("exclude")
            && !self.input.eat_all(&["current", "row"])
            && !self.input.eat_all(&["no", "others"])
        {
            self.expect_any(&["group", "ties"])?;
        }
        Ok(())
    }

    fn show_frame_bound(&mut self, draft: &mut Restated) -> Read<()> {
        let fixed = [["current", "row"], ["unbounded", "preceding"], ["unbounded", "following"]];
        if fixed.iter().any(|bound| self.input.eat_all(bound)) {
            return Ok(());
        }
        self.show_element(draft)?;
        self.expect_any(&["preceding", "following"])
    }
}
