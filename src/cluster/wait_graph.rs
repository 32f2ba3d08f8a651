//! Finds the cycles of lock waits among the sessions of all shards.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WaitNode {
    /// A client of a proxy. `began` comes first, so that the youngest transaction sorts last.
    Client { began: u64, proxy: i32, id: i32 },
    /// Any other session on a shard.
    Backend { shard: u16, pid: i32 },
}

/// For each waiter, the holders that block it and the shard on which they do.
#[derive(Default)]
pub struct WaitGraph(BTreeMap<WaitNode, Vec<(WaitNode, u16)>>);

impl WaitGraph {
    pub fn add_wait(&mut self, waiter: WaitNode, holder: WaitNode, shard: u16) {
        self.0.entry(waiter).or_default().push((holder, shard));
    }

    fn edges(&self, node: WaitNode) -> impl Iterator<Item = (WaitNode, u16)> {
        self.0.get(&node).into_iter().flatten().copied()
    }

    /// The nodes that would still be waiting after every node that can proceed has finished.
    fn stuck(&self) -> BTreeSet<WaitNode> {
        let mut stuck: BTreeSet<WaitNode> = self.0.keys().copied().collect();
        loop {
            let is_held = |&node: &WaitNode| self.edges(node).any(|(holder, _)| stuck.contains(&holder));
            let still: BTreeSet<WaitNode> = stuck.iter().copied().filter(is_held).collect();
            if still.len() == stuck.len() {
                return stuck;
            }
            stuck = still;
        }
    }

    fn reachable(&self, from: WaitNode, within: &BTreeSet<WaitNode>) -> BTreeSet<WaitNode> {
        let (mut seen, mut queue) = (BTreeSet::new(), vec![from]);
        while let Some(node) = queue.pop() {
            queue.extend(
                self.edges(node).map(|(next, _)| next).filter(|next| within.contains(next) && seen.insert(*next)),
            );
        }
        seen
    }

    /// The nodes of each cycle.
    pub fn cycles(&self) -> Vec<BTreeSet<WaitNode>> {
        let (mut stuck, mut cycles) = (self.stuck(), Vec::new());
        let reach: BTreeMap<WaitNode, _> = stuck.iter().map(|&node| (node, self.reachable(node, &stuck))).collect();
        while let Some(node) = stuck.pop_first() {
            let cycle: BTreeSet<WaitNode> =
                reach[&node].iter().copied().filter(|other| reach[other].contains(&node)).collect();
            stuck.retain(|other| !cycle.contains(other));
            cycles.extend((!cycle.is_empty()).then_some(cycle));
        }
        cycles
    }

    /// Whether no shard's own deadlock detector can see the cycle.
    pub fn spans_shards(&self, cycle: &BTreeSet<WaitNode>) -> bool {
        let inside = cycle.iter().flat_map(|&member| self.edges(member)).filter(|(next, _)| cycle.contains(next));
        BTreeSet::from_iter(inside.map(|(_, shard)| shard)).len() > 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(began: u64) -> WaitNode {
        WaitNode::Client { began, proxy: 1, id: began as i32 }
    }

    fn cycles(waits: &[(u64, u64, u16)]) -> Vec<BTreeSet<WaitNode>> {
        let mut graph = WaitGraph::default();
        waits.iter().for_each(|&(waiter, holder, shard)| graph.add_wait(client(waiter), client(holder), shard));
        graph.cycles().into_iter().filter(|cycle| graph.spans_shards(cycle)).collect()
    }

    #[test]
    fn a_bystander_is_no_part_of_a_cycle() {
        assert_eq!(cycles(&[(1, 2, 0), (2, 1, 1), (3, 1, 0)]), [[client(1), client(2)].into()]);
    }

    #[test]
    fn a_cycle_on_one_shard_is_left_to_it() {
        assert_eq!(cycles(&[(1, 2, 0), (2, 1, 0)]), []);
    }
}
