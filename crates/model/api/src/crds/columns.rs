//! The columns that `kubectl get` prints for each kind.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceColumnDefinition;

pub(super) struct Column {
    name: &'static str,
    type_: &'static str,
    path: &'static str,
    wide: bool,
}

impl Column {
    /// Shows the column only with `-o wide`.
    const fn wide(self) -> Self {
        Self { wide: true, ..self }
    }

    pub(super) fn definition(&self) -> CustomResourceColumnDefinition {
        CustomResourceColumnDefinition {
            name: self.name.to_owned(),
            type_: self.type_.to_owned(),
            json_path: self.path.to_owned(),
            priority: self.wide.then_some(10),
            ..Default::default()
        }
    }
}

const fn text(name: &'static str, path: &'static str) -> Column {
    Column { name, type_: "string", path, wide: false }
}

const fn count(name: &'static str, path: &'static str) -> Column {
    Column { type_: "integer", ..text(name, path) }
}

const AGE: Column = Column { type_: "date", ..text("Age", ".metadata.creationTimestamp") };
const CLUSTER_BY_SPEC: Column = text("Cluster", ".spec.clusterName");
const CLUSTER_BY_LABEL: Column = text("Cluster", r".metadata.labels['cluster\.x-k8s\.io/cluster-name']");
const OWNING_CLASS: Column =
    text("ClusterClass", r#".metadata.ownerReferences[?(@.kind=="ClusterClass")].name"#);
const AVAILABLE: Column = text("Available", r#".status.conditions[?(@.type=="Available")].status"#);
const PAUSED: Column = text("Paused", r#".status.conditions[?(@.type=="Paused")].status"#).wide();
const PHASE: Column = text("Phase", ".status.phase");
const VERSION: Column = text("Version", ".spec.version");
const TEMPLATE_VERSION: Column = text("Version", ".spec.template.spec.version");
const PROVIDER_ID: Column = text("Provider ID", ".spec.providerID").wide();
const FAILURE_DOMAIN: Column = text("Failure domain", ".status.failureDomain");
const INTERNAL_IP: &str = r#".status.addresses[?(@.type=="InternalIP")].address"#;
const DESIRED_REPLICAS: Column = count("Desired", ".spec.replicas");
const CURRENT_REPLICAS: Column = count("Current", ".status.replicas");
const READY_REPLICAS: Column = count("Ready", ".status.readyReplicas");
const AVAILABLE_REPLICAS: Column = count("Available", ".status.availableReplicas");
const UP_TO_DATE_REPLICAS: Column = count("Up-to-date", ".status.upToDateReplicas");

pub(super) const CLUSTER: &[Column] = &[
    text("ClusterClass", ".spec.topology.classRef.name"),
    AVAILABLE,
    count("CP Desired", ".status.controlPlane.desiredReplicas"),
    count("CP Current", ".status.controlPlane.replicas").wide(),
    count("CP Ready", ".status.controlPlane.readyReplicas").wide(),
    count("CP Available", ".status.controlPlane.availableReplicas"),
    count("CP Up-to-date", ".status.controlPlane.upToDateReplicas"),
    count("W Desired", ".status.workers.desiredReplicas"),
    count("W Current", ".status.workers.replicas").wide(),
    count("W Ready", ".status.workers.readyReplicas").wide(),
    count("W Available", ".status.workers.availableReplicas"),
    count("W Up-to-date", ".status.workers.upToDateReplicas"),
    PAUSED,
    PHASE,
    AGE,
    text("Version", ".spec.topology.version"),
];

pub(super) const CLUSTER_CLASS: &[Column] =
    &[PAUSED, text("Variables Ready", r#".status.conditions[?(@.type=="VariablesReady")].status"#), AGE];

pub(super) const CLASS_TEMPLATE: &[Column] = &[OWNING_CLASS, AGE];

pub(super) const MACHINE: &[Column] = &[
    CLUSTER_BY_SPEC,
    text("Node Name", ".status.nodeRef.name"),
    PROVIDER_ID,
    FAILURE_DOMAIN,
    text("Ready", r#".status.conditions[?(@.type=="Ready")].status"#),
    AVAILABLE,
    text("Up-to-date", r#".status.conditions[?(@.type=="UpToDate")].status"#),
    text("Internal-IP", INTERNAL_IP).wide(),
    text("External-IP", r#".status.addresses[?(@.type=="ExternalIP")].address"#).wide(),
    text("OS-Image", ".status.nodeInfo.osImage").wide(),
    PAUSED,
    PHASE,
    AGE,
    VERSION,
];

pub(super) const MACHINE_SET: &[Column] = &[
    CLUSTER_BY_SPEC,
    DESIRED_REPLICAS,
    CURRENT_REPLICAS,
    READY_REPLICAS,
    AVAILABLE_REPLICAS,
    UP_TO_DATE_REPLICAS,
    PAUSED,
    AGE,
    TEMPLATE_VERSION,
];

pub(super) const MACHINE_DEPLOYMENT: &[Column] = &[
    CLUSTER_BY_SPEC,
    AVAILABLE,
    DESIRED_REPLICAS,
    CURRENT_REPLICAS,
    READY_REPLICAS,
    AVAILABLE_REPLICAS,
    UP_TO_DATE_REPLICAS,
    PAUSED,
    PHASE,
    AGE,
    TEMPLATE_VERSION,
];

pub(super) const MACHINE_POOL: &[Column] = MACHINE_DEPLOYMENT;

pub(super) const MACHINE_HEALTH_CHECK: &[Column] = &[
    CLUSTER_BY_SPEC,
    count("Replicas", ".status.expectedMachines"),
    count("Healthy", ".status.currentHealthy"),
    PAUSED,
    AGE,
];

pub(super) const MACHINE_DRAIN_RULE: &[Column] =
    &[text("Behavior", ".spec.drain.behavior"), text("Order", ".spec.drain.order"), AGE];

pub(super) const RESOURCE_SET: &[Column] =
    &[text("Applied", r#".status.conditions[?(@.type=="ResourcesApplied")].status"#), PAUSED, AGE];

pub(super) const RESOURCE_SET_BINDING: &[Column] = &[CLUSTER_BY_SPEC, AGE];

pub(super) const KUBEADM_CONFIG: &[Column] =
    &[CLUSTER_BY_LABEL, PAUSED, text("Data secret created", ".status.initialization.dataSecretCreated"), AGE];

pub(super) const KUBEADM_CONFIG_TEMPLATE: &[Column] =
    &[OWNING_CLASS, text("Cluster", r#".metadata.ownerReferences[?(@.kind=="Cluster")].name"#), AGE];

pub(super) const KUBEADM_CONTROL_PLANE: &[Column] = &[
    CLUSTER_BY_LABEL,
    AVAILABLE,
    DESIRED_REPLICAS,
    CURRENT_REPLICAS,
    READY_REPLICAS,
    AVAILABLE_REPLICAS,
    UP_TO_DATE_REPLICAS,
    PAUSED,
    Column { type_: "boolean", ..text("Initialized", ".status.initialization.controlPlaneInitialized") },
    AGE,
    VERSION,
];

pub(super) const DEV_CLUSTER: &[Column] = &[CLUSTER_BY_LABEL, AGE];

const READY: Column = text("Ready", r#".status.conditions[?(@.type=="Ready")].status"#);

pub(super) const HOST: &[Column] = &[
    text("Address", ".spec.ssh.address"),
    PHASE,
    READY,
    CLUSTER_BY_LABEL,
    text("Failure domain", ".spec.failureDomain").wide(),
    AGE,
];

pub(super) const HOST_CLUSTER: &[Column] =
    &[CLUSTER_BY_LABEL, text("Endpoint", ".spec.controlPlaneEndpoint.host"), READY, AGE];

pub(super) const HOST_MACHINE: &[Column] =
    &[CLUSTER_BY_LABEL, text("Host", ".spec.hostRef.name"), READY, PROVIDER_ID, PAUSED, AGE];

pub(super) const DEV_MACHINE: &[Column] = &[
    CLUSTER_BY_LABEL,
    PROVIDER_ID,
    FAILURE_DOMAIN,
    text("IP", INTERNAL_IP).wide(),
    PAUSED,
    text("Provisioned", ".status.initialization.provisioned"),
    AGE,
];

pub(super) const DEV_MACHINE_TEMPLATE: &[Column] = &[AGE];

pub(super) const DEV_MACHINE_POOL: &[Column] = &[CLUSTER_BY_LABEL, CURRENT_REPLICAS, PAUSED, AGE];

const IS_READY: Column = text("Ready", r#".status.conditions[?(@.type=="Ready")].status"#);
const ADDRESS: Column = text("Address", ".spec.address");
const POOL_NAME: Column = text("Pool Name", ".spec.poolRef.name");
const POOL_KIND: Column = text("Pool Kind", ".spec.poolRef.kind");
const POOL: Column = text("Pool", ".spec.pool.name");
const CLAIM: Column = text("Claim", ".spec.claim.name");
const TOTAL: Column = count("Total", ".status.ipAddresses.total");
const FREE: Column = count("Free", ".status.ipAddresses.free");
const USED: Column = count("Used", ".status.ipAddresses.used");

pub(super) const IP_ADDRESS_CLAIM: &[Column] = &[POOL_NAME, POOL_KIND, IS_READY, AGE];
pub(super) const IP_ADDRESS: &[Column] = &[ADDRESS, POOL_NAME, POOL_KIND, AGE];
pub(super) const ADDRESS_POOL: &[Column] = &[text("Addresses", ".spec.addresses"), TOTAL, FREE, USED];
pub(super) const PREFIX_POOL: &[Column] = &[text("Prefixes", ".spec.prefixes"), TOTAL, FREE, USED];
pub(super) const METAL3_POOL: &[Column] = &[CLUSTER_BY_LABEL, IS_READY, AGE];
pub(super) const METAL3_CLAIM: &[Column] = &[POOL, IS_READY, AGE];
pub(super) const METAL3_ADDRESS: &[Column] = &[ADDRESS, POOL, CLAIM, AGE];
pub(super) const ADDRESS_RESERVATION: &[Column] =
    &[ADDRESS, POOL, text("Namespace", ".spec.claim.namespace"), CLAIM, AGE];

const INSTANCE_STATE: Column = text("State", ".status.instanceState");

pub(super) const OPENSTACK_CLUSTER: &[Column] = &[
    CLUSTER_BY_LABEL,
    IS_READY,
    text("Network", ".status.network.id"),
    text("Endpoint", ".spec.controlPlaneEndpoint.host"),
    text("Bastion IP", ".status.bastion.floatingIP"),
    AGE,
];

pub(super) const OPENSTACK_MACHINE: &[Column] = &[
    CLUSTER_BY_LABEL,
    IS_READY,
    INSTANCE_STATE,
    PROVIDER_ID,
    text("Machine", r#".metadata.ownerReferences[?(@.kind=="Machine")].name"#),
    AGE,
];

pub(super) const OPENSTACK_SERVER: &[Column] =
    &[IS_READY, INSTANCE_STATE, text("ID", ".status.instanceID"), AGE];
pub(super) const OPENSTACK_IDENTITY: &[Column] = &[text("Secret", ".spec.secretRef.name"), AGE];
pub(super) const OPENSTACK_POOL: &[Column] =
    &[IS_READY, text("Network", ".status.floatingIPNetwork.name"), AGE];
