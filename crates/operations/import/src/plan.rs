//! Whether a surveyed cluster can be imported, and what would not be preserved.

use std::collections::BTreeSet;

use keelwright_api::replicas::{counted, listed};
use keelwright_contract::MANAGER_RECORD_PREFIX;
use keelwright_contract::key_files::key_files;
use keelwright_object::{ApiObject, Key};
use serde_json::Value;

use crate::error::Error;
use crate::objects::{Builder, Request};
use crate::settings::Settings;
use crate::static_pods::{self, COMPONENTS};
use crate::survey::{NodeSurvey, Survey};

/// kubeadm or the bootstrap gives each node its own.
const PER_NODE_FLAGS: [&str; 6] = [
    "container-runtime-endpoint",
    "hostname-override",
    "node-ip",
    "pod-infra-container-image",
    "provider-id",
    "register-with-taints",
];

pub struct Import {
    /// What the cluster consists of, as sentences.
    pub found: Vec<String>,
    /// What a new node would not get, or Keelwright would do otherwise.
    pub not_preserved: Vec<String>,
    /// The objects that the user would keep in Git.
    pub manifests: Vec<Value>,
    /// These, paused and protected, with the key pairs and each node's objects. They are in the order of creation.
    pub objects: Vec<Value>,
}

impl Import {
    pub fn plan(survey: &Survey, request: &Request) -> Result<Self, Error> {
        let mut settings = Settings::parse(&survey.kubeadm_config)?;
        Error::unless_empty(obstacles(survey, &settings, &request.cluster))?;
        let (control_plane, workers): (Vec<_>, Vec<_>) =
            survey.nodes.iter().partition(|node| node.is_control_plane());
        let first = control_plane.first().ok_or_else(|| Error::refused("it has no control plane Node"))?;
        settings.drop_default_repository(first.files.get("defaults").map_or("", String::as_str));

        let describe = |node: &NodeSurvey| {
            let role = if node.is_control_plane() { "a control plane node" } else { "a worker" };
            let host = node.host.as_ref().map_or("", |(host, _)| host.name());
            format!("Node {} is {role} at {}, on Host {host}.", node.node.name(), node.version())
        };
        let headline = format!(
            "Kubernetes {} runs at {}, with {} and {}.",
            settings.version,
            settings.endpoint.authority().unwrap_or_default(),
            counted(control_plane.len(), "control plane node"),
            counted(workers.len(), "worker")
        );
        let builder = Builder { request, settings: &settings, control_plane, workers };
        Ok(Self {
            found: [headline].into_iter().chain(survey.nodes.iter().map(describe)).collect(),
            not_preserved: not_preserved(survey, &settings),
            manifests: builder.manifests(),
            objects: builder.objects(),
        })
    }
}

fn obstacles(survey: &Survey, settings: &Settings, cluster: &Key) -> Vec<String> {
    let mut found: Vec<_> =
        survey.nodes.iter().flat_map(|node| of_node(node, survey, settings, cluster)).collect();
    if survey.nodes.iter().any(|node| node.host.is_none()) {
        found.extend(survey.silent_hosts.iter().cloned());
    }
    let members = survey.nodes.iter().filter(|node| node.is_control_plane()).count();
    if members % 2 == 0 {
        found.push(format!("it has {members} control plane nodes, and etcd needs an odd number"));
    }
    found.extend(survey.managed_as.iter().filter(|name| **name != cluster.name).map(|name| {
        format!(
            "Keelwright has managed it as Cluster {name}. Use that name or, if no management cluster has it any more, \
             delete its ConfigMap kube-system/{MANAGER_RECORD_PREFIX}{name}"
        )
    }));
    found
}

fn of_node(node: &NodeSurvey, survey: &Survey, settings: &Settings, cluster: &Key) -> Vec<String> {
    let name = node.node.name();
    let Some((host, report)) = &node.host else {
        return vec![format!(
            "Node {name} is no Host of namespace {}; add it with `keelwright host add`",
            cluster.namespace
        )];
    };
    let mut found = Vec::new();
    let mut conditions = node.node.status.iter().flat_map(|status| &status.conditions).flatten();
    if !conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True") {
        found.push(format!("Node {name} is not Ready"));
    }
    let own = Key::new(&cluster.namespace, Builder::machine_name(cluster, node));
    let user = survey.host_machines.iter().filter(|machine| machine.key() != own).find(|machine| {
        let refers_to_it = machine.namespace() == host.namespace()
            && machine.spec.host_ref.as_ref().is_some_and(|it| it.name == host.name());
        refers_to_it || report.owner.as_ref().is_some_and(|owner| owner.name == machine.key().to_string())
    });
    found.extend(
        user.map(|machine| format!("Host {} belongs to HostMachine {} already", host.name(), machine.key())),
    );
    if !node.is_control_plane() {
        return found;
    }
    if node.version() != settings.version {
        found.push(format!(
            "Node {name} runs {}, and the cluster {}; finish that upgrade first",
            node.version(),
            settings.version
        ));
    }
    let pairs = key_files(&settings.cluster_configuration).into_iter();
    for path in pairs.flat_map(|pair| [pair.certificate_path].into_iter().chain(pair.key_path)) {
        let first = survey.nodes.iter().find_map(|other| other.files.get(&path));
        match node.files.get(&path) {
            None => found.push(format!("Node {name} lacks {path}, without which no node can be added")),
            own if own != first => found.push(format!("Node {name} has another {path} than the other nodes")),
            _ => {}
        }
    }
    for component in COMPONENTS {
        let edits = Vec::from_iter(static_pods::edits(&node.files, component));
        found.extend((!edits.is_empty()).then(|| {
            format!(
                "on Node {name}, the manifest of {component} differs from what kubeadm-config gives, in {}. An upgrade \
                 would undo that, so put the change into kubeadm-config first",
                edits.join(", ")
            )
        }));
    }
    found
}

fn not_preserved(survey: &Survey, settings: &Settings) -> Vec<String> {
    let mut notes = Vec::new();
    let mut note = |find: &dyn Fn(&NodeSurvey) -> BTreeSet<String>,
                    sentence: &dyn Fn(&str, String) -> String| {
        for thing in survey.nodes.iter().flat_map(find).collect::<BTreeSet<_>>() {
            let nodes =
                survey.nodes.iter().filter(|node| find(node).contains(&thing)).map(|node| node.node.name());
            notes.push(sentence(&thing, listed("Node", nodes)));
        }
    };
    note(&|node| static_pods::others(&node.files).map(Into::into).collect(), &|file, nodes| {
        format!(
            "The static pod {file} of {nodes} is not put on new nodes. Add it to the files of kubeadmConfigSpec."
        )
    });
    note(&kubelet_flags, &|flag, nodes| {
        format!("The kubelet flag --{flag} of {nodes} is not given to new nodes. Add it to kubeletExtraArgs.")
    });
    let own_endpoint = |node: &NodeSurvey| {
        let addresses = node.node.status.iter().flat_map(|status| &status.addresses).flatten();
        addresses
            .map(|one| one.address.clone())
            .filter(|address| Some(address) == settings.endpoint.host.as_ref())
            .collect()
    };
    note(&own_endpoint, &|address, node| {
        format!("The endpoint {address} is the address of {node}, and goes if that Machine is replaced.")
    });
    notes.push("Packages and files that you have put on the nodes are not put on new ones. An upgrade overwrites kubeadm, kubelet and kubectl, so keep your package manager from changing them.".into());
    notes
}

fn kubelet_flags(node: &NodeSurvey) -> BTreeSet<String> {
    let text = node.files.get("/var/lib/kubelet/kubeadm-flags.env").map_or("", String::as_str);
    let flags = text.split([' ', '"']).filter_map(|word| word.strip_prefix("--")?.split('=').next());
    flags.filter(|flag| !PER_NODE_FLAGS.contains(flag)).map(Into::into).collect()
}
