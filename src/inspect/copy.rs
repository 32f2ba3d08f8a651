//! Copies one shard's schema to an empty shard, with `pg_dump` and `psql`.
//!
//! Invariant: the target gets all of the schema or none, and no other program sees a password.

use std::io::{Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use anyhow::Context;
use tokio::net::UnixListener;
use tokio::process::Command;

use super::programs::{Programs, run};
use crate::backend::{Connection, Endpoint};

/// Copies everything but the schema `pgweave`. The roles that the schema mentions must exist on the target.
pub async fn copy_schema(from: &Arc<Endpoint>, to: &Arc<Endpoint>) -> anyhow::Result<()> {
    copy(from, to)
        .await
        .with_context(|| format!("cannot copy the schema of shard {} to shard {}", from.name(), to.name()))
}

async fn copy(from: &Arc<Endpoint>, to: &Arc<Endpoint>) -> anyhow::Result<()> {
    let programs = Programs::find(&["pg_dump", "psql"]).await?;
    let mut pg_dump = programs.command("pg_dump");
    pg_dump.args(["--schema-only", "--exclude-schema=pgweave", "--encoding=UTF8"]);
    pg_dump.args(["--no-publications", "--no-subscriptions", "--no-tablespaces"]);
    let dump = String::from_utf8(run_on(from, &mut pg_dump).await?)?;

    // pgweave's generated triggers are left out, since they are generated again for each shard.
    let is_generated =
        |line: &&str| line.contains(" TRIGGER \" pgweave_index_") || line.contains(" TRIGGER \" pgweave_guard_1_");
    let dump = Vec::from_iter(dump.split('\n').filter(|line| !is_generated(line))).join("\n");
    let dump = tolerate_missing_rights(&dump);

    // A file rather than a pipe: psql would commit whatever part had arrived if this process died.
    let mut script = tempfile::tempfile()?;
    // From version 17 pg_dump sets `transaction_timeout`, which an older server rejects.
    script.write_all(dump.replacen("\nSET transaction_timeout = 0;", "\n", 1).as_bytes())?;
    script.rewind()?;

    let mut psql = programs.command("psql");
    // Terse errors do not quote the statement, which for a user mapping holds a password.
    psql.args(["--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1", "--set=VERBOSITY=terse", "--file=-"]);
    run_on(to, psql.stdin(script)).await?;
    Ok(())
}

/// Rewrites a dump so that a login that is no superuser skips the objects that only a superuser, or another role, may
/// create.
fn tolerate_missing_rights(dump: &str) -> String {
    const HEADER: &str = "\n--\n-- ";
    const KINDS: [&str; 3] = ["Name: EXTENSION ", "EVENT TRIGGER", "Type: DEFAULT ACL;"];
    let entry = |entry: &str| match entry.split_once("\n--\n") {
        Some((title, sql)) if KINDS.iter().any(|kind| title.contains(kind)) => {
            let block = format!("BEGIN {sql} EXCEPTION WHEN insufficient_privilege OR undefined_object THEN NULL; END");
            format!("{title}\n--\nDO {};\n", crate::sql::quote_literal(&block))
        }
        _ => entry.into(),
    };
    Vec::from_iter(dump.split(HEADER).map(entry)).join(HEADER)
}

/// Runs a program that reaches the shard through one of pgweave's connections, by a private Unix socket. So every
/// option of the URL applies, even one that the program's libpq is too old to know, and the session has pgweave's own
/// settings.
async fn run_on(shard: &Arc<Endpoint>, program: &mut Command) -> anyhow::Result<Vec<u8>> {
    let folder = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir()?;
    let listener = UnixListener::bind(folder.path().join(".s.PGSQL.5432"))
        .with_context(|| format!("cannot make a socket in {}", folder.path().display()))?;
    let (url, connection) = (&shard.config().url, Connection::open(shard, &shard.own_login(), 0).await?);
    program.env("PGHOST", folder.path()).env("PGPORT", "5432").arg("--no-password");
    program.env("PGUSER", &url.user).env("PGDATABASE", &url.database);
    // The relay's errors are ignored, since the program reports a lost connection itself.
    let relay = async {
        if let Ok((socket, _)) = listener.accept().await {
            connection.serve_program(socket).await.ok();
        }
        std::future::pending().await
    };
    tokio::select! {
        output = run(program) => output,
        never = relay => never,
    }
}
