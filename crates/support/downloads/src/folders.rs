use std::env;
use std::path::PathBuf;

use crate::error::{Error, Result};

/// The absolute path that `variable` names, or else our folder within an XDG base directory, which is
/// given by its variable and its default below the home folder.
pub fn user_folder(variable: &'static str, xdg_variable: &str, xdg_default: &str) -> Result<PathBuf> {
    let path_in = |variable| env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from);
    let xdg = || {
        // The XDG specification says to ignore relative paths.
        let base = path_in(xdg_variable).filter(|path| path.is_absolute());
        Some(base.or_else(|| Some(env::home_dir()?.join(xdg_default)))?.join("keelwright"))
    };
    let folder = path_in(variable).or_else(xdg).and_then(|path| std::path::absolute(path).ok());
    folder.ok_or(Error::NoFolder { variable })
}
