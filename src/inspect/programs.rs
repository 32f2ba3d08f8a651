//! Finds the installed Postgres programs. `scripts/install-postgres` looks in the same places.
//!
//! Invariant: programs that work together come from one folder, and so from one version.

use std::{
    cmp::Reverse,
    env, fs,
    path::{self, Path, PathBuf},
};

use anyhow::{bail, ensure};
use tokio::process::Command;

use super::server::OLDEST_VERSION;

/// Folders that hold one folder for each installed version, and how those folders' names start.
const INSTALLATIONS: [(&str, &str); 4] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
];

pub struct Programs {
    folder: PathBuf,
}

impl Programs {
    /// The first folder that has all of `names`, in a version that is new enough.
    pub async fn find(names: &[&str]) -> anyhow::Result<Programs> {
        let wanted = format!("{} of Postgres {OLDEST_VERSION} or later", names.join(", "));
        if let Some(folder) = env::var_os("PG_BIN").filter(|folder| !folder.is_empty()) {
            let folder = path::absolute(folder)?;
            ensure!(version(&folder, names).await.is_some(), "PG_BIN is {}, which lacks {wanted}", folder.display());
            return Ok(Programs { folder });
        }
        let on_path = names.iter().filter_map(|name| Some(which::which(name).ok()?.parent()?.to_owned()));
        let configured = output(Path::new("pg_config"), "--bindir").await.map(|folder| folder.trim().into());
        for folder in on_path.chain(configured).collect::<Vec<PathBuf>>() {
            if version(&folder, names).await.is_some() {
                return Ok(Programs { folder });
            }
        }
        let mut installed = Vec::new();
        for folder in installations() {
            installed.extend(version(&folder, names).await.map(|version| (Reverse(version), folder)));
        }
        match installed.into_iter().min() {
            Some((_, folder)) => Ok(Programs { folder }),
            None => bail!("cannot find {wanted}: install them, or set PG_BIN to their folder"),
        }
    }

    /// A command without the caller's `PG*` variables, which could point the program at another server.
    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(self.folder.join(name));
        for (variable, _) in env::vars_os().filter(|(variable, _)| variable.as_encoded_bytes().starts_with(b"PG")) {
            command.env_remove(variable);
        }
        command
    }
}

/// Runs `command` to its end and returns its standard output. If the command fails, the error holds its standard error.
pub async fn run(command: &mut Command) -> anyhow::Result<Vec<u8>> {
    let program = Path::new(command.as_std().get_program()).display().to_string();
    let output = command.kill_on_drop(true).output().await.map_err(|e| anyhow::anyhow!("cannot run {program}: {e}"))?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(output.stdout)
}

fn installations() -> Vec<PathBuf> {
    let within = |(parent, prefix): (&'static str, &'static str)| {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        entries.filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix))
    };
    INSTALLATIONS.into_iter().flat_map(within).map(|entry| entry.path().join("bin")).collect()
}

async fn version(folder: &Path, names: &[&str]) -> Option<u32> {
    if !names.iter().all(|name| folder.join(name).is_file()) {
        return None;
    }
    major_version(&output(&folder.join(names.first()?), "--version").await?).filter(|&major| major >= OLDEST_VERSION)
}

async fn output(program: &Path, argument: &str) -> Option<String> {
    String::from_utf8(run(Command::new(program).arg(argument)).await.ok()?).ok()
}

fn major_version(banner: &str) -> Option<u32> {
    banner.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_from_banners() {
        assert_eq!(major_version("initdb (PostgreSQL) 15.4 (Debian 15.4-1)"), Some(15));
        assert_eq!(major_version("pg_dump (PostgreSQL) 18beta1"), Some(18));
        assert_eq!(major_version("not found"), None);
    }
}
