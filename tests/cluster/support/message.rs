//! Messages of the wire protocol, as bytes. Nothing is validated, so a test can send a malformed one.

use std::{
    fmt,
    io::{self, Read},
};

#[derive(Clone, PartialEq, Eq)]
pub struct Message {
    pub tag: u8,
    pub body: Vec<u8>,
}

impl Message {
    pub fn new(tag: u8, body: &[u8]) -> Message {
        Message { tag, body: body.into() }
    }

    pub fn query(sql: &str) -> Message {
        Message::new(b'Q', b"").text(sql)
    }

    pub fn parse(name: &str, sql: &str, types: &[u32]) -> Message {
        let head = Message::new(b'P', b"").text(name).text(sql).short(types.len());
        types.iter().fold(head, |message, oid| message.bytes(&oid.to_be_bytes()))
    }

    /// Parameters and results in text.
    pub fn bind(portal: &str, statement: &str, params: &[&str]) -> Message {
        let params: Vec<_> = params.iter().map(|param| Some(param.as_bytes())).collect();
        Message::bind_formats(portal, statement, &[], &params, &[])
    }

    pub fn bind_formats(
        portal: &str,
        statement: &str,
        param_formats: &[usize],
        params: &[Option<&[u8]>],
        result_formats: &[usize],
    ) -> Message {
        let head = Message::new(b'B', b"").text(portal).text(statement).shorts(param_formats).short(params.len());
        let add = |message: Message, param: &Option<&[u8]>| match param {
            Some(value) => message.bytes(&(value.len() as i32).to_be_bytes()).bytes(value),
            None => message.bytes(&(-1i32).to_be_bytes()),
        };
        params.iter().fold(head, add).shorts(result_formats)
    }

    /// `kind` is `S` for a statement, or `P` for a portal.
    pub fn describe(kind: u8, name: &str) -> Message {
        Message::new(b'D', &[kind]).text(name)
    }

    pub fn close(kind: u8, name: &str) -> Message {
        Message::new(b'C', &[kind]).text(name)
    }

    pub fn execute(portal: &str, most_rows: u32) -> Message {
        Message::new(b'E', b"").text(portal).bytes(&most_rows.to_be_bytes())
    }

    pub fn sync() -> Message {
        Message::new(b'S', b"")
    }

    pub fn flush() -> Message {
        Message::new(b'H', b"")
    }

    pub fn read(from: &mut impl Read) -> io::Result<Message> {
        let mut tag = [0];
        from.read_exact(&mut tag)?;
        Ok(Message { tag: tag[0], body: read_counted(from)? })
    }

    pub fn encode(&self) -> Vec<u8> {
        [&[self.tag][..], &counted(&self.body)].concat()
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader(&self.body)
    }

    fn bytes(mut self, bytes: &[u8]) -> Message {
        self.body.extend(bytes);
        self
    }

    fn text(self, text: &str) -> Message {
        self.bytes(text.as_bytes()).bytes(&[0])
    }

    fn short(self, number: usize) -> Message {
        self.bytes(&(number as u16).to_be_bytes())
    }

    fn shorts(self, numbers: &[usize]) -> Message {
        numbers.iter().copied().fold(self.short(numbers.len()), Message::short)
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.tag as char, self.body.escape_ascii())
    }
}

/// `body` behind a length that counts itself.
pub fn counted(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

pub fn read_counted(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut body = vec![0; (u32::from_be_bytes(length) as usize).saturating_sub(4)];
    from.read_exact(&mut body)?;
    Ok(body)
}

/// Panics at the end of a message that is too short.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn take(&mut self, count: usize) -> &'a [u8] {
        self.0.split_off(..count).expect("the message is too short")
    }

    pub fn short(&mut self) -> i16 {
        i16::from_be_bytes(self.take(2).try_into().unwrap())
    }

    pub fn int(&mut self) -> i32 {
        i32::from_be_bytes(self.take(4).try_into().unwrap())
    }

    pub fn text(&mut self) -> String {
        let length = self.0.iter().position(|&byte| byte == 0).expect("a string has no end");
        String::from_utf8_lossy(&self.take(length + 1)[..length]).into()
    }

    pub fn value(&mut self) -> Option<Vec<u8>> {
        usize::try_from(self.int()).ok().map(|length| self.take(length).into())
    }
}
