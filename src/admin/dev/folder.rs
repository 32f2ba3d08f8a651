//! The data folder: `dev.toml` (what lasts between starts), `pgweave.toml`, a log for each shard, and `shards/`.
//!
//! Invariant: one process uses it at a time, and `dev.toml` is complete before anything else is created.
//! Only their owner can read the files that hold passwords.

use std::{
    fs::{self, File, TryLockError},
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail, ensure};
use rand::distr::{Alphanumeric, SampleString};
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};

use super::account::Account;

/// The name of both the role and the database that `pgweave dev` creates.
pub const APP: &str = "app";

const STATE: &str = "dev.toml";
const CONFIG: &str = "pgweave.toml";
const SHARDS: &str = "shards";
const DEFAULT_SHARD_COUNT: u16 = 4;

pub struct Folder {
    pub account: Account,
    path: PathBuf,
    state: FolderState,
    temporary: Option<TempDir>,
    _lock: File,
}

#[derive(Deserialize, Serialize)]
struct FolderState {
    shards: u16,
    superuser_password: String,
    app_password: String,
}

impl Folder {
    /// Without a path, uses a temporary folder that is removed when the value is dropped.
    pub fn open(path: Option<&Path>, shards: Option<u16>) -> anyhow::Result<Folder> {
        let Some(path) = path else {
            let temporary = TempDir::with_prefix("pgweave-dev-").context("cannot create a temporary folder")?;
            let folder = Folder::open(Some(temporary.path()), shards)?;
            return Ok(Folder { temporary: Some(temporary), ..folder });
        };
        Folder::lock(path, shards).with_context(|| format!("cannot use {} for data", path.display()))
    }

    fn lock(path: &Path, shards: Option<u16>) -> anyhow::Result<Folder> {
        fs::create_dir_all(path)?;
        let path = path.canonicalize()?;
        let lock = File::open(&path)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another `pgweave dev` is using it"),
            locked => locked?,
        }
        let state = FolderState::load_or_create(&path, shards)?;
        let account = Account::with_home(&path.join(SHARDS))?;
        Ok(Folder { account, path, state, temporary: None, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_temporary(&self) -> bool {
        self.temporary.is_some()
    }

    pub fn shard_names(&self) -> impl Iterator<Item = String> {
        (0..self.state.shards).map(|number| format!("s{number}"))
    }

    pub fn superuser_password(&self) -> &str {
        &self.state.superuser_password
    }

    pub fn app_password(&self) -> &str {
        &self.state.app_password
    }

    pub fn write_config(&self, listen: &str, ports: &[u16]) -> anyhow::Result<PathBuf> {
        let mut text = String::from("# `pgweave dev` writes this file again at each start.\n");
        text += &format!("listen = {}\ndatabase = \"{APP}\"\n", toml::Value::from(listen));
        for (name, port) in self.shard_names().zip(ports) {
            let url = format!("postgresql://postgres:{}@127.0.0.1:{port}/{APP}", self.superuser_password());
            text += &format!("\n[[shards]]\nname = \"{name}\"\nurl = \"{url}\"\n");
        }
        text += &format!("\n[[users]]\nname = \"{APP}\"\npassword = \"{}\"\n", self.app_password());
        write_private(&self.path, CONFIG, &text)
    }
}

impl FolderState {
    fn load_or_create(folder: &Path, shards: Option<u16>) -> anyhow::Result<FolderState> {
        let state: FolderState = match fs::read_to_string(folder.join(STATE)) {
            // The parser's error would quote a password.
            Ok(text) => toml::from_str(&text).map_err(|_| anyhow!("its {STATE} is not one that pgweave wrote"))?,
            Err(error) if error.kind() == ErrorKind::NotFound => FolderState::create(folder, shards)?,
            Err(error) => return Err(error).context(STATE),
        };
        let held = state.shards;
        ensure!(
            shards.is_none_or(|wanted| wanted == held),
            "it was made with --shards {held}; pass that, or choose another folder"
        );
        Ok(state)
    }

    fn create(folder: &Path, shards: Option<u16>) -> anyhow::Result<FolderState> {
        if let Some(name) = [CONFIG, SHARDS].into_iter().find(|name| folder.join(name).exists()) {
            bail!("it holds `{name}`, which `pgweave dev` did not make; choose an empty folder");
        }
        let password = || Alphanumeric.sample_string(&mut rand::rng(), 24);
        let shards = shards.unwrap_or(DEFAULT_SHARD_COUNT);
        let state = FolderState { shards, superuser_password: password(), app_password: password() };
        write_private(folder, STATE, &toml::to_string(&state)?)?;
        Ok(state)
    }
}

/// Replaces the file in one step, with mode 0600.
pub fn write_private(folder: &Path, name: &str, text: &str) -> anyhow::Result<PathBuf> {
    let (mut file, path) = (NamedTempFile::new_in(folder)?, folder.join(name));
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    fn refusal(path: &Path, shards: Option<u16>) -> String {
        Folder::open(Some(path), shards).err().unwrap().root_cause().to_string()
    }

    #[test]
    fn a_folder_keeps_its_shard_count_and_passwords() {
        let path = TempDir::new().unwrap();
        let first = FolderState::load_or_create(path.path(), Some(2)).unwrap();
        assert_eq!(refusal(path.path(), Some(3)), "it was made with --shards 2; pass that, or choose another folder");
        let again = FolderState::load_or_create(path.path(), None).unwrap();
        assert_eq!((again.shards, again.app_password), (2, first.app_password));
    }

    #[test]
    fn a_temporary_folder_is_exclusive_and_then_removed() {
        let folder = Folder::open(None, Some(2)).unwrap();
        let path = folder.path().to_owned();
        assert_eq!(refusal(&path, None), "another `pgweave dev` is using it");
        let config = Config::load(&folder.write_config("[::1]:7", &[5, 6]).unwrap()).unwrap();
        assert_eq!((config.listen.as_str(), config.shards[1].url.addresses[0].port), ("[::1]:7", 6));
        drop(folder);
        assert!(!path.exists());
    }

    #[test]
    fn a_configuration_of_the_users_own_is_not_overwritten() {
        let path = TempDir::new().unwrap();
        fs::write(path.path().join(CONFIG), "").unwrap();
        assert!(refusal(path.path(), None).starts_with("it holds `pgweave.toml`"));
    }
}
