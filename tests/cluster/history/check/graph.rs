//! Short cycles in a directed graph, in near-linear time.

use std::{cmp::Reverse, collections::BinaryHeap};

use foldhash::HashMap;

/// How many nodes are tried as the start of a component's shortest cycle, in each of two passes.
const STARTS: usize = 8;
const NONE: usize = usize::MAX;

#[derive(Clone, Copy)]
pub struct Link {
    pub from: usize,
    pub to: usize,
    pub cost: u32,
}

struct Graph<'a> {
    links: &'a [Link],
    /// The links that leave a node form a chain, which begins in `first` and goes on in `next`.
    first: Vec<usize>,
    next: Vec<usize>,
}

/// One cycle, as places in `links`, for each strongly connected component. It starts at a node below `starts_below`.
pub fn cycles(nodes: usize, starts_below: usize, links: &[Link]) -> Vec<Vec<usize>> {
    let mut graph = Graph { links, first: vec![NONE; nodes], next: Vec::with_capacity(links.len()) };
    for (place, link) in links.iter().enumerate() {
        graph.next.push(std::mem::replace(&mut graph.first[link.from], place));
    }
    let shortest = |members: Vec<usize>| {
        let best = |starts: &mut dyn Iterator<Item = usize>| {
            let starts = starts.filter(|&node| node < starts_below).take(STARTS);
            let cycles = starts.filter_map(|start| graph.shortest_cycle(start, &members));
            cycles.min_by_key(|&(cost, _)| cost).map(|(_, cycle)| cycle)
        };
        // Any cycle passes through the cause, so a shorter one is likely to share a node with it.
        let first = best(&mut members.iter().copied())?;
        best(&mut first.iter().map(|&link| links[link].from))
    };
    graph.components().into_iter().filter_map(shortest).collect()
}

impl Graph<'_> {
    /// Tarjan's algorithm, without recursion. Gives the sorted members of each component of several nodes.
    fn components(&self) -> Vec<Vec<usize>> {
        let nodes = self.first.len();
        let (mut rank, mut low, mut is_done) = (vec![NONE; nodes], vec![NONE; nodes], vec![false; nodes]);
        let (mut untried, mut path, mut open, mut components) = (self.first.clone(), vec![], vec![], vec![]);
        for root in 0..nodes {
            if !is_done[root] {
                path.push(root);
            }
            while let Some(&node) = path.last() {
                if rank[node] == NONE {
                    (rank[node], low[node]) = (open.len(), open.len());
                    open.push(node);
                }
                let link = untried[node];
                if link == NONE {
                    path.pop();
                    if low[node] == rank[node] {
                        open[rank[node]..].iter().for_each(|&member| is_done[member] = true);
                        if open.len() > rank[node] + 1 {
                            open[rank[node]..].sort_unstable();
                            components.push(open[rank[node]..].to_vec());
                        }
                        open.truncate(rank[node]);
                    }
                    continue;
                }
                let to = self.links[link].to;
                if rank[to] == NONE {
                    path.push(to);
                    continue;
                }
                if !is_done[to] {
                    low[node] = low[node].min(low[to]);
                }
                untried[node] = self.next[link];
            }
        }
        components
    }

    /// Dijkstra's algorithm. Gives the cost too.
    fn shortest_cycle(&self, start: usize, members: &[usize]) -> Option<(u32, Vec<usize>)> {
        let (mut reached_by, mut queue) = (HashMap::default(), BinaryHeap::new());
        let (mut cost, mut node) = (0, start);
        while !reached_by.contains_key(&start) {
            let mut link = self.first[node];
            while link != NONE {
                if members.binary_search(&self.links[link].to).is_ok() {
                    queue.push(Reverse((cost + self.links[link].cost, link)));
                }
                link = self.next[link];
            }
            while link == NONE || reached_by.contains_key(&self.links[link].to) {
                Reverse((cost, link)) = queue.pop()?;
            }
            node = self.links[link].to;
            reached_by.insert(node, link);
        }
        let mut cycle = vec![reached_by[&start]];
        while let Some(from) = cycle.last().map(|&link| self.links[link].from).filter(|&from| from != start) {
            cycle.push(reached_by[&from]);
        }
        cycle.reverse();
        Some((cost, cycle))
    }
}
