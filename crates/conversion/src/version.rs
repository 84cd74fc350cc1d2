//! An older version of one kind, ready to convert with.

use std::sync::LazyLock;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use crate::change::{self, Surroundings};
use crate::kinds::{self, History};
use crate::{Direction, Error, schema};

pub(crate) static ALL: LazyLock<Vec<OlderVersion>> = LazyLock::new(|| {
    let crds = keelwright_api::crds();
    let with_crd = |history: History| {
        let crd =
            crds.iter().find(|crd| crd.spec.group == history.group && crd.spec.names.kind == history.kind)?;
        OlderVersion::new(history, crd)
    };
    kinds::all().into_iter().filter_map(with_crd).collect()
});

pub(crate) struct OlderVersion {
    pub(crate) history: History,
    pub(crate) api_version: String,
    pub(crate) schema: Value,
    pub(crate) stored_api_version: String,
    pub(crate) stored_schema: Value,
}

impl OlderVersion {
    fn new(history: History, crd: &CustomResourceDefinition) -> Option<Self> {
        let stored = crd.spec.versions.first()?;
        let mut stored_schema = json!(stored.schema.as_ref()?.open_api_v3_schema);
        // They speak of the stored version's fields.
        schema::walk(&mut stored_schema, true, &|keywords, _| drop(keywords.remove("description")));
        let mut schema = stored_schema.clone();
        change::undo_in_schema(&history.changes, &mut schema);
        if history.takes_blanks {
            schema::walk(&mut schema, true, &schema::allow_blanks);
        }
        Some(Self {
            api_version: format!("{}/{}", history.group, history.version),
            stored_api_version: format!("{}/{}", history.group, stored.name),
            history,
            schema,
            stored_schema,
        })
    }

    pub(crate) fn find(api_version: &str, kind: &str) -> Option<&'static Self> {
        // Most callers ask about a stored version, and need not wait for the schemas.
        static NAMES: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
            let name = |history: History| (format!("{}/{}", history.group, history.version), history.kind);
            kinds::all().into_iter().map(name).collect()
        });
        NAMES.iter().find(|name| name.0 == api_version && name.1 == kind)?;
        ALL.iter().find(|older| older.api_version == api_version && older.history.kind == kind)
    }

    /// The API version and schema that a conversion this way leads to.
    pub(crate) fn target(&self, direction: Direction) -> (&str, &Value) {
        match direction {
            Direction::Up => (&self.stored_api_version, &self.stored_schema),
            Direction::Down => (&self.api_version, &self.schema),
        }
    }

    /// Converts the spec and status, and loses what the other version cannot say.
    pub(crate) fn convert(
        &self,
        mut body: Value,
        direction: Direction,
        around: &mut Surroundings,
    ) -> Result<Value, Error> {
        change::convert(&self.history.changes, &mut body, "", direction, around)?;
        if direction == Direction::Up && self.history.takes_blanks {
            schema::drop_blanks(&mut body, &self.stored_schema);
        }
        schema::prune(&mut body, self.target(direction).1);
        Ok(body)
    }
}
