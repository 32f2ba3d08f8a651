//! The syntax tree of a query or a write.
//!
//! Every [`Span`] is exact, because rewriting splices the client's own text and never prints a tree. Names are as
//! Postgres reads them: unquoted ones are folded to lower case, and all are cut to 63 bytes.

use super::row_lock::{LockStrength, LockWait};

/// A run of tokens, by index. The end is exclusive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn new(start: usize, end: usize) -> Self {
        Self { start, end }
    }

    /// The empty span before token `index`.
    pub fn at(index: usize) -> Self {
        Self::new(index, index)
    }

    pub fn contains(self, inner: Span) -> bool {
        self.start <= inner.start && inner.end <= self.end
    }

    pub fn len(self) -> usize {
        self.end - self.start
    }
}

/// The name of a relation, function or type. A leading database name is dropped.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name {
    pub schema: Option<String>,
    pub name: String,
}

/// A statement, a subquery or the body of a CTE. Parentheses that only wrap a whole query leave no node.
#[derive(Debug)]
pub struct Query {
    /// From `WITH` or the body to the last clause, without enclosing parentheses.
    pub span: Span,
    pub with: Option<With>,
    pub body: Body,
    /// The body alone: after the CTEs, and before `ORDER BY`, `LIMIT`, `OFFSET`, `FETCH` and `FOR`.
    pub body_span: Span,
    pub order_by: Vec<OrderItem>,
    /// From `LIMIT` or `FETCH`. `None` for `LIMIT ALL` too.
    pub limit: Option<Limit>,
    pub offset: Option<Expr>,
    pub locking: Option<Locking>,
}

/// All of a query's `FOR UPDATE` and like clauses.
#[derive(Debug)]
pub struct Locking {
    pub span: Span,
    /// Each clause, with the names after `OF`. `FOR READ ONLY` is left out.
    pub clauses: Vec<(LockMode, Vec<String>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LockMode {
    pub strength: LockStrength,
    pub wait: LockWait,
}

impl LockMode {
    pub fn sql(self) -> String {
        format!("{} {}", self.strength.sql(), self.wait.sql()).trim_end().into()
    }
}

#[derive(Debug)]
pub struct With {
    /// From `WITH` to the end of the last CTE.
    pub span: Span,
    pub recursive: bool,
    pub ctes: Vec<Cte>,
}

#[derive(Debug)]
pub struct Cte {
    pub name: String,
    pub columns: Vec<String>,
    pub query: Query,
    /// The columns that `SEARCH` and `CYCLE` add.
    pub added_columns: Vec<String>,
}

#[derive(Debug)]
pub struct Limit {
    /// `None` in `FETCH FIRST ROW ONLY`, which means one.
    pub count: Option<Expr>,
    pub with_ties: bool,
}

#[derive(Debug)]
pub struct OrderItem {
    pub expr: Expr,
    pub descending: bool,
    /// With Postgres's default applied.
    pub nulls_first: bool,
    /// The item has `USING operator`.
    pub custom: bool,
    /// The expression and its options.
    pub span: Span,
}

#[derive(Debug)]
pub enum Body {
    Select(Box<Select>),
    /// `TABLE name`.
    Table(TableName),
    Values(Values),
    /// A whole chain of `UNION`, `INTERSECT` and `EXCEPT`, flattened. Also `(query with clauses) more clauses`, as
    /// one branch.
    SetOperation(Vec<Query>),
    Insert(Box<Insert>),
    Update(Box<Update>),
    Delete(Box<Delete>),
    Merge(Box<Merge>),
}

impl Body {
    pub fn is_write(&self) -> bool {
        matches!(self, Self::Insert(_) | Self::Update(_) | Self::Delete(_) | Self::Merge(_))
    }

    /// A write's target and its `RETURNING`.
    pub fn returning(&self) -> Option<(&TableName, &Returning)> {
        let (table, returning) = match self {
            Self::Insert(insert) => (&insert.table, &insert.returning),
            Self::Update(update) => (&update.table, &update.returning),
            Self::Delete(delete) => (&delete.table, &delete.returning),
            Self::Merge(merge) => (&merge.table, &merge.returning),
            _ => return None,
        };
        Some((table, returning.as_ref()?))
    }

    /// The condition after `WHERE`.
    pub fn filter(&self) -> Option<&Expr> {
        match self {
            Self::Select(select) => select.filter.as_ref(),
            Self::Update(update) => update.filter.as_ref(),
            Self::Delete(delete) => delete.filter.as_ref(),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub struct Select {
    /// From `SELECT` to the select list.
    pub head_span: Span,
    pub distinct: Distinct,
    pub items: Vec<Item>,
    /// The select list. With no items, it is empty and stands where they would.
    pub items_span: Span,
    /// `INTO [TEMP] [TABLE] name`, keywords included.
    pub into: Option<Span>,
    pub from: Vec<FromItem>,
    pub filter: Option<Expr>,
    /// From `FROM` to the end of `WHERE`, keywords included. With neither, it is empty and stands where they would.
    pub source_span: Span,
    pub group_by: Option<GroupBy>,
    pub having: Option<Expr>,
    /// The `WINDOW` clause, keyword included, as one expression.
    pub windows: Option<Expr>,
}

#[derive(Debug)]
pub enum Distinct {
    No,
    Rows,
    On(Vec<Expr>),
}

#[derive(Debug)]
pub struct GroupBy {
    /// Keywords included.
    pub span: Span,
    /// One for each comma-separated element, so `ROLLUP (a, b)` is one.
    pub items: Vec<Expr>,
    /// `ROLLUP`, `CUBE`, `GROUPING SETS` or `()` appears.
    pub has_sets: bool,
}

/// An element of a select list or of `RETURNING`.
#[derive(Debug)]
pub enum Item {
    /// `*`, or `qualifier.*`.
    Star { qualifier: Vec<String>, span: Span },
    /// `expr [[AS] alias]`. `expands` marks `(composite).*`, which makes an unknown number of columns.
    Expr { expr: Expr, alias: Option<String>, expands: bool },
}

impl Item {
    pub fn expr(&self) -> Option<&Expr> {
        if let Self::Expr { expr, .. } = self { Some(expr) } else { None }
    }
}

/// A relation, and all that is joined to it from left to right.
#[derive(Debug)]
pub struct FromItem {
    pub first: Relation,
    pub joins: Vec<Join>,
}

#[derive(Debug)]
pub struct Join {
    pub kind: JoinKind,
    pub relation: Relation,
    pub condition: JoinCondition,
}

/// A cross join is an inner join with [`JoinCondition::Cross`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
}

#[derive(Debug)]
pub enum JoinCondition {
    Cross,
    On(Expr),
    /// The columns, and the alias that names only them.
    Using(Vec<String>, Option<String>),
    Natural,
}

#[derive(Debug)]
pub enum Relation {
    /// A table, a view or a CTE.
    Table(TableName),
    Subquery {
        query: Box<Query>,
        lateral: bool,
        alias: Option<Alias>,
        /// From `LATERAL` to the end of the alias, as in a function too.
        span: Span,
    },
    /// A function, `unnest`, `ROWS FROM`, `XMLTABLE` and the like. `call` holds the calls and their arguments.
    /// `name` is what it goes by without an alias.
    Function { call: Expr, name: String, alias: Option<Alias>, span: Span },
    /// A join inside another. `open` is its opening parenthesis, if it has one.
    Nested { item: Box<FromItem>, alias: Option<Alias>, open: Option<usize> },
}

impl Relation {
    /// `None` for a join.
    pub fn span(&self) -> Option<Span> {
        match self {
            Self::Table(TableName { span, .. }) | Self::Subquery { span, .. } | Self::Function { span, .. } => {
                Some(*span)
            }
            Self::Nested { .. } => None,
        }
    }
}

#[derive(Debug)]
pub struct TableName {
    pub name: Name,
    pub alias: Option<Alias>,
    pub only: bool,
    pub sample: Option<TableSample>,
    /// From `ONLY` or the name to the end of the alias and the sample.
    pub span: Span,
}

#[derive(Debug)]
pub struct TableSample {
    pub method: String,
    /// The method's arguments and the seed, as the operands of one node.
    pub arguments: Expr,
}

#[derive(Debug)]
pub struct Alias {
    pub name: String,
    pub columns: Vec<String>,
}

/// Rows of `VALUES`. A list may be very long, so its rows are only spans; [`super::Tokens::split`] finds their cells.
#[derive(Debug)]
pub struct Values {
    /// Each row, without its parentheses.
    pub rows: Vec<Span>,
    /// One node, whose sparse operands are the cells of all rows.
    pub cells: Expr,
}

#[derive(Debug)]
pub struct Insert {
    pub table: TableName,
    /// Empty without a column list.
    pub columns: Vec<String>,
    /// The column list, without its parentheses.
    pub columns_span: Option<Span>,
    /// A listed column has a subscript or a field.
    pub assigns_parts: bool,
    pub overriding: Option<Overriding>,
    /// `None` for `DEFAULT VALUES`.
    pub source: Option<Query>,
    /// The query with any parentheses, or `DEFAULT VALUES`.
    pub source_span: Span,
    pub on_conflict: Option<OnConflict>,
    pub returning: Option<Returning>,
}

impl Insert {
    /// The rows of a plain `VALUES` list, in which `DEFAULT` is allowed.
    pub fn rows(&self) -> Option<&[Span]> {
        let query = self.source.as_ref()?;
        let is_plain =
            query.with.is_none() && query.order_by.is_empty() && query.limit.is_none() && query.offset.is_none();
        if let (Body::Values(values), true) = (&query.body, is_plain) { Some(&values.rows) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overriding {
    System,
    User,
}

#[derive(Debug)]
pub struct OnConflict {
    /// From `ON CONFLICT` to the end of its action.
    pub span: Span,
    pub arbiter: Arbiter,
    /// Empty for `DO NOTHING`.
    pub assignments: Vec<Assignment>,
    pub filter: Option<Expr>,
}

#[derive(Debug)]
pub enum Arbiter {
    Any,
    Constraint(String),
    /// The conflict target's columns and expressions, without their parentheses.
    Keys(Span),
}

#[derive(Debug)]
pub struct Returning {
    /// Keyword included.
    pub span: Span,
    pub items: Vec<Item>,
}

/// `column = value` or `(columns) = value`. A subscript or field of a column counts as the column.
#[derive(Debug)]
pub struct Assignment {
    pub columns: Vec<String>,
    /// The columns' subscripts, without those that are constant.
    pub subscripts: Vec<Expr>,
    pub value: Expr,
}

#[derive(Debug)]
pub struct Update {
    pub table: TableName,
    pub assignments: Vec<Assignment>,
    pub from: Vec<FromItem>,
    pub filter: Option<Expr>,
    /// `WHERE CURRENT OF cursor`.
    pub cursor: Option<String>,
    pub returning: Option<Returning>,
}

#[derive(Debug)]
pub struct Delete {
    pub table: TableName,
    pub using: Vec<FromItem>,
    pub filter: Option<Expr>,
    pub cursor: Option<String>,
    pub returning: Option<Returning>,
}

#[derive(Debug)]
pub struct Merge {
    pub table: TableName,
    pub source: FromItem,
    /// All between `USING` and the `ON` of the merge.
    pub source_span: Span,
    pub on: Expr,
    pub clauses: Vec<MergeClause>,
    pub returning: Option<Returning>,
}

#[derive(Debug)]
pub struct MergeClause {
    /// `WHEN MATCHED`.
    pub is_matched: bool,
    /// `WHEN NOT MATCHED BY SOURCE`.
    pub by_source: bool,
    pub condition: Option<Expr>,
    pub action: MergeAction,
}

#[derive(Debug)]
pub enum MergeAction {
    /// No values means `DEFAULT VALUES`.
    Insert {
        columns: Vec<String>,
        values: Vec<Expr>,
    },
    Update(Vec<Assignment>),
    Delete,
    Nothing,
}

/// A node of an expression. Parentheses leave no node of their own, and only widen the span.
#[derive(Debug)]
pub struct Expr {
    pub span: Span,
    pub kind: ExprKind,
    /// In the order of the text.
    pub operands: Vec<Expr>,
}

/// Where a variant's operands are "sparse", those without a column, a call or a subquery in them are left out. A list
/// of a million constants therefore takes one node.
#[derive(Debug)]
pub enum ExprKind {
    Column(ColumnRef),
    /// A literal or a parameter, with its sign and casts.
    Const(Constant),
    /// The `DEFAULT` of `VALUES` or `SET`.
    Default,
    Cast(Cast),
    /// `(operand).name`.
    Field(String),
    /// `(operand).*`.
    AllFields,
    /// A scalar subquery, or that of `ARRAY`, `IN`, `ANY` or `ALL`.
    Subquery(Box<Query>),
    /// The operand is a subquery.
    Exists,
    /// A whole chain, through any parentheses, so no operand is an `And` itself.
    And,
    /// A whole chain, through any parentheses, so no operand is an `Or` itself.
    Or,
    Not,
    /// `left < right` and the like. `<>` is [`Self::Other`].
    Compare(Comparison),
    /// `value BETWEEN low AND high`, without `NOT` or `SYMMETRIC`.
    Between,
    /// `left IN (list)` or `left = ANY (ARRAY[list])`. The first operand is `left`, and the others are sparse.
    In(Box<InList>),
    /// `left IN (subquery)` or `left = ANY (subquery)`.
    InSubquery,
    /// `left = ANY (array)`, for any other array.
    InArray,
    /// Operands joined by operators that bind more tightly than a comparison, such as `a + b * c`. Only Postgres
    /// evaluates them, so their nesting is not kept.
    Op,
    /// `(a, b)` or `ROW(a, b)`, with one operand for each field. A row that expands a star is [`Self::Other`].
    Row,
    /// `ARRAY[...]`, with the span of its elements. The operands are sparse.
    Array(Span),
    /// The operands are sparse, and range from the arguments to the window's frame.
    Call(Box<Call>),
    /// `CASE`, `IS NULL`, `LIKE`, subscripts and all else. The operands may be sparse.
    Other,
}

#[derive(Debug)]
pub struct InList {
    /// [`super::Tokens::constants`] tells whether the elements are all constants.
    pub elements: Constants,
    /// Every element is an [`ExprKind::Row`] with this many fields.
    pub row_width: Option<usize>,
}

impl Expr {
    pub fn new(span: Span, kind: ExprKind, operands: Vec<Expr>) -> Self {
        Self { span, kind, operands }
    }

    /// This node and all below it, in the order of the text, without the insides of subqueries.
    pub fn nodes(&self) -> impl Iterator<Item = &Expr> {
        let mut pending = vec![self];
        std::iter::from_fn(move || pending.pop().inspect(|node| pending.extend(node.operands.iter().rev())))
    }

    pub fn columns(&self) -> impl Iterator<Item = &ColumnRef> {
        self.nodes().filter_map(Self::as_column)
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.nodes().filter_map(|node| if let ExprKind::Call(call) = &node.kind { Some(&**call) } else { None })
    }

    pub fn subqueries(&self) -> impl Iterator<Item = &Query> {
        self.nodes().filter_map(Self::as_subquery)
    }

    pub fn has_subquery(&self) -> bool {
        self.subqueries().next().is_some()
    }

    /// The operands of `AND`, or else the expression itself.
    pub fn conjuncts(&self) -> &[Expr] {
        if matches!(self.kind, ExprKind::And) { &self.operands } else { std::slice::from_ref(self) }
    }

    pub fn as_column(&self) -> Option<&ColumnRef> {
        if let ExprKind::Column(column) = &self.kind { Some(column) } else { None }
    }

    pub fn as_constant(&self) -> Option<&Constant> {
        if let ExprKind::Const(constant) = &self.kind { Some(constant) } else { None }
    }

    pub fn as_subquery(&self) -> Option<&Query> {
        if let ExprKind::Subquery(query) = &self.kind { Some(query) } else { None }
    }

    /// The two sides of `=`.
    pub fn as_equality(&self) -> Option<(&Expr, &Expr)> {
        match (&self.kind, &self.operands[..]) {
            (ExprKind::Compare(Comparison::Equal), [left, right]) => Some((left, right)),
            _ => None,
        }
    }

    pub fn as_equal_columns(&self) -> Option<(&ColumnRef, &ColumnRef)> {
        self.as_equality().and_then(|(left, right)| left.as_column().zip(right.as_column()))
    }

    pub fn as_row(&self) -> Option<&[Expr]> {
        matches!(self.kind, ExprKind::Row).then_some(&self.operands)
    }
}

/// A tree can be as deep as a chain of operators is long, so it is not dropped by recursion.
impl Drop for Expr {
    fn drop(&mut self) {
        while let Some(mut operand) = self.operands.pop() {
            self.operands.append(&mut operand.operands);
        }
    }
}

/// `a`, `t.a`, `s.t.a`, or with `star` a whole row as `t.*`. Keywords such as `DEFAULT` and `current_user`, names of
/// arguments, and fields selected from a parenthesised value are not columns.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnRef {
    pub parts: Vec<String>,
    pub star: bool,
    pub span: Span,
}

/// A call of a function or aggregate by name. Keywords such as `current_date` are not calls.
#[derive(Debug)]
pub struct Call {
    pub name: Name,
    /// From the name to the end of `WITHIN GROUP`, `FILTER` and `OVER`.
    pub span: Span,
    /// Each argument, without `DISTINCT` and `ORDER BY`. `count(*)` has one.
    pub args: Vec<Span>,
    pub distinct: bool,
    /// The call has `ORDER BY` among its arguments, or `WITHIN GROUP`.
    pub ordered: bool,
    /// The condition in `FILTER (WHERE ...)`.
    pub filter: Option<Span>,
    pub over: Option<Over>,
}

#[derive(Debug)]
pub struct Over {
    /// The elements of `PARTITION BY` that are bare columns. Empty for a named window.
    pub partition: Vec<ColumnRef>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Below,
    AtMost,
    Equal,
    AtLeast,
    Above,
}

impl Comparison {
    /// The comparison with its sides swapped.
    pub fn commuted(self) -> Self {
        match self {
            Self::Below => Self::Above,
            Self::AtMost => Self::AtLeast,
            Self::Equal => Self::Equal,
            Self::AtLeast => Self::AtMost,
            Self::Above => Self::Below,
        }
    }
}

/// Constants between commas. A list may be very long, so it is only a span; [`super::Tokens::constants`] reads it.
#[derive(Clone, Debug)]
pub struct Constants {
    pub span: Span,
    /// The elements are rows, and this field of each is meant.
    pub field: Option<usize>,
    /// A cast that applies to each element.
    pub cast: Option<Cast>,
}

impl Constants {
    /// A list of more tokens than this is never held in memory as its values.
    pub const LONG: usize = 2048;

    pub fn new(span: Span, field: Option<usize>) -> Self {
        Self { span, field, cast: None }
    }
}

/// A literal or a parameter, perhaps signed, cast or in parentheses: `-5`, `$1::int`, `CAST('5' AS int)`, `date '...'`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Constant {
    pub value: ConstantValue,
    /// Innermost first.
    pub casts: Vec<Cast>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConstantValue {
    Null,
    /// The number at this token. `-5::int` casts first, so it is no constant; `(-5)::int` is one.
    Number {
        token: usize,
        negative: bool,
    },
    /// The string at this token.
    String {
        token: usize,
    },
    /// `$1` is 0.
    Parameter(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cast {
    /// SQL's own spellings become `pg_catalog`'s: `bigint` is `pg_catalog.int8`.
    pub name: Name,
    /// The type has a length or precision, written or implied (`char`).
    pub has_modifier: bool,
    pub array: bool,
}
