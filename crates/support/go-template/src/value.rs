//! Values, with as much of their Go types as a template can observe.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, sync::Arc};

use crate::version::Version;

#[derive(Clone)]
pub(crate) enum Value {
    Nil,
    Bool(bool),
    /// With the name of its Go type: `int`, `int64`, `uint64` or `uint8`.
    Int(i64, &'static str),
    Float(f64),
    Text(Arc<str>),
    List(Rc<List>),
    Map(Rc<Map>),
    Version(Rc<Version>),
}

pub(crate) const ANY_LIST: &str = "[]interface {}";
pub(crate) const TEXT_LIST: &str = "[]string";
pub(crate) const ANY_MAP: &str = "map[string]interface {}";
pub(crate) const TEXT_MAP: &str = "map[string]string";

pub(crate) struct List {
    pub(crate) items: Vec<Value>,
    pub(crate) go_type: &'static str,
    /// Empty like any other empty list, but `null` in JSON.
    pub(crate) is_nil: bool,
}

pub(crate) type Entries = BTreeMap<Arc<str>, Value>;

/// Shared and mutable, as in Go: `set` is seen through every variable that holds the map.
pub(crate) struct Map {
    pub(crate) entries: RefCell<Entries>,
    pub(crate) go_type: &'static str,
}

impl Map {
    pub(crate) fn get(&self, key: &str) -> Option<Value> {
        self.entries.borrow().get(key).cloned()
    }
}

impl Value {
    pub(crate) fn int(number: i64) -> Self {
        Self::Int(number, "int")
    }

    pub(crate) fn int64(number: i64) -> Self {
        Self::Int(number, "int64")
    }

    pub(crate) fn is_nil(&self) -> bool {
        matches!(self, Self::Nil)
    }

    pub(crate) fn is_true(&self) -> bool {
        match self {
            Self::Nil => false,
            Self::Bool(truth) => *truth,
            Self::Int(number, _) => *number != 0,
            Self::Float(number) => *number != 0.0,
            _ => self.len() != Some(0),
        }
    }

    pub(crate) fn len(&self) -> Option<usize> {
        match self {
            Self::Text(text) => Some(text.len()),
            Self::List(list) => Some(list.items.len()),
            Self::Map(map) => Some(map.entries.borrow().len()),
            _ => None,
        }
    }

    pub(crate) fn go_type(&self) -> &'static str {
        match self {
            Self::Nil => "<nil>",
            Self::Bool(_) => "bool",
            Self::Int(_, go_type) => go_type,
            Self::Float(_) => "float64",
            Self::Text(_) => "string",
            Self::List(list) => list.go_type,
            Self::Map(map) => map.go_type,
            Self::Version(_) => "*semver.Version",
        }
    }

    pub(crate) fn go_kind(&self) -> &'static str {
        match self {
            Self::Nil => "invalid",
            Self::List(_) => "slice",
            Self::Map(_) => "map",
            Self::Version(_) => "ptr",
            scalar => scalar.go_type(),
        }
    }

    /// For errors.
    pub(crate) fn description(&self) -> &'static str {
        if self.is_nil() { "a missing value" } else { self.go_type() }
    }
}
