//! The tree of random choices behind a statement. Knows nothing of SQL.
//!
//! Each node has a seed of its own, so editing one node leaves its siblings as they were. Shrinking edits this tree
//! and generates again, rather than editing SQL: whatever comes out is still well typed and has only one right answer.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

/// One node of the tree, and the stream of numbers that it draws.
pub struct Dice {
    seed: u64,
    draws: u64,
    /// How many more levels may nest below this node.
    fuel: u32,
    children: Vec<&'static str>,
    /// This node's place in `Tree::nodes`.
    place: Option<usize>,
    tree: Rc<Tree>,
}

struct Tree {
    edits: Edits,
    nodes: RefCell<Vec<Node>>,
}

struct Node {
    label: &'static str,
    seed: u64,
    fuel: u32,
    parent: Option<usize>,
}

/// Changes to the nodes with these seeds.
pub type Edits = HashMap<u64, Edit>;

#[derive(Clone, Copy, PartialEq)]
pub enum Edit {
    /// Leave the node out or, where it is required, let nothing nest in it.
    Prune,
    /// Put one of the node's descendants in its place.
    Hoist { seed: u64, fuel: u32 },
}

impl Dice {
    pub fn new(seed: u64, fuel: u32, edits: Edits) -> Self {
        let tree = Rc::new(Tree { edits, nodes: RefCell::default() });
        Self { seed, draws: 0, fuel, children: Vec::new(), place: None, tree }
    }

    /// A required child.
    pub fn part(&mut self, label: &'static str) -> Dice {
        self.child(label, self.fuel).0
    }

    /// A required child, one level further down.
    pub fn nested(&mut self, label: &'static str) -> Dice {
        self.child(label, self.fuel.saturating_sub(1)).0
    }

    /// A child that is there `percent` of the time.
    pub fn maybe(&mut self, label: &'static str, percent: usize) -> Option<Dice> {
        if mix(self.next_id(label), 0) % 100 >= percent as u64 {
            self.children.push(label);
            return None;
        }
        let (child, pruned) = self.child(label, self.fuel);
        (!pruned).then_some(child)
    }

    /// Between `min` and `max` children.
    pub fn list(&mut self, label: &'static str, min: usize, max: usize) -> Vec<Dice> {
        let count = min + self.below(max - min + 1);
        let mut spare = count - min;
        let mut list = Vec::new();
        for _ in 0..count {
            match self.child(label, self.fuel) {
                (_, true) if spare > 0 => spare -= 1,
                (child, _) => list.push(child),
            }
        }
        list
    }

    pub fn can_nest(&self) -> bool {
        self.fuel > 0
    }

    pub fn draw(&mut self) -> u64 {
        self.draws += 1;
        mix(self.seed, self.draws)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.draw() % bound as u64) as usize
    }

    pub fn chance(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())]
    }

    /// Picks by `(tag, weight)`, so that the choice stands when shrinking takes other options away.
    pub fn pick_tagged<T>(&mut self, options: impl Iterator<Item = T>, tag: impl Fn(&T) -> (u64, u64)) -> Option<T> {
        let draw = self.draw();
        options.min_by_key(|option| {
            let (tag, weight) = tag(option);
            mix(draw, tag) / weight
        })
    }

    /// Every single edit that might simplify what was generated from this tree, outermost first.
    pub fn simplifications(&self) -> Vec<(u64, Edit)> {
        let nodes = self.tree.nodes.borrow();
        let mut found = Vec::new();
        for (place, node) in nodes.iter().enumerate() {
            found.push((node.seed, Edit::Prune));
            for other in nodes.iter().filter(|other| other.label == node.label) {
                if std::iter::successors(other.parent, |&up| nodes[up].parent).any(|up| up == place) {
                    found.push((node.seed, Edit::Hoist { seed: other.seed, fuel: other.fuel }));
                }
            }
        }
        found
    }

    fn next_id(&self, label: &'static str) -> u64 {
        let earlier = self.children.iter().filter(|&&other| other == label).count();
        mix(tag(self.seed, label), earlier as u64)
    }

    fn child(&mut self, label: &'static str, fuel: u32) -> (Dice, bool) {
        let id = self.next_id(label);
        self.children.push(label);
        let (mut seed, mut fuel, mut pruned) = (id, fuel, false);
        // A hoisted node brings its own edits along.
        while let Some(&edit) = self.tree.edits.get(&seed) {
            match edit {
                Edit::Hoist { seed: inner, fuel: left } => (seed, fuel) = (inner, left),
                Edit::Prune => {
                    (fuel, pruned) = (0, true);
                    break;
                }
            }
        }
        let mut nodes = self.tree.nodes.borrow_mut();
        nodes.push(Node { label, seed, fuel, parent: self.place });
        let place = Some(nodes.len() - 1);
        (Dice { seed, draws: 0, fuel, children: Vec::new(), place, tree: self.tree.clone() }, pruned)
    }
}

/// SplitMix64's finalizer. Written out so that a seed means the same under every version of every crate.
pub fn mix(seed: u64, value: u64) -> u64 {
    let mut z = seed.rotate_left(17) ^ value.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

pub fn tag(seed: u64, name: &str) -> u64 {
    name.bytes().fold(seed, |seed, byte| mix(seed, byte.into()))
}
