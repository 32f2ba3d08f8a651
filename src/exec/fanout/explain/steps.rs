//! A plan's steps in words.

use crate::exec::Executor;
use crate::exec::fanout::planning::Planned;
use crate::placement::ShardSet;
use crate::plan::{Count, Fragment, Target, Work};
use crate::wire::Arguments;

impl Executor {
    pub(super) fn describe_place(&self, shards: &ShardSet) -> String {
        let names: Vec<&str> = shards.iter().map(|shard| self.txn.cluster.shard(shard).name()).collect();
        match names.len() {
            0 => "any shard".into(),
            1 => format!("shard {}", names[0]),
            count if count == self.scope.catalog.shards().len() => format!("all {count} shards"),
            _ => format!("shards {}", names.join(", ")),
        }
    }

    pub(super) fn plan_lines(&self, planned: &Planned, arguments: &Arguments) -> Vec<String> {
        let step = |fragment: &Fragment| {
            let place = match fragment.target {
                Target::Dealt(stage) => format!("the shards of step {}'s rows", stage + 1),
                _ => self.describe_place(&self.fixed_shards(planned, fragment, arguments)),
            };
            let verb = match fragment.work {
                Work::Compute => "Compute",
                Work::Read => "Read",
                Work::Store | Work::Modify(_) => "Write",
            };
            let mut steps: Vec<usize> = fragment.inputs.iter().map(|input| input.0 + 1).collect();
            steps.sort();
            steps.dedup();
            let given: String = steps.iter().map(|step| format!(", with step {step}'s rows")).collect();
            format!("{verb} on {place}{given}")
        };
        let sql =
            |fragment: &Fragment| format!("  {}", fragment.sql.text.split_whitespace().collect::<Vec<_>>().join(" "));
        let mut lines = Vec::new();
        for (stage, number) in planned.plan.stages.iter().zip(1..) {
            let then = if stage.deal.is_some() { "deal the rows by key" } else { "gather the rows" };
            lines.extend([format!("Step {number}: {}, and {then}", step(&stage.fragment)), sql(&stage.fragment)]);
        }
        let last = &planned.plan.last;
        let count = |(clause, count): (&str, Option<Count>)| match count? {
            Count::Fixed(count) => Some(format!(", {clause} {count}")),
            Count::Parameter(index) => Some(format!(", {clause} ${}", index + 1)),
        };
        let window = last.window.iter().flat_map(|window| [("offset", window.offset), ("limit", window.limit)]);
        let merge = if last.order.is_empty() {
            ""
        } else if last.follows_ranges {
            ", range by range"
        } else {
            ", merge in order"
        };
        lines.extend([
            format!("{}{merge}{}", step(&last.fragment), window.filter_map(count).collect::<String>()),
            sql(&last.fragment),
        ]);
        lines
    }
}
