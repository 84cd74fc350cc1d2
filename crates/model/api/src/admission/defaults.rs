//! Fills in defaults without disturbing anything else.

use serde_json::{Value, json};

use super::Refusal;
use crate::{annotations, labels};

/// An object on its way into the API server.
///
/// It has not met its schema yet, so any value may have the wrong type. Such values are left as they are,
/// for the schema to refuse. Paths are dotted; a map key that may hold dots is passed on its own.
pub(super) struct Draft<'a> {
    object: Value,
    old: Option<&'a Value>,
}

fn find<'v>(object: &'v Value, path: &str) -> &'v Value {
    path.split('.').fold(object, |parent, name| &parent[name])
}

impl<'a> Draft<'a> {
    pub(super) fn new(object: Value, old: Option<&'a Value>) -> Self {
        Self { object, old }
    }

    pub(super) fn into_object(self) -> Value {
        self.object
    }

    /// The value at `path`, or null.
    pub(super) fn get(&self, path: &str) -> &Value {
        find(&self.object, path)
    }

    /// The value at `path` before this update, or null.
    pub(super) fn stored(&self, path: &str) -> &'a Value {
        self.old.map_or(&Value::Null, |old| find(old, path))
    }

    /// The place at `path`, made along with its parents if absent.
    fn place<'p>(&mut self, mut path: impl Iterator<Item = &'p str>) -> Option<&mut Value> {
        path.try_fold(&mut self.object, |parent, name| {
            if parent.is_null() {
                *parent = json!({});
            }
            Some(parent.as_object_mut()?.entry(name).or_insert(Value::Null))
        })
    }

    pub(super) fn set_if_absent(&mut self, path: &str, value: impl Into<Value>) {
        if let Some(place @ Value::Null) = self.place(path.split('.')) {
            *place = value.into();
        }
    }

    pub(super) fn set_key(&mut self, map: &str, key: &str, value: impl Into<Value>) {
        if let Some(place) = self.place(map.split('.').chain([key])) {
            *place = value.into();
        }
    }

    /// Changes the value at `path`, if there is one.
    pub(super) fn edit(&mut self, path: &str, change: impl FnOnce(&mut Value)) {
        if let Some(value) = path.split('.').try_fold(&mut self.object, |parent, name| parent.get_mut(name)) {
            change(value);
        }
    }

    pub(super) fn cluster_name(&self) -> Option<String> {
        self.get("spec.clusterName").as_str().map(str::to_owned)
    }

    /// Keeps the cluster-name label equal to `spec.clusterName`, on kinds that have that field.
    pub(super) fn label_with_cluster(&mut self) {
        if let Some(cluster) = self.cluster_name() {
            self.set_key("metadata.labels", labels::CLUSTER_NAME, cluster);
        }
    }

    pub(super) fn prefix_version(&mut self, path: &str) {
        self.edit(path, |version| match version {
            Value::String(text) if text.starts_with(|c: char| c.is_ascii_digit()) => text.insert(0, 'v'),
            _ => {}
        });
    }

    /// A manifest without `spec.replicas` asks for no number, so it must not delete Machines that exist.
    pub(super) fn keep_replicas(&mut self) {
        self.set_if_absent("spec.replicas", self.stored_replicas().unwrap_or(1));
    }

    fn stored_replicas(&self) -> Option<i64> {
        self.stored("spec.replicas").as_i64()
    }

    /// As [`keep_replicas`](Self::keep_replicas), within the autoscaler's range.
    pub(super) fn default_replicas(&mut self) -> Result<(), Refusal> {
        if !self.get("spec.replicas").is_null() {
            return Ok(());
        }
        let size = |key: &str| {
            let text = self.get("metadata.annotations")[key].as_str()?;
            let number = text.parse::<i32>().ok().filter(|size| *size >= 0).map(i64::from);
            let cause = format!("{key} must be a whole number of Machines, not {text:?}");
            Some(number.ok_or_else(|| Refusal::of("metadata.annotations", cause)))
        };
        match size(annotations::AUTOSCALER_MIN_SIZE).zip(size(annotations::AUTOSCALER_MAX_SIZE)) {
            None => self.keep_replicas(),
            Some((min, max)) => {
                let (min, max) = (min?, max?);
                let replicas = self.stored_replicas().map_or(min, |stored| stored.min(max).max(min));
                self.set_if_absent("spec.replicas", replicas);
            }
        }
        Ok(())
    }
}
