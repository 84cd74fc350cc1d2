//! The ways in which a kind has changed since an older version. Paths start at the object that a change is applied to.

use serde_json::{Value, json};

use crate::context::Context;
use crate::form::Form;
use crate::{Direction, Error, path, schema};

#[derive(Clone)]
pub(crate) enum Change {
    /// Changes inside each object at a path, which is as the earlier changes left it.
    Within(&'static str, Vec<Change>),
    Moved {
        old: &'static str,
        new: &'static str,
        form: Form,
    },
    /// A field that only the stored version has.
    Added(&'static str),
    /// A field that only the older version has, with its schema.
    Removed(&'static str, Value),
    /// Like `Removed`, for a setting that used to do something. Whoever gives it is warned.
    Retired(&'static str, Value),
    /// Where nothing else gives this field of the older version a value, it is worked out from its neighbours.
    Derived(&'static str, fn(&Value) -> Option<Value>),
    /// The stored version requires this field, and the older one takes its absence to mean this value.
    Implied(&'static str, &'static str),
    /// The older version cannot tell this value of a field from none, so the stored one leaves it out.
    Unset(&'static str, Value),
    /// What no other change can say. An error is the cause.
    Computed(Direction, fn(&mut Value) -> Result<(), String>),
    /// Keywords of a field's older schema, as a merge patch.
    Declared(&'static str, Value),
    /// The older schema does not require these fields.
    Optional(&'static [&'static str]),
    /// The older schema does not require this field, but nothing works without it, so a CEL rule does.
    Needed(&'static str),
    /// In the older schema's CEL rules and their messages, the first text becomes the second.
    Reworded(&'static str, &'static str),
}

impl Form {
    pub(crate) fn moved(self, old: &'static str, new: &'static str) -> Change {
        Change::Moved { old, new, form: self }
    }

    /// For a field that stayed where it was.
    pub(crate) fn at(self, path: &'static str) -> Change {
        self.moved(path, path)
    }
}

pub(crate) fn moved(old: &'static str, new: &'static str) -> Change {
    Form::Same.moved(old, new)
}

pub(crate) fn within(path: &'static str, changes: impl Into<Vec<Change>>) -> Change {
    Change::Within(path, changes.into())
}

/// Makes the changes to the object at `at`, or undoes them.
pub(crate) fn convert(
    changes: &[Change],
    object: &mut Value,
    at: &str,
    direction: Direction,
    context: &mut Context,
) -> Result<(), Error> {
    let apply = |change: &Change| change.apply(object, at, direction, context);
    match direction {
        Direction::Up => changes.iter().try_for_each(apply),
        Direction::Down => changes.iter().rev().try_for_each(apply),
    }
}

/// Turns the stored version's schema of an object into the older one's.
pub(crate) fn undo_in_schema(changes: &[Change], object: &mut Value) {
    changes.iter().rev().for_each(|change| change.undo_in_schema(object));
}

impl Change {
    fn apply(
        &self,
        object: &mut Value,
        at: &str,
        direction: Direction,
        context: &mut Context,
    ) -> Result<(), Error> {
        match (self, direction) {
            (Self::Within(path, changes), _) => {
                for (at, inner) in path::each(object, path, at) {
                    convert(changes, inner, &at, direction, context)?;
                }
            }
            (Self::Moved { old, new, form }, Direction::Up) => {
                if let Some(value) = path::take(object, old).filter(|value| !value.is_null()) {
                    path::put(object, new, form.up(value, path::join(at, old), context)?);
                }
            }
            (Self::Moved { old, new, form }, Direction::Down) => {
                if let Some(value) = path::take(object, new) {
                    path::put(object, old, form.down(value, context));
                }
            }
            (Self::Added(field), Direction::Down) | (Self::Removed(field, _), Direction::Up) => {
                path::take(object, field);
            }
            (Self::Retired(field, _), Direction::Up) => {
                let blanks = [json!(null), json!(false), json!(""), json!({})];
                let given = path::take(object, field).filter(|value| !blanks.contains(value));
                context.ineffective.extend(given.map(|_| path::join(at, field)));
            }
            (Self::Derived(field, derive), Direction::Up)
                if path::get(object, field) == derive(object).as_ref() =>
            {
                path::take(object, field);
            }
            (Self::Derived(field, derive), Direction::Down) => {
                if let (None, Some(value)) = (path::get(object, field), derive(object)) {
                    path::put(object, field, value);
                }
            }
            (Self::Implied(field, value), Direction::Up)
                if path::get(object, field).is_none() && *object != json!({}) =>
            {
                path::put(object, field, (*value).into());
            }
            (Self::Unset(field, zero), Direction::Up) if path::get(object, field) == Some(zero) => {
                path::take(object, field);
            }
            (Self::Computed(wanted, compute), _) if *wanted == direction => {
                compute(object).map_err(|cause| Error::Field { field: at.to_owned(), cause })?;
            }
            _ => {}
        }
        Ok(())
    }

    fn undo_in_schema(&self, object: &mut Value) {
        match self {
            Self::Within(path, changes) => {
                if let Some(inner) = schema::find(object, path) {
                    undo_in_schema(changes, inner);
                }
            }
            Self::Moved { old, new, form } if old == new => {
                if let Some(field) = schema::find(object, new) {
                    *field = form.schema(field.take());
                }
            }
            Self::Moved { old, new, form } => {
                if let Some(field) = schema::take(object, new) {
                    schema::put(object, old, form.schema(field));
                }
            }
            Self::Added(field) => drop(schema::take(object, field)),
            Self::Removed(field, shape) | Self::Retired(field, shape) => {
                schema::put(object, field, shape.clone())
            }
            Self::Implied(field, _) => schema::make_optional(object, field),
            Self::Optional(fields) => fields.iter().for_each(|field| schema::make_optional(object, field)),
            Self::Needed(field) => {
                schema::make_optional(object, field);
                let rule = json!({ "rule": format!("self.?{}.hasValue()", field.replace('.', ".?")), "message": format!("give {field}") });
                let others = object["x-kubernetes-validations"].as_array().into_iter().flatten().cloned();
                object["x-kubernetes-validations"] = others.chain([rule]).collect();
            }
            Self::Declared(field, keywords) => {
                if let Some(field) = schema::find(object, field) {
                    json_patch::merge(field, keywords);
                }
            }
            Self::Reworded(stored, older) => {
                let rules = object.get_mut("x-kubernetes-validations").and_then(Value::as_array_mut);
                for part in rules.into_iter().flatten().filter_map(Value::as_object_mut).flatten() {
                    *part.1 = crate::text(part.1).replace(stored, older).into();
                }
            }
            Self::Derived(..) | Self::Unset(..) | Self::Computed(..) => {}
        }
    }
}
