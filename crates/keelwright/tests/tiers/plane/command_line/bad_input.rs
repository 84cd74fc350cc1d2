//! Each fault gets one clear message, and nothing is applied.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use keelwright_harness::TestPlane;

use super::{example, line_of, names, small_cluster, up, without_docker};

#[test]
fn faults_in_our_own_kinds_are_found_before_anything_starts() {
    let plane = TestPlane::new();
    let workers = "MachineDeployment/in-memory-workers";
    for (old, new, cause) in [
        ("  replicas: 1\n  selector", "  replicas: 1: 2", "syntax error".to_owned()),
        (
            "  replicas: 1\n  selector",
            "  replcas: 1",
            format!("{workers}: spec.replcas: unknown field; did you mean replicas?"),
        ),
        (
            "  replicas: 1\n  selector",
            "  replicas: one",
            format!("{workers}: spec.replicas: expected an integer, found a string"),
        ),
        (
            "  replicas: 1\n  selector",
            "  replicas: ${COUNT}",
            format!(
                "{workers}: spec.replicas: expected an integer, found a string; substitute the ${{VARIABLES}} first"
            ),
        ),
    ] {
        let manifest = small_cluster().replace(old, &format!("{new}\n  selector"));
        let path = plane.scratch("cluster.yaml");
        fs::write(&path, &manifest).unwrap();
        let problem = format!("{}:{}: {cause}", path.display(), line_of(&manifest, new));
        plane.keelwright("up -f").arg(path).fails_with(&["nothing was applied", &problem]);
    }
    let older = small_cluster().replace("v1beta2", "v1alpha4");
    up(&plane, "", &older).fails_with(&["Cluster/in-memory: apiVersion: ", "for cluster.x-k8s.io/v1beta2"]);
    up(&plane, "", "# nothing\n").fails_with(&["there is no object in"]);
    plane.keelwright("up -f").arg(plane.scratch("absent.yaml")).fails_with(&["absent.yaml: cannot be read"]);
    assert!(!plane.home().exists());
}

const DEFINITION: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: mice.example.test}
spec:
  group: example.test
  names: {kind: Mouse, plural: mice}
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, properties: {tails: {type: integer}}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: fresh}}
";

#[test]
#[ignore = "slow"]
fn what_only_the_server_can_refuse_is_traced_to_its_line_and_nothing_is_applied() {
    let faulty = "
---
apiVersion: v1
kind: Secret
metadata: {name: pin, namespace: fresh}
stringData:
  pin: 86753090
---
apiVersion: v1
kind: ConfigMap
metadata: {name: lost, namespace: nowhere}
---
apiVersion: example.test/v1
kind: Mouse
metadata: {name: jerry}
tail: 1
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Clustr
metadata: {name: typo}
---
";
    let cluster = small_cluster().replace("      clusterName: in-memory", "      clusterName: another");
    let manifest = format!("{DEFINITION}{faulty}{}", cluster.replace("cloud-config", "${FORMAT}"));
    let plane = TestPlane::new();
    let (_, stderr) = up(&plane, "", &manifest).exits_with(1);
    for (needle, problem) in [
        ("pin: 8", "Secret/pin: stringData.pin: expected a string"),
        ("nowhere", "ConfigMap/lost: metadata.namespace: namespaces \"nowhere\" not found"),
        ("tail:", "Mouse/jerry: tail: unknown field; did you mean tails?"),
        ("Clustr", "Clustr/typo: kind: the management cluster does not serve this kind"),
        ("another", "MachineDeployment/in-memory-workers: spec.template.spec.clusterName: "),
        ("${FORMAT}", "KubeadmConfigTemplate/in-memory-workers: spec.template.spec.format: "),
    ] {
        let problem = format!("\n<stdin>:{}: {problem}", line_of(&manifest, needle));
        assert!(stderr.contains(&problem), "expected {problem:?} in:\n{stderr}");
    }
    assert!(stderr.contains("generate yaml") && !stderr.contains("86753090"), "{stderr}");
    assert_eq!(names(&plane, "clusters,devclusters,machinedeployments"), [""; 0]);
    assert!(
        !names(&plane, "namespaces,crds").iter().any(|name| name.contains("fresh") || name.contains("mice"))
    );

    let twice =
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: default}, data: {a: X}}\n---\n";
    up(&plane, "", &(twice.replace('X', "b") + twice))
        .fails_with(&["<stdin>:3: ", "differently, at <stdin>:1"]);
    up(&plane, "-n other", twice).fails_with(&["metadata.namespace: differs from -n other"]);
}

#[test]
fn manifests_are_read_as_kubectl_reads_them() {
    let plane = TestPlane::new();
    let folder = plane.scratch("manifests");
    fs::create_dir(&folder).unwrap();
    let list = "\u{feff}---\napiVersion: v1\nkind: List\nitems:\n\
        - &mouse\n  apiVersion: example.test/v1\n  kind: Mouse\n  metadata: {name: a, namespace: fresh}\n  tails: 0644\n\
        - <<: *mouse\n  metadata: {name: b, namespace: fresh}\n\
        - apiVersion: bootstrap.cluster.x-k8s.io/v1beta2\n  kind: KubeadmConfigTemplate\n  metadata: {name: e}\n  \
          spec: {template: {spec: {format: ignition, verbosity: }}}\n---\n";
    fs::write(folder.join("1.yaml"), list.replace('\n', "\r\n")).unwrap();
    fs::write(folder.join("2.yml"), DEFINITION).unwrap();
    let json =
        |name| format!(r#"{{"apiVersion": "v1", "kind": "Secret", "metadata": {{"name": "{name}"}}}}"#);
    let apply = || up(&plane, "-n fresh", &(json("c") + &json("d"))).arg("-f").arg(&folder).exits_with(0).1;

    assert_eq!(apply().matches(" created\n").count(), 7);
    assert_eq!(plane.get("mouse b -n fresh")["tails"], 420);
    assert_eq!(names(&plane, "secrets -n fresh"), ["secret/c", "secret/d"]);
    assert_eq!(apply().matches(" unchanged\n").count(), 7);
}

#[test]
fn without_docker_the_simulated_example_is_offered() {
    let plane = TestPlane::new();
    without_docker(&plane, "up").fails_with(&[
        "cannot reach Docker",
        "DOCKER_HOST",
        "examples/in-memory.yaml",
    ]);
    without_docker(&plane, "node-image build").fails_with(&["cannot reach Docker"]);
    assert!(!plane.home().exists());
}

#[test]
fn an_unavailable_kubernetes_version_is_refused_with_the_choices() {
    let plane = TestPlane::new();
    let refusal = "Kubernetes v1.20.0 is not available; choose one of v1.";
    without_docker(&plane, "up --kubernetes-version v1.20.0").fails_with(&[refusal]);
    without_docker(&plane, "node-image build --kubernetes-version v1.20.0").fails_with(&[refusal]);
    let manifest =
        example("docker.yaml").replace(keelwright_downloads::DEFAULT_KUBERNETES_VERSION, "v1.20.0");
    let place = format!("<stdin>:{}: MachineDeployment/quick-start-workers", line_of(&manifest, "v1.20.0"));
    up(&plane, "", &manifest).fails_with(&[&place, refusal]);
    assert!(!plane.home().exists());
}

/// A package channel on loopback that answers every request with `reply`.
fn channel(reply: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/channel", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let _ = stream.write_all(reply.as_bytes());
        }
    });
    url
}

#[test]
fn a_failed_or_corrupt_download_gets_one_message_with_the_remedy() {
    let plane = TestPlane::new();
    let junk = "HTTP/1.1 200 OK\r\nContent-Length: 4\r\nConnection: close\r\n\r\njunk";
    for (reply, cause) in [("", "check the network"), (junk, "is corrupt and was discarded")] {
        let command = up(&plane, "", &small_cluster()).env("KEELWRIGHT_CACHE", plane.scratch("cache"));
        let command = command.env("KEELWRIGHT_DEBIAN_MIRROR", channel(reply));
        let (_, stderr) =
            command.env("KEELWRIGHT_CHANNEL", channel(reply)).env("NO_PROXY", "127.0.0.1").exits_with(1);
        let (_, message) = stderr.split_once("error: ").unwrap();
        // Both packages are asked for at once, and either may fail first.
        let variable =
            if message.contains("etcd") { "KEELWRIGHT_DEBIAN_MIRROR" } else { "KEELWRIGHT_CHANNEL" };
        assert!(message.contains(cause) && message.contains(variable), "{stderr}");
        assert_eq!(message.lines().count(), 1, "{stderr}");
        assert!(!plane.status().running);
    }
}
