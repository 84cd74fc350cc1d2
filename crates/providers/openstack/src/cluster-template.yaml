# A cluster on OpenStack, with a network of its own and a load balancer in front of its API.
# docs/reference/openstack.md has the steps. The Secret `openstack` holds your clouds.yaml.
#
#   export OPENSTACK_CLOUD=... OPENSTACK_IMAGE=... OPENSTACK_FLAVOR=... KUBERNETES_VERSION=...
#   export OPENSTACK_EXTERNAL_NETWORK_ID=... OPENSTACK_DNS_NAMESERVERS=...
#   keelwright generate cluster demo --infrastructure openstack --worker-machine-count 2 > demo.yaml
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: "${CLUSTER_NAME:=demo}"
spec:
  clusterNetwork:
    pods:
      cidrBlocks: [192.168.0.0/16]
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: OpenStackCluster, name: "${CLUSTER_NAME:=demo}"}
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: "${CLUSTER_NAME:=demo}"}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: OpenStackCluster
metadata:
  name: "${CLUSTER_NAME:=demo}"
spec:
  identityRef:
    name: openstack
    cloudName: ${OPENSTACK_CLOUD}
  tags: ["${CLUSTER_NAME:=demo}"]
  externalNetwork:
    id: ${OPENSTACK_EXTERNAL_NETWORK_ID}
  managedSubnets:
  - cidr: 10.6.0.0/24
    # Many clouds give a new subnet no resolver, and its nodes could then pull no image.
    dnsNameservers: [${OPENSTACK_DNS_NAMESERVERS}]
  managedSecurityGroups:
    # Any pod network works with this. Rules for just yours go in clusterNodesSecurityGroupRules.
    allowAllInClusterTraffic: true
  apiServer:
    managedLoadBalancer: {enabled: true}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: OpenStackMachineTemplate
metadata:
  name: "${CLUSTER_NAME:=demo}"
spec:
  template:
    spec:
      image:
        filter:
          name: ${OPENSTACK_IMAGE}
      flavor:
        filter:
          name: ${OPENSTACK_FLAVOR}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: "${CLUSTER_NAME:=demo}"
spec:
  replicas: ${CONTROL_PLANE_MACHINE_COUNT:=3}
  version: ${KUBERNETES_VERSION}
  machineTemplate:
    spec:
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: OpenStackMachineTemplate, name: "${CLUSTER_NAME:=demo}"}
  kubeadmConfigSpec:
    clusterConfiguration:
      controllerManager:
        extraArgs:
        - {name: cloud-provider, value: external}
    initConfiguration:
      # The provider ID is what matches a Node with its Machine.
      nodeRegistration: &node
        name: "{{ local_hostname }}"
        kubeletExtraArgs:
        - {name: cloud-provider, value: external}
        - {name: provider-id, value: "openstack:///{{ instance_id }}"}
    joinConfiguration:
      nodeRegistration: *node
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: "${CLUSTER_NAME:=demo}-workers"
spec:
  clusterName: "${CLUSTER_NAME:=demo}"
  replicas: ${WORKER_MACHINE_COUNT:=2}
  selector: {}
  template:
    spec:
      clusterName: "${CLUSTER_NAME:=demo}"
      version: ${KUBERNETES_VERSION}
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: "${CLUSTER_NAME:=demo}-workers"}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: OpenStackMachineTemplate, name: "${CLUSTER_NAME:=demo}"}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: "${CLUSTER_NAME:=demo}-workers"
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: "{{ local_hostname }}"
          kubeletExtraArgs:
          - {name: cloud-provider, value: external}
          - {name: provider-id, value: "openstack:///{{ instance_id }}"}
