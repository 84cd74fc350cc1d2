//! What `start` decided, and the supervisor carries out.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::etcd_version::EtcdVersion;
use crate::home::{self, Home};
use crate::ports::Ports;
use crate::programs::Programs;

/// The version of the whole folder. Raise it for any change that an older Keelwright would misread.
///
/// Format 2 records the version of etcd. The programs that know only format 1 would run etcd 3.4 on any data.
const FORMAT: u64 = 2;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Settings {
    pub(crate) ports: Ports,
    pub(crate) programs: Programs,
    /// The newest etcd that may have written the data. Format 1 does not say.
    pub(crate) etcd_version: Option<EtcdVersion>,
    /// Without them the child still runs, to serve the webhooks.
    pub(crate) controllers: bool,
    /// The built-in providers that are left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) without: Vec<String>,
    /// Further flags for the controllers, with their values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) flags: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u64,
    #[serde(flatten)]
    contents: T,
}

impl Settings {
    pub(crate) fn load(home: &Home) -> Result<Option<Self>> {
        let path = home.settings();
        let Some(text) = home::read(&path)? else { return Ok(None) };
        let damaged = |cause| Error::DamagedSettings { path: path.clone(), cause };
        let Versioned { format, contents } = serde_json::from_str(&text).map_err(damaged)?;
        if format > FORMAT {
            return Err(Error::NewerFormat { path, found: format, supported: FORMAT });
        }
        serde_json::from_value(contents).map(Some).map_err(damaged)
    }

    pub(crate) fn save(&self, home: &Home) -> Result<()> {
        let path = home.settings();
        let text = serde_json::to_string_pretty(&Versioned { format: FORMAT, contents: self });
        home::write(&path, &text.map_err(|error| Error::file("write", &path)(error.into()))?)
    }
}
