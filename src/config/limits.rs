//! `[pool]` and `[limits]`.
//!
//! Invariant: no limit is zero, and none is so large that adding to it, or to the clock, overflows.

use std::{ops::RangeInclusive, time::Duration};

use bytesize::ByteSize;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::problem::{Problem, number};

const MIB: usize = 1 << 20;
/// The most that Postgres takes in one message or value.
const GIB: usize = 1 << 30;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolConfig {
    /// Connections for each shard and user.
    pub size: usize,
    /// Further connections to the home shard for each user, which sessions keep between transactions.
    pub dedicated: usize,
    /// Statements kept prepared on each connection.
    pub prepared_statements: usize,
    /// The most point reads that are sent to a shard in one batch.
    pub batch_size: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    pub login_message_size: usize,
    pub login_timeout: Duration,
    pub statement_size: usize,
    pub message_size: usize,
    pub nesting_depth: usize,
    pub operators: usize,
    /// Bytes of intermediate results that one statement may gather in the proxy.
    pub gather_size: usize,
    pub clients: usize,
    pub pool_wait: Duration,
    /// A shard that does not answer for this long counts as down.
    pub shard_timeout: Duration,
    pub prepared_per_client: usize,
    /// Bytes of notifications that wait for one client.
    pub notification_backlog: usize,
    pub shutdown_timeout: Duration,
}

impl Default for PoolConfig {
    fn default() -> Self {
        PoolConfig { size: 20, dedicated: 100, prepared_statements: 500, batch_size: 32 }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Limits {
            login_message_size: 10_000,
            login_timeout: Duration::from_secs(60),
            statement_size: 64 * MIB,
            message_size: GIB,
            nesting_depth: 200,
            operators: 100_000,
            gather_size: GIB,
            clients: 10_000,
            pool_wait: Duration::from_secs(30),
            shard_timeout: Duration::from_secs(5),
            prepared_per_client: 10_000,
            notification_backlog: 16 * MIB,
            shutdown_timeout: Duration::from_secs(30),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [pool] table")]
pub struct PoolSection {
    size: Option<Spanned<i64>>,
    dedicated: Option<Spanned<i64>>,
    prepared_statements: Option<Spanned<i64>>,
    batch_size: Option<Spanned<i64>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [limits] table")]
pub struct LimitsSection {
    login_message_size: Option<Spanned<Value>>,
    login_timeout: Option<Spanned<Value>>,
    statement_size: Option<Spanned<Value>>,
    message_size: Option<Spanned<Value>>,
    nesting_depth: Option<Spanned<i64>>,
    operators: Option<Spanned<i64>>,
    gather_size: Option<Spanned<Value>>,
    clients: Option<Spanned<i64>>,
    pool_wait: Option<Spanned<Value>>,
    shard_timeout: Option<Spanned<Value>>,
    prepared_per_client: Option<Spanned<i64>>,
    notification_backlog: Option<Spanned<Value>>,
    shutdown_timeout: Option<Spanned<Value>>,
}

impl PoolSection {
    pub fn check(self) -> Result<PoolConfig, Problem> {
        let mut pool = PoolConfig::default();
        set_count("size", self.size, 1..=100_000, &mut pool.size)?;
        set_count("dedicated", self.dedicated, 0..=100_000, &mut pool.dedicated)?;
        set_count("prepared_statements", self.prepared_statements, 16..=1_000_000, &mut pool.prepared_statements)?;
        set_count("batch_size", self.batch_size, 1..=100, &mut pool.batch_size)?;
        Ok(pool)
    }
}

impl LimitsSection {
    pub fn check(self) -> Result<Limits, Problem> {
        let mut limits = Limits::default();
        set_size("login_message_size", self.login_message_size, &mut limits.login_message_size)?;
        set_size("statement_size", self.statement_size, &mut limits.statement_size)?;
        set_size("message_size", self.message_size, &mut limits.message_size)?;
        set_size("gather_size", self.gather_size, &mut limits.gather_size)?;
        set_size("notification_backlog", self.notification_backlog, &mut limits.notification_backlog)?;
        set_duration("shutdown_timeout", self.shutdown_timeout, &mut limits.shutdown_timeout)?;
        set_duration("login_timeout", self.login_timeout, &mut limits.login_timeout)?;
        set_duration("pool_wait", self.pool_wait, &mut limits.pool_wait)?;
        set_duration("shard_timeout", self.shard_timeout, &mut limits.shard_timeout)?;
        set_count("nesting_depth", self.nesting_depth, 1..=10_000, &mut limits.nesting_depth)?;
        set_count("operators", self.operators, 1..=10_000_000, &mut limits.operators)?;
        set_count("clients", self.clients, 1..=1_000_000, &mut limits.clients)?;
        set_count("prepared_per_client", self.prepared_per_client, 1..=1_000_000, &mut limits.prepared_per_client)?;
        Ok(limits)
    }
}

pub(super) fn set_count(
    key: &str,
    value: Option<Spanned<i64>>,
    range: RangeInclusive<u32>,
    to: &mut usize,
) -> Result<(), Problem> {
    if let Some(count) = number(key, value.as_ref(), range)? {
        *to = count as usize;
    }
    Ok(())
}

fn set_size(key: &str, value: Option<Spanned<Value>>, to: &mut usize) -> Result<(), Problem> {
    set_size_up_to(key, value, GIB, to)
}

pub(super) fn set_size_up_to(
    key: &str,
    value: Option<Spanned<Value>>,
    most: usize,
    to: &mut usize,
) -> Result<(), Problem> {
    let Some(value) = value else { return Ok(()) };
    let bytes = match value.get_ref() {
        Value::Integer(bytes) => usize::try_from(*bytes).ok(),
        Value::String(text) => text.parse().ok().and_then(|size: ByteSize| usize::try_from(size.as_u64()).ok()),
        _ => None,
    };
    *to = bytes.filter(|bytes| (1..=most).contains(bytes)).ok_or_else(|| {
        Problem::at(&value, format!("`{key}` must be a size such as \"64MiB\", from 1B to {}GiB", most / GIB))
    })?;
    Ok(())
}

pub(super) fn set_duration(key: &str, value: Option<Spanned<Value>>, to: &mut Duration) -> Result<(), Problem> {
    let Some(value) = value else { return Ok(()) };
    let duration = value.get_ref().as_str().and_then(|text| humantime::parse_duration(text).ok());
    *to = duration
        .filter(|duration| (Duration::from_millis(1)..=Duration::from_hours(24)).contains(duration))
        .ok_or_else(|| Problem::at(&value, format!("`{key}` must be a duration such as \"30s\", from 1ms to 24h")))?;
    Ok(())
}
