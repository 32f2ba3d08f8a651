//! Logs in to a shard as one role.

use std::collections::BTreeMap;

use bytes::BytesMut;
use pgwire::api::auth::sasl::SCRAM_SHA_256_METHOD;
use pgwire::api::auth::sasl::scram::ScramClientAuth;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::message::frontend;

use super::{BackendKey, Connection};
use crate::config::Secret;
use crate::error::{Result, SqlError};
use crate::wire::{Frame, put, read_error};

#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: Secret,
}

impl Login {
    /// Gives the backend's key and the parameters that it reports.
    pub(super) async fn perform(&self, connection: &mut Connection) -> Result<(BackendKey, BTreeMap<String, String>)> {
        let endpoint = connection.endpoint().clone();
        let (url, password) = (&endpoint.config().url, self.password.expose());
        let startup = [
            ("user", self.user.as_str()),
            ("database", &url.database),
            ("options", &url.options),
            ("client_encoding", "UTF8"),
            // pgweave's lexer reads strings this way.
            ("standard_conforming_strings", "on"),
        ];
        let mut packet = BytesMut::new();
        frontend::startup_message(startup, &mut packet).map_err(SqlError::internal)?;
        connection.buffer().extend_from_slice(&packet);

        let (mut key, mut parameters) = (BackendKey::default(), BTreeMap::new());
        loop {
            let frame = exchange(connection).await?;
            let mut fields = frame.fields();
            match frame.kind() {
                b'R' => match fields.u32()? {
                    0 => {}
                    3 => put::strings(connection.buffer(), b'p', &[password]),
                    5 => {
                        let salt = fields.u32()?.to_be_bytes();
                        let hash = md5_hash(self.user.as_bytes(), password.as_bytes(), salt);
                        put::strings(connection.buffer(), b'p', &[&hash]);
                    }
                    10 => self.scram(connection).await?,
                    _ => return Err(endpoint.unavailable("It asks for a login method other than a password.")),
                },
                b'K' => key = BackendKey { pid: fields.i32()?, secret: fields.i32()? },
                b'S' => drop(parameters.insert(fields.string()?.into(), fields.string()?.into())),
                b'Z' => return Ok((key, parameters)),
                _ => {}
            }
        }
    }

    async fn scram(&self, connection: &mut Connection) -> Result<()> {
        let endpoint = connection.endpoint().clone();
        let failed = |error| endpoint.unavailable(format!("SCRAM failed: {error}."));
        // Postgres takes the name from the start-up message.
        let client = ScramClientAuth::new(String::new(), self.password.expose().into());
        let (first, client) = client.build_client_first().map_err(failed)?;
        put::message(connection.buffer(), b'p', |out| {
            put::string(out, SCRAM_SHA_256_METHOD);
            put::value(out, Some(first.as_bytes()));
        });
        let challenge = exchange(connection).await?;
        let (last, client) =
            client.build_client_final(challenge.body().get(4..).unwrap_or_default()).map_err(failed)?;
        put::raw(connection.buffer(), b'p', last.as_bytes());
        let proof = exchange(connection).await?;
        client.verify_server_final(proof.body().get(4..).unwrap_or_default()).map_err(failed)
    }
}

async fn exchange(connection: &mut Connection) -> Result<Frame> {
    connection.flush().await?;
    let frame = connection.read_frame().await?;
    if frame.kind() == b'E' { Err(connection.endpoint().refused(read_error(&frame))) } else { Ok(frame) }
}
