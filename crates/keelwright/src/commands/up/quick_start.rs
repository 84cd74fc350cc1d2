//! The cluster that `up` makes when it is given no manifest.

use anyhow::Result;
use keelwright_downloads::DEFAULT_KUBERNETES_VERSION;
use keelwright_manifest::{Source, yaml};
use keelwright_object::Object;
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
    Ok(Input { documents, reapply: if version.is_some() { with_only_the_version } else { |_, _| None } })
}

/// The manifest wins over other writers, so it must repeat what they have written.
/// `None` for an object without a version.
fn with_only_the_version(mut body: Value, live: &Object) -> Option<Value> {
    let (pointer, version) = ["/spec/version", "/spec/template/spec/version"]
        .into_iter()
        .find_map(|pointer| Some((pointer, body.pointer(pointer)?.clone())))?;
    take_live_values(&mut body["spec"], &live.body["spec"]);
    let holder = pointer.strip_suffix("/version")?;
    body.pointer_mut(holder)?.as_object_mut()?.insert("version".into(), version);
    Some(body)
}

fn take_live_values(ours: &mut Value, live: &Value) {
    match (ours.as_object_mut(), live.as_object()) {
        (Some(fields), Some(live)) => {
            fields.retain(|name, _| live.contains_key(name));
            fields.iter_mut().for_each(|(name, field)| take_live_values(field, &live[name]));
        }
        _ => *ours = live.clone(),
    }
}

#[cfg(test)]
mod tests {
    use keelwright_object::Resource;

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
    fn repeating_it_changes_nothing_that_the_user_chose_but_the_version() {
        let edited = |version: &str| {
            let text = MANIFEST
                .replace(DEFAULT_KUBERNETES_VERSION, version)
                .replace("replicas: 1", "replicas: 3")
                .replace("kind: DevMachineTemplate", "kind: TheirTemplate")
                .replace("certSANs: [", "certSANs: [theirs, ");
            yaml::parse_all(&text).unwrap()
        };
        let sent = |version| {
            let Input { documents, reapply } = input(version, None).unwrap();
            let live = edited(DEFAULT_KUBERNETES_VERSION).into_iter();
            let live = live.map(|json| Object::from_json(Resource::named("v1", "Any"), json).unwrap());
            let sent =
                documents.iter().zip(live).filter_map(|(ours, live)| reapply(ours.value().clone(), &live));
            sent.collect::<Vec<_>>()
        };
        assert!(sent(None).is_empty());
        let mut expected = edited("v1.33.4");
        expected.retain(|object| object["spec"]["replicas"] == 3);
        assert_eq!((sent(Some("1.33.4")), 2), (expected.clone(), expected.len()));
    }
}
