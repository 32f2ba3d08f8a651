//! Which OS user the local servers run as, and how they reach their data. Postgres refuses to run as root.
//!
//! Invariant: only the servers' own folder changes owner. No permission above it is touched.

use std::{
    fs::{self, DirBuilder},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::{DirBuilderExt, MetadataExt, lchown},
    },
    path::{Path, PathBuf},
};

use anyhow::Context;
use nix::{
    fcntl::{OFlag, open},
    sys::stat::Mode,
    unistd::{User, geteuid},
};
use tokio::process::Command;

pub struct Account {
    /// The user and group to switch to, if this process is root.
    ids: Option<(u32, u32)>,
    /// The path by which the servers reach their folder.
    home: PathBuf,
    _inherited: Option<OwnedFd>,
}

impl Account {
    /// Creates `home`, an absolute path, if it is missing.
    pub fn with_home(home: &Path) -> anyhow::Result<Account> {
        DirBuilder::new().recursive(true).mode(0o700).create(home)?;
        let mut account = Account { ids: None, home: home.into(), _inherited: None };
        if !geteuid().is_root() {
            return Ok(account);
        }
        let existing = fs::metadata(home)?;
        account.ids = Some(if existing.uid() == 0 { unprivileged()? } else { (existing.uid(), existing.gid()) });
        account.hand_over(home)?;
        if cfg!(target_os = "linux") {
            // The user may be unable to enter a folder above, such as /root, and Postgres makes relative paths
            // absolute. A path through an inherited descriptor (no O_CLOEXEC) passes through none of those folders.
            let descriptor = open(home, OFlag::O_RDONLY | OFlag::O_DIRECTORY, Mode::empty())?;
            account.home = format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into();
            account._inherited = Some(descriptor);
        }
        Ok(account)
    }

    /// A path within the servers' folder that works for this process and for its commands.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.join(name)
    }

    pub fn hand_over(&self, path: &Path) -> std::io::Result<()> {
        self.ids.map_or(Ok(()), |(user, group)| lchown(path, Some(user), Some(group)))
    }

    pub fn apply(&self, command: &mut Command) {
        if let Some((user, group)) = self.ids {
            command.uid(user).gid(group);
        }
    }
}

fn unprivileged() -> anyhow::Result<(u32, u32)> {
    let user = ["postgres", "nobody"].into_iter().find_map(|name| User::from_name(name).ok().flatten());
    let user = user.context("Postgres cannot run as root: create a user named postgres, or run as another user")?;
    Ok((user.uid.as_raw(), user.gid.as_raw()))
}
