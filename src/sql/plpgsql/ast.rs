//! The syntax tree of a PL/pgSQL function. Each `String` that is not a name is an expression or a statement, as SQL.

/// A variable, perhaps after its block's label and before a field.
pub type VariablePath = Vec<String>;

#[derive(Debug, PartialEq)]
pub struct PlProgram {
    pub conflict: NameConflict,
    pub block: PlBlock,
}

/// What a name means if it is both a variable and a column: `#variable_conflict`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NameConflict {
    Error,
    UseVariable,
    UseColumn,
}

#[derive(Debug, PartialEq)]
pub struct PlBlock {
    pub label: Option<String>,
    pub declarations: Vec<(String, PlDeclaration)>,
    pub body: Vec<PlStatement>,
    /// Each handler's conditions, as they were written, and its statements.
    pub handlers: Vec<(String, Vec<PlStatement>)>,
}

#[derive(Debug, PartialEq)]
pub enum PlDeclaration {
    Variable { kind: PlType, is_not_null: bool, default: Option<String> },
    Alias(String),
    Cursor { parameters: Vec<(String, PlType)>, query: String },
}

#[derive(Debug, PartialEq)]
pub enum PlType {
    Record,
    /// A type's name, or a table's before `%ROWTYPE`.
    Named(String),
    /// The variable or column before `%TYPE`.
    Like(VariablePath),
}

#[derive(Debug, PartialEq)]
pub struct PlStatement {
    pub line: usize,
    pub action: PlAction,
}

#[derive(Clone, Debug, PartialEq)]
pub enum AssignedPart {
    /// What is in a pair of brackets.
    Subscript(String),
    Field(String),
}

#[derive(Debug, PartialEq)]
pub enum PlAction {
    Block(Box<PlBlock>),
    Assign {
        target: VariablePath,
        /// What follows the target.
        parts: Vec<AssignedPart>,
        value: String,
    },
    /// `IF`, or `CASE`. With a `subject`, each arm has a list of values. `otherwise` is `None` for a `CASE` without `ELSE`.
    Branch {
        subject: Option<String>,
        arms: Vec<(String, Vec<PlStatement>)>,
        otherwise: Option<Vec<PlStatement>>,
    },
    Loop {
        label: Option<String>,
        kind: Box<PlLoop>,
        body: Vec<PlStatement>,
    },
    /// `EXIT`, or with `continues`, `CONTINUE`.
    Exit {
        continues: bool,
        label: Option<String>,
        condition: Option<String>,
    },
    Return(Option<String>),
    ReturnNext(Option<String>),
    ReturnQuery(PlQuery),
    Raise(Box<PlRaise>),
    Assert {
        condition: String,
        message: Option<String>,
    },
    Sql {
        query: PlQuery,
        into: Vec<VariablePath>,
        is_strict: bool,
    },
    /// `PERFORM`, as a `SELECT`.
    Perform(String),
    /// Each target, and the name of its item in lower case.
    Diagnostics(Vec<(VariablePath, String)>),
    /// Without a `query`, the cursor is bound to one.
    Open {
        cursor: String,
        arguments: Vec<(Option<String>, String)>,
        query: Option<PlQuery>,
    },
    /// `FETCH`, or with no targets, `MOVE`.
    Fetch {
        cursor: String,
        direction: PlDirection,
        into: Vec<VariablePath>,
    },
    Close(String),
    EndTransaction {
        commits: bool,
    },
    Null,
}

impl PlAction {
    /// What Postgres calls the statement in an error's context.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Block(_) | Self::Null => "statement block",
            Self::Assign { .. } => "assignment",
            Self::Branch { subject: None, otherwise: Some(_), .. } => "IF",
            Self::Branch { .. } => "CASE",
            Self::Loop { kind, .. } => match **kind {
                PlLoop::While(None) => "LOOP",
                PlLoop::While(_) => "WHILE",
                PlLoop::Count { .. } => "FOR with integer loop variable",
                PlLoop::Rows { query: PlQuery::Static(_), .. } => "FOR over SELECT rows",
                PlLoop::Rows { .. } => "FOR over EXECUTE statement",
                PlLoop::Cursor { .. } => "FOR over cursor",
                PlLoop::Elements { .. } => "FOREACH over array",
            },
            Self::Exit { continues: true, .. } => "CONTINUE",
            Self::Exit { .. } => "EXIT",
            Self::Return(_) => "RETURN",
            Self::ReturnNext(_) => "RETURN NEXT",
            Self::ReturnQuery(_) => "RETURN QUERY",
            Self::Raise(_) => "RAISE",
            Self::Assert { .. } => "ASSERT",
            Self::Sql { query: PlQuery::Static(_), .. } => "SQL statement",
            Self::Sql { .. } => "EXECUTE",
            Self::Perform(_) => "PERFORM",
            Self::Diagnostics(_) => "GET DIAGNOSTICS",
            Self::Open { .. } => "OPEN",
            Self::Fetch { into, .. } if into.is_empty() => "MOVE",
            Self::Fetch { .. } => "FETCH",
            Self::Close(_) => "CLOSE",
            Self::EndTransaction { commits: true } => "COMMIT",
            Self::EndTransaction { .. } => "ROLLBACK",
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum PlQuery {
    Static(String),
    /// `EXECUTE`: an expression for the text, and those of `USING`.
    Dynamic(String, Vec<String>),
}

#[derive(Debug, PartialEq)]
pub enum PlLoop {
    /// With the condition of `WHILE`, if there is one.
    While(Option<String>),
    Count {
        variable: String,
        from: String,
        to: String,
        step: Option<String>,
        is_reverse: bool,
    },
    Rows {
        targets: Vec<VariablePath>,
        query: PlQuery,
    },
    Cursor {
        variable: String,
        cursor: String,
        arguments: Vec<(Option<String>, String)>,
    },
    Elements {
        target: VariablePath,
        array: String,
        /// How many dimensions each element has.
        slice: usize,
    },
}

#[derive(Debug, PartialEq)]
pub enum PlDirection {
    Absolute(String),
    Relative(String),
    /// `FORWARD` or `BACKWARD`, by a number of rows or, with `None`, by `ALL`.
    Step {
        is_backward: bool,
        count: Option<String>,
    },
}

/// A `RAISE` with no field set raises the current exception again.
#[derive(Debug, Default, PartialEq)]
pub struct PlRaise {
    /// In lower case.
    pub level: Option<String>,
    /// A condition's name, or a SQLSTATE.
    pub condition: Option<String>,
    pub format: Option<(String, Vec<String>)>,
    /// Each option of `USING` in lower case, and its value.
    pub options: Vec<(String, String)>,
}
