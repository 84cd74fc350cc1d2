//! Resources that appear late, and resources that only bear our mark.

use keelwright_harness::wait_for;
use serde_json::{Value, json};

use super::in_lab;
use super::machines::Site;
use super::project::Project;
use super::proxy::Service::{Cinder, Neutron};
use super::proxy::{Fate, Request};
use super::scene::{condition, shape, text};

const SERVER: &str = "POST /v2.1/servers";

fn sent(project: &Project, wanted: &str) -> Vec<Request> {
    project.proxy.mutations().into_iter().filter(|request| shape(request) == wanted).collect()
}

/// The service gets to a request that a gateway has long given up on.
fn carry_out(project: &Project, request: &Request) {
    project.user.call(&request.method, request.service, &request.path, request.body.clone());
}

#[test]
#[ignore = "real"]
fn copies_of_a_server_s_volume_and_port_are_reported_and_outlive_it() {
    in_lab(|| {
        let site = Site::new();
        let user = &site.project.user;
        site.server("s", "rootVolume", json!({ "sizeGiB": 20 }));
        site.wait_for("openstackserver s", "Ready", "Ready");

        // The lab has no backup service. Restoring a backup gives a new volume the old one's metadata.
        let root = user.get(Cinder, "/v3/volumes/detail?name=s-root")["volumes"][0].take();
        let volume = json!({ "size": 1, "metadata": root["metadata"] });
        let volume = user.create(Cinder, "/v3/volumes", "volume", volume);
        let state = || user.get(Cinder, &format!("/v3/volumes/{volume}"))["volume"]["status"].take();
        wait_for("the copy to be available", || state() == "available");
        let port = user.get(Neutron, "/v2.0/ports?name=s-0")["ports"][0].take();
        let port = json!({ "network_id": port["network_id"], "description": port["description"] });
        let port = user.create(Neutron, "/v2.0/ports", "port", port);

        site.plane.kubectl("annotate openstackserver s example.test/look=now").ok();
        wait_for("both copies to be reported", || {
            let report = condition(&site.plane.get("openstackserver s"), "CopiesFound").to_string();
            report.contains(&volume) && report.contains(&port)
        });
        assert_eq!(condition(&site.plane.get("openstackserver s"), "Waiting"), Value::Null);

        site.delete("openstackserver s");
        let mut expected = site.before.clone();
        expected.entry("volumes").or_default().insert(volume);
        expected.entry("ports").or_default().insert(port);
        assert_eq!(site.project.inventory(), expected);
    });
}

#[test]
#[ignore = "real"]
fn a_server_that_lands_after_a_502_and_a_restart_is_neither_made_twice_nor_left_behind() {
    in_lab(|| {
        let site = Site::new();
        let project = &site.project;
        project
            .proxy
            .strike(|request| if shape(request) == SERVER { Fate::fails(502) } else { Fate::Passes });
        let waits_in_doubt = |name: &str, knows_cause: bool| {
            wait_for(&format!("{name} to wait for its create"), || {
                let waiting = condition(&site.plane.get(&format!("openstackserver {name}")), "Waiting");
                waiting["reason"] == "RequestInDoubt"
                    && text(&waiting["message"]).contains("Nova answered 502") == knows_cause
            });
        };
        for name in ["kept", "deleted"] {
            site.server(name, "tags", json!([]));
            waits_in_doubt(name, true);
        }
        site.plane.kubectl("delete openstackserver deleted --wait=false").ok();
        site.plane.crash("controllers");
        for name in ["kept", "deleted"] {
            waits_in_doubt(name, false);
        }
        assert_eq!(site.gained(), [("ports", 2)].into());

        sent(project, SERVER).iter().for_each(|request| carry_out(project, request));
        site.wait_for("openstackserver kept", "Ready", "Ready");
        site.delete("openstackserver deleted --ignore-not-found");
        assert_eq!((sent(project, SERVER).len(), site.gained()), (2, [("ports", 1), ("servers", 1)].into()));
        site.delete("openstackserver kept");
        assert_eq!(project.inventory(), site.before);
    });
}

#[test]
#[ignore = "long, real"]
fn creates_that_land_after_they_were_repeated_leave_no_duplicate() {
    const CREATES: [&str; 2] = ["POST /v2.0/ports", "POST /v3/volumes"];
    in_lab(|| {
        let site = Site::new();
        let (project, mut to_fail) = (&site.project, CREATES.to_vec());
        project.proxy.strike(move |request| match to_fail.iter().position(|one| *one == shape(request)) {
            Some(index) => {
                to_fail.remove(index);
                Fate::fails(500)
            }
            None => Fate::Passes,
        });
        site.server("s", "rootVolume", json!({ "sizeGiB": 20 }));
        project.proxy.follow("the server", || site.plane.get("openstackserver s")["status"]["ready"] == true);
        let settled = project.inventory();

        CREATES.iter().for_each(|create| carry_out(project, &sent(project, create)[0]));
        site.plane.kubectl("annotate openstackserver s example.test/look=now").ok();
        project.proxy.follow("the duplicates to go", || project.inventory() == settled);
        site.delete("openstackserver s");
        assert_eq!(project.inventory(), site.before);
    });
}
