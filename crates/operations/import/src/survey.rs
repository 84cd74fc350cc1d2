//! Reading a cluster, the Hosts of a namespace, and the files of the nodes among them.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod, Secret};
use keelwright_api::hosts::{Host, HostMachine};
use keelwright_api::labels;
use keelwright_client::{Scope, Server};
use keelwright_contract::MANAGER_RECORD_PREFIX;
use keelwright_contract::key_files::key_files;
use keelwright_object::{ApiObject, Kind, Resource};
use keelwright_provider_hosts::ssh::OverSsh;
use keelwright_provider_hosts::{Remote, Report, login};
use keelwright_ssh::Login;
use serde_json::json;

use crate::error::Error;
use crate::settings::Settings;

const HOSTS_AT_ONCE: usize = 32;
const KUBE_SYSTEM: &str = "kube-system";
/// On an API server's pod: its `address:port`.
const ENDPOINT: &str = "kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint";

#[derive(Default)]
pub struct Survey {
    /// The text of the cluster's ClusterConfiguration.
    pub kubeadm_config: String,
    /// The names under which Keelwright has managed the cluster.
    pub managed_as: Vec<String>,
    pub nodes: Vec<NodeSurvey>,
    /// Why some Hosts could not be asked which Node they are.
    pub silent_hosts: Vec<String>,
    /// Those of all namespaces.
    pub host_machines: Vec<HostMachine>,
}

#[derive(Default)]
pub struct NodeSurvey {
    pub node: Node,
    pub host: Option<(Host, Report)>,
    /// By path, and what `survey.sh` names otherwise.
    pub files: BTreeMap<String, String>,
}

impl NodeSurvey {
    pub(crate) fn is_control_plane(&self) -> bool {
        self.node.label(labels::NODE_ROLE_CONTROL_PLANE).is_some()
    }

    pub(crate) fn version(&self) -> &str {
        self.node
            .status
            .as_ref()
            .and_then(|status| status.node_info.as_ref())
            .map_or("", |info| &info.kubelet_version)
    }
}

async fn list<K: Kind>(
    server: &dyn Server,
    namespace: Option<&str>,
    labels: Option<&str>,
) -> Result<Vec<K>, Error> {
    let resource = Resource::of::<K>();
    let scope =
        Scope { namespace: namespace.map(Into::into), labels: labels.map(Into::into), ..Scope::default() };
    let items = server
        .list_all(&resource, &scope)
        .await
        .map_err(Error::request(format!("list {}", resource.plural)))?;
    serde_json::from_value(items.into()).map_err(|_| Error::Malformed(format!("some {}", resource.kind)))
}

impl Survey {
    pub async fn read(
        management: &dyn Server,
        namespace: &str,
        workload: &dyn Server,
    ) -> Result<Self, Error> {
        workload.ping().await.map_err(Error::request("reach the cluster that is to be imported"))?;
        let maps: Vec<ConfigMap> = list(workload, Some(KUBE_SYSTEM), None).await?;
        let config = maps.iter().find(|map| map.name() == "kubeadm-config");
        let kubeadm_config = config.and_then(|map| map.data.as_ref()?.get("ClusterConfiguration").cloned());
        let kubeadm_config = kubeadm_config.ok_or_else(|| {
            Error::refused("it has no ConfigMap kube-system/kubeadm-config, so kubeadm did not make it")
        })?;
        let settings = Settings::parse(&kubeadm_config)?;
        let api_servers: Vec<Pod> =
            list(workload, Some(KUBE_SYSTEM), Some("component=kube-apiserver")).await?;

        let ssh = &OverSsh::default();
        let (hosts, silent_hosts) = inspect_all(ssh, management, namespace).await?;
        let nodes = stream::iter(list::<Node>(workload, None, None).await?).map(|node| async {
            let mut found = NodeSurvey { node, ..NodeSurvey::default() };
            if let Some((host, login, report)) =
                hosts.iter().find(|(.., report)| report.address_of(&found.node).is_some())
            {
                found.host = Some((host.clone(), report.clone()));
                found.files =
                    read_files(ssh, login, &found, (&kubeadm_config, &settings), &api_servers).await?;
            }
            Ok::<_, Error>(found)
        });
        Ok(Self {
            nodes: nodes.buffered(HOSTS_AT_ONCE).try_collect().await?,
            managed_as: maps
                .iter()
                .filter_map(|map| Some(map.name().strip_prefix(MANAGER_RECORD_PREFIX)?.into()))
                .collect(),
            host_machines: list(management, None, None).await?,
            kubeadm_config,
            silent_hosts,
        })
    }
}

async fn inspect_all(
    ssh: &OverSsh,
    management: &dyn Server,
    namespace: &str,
) -> Result<(Vec<(Host, Login, Report)>, Vec<String>), Error> {
    let secrets: &Vec<Secret> = &list(management, Some(namespace), None).await?;
    let inspections =
        stream::iter(list::<Host>(management, Some(namespace), None).await?).map(|host| async move {
            let secret = secrets.iter().find(|secret| secret.name() == host.spec.ssh_key_secret_name);
            let failed = |cause: String| format!("Host {}: {cause}", host.name());
            let login = login::of(&host.spec, secret).map_err(|wait| failed(wait.message))?;
            let report = ssh.inspect(&login).await.map_err(|error| failed(error.to_string()))?;
            Ok((host, login, report))
        });
    let (mut reached, mut silent) = (Vec::new(), Vec::new());
    for inspection in inspections.buffered(HOSTS_AT_ONCE).collect::<Vec<_>>().await {
        inspection.map_or_else(|why| silent.push(why), |found| reached.push(found));
    }
    Ok((reached, silent))
}

async fn read_files(
    ssh: &OverSsh,
    login: &Login,
    found: &NodeSurvey,
    (kubeadm_config, settings): (&str, &Settings),
    api_servers: &[Pod],
) -> Result<BTreeMap<String, String>, Error> {
    let name = found.node.name();
    let mut arguments = vec![String::new()];
    if found.is_control_plane() {
        let pod = api_servers.iter().find(|pod| pod.name() == format!("kube-apiserver-{name}"));
        let endpoint: SocketAddr =
            pod.and_then(|pod| pod.annotation(ENDPOINT)?.parse().ok()).ok_or_else(|| {
                Error::refused(format!(
                    "Node {name} has no API server pod with the annotation that kubeadm gives it"
                ))
            })?;
        arguments[0] =
            format!("{kubeadm_config}\n---\n{}", init_configuration(name, endpoint.ip(), endpoint.port()));
        let pairs = key_files(&settings.cluster_configuration).into_iter();
        arguments.extend(pairs.flat_map(|pair| [pair.certificate_path].into_iter().chain(pair.key_path)));
    }
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let output = ssh.run(login, include_str!("survey.sh"), &arguments, tokio::io::empty()).await;
    let output = output.map_err(|error| Error::refused(format!("Node {name} cannot be read: {error}")))?;
    let file = |line: &str| {
        let (name, content) = line.rsplit_once(' ')?;
        Some((name.to_owned(), String::from_utf8_lossy(&BASE64_STANDARD.decode(content).ok()?).into_owned()))
    };
    Ok(output.lines().filter_map(file).collect())
}

/// The socket is never called. It only keeps kubeadm from looking for one.
fn init_configuration(node: &str, address: IpAddr, port: u16) -> serde_json::Value {
    json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "InitConfiguration",
        "localAPIEndpoint": { "advertiseAddress": address, "bindPort": port },
        "nodeRegistration": { "name": node, "criSocket": "unix:///dev/null" },
    })
}
