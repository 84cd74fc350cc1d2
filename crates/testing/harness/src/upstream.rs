//! Cluster API's own programs, from the folder in `KEELWRIGHT_UPSTREAM`. Its managers listen on every interface,
//! so all of this works only [in isolation](crate::isolation).

use std::fs;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use keelwright_admission::registration;
use keelwright_manifest::yaml;
use keelwright_pki::{Authority, KeyAlgorithm, Leaf, Usage};
use serde_json::{Value, json};

use crate::{BareCluster, Run, TestPlane, Tethered, isolation, peer, wait_for};

const FOLDER: &str = "KEELWRIGHT_UPSTREAM";
const ALGORITHM: KeyAlgorithm = KeyAlgorithm::EcdsaP256;
const VALIDITY: Duration = Duration::from_hours(24);

/// Each provider's label, its name and type for `clusterctl`, its manifests and its manager.
const PROVIDERS: [[&str; 5]; 3] = [
    ["cluster-api", "cluster-api", "CoreProvider", "core-components.yaml", "core-manager"],
    [
        "bootstrap-kubeadm",
        "kubeadm",
        "BootstrapProvider",
        "bootstrap-components.yaml",
        "kubeadm-bootstrap-manager",
    ],
    [
        "control-plane-kubeadm",
        "kubeadm",
        "ControlPlaneProvider",
        "control-plane-components.yaml",
        "kubeadm-control-plane-manager",
    ],
];

pub struct Upstream(PathBuf);

/// Runs the calling test again in a namespace of its own, and there runs `test`.
pub fn with_upstream(test: impl FnOnce(&Upstream)) {
    let upstream = Upstream::from_env().expect("this test needs KEELWRIGHT_UPSTREAM");
    if isolation::is_inside() {
        return test(&upstream);
    }
    assert!(isolation::launcher().arg("true").succeeds(), "this test needs user namespaces and ip");
    isolation::repeat_test(isolation::launcher());
}

impl Upstream {
    pub fn from_env() -> Option<Self> {
        std::env::var_os(FOLDER).map(|folder| Self(folder.into()))
    }

    /// Aimed at `plane`, with no settings but those that [`Self::offer`] has left there.
    pub fn clusterctl(&self, plane: &TestPlane, arguments: &str) -> Run {
        assert!(isolation::is_inside(), "clusterctl must have no route out");
        let mut run = Run::new(self.0.join("clusterctl"), arguments);
        run.0.env_clear();
        run.env("HOME", plane.scratch("clusterctl"))
            .env("CLUSTERCTL_DISABLE_VERSIONCHECK", "true")
            .env("KUBECONFIG", plane.kubeconfig())
            .env("GOPROXY", "off")
            .env("CLUSTER_TOPOLOGY", "true")
            .env("EXP_KUBEADM_BOOTSTRAP_FORMAT_IGNITION", "true")
            .env("EXP_MACHINE_TAINT_PROPAGATION", "true")
    }

    /// Gives `clusterctl` a local repository with one release of a provider, and returns that release's folder.
    pub fn offer(
        plane: &TestPlane,
        [label, name, type_]: [&str; 3],
        version: &str,
        components: &str,
    ) -> PathBuf {
        let home = plane.scratch("clusterctl");
        let (release, settings) =
            (home.join(label).join(version), home.join(".config/cluster-api/clusterctl.yaml"));
        for folder in [&release, settings.parent().unwrap()] {
            fs::create_dir_all(folder).unwrap();
        }
        fs::write(release.join("components.yaml"), components).unwrap();
        let [major, minor] =
            [0, 1].map(|place| version[1..].split('.').nth(place).unwrap().parse::<u32>().unwrap());
        let metadata = json!({
            "apiVersion": "clusterctl.cluster.x-k8s.io/v1alpha3",
            "kind": "Metadata",
            "releaseSeries": [{ "major": major, "minor": minor, "contract": "v1beta2" }],
        });
        fs::write(release.join("metadata.yaml"), metadata.to_string()).unwrap();

        let mut all: Value = fs::read(&settings)
            .map_or(json!({ "providers": [] }), |json| serde_json::from_slice(&json).unwrap());
        let providers = all["providers"].as_array_mut().unwrap();
        providers.retain(|other| other["name"] != name || other["type"] != type_);
        providers.push(json!({ "name": name, "type": type_, "url": release.join("components.yaml") }));
        fs::write(settings, all.to_string()).unwrap();
        release
    }

    /// `clusterctl init` looks up the contract of the core provider's release, which it would download.
    pub fn offer_our_core(plane: &TestPlane) {
        let core = plane.get("provider cluster-api -n keelwright-system");
        Self::offer(
            plane,
            ["cluster-api", "cluster-api", "CoreProvider"],
            core["version"].as_str().unwrap(),
            "",
        );
    }

    /// `clusterctl init` of the core and kubeadm providers. Once their webhooks listen, it returns the processes
    /// that stand in for their pods.
    pub fn install(&self, cluster: &BareCluster) -> Vec<Tethered> {
        self.install_as(cluster, &cluster.plane().kubeconfig())
    }

    /// As [`Self::install`], with the managers' own kubeconfig.
    pub fn install_as(&self, cluster: &BareCluster, kubeconfig: &Path) -> Vec<Tethered> {
        let (plane, version) = (cluster.plane(), version(&self.0));
        for [label, name, type_, components, _] in PROVIDERS {
            Self::offer(plane, [label, name, type_], &version, &read(&self.0.join(components)));
        }
        stand_in_for_cert_manager(plane);
        self.clusterctl(plane, "init").ok();
        PROVIDERS
            .map(|[label, .., manager]| start(plane, label, Run::new(self.0.join(manager), ""), kubeconfig))
            .into()
    }

    /// `clusterctl init` of an infrastructure provider among the [peers](crate::peer), and the process of its manager.
    pub fn add_provider(
        &self,
        plane: &TestPlane,
        name: &str,
        variables: &[(&str, &str)],
        flags: &str,
    ) -> Tethered {
        let (folder, label) = (peer(name), format!("infrastructure-{name}"));
        let components = read(&folder.join("infrastructure-components.yaml"));
        let release =
            Self::offer(plane, [&label, name, "InfrastructureProvider"], &version(&folder), &components);
        fs::copy(folder.join("metadata.yaml"), release.join("metadata.yaml")).unwrap();
        if plane.kubectl("get provider cluster-api -n keelwright-system").succeeds() {
            Self::offer_our_core(plane);
        }
        stand_in_for_cert_manager(plane);
        let mut init = self.clusterctl(plane, &format!("init --infrastructure {name}"));
        init.0.envs(variables.iter().copied());
        init.ok();
        start(plane, &label, Run::new(folder.join("manager"), flags), &plane.kubeconfig())
    }
}

/// The first release of the newest series that the folder knows.
fn version(folder: &Path) -> String {
    let metadata = yaml::parse(&read(&folder.join("metadata.yaml"))).unwrap();
    let series = metadata["releaseSeries"].as_array().unwrap().iter();
    let (major, minor) =
        series.map(|series| (series["major"].as_u64(), series["minor"].as_u64())).max().unwrap();
    format!("v{}.{}.0", major.unwrap(), minor.unwrap())
}

/// Does the work of a kubelet, kube-proxy and cert-manager for one provider, and waits until its webhooks listen.
fn start(plane: &TestPlane, label: &str, mut manager: Run, kubeconfig: &Path) -> Tethered {
    let parts = |kinds: &str| plane.get(&format!("{kinds} -A -l cluster.x-k8s.io/provider={label}"));
    let service = parts("services")["items"][0]["metadata"].take();
    let [name, namespace] = ["name", "namespace"].map(|field| service[field].as_str().unwrap());
    let external = json!({ "spec": { "type": "ExternalName", "externalName": "127.0.0.1" } });
    plane.kubectl(&format!("patch service {name} -n {namespace} -p {external}")).ok();

    let leaf = Leaf {
        common_name: name,
        organizations: &[],
        hosts: &[&format!("{name}.{namespace}.svc")],
        usage: Usage::Server,
        algorithm: ALGORITHM,
        validity: VALIDITY,
    };
    let authority = Authority::generate(label, ALGORITHM, VALIDITY).unwrap();
    let (pair, certificates) = (authority.issue(&leaf).unwrap(), plane.scratch(label));
    fs::create_dir_all(&certificates).unwrap();
    fs::write(certificates.join("tls.crt"), pair.certificate).unwrap();
    fs::write(certificates.join("tls.key"), pair.key).unwrap();

    let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
    let mut callers = parts("crds,mutatingwebhookconfigurations,validatingwebhookconfigurations");
    connect(&mut callers, name, port, &BASE64_STANDARD.encode(&authority.key_pair().certificate));
    plane.kubectl("replace --validate=false -f -").stdin(&callers.to_string()).ok();

    let pod = &parts("deployments")["items"][0]["spec"]["template"]["spec"];
    let mut arguments: Vec<String> = serde_json::from_value(pod["containers"][0]["args"].clone()).unwrap();
    // Only in a pod does a manager know a namespace for its Lease.
    arguments.push("--leader-elect=false".into());
    manager.0.args(arguments).args(["--diagnostics-address=0", "--health-addr=0"]);
    let run = manager.arg(format!("--webhook-port={port}")).arg("--webhook-cert-dir").arg(certificates);
    let process = plane.tether(label, &run.env("KUBECONFIG", kubeconfig));
    wait_for("a manager's webhooks", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());
    process
}

/// Sends each caller of the Service to `port`, and lets it trust `bundle`.
fn connect(value: &mut Value, service: &str, port: u16, bundle: &str) {
    match value {
        Value::Object(_) if value["service"]["name"] == service => {
            assert_ne!(value["service"]["port"], registration::PORT, "a hand-back left our port behind");
            (value["service"]["port"], value["caBundle"]) = (port.into(), bundle.into());
        }
        Value::Object(members) => {
            members.values_mut().for_each(|member| connect(member, service, port, bundle))
        }
        Value::Array(items) => items.iter_mut().for_each(|item| connect(item, service, port, bundle)),
        _ => {}
    }
}

/// `clusterctl init` downloads cert-manager unless it can create these kinds.
pub fn stand_in_for_cert_manager(plane: &TestPlane) {
    for kind in ["Issuer", "Certificate"] {
        stand_in_for_kind(plane, "cert-manager.io", "v1", kind);
    }
}

/// Installs a CRD that takes any field.
pub fn stand_in_for_kind(plane: &TestPlane, group: &str, version: &str, kind: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema =
        json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": { "name": format!("{plural}.{group}") },
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": { "kind": kind, "plural": plural },
            "versions": [{ "name": version, "served": true, "storage": true, "schema": schema }],
        },
    });
    plane.apply(&crd.to_string());
    wait_for(&format!("the kind {kind}"), || plane.kubectl(&format!("get {plural}.{group}")).succeeds());
}

fn read(path: &Path) -> String {
    assert!(path.exists(), "this test needs {}", path.display());
    fs::read_to_string(path).unwrap()
}
