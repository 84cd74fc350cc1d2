//! The pods, and what keeps one of them reachable.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment};
use k8s_openapi::api::core::v1::{
    Capabilities, Container, ContainerPort, EnvVar, EnvVarSource, HTTPGetAction, HostPathVolumeSource,
    ObjectFieldSelector, PodSecurityContext, PodSpec, PodTemplateSpec, Probe, ResourceRequirements,
    SeccompProfile, SecurityContext, Service, ServicePort, ServiceSpec, Toleration, TopologySpreadConstraint,
    Volume, VolumeMount,
};
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use keelwright_admission::registration::{HEALTH_PATH, NAME, PORT, READINESS_PATH};
use keelwright_metrics::METRICS_PORT;
use keelwright_object::Object;

use super::{DOCKER_VOLUME, DockerSocket, Installation, NAME_LABEL, own_metadata};

const USER: i64 = 65532;
const PORT_NAME: &str = "webhooks";

fn labels() -> BTreeMap<String, String> {
    [(NAME_LABEL.into(), NAME.into())].into()
}

fn selector() -> LabelSelector {
    LabelSelector { match_labels: Some(labels()), ..Default::default() }
}

pub(super) fn service() -> Object {
    let port = ServicePort {
        name: Some(PORT_NAME.into()),
        port: PORT.into(),
        protocol: Some("TCP".into()),
        target_port: Some(IntOrString::String(PORT_NAME.into())),
        ..Default::default()
    };
    let spec = ServiceSpec { selector: Some(labels()), ports: Some(vec![port]), ..Default::default() };
    Object::of(&Service { metadata: own_metadata(), spec: Some(spec), status: None })
}

pub(super) fn disruption_budget() -> Object {
    let spec = PodDisruptionBudgetSpec {
        selector: Some(selector()),
        max_unavailable: Some(IntOrString::Int(1)),
        // A broken pod must not block the drain that would fix it.
        unhealthy_pod_eviction_policy: Some("AlwaysAllow".into()),
        ..Default::default()
    };
    Object::of(&PodDisruptionBudget { metadata: own_metadata(), spec: Some(spec), status: None })
}

pub(super) fn deployment(installation: &Installation) -> Object {
    let spec = DeploymentSpec {
        replicas: Some(2),
        strategy: Some(DeploymentStrategy {
            type_: Some("RollingUpdate".into()),
            rolling_update: Some(RollingUpdateDeployment {
                max_unavailable: Some(IntOrString::Int(0)),
                max_surge: Some(IntOrString::Int(1)),
            }),
        }),
        selector: selector(),
        template: PodTemplateSpec {
            metadata: Some(ObjectMeta { labels: Some(labels()), ..Default::default() }),
            spec: Some(pod(installation)),
        },
        ..Default::default()
    };
    Object::of(&Deployment { metadata: own_metadata(), spec: Some(spec), status: None })
}

fn pod(installation: &Installation) -> PodSpec {
    let socket = installation.docker_socket.as_ref();
    PodSpec {
        service_account_name: Some(NAME.into()),
        enable_service_links: Some(false),
        node_selector: Some(platform()),
        tolerations: Some(vec![Toleration {
            key: Some("node-role.kubernetes.io/control-plane".into()),
            effect: Some("NoSchedule".into()),
            ..Default::default()
        }]),
        topology_spread_constraints: Some(vec![TopologySpreadConstraint {
            topology_key: "kubernetes.io/hostname".into(),
            max_skew: 1,
            when_unsatisfiable: "ScheduleAnyway".into(),
            label_selector: Some(selector()),
            // Pods that an upgrade is about to remove do not count.
            match_label_keys: Some(vec!["pod-template-hash".into()]),
            ..Default::default()
        }]),
        security_context: Some(PodSecurityContext {
            run_as_non_root: Some(true),
            run_as_user: Some(USER),
            run_as_group: Some(USER),
            seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".into(), localhost_profile: None }),
            supplemental_groups: socket.map(|socket| vec![socket.group.into()]),
            ..Default::default()
        }),
        containers: vec![container(installation)],
        volumes: socket.map(|socket| vec![docker_volume(socket)]),
        ..Default::default()
    }
}

/// The image holds this very program, so it runs on one architecture.
fn platform() -> BTreeMap<String, String> {
    let architecture = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        same => same,
    };
    [("kubernetes.io/os".into(), "linux".into()), ("kubernetes.io/arch".into(), architecture.into())].into()
}

fn container(Installation { image, flags, docker_socket, .. }: &Installation) -> Container {
    // With the pod's name as its identity, a restarted container leads again without waiting for its Leases to expire.
    let usual = ["run", "--installed", "--identity=$(POD_NAME)"].map(String::from);
    let requests = [("cpu".into(), Quantity("100m".into())), ("memory".into(), Quantity("128Mi".into()))];
    Container {
        name: NAME.into(),
        image: Some(image.clone()),
        image_pull_policy: Some("IfNotPresent".into()),
        args: Some([&usual[..], flags].concat()),
        env: Some(vec![pod_name()]),
        ports: Some(vec![port(PORT_NAME, PORT), port("metrics", METRICS_PORT)]),
        startup_probe: Some(probe(HEALTH_PATH, 2, 90)),
        liveness_probe: Some(probe(HEALTH_PATH, 10, 6)),
        readiness_probe: Some(probe(READINESS_PATH, 5, 3)),
        // No limits: memory grows with the fleet, and a throttled leader loses its Leases.
        resources: Some(ResourceRequirements { requests: Some(requests.into()), ..Default::default() }),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            read_only_root_filesystem: Some(true),
            capabilities: Some(Capabilities { drop: Some(vec!["ALL".into()]), add: None }),
            ..Default::default()
        }),
        termination_message_policy: Some("FallbackToLogsOnError".into()),
        volume_mounts: docker_socket.as_ref().map(|socket| vec![docker_mount(socket)]),
        ..Default::default()
    }
}

fn pod_name() -> EnvVar {
    let field = ObjectFieldSelector { api_version: Some("v1".into()), field_path: "metadata.name".into() };
    let source = EnvVarSource { field_ref: Some(field), ..Default::default() };
    EnvVar { name: "POD_NAME".into(), value_from: Some(source), value: None }
}

fn port(name: &str, number: u16) -> ContainerPort {
    ContainerPort {
        name: Some(name.into()),
        container_port: number.into(),
        protocol: Some("TCP".into()),
        ..Default::default()
    }
}

fn probe(path: &str, period_seconds: i32, failure_threshold: i32) -> Probe {
    Probe {
        http_get: Some(HTTPGetAction {
            scheme: Some("HTTPS".into()),
            port: IntOrString::String(PORT_NAME.into()),
            path: Some(path.into()),
            ..Default::default()
        }),
        period_seconds: Some(period_seconds),
        timeout_seconds: Some(5),
        failure_threshold: Some(failure_threshold),
        ..Default::default()
    }
}

fn docker_volume(socket: &DockerSocket) -> Volume {
    let host_path = HostPathVolumeSource { path: socket.path.into(), type_: Some("Socket".into()) };
    Volume { name: DOCKER_VOLUME.into(), host_path: Some(host_path), ..Default::default() }
}

fn docker_mount(socket: &DockerSocket) -> VolumeMount {
    VolumeMount { name: DOCKER_VOLUME.into(), mount_path: socket.path.into(), ..Default::default() }
}
