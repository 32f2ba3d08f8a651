//! A planned write, which becomes the root of the plan or, in a CTE, a subplan.

use super::planner::Planner;
use crate::plan::steps::{Root, Target, Work};
use crate::value::{SortRule, SortType};
use crate::wire::oid::INT8;

pub(super) struct WriteStep {
    pub sql: String,
    pub target: Target,
    pub work: Work,
    pub verb: &'static str,
    /// SQL for each returned row's position among the rows to insert.
    pub position: Option<&'static str>,
}

impl WriteStep {
    pub fn positioned_sql(&self) -> String {
        self.position.map_or(self.sql.clone(), |position| format!("{}, {position}", self.sql))
    }

    pub fn into_root(self, planner: &Planner) -> Root {
        let sql = self.positioned_sql();
        let by_position = self.position.and(SortType::of(INT8, false));
        let order = by_position.map(|kind| SortRule { kind, descending: false, nulls_first: false });
        Root { order: Vec::from_iter(order), ..planner.root(&sql, self.target, self.work, self.verb) }
    }
}
