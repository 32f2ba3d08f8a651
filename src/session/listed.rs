//! A session's rows of `pg_prepared_statements` and `pg_cursors`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::sql::command::Command;
use crate::statement::Statement;
use crate::txn::{Listed, Transaction};
use crate::wire::Description;

pub struct ListedStatement {
    name: String,
    /// The statement itself, or its `PREPARE`.
    source: Arc<Statement>,
    description: Arc<Description>,
    created: Timestamp,
    runs: AtomicU64,
}

impl ListedStatement {
    pub fn new(txn: &mut Transaction, name: &str, source: Arc<Statement>, description: Arc<Description>) -> Arc<Self> {
        let (name, created) = (name.into(), Timestamp::now());
        txn.listings.statements.add(Self { name, source, description, created, runs: AtomicU64::new(0) })
    }

    pub fn count_run(&self) {
        self.runs.fetch_add(1, Relaxed);
    }
}

impl Listed for ListedStatement {
    fn row(&self) -> Value {
        let (Description { parameters, columns }, runs) = (&*self.description, self.runs.load(Relaxed));
        let results = columns.as_ref().map(|columns| Vec::from_iter(columns.iter().map(|column| column.type_oid)));
        // The shards plan for themselves, so these are the counts of a statement that never switches to a generic plan.
        let (generic, custom) = if parameters.is_empty() { (runs, 0) } else { (0, runs) };
        json!({
            "name": self.name, "statement": self.source.sql.text, "prepare_time": self.created.to_string(),
            "from_sql": matches!(self.source.command, Command::Prepare { .. }),
            "parameter_types": parameters, "result_types": results, "generic_plans": generic, "custom_plans": custom,
        })
    }
}

pub struct ListedCursor {
    name: String,
    /// A `DECLARE`, or a portal's statement.
    source: Arc<Statement>,
    created: Timestamp,
}

impl ListedCursor {
    pub fn new(txn: &mut Transaction, name: &str, source: Arc<Statement>) -> Arc<Self> {
        txn.listings.cursors.add(Self { name: name.into(), source, created: Timestamp::now() })
    }
}

impl Listed for ListedCursor {
    fn row(&self) -> Value {
        let (binary, scroll, hold) = match self.source.command {
            Command::Declare { binary, scroll, hold, .. } => (binary, scroll, hold),
            _ => Default::default(),
        };
        json!({
            "name": self.name, "statement": self.source.sql.text, "creation_time": self.created.to_string(),
            "is_holdable": hold, "is_binary": binary, "is_scrollable": scroll,
        })
    }
}
