//! Keeps new transactions away from tables for a moment, while DDL that has yielded their locks takes them again.
//!
//! DDL releases its locks so that the transactions that already use its tables can finish. Without this barrier, new
//! transactions would keep taking their place, and the DDL would starve.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;

use crate::wire::Oid;

/// Longer than a round of the deadlock detector plus the DDL's pause after yielding.
const DURATION: Duration = Duration::from_millis(750);

#[derive(Default)]
pub struct DdlBarrier(ArcSwapOption<BarrierPeriod>);

struct BarrierPeriod {
    tables: Vec<Oid>,
    from: Instant,
    until: Instant,
}

impl DdlBarrier {
    pub(super) fn hold(&self, tables: &[Oid]) {
        let (now, open) = (Instant::now(), self.0.load_full());
        let open = open.filter(|open| open.until > now);
        let mut tables = [tables, open.as_ref().map_or(&[], |open| &open.tables)].concat();
        tables.sort_unstable();
        tables.dedup();
        self.0.store(Some(Arc::new(BarrierPeriod {
            tables,
            from: open.map_or(now, |open| open.from),
            until: now + DURATION,
        })));
    }

    /// Until when a transaction that `began` then must wait before it uses these tables. A transaction never waits for
    /// a second period, since the deadlock detector cannot see this wait.
    pub fn closed_until(&self, began: Instant, tables: &[Oid]) -> Option<Instant> {
        let window = self.0.load();
        let window = window.as_ref().filter(|window| (window.from..window.until).contains(&began))?;
        tables.iter().any(|table| window.tables.contains(table)).then_some(window.until)
    }
}
