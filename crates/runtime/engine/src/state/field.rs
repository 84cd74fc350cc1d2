//! The typed values of an object's state. Each is stored as text, in a form that is part of the released format.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use jiff::Timestamp;
use keelwright_object::ApiObject;
use keelwright_object::json::to_json;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::State;

/// One value that a planner keeps on its object. List it in [`Controller::STATE`](crate::Controller::STATE).
pub struct Field<T> {
    pub(crate) name: Cow<'static, str>,
    pub(crate) encode: fn(&T) -> String,
    pub(crate) decode: fn(&str) -> Option<T>,
}

impl<T> Field<T> {
    pub const fn new(name: &'static str, encode: fn(&T) -> String, decode: fn(&str) -> Option<T>) -> Self {
        Self { name: Cow::Borrowed(name), encode, decode }
    }

    /// Stored as it is displayed.
    pub const fn text(name: &'static str) -> Self
    where
        T: Display + FromStr,
    {
        Self::new(name, T::to_string, |text| text.parse().ok())
    }

    pub const fn json(name: &'static str) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        Self::new(
            name,
            |value| serde_json::to_string(value).unwrap_or_default(),
            |text| serde_json::from_str(text).ok(),
        )
    }

    /// Stored as JSON with the members of each object in alphabetical order.
    pub const fn sorted_json(name: &'static str) -> Self
    where
        T: Serialize + DeserializeOwned,
    {
        Self::new(name, |value| to_json(value).to_string(), |text| serde_json::from_str(text).ok())
    }

    /// The value that is stored on any object.
    pub fn of(&self, object: &impl ApiObject) -> Option<T> {
        (self.decode)(State::of(object).values.get(&*self.name)?)
    }
}

impl Field<Timestamp> {
    /// Stored as whole seconds since 1970.
    pub const fn seconds(name: &'static str) -> Self {
        Self::new(
            name,
            |time| time.as_second().to_string(),
            |text| Timestamp::from_second(text.parse().ok()?).ok(),
        )
    }
}

/// Fields of one type whose names have a common prefix.
pub struct Family<T>(Field<T>);

impl<T> Family<T> {
    /// The name of `prefix` is the prefix.
    pub const fn new(prefix: Field<T>) -> Self {
        Self(prefix)
    }

    pub fn at(&self, suffix: impl Display) -> Field<T> {
        Field {
            name: format!("{}{suffix}", self.0.name).into(),
            encode: self.0.encode,
            decode: self.0.decode,
        }
    }

    /// The values that are stored on any object, by suffix.
    pub fn of(&self, object: &impl ApiObject) -> BTreeMap<String, T> {
        self.among(&State::of(object))
    }

    pub(crate) fn among(&self, state: &State) -> BTreeMap<String, T> {
        let decode = |(name, text): (&String, &String)| {
            Some((name.strip_prefix(&*self.0.name)?.to_owned(), (self.0.decode)(text)?))
        };
        state.values.iter().filter_map(decode).collect()
    }
}

/// A [`Field`] or [`Family`] of any type.
pub trait Declared {
    fn covers(&self, name: &str) -> bool;
    fn accepts(&self, text: &str) -> bool;
}

impl<T> Declared for Field<T> {
    fn covers(&self, name: &str) -> bool {
        self.name == name
    }

    fn accepts(&self, text: &str) -> bool {
        (self.decode)(text).is_some()
    }
}

impl<T> Declared for Family<T> {
    fn covers(&self, name: &str) -> bool {
        name.starts_with(&*self.0.name)
    }

    fn accepts(&self, text: &str) -> bool {
        self.0.accepts(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::Unreadable;
    use crate::testing::object;

    const SINCE: Field<Timestamp> = Field::seconds("since");
    const SIZES: Family<u8> = Family::new(Field::text("size/"));

    fn state(values: &[(&str, &str)]) -> State {
        let mut state = State::first(&object("a", "uid"));
        state.values.extend(values.iter().map(|(name, text)| (name.to_string(), text.to_string())));
        state
    }

    #[test]
    fn values_are_read_back_with_their_types() {
        let mut object = object("a", "uid");
        state(&[("since", "60"), ("size/a", "1"), ("size/b", "2")]).store(&mut object);
        assert_eq!(SINCE.of(&object), Timestamp::from_second(60).ok());
        assert_eq!(SIZES.of(&object), [("a".into(), 1), ("b".into(), 2)].into());
        assert_eq!((SIZES.at("b").of(&object), SIZES.at("c").of(&object)), (Some(2), None));
    }

    #[test]
    fn a_value_of_the_wrong_type_is_damage_and_one_of_another_controller_is_not() {
        let check = |values| state(values).check(&[&SINCE, &SIZES]);
        assert_eq!(check(&[("since", "60"), ("other", "x")]), Ok(()));
        assert_eq!(
            check(&[("size/a", "big")]),
            Err(Unreadable::Damaged("its value size/a cannot be read".into()))
        );
    }
}
