//! What `EXPLAIN` has found, in each format.

use std::time::Duration;

use serde_json::{Value, json};

use crate::backend::Meter;
use crate::catalog::Catalog;
use crate::placement::ShardId;
use crate::txn::Meters;

#[derive(Default)]
pub struct ExplainReport {
    pub steps: Vec<String>,
    /// Why the statement needs more than one shard.
    pub reasons: Vec<String>,
    /// The lines of Postgres's own plan on each shard that was asked.
    pub plans: Vec<(ShardId, Vec<String>)>,
    pub meters: Meters,
    /// The statement's row count and time. `None` unless analyzed, or if one shard's plan already shows them.
    pub total: Option<(u64, Duration)>,
}

fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

impl ExplainReport {
    /// For each shard and global index: "Shard" or "Index", its name, whether an index was read or written, and its
    /// counts.
    fn costs<'a>(
        &'a self,
        catalog: &'a Catalog,
    ) -> impl Iterator<Item = (&'static str, &'a str, Option<&'static str>, &'a Meter)> {
        let shards = self
            .meters
            .shards
            .iter()
            .map(|(shard, meter)| ("Shard", catalog.map.shards[shard.index()].as_str(), None, meter));
        let indexes = self.meters.indexes.iter().filter_map(|(&(id, written), meter)| {
            Some((
                "Index",
                catalog.index(id)?.local_index.name.as_str(),
                Some(if written { "write" } else { "read" }),
                meter,
            ))
        });
        shards.chain(indexes)
    }

    pub fn lines(&self, catalog: &Catalog) -> Vec<String> {
        let mut lines = self.steps.clone();
        lines.extend(self.reasons.iter().map(|reason| format!("Several shards, because {reason}")));
        lines.extend(self.costs(catalog).map(|(kind, name, how, meter)| {
            let how = how.map_or(String::new(), |how| format!(" ({how})"));
            format!(
                "{kind} {name}{how}: requests={} rows={} time={:.3} ms",
                meter.requests,
                meter.rows,
                millis(meter.time)
            )
        }));
        for (shard, plan) in &self.plans {
            lines.push(format!("Shard plan ({}):", catalog.map.shards[shard.index()]));
            lines.extend(plan.iter().map(|line| format!("  {line}")));
        }
        lines.extend(
            self.total
                .iter()
                .flat_map(|(rows, time)| [format!("Rows: {rows}"), format!("Execution Time: {:.3} ms", millis(*time))]),
        );
        lines
    }

    /// The first shard's plan at the top level, where tools expect a plan, and everything else under the key `pgweave`.
    pub fn json(&self, catalog: &Catalog) -> String {
        let parsed = |plan: &[String]| {
            serde_json::from_str::<Value>(&plan.concat()).map_or(json!({}), |mut plans| plans[0].take())
        };
        let plans = self
            .plans
            .iter()
            .map(|(shard, plan)| json!({"Shard": catalog.map.shards[shard.index()], "Plan": parsed(plan)["Plan"]}));
        let mut whole = self.plans.first().map_or(json!({}), |(_, plan)| parsed(plan));
        for (key, value) in self.own_entries(catalog).as_object().into_iter().flatten() {
            whole[key] = value.clone();
        }
        whole["pgweave"]["Shard Plans"] = Value::from_iter(plans);
        format!("{:#}", json!([whole]))
    }

    /// Like [`Self::json`], in the format that the shards' plans and `write` have.
    pub fn document(&self, catalog: &Catalog, write: fn(&[(&str, String)], &Value) -> String) -> String {
        let plans = self.plans.iter().map(|(shard, plan)| (catalog.map.shards[shard.index()].as_str(), plan.concat()));
        write(&Vec::from_iter(plans), &self.own_entries(catalog))
    }

    fn own_entries(&self, catalog: &Catalog) -> Value {
        let costs = |wanted: &str| {
            Value::from_iter(self.costs(catalog).filter(|each| each.0 == wanted).map(|(kind, name, how, meter)| {
                let mut cost =
                    json!({kind: name, "Requests": meter.requests, "Rows": meter.rows, "Time": millis(meter.time)});
                how.into_iter().for_each(|how| cost["Operation"] = how.into());
                cost
            }))
        };
        let mut entries = json!({"pgweave": {
            "Steps": Value::from_iter(self.steps.iter().map(|step| step.trim())), "Reasons": self.reasons,
            "Shards": costs("Shard"), "Indexes": costs("Index"),
        }});
        if let Some((rows, time)) = self.total {
            (entries["pgweave"]["Rows"], entries["Execution Time"]) = (rows.into(), millis(time).into());
        }
        entries
    }
}
