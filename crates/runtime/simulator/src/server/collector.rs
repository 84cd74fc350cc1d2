//! The garbage collector.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use keelwright_client::{Part, Preconditions};
use serde_json::{Value, json};

use super::MemoryServer;
use crate::json::{self, is_deleting, items, text};

pub(super) fn owners(object: &Value) -> &[Value] {
    items(object, "/metadata/ownerReferences")
}

impl MemoryServer {
    /// Deletes each object whose owners' UIDs are all gone, and so on down. An object with an owner left only
    /// loses its references to the others. What admission refuses stays as it is.
    pub fn collect_garbage(&self) {
        let server = Self { collects: false, ..self.clone() };
        loop {
            let version = server.version();
            server.collect_once();
            if server.version() == version {
                return;
            }
        }
    }

    /// Leaves garbage where it is, as while kube-controller-manager is away.
    pub fn stop_collector(&self) {
        self.is_collector_stopped.store(true, Ordering::Relaxed);
    }

    pub fn resume_collector(&self) {
        self.is_collector_stopped.store(false, Ordering::Relaxed);
        self.collect_garbage();
    }

    fn collect_once(&self) {
        let objects = self.snapshot();
        let present: BTreeSet<&str> =
            objects.iter().map(|(_, object)| text(object, "/metadata/uid")).collect();
        for (resource, object) in objects.iter().filter(|(_, object)| !is_deleting(object)) {
            let kept: Vec<_> =
                owners(object).iter().filter(|owner| present.contains(text(owner, "/uid"))).collect();
            if kept.len() == owners(object).len() {
                continue;
            }
            let key = json::key(object);
            let resource_version = Some(text(object, "/metadata/resourceVersion").to_owned());
            if kept.is_empty() {
                let _ = self.delete_now(resource, &key, &Preconditions { uid: None, resource_version });
            } else {
                let patch =
                    json!({ "metadata": { "resourceVersion": resource_version, "ownerReferences": kept } });
                let _ = self.patch_now(resource, &key, Part::Main, &patch);
            }
        }
    }

    /// Removes every reference to this owner.
    pub(super) fn orphan_dependents(&self, uid: &str) {
        for (resource, object) in self.snapshot() {
            let kept: Vec<_> = owners(&object).iter().filter(|owner| owner["uid"] != uid).collect();
            if kept.len() < owners(&object).len() {
                let patch = json!({ "metadata": { "ownerReferences": kept } });
                let _ = self.patch_now(&resource, &json::key(&object), Part::Main, &patch);
            }
        }
    }
}
