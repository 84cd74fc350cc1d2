//! The vSphere provider, with govmomi's vCenter simulator, on our InClusterIPPool.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpStream};

use keelwright_harness::fleet::items;
use keelwright_harness::upstream::Upstream;
use keelwright_harness::{Run, TestPlane, Tethered, free_address, peer, wait_for};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::guests::Guest;
use super::{CLUSTER, Peer, addresses, name, runs_a_cluster, yaml_of};
use crate::plane::providers::published;

const CREDENTIALS: [(&str, &str); 2] = [("VSPHERE_USERNAME", "user"), ("VSPHERE_PASSWORD", "pass")];

struct VCenter {
    address: SocketAddr,
    runtime: Runtime,
    cookie: String,
    _simulator: Tethered,
    _folder: TestPlane,
}

impl VCenter {
    fn start() -> Self {
        let (address, folder) = (free_address(), TestPlane::new());
        std::fs::create_dir_all(folder.home().join("logs")).unwrap();
        let run = Run::new(peer("vsphere/vcsim"), &format!("-l {address} -tls=false -api-version 8.0"));
        let simulator = folder.tether("vcsim", &run.env("TMPDIR", folder.scratch("")));
        wait_for("vCenter", || TcpStream::connect(address).is_ok());
        let runtime = Runtime::new().unwrap();
        let mut vcenter =
            Self { address, runtime, cookie: String::new(), _simulator: simulator, _folder: folder };
        let login = "<userName>user</userName><password>pass</password>";
        let answer = vcenter.call("Login", "SessionManager:SessionManager", login);
        vcenter.cookie =
            answer.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned();
        vcenter
    }

    /// Calls a method of the SOAP API on an object, such as `VirtualMachine:vm-62`.
    fn call(&self, method: &str, object: &str, arguments: &str) -> reqwest::Response {
        let (type_, id) = object.split_once(':').unwrap();
        let body = format!(
            r#"<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance">
               <Body><{method} xmlns="urn:vim25"><_this type="{type_}">{id}</_this>{arguments}</{method}></Body></Envelope>"#
        );
        let request = reqwest::Client::new()
            .post(format!("http://{}/sdk", self.address))
            .header("cookie", &self.cookie);
        self.runtime.block_on(async { request.body(body).send().await }).unwrap().error_for_status().unwrap()
    }

    /// What VMware Tools would do in the guest.
    fn report_address(&self, vm: &str, address: &str) {
        let setting =
            format!(r#"<key>SET.guest.ipAddress</key><value xsi:type="xsd:string">{address}</value>"#);
        self.call(
            "ReconfigVM_Task",
            vm,
            &format!(r#"<spec><extraConfig xsi:type="OptionValue">{setting}</extraConfig></spec>"#),
        );
    }
}

impl Peer for VCenter {
    const PARTS: &str = "vsphereclusters,vspheremachines,vspherevms,ipaddressclaims";

    fn install(&self, upstream: &Upstream, plane: &TestPlane) -> Vec<Tethered> {
        // In a pod, this is a mounted Secret. The cluster has credentials of its own.
        let file = plane.scratch("credentials.yaml");
        std::fs::write(&file, "{}").unwrap();
        vec![upstream.add_provider(
            plane,
            "vsphere",
            &CREDENTIALS,
            &format!("--credentials-file {}", file.display()),
        )]
    }

    fn manifests(&self, plane: &TestPlane, usual: &[(&str, &str)], port: &str) -> Vec<Value> {
        let server = format!("http://{}/sdk", self.address);
        let values = [
            ("CONTROL_PLANE_ENDPOINT_IP", "127.0.0.1"),
            ("CONTROL_PLANE_ENDPOINT_PORT", port),
            ("NAMESERVER", "192.0.2.53"),
            ("VSPHERE_SERVER", &server),
            ("VSPHERE_TLS_THUMBPRINT", ""),
            ("VSPHERE_STORAGE_POLICY", ""),
            ("VSPHERE_DATACENTER", "DC0"),
            ("VSPHERE_DATASTORE", "LocalDS_0"),
            ("VSPHERE_FOLDER", "/DC0/vm"),
            ("VSPHERE_NETWORK", "/DC0/network/VM Network"),
            ("VSPHERE_RESOURCE_POOL", "/DC0/host/DC0_C0/Resources"),
            ("VSPHERE_TEMPLATE", "DC0_C0_RP0_VM0"),
        ];
        let [pool, of_pool] = yaml_of("vsphere");
        let of_pool = Vec::from_iter(
            of_pool.as_object().unwrap().iter().map(|(name, value)| (name.as_str(), value.as_str().unwrap())),
        );
        let template = peer("vsphere/templates/cluster-template-node-ipam.yaml");
        let mut all = published(plane, &[&template], &[usual, &values, &of_pool, &CREDENTIALS].concat());
        all.push(pool);
        all
    }

    fn guests(&self, plane: &TestPlane) -> BTreeMap<String, Guest> {
        let addresses = addresses(plane);
        let guest = |vm: Value| {
            let (reference, uuid) = (vm["status"]["vmRef"].as_str()?, vm["spec"]["biosUUID"].as_str()?);
            if vm["status"]["addresses"].is_null() && vm["metadata"]["deletionTimestamp"].is_null() {
                self.report_address(reference, addresses[&format!("{}-0-0", name(&vm))].trim_matches('"'));
            }
            Some((
                name(&vm).to_owned(),
                Guest { provider_id: format!("vsphere://{uuid}"), labels: json!({}) },
            ))
        };
        items(plane, "vspherevms").into_iter().filter_map(guest).collect()
    }

    fn hosts_in_use(&self, _: &TestPlane) -> usize {
        let text = |answer: reqwest::Response| self.runtime.block_on(answer.text()).unwrap();
        let found = text(self.call(
            "FindByInventoryPath",
            "SearchIndex:SearchIndex",
            "<inventoryPath>/DC0/vm</inventoryPath>",
        ));
        let folder = found.split_once(r#"type="Folder">"#).unwrap().1.split('<').next().unwrap();
        let query = format!(
            r#"<specSet>
                 <propSet><type>VirtualMachine</type><pathSet>name</pathSet></propSet>
                 <objectSet>
                   <obj type="Folder">{folder}</obj>
                   <selectSet xsi:type="TraversalSpec"><type>Folder</type><path>childEntity</path></selectSet>
                 </objectSet>
               </specSet>"#
        );
        text(self.call("RetrieveProperties", "PropertyCollector:propertyCollector", &query))
            .matches(&format!(">{CLUSTER}-"))
            .count()
    }
}

#[test]
#[ignore = "long, peers, upstream"]
fn the_vsphere_provider_runs_a_cluster_through_an_upgrade_and_a_move() {
    runs_a_cluster(VCenter::start);
}
