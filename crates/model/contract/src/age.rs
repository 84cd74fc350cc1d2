//! How old an object is. `creationTimestamp` cannot say, because a move or restore resets it.

use jiff::Timestamp;
use keelwright_object::ApiObject;

pub const CREATED: &str = "keelwright.io/created";

/// When the object was first made, in whichever management cluster.
pub fn created(object: &impl ApiObject) -> Timestamp {
    let noted = object.annotation(CREATED).and_then(|text| text.parse().ok());
    noted.or_else(|| object.metadata().creation_timestamp.as_ref().map(|time| time.0)).unwrap_or_default()
}

/// Records what [`created`] is to answer from now on.
pub fn note_creation(object: &mut impl ApiObject, now: Timestamp) {
    if object.annotation(CREATED).is_none() {
        let time = object.metadata().creation_timestamp.as_ref().map_or(now, |time| time.0);
        object.set_annotation(CREATED, format!("{time:.0}"));
    }
}
