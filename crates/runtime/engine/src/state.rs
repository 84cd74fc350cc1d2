//! What a controller must remember about an object, kept in an annotation because status and UIDs do not
//! survive moves and restores.

mod field;

use std::collections::{BTreeMap, BTreeSet};

use keelwright_object::ApiObject;
use serde::{Deserialize, Serialize};

pub use self::field::{Declared, Family, Field};

pub const STATE_ANNOTATION: &str = "keelwright.io/notes";

const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct State {
    format: u32,
    /// Kind, namespace and name, so that a cloned manifest inherits nothing.
    of: String,
    pub(crate) identity: String,
    /// The object's UID when the state was last written. Another UID means that it was restored.
    pub(crate) uid: String,
    /// How many children the object has, counting the unfinished ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) made: Option<usize>,
    /// How many names were ever reserved.
    #[serde(skip_serializing_if = "is_zero")]
    serial: u64,
    /// Reserved names whose child has not been seen yet.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) unfinished: BTreeSet<String>,
    /// Those of them that were reserved before a restore.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) restored: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) values: BTreeMap<String, String>,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("the annotation {STATE_ANNOTATION} is damaged ({0}); put it back from a backup")]
    Damaged(String),
    #[error("the annotation {STATE_ANNOTATION} has format {0}, from a newer Keelwright; upgrade this one")]
    Newer(u32),
}

impl State {
    /// The object's stored state, or the initial state if it has none.
    pub(crate) fn of(object: &impl ApiObject) -> Self {
        Self::stored(object).ok().flatten().unwrap_or_else(|| Self::first(object))
    }

    pub(crate) fn first(object: &impl ApiObject) -> Self {
        let uid = object.uid().to_owned();
        Self { format: FORMAT, of: binding(object), identity: uid.clone(), uid, ..Self::default() }
    }

    pub(crate) fn stored(object: &impl ApiObject) -> Result<Option<Self>, Unreadable> {
        let Some(text) = object.annotation(STATE_ANNOTATION) else { return Ok(None) };
        let state: Self =
            serde_json::from_str(text).map_err(|error| Unreadable::Damaged(error.to_string()))?;
        if state.format > FORMAT {
            return Err(Unreadable::Newer(state.format));
        }
        if state.of.is_empty() || state.identity.is_empty() {
            return Err(Unreadable::Damaged("it has no identity".into()));
        }
        Ok((state.of == binding(object)).then_some(state))
    }

    /// Fails if a value is not of the type that its field declares.
    pub(crate) fn check(&self, fields: &[&dyn Declared]) -> Result<(), Unreadable> {
        let is_damaged = |(name, text): &(&String, &String)| {
            fields.iter().any(|field| field.covers(name) && !field.accepts(text))
        };
        match self.values.iter().find(is_damaged) {
            Some((name, _)) => Err(Unreadable::Damaged(format!("its value {name} cannot be read"))),
            None => Ok(()),
        }
    }

    /// Whether each value that differs from `before` belongs to one of the fields.
    pub(crate) fn changes_only(&self, before: &Self, fields: &[&dyn Declared]) -> bool {
        let mut changed = self.values.iter().filter(|(name, text)| before.values.get(*name) != Some(text));
        changed.all(|(name, _)| fields.iter().any(|field| field.covers(name)))
    }

    pub(crate) fn store(&self, object: &mut impl ApiObject) {
        object.set_annotation(STATE_ANNOTATION, serde_json::to_string(self).unwrap_or_default());
    }

    /// Five characters that look random, follow from the seed, and for one seed do not repeat within 14 million calls.
    pub(crate) fn next_suffix(&mut self, seed: &str) -> String {
        // The alphabet of generated names in Kubernetes: with no vowels it spells no words.
        const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
        const BASE: u64 = ALPHABET.len() as u64;
        const SUFFIXES: u64 = BASE.pow(5);
        // Shares no factor with the number of suffixes, so that the walk visits each once.
        const STRIDE: u64 = 8_868_113;

        let digest = keelwright_pki::sha256(seed.as_bytes());
        let start = digest.into_iter().fold(0, |sum, byte| (sum * 256 + u64::from(byte)) % SUFFIXES);
        let number = (start + self.serial % SUFFIXES * STRIDE) % SUFFIXES;
        self.serial = self.serial.wrapping_add(1);
        (0..5).map(|place| char::from(ALPHABET[(number / BASE.pow(place) % BASE) as usize])).collect()
    }
}

fn binding(object: &impl ApiObject) -> String {
    format!("{}/{}", object.resource().kind, object.key())
}

/// The [identity](crate::Context::identity) of any object.
pub fn identity(object: &impl ApiObject) -> String {
    State::of(object).identity
}

/// The names that the object's planner took with [`Plan::reserve`](crate::Plan::reserve) and has neither seen
/// as children nor abandoned.
pub fn unfinished(object: &impl ApiObject) -> BTreeSet<String> {
    State::of(object).unfinished
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::object;

    #[test]
    fn a_restored_object_keeps_its_identity_and_a_clone_does_not() {
        let mut original = object("a", "uid-1");
        State::of(&original).store(&mut original);
        let mut restored = original.clone();
        restored.metadata.uid = Some("uid-2".into());
        let mut clone = restored.clone();
        clone.metadata.name = Some("b".into());

        assert_eq!(State::of(&restored).identity, "uid-1");
        assert_eq!(State::of(&clone).identity, "uid-2");
    }

    #[test]
    fn the_first_format_stays_readable_and_gives_the_same_names() {
        let mut stored = object("a", "uid-2");
        let text = r#"{"format":1,"of":"ConfigMap/ns/a","identity":"id","uid":"uid-1","made":2,"serial":2,
            "unfinished":["a-x"],"values":{"k":"v"}}"#;
        stored.set_annotation(STATE_ANNOTATION, text);
        let mut state = State::of(&stored);
        assert_eq!((state.identity.as_str(), state.uid.as_str(), state.made), ("id", "uid-1", Some(2)));
        assert_eq!(Field::<String>::text("k").of(&stored).as_deref(), Some("v"));
        assert_eq!(unfinished(&stored), ["a-x".to_owned()].into());
        assert_eq!(state.next_suffix("id"), "rq2xn");
    }

    #[test]
    fn damaged_and_newer_state_is_not_mistaken_for_none() {
        let mut stored = object("a", "uid");
        for text in ["{", "{}", "[1]"] {
            stored.set_annotation(STATE_ANNOTATION, text);
            assert!(matches!(State::stored(&stored), Err(Unreadable::Damaged(_))), "{text}");
        }
        stored.set_annotation(STATE_ANNOTATION, r#"{"format":2}"#);
        assert_eq!(State::stored(&stored), Err(Unreadable::Newer(2)));
    }

    #[test]
    fn suffixes_do_not_repeat() {
        let mut state = State::first(&object("a", "uid"));
        let suffixes: BTreeSet<String> = (0..50_000).map(|_| state.next_suffix("uid")).collect();
        assert_eq!(suffixes.len(), 50_000);
    }
}
