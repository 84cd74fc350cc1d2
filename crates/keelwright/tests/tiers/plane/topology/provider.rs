//! A provider whose kinds have two versions of different shapes, with its webhooks on loopback.
//!
//! `v1alpha1` follows the older contract and has `size`, `wait` and `legacy`. `v1` is stored: it has
//! `resources.cpus`, `waitSeconds` and a default for `resources.disk`, and no place for `legacy`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use keelwright_harness::TestPlane;
use keelwright_pki::{Authority, KeyAlgorithm, Leaf, Usage};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

pub(super) const GROUP: &str = "infrastructure.cluster.x-k8s.io";
pub(super) const OLD: &str = "infrastructure.cluster.x-k8s.io/v1alpha1";
pub(super) const NEW: &str = "infrastructure.cluster.x-k8s.io/v1";
/// The infrastructure cluster, the control plane, the machine and the bootstrap config.
pub(super) const KINDS: [&str; 4] = ["Net", "Brain", "Vm", "Boot"];

/// Its webhooks answer until the tests end.
pub(super) fn install(plane: &TestPlane) {
    let (algorithm, validity) = (KeyAlgorithm::EcdsaP256, Duration::from_hours(1));
    let authority = Authority::generate("provider", algorithm, validity).unwrap();
    let hosts = &["127.0.0.1"];
    let leaf = Leaf {
        common_name: "webhooks",
        organizations: &[],
        hosts,
        usage: Usage::Server,
        algorithm,
        validity,
    };
    let tls = Arc::new(keelwright_pki::server_config(&authority.issue(&leaf).unwrap(), None).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = json!({
        "url": format!("https://{}", listener.local_addr().unwrap()),
        "caBundle": BASE64_STANDARD.encode(&authority.key_pair().certificate),
    });
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let tls = tls.clone();
            std::thread::spawn(move || serve(stream, tls));
        }
    });

    let kinds = KINDS.into_iter().flat_map(|kind| [kind.to_owned(), format!("{kind}Template")]);
    let mut objects: Vec<Value> = kinds.map(|kind| crd(&kind, &client)).collect();
    let rule = json!({ "apiGroups": [GROUP], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["vmtemplates"] });
    objects.push(json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": { "name": "provider" },
        "webhooks": [{
            "name": "immutable.example.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": client,
            "rules": [rule],
        }],
    }));
    plane.apply(&json!({ "apiVersion": "v1", "kind": "List", "items": objects }).to_string());
    plane.kubectl("wait --for condition=Established crd -l provider=test --timeout 3m").ok();
}

fn crd(kind: &str, client: &Value) -> Value {
    let open = |properties: Value| json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true, "properties": properties });
    let version = |name: &str, fields: Value| {
        let inner = open(json!({ "spec": open(fields), "status": open(json!({})) }));
        let schema = if kind.ends_with("Template") {
            open(json!({ "spec": open(json!({ "template": inner })) }))
        } else {
            inner
        };
        json!({
            "name": name,
            "served": true,
            "storage": name == "v1",
            "subresources": { "status": {} },
            "schema": { "openAPIV3Schema": schema },
        })
    };
    let (number, text) = (json!({ "type": "integer" }), json!({ "type": "string" }));
    let resources = json!({ "type": "object", "properties": { "cpus": number, "disk": { "type": "integer", "default": 10 } } });
    let plural = format!("{}s", kind.to_lowercase());
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{plural}.{GROUP}"),
            "labels": { "provider": "test", "cluster.x-k8s.io/v1beta1": "v1alpha1", "cluster.x-k8s.io/v1beta2": "v1" },
        },
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": { "kind": kind, "plural": plural },
            "versions": [
                version("v1alpha1", json!({ "size": number, "wait": text, "legacy": text })),
                version("v1", json!({ "resources": resources, "waitSeconds": number })),
            ],
            "conversion": { "strategy": "Webhook", "webhook": { "conversionReviewVersions": ["v1"], "clientConfig": client } },
        },
    })
}

fn serve(stream: TcpStream, tls: Arc<ServerConfig>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream));
    loop {
        let head =
            stream.by_ref().lines().take_while(|line| line.as_ref().is_ok_and(|line| !line.is_empty()));
        let lengths = head.filter_map(|line| line.ok()?.strip_prefix("Content-Length: ")?.parse().ok());
        let Some(length) = lengths.last() else { return Ok(()) };
        let mut body = vec![0; length];
        stream.read_exact(&mut body)?;
        let body = answer(serde_json::from_slice(&body)?).to_string();
        let head =
            format!("HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
        stream.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    }
}

fn answer(mut review: Value) -> Value {
    let request = review["request"].take();
    review["response"] = match request["objects"].as_array() {
        Some(objects) => {
            let converted =
                objects.iter().map(|object| convert(object.clone(), &request["desiredAPIVersion"]));
            json!({ "result": { "status": "Success" }, "convertedObjects": Vec::from_iter(converted) })
        }
        None => {
            json!({ "allowed": request["dryRun"] != true && request["object"]["spec"] == request["oldObject"]["spec"] })
        }
    };
    review["response"]["uid"] = request["uid"].clone();
    review
}

fn convert(mut object: Value, version: &Value) -> Value {
    object["apiVersion"] = version.clone();
    let namespace = object["metadata"]["namespace"].clone();
    let is_template = object["kind"].as_str().unwrap().ends_with("Template");
    let pointer = if is_template { "/spec/template/spec" } else { "/spec" };
    let Some(spec) = object.pointer_mut(pointer).and_then(Value::as_object_mut) else { return object };
    let mut rename = |from: &str, to: &str, reshape: &dyn Fn(&Value) -> Value| {
        let value = spec.remove(from).map(|value| reshape(&value)).filter(|value| !value.is_null());
        spec.extend(value.map(|value| (to.to_owned(), value)));
    };
    if version == NEW {
        rename("legacy", "", &|_| Value::Null);
        rename("size", "resources", &|size| json!({ "cpus": size }));
        rename("wait", "waitSeconds", &|wait| {
            json!(wait.as_str().unwrap().parse::<jiff::SignedDuration>().unwrap().as_secs())
        });
        rename("machineTemplate", "machineTemplate", &|machines| {
            let reference = json!({ "apiGroup": GROUP, "kind": "VmTemplate", "name": machines["infrastructureRef"]["name"] });
            json!({ "metadata": machines["metadata"], "spec": { "infrastructureRef": reference } })
        });
    } else {
        rename("resources", "size", &|resources| resources["cpus"].clone());
        rename("waitSeconds", "wait", &|seconds| json!(format!("{seconds}s")));
        rename("machineTemplate", "machineTemplate", &|machines| {
            let name = &machines["spec"]["infrastructureRef"]["name"];
            let reference =
                json!({ "apiVersion": NEW, "kind": "VmTemplate", "namespace": namespace, "name": name });
            json!({ "metadata": machines["metadata"], "infrastructureRef": reference })
        });
    }
    object
}
