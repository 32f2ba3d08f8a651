//! Checks the layout of `src/`: which folder may import which, and that files and types stay apart.
//!
//! It reads the source as text, and skips test code. See `docs/architecture.md` for the reasons.

mod source;

use std::collections::{BTreeMap, BTreeSet};

use source::{Crate, SourceFile};

/// A folder may import only the folders after it, and the formats.
const LAYERS: [&str; 20] = [
    "admin",
    "protocol",
    "session",
    "status",
    "ddl",
    "moves",
    "foreign_keys",
    "routine",
    "exec",
    "audit",
    "integrity",
    "index",
    "statement",
    "txn",
    "cluster",
    "inspect",
    "backend",
    "plan",
    "bind",
    "catalog",
];

/// The formats may import each other, as long as there is no cycle.
const FORMATS: [&str; 9] = ["config", "copy", "value", "placement", "sql", "wire", "tls", "secret", "error"];

/// A folder, and the folders that must not import it although they come before it.
const HIDDEN_FROM: [(&str, &[&str]); 3] = [
    ("plan", &["protocol", "integrity", "index", "txn", "cluster", "backend"]),
    ("bind", &["txn", "cluster", "backend"]),
    ("txn", &["protocol"]),
];

/// These do no I/O and read no clock, so their tests need no server.
const PURE: [&str; 3] = ["plan", "bind", "catalog"];

const MOST_FILES_WITH_IMPLS: usize = 4;

type Graph<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

#[test]
fn folders_import_only_lower_folders() {
    let source = Crate::read();
    let rank = |folder: &str| match LAYERS.iter().position(|&layer| layer == folder) {
        Some(rank) => rank,
        None if FORMATS.contains(&folder) => LAYERS.len(),
        None => panic!("give src/{folder} a place in {}", file!()),
    };
    let (mut faults, mut folders) = (BTreeSet::new(), Graph::new());
    for (file, imported) in source.imports().filter(|(file, imported)| file.folder() != imported.folder()) {
        let (from, to) = (file.folder(), imported.folder());
        if rank(to) < rank(from) || HIDDEN_FROM.iter().any(|(hidden, users)| *hidden == to && users.contains(&from)) {
            faults.insert(format!("{} imports {}", file.path, imported.path));
        } else {
            folders.entry(from).or_default().insert(to);
        }
    }
    expect_none(faults.into_iter().chain(cycles(&folders)));
}

#[test]
fn the_files_of_a_folder_have_no_cycle() {
    let (source, mut files) = (Crate::read(), Graph::new());
    for (file, imported) in source.imports().filter(|(file, imported)| file.folder() == imported.folder()) {
        files.entry(&file.path).or_default().insert(&imported.path);
    }
    expect_none(cycles(&files));
}

#[test]
fn the_planner_uses_no_runtime_and_no_clock() {
    let source = Crate::read();
    let is_impure = |word: &&String| ["tokio", "tokio_util", "Instant", "SystemTime"].contains(&word.as_str());
    expect_none(source.files().filter(|file| PURE.contains(&file.folder())).filter_map(|file| {
        let now = file.tokens.windows(2).find(|pair| *pair == ["::", "now"]).map(|pair| &pair[1]);
        Some(format!("{} uses {}", file.path, file.words().find(is_impure).or(now)?))
    }));
}

#[test]
fn a_types_methods_are_in_few_files() {
    expect_none(names_in_more_files_than(MOST_FILES_WITH_IMPLS, SourceFile::inherent_impls));
}

#[test]
fn each_type_has_a_name_of_its_own() {
    expect_none(names_in_more_files_than(1, SourceFile::type_names));
}

#[track_caller]
fn expect_none(faults: impl IntoIterator<Item = String>) {
    let faults = Vec::from_iter(faults);
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

fn names_in_more_files_than(most: usize, names: fn(&SourceFile) -> Vec<&str>) -> Vec<String> {
    let (source, mut places) = (Crate::read(), Graph::new());
    for file in source.files() {
        for name in names(file) {
            places.entry(name).or_default().insert(&file.path);
        }
    }
    let spread = places.into_iter().filter(|(_, files)| files.len() > most);
    spread.map(|(name, files)| format!("{name}: {}", Vec::from_iter(files).join(", "))).collect()
}

/// The shortest cycle through each node, each given once.
fn cycles(graph: &Graph) -> BTreeSet<String> {
    let shortest = |start| {
        let (mut paths, mut seen) = (std::collections::VecDeque::from([vec![start]]), BTreeSet::new());
        while let Some(mut path) = paths.pop_front() {
            let next = graph.get(path[path.len() - 1]).into_iter().flatten();
            if next.clone().any(|&node| node == start) {
                let first = (0..path.len()).min_by_key(|&at| path[at])?;
                path.rotate_left(first);
                return Some(format!("cycle: {} -> {}", path.join(" -> "), path[0]));
            }
            paths.extend(next.filter(|&&node| seen.insert(node)).map(|&node| [&path[..], &[node]].concat()));
        }
        None
    };
    graph.keys().copied().filter_map(shortest).collect()
}
