//! The cluster that `up` makes when it is given no manifest.

use anyhow::Result;
use keelwright_downloads::DEFAULT_KUBERNETES_VERSION;
use keelwright_engine::Object;
use keelwright_manifest::{Source, yaml};
use serde_json::{Value, json};

use super::Input;

const MANIFEST: &str = include_str!("quick-start.yaml");

/// Once it exists the cluster is the user's: repeating `up` changes only a version that is asked for.
pub(super) fn input(version: Option<&str>, namespace: Option<&str>) -> Result<Input> {
    let release = keelwright_downloads::kubernetes(version.unwrap_or(DEFAULT_KUBERNETES_VERSION))?;
    let mut text = MANIFEST.replace(DEFAULT_KUBERNETES_VERSION, release.version);
    if let Some(name) = namespace {
        text += "---\n";
        text +=
            &yaml::to_string(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))?;
    }
    let documents =
        keelwright_manifest::parse(Source { name: "<quick start>".into(), text }, |_| Vec::new())?;
    Ok(Input { documents, reapply: if version.is_some() { with_live_replicas } else { |_, _| None } })
}

/// Only the objects that have replicas have a version.
fn with_live_replicas(mut body: Value, live: &Object) -> Option<Value> {
    *body.pointer_mut("/spec/replicas")? = live.field("/spec/replicas")?;
    Some(body)
}

#[cfg(test)]
mod tests {
    use keelwright_engine::Resource;

    use super::*;
    use crate::apply::OWN_SCHEMAS;

    #[test]
    fn the_quick_start_fits_the_schemas_and_follows_the_default_version() {
        for document in input(None, Some("123")).unwrap().documents {
            assert_eq!(OWN_SCHEMAS.check(&document), []);
        }
        assert_eq!(MANIFEST.matches(&format!(" version: {DEFAULT_KUBERNETES_VERSION}\n")).count(), 2);
    }

    #[test]
    fn repeating_it_keeps_the_replicas_that_the_user_chose() {
        let live = Object::from_json(Resource::named("v1", "Any"), json!({"spec": {"replicas": 3}})).unwrap();
        let sent = |version| {
            let Input { documents, reapply } = input(version, None).unwrap();
            Vec::from_iter(documents.iter().filter_map(|document| reapply(document.value().clone(), &live)))
        };
        assert!(sent(None).is_empty());
        let [control_plane, workers] = sent(Some("1.33.4")).try_into().unwrap();
        assert_eq!([&control_plane["spec"]["replicas"], &workers["spec"]["replicas"]], [3, 3]);
        assert_eq!(
            [&control_plane["spec"]["version"], &workers["spec"]["template"]["spec"]["version"]],
            ["v1.33.4"; 2]
        );
    }
}
