//! Just enough of a Rust reader to tell what each file imports and defines.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

type ItemPath = Vec<String>;

/// The files of `src/` by module path, without the crate's roots and the tests.
pub struct Crate(BTreeMap<ItemPath, SourceFile>);

pub struct SourceFile {
    pub path: String,
    /// Words and punctuation, without comments, strings, and the names after `use` and `mod`.
    pub tokens: Vec<String>,
    module: ItemPath,
    /// The path of each name that a `use` brings in.
    uses: Vec<(String, ItemPath)>,
}

impl Crate {
    pub fn read() -> Self {
        let mut source = Self(BTreeMap::new());
        source.read_folder(Path::new("src"));
        source
    }

    fn read_folder(&mut self, folder: &Path) {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if ["tests", "fuzz", "lib", "main"].iter().any(|skipped| path.file_stem().unwrap() == *skipped) {
                continue;
            }
            if path.is_dir() {
                self.read_folder(&path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let file = SourceFile::read(path.to_str().unwrap());
                self.0.insert(file.module.clone(), file);
            }
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &SourceFile> {
        self.0.values()
    }

    /// Each file, with each other file that defines something that it names. A bare re-export does not count.
    pub fn imports(&self) -> impl Iterator<Item = (&SourceFile, &SourceFile)> {
        self.files().flat_map(move |file| {
            let is_reexport = |name: &String| file.path.ends_with("mod.rs") && !file.tokens.contains(name);
            let used = file.uses.iter().filter(move |(name, _)| !is_reexport(name)).map(|(_, path)| path.clone());
            let defining = used.chain(file.inline_paths()).filter_map(|path| self.defining_file(file, &path));
            defining.filter(|other| other.path != file.path).map(move |other| (file, other))
        })
    }

    /// Follows re-exports. `None` for an item of another crate.
    fn defining_file(&self, from: &SourceFile, path: &[String]) -> Option<&SourceFile> {
        let mut module = from.module.clone();
        for (at, segment) in path.iter().enumerate() {
            let child = [&module[..], std::slice::from_ref(segment)].concat();
            match segment.as_str() {
                "crate" => module.clear(),
                "super" => _ = module.pop(),
                "self" => {}
                _ if self.0.contains_key(&child) && (at + 1 < path.len() || !self.has_use(&module, segment)) => {
                    module = child
                }
                _ if at == 0 => return None,
                _ => {
                    let file = self.0.get(&module)?;
                    return match file.uses.iter().find(|(name, _)| name == segment) {
                        Some((_, origin)) => self.defining_file(file, &[origin, &path[at + 1..]].concat()),
                        None => Some(file),
                    };
                }
            }
        }
        self.0.get(&module)
    }

    /// A module may re-export a function under the name of the function's own module.
    fn has_use(&self, module: &ItemPath, name: &str) -> bool {
        self.0.get(module).is_some_and(|file| file.uses.iter().any(|(used, path)| used == name && path.len() > 1))
    }
}

impl SourceFile {
    fn read(path: &str) -> Self {
        let text = fs::read_to_string(path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let segments = path.trim_end_matches(".rs").trim_end_matches("/mod").split('/').skip(1);
        let mut file = Self {
            path: path.into(),
            tokens: Vec::new(),
            module: segments.map(String::from).collect(),
            uses: Vec::new(),
        };
        let mut tokens = tokenize(code).into_iter();
        while let Some(token) = tokens.next() {
            if token == "use" && tokens.as_slice()[0] != "<" {
                file.read_use(tokens.by_ref().take_while(|token| token != ";"));
            } else if token == "mod" {
                tokens.next();
            }
            file.tokens.push(token);
        }
        file
    }

    fn read_use(&mut self, mut tokens: impl Iterator<Item = String>) {
        // The length of the path at each open brace.
        let (mut path, mut braces, mut alias) = (Vec::<String>::new(), vec![0], None);
        while !braces.is_empty() {
            let token = tokens.next().unwrap_or("}".into());
            match token.as_str() {
                "::" => {}
                "as" => alias = tokens.next(),
                "{" => braces.push(path.len()),
                "," | "}" => {
                    if path.len() > braces[braces.len() - 1] {
                        let name = path.iter().rfind(|segment| *segment != "self").unwrap();
                        self.uses.push((alias.take().unwrap_or(name.clone()), path.clone()));
                    }
                    if token == "}" {
                        braces.pop();
                    }
                    path.truncate(braces.last().copied().unwrap_or(0));
                }
                _ => path.push(token),
            }
        }
    }

    /// Every token, with those of `use` statements.
    pub fn words(&self) -> impl Iterator<Item = &String> {
        self.uses.iter().flat_map(|(_, path)| path).chain(&self.tokens)
    }

    pub fn folder(&self) -> &str {
        &self.module[0]
    }

    /// Such as `crate::wire::Column`, outside a `use`.
    fn inline_paths(&self) -> Vec<ItemPath> {
        let paths = self.tokens.chunk_by(|left, right| left == "::" || right == "::").filter(|path| path.len() > 1);
        paths.map(|path| path.iter().filter(|token| *token != "::").cloned().collect()).collect()
    }

    /// Associated types, which lie within braces, are left out.
    pub fn type_names(&self) -> Vec<&str> {
        let (mut names, mut depth) = (Vec::new(), 0);
        for pair in self.tokens.windows(2) {
            match pair[0].as_str() {
                "{" => depth += 1,
                "}" => depth -= 1,
                "type" if depth > 0 => {}
                "struct" | "enum" | "trait" | "type" if pair[1] != "$" => names.push(pair[1].as_str()),
                _ => {}
            }
        }
        names
    }

    pub fn inherent_impls(&self) -> Vec<&str> {
        let starts = (1..self.tokens.len()).filter(|&at| self.tokens[at] == "impl");
        let items = starts.filter(|&at| ["}", ";", "]", "use"].contains(&self.tokens[at - 1].as_str()));
        let self_type = |at: usize| {
            let (mut name, mut depth) = (None, 0);
            for token in self.tokens[at + 1..].iter().take_while(|token| !["{", "where"].contains(&token.as_str())) {
                match token.as_str() {
                    "<" => depth += 1,
                    ">" => depth -= 1,
                    "for" if depth == 0 => return None,
                    word if depth == 0 => name = Some(word),
                    _ => {}
                }
            }
            name
        };
        items.filter_map(self_type).collect()
    }
}

fn tokenize(mut rest: &str) -> Vec<String> {
    let mut tokens = Vec::new();
    while let Some(first) = rest.chars().next() {
        let after = |end: &str, from: usize| rest[from..].find(end).map_or(rest.len(), |at| from + at + end.len());
        let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        let is_raw = ["r", "br"].contains(&&rest[..word]);
        let (length, is_kept) = match first {
            '/' if rest.starts_with("//") => (after("\n", 0), false),
            '"' => (string_length(rest), false),
            _ if is_raw && rest[word..].starts_with('"') => (after("\"", word + 1), false),
            _ if is_raw && rest[word..].starts_with("#\"") => (after("\"#", word + 2), false),
            '\'' if rest.starts_with("'\\") => (after("'", 3), false),
            '\'' if rest.chars().nth(2) == Some('\'') => (after("'", 1), false),
            _ if rest.starts_with("::") || rest.starts_with("->") => (2, true),
            _ => (word.max(first.len_utf8()), !first.is_whitespace()),
        };
        tokens.extend(is_kept.then(|| rest[..length].to_owned()));
        rest = &rest[length..];
    }
    tokens
}

fn string_length(text: &str) -> usize {
    let (bytes, mut at) = (text.as_bytes(), 1);
    while bytes[at] != b'"' {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    at + 1
}
