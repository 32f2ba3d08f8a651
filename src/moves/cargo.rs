//! The source's list of where the leaving rows lie. One scan makes it, and the trail of later writes keeps it up.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::freight::{Freight, SPAN};
use super::hands::{Hands, is_forced, number};
use super::mover::Mover;
use crate::catalog::{Catalog, Table};
use crate::error::Result;
use crate::placement::ShardId;

const SPANS_IN_TRANSACTION: u64 = 8;
/// Rows that are asked for at once, each weighed as its bytes and this many more.
const BATCH_BYTES: u64 = 4 << 20;
const ROW_WEIGHT: u64 = 200;
pub const TRAIL_AT_ONCE: usize = 10_000;

/// All that leaves one source.
pub struct Cargo {
    pub source: ShardId,
    pub epoch: i64,
    pub freights: Vec<Freight>,
    /// See `pgweave.seal`.
    pub seal: Vec<String>,
    /// The parts that have yet to leave, by group.
    pub leaving: BTreeMap<u32, Vec<bool>>,
}

/// By group and part, its rows and their bytes. Rows that were written several times count as often.
pub type Weights = BTreeMap<(u32, usize), (u64, u64)>;

pub fn parts_list(parts: &[bool]) -> String {
    crate::sql::array_text((0..parts.len()).filter(|&part| parts[part]).map(|part| part.to_string()))
}

impl Cargo {
    pub fn tables(&self) -> Vec<&Arc<Table>> {
        self.freights.iter().map(|freight| &freight.table).collect()
    }

    fn own(&self, freight: &Freight) -> String {
        format!("(epoch, freight) = ({}, {})", self.epoch, freight.id)
    }
}

impl Mover {
    pub async fn read_seal(&mut self, cargo: &Cargo) -> Result<Vec<String>> {
        self.texts(&self.own_hand(cargo.source), "SELECT pgweave.seal($1::bigint)", &cargo.epoch.to_string(), &[]).await
    }

    /// Comes before the triggers, so that no crash can take some of their trail unseen.
    pub async fn mark(&mut self, source: ShardId, epoch: i64) -> Result<()> {
        self.run_as_own(source, &format!("INSERT INTO pgweave.cargo (epoch, freight) VALUES ({epoch}, -1)")).await?;
        self.commit().await
    }

    pub async fn scan(&mut self, catalog: &Catalog, cargo: &Cargo) -> Result<()> {
        for freight in &cargo.freights {
            self.join(cargo.source).await?;
            let size = "SELECT (pg_relation_size($1::regclass) / current_setting('block_size')::int)::text";
            let pages = self.number(&self.own_hand(cargo.source), size, &freight.table.sql_name()).await?;
            let at_once = SPAN * if is_forced(catalog, &freight.table) { 1 } else { SPANS_IN_TRANSACTION };
            for first in (0..pages).step_by(at_once as usize) {
                let hands = self.make_hands(catalog, cargo.source, &[&freight.table]).await?;
                for start in (first..pages.min(first + at_once)).step_by(SPAN as usize) {
                    self.list(cargo, &hands, freight, Some(start..(start + SPAN).min(pages)), "").await?;
                }
                self.hide_hands(&hands).await?;
                self.commit().await?;
                self.tick().await?;
            }
        }
        self.commit().await
    }

    /// Adds the leaving rows in some pages, or else at the places.
    async fn list(
        &mut self,
        cargo: &Cargo,
        hands: &Hands,
        freight: &Freight,
        pages: Option<std::ops::Range<u64>>,
        places: &str,
    ) -> Result<()> {
        let lots = self
            .texts(hands.of(&freight.table), &freight.lots_sql(&cargo.leaving[&freight.group], pages), places, &[])
            .await?;
        if !lots.is_empty() {
            let add = format!(
                "INSERT INTO pgweave.cargo SELECT {}, {}, * FROM unnest($2::pgweave.lot[]) RETURNING NULL::text",
                cargo.epoch, freight.id
            );
            self.texts(&hands.own, &add, "", &Vec::from_iter(lots.iter().map(String::as_str))).await?;
        }
        Ok(())
    }

    /// Takes the start of the table's trail into the list. Gives those places, and the number of writes.
    ///
    /// A parent's new key takes its followers to another part, so they count as written too.
    pub async fn follow_trail(&mut self, cargo: &Cargo, hands: &Hands, freight: &Freight) -> Result<(String, usize)> {
        let take = format!(
            "WITH taken AS (DELETE FROM pgweave.trail WHERE {0} AND position = ANY (ARRAY(\
                 SELECT position FROM pgweave.trail WHERE {0} ORDER BY position LIMIT {TRAIL_AT_ONCE})) RETURNING places) \
             SELECT ARRAY(SELECT DISTINCT unnest(places) FROM taken)::text, count(*)::text FROM taken",
            cargo.own(freight)
        );
        let taken = self.haul(&hands.own, &take, "", &[], 2).await?;
        let Some((places, count)) =
            taken.first().and_then(|row| row.text(0).zip(Some(number(row, 1)))).filter(|each| each.1 > 0)
        else {
            return Ok(Default::default());
        };
        self.list(cargo, hands, freight, None, places).await?;
        for (child_table, sql) in &freight.child_tables {
            for places in self.texts(hands.of(&cargo.freights[*child_table].table), sql, places, &[]).await? {
                let add = format!(
                    "INSERT INTO pgweave.trail (epoch, freight, places) VALUES ({}, {child_table}, $1::tid[]) RETURNING ''::text",
                    cargo.epoch
                );
                self.texts(&hands.own, &add, &places, &[]).await?;
            }
        }
        Ok((places.into(), count as usize))
    }

    pub async fn weigh(&mut self, cargo: &Cargo) -> Result<Weights> {
        let sql = "SELECT freight::text, part::text, sum(rows)::text, sum(bytes)::text FROM pgweave.cargo WHERE epoch = $1::bigint AND freight >= 0 GROUP BY freight, part";
        let mut weights = Weights::new();
        self.join(cargo.source).await?;
        for row in self.haul(&self.own_hand(cargo.source), sql, &cargo.epoch.to_string(), &[], 4).await? {
            let Some(freight) = cargo.freights.get(number(&row, 0) as usize) else { continue };
            let (rows, bytes) = weights.entry((freight.group, number(&row, 1) as usize)).or_default();
            (*rows, *bytes) = (*rows + number(&row, 2), *bytes + number(&row, 3));
        }
        self.commit().await.map(|()| weights)
    }

    /// For each batch of the table's rows in these parts, the query that gives their places. No place is in two.
    pub async fn batches(&mut self, cargo: &Cargo, freight: &Freight, parts: &[bool]) -> Result<Vec<String>> {
        let own = format!("pgweave.cargo WHERE {} AND part = ANY ('{}')", cargo.own(freight), parts_list(parts));
        let sql = format!(
            "SELECT concat(min(span), ' AND ', max(span)) FROM (SELECT span, sum(sum(bytes + {ROW_WEIGHT} * rows)) OVER (ORDER BY span) AS total \
             FROM {own} GROUP BY span) spans GROUP BY floor(total / {BATCH_BYTES}) ORDER BY min(span)"
        );
        let spans = self.texts(&self.own_hand(cargo.source), &sql, "", &[]).await?;
        Ok(spans
            .iter()
            .map(|spans| format!("SELECT ARRAY(SELECT unnest(places) FROM {own} AND span BETWEEN {spans})::text"))
            .collect())
    }
}
