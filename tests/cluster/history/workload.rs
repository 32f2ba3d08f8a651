//! Random transactions. The seed and a transaction's number fix its statements, though not how clients interleave.

use std::ops::Range;

use rand::{RngExt, SeedableRng, rngs::SmallRng};

use super::record::{RowId, Strength, Value};
use super::requests::{Action, Author, Request};
use super::schema::*;

/// How many transactions, for each tenant, use one set of groups. A list gets about five values in that time.
const LIFE_OF_A_GROUP: usize = 40;
const BLOCK_PERCENT: u32 = 25;
const ROLLBACK_PERCENT: u32 = 4;

#[derive(Clone, Copy)]
pub struct Workload {
    pub seed: u64,
    /// The fewer, the more contention.
    pub tenants: RowId,
    /// The percentage of transactions that are not limited to one tenant.
    pub spanning: u32,
}

pub struct Script {
    pub requests: Vec<Request>,
    pub is_block: bool,
    pub spans_tenants: bool,
    pub rolls_back: bool,
}

/// Chooses one transaction's statements.
struct Chooser {
    random: SmallRng,
    author: Author,
    /// The first ids of its branch, and of its own tenant's group.
    branch: RowId,
    group: RowId,
}

impl Workload {
    /// The groups that the transactions with these numbers use.
    pub fn groups(self, numbers: &Range<usize>) -> Range<RowId> {
        self.first_group(numbers.start)..self.first_group(numbers.end - 1) + self.tenants
    }

    /// A value is the transaction's number, with the statement's as a last digit.
    pub fn script(self, number: usize) -> Script {
        let mut random = SmallRng::seed_from_u64((self.seed << 32) | number as u64);
        let group = (self.first_group(number) + random.random_range(0..self.tenants)) * GROUP;
        let author = Author { tenants: self.tenants, value: number as Value * 10 };
        let mut chooser = Chooser { random, author, branch: group - group % BRANCH, group };
        let spans_tenants = chooser.chance(self.spanning);
        let is_block = chooser.chance(if spans_tenants { 2 * BLOCK_PERCENT } else { BLOCK_PERCENT });
        let requests = match is_block {
            true if chooser.chance(15) => chooser.transfer(spans_tenants),
            true => chooser.block(spans_tenants),
            false if spans_tenants => vec![chooser.across_tenants()],
            false => vec![chooser.within_tenant()],
        };
        Script { requests, is_block, spans_tenants, rolls_back: chooser.chance(ROLLBACK_PERCENT) }
    }

    fn first_group(self, number: usize) -> RowId {
        (number / (LIFE_OF_A_GROUP * self.tenants as usize)) as RowId * self.tenants
    }
}

impl Chooser {
    fn transfer(&mut self, spans_tenants: bool) -> Vec<Request> {
        let (rows, amount) = (self.two(|own| own.list(spans_tenants)), self.random.random_range(1..100));
        vec![self.next().pay(&rows[..1], amount), self.next().pay(&rows[1..], -amount)]
    }

    fn block(&mut self, spans_tenants: bool) -> Vec<Request> {
        let mut requests: Vec<Request> = Vec::new();
        let length = if self.chance(70) { 2 } else { self.random.random_range(3..=4) };
        for _ in 0..length {
            if spans_tenants {
                self.group = self.any_group();
            }
            let request = if spans_tenants && self.chance(40) { self.across_tenants() } else { self.within_tenant() };
            // Two transactions that both strengthen a shared lock would deadlock.
            let mut shared = requests.iter().filter(|earlier| earlier.action == Action::Lock(Strength::Shared));
            if !shared.any(|earlier| earlier.targets.iter().any(|row| request.targets.contains(row))) {
                requests.push(request);
            }
        }
        requests
    }

    fn within_tenant(&mut self) -> Request {
        let (author, new) = (self.next(), self.group + NEW_LIST);
        let row = self.group + self.random.random_range(0..=NEW_LIST);
        match self.random.random_range(0..100) {
            0..36 => author.read(&[row]),
            36..50 => author.read_range(Table::Lists, self.group..self.group + GROUP),
            50..55 => author.lock(&[row], Strength::Exclusive),
            55..57 => author.lock(&[row], Strength::Shared),
            57..90 => author.append(&[row]),
            90..94 => author.pay(&self.two(|own| own.list(false)), 1),
            94..99 => author.upsert(new),
            _ => author.insert_or_nothing(new),
        }
    }

    fn across_tenants(&mut self) -> Request {
        let (author, branch) = (self.next(), self.branch..self.branch + BRANCH);
        let (mover, copy, row) = (self.mover(), self.branch + COPY, self.any_row());
        match self.random.random_range(0..100) {
            0..12 => author.read(&self.two(|own| own.list(true))),
            12..22 => author.read_range(Table::Lists, branch),
            22..26 => author.read_range(Table::Movers, branch),
            26..28 => author.total(self.branch),
            28..36 => author.read(&[mover]),
            36..38 => author.read(&self.two(Self::mover)),
            38..43 => author.read_key(mover),
            43..45 => author.read(&[copy]),
            45..48 => {
                let [one, other] = self.two(Self::initial_row);
                author.read_join(one, other)
            }
            48..51 => author.lock(&self.two(|own| own.list(true)), Strength::Exclusive),
            51..54 => author.lock(&[mover], Strength::Exclusive),
            54..55 => author.lock(&self.two(Self::mover), Strength::Exclusive),
            55..57 => author.lock_join(row, self.sources(row)[0]),
            57..62 => author.lock_join(copy, self.list(true)),
            62..71 => author.pay(&self.two(|own| own.list(true)), 1),
            71..77 => author.append(&[mover]),
            77..79 => author.append_range(Table::Movers, self.group..self.group + GROUP),
            79..81 => author.append(&[copy]),
            81..87 => author.change_key(mover),
            87..91 => author.upsert(mover),
            91..93 => author.insert_or_nothing(self.group + NEW_MOVER),
            93..95 => author.append_from(row, self.sources(row)),
            95..98 => author.append_with_subqueries(self.group + self.random.random_range(0..=NEW_LIST)),
            _ => author.append_in_cte(row, &self.two(|own| own.other_than(row, |own| own.list(true)))),
        }
    }

    fn next(&mut self) -> Author {
        self.author.value += 1;
        self.author
    }

    fn any_group(&mut self) -> RowId {
        self.branch + GROUP * self.random.random_range(0..TENANTS_IN_A_BRANCH)
    }

    fn list(&mut self, of_any_tenant: bool) -> RowId {
        self.random.random_range(LISTS) + if of_any_tenant { self.any_group() } else { self.group }
    }

    fn mover(&mut self) -> RowId {
        self.any_group() + if self.chance(70) { MOVER } else { NEW_MOVER }
    }

    /// Of a distributed table.
    fn any_row(&mut self) -> RowId {
        self.any_group() + self.random.random_range(0..COPY)
    }

    fn initial_row(&mut self) -> RowId {
        match self.random.random_range(0..6) {
            0 => self.any_group() + MOVER,
            1 => self.branch + COPY,
            _ => self.list(true),
        }
    }

    fn sources(&mut self, target: RowId) -> [RowId; 2] {
        self.two(|own| own.other_than(target, Self::initial_row))
    }

    /// In ascending order.
    fn two(&mut self, choose: impl Fn(&mut Self) -> RowId) -> [RowId; 2] {
        let one = choose(self);
        let other = self.other_than(one, choose);
        [one.min(other), one.max(other)]
    }

    fn other_than(&mut self, row: RowId, choose: impl Fn(&mut Self) -> RowId) -> RowId {
        std::iter::repeat_with(|| choose(self)).find(|&other| other != row).unwrap()
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.random.random_range(0..100) < percent
    }
}
