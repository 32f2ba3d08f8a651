//! A blocking client that keeps each value as the bytes that the server sent.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    time::Duration,
};

use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};

use super::{Answer, Fields, Message, PASSWORD, PATIENCE, counted};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// One Query message. A statement with parameters goes as in `Text`.
    Simple,
    /// The extended protocol, with results in text.
    Text,
    /// The extended protocol, with results in binary.
    Binary,
}

impl Mode {
    pub const ALL: [Mode; 3] = [Mode::Simple, Mode::Text, Mode::Binary];
}

#[derive(Clone, Debug)]
pub struct Login {
    pub port: u16,
    pub password: String,
    parameters: BTreeMap<String, String>,
}

impl Login {
    pub fn new(port: u16, user: &str, database: &str) -> Login {
        Login { port, password: PASSWORD.into(), parameters: BTreeMap::new() }
            .with("user", user)
            .with("database", database)
    }

    /// Sets a start-up parameter.
    pub fn with(mut self, name: &str, value: &str) -> Login {
        self.parameters.insert(name.into(), value.into());
        self
    }

    pub fn libpq_options(&self) -> String {
        let Self { port, password, parameters } = self;
        format!("port={port} password={password} user={} dbname={}", parameters["user"], parameters["database"])
    }

    pub fn startup_packet(&self) -> Vec<u8> {
        let pairs: String = self.parameters.iter().map(|(name, value)| format!("{name}\0{value}\0")).collect();
        counted(format!("\0\x03\0\0{pairs}\0").as_bytes())
    }

    pub fn connect(&self) -> Result<Client, Fields> {
        Client::open(self.port).map_err(Fields::lost)?.log_in(self)
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        self.connect().unwrap()
    }
}

pub struct Client {
    stream: BufReader<TcpStream>,
    /// What ParameterStatus has reported.
    pub parameters: BTreeMap<String, String>,
    pub cancel_key: Vec<u8>,
}

impl Client {
    /// Connects, and sends nothing.
    pub fn open(port: u16) -> io::Result<Client> {
        let stream = TcpStream::connect(("127.0.0.1", port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Client { stream: BufReader::new(stream), parameters: BTreeMap::new(), cancel_key: Vec::new() })
    }

    pub fn log_in(mut self, login: &Login) -> Result<Client, Fields> {
        self.send_bytes(&login.startup_packet());
        let mut scram = ScramSha256::new(login.password.as_bytes(), ChannelBinding::unsupported());
        loop {
            let message = self.receive().map_err(Fields::lost)?;
            let mut body = message.reader();
            match message.tag {
                b'R' => match body.int() {
                    0 => {}
                    10 => {
                        let length = (scram.message().len() as u32).to_be_bytes();
                        let first = [SCRAM_SHA_256.as_bytes(), &[0], &length, scram.message()].concat();
                        self.send(&[Message::new(b'p', &first)]);
                    }
                    11 => {
                        scram.update(body.0).unwrap();
                        self.send(&[Message::new(b'p', scram.message())]);
                    }
                    12 => scram.finish(body.0).unwrap(),
                    method => panic!("asked to log in by method {method}"),
                },
                b'K' => self.cancel_key = message.body,
                b'E' => return Err(Fields::parse(&message)),
                b'Z' => return Ok(self),
                _ => {}
            }
        }
    }

    pub fn run(&mut self, sql: &str, mode: Mode, params: &[Option<&str>]) -> Answer {
        self.run_with_input(sql, mode, params, b"")
    }

    /// `input` is sent if the statement turns out to be COPY FROM STDIN.
    pub fn run_with_input(&mut self, sql: &str, mode: Mode, params: &[Option<&str>], input: &[u8]) -> Answer {
        let is_simple = mode == Mode::Simple && params.is_empty();
        if is_simple {
            self.start(sql);
        } else {
            let params: Vec<_> = params.iter().map(|param| param.map(str::as_bytes)).collect();
            self.send(&[
                Message::parse("", sql, &[]),
                Message::bind_formats("", "", &[], &params, &[usize::from(mode == Mode::Binary)]),
                Message::describe(b'P', ""),
                Message::execute("", 0),
                Message::sync(),
            ]);
        }
        let mut answer = self.answer_until(b"ZG");
        while answer.trace.ends_with('G') && answer.error.is_none() {
            // An odd size ends messages in mid-row, and in mid-character.
            let mut messages: Vec<_> = input.chunks(61).map(|piece| Message::new(b'd', piece)).collect();
            messages.push(Message::new(b'c', b""));
            messages.extend((!is_simple).then(Message::sync));
            self.send(&messages);
            self.read_into(&mut answer, b"ZG");
        }
        answer
    }

    pub fn query(&mut self, sql: &str) -> Answer {
        self.run(sql, Mode::Simple, &[])
    }

    #[track_caller]
    pub fn ok(&mut self, sql: &str) -> Answer {
        let answer = self.query(sql);
        assert!(answer.error.is_none(), "{sql}\n{:?}", answer.error);
        answer
    }

    #[track_caller]
    pub fn error(&mut self, sql: &str) -> Fields {
        let answer = self.query(sql);
        assert!(answer.error.is_some(), "{sql:.300}\nsucceeded: {:?} {:?}", answer.tags, answer.lines());
        answer.error.unwrap()
    }

    /// Each row as `a|b`.
    #[track_caller]
    pub fn lines(&mut self, sql: &str) -> Vec<String> {
        self.ok(sql).lines()
    }

    /// The only row.
    #[track_caller]
    pub fn value(&mut self, sql: &str) -> String {
        let mut lines = self.lines(sql);
        assert_eq!(lines.len(), 1, "{sql}");
        lines.remove(0)
    }

    #[track_caller]
    pub fn number(&mut self, sql: &str) -> i64 {
        self.value(sql).parse().unwrap()
    }

    /// Sends a statement that may block; [`Client::answer`] waits for it.
    pub fn start(&mut self, sql: &str) {
        self.send(&[Message::query(sql)]);
    }

    /// Sends `messages` and Sync, and reads the answer.
    pub fn exchange(&mut self, messages: &[Message]) -> Answer {
        self.send(&[messages, &[Message::sync()]].concat());
        self.answer()
    }

    pub fn answer(&mut self) -> Answer {
        self.answer_until(b"Z")
    }

    pub fn answer_until(&mut self, tags: &[u8]) -> Answer {
        let mut answer = Answer::default();
        self.read_into(&mut answer, tags);
        answer
    }

    /// Sends all the messages in one write.
    pub fn send(&mut self, messages: &[Message]) {
        self.send_bytes(&messages.iter().flat_map(Message::encode).collect::<Vec<_>>());
    }

    /// A failure shows at the next read, after any last words of the server.
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        let _ = self.stream.get_mut().write_all(bytes);
    }

    pub fn receive(&mut self) -> io::Result<Message> {
        let message = Message::read(&mut self.stream)?;
        if message.tag == b'S' {
            let mut body = message.reader();
            self.parameters.insert(body.text(), body.text());
        }
        Ok(message)
    }

    pub fn receive_byte(&mut self) -> u8 {
        let mut byte = [0];
        self.stream.read_exact(&mut byte).unwrap();
        byte[0]
    }

    /// Gives the server a moment to answer, and says whether it has not.
    pub fn stays_silent(&mut self, moment: Duration) -> bool {
        self.stream.get_ref().set_read_timeout(Some(moment)).unwrap();
        let is_silent = self.stream.fill_buf().is_err();
        self.stream.get_ref().set_read_timeout(Some(PATIENCE)).unwrap();
        is_silent
    }

    /// Reads to the end. False if the server keeps the connection open.
    pub fn is_hung_up_on(&mut self) -> bool {
        let end = io::copy(&mut self.stream, &mut io::sink());
        !end.is_err_and(|error| matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut))
    }

    /// Returns once the server has dealt with the request.
    pub fn cancel(&self) {
        let mut other = Client::open(self.stream.get_ref().peer_addr().unwrap().port()).unwrap();
        other.send_bytes(&counted(&[&80_877_102u32.to_be_bytes()[..], &self.cancel_key].concat()));
        assert!(other.is_hung_up_on());
    }

    fn read_into(&mut self, answer: &mut Answer, last: &[u8]) {
        loop {
            match self.receive() {
                Ok(message) => {
                    answer.absorb(&message);
                    if last.contains(&message.tag) {
                        return;
                    }
                }
                Err(error) => {
                    answer.error.get_or_insert(Fields::lost(error));
                    return;
                }
            }
        }
    }
}
