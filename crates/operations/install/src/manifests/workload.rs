//! The pods, and what keeps one of them reachable.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use keelwright_admission::registration::{HEALTH_PATH, NAME, PORT, READINESS_PATH};
use keelwright_metrics::METRICS_PORT;
use keelwright_object::Object;
use serde_json::{Value, json};

use super::{DOCKER_VOLUME, DockerSocket, Installation, NAME_LABEL, namespaced};

const USER: u32 = 65532;
const PORT_NAME: &str = "webhooks";

fn labels() -> Value {
    json!({ NAME_LABEL: NAME })
}

pub(super) fn service() -> Object {
    let port = json!({ "name": PORT_NAME, "port": PORT, "protocol": "TCP", "targetPort": PORT_NAME });
    namespaced::<Service>(json!({ "spec": { "selector": labels(), "ports": [port] } }))
}

pub(super) fn disruption_budget() -> Object {
    namespaced::<PodDisruptionBudget>(json!({ "spec": {
        "selector": { "matchLabels": labels() },
        "maxUnavailable": 1,
        // A pod that does not work must not hold up the drain that would cure it.
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    } }))
}

pub(super) fn deployment(installation: &Installation) -> Object {
    let mut pod = json!({
        "serviceAccountName": NAME,
        "enableServiceLinks": false,
        "nodeSelector": { "kubernetes.io/os": "linux" },
        "tolerations": [{ "key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule" }],
        "topologySpreadConstraints": [{
            "topologyKey": "kubernetes.io/hostname",
            "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": { "matchLabels": labels() },
            // Pods that an upgrade is about to remove do not count.
            "matchLabelKeys": ["pod-template-hash"],
        }],
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": USER,
            "runAsGroup": USER,
            "seccompProfile": { "type": "RuntimeDefault" },
        },
        "containers": [container(installation)],
    });
    if let Some(DockerSocket { path, group }) = installation.docker_socket {
        pod["securityContext"]["supplementalGroups"] = json!([group]);
        pod["volumes"] = json!([{ "name": DOCKER_VOLUME, "hostPath": { "path": path, "type": "Socket" } }]);
        pod["containers"][0]["volumeMounts"] = json!([{ "name": DOCKER_VOLUME, "mountPath": path }]);
    }
    namespaced::<Deployment>(json!({ "spec": {
        "replicas": 2,
        "strategy": { "type": "RollingUpdate", "rollingUpdate": { "maxUnavailable": 0, "maxSurge": 1 } },
        "selector": { "matchLabels": labels() },
        "template": { "metadata": { "labels": labels() }, "spec": pod },
    } }))
}

fn container(Installation { image, flags, .. }: &Installation) -> Value {
    // Under the pod's name, a restarted container leads again without waiting out its own Leases.
    let usual = ["run", "--installed", "--identity=$(POD_NAME)"].map(String::from);
    let probe = |path: &str, period: u32, failures: u32| {
        json!({
            "httpGet": { "scheme": "HTTPS", "port": PORT_NAME, "path": path },
            "periodSeconds": period,
            "timeoutSeconds": 5,
            "failureThreshold": failures,
        })
    };
    json!({
        "name": NAME,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "args": ([&usual[..], flags].concat()),
        "env": [{ "name": "POD_NAME", "valueFrom": { "fieldRef": { "apiVersion": "v1", "fieldPath": "metadata.name" } } }],
        "ports": [
            { "name": PORT_NAME, "containerPort": PORT, "protocol": "TCP" },
            { "name": "metrics", "containerPort": METRICS_PORT, "protocol": "TCP" },
        ],
        "startupProbe": probe(HEALTH_PATH, 2, 90),
        "livenessProbe": probe(HEALTH_PATH, 10, 6),
        "readinessProbe": probe(READINESS_PATH, 5, 3),
        // No limits: memory grows with the fleet, and a throttled leader loses its Leases.
        "resources": { "requests": { "cpu": "100m", "memory": "128Mi" } },
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": { "drop": ["ALL"] },
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}
