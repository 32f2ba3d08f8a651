//! libpq's password file: lines of `host:port:database:user:password`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::config::Secret;

/// The password on the first line that matches. `wanted` is the host, port, database and user.
pub fn find(path: &Path, wanted: [&str; 4]) -> Option<Secret> {
    let metadata = fs::metadata(path).ok()?;
    if !metadata.is_file() || metadata.permissions().mode() & 0o077 != 0 {
        tracing::warn!("ignoring the password file {}: it must be a plain file of mode 0600", path.display());
        return None;
    }
    let password = |mut line: &str| {
        let is_match = wanted.iter().all(|&wanted| {
            let is_wildcard = line.starts_with("*:");
            (take_field(&mut line) == wanted || is_wildcard) && !line.is_empty()
        });
        is_match.then(|| take_field(&mut line).into())
    };
    String::from_utf8_lossy(&fs::read(path).ok()?).lines().filter(|line| !line.starts_with('#')).find_map(password)
}

fn take_field(line: &mut &str) -> String {
    let (mut field, mut characters) = (String::new(), line.chars());
    while let Some(character) = characters.next().filter(|&character| character != ':') {
        field.push(if character == '\\' { characters.next().unwrap_or('\\') } else { character });
    }
    *line = characters.as_str();
    field
}
