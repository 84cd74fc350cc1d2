//! Whether a node's static pods are as kubeadm would write them. An upgrade writes them anew, and would lose an edit.

use std::collections::{BTreeMap, BTreeSet};

use keelwright_manifest::yaml;
use serde_json::Value;

pub(crate) const COMPONENTS: [&str; 4] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// kubeadm gives these the members at the time of the join.
const JOIN_FLAGS: [&str; 2] = ["--initial-cluster", "--initial-cluster-state"];
/// kubeadm mounts those of these folders that exist at the time.
const CERTIFICATE_FOLDERS: [&str; 5] = [
    "/etc/ca-certificates",
    "/etc/pki",
    "/etc/ssl/certs",
    "/usr/local/share/ca-certificates",
    "/usr/share/ca-certificates",
];

/// The settings in which a component's manifest differs, by name. Their values may be secret.
pub(crate) fn edits(files: &BTreeMap<String, String>, component: &str) -> BTreeSet<String> {
    let [present, expected] = ["static", "expected"].map(|sort| {
        let pod = files.get(&format!("{sort}/{component}.yaml")).and_then(|text| yaml::parse(text).ok());
        settings(&pod.unwrap_or_default())
    });
    present.symmetric_difference(&expected).map(|(name, _)| name.clone()).collect()
}

/// The manifests that are not kubeadm's.
pub(crate) fn others(files: &BTreeMap<String, String>) -> impl Iterator<Item = &str> {
    let names = files.keys().filter_map(|name| name.strip_prefix("static/"));
    names.filter(|name| !name.strip_suffix(".yaml").is_some_and(|stem| COMPONENTS.contains(&stem)))
}

fn settings(pod: &Value) -> BTreeSet<(String, String)> {
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut found = BTreeSet::new();
    for container in items(&pod["spec"]["containers"]) {
        found.insert(("the image".to_owned(), text(&container["image"])));
        found.insert(("the resources".to_owned(), container["resources"].to_string()));
        for word in items(&container["command"]).iter().chain(&items(&container["args"])).map(text) {
            let (flag, value) = word.split_once('=').unwrap_or((&word, ""));
            found.extend((!JOIN_FLAGS.contains(&flag)).then(|| (flag.to_owned(), value.to_owned())));
        }
        // kubeadm hands on the proxy variables of whoever runs it.
        let variables = items(&container["env"])
            .into_iter()
            .filter(|one| !text(&one["name"]).to_lowercase().ends_with("_proxy"));
        found.extend(variables.map(|one| (format!("the variable {}", text(&one["name"])), one.to_string())));
    }
    let paths = items(&pod["spec"]["volumes"]).into_iter().map(|volume| text(&volume["hostPath"]["path"]));
    let paths = paths.filter(|path| !CERTIFICATE_FOLDERS.iter().any(|folder| path.starts_with(folder)));
    found.extend(paths.map(|path| (format!("the volume {path}"), String::new())));
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_is_named_without_its_value_and_a_join_is_no_edit() {
        let pod =
            |rest: &str| format!("spec: {{containers: [{{image: a, command: [etcd, --a=1, {rest}]}}]}}");
        let files = [
            ("static/etcd.yaml", pod("--b=secret, --initial-cluster=x")),
            ("expected/etcd.yaml", pod("--b=2")),
        ];
        let files = files.map(|(name, text)| (name.to_owned(), text)).into();
        assert_eq!(edits(&files, "etcd"), ["--b".to_owned()].into());
    }
}
