//! Older API versions.
//!
//! Each is described once, in [`kinds`], as the list of changes that lead from it to the stored version. That list
//! converts objects in both directions, and undone on the stored version's schema it gives the older one. What the
//! other version cannot say travels in an annotation, so a round trip gives back what was written.

mod change;
mod context;
mod conversion_data;
mod crds;
mod form;
mod kinds;
mod path;
mod schema;
mod shape;
#[cfg(test)]
mod tests;
mod version;

use keelwright_api::annotations::{CONVERSION_DATA, OLDER_SPELLING};
use serde_json::{Map, Value};

use self::context::Context;
pub use self::crds::{CONVERTED_LABEL, crds};
use self::version::OlderVersion;

/// The version to name in a reference to a group and kind, if it is known.
pub type ReferenceVersion<'a> = &'a dyn Fn(&str, &str) -> Option<String>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{kind} is not served in {api_version}")]
    NotServed { kind: String, api_version: String },
    #[error("{field}: {cause}")]
    Field { field: String, cause: String },
}

/// The stored API version of a kind, if `api_version` is an older one of ours.
pub fn stored_version(api_version: &str, kind: &str) -> Option<&'static str> {
    OlderVersion::find(api_version, kind).map(|older| older.stored_api_version.as_str())
}

/// The object in another API version. It may be incomplete, as those of server-side apply are.
pub fn convert(object: Value, api_version: &str, references: ReferenceVersion) -> Result<Value, Error> {
    let (from, kind) = (text(&object["apiVersion"]).to_owned(), text(&object["kind"]).to_owned());
    if from == api_version {
        return Ok(object);
    }
    let older = |api_version: &str| {
        OlderVersion::find(api_version, &kind)
            .ok_or_else(|| Error::NotServed { kind: kind.clone(), api_version: api_version.into() })
    };
    let stored = match stored_version(api_version, &kind) {
        Some(stored) if stored == from => object,
        _ => convert_once(object, older(&from)?, Direction::Up, references)?,
    };
    if stored["apiVersion"] == api_version {
        return Ok(stored);
    }
    convert_once(stored, older(api_version)?, Direction::Down, references)
}

/// Like [`convert`], for whoever has no management cluster to ask. It gives back what it cannot convert.
pub fn respell(object: Value, api_version: &str) -> Value {
    convert(object.clone(), api_version, &|_, _| None).unwrap_or(object)
}

/// An object of an older version in the stored one, as [`respell`] gives it. Any other stays as it is.
pub fn as_stored(object: Value) -> Value {
    match stored_version(text(&object["apiVersion"]), text(&object["kind"])) {
        Some(stored) => respell(object, stored),
        None => object,
    }
}

/// Names each field that a stored object was given in an older version, and that has no effect.
pub fn ineffective_fields(stored: &Value) -> Vec<String> {
    let find = || {
        let spelling: Value =
            serde_json::from_str(stored["metadata"]["annotations"][OLDER_SPELLING].as_str()?).ok()?;
        let older = OlderVersion::find(text(&spelling["apiVersion"]), text(&stored["kind"]))?;
        let as_written = convert_once(stored.clone(), older, Direction::Down, &|_, _| None).ok()?;
        let mut context = Context::new(text(&stored["metadata"]["namespace"]), &|_, _| None);
        older.convert(as_written, Direction::Up, &mut context).ok()?;
        Some(context.ineffective)
    };
    find().unwrap_or_default()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Direction {
    /// Towards the stored version.
    Up,
    Down,
}

impl Direction {
    fn reversed(self) -> Self {
        if self == Self::Up { Self::Down } else { Self::Up }
    }

    /// The annotation that holds what a conversion in this direction has lost.
    fn annotation(self) -> &'static str {
        if self == Self::Up { OLDER_SPELLING } else { CONVERSION_DATA }
    }
}

/// Converts between an older version and the stored one, and keeps what that loses in an annotation.
fn convert_once(
    mut object: Value,
    older: &OlderVersion,
    direction: Direction,
    references: ReferenceVersion,
) -> Result<Value, Error> {
    let [kind, api_version, mut metadata] =
        ["kind", "apiVersion", "metadata"].map(|name| path::take(&mut object, name).unwrap_or_default());
    // Server-side apply sends objects with no metadata, and wants some back.
    if metadata.is_null() {
        metadata = Map::new().into();
    }
    let namespace = text(&metadata["namespace"]).to_owned();
    let convert_body = |body: &Value, direction| {
        older.convert(body.clone(), direction, &mut Context::new(&namespace, references))
    };
    let (target_version, target_shape) = older.target(direction);
    let mut annotations = match path::take(&mut metadata, "annotations") {
        Some(Value::Object(annotations)) => annotations,
        _ => Map::new(),
    };
    annotations.remove(direction.annotation());

    let mut converted = convert_body(&object, direction)?;
    if let Some(kept) = annotations.remove(direction.reversed().annotation()) {
        // An edit made since then wins, and the annotation cannot change what the other version says.
        let meaning = convert_body(&converted, direction.reversed())?;
        let is_harmless = |candidate: &Value| {
            target_shape.fits(candidate)
                && convert_body(candidate, direction.reversed())
                    .is_ok_and(|back| back == meaning || back == object)
        };
        converted = conversion_data::restore(converted, text(&kept), target_version, &is_harmless);
    }
    let lost =
        conversion_data::of(&convert_body(&converted, direction.reversed())?, &object, text(&api_version));
    let room = conversion_data::room_beside(&annotations);
    annotations.extend(
        lost.filter(|lost| lost.len() < room).map(|lost| (direction.annotation().to_owned(), lost.into())),
    );

    if !annotations.is_empty() {
        path::put(&mut metadata, "annotations", annotations.into());
    }
    for (name, value) in [("kind", kind), ("apiVersion", target_version.into()), ("metadata", metadata)] {
        path::put(&mut converted, name, value);
    }
    Ok(converted)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
