# A cluster on OpenStack, with a network of its own and a load balancer in front of its API.
# docs/openstack.md has the steps. The Secret `openstack` holds your clouds.yaml.
#
#   export OPENSTACK_CLOUD=... OPENSTACK_IMAGE=... OPENSTACK_FLAVOR=... KUBERNETES_VERSION=...
#   keelwright generate yaml --from examples/openstack.yaml > demo.yaml
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: demo
spec:
  clusterNetwork:
    pods:
      cidrBlocks: [192.168.0.0/16]
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: OpenStackCluster, name: demo}
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: demo}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: OpenStackCluster
metadata:
  name: demo
spec:
  identityRef:
    name: openstack
    cloudName: ${OPENSTACK_CLOUD}
  tags: [demo]
  managedSubnets:
  - cidr: 10.6.0.0/24
  managedSecurityGroups:
    # Any pod network works with this. Rules for just yours go in clusterNodesSecurityGroupRules.
    allowAllInClusterTraffic: true
  apiServer:
    managedLoadBalancer: {enabled: true}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: OpenStackMachineTemplate
metadata:
  name: demo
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
  name: demo
spec:
  replicas: 3
  version: ${KUBERNETES_VERSION}
  machineTemplate:
    spec:
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: OpenStackMachineTemplate, name: demo}
  kubeadmConfigSpec:
    initConfiguration:
      # The provider ID is what matches a Node with its Machine.
      nodeRegistration: &node
        name: "{{ local_hostname }}"
        kubeletExtraArgs:
        - {name: provider-id, value: "openstack:///{{ instance_id }}"}
    joinConfiguration:
      nodeRegistration: *node
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: demo-workers
spec:
  clusterName: demo
  replicas: 2
  selector: {}
  template:
    spec:
      clusterName: demo
      version: ${KUBERNETES_VERSION}
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: demo-workers}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: OpenStackMachineTemplate, name: demo}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: demo-workers
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: "{{ local_hostname }}"
          kubeletExtraArgs:
          - {name: provider-id, value: "openstack:///{{ instance_id }}"}
