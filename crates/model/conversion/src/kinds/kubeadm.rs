//! Bootstrap configs and control planes.

use serde_json::{Value, json};

use super::History;
use super::common::*;
use crate::change::Change::{
    self, Added, Computed, Declared, Derived, Implied, Needed, Removed, Retired, Reworded, Unset,
};
use crate::change::{moved, within};
use crate::form::Form::{Arguments, Duration, Reference};
use crate::{Direction, path};

const BOOTSTRAP: &str = "bootstrap.cluster.x-k8s.io";
const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io";

const INIT_HEALTH_TIMEOUT: &str = "initConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds";
const JOIN_HEALTH_TIMEOUT: &str = "joinConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds";

pub(super) fn all() -> Vec<History> {
    let reported = [vec![moved("ready", "initialization.dataSecretCreated")], failure()].concat();
    let template = within("spec.template.spec", control_plane_settings());
    vec![
        History::v1beta1(BOOTSTRAP, "KubeadmConfig", [within("spec", config()), status(reported)]),
        History::v1beta1(BOOTSTRAP, "KubeadmConfigTemplate", [within("spec.template.spec", config())]),
        History::v1beta1(CONTROL_PLANE, "KubeadmControlPlane", control_plane()),
        History::v1beta1(CONTROL_PLANE, "KubeadmControlPlaneTemplate", [template]),
    ]
}

fn config() -> Vec<Change> {
    let string = || of_type("string");
    let header = || vec![Removed("apiVersion", string()), Removed("kind", string())];
    let networking = json!({ "dnsDomain": string(), "podSubnet": string(), "serviceSubnet": string() });
    let cluster = vec![
        Arguments.at("apiServer.extraArgs"),
        Arguments.at("controllerManager.extraArgs"),
        Arguments.at("scheduler.extraArgs"),
        Arguments.at("etcd.local.extraArgs"),
        Retired("clusterName", string()),
        Retired("kubernetesVersion", string()),
        Retired("networking", json!({ "type": "object", "properties": networking })),
    ];
    let node =
        || [header(), vec![Arguments.at("nodeRegistration.kubeletExtraArgs"), Added("timeouts")]].concat();
    // One field set the time limit of both commands.
    let join_as_init = |config: &mut Value| {
        if let Some(seconds) = path::get(config, INIT_HEALTH_TIMEOUT).cloned() {
            path::put(config, JOIN_HEALTH_TIMEOUT, seconds);
        }
        Ok(())
    };
    let changes = vec![
        within("clusterConfiguration", [header(), cluster].concat()),
        within("initConfiguration", node()),
        within("initConfiguration.bootstrapTokens[]", [Duration.moved("ttl", "ttlSeconds")]),
        within("joinConfiguration", node()),
        Duration
            .moved("joinConfiguration.discovery.timeout", "joinConfiguration.timeouts.tlsBootstrapSeconds"),
        Duration.moved("clusterConfiguration.apiServer.timeoutForControlPlane", INIT_HEALTH_TIMEOUT),
        Computed(Direction::Up, join_as_init),
        Retired("useExperimentalRetryJoin", of_type("boolean")),
        within("diskSetup.partitions[]", partition()),
    ];
    [changes, zero_values()].concat()
}

/// Cluster API requires `layout` here, and ignores it beside `diskLayout`.
fn partition() -> Vec<Change> {
    let drop_ignored = |partition: &mut Value| {
        if partition["diskLayout"].get(0).is_some() {
            path::take(partition, "layout");
        }
        Ok(())
    };
    vec![
        Computed(Direction::Up, drop_ignored),
        Reworded("layout) != has(", "layout) || has("),
        Reworded("exactly one of layout and", "layout or"),
    ]
}

/// These are stored as Cluster API stores them. Otherwise an unchanged manifest that is applied again after a takeover
/// would change the spec, and so replace machines.
fn zero_values() -> Vec<Change> {
    let flag = |field| Unset(field, false.into());
    let divisor = || within("valueFrom.resourceFieldRef", [Implied("divisor", "0")]);
    let variables = || within("extraEnvs[]", [Unset("value", "".into()), divisor()]);
    let component = |name| within(name, [within("extraVolumes[]", [flag("readOnly")]), variables()]);
    vec![
        within("files[]", [flag("append")]),
        component("clusterConfiguration.apiServer"),
        component("clusterConfiguration.controllerManager"),
        component("clusterConfiguration.scheduler"),
        within("clusterConfiguration.etcd.local", [variables()]),
        flag("ignition.containerLinuxConfig.strict"),
        flag("joinConfiguration.discovery.bootstrapToken.unsafeSkipCAVerification"),
        flag("joinConfiguration.discovery.file.kubeConfig.cluster.insecureSkipTLSVerify"),
        flag("joinConfiguration.discovery.file.kubeConfig.user.exec.provideClusterInfo"),
        Unset("joinConfiguration.discovery.file.kubeConfig.user", json!({})),
    ]
}

/// What a control plane has in common with its template.
fn control_plane_settings() -> Vec<Change> {
    let machines = [
        Duration.moved("nodeDrainTimeout", "spec.deletion.nodeDrainTimeoutSeconds"),
        Duration.moved("nodeVolumeDetachTimeout", "spec.deletion.nodeVolumeDetachTimeoutSeconds"),
        Duration.moved("nodeDeletionTimeout", "spec.deletion.nodeDeletionTimeoutSeconds"),
        moved("taints", "spec.taints"),
    ];
    let remediation = [
        Duration.moved("retryPeriod", "retryPeriodSeconds"),
        Duration.moved("minHealthyPeriod", "minHealthyPeriodSeconds"),
    ];
    let surge_by_one = json!({ "type": "RollingUpdate", "rollingUpdate": { "maxSurge": 1 } });
    let at_least_a_week =
        json!({ "rule": "self == 0 || self >= 7", "message": "must be at least 7, or 0 for no limit" });
    let expiry_days = json!({ "minimum": null, "x-kubernetes-validations": [at_least_a_week] });
    vec![
        within("kubeadmConfigSpec", config()),
        within("machineTemplate", machines),
        moved("machineNamingStrategy", "machineNaming"),
        within("remediationStrategy", remediation),
        moved("remediationStrategy", "remediation"),
        Unset("remediation.retryPeriodSeconds", 0.into()),
        moved("rolloutAfter", "rollout.after"),
        Declared("rolloutBefore.certificatesExpiryDays", expiry_days),
        Unset("rolloutBefore.certificatesExpiryDays", 0.into()),
        moved("rolloutBefore", "rollout.before"),
        Declared("rolloutStrategy", json!({ "default": surge_by_one })),
        moved("rolloutStrategy", "rollout.strategy"),
        rolling_by_default(),
    ]
}

fn control_plane() -> Vec<Change> {
    let machines = [
        Reference.moved("infrastructureRef", "spec.infrastructureRef"),
        moved("readinessGates", "spec.readinessGates"),
    ];
    let own = vec![
        within("machineTemplate", machines),
        Reworded("?rollout.?strategy", "?rolloutStrategy"),
        Reworded("rollout.strategy", "rolloutStrategy"),
    ];
    let reported = vec![
        Derived("ready", |status| Some((status["readyReplicas"].as_i64()? > 0).into())),
        Removed("ready", of_type("boolean")),
        moved("initialized", "initialization.controlPlaneInitialized"),
        within("lastRemediation", [moved("timestamp", "time")]),
    ];
    let counts = [updated_replicas(), unavailable_replicas(), ready_replicas()].concat();
    vec![
        Needed("spec"),
        within("spec", [control_plane_settings(), own].concat()),
        status([reported, failure(), counts].concat()),
    ]
}
