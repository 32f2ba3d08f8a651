//! Converts text between UTF-8 and one client encoding, by tables that Postgres has supplied.

use foldhash::HashMap;

use crate::error::{Result, SqlError, SqlState};

const LONGEST_CODE: usize = 4;

/// In every such encoding, a character that starts with an ASCII byte is that byte, and no code starts with another.
pub struct Charset {
    name: String,
    codes: HashMap<char, Box<[u8]>>,
    characters: HashMap<Box<[u8]>, char>,
}

impl Charset {
    /// The two directions are separate, since several codes can mean one character, and the reverse.
    pub fn new(name: &str, codes: HashMap<char, Box<[u8]>>, characters: HashMap<Box<[u8]>, char>) -> Self {
        Self { name: name.into(), codes, characters }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn encode(&self, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        for character in String::from_utf8_lossy(text).chars() {
            if !self.put_code(character, out) {
                let bytes = in_hex(character.encode_utf8(&mut [0; 4]).as_bytes());
                let message = format!(
                    "character with byte sequence {bytes} in encoding \"UTF8\" has no equivalent in encoding \"{}\"",
                    self.name
                );
                let error = SqlError::new(SqlState::UNTRANSLATABLE_CHARACTER, message);
                return Err(error.hint("Set client_encoding to UTF8."));
            }
        }
        Ok(())
    }

    /// Writes a question mark for each character that the encoding lacks.
    pub fn encode_lossily(&self, text: &[u8], out: &mut Vec<u8>) {
        for character in String::from_utf8_lossy(text).chars() {
            if !self.put_code(character, out) {
                out.push(b'?');
            }
        }
    }

    fn put_code(&self, character: char, out: &mut Vec<u8>) -> bool {
        if character.is_ascii() {
            out.push(character as u8);
            return true;
        }
        self.codes.get(&character).map(|code| out.extend_from_slice(code)).is_some()
    }

    pub fn decode(&self, text: &[u8], out: &mut Vec<u8>) -> Result<()> {
        match self.decode_start(text, out)? {
            [] => Ok(()),
            rest => Err(self.invalid(rest)),
        }
    }

    /// Returns the last few bytes, if they may be the start of a character.
    pub fn decode_start<'a>(&self, mut text: &'a [u8], out: &mut Vec<u8>) -> Result<&'a [u8]> {
        while let Some(&first) = text.first() {
            let find = |length| Some((*self.characters.get(text.get(..length)?)?, length));
            let found = if first.is_ascii() { Some((first.into(), 1)) } else { (1..=LONGEST_CODE).find_map(find) };
            let Some((character, length)) = found else {
                return if text.len() < LONGEST_CODE { Ok(text) } else { Err(self.invalid(text)) };
            };
            out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            text = &text[length..];
        }
        Ok(text)
    }

    fn invalid(&self, text: &[u8]) -> SqlError {
        let (name, byte) = (&self.name, in_hex(&text[..1]));
        if self.characters.keys().all(|code| code.len() == 1) {
            let message = format!(
                "character with byte sequence {byte} in encoding \"{name}\" has no equivalent in encoding \"UTF8\""
            );
            return SqlError::new(SqlState::UNTRANSLATABLE_CHARACTER, message);
        }
        let message = format!("invalid byte sequence for encoding \"{name}\": {byte}");
        SqlError::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message)
    }
}

fn in_hex(bytes: &[u8]) -> String {
    Vec::from_iter(bytes.iter().map(|byte| format!("0x{byte:02x}"))).join(" ")
}
