//! An older version of one kind, ready to convert with.

use std::sync::{LazyLock, OnceLock};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;

use crate::context::Context;
use crate::kinds::{self, History};
use crate::shape::Shape;
use crate::{Direction, Error, change, schema};

pub(crate) struct OlderVersion {
    pub(crate) history: History,
    pub(crate) api_version: String,
    pub(crate) stored_api_version: String,
    shape: Shape,
    stored_shape: Shape,
}

impl OlderVersion {
    fn new(history: History, crd: &CustomResourceDefinition) -> Option<Self> {
        let stored = crd.spec.versions.first()?;
        let schema = schema::of(stored);
        Some(Self {
            api_version: format!("{}/{}", history.group, history.version),
            stored_api_version: format!("{}/{}", history.group, stored.name),
            stored_shape: Shape::of(&schema),
            shape: Shape::of(&history.older_schema(schema)),
            history,
        })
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
            keelwright_api::crds_of_kind(kind).find_map(|crd| {
                let is_wanted =
                    |history: &History| api_version.split_once('/') == Some((history.group, history.version));
                Self::new(History::all_of(&crd).into_iter().find(is_wanted)?, &crd)
            })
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
        context: &mut Context,
    ) -> Result<Value, Error> {
        change::convert(&self.history.changes, &mut body, "", direction, context)?;
        if direction == Direction::Up && self.history.takes_blanks {
            self.stored_shape.drop_blanks(&mut body);
        }
        self.target(direction).1.prune(&mut body);
        Ok(body)
    }
}
