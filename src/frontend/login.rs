//! From a new socket to a session. Every error here ends the connection.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::BytesMut;
use pgwire::api::auth::sasl::SCRAM_SHA_256_METHOD;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, ScramSecret, ScramServerAuth, gen_salted_password};
use pgwire::messages::Message;
use pgwire::messages::startup::{Authentication, NegotiateProtocolVersion};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::session::Session;
use crate::backend::{BackendKey, Settings};
use crate::cluster::Role;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::{Executor, Output, Service};
use crate::wire::{Fields, put};

const CANCEL_REQUEST: u32 = 80_877_102;
const ENCRYPTION_REQUESTS: [u32; 2] = [80_877_103, 80_877_104];

pub(super) struct Door {
    service: Arc<Service>,
    /// By position in `[[users]]`.
    salted_passwords: Vec<Vec<u8>>,
    /// Gives each name a steady salt, so that a stranger cannot tell which users exist.
    pepper: [u8; 16],
    seats: Arc<Semaphore>,
}

impl Door {
    pub fn new(service: Arc<Service>) -> Self {
        let config = &service.cluster.config;
        let mut door = Self {
            salted_passwords: Vec::new(),
            pepper: rand::random(),
            seats: Arc::new(Semaphore::new(config.limits.clients)),
            service: service.clone(),
        };
        let salted = config
            .users
            .iter()
            .map(|user| gen_salted_password(user.password.expose(), &door.salt(&user.name), SCRAM_ITERATIONS));
        door.salted_passwords = salted.collect();
        door
    }

    fn salt(&self, user: &str) -> Vec<u8> {
        Sha256::new().chain_update(self.pepper).chain_update(user).finalize()[..16].into()
    }

    pub async fn admit(&self, mut stream: TcpStream) -> Option<Box<Session>> {
        let limits = &self.service.cluster.config.limits;
        stream.set_nodelay(true).ok()?;
        socket2::SockRef::from(&stream).set_keepalive(true).ok()?;
        let late =
            SqlError::new(SqlState::CONFIGURATION_LIMIT_EXCEEDED, "the login took longer than limits.login_timeout");
        let greeted = tokio::time::timeout(limits.login_timeout, self.greet(&mut stream)).await.unwrap_or(Err(late));
        let (reader, writer) = stream.into_split();
        let mut out = Output::new(writer);
        let error = match (greeted, self.seats.clone().try_acquire_owned()) {
            (Ok(None), _) => return None,
            (Err(error), _) => error,
            (_, Err(_)) => {
                SqlError::new(SqlState::TOO_MANY_CONNECTIONS, "the proxy has as many clients as limits.clients allows")
            }
            (Ok(Some((role, settings))), Ok(seat)) => {
                let mut executor = Executor::new(self.service.clone(), role, out);
                match executor.log_in(settings).await {
                    Ok(()) => return Some(Box::new(Session::new(executor, reader, seat))),
                    Err(error) => {
                        out = std::mem::take(&mut executor.out);
                        error
                    }
                }
            }
        };
        tracing::debug!("a login failed: {}", error.message());
        out.error(&error.severity("FATAL"));
        out.flush().await.ok().and(None)
    }

    /// `None` for a cancel request.
    async fn greet(&self, stream: &mut TcpStream) -> Result<Option<(Role, Settings)>> {
        let (cluster, mut packet) = (&self.service.cluster, self.read(stream).await?);
        while ENCRYPTION_REQUESTS.contains(&Fields(&packet).u32()?) {
            stream.write_u8(b'N').await.map_err(lost)?;
            packet = self.read(stream).await?;
        }
        let mut fields = Fields(&packet);
        let version = fields.u32()?;
        if version == CANCEL_REQUEST {
            let key = BackendKey { pid: fields.i32()?, secret: fields.i32()? };
            if let Some(activity) =
                cluster.activities.get(&key.pid).map(|entry| entry.clone()).filter(|activity| activity.key == key)
            {
                // To its end even if this login times out, since the session waits for it.
                let cluster = cluster.clone();
                tokio::spawn(async move { activity.cancel(&cluster).await }).await.ok();
            }
            return Ok(None);
        }
        if version >> 16 != 3 {
            return Err(SqlError::refusal(
                format!("unsupported frontend protocol {}.{}", version >> 16, version & 0xffff),
                "Use protocol 3.",
            ));
        }
        let mut parameters = BTreeMap::new();
        while let name = fields.string()?
            && !name.is_empty()
        {
            parameters.insert(name, fields.string()?);
        }
        let extensions: Vec<String> =
            parameters.extract_if(.., |name, _| name.starts_with("_pq_.")).map(|(name, _)| name.into()).collect();
        if version & 0xffff > 0 || !extensions.is_empty() {
            send(stream, NegotiateProtocolVersion::new(3 << 16, extensions)).await?;
        }
        let no_user = || {
            SqlError::new(
                SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
                "no PostgreSQL user name specified in startup packet",
            )
        };
        let user = parameters.remove("user").ok_or_else(no_user)?;
        let role = self.authenticate(stream, user).await?;
        let database = parameters.remove("database").filter(|name| !name.is_empty()).unwrap_or(user);
        if database != cluster.config.database {
            let error =
                SqlError::new(SqlState::INVALID_CATALOG_NAME, format!("database \"{database}\" does not exist"));
            return Err(error.hint(format!("This proxy serves \"{}\".", cluster.config.database)));
        }
        startup_settings(parameters).map(|settings| Some((role, settings)))
    }

    /// A length and a body.
    async fn read(&self, stream: &mut TcpStream) -> Result<Vec<u8>> {
        let length = (stream.read_u32().await.map_err(lost)? as usize)
            .checked_sub(4)
            .ok_or_else(|| SqlError::protocol("invalid message length"))?;
        if length > self.service.cluster.config.limits.login_message_size {
            return Err(SqlError::new(
                SqlState::PROGRAM_LIMIT_EXCEEDED,
                "a message before login is larger than limits.login_message_size",
            ));
        }
        let mut body = vec![0; length];
        stream.read_exact(&mut body).await.map_err(lost)?;
        Ok(body)
    }

    async fn exchange(&self, stream: &mut TcpStream, challenge: Authentication) -> Result<Vec<u8>> {
        send(stream, challenge).await?;
        match stream.read_u8().await.map_err(lost)? {
            b'p' => self.read(stream).await,
            other => Err(SqlError::protocol(format!("expected SASL response, got message type {other}"))),
        }
    }

    async fn authenticate(&self, stream: &mut TcpStream, user: &str) -> Result<Role> {
        let index = self.service.cluster.config.users.iter().position(|known| known.name == user);
        let salted_password =
            index.map_or_else(|| rand::random::<[u8; 32]>().into(), |index| self.salted_passwords[index].clone());
        let denied =
            || SqlError::new(SqlState::INVALID_PASSWORD, format!("password authentication failed for user \"{user}\""));

        let first = self.exchange(stream, Authentication::SASL(vec![SCRAM_SHA_256_METHOD.into()])).await?;
        let mut fields = Fields(&first);
        if fields.string()? != SCRAM_SHA_256_METHOD {
            return Err(SqlError::protocol("client selected an invalid SASL authentication mechanism"));
        }
        let secret = ScramSecret::SaltedPassword { salt: self.salt(user), salted_password };
        let started =
            ScramServerAuth::new().on_client_first_message_with_secret(fields.value()?.unwrap_or_default(), secret);
        let (challenge, waiting) = started.map_err(|_| SqlError::protocol("malformed SCRAM message"))?;
        let last = self.exchange(stream, Authentication::SASLContinue(challenge.into())).await?;
        let (proof, index) = waiting.on_client_final_message(&last).ok().zip(index).ok_or_else(denied)?;
        send(stream, Authentication::SASLFinal(proof.into())).await?;
        send(stream, Authentication::Ok).await?;
        Ok(Role::User(index))
    }
}

async fn send(stream: &mut TcpStream, message: impl Message) -> Result<()> {
    let mut bytes = BytesMut::new();
    message.encode(&mut bytes).map_err(SqlError::internal)?;
    stream.write_all(&bytes).await.map_err(lost)
}

fn lost(error: std::io::Error) -> SqlError {
    SqlError::new(SqlState::CONNECTION_FAILURE, error.to_string())
}

fn startup_settings(mut parameters: BTreeMap<&str, &str>) -> Result<Settings> {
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

/// At white space that no backslash escapes.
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

pub(super) fn put_key(out: &mut Vec<u8>, key: BackendKey) {
    put::raw(out, b'K', &[key.pid.to_be_bytes(), key.secret.to_be_bytes()].concat());
}
