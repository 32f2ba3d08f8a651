//! `[balancer]`.

use std::time::Duration;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::limits::{set_count, set_duration, set_size_up_to};
use super::problem::Problem;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Balancer {
    pub enabled: bool,
    pub split_size: usize,
    /// A range is split when it gets this many statements a second.
    pub split_load: usize,
    pub interval: Duration,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [balancer] table")]
pub struct BalancerSection {
    enabled: Option<bool>,
    split_size: Option<Spanned<Value>>,
    split_load: Option<Spanned<i64>>,
    interval: Option<Spanned<Value>>,
}

impl Default for Balancer {
    fn default() -> Self {
        Self { enabled: true, split_size: 1_000_000_000, split_load: 2500, interval: Duration::from_secs(60) }
    }
}

impl BalancerSection {
    pub fn check(self) -> Result<Balancer, Problem> {
        let mut balancer = Balancer { enabled: self.enabled != Some(false), ..Balancer::default() };
        set_size_up_to("split_size", self.split_size, 1 << 44, &mut balancer.split_size)?;
        set_count("split_load", self.split_load, 1..=1_000_000_000, &mut balancer.split_load)?;
        set_duration("interval", self.interval, &mut balancer.interval)?;
        Ok(balancer)
    }
}
