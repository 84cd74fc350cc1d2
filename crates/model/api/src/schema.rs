//! How API types are declared, and the bounds that their schemas can carry.

use schemars::{Schema, transform::Transform};
use serde_json::{Map, Value, json};

/// Declares structs whose fields are split into `required` and `optional` ones.
///
/// An optional field may be absent from JSON, is left out while it has its default value, and is never
/// `null`. A `where` clause adds [`Bounds`] to the schema of a struct or field. Doc comments become the
/// descriptions that `kubectl explain` prints.
///
/// The title and the deprecation are for `crds/unread_fields.rs`.
macro_rules! objects {
    ($(
        $(#[$($attribute:tt)*])*
        pub struct $name:ident $(where ($bounds:expr))? {
            $(required {$(
                $(#[$($required_attribute:tt)*])*
                $required:ident: $required_type:ty $(where $required_bounds:expr)?,
            )+})?
            $(optional {$(
                $(#[$($optional_attribute:tt)*])*
                $optional:ident: $optional_type:ty $(where $optional_bounds:expr)?,
            )+})?
        }
    )+) => {$(
        #[derive(Clone, Debug, Default, PartialEq)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $(#[schemars(transform = $bounds)])?
        $(#[$($attribute)*])*
        pub struct $name {
            $($(
                $(#[$($required_attribute)*])*
                $(#[schemars(transform = $required_bounds)])?
                #[cfg_attr(test, schemars(title = concat!(module_path!(), " ", stringify!($name.$required))))]
                #[cfg_attr(feature = "deprecate-fields", deprecated = concat!(module_path!(), " ", stringify!($name.$required)))]
                pub $required: $required_type,
            )+)?
            $($(
                $(#[$($optional_attribute)*])*
                #[serde(default, skip_serializing_if = "crate::schema::is_default")]
                // Next to `default`, this only keeps `null` out of an `Option`'s schema.
                #[schemars(required)]
                $(#[schemars(transform = $optional_bounds)])?
                #[cfg_attr(test, schemars(title = concat!(module_path!(), " ", stringify!($name.$optional))))]
                #[cfg_attr(feature = "deprecate-fields", deprecated = concat!(module_path!(), " ", stringify!($name.$optional)))]
                pub $optional: $optional_type,
            )+)?
        }
    )+};
}

/// Declares enums of strings. The first variant is the default; `= "text"` gives another spelling in JSON.
macro_rules! choices {
    ($(
        $(#[$($attribute:tt)*])*
        pub enum $name:ident { $($variant:ident $(= $text:literal)?),+ $(,)? }
    )+) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        $(#[$($attribute)*])*
        pub enum $name {
            $($(#[serde(rename = $text)])? $variant,)+
        }

        impl $name {
            /// The spelling in JSON.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => [$($text,)? stringify!($variant)][0],)+
                }
            }
        }

        impl Default for $name {
            fn default() -> Self {
                [$(Self::$variant),+][0]
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
    )+};
}

pub(crate) use {choices, objects};

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

const DNS_LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
const WORD: &str = "([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]";

/// Keywords to add to a schema.
#[derive(Default)]
pub(crate) struct Bounds(Map<String, Value>);

impl Bounds {
    fn with(mut self, keyword: &str, value: impl Into<Value>) -> Self {
        self.0.insert(keyword.to_owned(), value.into());
        self
    }

    /// Lifts the lower bound of a string or list.
    pub(crate) fn or_empty(mut self) -> Self {
        self.0.remove("minLength");
        self.0.remove("minItems");
        self
    }

    pub(crate) fn matching(self, pattern: &str) -> Self {
        self.with("pattern", format!("^{pattern}$"))
    }

    pub(crate) fn at_most(self, maximum: i64) -> Self {
        self.with("maximum", maximum)
    }

    pub(crate) fn at_most_fields(self, maximum: u32) -> Self {
        self.with("maxProperties", maximum)
    }

    pub(crate) fn with_default(self, value: impl Into<Value>) -> Self {
        self.with("default", value)
    }

    pub(crate) fn format(self, format: &str) -> Self {
        self.with("format", format)
    }

    /// Bounds each item of a list.
    pub(crate) fn of(self, items: Bounds) -> Self {
        self.with("items", items.0)
    }

    /// Lets server-side apply merge a list item by item.
    pub(crate) fn keyed_by(self, keys: &[&str]) -> Self {
        self.with("x-kubernetes-list-type", "map").with("x-kubernetes-list-map-keys", keys)
    }

    /// Adds a CEL rule, and the message that the user gets when it does not hold.
    pub(crate) fn rule(mut self, rule: &str, message: &str) -> Self {
        merge(&mut self.0, "x-kubernetes-validations", &json!([{ "rule": rule, "message": message }]));
        self
    }

    pub(crate) fn immutable(self) -> Self {
        self.rule("self == oldSelf", "cannot be changed")
    }

    /// Lets an object have at most one of two fields.
    pub(crate) fn either(self, one: &str, other: &str) -> Self {
        self.rule(
            &format!("!has(self.{one}) || !has(self.{other})"),
            &format!("give {one} or {other}, not both"),
        )
    }
}

impl Transform for Bounds {
    fn transform(&mut self, schema: &mut Schema) {
        for (keyword, value) in &self.0 {
            merge(schema.ensure_object(), keyword, value);
        }
    }
}

fn merge(schema: &mut Map<String, Value>, keyword: &str, value: &Value) {
    match (schema.get_mut(keyword), value) {
        (Some(Value::Array(present)), Value::Array(more)) => present.extend_from_slice(more),
        (Some(Value::Object(present)), Value::Object(more)) => {
            more.iter().for_each(|(keyword, value)| merge(present, keyword, value));
        }
        _ => drop(schema.insert(keyword.to_owned(), value.clone())),
    }
}

/// A string of 1 to `max` characters.
pub(crate) fn text(max: u32) -> Bounds {
    not_blank().with("maxLength", max)
}

pub(crate) fn not_blank() -> Bounds {
    Bounds::default().with("minLength", 1)
}

/// A list of 1 to `max` items.
pub(crate) fn list(max: u32) -> Bounds {
    Bounds::default().with("minItems", 1).with("maxItems", max)
}

/// A list without repeats, which server-side apply merges item by item.
pub(crate) fn set() -> Bounds {
    Bounds::default().with("x-kubernetes-list-type", "set")
}

pub(crate) fn at_least(minimum: i64) -> Bounds {
    Bounds::default().with("minimum", minimum)
}

/// An object with at least one field.
pub(crate) fn not_empty() -> Bounds {
    Bounds::default().with("minProperties", 1)
}

/// An object that server-side apply replaces as a whole.
pub(crate) fn atomic() -> Bounds {
    Bounds::default().with("x-kubernetes-map-type", "atomic")
}

pub(crate) fn any_json() -> Bounds {
    Bounds::default().with("x-kubernetes-preserve-unknown-fields", true)
}

/// An object that must have these fields when stored, although Rust code may leave them out.
pub(crate) fn stored_with(fields: &[&str]) -> Bounds {
    Bounds::default().with("required", fields)
}

pub(crate) fn defaults_to(value: impl Into<Value>) -> Bounds {
    Bounds::default().with_default(value)
}

pub(crate) fn matching(pattern: &str) -> Bounds {
    Bounds::default().matching(pattern)
}

pub(crate) fn rule(rule: &str, message: &str) -> Bounds {
    Bounds::default().rule(rule, message)
}

pub(crate) fn port() -> Bounds {
    at_least(1).at_most(65535)
}

fn subdomain() -> String {
    format!(r"{DNS_LABEL}(\.{DNS_LABEL})*")
}

pub(crate) fn dns_label() -> Bounds {
    text(63).matching(DNS_LABEL)
}

pub(crate) fn dns_name(max: u32) -> Bounds {
    text(max).matching(&subdomain())
}

pub(crate) fn kind_name() -> Bounds {
    text(63).matching("[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?")
}

pub(crate) fn group_and_version() -> Bounds {
    text(317).matching(&format!("{}/[a-z]([-a-z0-9]*[a-z0-9])?", subdomain()))
}

/// A name with an optional DNS prefix, such as `example.com/Healthy`.
pub(crate) fn qualified_name(max: u32) -> Bounds {
    text(max).matching(&format!("({}/)?{WORD}", subdomain()))
}

pub(crate) fn label_value() -> Bounds {
    text(63).matching(&format!("({WORD})?"))
}

pub(crate) fn quantity() -> Bounds {
    let number = r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)";
    matching(&format!("{number}([KMGTPE]i|[numkMGTPE]|[eE]{number})?"))
}
