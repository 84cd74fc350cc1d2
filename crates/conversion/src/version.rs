//! An older version of one kind, ready to convert with.

use std::sync::{LazyLock, OnceLock};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use crate::change::{self, Surroundings};
use crate::kinds::{self, History};
use crate::shape::Shape;
use crate::{Direction, Error, schema};

pub(crate) struct OlderVersion {
    pub(crate) history: History,
    pub(crate) api_version: String,
    pub(crate) stored_api_version: String,
    shape: Shape,
    stored_shape: Shape,
}

impl OlderVersion {
    fn new(history: History, crd: &CustomResourceDefinition) -> Option<(Self, Value)> {
        let stored = crd.spec.versions.first()?;
        let mut schema = json!(stored.schema.as_ref()?.open_api_v3_schema);
        // They speak of the stored version's fields.
        schema::walk(&mut schema, true, &|keywords, _| drop(keywords.remove("description")));
        let stored_shape = Shape::of(&schema);
        change::undo_in_schema(&history.changes, &mut schema);
        if history.takes_blanks {
            schema::walk(&mut schema, true, &schema::allow_blanks);
        }
        let older = Self {
            api_version: format!("{}/{}", history.group, history.version),
            stored_api_version: format!("{}/{}", history.group, stored.name),
            history,
            shape: Shape::of(&schema),
            stored_shape,
        };
        Some((older, schema))
    }

    /// The older versions of the kind that `crd` defines, each with its schema.
    pub(crate) fn all_of(crd: &CustomResourceDefinition) -> Vec<(Self, Value)> {
        let mut histories = kinds::all();
        histories.retain(|history| history.group == crd.spec.group && history.kind == crd.spec.names.kind);
        histories.into_iter().filter_map(|history| Self::new(history, crd)).collect()
    }

    /// Schemas take long to make, so each is made only once an object needs it.
    pub(crate) fn find(api_version: &str, kind: &str) -> Option<&'static Self> {
        type Slot = (String, String, OnceLock<Option<OlderVersion>>);
        static SLOTS: LazyLock<Vec<Slot>> = LazyLock::new(|| {
            let slot = |history: History| {
                (format!("{}/{}", history.group, history.version), history.kind, OnceLock::new())
            };
            kinds::all().into_iter().map(slot).collect()
        });
        let (.., slot) = SLOTS.iter().find(|slot| slot.0 == api_version && slot.1 == kind)?;
        let make = || {
            let namesakes = keelwright_api::crds_of_kind(kind).flat_map(|crd| Self::all_of(&crd));
            namesakes.map(|(older, _)| older).find(|older| older.api_version == api_version)
        };
        slot.get_or_init(make).as_ref()
    }

    /// The API version and shape that a conversion this way leads to.
    pub(crate) fn target(&self, direction: Direction) -> (&str, &Shape) {
        match direction {
            Direction::Up => (&self.stored_api_version, &self.stored_shape),
            Direction::Down => (&self.api_version, &self.shape),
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
            self.stored_shape.drop_blanks(&mut body);
        }
        self.target(direction).1.prune(&mut body);
        Ok(body)
    }
}
