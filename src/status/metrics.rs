//! The proxy's metrics, in Prometheus's format. Users depend on the names.

use std::fmt::Write;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::encoding::{EncodeLabelSet, EncodeLabelValue, LabelSetEncoder, LabelValueEncoder};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::cluster::{Cluster, Role, recovery};
use crate::error::SqlError;
use crate::moves::bytes_moving;

type Labels = Vec<(&'static str, LabelValue)>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum LabelValue {
    Fixed(&'static str),
    Named(Arc<str>),
}

impl EncodeLabelValue for LabelValue {
    fn encode(&self, out: &mut LabelValueEncoder) -> std::fmt::Result {
        match self {
            Self::Fixed(text) => out.write_str(text),
            Self::Named(text) => out.write_str(&text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct StatementLabels {
    tier: &'static str,
    shard: Arc<str>,
}

/// Every statement looks up its labels. There are only a few tiers, so hashing the shard's name is enough.
impl Hash for StatementLabels {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(self.shard.as_bytes());
    }
}

impl EncodeLabelSet for StatementLabels {
    fn encode(&self, out: &mut LabelSetEncoder) -> std::fmt::Result {
        [("tier", LabelValue::Fixed(self.tier)), ("shard", LabelValue::Named(self.shard.clone()))].encode(out)
    }
}

pub struct Metrics {
    times: Family<StatementLabels, Histogram>,
    errors: Family<Labels, Counter>,
}

fn histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.000_125, 2.0, 20))
}

impl Metrics {
    pub fn new() -> Self {
        Self { times: Family::new_with_constructor(histogram), errors: Family::default() }
    }

    /// `shard` is empty unless the statement ran on exactly one.
    pub fn count(&self, tier: &'static str, shard: Arc<str>, time: Duration) {
        self.times.get_or_create(&StatementLabels { tier, shard }).observe(time.as_secs_f64());
    }

    pub fn count_error(&self, error: &SqlError) {
        let class = error.field(b'C').and_then(|code| code.get(..2)).unwrap_or_default();
        self.errors.get_or_create(&vec![label("class", class)]).inc();
    }
}

fn label(key: &'static str, value: &str) -> (&'static str, LabelValue) {
    (key, LabelValue::Named(value.into()))
}

async fn gauges(cluster: &Cluster) -> Vec<(&'static str, &'static str, Vec<(Labels, u64)>)> {
    let (mut up, mut pools, mut waiting, mut doubts) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let in_doubt = recovery::in_doubt(cluster).await;
    for shard in cluster.shard_ids().map(|id| cluster.shard(id)) {
        let name = label("shard", shard.name());
        up.push((vec![name.clone()], shard.lease.is_up().into()));
        let unattended = in_doubt.iter().filter(|each| each.shard == shard.name() && !each.is_attended);
        doubts.push((vec![name.clone()], unattended.count() as u64));
        for (role, user) in cluster.roles().into_iter().chain([(Role::Own, String::new())]) {
            let (usage, labels) = (shard.pool(role).usage(), vec![name.clone(), label("user", &user)]);
            for (state, count) in [("lent", usage.lent), ("idle", usage.idle)] {
                pools.push(([&labels[..], &[label("state", state)]].concat(), count as u64));
            }
            waiting.push((labels, usage.waiting as u64));
        }
    }
    let states = cluster.activities.iter().filter_map(|activity| Some((activity.status()?.state, 1)));
    let clients = [("active", 0), ("idle", 0)]
        .into_iter()
        .chain(states)
        .map(|(state, count)| (vec![label("state", state)], count));
    let (clients, is_moving) = (clients.collect(), cluster.catalog().map.job.is_some());
    let bytes = if is_moving { bytes_moving(cluster).await.unwrap_or_default() } else { [0, 0] };
    let one = |value| vec![(Labels::new(), value)];
    vec![
        ("clients", "Connected clients", clients),
        ("shard_up", "Whether the shard answers", up),
        ("pool_connections", "Connections to shards", pools),
        ("pool_waiting", "Statements that wait for a connection", waiting),
        ("transactions_in_doubt", "Prepared transactions that no proxy is committing", doubts),
        ("move_running", "Whether data is being moved", one(is_moving.into())),
        ("move_done_bytes", "What the running move has copied", one(bytes[0])),
        ("move_total_bytes", "What the running move has to copy in all", one(bytes[1])),
    ]
}

pub async fn metrics_text(metrics: &Metrics, cluster: &Cluster) -> String {
    let mut registry = Registry::with_prefix("pgweave");
    registry.register("statement_seconds", "Statements that succeeded, by time", metrics.times.clone());
    registry.register("errors", "Errors sent to clients, by class of SQLSTATE", metrics.errors.clone());
    for (name, help, values) in gauges(cluster).await {
        let family = Family::<Labels, Gauge>::default();
        values.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).inc_by(value as i64));
        registry.register(name, help, family);
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).ok();
    text
}
