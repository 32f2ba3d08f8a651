//! The expressions that a shard evaluates without a statement naming them: policies, checks and defaults.
//!
//! One that needs other shards is *lifted*: on the shards, a stub stands for each part that does, and asks the proxy a
//! [`Question`]. See `exec/replay`.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::wire::Oid;

/// The function in schema `pgweave` that every stub calls.
pub(super) const STUB_FUNCTION: &str = "lifted_value";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredExpression {
    pub site: ExpressionSite,
    /// 0 unless it belongs to a table.
    pub relation: Oid,
    /// The table, the domain or the function, as SQL.
    pub holder: String,
    /// Of the policy, the constraint or the column.
    pub name: String,
    /// `pg_policy.polcmd`, or `s` for a function that is `SECURITY DEFINER`.
    pub command: Option<char>,
    /// The type that a domain is based on, or that a function returns.
    pub base_type: Option<Oid>,
    /// What the user wrote, with every name qualified that is not in `pg_catalog`.
    pub written: String,
    /// If it is lifted, the JSON of its questions. Whoever owns the expression can write any text here.
    pub questions: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExpressionSite {
    Using,
    WithCheck,
    Check,
    Domain,
    Default,
    /// A function that an operator, a cast, an aggregate or a shared view calls. The expression is a call with its parameters.
    Function,
}

/// A query that the proxy runs for a stub.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    /// Has [`Self::ID_LENGTH`] characters.
    pub id: String,
    /// Its last parameters are the operands, which differ from row to row.
    pub query: String,
    pub operands: usize,
    pub shape: AnswerShape,
    /// If the operands are a table's columns, their names. A whole row has an empty one.
    pub columns: Vec<String>,
    /// The view's owner, as whom the query runs. It is never read from a stored expression, which a user can write.
    #[serde(skip)]
    pub role: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AnswerShape {
    Value,
    /// A value that the stub needs only if one of these shortcuts has no answer.
    ValueUnless(Vec<String>),
    Rows,
    /// Rows that answer for all operands at once. The answer is NULL if there are too many, or if the query fails.
    Shortcut,
    /// The one operand is a query. The answer is a query that gives the same rows and reads no table.
    RowsOfOperand,
}

impl Question {
    pub const ID_LENGTH: usize = 16;
    pub const MOST_SHORTCUT_ROWS: usize = 50_000;

    /// Questions with another `origin` get another id.
    pub fn new(origin: &str, query: String, operands: usize, shape: AnswerShape) -> Self {
        let digest = Sha256::digest(format!("{origin} {shape:?} {query}"));
        let id = digest.iter().take(Self::ID_LENGTH / 2).map(|byte| format!("{byte:02x}")).collect();
        Self { id, query, operands, shape, columns: Vec::new(), role: None }
    }

    /// SQL for the answer as text. `operands` and `role` are SQL.
    pub fn stub(&self, operands: &[String], role: &str) -> String {
        let key = match operands {
            [] => "''".into(),
            _ => format!("CAST(ROW({}) AS pg_catalog.text)", operands.join(", ")),
        };
        format!("pgweave.{STUB_FUNCTION}('{}', {key}, {role})", self.id)
    }
}

impl StoredExpression {
    /// No two expressions have the same key.
    pub(super) fn key(&self) -> (&str, &str, u8) {
        (&self.holder, &self.name, self.site as u8)
    }

    pub fn is_policy(&self) -> bool {
        matches!(self.site, ExpressionSite::Using | ExpressionSite::WithCheck)
    }

    pub fn read_questions(&self) -> Vec<Question> {
        self.questions.as_deref().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }
}
