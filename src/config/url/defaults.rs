//! Where libpq looks for the options that a connection string leaves out: the service file, then the environment.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::conninfo::{Conninfo, KEYWORDS};

/// Where Debian's, RHEL's and a self-built libpq keep `pg_service.conf`.
const SYSTEM_FOLDERS: [&str; 4] = ["/etc/postgresql-common", "/etc/sysconfig/pgsql", "/etc", "/usr/local/pgsql/etc"];

#[derive(Default)]
pub struct Environment {
    pub variables: HashMap<String, String>,
    pub home: Option<PathBuf>,
}

impl Environment {
    pub fn of_process() -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok().filter(|name| name.starts_with("PG"))?, value.into_string().ok()?))
        };
        Self { variables: env::vars_os().filter_map(text).collect(), home: env::home_dir() }
    }

    pub(super) fn in_home(&self, name: &str) -> Option<PathBuf> {
        self.home.as_ref().map(|home| home.join(name))
    }

    fn get(&self, variable: &str) -> Option<&str> {
        self.variables.get(variable).map(String::as_str)
    }

    pub(super) fn complete(&self, options: &mut Conninfo) -> Result<(), String> {
        let service = options.get("service").or(self.get("PGSERVICE")).unwrap_or_default().to_owned();
        if !service.is_empty() {
            self.read_service(&service, options)?;
        }
        for (keyword, variable) in KEYWORDS {
            variable.and_then(|variable| self.get(variable)).map(|value| options.set_default(keyword, value));
        }
        if self.get("PGREQUIRESSL").is_some_and(|value| value.starts_with('1')) {
            options.set_default("sslmode", "require");
        }
        Ok(())
    }

    fn read_service(&self, service: &str, options: &mut Conninfo) -> Result<(), String> {
        let usual = || self.in_home(".pg_service.conf").filter(|path| path.exists());
        let folders = self.get("PGSYSCONFDIR").map_or(SYSTEM_FOLDERS.into(), |folder| vec![folder]);
        let shared = folders.iter().map(|folder| Path::new(folder).join("pg_service.conf")).find(|path| path.exists());
        for path in self.get("PGSERVICEFILE").map(PathBuf::from).or_else(usual).into_iter().chain(shared) {
            let text = fs::read_to_string(&path)
                .map_err(|error| format!("names a service, and {} cannot be read: {error}", path.display()))?;
            let mut lines = (1..).zip(text.lines().map(str::trim));
            if !lines.any(|(_, line)| line.starts_with(&format!("[{service}]"))) {
                continue;
            }
            let section = lines.take_while(|(_, line)| !line.starts_with('['));
            for (number, line) in section.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
                let option = line.split_once('=').filter(|&(name, _)| name != "service");
                if !option.is_some_and(|(name, value)| options.set_default(name, value)) {
                    return Err(format!("names a service with a bad option, on line {number} of {}", path.display()));
                }
            }
            return Ok(());
        }
        Err(format!("names the service {service:?}, which no service file defines"))
    }
}
