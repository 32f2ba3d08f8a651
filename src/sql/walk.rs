//! Visits every query of a tree. Structs are taken apart in full, so that a new field cannot be forgotten here.

use crate::sql::tree::{
    Assignment, Body, Delete, Distinct, Expr, FromItem, Insert, Item, JoinCondition, Merge, MergeAction, Query,
    Relation, Returning, Select, TableName, Update,
};

impl Query {
    /// Calls `f` on this query, then on each one nested in it, in the order of the text.
    pub fn walk<'q>(&'q self, f: &mut impl FnMut(&'q Query)) {
        let mut pending = vec![self];
        while let Some(query) = pending.pop() {
            f(query);
            let siblings = pending.len();
            query.each_part(|part| match part {
                QueryPart::Query(nested) => pending.push(nested),
                QueryPart::Expr(expr) => pending.extend(expr.subqueries()),
                QueryPart::Function(_) => {}
            });
            pending[siblings..].sort_by_key(|nested| std::cmp::Reverse(nested.span.start));
        }
    }

    /// Calls `f` on what this query holds directly.
    pub fn each_part<'q>(&'q self, mut f: impl FnMut(QueryPart<'q>)) {
        Parts(&mut f).query(self);
    }

    /// The items of every select list and `RETURNING`, at any depth.
    pub fn items(&self) -> Vec<&Item> {
        let mut items = Vec::new();
        self.walk(&mut |query| match &query.body {
            Body::Select(select) => items.extend(&select.items),
            write => items.extend(write.returning().iter().flat_map(|(_, returning)| &returning.items)),
        });
        items
    }

    /// The expressions of `LIMIT` and `OFFSET`.
    pub fn counts(&self) -> impl Iterator<Item = &Expr> {
        self.limit.iter().flat_map(|limit| &limit.count).chain(&self.offset)
    }
}

pub enum QueryPart<'q> {
    /// A CTE, a branch, or a subquery in `FROM`. Other subqueries are in expressions.
    Query(&'q Query),
    Expr(&'q Expr),
    /// A function in `FROM`. Its call is reported as an expression too.
    Function(&'q Relation),
}

/// Each method reports the parts that its argument holds directly.
struct Parts<'f, 'q>(&'f mut dyn FnMut(QueryPart<'q>));

impl<'q> Parts<'_, 'q> {
    fn queries(&mut self, queries: impl IntoIterator<Item = &'q Query>) {
        queries.into_iter().for_each(|query| self.0(QueryPart::Query(query)));
    }

    fn query(&mut self, query: &'q Query) {
        let Query { with, body, order_by, limit, offset, span: _, body_span: _, locking: _ } = query;
        self.queries(with.iter().flat_map(|with| &with.ctes).map(|cte| &cte.query));
        match body {
            Body::Select(select) => self.select(select),
            Body::Table(table) => self.table(table),
            Body::Values(values) => self.exprs([&values.cells]),
            Body::SetOperation(branches) => self.queries(branches),
            Body::Insert(insert) => self.insert(insert),
            Body::Update(update) => {
                let Update { table, assignments, from, filter, returning, cursor: _ } = &**update;
                self.assignments(assignments);
                self.write(table, from, filter.as_ref(), returning);
            }
            Body::Delete(delete) => {
                let Delete { table, using, filter, returning, cursor: _ } = &**delete;
                self.write(table, using, filter.as_ref(), returning);
            }
            Body::Merge(merge) => self.merge(merge),
        }
        self.exprs(order_by.iter().map(|item| &item.expr));
        self.exprs(limit.iter().flat_map(|limit| &limit.count).chain(offset));
    }

    fn select(&mut self, select: &'q Select) {
        let Select {
            distinct,
            items,
            from,
            filter,
            group_by,
            having,
            windows,
            head_span: _,
            items_span: _,
            into: _,
            source_span: _,
        } = select;
        if let Distinct::On(exprs) = distinct {
            self.exprs(exprs);
        }
        self.items(items);
        from.iter().for_each(|item| self.joined(item));
        self.exprs(filter);
        self.exprs(group_by.iter().flat_map(|group_by| &group_by.items).chain(having).chain(windows));
    }

    fn insert(&mut self, insert: &'q Insert) {
        let Insert {
            table,
            source,
            on_conflict,
            returning,
            columns: _,
            columns_span: _,
            source_span: _,
            assigns_parts: _,
            overriding: _,
        } = insert;
        self.queries(source);
        if let Some(on_conflict) = on_conflict {
            self.assignments(&on_conflict.assignments);
            self.exprs(&on_conflict.filter);
        }
        self.write(table, &[], None, returning);
    }

    fn merge(&mut self, merge: &'q Merge) {
        let Merge { table, source, on, clauses, returning, source_span: _ } = merge;
        self.write(table, std::slice::from_ref(source), Some(on), returning);
        for clause in clauses {
            self.exprs(&clause.condition);
            match &clause.action {
                MergeAction::Insert { values, columns: _ } => self.exprs(values),
                MergeAction::Update(assignments) => self.assignments(assignments),
                MergeAction::Delete | MergeAction::Nothing => {}
            }
        }
    }

    fn write(
        &mut self,
        table: &'q TableName,
        from: &'q [FromItem],
        filter: Option<&'q Expr>,
        returning: &'q Option<Returning>,
    ) {
        self.table(table);
        from.iter().for_each(|item| self.joined(item));
        self.exprs(filter);
        returning.iter().for_each(|returning| self.items(&returning.items));
    }

    fn joined(&mut self, item: &'q FromItem) {
        self.relation(&item.first);
        for join in &item.joins {
            self.relation(&join.relation);
            if let JoinCondition::On(condition) = &join.condition {
                self.exprs([condition]);
            }
        }
    }

    fn relation(&mut self, relation: &'q Relation) {
        match relation {
            Relation::Table(table) => self.table(table),
            Relation::Subquery { query, .. } => self.0(QueryPart::Query(query)),
            Relation::Function { call, .. } => {
                self.0(QueryPart::Function(relation));
                self.exprs([call]);
            }
            Relation::Nested { item, .. } => self.joined(item),
        }
    }

    fn table(&mut self, table: &'q TableName) {
        self.exprs(table.sample.as_ref().map(|sample| &sample.arguments));
    }

    fn items(&mut self, items: &'q [Item]) {
        self.exprs(items.iter().filter_map(Item::expr));
    }

    fn assignments(&mut self, assignments: &'q [Assignment]) {
        self.exprs(assignments.iter().flat_map(|each| each.subscripts.iter().chain([&each.value])));
    }

    fn exprs(&mut self, exprs: impl IntoIterator<Item = &'q Expr>) {
        exprs.into_iter().for_each(|expr| self.0(QueryPart::Expr(expr)));
    }
}
