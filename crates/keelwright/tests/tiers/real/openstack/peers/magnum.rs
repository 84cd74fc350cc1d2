//! Magnum with its Cluster API driver, on our controllers. The `openstack` client follows the guide.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;

use keelwright_harness::fleet::{items, move_to};
use keelwright_harness::{Run, TestPlane, Tethered, free_address, peer, wait_for};
use serde_json::{Value, json};

use super::Servers;
use crate::manual::blocks_of;
use crate::plane::peers::{VERSIONS, is_available, names};
use crate::real::openstack::cluster::island;
use crate::real::openstack::in_lab;
use crate::real::openstack::project::{PASSWORD, Project, User};
use crate::real::openstack::proxy::Service::{Keystone, Nova};

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tiers/real/openstack/peers/magnum/serve.py");
const SETTINGS: &str = include_str!("magnum/magnum.conf");
const PARTS: &str = "clusters,machines,openstackclusters,openstackmachines,openstackservers";

struct Magnum {
    folder: tempfile::TempDir,
    port: u16,
    /// Its entry in Keystone's catalog.
    service: String,
}

impl Magnum {
    fn new(project: &Project) -> Self {
        let (folder, port, admin) = (tempfile::tempdir().unwrap(), free_address().port(), User::admin());
        let account = format!(
            "auth_type = password\nauth_url = {}/v3\nusername = admin\npassword = {PASSWORD}\nproject_name = admin\n\
             user_domain_id = default\nproject_domain_id = default",
            Keystone.url()
        );
        let settings =
            SETTINGS.replace("{account}", &account).replace("{folder}", folder.path().to_str().unwrap());
        let settings = settings.replace("{environment}", peer("magnum").to_str().unwrap());
        fs::write(folder.path().join("magnum.conf"), settings).unwrap();
        fs::write(folder.path().join("clouds.yaml"), project.clouds_yaml()).unwrap();

        let service = admin.create(Keystone, "/v3/services", "service", json!({ "type": "container-infra" }));
        let url = format!("http://127.0.0.1:{port}/v1");
        let endpoint =
            json!({ "service_id": service, "region_id": "RegionOne", "interface": "public", "url": url });
        admin.create(Keystone, "/v3/endpoints", "endpoint", endpoint);
        Self { folder, port, service }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn in_its_environment(&self, run: Run) -> Run {
        let path = std::env::join_paths([peer("magnum/bin"), "/usr/bin".into(), "/bin".into()]).unwrap();
        run.env("PATH", path).env("HOME", self.folder.path()).env("TMPDIR", self.folder.path())
    }

    /// Starts it with `plane` as its management cluster, whose kubeconfig gets Magnum's namespace.
    fn serve(&self, plane: &TestPlane) -> Tethered {
        plane.kubectl("config set-context --current --namespace magnum-system").ok();
        let server = Run::new(peer("magnum/bin/python"), "").arg(SERVER).arg(self.port.to_string());
        let server =
            server.arg("--config-file").arg(self.file("magnum.conf")).env("KUBECONFIG", plane.kubeconfig());
        // The driver's pool of green threads hangs in a conductor that has real ones.
        let server = server.env("EVENTLET_THREADPOOL_SIZE", "0");
        let process = plane.tether("magnum", &self.in_its_environment(server));
        wait_for("Magnum", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
        process
    }

    #[track_caller]
    fn shell(&self, script: &str) -> String {
        let shell = self.in_its_environment(Run::new("/bin/bash", "-euc").arg(script));
        let shell = shell.env("OS_CLOUD", "lab").env("OS_CLIENT_CONFIG_FILE", self.file("clouds.yaml"));
        shell.env("IMAGE", "node").env("NEW_IMAGE", "node").ok()
    }

    /// The status of each cluster, such as `CREATE_COMPLETE`.
    fn statuses(&self) -> String {
        let statuses = self.shell("openstack coe cluster list -f value -c status");
        assert!(!statuses.contains("FAILED"), "{}", self.shell("openstack coe cluster show east"));
        statuses.trim().to_owned()
    }
}

impl Drop for Magnum {
    fn drop(&mut self) {
        User::admin().try_call("DELETE", Keystone, &format!("/v3/services/{}", self.service), Value::Null);
    }
}

#[test]
#[ignore = "long, peers, real"]
fn magnum_creates_resizes_upgrades_and_deletes_a_cluster_across_a_move() {
    in_lab(|| {
        let (project, first) = (&Project::new(), &TestPlane::start());
        let (magnum, empty) = (&Magnum::new(project), project.inventory());
        let [template, create, grow, upgrade, delete] = blocks_of("magnum", "sh").try_into().unwrap();
        let [old, new] = VERSIONS;
        let process = magnum.serve(first);
        magnum.shell(&template);
        stays_without_a_floating_ip_on_a_network_with_no_router(magnum, project, first);

        magnum.shell(&create);
        let servers = Servers::of(project, first);
        let completes = |plane, status: &str, machines, version| {
            servers.run_until(status, plane, || {
                is_available(plane, machines, version) && magnum.statuses() == status
            });
        };
        completes(first, "CREATE_COMPLETE", 2, old);
        for (command, machines) in grow.lines().zip([3, 4]) {
            magnum.shell(command);
            completes(first, "UPDATE_COMPLETE", machines, old);
        }
        first.writes_at_rest(|| is_available(first, 4, old));

        let holdings = |plane| (names(plane, &format!("{PARTS},secrets")), project.inventory());
        let (before, second) = (holdings(first), &TestPlane::start());
        drop(process);
        move_to(first, second, "--namespace magnum-system").ok();
        let _process = magnum.serve(second);
        completes(second, "UPDATE_COMPLETE", 4, old);
        assert_eq!(holdings(second), before);

        magnum.shell(&upgrade);
        completes(second, "UPDATE_COMPLETE", 4, new);

        magnum.shell(&delete);
        servers.run_until("the deletion", second, || {
            items(second, PARTS).is_empty() && magnum.statuses().is_empty()
        });
        assert_eq!(project.inventory(), empty);
        assert_eq!(project.user.get(Nova, "/v2.1/os-server-groups")["server_groups"], json!([]));
        wait_for("its Secrets to go", || names(second, "secrets").is_empty());
    });
}

fn stays_without_a_floating_ip_on_a_network_with_no_router(
    magnum: &Magnum,
    project: &Project,
    plane: &TestPlane,
) {
    let (network, subnet) = island(&project.user);
    let before = project.inventory();
    magnum.shell(&format!(
        "openstack coe cluster create east --cluster-template {} --fixed-network {network} --fixed-subnet {subnet}",
        VERSIONS[0]
    ));
    wait_for("Magnum to name the missing route", || {
        let reason = magnum.shell("openstack coe cluster show east -f value -c status_reason");
        reason.contains("NoRouteToExternalNetwork") && reason.contains(&subnet)
    });
    assert_eq!(project.inventory(), before);

    magnum.shell("openstack coe cluster delete east");
    wait_for("the deletion", || items(plane, PARTS).is_empty() && magnum.statuses().is_empty());
    assert_eq!(project.inventory(), before);
    magnum.shell(&format!("openstack network delete {network}"));
}
