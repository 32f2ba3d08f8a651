//! The settings in a start-up message.

use std::collections::BTreeMap;

use crate::backend::Settings;
use crate::error::{Result, SqlError, SqlState};

pub fn startup_settings(mut parameters: BTreeMap<&str, &str>) -> Result<Settings> {
    if parameters.remove("replication").is_some_and(|value| !["false", "off", "no", "0"].contains(&value)) {
        return Err(SqlError::refusal("replication connections are not supported", "Connect to a shard directly."));
    }
    let (mut settings, mut words) =
        (Settings::default(), split_options(parameters.remove("options").unwrap_or_default()).into_iter());
    while let Some(word) = words.next() {
        let assignment = if word == "-c" {
            words.next()
        } else {
            word.strip_prefix("-c").or(word.strip_prefix("--")).map(String::from)
        };
        let Some((name, value)) = assignment.as_ref().and_then(|assignment| assignment.split_once('=')) else {
            let message = format!("invalid command-line argument for server process: {word}");
            return Err(SqlError::new(SqlState::SYNTAX_ERROR, message).hint("Write each option as -c name=value."));
        };
        settings.set(&name.replace('-', "_").to_lowercase(), Some(value));
    }
    parameters.into_iter().for_each(|(name, value)| settings.set(&name.to_lowercase(), Some(value)));
    Ok(settings)
}

/// Splits the `options` parameter at white space that is not escaped by a backslash.
fn split_options(options: &str) -> Vec<String> {
    let (mut words, mut characters) = (vec![String::new()], options.chars());
    while let Some(character) = characters.next() {
        match (character, words.last_mut()) {
            ('\\', Some(word)) => word.extend(characters.next()),
            (_, Some(word)) if !character.is_ascii_whitespace() => word.push(character),
            _ => words.push(String::new()),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}
