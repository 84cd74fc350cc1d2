//! Classes add an empty list so that later patches can append to it. kubeadm's schemas refuse one that stays empty.

use keelwright_api::bootstrap::KubeadmConfigTemplate;
use keelwright_api::control_plane::KubeadmControlPlaneTemplate;
use keelwright_object::{Kind, Resource};
use serde_json::{Value, json};

/// Takes out the empty lists that mean the same as none. Of other providers' kinds we cannot know which do.
pub(super) fn drop_meaningless(resource: &Resource, template: &mut Value) {
    let meaning = as_typed::<KubeadmConfigTemplate>(resource, template)
        .or_else(|| as_typed::<KubeadmControlPlaneTemplate>(resource, template));
    if let Some(meaning) = meaning {
        drop_absent(template, &meaning);
    }
}

/// Our types keep an empty list only where it means something, as with a Node's taints.
fn as_typed<K: Kind>(resource: &Resource, template: &Value) -> Option<Value> {
    (*resource == Resource::of::<K>())
        .then(|| K::deserialize(template).ok())
        .flatten()
        .map(|typed| json!(typed))
}

fn drop_absent(value: &mut Value, meaning: &Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|name, field| *field != json!([]) || !meaning[name].is_null());
            fields.iter_mut().for_each(|(name, field)| drop_absent(field, &meaning[name]));
        }
        Value::Array(items) => {
            items.iter_mut().enumerate().for_each(|(index, item)| drop_absent(item, &meaning[index]))
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_list_stays_where_it_means_something_or_may() {
        let template = |spec: Value| json!({ "metadata": {}, "spec": { "template": { "spec": spec } } });
        let untainted = json!({ "nodeRegistration": { "taints": [] } });
        let patched = template(
            json!({ "files": [], "users": [{ "name": "a", "sshAuthorizedKeys": [] }], "joinConfiguration": untainted }),
        );
        let cleaned = |resource: Resource| {
            let mut template = patched.clone();
            drop_meaningless(&resource, &mut template);
            template
        };
        assert_eq!(
            cleaned(Resource::of::<KubeadmConfigTemplate>()),
            template(json!({ "users": [{ "name": "a" }], "joinConfiguration": untainted }))
        );
        assert_eq!(cleaned(Resource::named("other.example/v1", "Template")), patched);
    }
}
