//! Finds the deadlocks that no single shard can see.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    /// A client of a proxy. The field order makes the youngest the greatest.
    Client { began: u64, proxy: i32, id: i32 },
    /// Any other session on a shard.
    Backend { shard: u16, pid: i32 },
}

#[derive(Default)]
pub struct WaitGraph {
    /// It needs each of these to let go of a lock on that shard.
    locks: BTreeMap<Node, Vec<(Node, u16)>>,
    /// It needs any one of these to give back a connection.
    pools: BTreeMap<Node, Vec<Node>>,
}

impl WaitGraph {
    pub fn add_lock_wait(&mut self, waiter: Node, holder: Node, shard: u16) {
        self.locks.entry(waiter).or_default().push((holder, shard));
    }

    pub fn add_pool_wait(&mut self, waiter: Node, holders: Vec<Node>) {
        self.pools.insert(waiter, holders);
    }

    /// Whom it waits for, and on which shard; `None` for a pool.
    fn edges(&self, node: Node) -> impl Iterator<Item = (Node, Option<u16>)> {
        let locks = self.locks.get(&node).into_iter().flatten().map(|&(holder, shard)| (holder, Some(shard)));
        locks.chain(self.pools.get(&node).into_iter().flatten().map(|&holder| (holder, None)))
    }

    /// Those that are left when all who can go on have finished.
    fn stuck(&self) -> BTreeSet<Node> {
        let mut stuck: BTreeSet<Node> = self.locks.keys().chain(self.pools.keys()).copied().collect();
        loop {
            let held = |node: &Node| {
                self.locks.get(node).is_some_and(|holders| holders.iter().any(|(holder, _)| stuck.contains(holder)))
                    || self.pools.get(node).is_some_and(|holders| holders.iter().all(|holder| stuck.contains(holder)))
            };
            let still: BTreeSet<Node> = stuck.iter().copied().filter(held).collect();
            if still.len() == stuck.len() {
                return stuck;
            }
            stuck = still;
        }
    }

    fn reachable(&self, from: Node, within: &BTreeSet<Node>) -> BTreeSet<Node> {
        let (mut seen, mut queue) = (BTreeSet::new(), vec![from]);
        while let Some(node) = queue.pop() {
            queue.extend(
                self.edges(node).map(|(next, _)| next).filter(|next| within.contains(next) && seen.insert(*next)),
            );
        }
        seen
    }

    /// The youngest client of each cycle. A cycle within one shard is left to that shard.
    pub fn victims(&self) -> Vec<Node> {
        let (mut stuck, mut victims) = (self.stuck(), Vec::new());
        let reach: BTreeMap<Node, _> = stuck.iter().map(|&node| (node, self.reachable(node, &stuck))).collect();
        while let Some(node) = stuck.pop_first() {
            let cycle: BTreeSet<Node> =
                reach[&node].iter().copied().filter(|other| reach[other].contains(&node)).collect();
            stuck.retain(|other| !cycle.contains(other));
            let inside = cycle.iter().flat_map(|&member| self.edges(member)).filter(|(next, _)| cycle.contains(next));
            let places: BTreeSet<Option<u16>> = inside.map(|(_, place)| place).collect();
            if places.len() > 1 || places.contains(&None) {
                victims.extend(cycle.iter().rfind(|member| matches!(member, Node::Client { .. })));
            }
        }
        victims
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(began: u64) -> Node {
        Node::Client { began, proxy: 1, id: began as i32 }
    }

    fn graph(locks: &[(u64, u64, u16)], pools: &[(u64, &[u64])]) -> WaitGraph {
        let mut graph = WaitGraph::default();
        locks.iter().for_each(|&(waiter, holder, shard)| graph.add_lock_wait(client(waiter), client(holder), shard));
        for (waiter, holders) in pools {
            graph.add_pool_wait(client(*waiter), holders.iter().copied().map(client).collect());
        }
        graph
    }

    #[test]
    fn the_youngest_in_the_cycle_is_chosen_and_not_a_bystander() {
        assert_eq!(graph(&[(1, 2, 0), (2, 1, 1), (3, 1, 0)], &[]).victims(), [client(2)]);
    }

    #[test]
    fn a_cycle_on_one_shard_is_left_to_it() {
        assert_eq!(graph(&[(1, 2, 0), (2, 1, 0)], &[]).victims(), []);
    }

    #[test]
    fn a_pool_deadlocks_only_when_all_of_its_holders_do() {
        assert_eq!(graph(&[(2, 1, 0)], &[(1, &[2, 3])]).victims(), []);
        assert_eq!(graph(&[(2, 1, 0), (3, 1, 0)], &[(1, &[2, 3])]).victims(), [client(3)]);
    }
}
