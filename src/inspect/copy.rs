//! Gives an empty shard another's schema.
//!
//! Invariant: the target gets all of the schema or none, and no password is on a command line.

use std::io::{Seek, Write};

use anyhow::Context;
use tokio::process::Command;

use super::programs::{Programs, run};
use crate::backend::Endpoint;

/// Copies everything but schema `pgweave`. The roles that it mentions must exist on the target.
pub async fn copy_schema(from: &Endpoint, to: &Endpoint) -> anyhow::Result<()> {
    copy(from, to)
        .await
        .with_context(|| format!("cannot copy the schema of shard {} to shard {}", from.name(), to.name()))
}

async fn copy(from: &Endpoint, to: &Endpoint) -> anyhow::Result<()> {
    let programs = Programs::find(&["pg_dump", "psql"]).await?;
    let mut pg_dump = client(&programs, "pg_dump", from)?;
    pg_dump.args(["--schema-only", "--exclude-schema=pgweave", "--encoding=UTF8"]);
    pg_dump.args(["--no-publications", "--no-subscriptions", "--no-tablespaces"]);
    let dump = String::from_utf8(run(&mut pg_dump).await?)?;

    // Their functions are generated anew for each shard.
    let is_generated =
        |line: &&str| line.contains(" TRIGGER \" pgweave_index_") || line.contains(" TRIGGER \" pgweave_guard_1_");
    let dump = Vec::from_iter(dump.split('\n').filter(|line| !is_generated(line))).join("\n");

    // A file rather than a pipe: psql would commit whatever part had arrived if this process died.
    let mut script = tempfile::tempfile()?;
    // From version 17 pg_dump sets this, even for a server that does not know it.
    script.write_all(dump.replacen("\nSET transaction_timeout = 0;", "\n", 1).as_bytes())?;
    script.rewind()?;

    let mut psql = client(&programs, "psql", to)?;
    // Terse errors do not quote the statement, which for a user mapping holds a password.
    psql.args(["--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1", "--set=VERBOSITY=terse", "--file=-"]);
    run(psql.stdin(script)).await?;
    Ok(())
}

fn client(programs: &Programs, name: &str, shard: &Endpoint) -> anyhow::Result<Command> {
    let (url, address, mut command) = (&shard.config().url, shard.address()?, programs.command(name));
    command.env("PGHOST", address.host).env("PGPORT", address.port.to_string());
    command.envs(address.ip.map(|ip| ("PGHOSTADDR", ip.to_string())));
    command.env("PGUSER", &url.user).env("PGPASSWORD", url.password.expose());
    command.env("PGDATABASE", &url.database).env("PGOPTIONS", &url.options);
    command.env("PGSSLMODE", url.tls.mode.name()).envs(url.tls.roots.iter().map(|roots| ("PGSSLROOTCERT", roots)));
    command
        .envs(url.tls.identity.iter().flat_map(|(certificate, key)| [("PGSSLCERT", certificate), ("PGSSLKEY", key)]));
    command.env("PGCONNECT_TIMEOUT", "10").arg("--no-password");
    Ok(command)
}
