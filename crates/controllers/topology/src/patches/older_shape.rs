//! Cluster API serves its kubeadm templates in `v1beta1` with empty objects that nobody wrote, and patches add to them.

use serde_json::{Value, json};

const TEMPLATE: &str = "/spec/template";

/// Each is there whenever its parent is. Parents come first.
const IN_CONFIG: [&str; 11] = [
    "clusterConfiguration/apiServer",
    "clusterConfiguration/controllerManager",
    "clusterConfiguration/dns",
    "clusterConfiguration/etcd",
    "clusterConfiguration/networking",
    "clusterConfiguration/scheduler",
    "initConfiguration/localAPIEndpoint",
    "initConfiguration/nodeRegistration",
    "joinConfiguration/controlPlane/localAPIEndpoint",
    "joinConfiguration/discovery",
    "joinConfiguration/nodeRegistration",
];

/// The objects that were added to a template, as JSON pointers.
pub(super) struct Added(Vec<String>);

pub(super) fn add_empty_objects(template: &mut Value) -> Added {
    let (config, around): (_, &[&str]) = match (template["apiVersion"].as_str(), template["kind"].as_str()) {
        (Some("bootstrap.cluster.x-k8s.io/v1beta1"), Some("KubeadmConfigTemplate")) => {
            ("spec", &["metadata", "spec"])
        }
        (Some("controlplane.cluster.x-k8s.io/v1beta1"), Some("KubeadmControlPlaneTemplate")) => (
            "spec/kubeadmConfigSpec",
            &["metadata", "spec", "spec/kubeadmConfigSpec", "spec/machineTemplate/metadata"],
        ),
        _ => return Added(Vec::new()),
    };
    let around = around.iter().map(|path| format!("{TEMPLATE}/{path}"));
    let within = IN_CONFIG.iter().map(|path| format!("{TEMPLATE}/{config}/{path}"));
    let mut paths =
        Vec::from_iter(["/spec".to_owned(), TEMPLATE.to_owned()].into_iter().chain(around).chain(within));
    paths.retain(|path| {
        let Some((fields, name)) = parent_of(template, path) else { return false };
        !fields.contains_key(name) && fields.insert(name.to_owned(), json!({})).is_none()
    });
    Added(paths)
}

impl Added {
    /// Those that no patch has filled would only make the result differ from the objects that exist.
    pub(super) fn remove_unused(&self, template: &mut Value) {
        for path in self.0.iter().rev() {
            if let Some((fields, name)) = parent_of(template, path)
                && fields.get(name) == Some(&json!({}))
            {
                fields.remove(name);
            }
        }
    }
}

fn parent_of<'a, 'p>(
    template: &'a mut Value,
    path: &'p str,
) -> Option<(&'a mut serde_json::Map<String, Value>, &'p str)> {
    let (parent, name) = path.rsplit_once('/')?;
    Some((template.pointer_mut(parent)?.as_object_mut()?, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_finds_an_object_below_one_that_was_written_and_the_rest_leave_no_trace() {
        let template = |version: &str, config: Value| {
            json!({
                "apiVersion": format!("controlplane.cluster.x-k8s.io/{version}"),
                "kind": "KubeadmControlPlaneTemplate",
                "spec": { "template": { "spec": { "kubeadmConfigSpec": config } } },
            })
        };
        let path = |rest| format!("/spec/template/spec/kubeadmConfigSpec/{rest}");
        let written = json!({ "clusterConfiguration": { "dns": {} } });
        let mut older = template("v1beta1", written.clone());
        let added = add_empty_objects(&mut older);
        assert_eq!(older.pointer(&path("joinConfiguration")), None);
        older.pointer_mut(&path("clusterConfiguration/apiServer")).unwrap()["certSANs"] = json!(["a"]);
        added.remove_unused(&mut older);
        let patched = json!({ "clusterConfiguration": { "dns": {}, "apiServer": { "certSANs": ["a"] } } });
        assert_eq!(older, template("v1beta1", patched));

        assert!(add_empty_objects(&mut template("v1beta2", written)).0.is_empty());
    }
}
