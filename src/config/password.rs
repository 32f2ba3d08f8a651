//! A password, from the configuration file, an environment variable or a file of its own.

use std::path::Path;
use std::{env, fs};

use toml::Spanned;

use super::problem::{Problem, nonempty};
use crate::secret::Secret;

/// Reads the password that `password_env` or `password_file` names. `is_given` means that the configuration also has
/// one inline.
pub fn fetch(
    variable: Option<&Spanned<String>>,
    file: Option<&Spanned<String>>,
    is_given: bool,
    folder: &Path,
) -> Result<Option<Secret>, Problem> {
    let Some(source) = variable.or(file) else { return Ok(None) };
    if is_given || variable.and(file).is_some() {
        return Err(Problem::at(source, "the password is given twice: keep one way to give it"));
    }
    // The value is not shown, since it may be the password itself under the wrong key.
    let found = match variable {
        Some(name) => env::var(name.get_ref()).map_err(|_| "the variable in `password_env` is not set".to_owned()),
        None => fs::read_to_string(folder.join(source.get_ref()))
            .map(|text| text.trim_start_matches('\u{feff}').trim_matches(['\r', '\n']).into())
            .map_err(|error| format!("cannot read the `password_file`: {error}")),
    };
    let password = Spanned::new(source.span(), found.map_err(|cause| Problem::at(source, cause))?);
    if password.get_ref().contains('\n') {
        return Err(Problem::at(source, "the password has several lines"));
    }
    nonempty("password", &password).map(|password| Some(password.into()))
}
