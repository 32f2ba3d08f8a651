//! Moves some parts to one target, in one transaction: copy, catch up, pause their writers, delete, and commit the map.
//!
//! Until the commit nobody sees the copies, and everybody sees the originals.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::cargo::{Cargo, TRAIL_AT_ONCE, parts_list};
use super::freight::Freight;
use super::hands::Hands;
use super::journal;
use super::mover::{Mover, superseded};
use crate::catalog::Catalog;
use crate::cluster::lock;
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::sql::array_text;
use crate::txn::{begin_ddl, commit_map, rows_of_each, set_triggers_off};
use crate::wire::{Row, read_error, text_array};

/// Most batches are smaller, so the target stores one while the source reads the next.
const STORED_AT_ONCE: usize = 8 << 20;
/// Writes that are left for the pause to catch up with, unless they come too fast for that.
const SHORT_TRAIL: usize = 500;
const MOST_ROUNDS: usize = 10;
/// Writers queue behind a switch that waits for the turnstile. It waits longer each time that this was not enough.
const FIRST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// What one switch moves.
pub struct Load {
    pub target: ShardId,
    /// By group.
    pub parts: BTreeMap<u32, Vec<bool>>,
    pub rows: u64,
    pub bytes: u64,
}

struct Switch<'a> {
    mover: &'a mut Mover,
    cargo: &'a Cargo,
    load: &'a Load,
    from: Hands,
    to: Hands,
    /// By freight, the rows that the target has been left with.
    landed: Vec<u64>,
    /// By freight, the checks that the source has.
    checks: Vec<String>,
}

impl Mover {
    /// Gives how long the writers waited. With `at_once`, they wait from the start.
    pub async fn switch(&mut self, catalog: &Catalog, cargo: &Cargo, load: &Load, at_once: bool) -> Result<Duration> {
        let (ends, mut wait) = (ShardSet::from_iter([cargo.source, load.target]), FIRST_WAIT);
        if at_once {
            self.throttle(load.bytes, Instant::now()).await?;
        }
        while at_once && !self.pause(cargo, &mut wait).await? {}
        let (from, to) = (
            self.make_hands(catalog, cargo.source, &cargo.tables()).await?,
            self.make_hands(catalog, load.target, &cargo.tables()).await?,
        );
        ["pgweave.relocating", "pgweave.switching"]
            .into_iter()
            .for_each(|name| self.session.txn.settings.set(name, Some("on"), true));
        set_triggers_off(&mut self.session.txn, &ends, true).await?;
        for freight in &cargo.freights {
            self.queue(&from.own, &freight.checks_sql(), "", text_array([].into_iter()), 1)?;
        }
        let checks = rows_of_each(&mut self.session.txn, &ShardSet::one(cargo.source)).await?.into_iter().flatten();
        let checks = checks.map(|row| row.text(0).unwrap_or_default().into()).collect();
        let mut switch = Switch { mover: self, cargo, load, from, to, landed: vec![0; cargo.freights.len()], checks };
        switch.catch_up(false).await?;
        switch.copy().await?;
        while switch.mover.paused.is_none() {
            for _ in 0..MOST_ROUNDS {
                if switch.catch_up(true).await? < SHORT_TRAIL {
                    break;
                }
            }
            switch.mover.pause(cargo, &mut wait).await?;
        }
        switch.catch_up(true).await?;
        switch.delete().await?;
        switch.commit().await
    }

    /// Keeps DDL away, and then the writers. False, after a rest, if some of them would not end.
    async fn pause(&mut self, cargo: &Cargo, wait: &mut Duration) -> Result<bool> {
        begin_ddl(&mut self.session.txn).await?;
        let (asked, (class, object)) = (Instant::now(), lock::WRITE_FENCE);
        let close = format!("SELECT WHERE pgweave.try_lock({class}, {object}, {})", wait.as_millis());
        let closed = self.session.txn.rows_on(cargo.source, &close).await?;
        if !closed.is_empty() {
            self.paused = Some(asked);
            return Ok(true);
        }
        self.status.detail = Some("waiting for transactions that have written the moving keys".into());
        journal::post_pause(&self.cluster, self.status.id, asked.elapsed()).await?;
        // To try again before these have ended would only hold up the others.
        let slow = self.fence_holders(cargo.source).await?;
        self.rest(*wait).await?;
        while self.fence_holders(cargo.source).await?.iter().any(|holder| slow.contains(holder)) {
            self.rest(FIRST_WAIT).await?;
        }
        *wait = wait.mul_f64(1.2).min(LONGEST_WAIT);
        Ok(false)
    }

    async fn fence_holders(&mut self, source: ShardId) -> Result<Vec<String>> {
        let (class, object) = lock::WRITE_FENCE;
        let sql = format!(
            "SELECT virtualtransaction FROM pg_locks WHERE (locktype, classid, objid, granted) = ('advisory', {class}, {object}, true) \
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        );
        self.texts(&self.own_hand(source), &sql, "", &[]).await
    }
}

impl<'a> Switch<'a> {
    fn freights(&self) -> Vec<(&'a Freight, &'a [bool])> {
        let load = self.load;
        self.cargo.freights.iter().filter_map(|freight| Some((freight, &load.parts.get(&freight.group)?[..]))).collect()
    }

    async fn places(&mut self, batch: &str) -> Result<String> {
        Ok(self.mover.texts(&self.from.own, batch, "", &[]).await?.concat())
    }

    async fn copy(&mut self) -> Result<()> {
        for (freight, parts) in self.freights() {
            let mut held = Vec::new();
            for batch in self.mover.batches(self.cargo, freight, parts).await? {
                let (started, places) = (Instant::now(), self.places(&batch).await?);
                let sent = self.send(freight, parts, &places, &mut held).await?;
                let (rows, status) = (self.landed.iter().sum::<u64>(), &mut self.mover.status);
                (status.rows_copied, status.bytes_copied) =
                    (rows, (self.load.bytes as f64 * (rows as f64 / self.load.rows.max(rows).max(1) as f64)) as u64);
                self.mover.tick().await?;
                self.mover.throttle(sent, started).await?;
            }
            self.store(freight, &mut held).await?;
        }
        Ok(())
    }

    /// Goes through each table's trail, and gives the number of writes. With `replays`, the target follows them.
    async fn catch_up(&mut self, replays: bool) -> Result<usize> {
        let mut total = 0;
        for freight in &self.cargo.freights {
            loop {
                let (places, count) = self.mover.follow_trail(self.cargo, &self.from, freight).await?;
                if let Some(parts) = self.load.parts.get(&freight.group).filter(|_| replays && count > 0) {
                    let mut held = Vec::new();
                    self.take_back(freight, &places).await?;
                    self.send(freight, parts, &places, &mut held).await?;
                    self.store(freight, &mut held).await?;
                }
                total += count;
                self.mover.tick().await?;
                if count < TRAIL_AT_ONCE {
                    break;
                }
            }
        }
        Ok(total)
    }

    /// Deletes the copies of whatever was at these places on the source.
    async fn take_back(&mut self, freight: &Freight, places: &str) -> Result<()> {
        let copies = format!(
            "SELECT array_agg(place)::text FROM (SELECT unnest(sources), unnest(places) FROM pgweave.landed WHERE (xid, freight) = (pg_current_xact_id(), {})) \
             pairs (source, place) WHERE (source IN (SELECT unnest($1::tid[]))) IS TRUE",
            freight.id
        );
        for copies in self.mover.texts(&self.to.own, &copies, places, &[]).await? {
            let deleted = self.mover.number(self.to.of(&freight.table), &freight.delete_sql(None), &copies).await?;
            self.landed[freight.id] = self.landed[freight.id].saturating_sub(deleted);
        }
        Ok(())
    }

    /// Copies the load's rows at these places, and gives their bytes. It leaves the last ones `held`, to be stored next.
    async fn send(&mut self, freight: &Freight, parts: &[bool], places: &str, held: &mut Vec<Row>) -> Result<u64> {
        let (hand, read) = (self.from.of(&freight.table), freight.read_sql(parts));
        self.mover.queue(hand, &read, places, text_array([].into_iter()), 2)?;
        let source = self.mover.session.txn.connection(self.cargo.source)?;
        source.sync();
        source.flush().await?;
        self.store(freight, held).await?;
        let (mut sent, mut stored) = (0, 0);
        loop {
            let frame = self.mover.session.txn.connection(self.cargo.source)?.next().await?;
            match frame.kind() {
                b'D' => {
                    sent += frame.body().len();
                    held.push(Row(frame));
                }
                b'E' => return Err(read_error(&frame).without(b'W')),
                b'Z' => return Ok(sent as u64),
                _ => {}
            }
            if sent - stored > STORED_AT_ONCE {
                self.store(freight, held).await?;
                stored = sent;
            }
        }
    }

    async fn store(&mut self, freight: &Freight, held: &mut Vec<Row>) -> Result<()> {
        let rows = std::mem::take(held);
        if rows.is_empty() {
            return Ok(());
        }
        let column = |at| rows.iter().map(move |row| row.text(at).unwrap_or_default());
        let places = self
            .mover
            .texts(
                self.to.of(&freight.table),
                &freight.store_sql(),
                &self.checks[freight.id],
                &Vec::from_iter(column(1)),
            )
            .await?
            .concat();
        let note = format!(
            "INSERT INTO pgweave.landed (freight, sources, places) VALUES ({}, $1::tid[], $2[1]::tid[]) RETURNING cardinality(places)::text",
            freight.id
        );
        let stored = self.mover.texts(&self.to.own, &note, &array_text(column(0)), &[&places]).await?;
        self.landed[freight.id] += stored.concat().parse::<u64>().unwrap_or(0);
        Ok(())
    }

    /// A follower's part is known only while its parent is there.
    async fn delete(&mut self) -> Result<()> {
        for (freight, parts) in self.freights().into_iter().rev() {
            let mut deleted = 0;
            for batch in self.mover.batches(self.cargo, freight, parts).await? {
                let places = self.places(&batch).await?;
                deleted +=
                    self.mover.number(self.from.of(&freight.table), &freight.delete_sql(Some(parts)), &places).await?;
                self.mover.tick().await?;
            }
            if deleted != self.landed[freight.id] {
                let message = format!(
                    "rows of table \"{}\" changed while they were switched to another shard",
                    freight.table.name
                );
                return Err(SqlError::new(SqlState::T_R_SERIALIZATION_FAILURE, message)
                    .hint("Write the table only through pgweave."));
            }
        }
        Ok(())
    }

    async fn commit(self) -> Result<Duration> {
        let Self { mover, cargo, load, from, to, landed, .. } = self;
        let base = begin_ddl(&mut mover.session.txn).await?;
        let freights = base
            .active_move
            .as_ref()
            .filter(|transit| transit.since == cargo.epoch)
            .map(|transit| Freight::all(&base, transit));
        let is_known = |freight: &Freight| cargo.freights.iter().any(|known| known.is_like(freight));
        let is_whole = freights.is_some_and(|freights| {
            let own = Vec::from_iter(freights.iter().filter(|freight| load.parts.contains_key(&freight.group)));
            own.len() == cargo.freights.iter().filter(|freight| load.parts.contains_key(&freight.group)).count()
                && own.into_iter().all(is_known)
        });
        if !is_whole || base.is_building() || mover.read_seal(cargo).await? != cargo.seal {
            return Err(superseded());
        }
        let (mut map, mut noted, mut unlisted) = (base.map.clone(), String::new(), String::new());
        for (&id, parts) in &load.parts {
            let (group, list) = (map.group_mut(id).ok_or_else(superseded)?, parts_list(parts));
            (0..parts.len()).filter(|&part| parts[part]).for_each(|part| group.set_owner(part, load.target.0));
            noted += &format!("INSERT INTO pgweave.switched SELECT {}, {id}, unnest('{list}'::int[]);", cargo.epoch);
            let freights = array_text(
                cargo.freights.iter().filter(|freight| freight.group == id).map(|freight| freight.id.to_string()),
            );
            unlisted += &format!(
                "DELETE FROM pgweave.cargo WHERE epoch = {} AND freight = ANY ('{freights}') AND part = ANY ('{list}');",
                cargo.epoch
            );
        }
        if !map.groups.iter().any(|group| group.moving().any(|part| group.owners[part] == cargo.source.0)) {
            map.job.iter_mut().for_each(|job| job.source = None);
        }
        mover.run_as_own(cargo.source, &(unlisted + &noted)).await?;
        mover.run_as_own(load.target, &(noted + "DELETE FROM pgweave.landed WHERE xid = pg_current_xact_id()")).await?;
        mover.hide_hands(&from).await?;
        mover.hide_hands(&to).await?;
        commit_map(&mut mover.session.txn, &base, map).await?;
        let status = &mut mover.status;
        (status.rows_moved, status.bytes_moved) =
            (status.rows_moved + landed.iter().sum::<u64>(), status.bytes_moved + load.bytes);
        (status.rows_copied, status.bytes_copied) = (0, 0);
        status.bytes_left = status.bytes_left.map(|left| left.saturating_sub(load.bytes));
        Ok(mover.paused.take().map_or(Duration::ZERO, |since| since.elapsed()))
    }
}
