//! Gives an empty shard another's schema.
//!
//! Invariant: the target gets all of the schema or none, and no password is on a command line.

use std::{
    ffi::OsStr,
    io::{Seek, Write},
    os::unix::ffi::OsStrExt,
};

use anyhow::Context;
use tokio::process::Command;
use tokio_postgres::config::Host;

use super::programs::{Programs, run};
use crate::config::ShardConfig;

/// Copies everything but schema `pgweave`. The roles that it mentions must exist on the target.
pub async fn copy_schema(from: &ShardConfig, to: &ShardConfig) -> anyhow::Result<()> {
    copy(from, to).await.with_context(|| format!("cannot copy the schema of shard {} to shard {}", from.name, to.name))
}

async fn copy(from: &ShardConfig, to: &ShardConfig) -> anyhow::Result<()> {
    let programs = Programs::find(&["pg_dump", "psql"]).await?;
    let mut pg_dump = client(&programs, "pg_dump", from);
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

    let mut psql = client(&programs, "psql", to);
    // Terse errors do not quote the statement, which for a user mapping holds a password.
    psql.args(["--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1", "--set=VERBOSITY=terse", "--file=-"]);
    run(psql.stdin(script)).await?;
    Ok(())
}

fn client(programs: &Programs, name: &str, shard: &ShardConfig) -> Command {
    let login = &shard.postgres;
    let host = login.get_hosts().first().map(|host| match host {
        Host::Tcp(name) => OsStr::new(name),
        Host::Unix(folder) => folder.as_os_str(),
    });
    let variables = [
        ("PGHOST", host),
        ("PGUSER", login.get_user().map(OsStr::new)),
        ("PGPASSWORD", login.get_password().map(OsStr::from_bytes)),
        ("PGDATABASE", login.get_dbname().map(OsStr::new)),
        ("PGOPTIONS", login.get_options().map(OsStr::new)),
    ];
    let mut command = programs.command(name);
    command.envs(variables.into_iter().filter_map(|(variable, value)| Some((variable, value?))));
    command.env("PGPORT", shard.port().to_string()).env("PGCONNECT_TIMEOUT", "10").arg("--no-password");
    command
}
