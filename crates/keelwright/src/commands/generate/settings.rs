//! The values of variables, and clusterctl's configuration file.

use std::collections::HashMap;
use std::env;
use std::path::PathBuf;

use anyhow::{Result, bail};
use keelwright_manifest::Source;
use serde_json::Value;

#[derive(Default)]
pub(super) struct Settings {
    /// From the command line. They win over the environment.
    given: HashMap<&'static str, String>,
    /// The file's entries, by upper-case name.
    file: HashMap<String, Value>,
}

impl Settings {
    /// Without `path`, it reads the file that clusterctl would, if there is one.
    pub(super) fn read(path: Option<PathBuf>) -> Result<Self> {
        let mut settings = Self::default();
        let Some(path) = path.or_else(default_file) else { return Ok(settings) };
        for document in Source::read(&path)?.values()? {
            let Value::Object(entries) = document else {
                bail!("{}: expected lines of the form `NAME: value`", path.display());
            };
            settings.file.extend(entries.into_iter().map(|(name, value)| (name.to_uppercase(), value)));
        }
        Ok(settings)
    }

    pub(super) fn set(&mut self, name: &'static str, value: impl ToString) {
        self.given.insert(name, value.to_string());
    }

    /// As in clusterctl, the case in which a template spells a name does not matter.
    pub(super) fn variable(&self, name: &str) -> Option<String> {
        let in_capitals = name.to_uppercase();
        let from_environment = || env::var(&in_capitals).or_else(|_| env::var(name)).ok();
        let from_file = || match self.file.get(&in_capitals)? {
            Value::String(text) => Some(text.clone()),
            scalar @ (Value::Bool(_) | Value::Number(_)) => Some(scalar.to_string()),
            _ => None,
        };
        self.given.get(&*in_capitals).cloned().or_else(from_environment).or_else(from_file)
    }

    /// The location that the file gives for an infrastructure provider's components.
    pub(super) fn provider_url(&self, name: &str) -> Option<&str> {
        let mut providers = self.file.get("PROVIDERS")?.as_array()?.iter();
        providers.find(|entry| entry["name"] == name && entry["type"] == "InfrastructureProvider")?["url"]
            .as_str()
    }
}

fn default_file() -> Option<PathBuf> {
    let in_home = |folder| Some(env::home_dir()?.join(folder));
    let xdg = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let folders =
        [xdg.or_else(|| in_home(".config")).map(|base| base.join("cluster-api")), in_home(".cluster-api")];
    let files =
        folders.into_iter().flatten().flat_map(|f| ["clusterctl.yaml", "clusterctl.yml"].map(|n| f.join(n)));
    files.into_iter().find(|file| file.is_file())
}
