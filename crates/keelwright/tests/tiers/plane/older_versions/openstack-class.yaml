# Its credentials never come, so no cloud is asked for anything.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: OpenStackClusterTemplate
metadata: {name: cloud}
spec:
  template:
    spec:
      identityRef: {name: absent, cloudName: none}
      disableAPIServerFloatingIP: true
      networkMTU: 1400
      managedSubnets: [{cidr: 10.6.0.0/24}]
      managedSecurityGroups:
        allNodesSecurityGroupRules: [{name: vxlan, direction: ingress, remoteManagedGroups: [worker]}]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: OpenStackMachineTemplate
metadata: {name: cloud}
spec: {template: {spec: {flavor: small, image: {filter: {name: node}}}}}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta1
kind: KubeadmControlPlaneTemplate
metadata: {name: cloud}
spec: {template: {spec: {kubeadmConfigSpec: {clusterConfiguration: {scheduler: {extraArgs: {v: "2"}}}}}}}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta1
kind: KubeadmConfigTemplate
metadata: {name: cloud}
spec: {template: {spec: {joinConfiguration: {nodeRegistration: {kubeletExtraArgs: {v: "2"}}}}}}
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: ClusterClass
metadata: {name: cloud}
spec:
  infrastructure:
    ref: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: OpenStackClusterTemplate, name: cloud}
  controlPlane:
    ref: {apiVersion: controlplane.cluster.x-k8s.io/v1beta1, kind: KubeadmControlPlaneTemplate, name: cloud}
    nodeDrainTimeout: 90s
    machineInfrastructure: &machines
      ref: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: OpenStackMachineTemplate, name: cloud}
  workers:
    machineDeployments:
    - class: general
      template:
        infrastructure: *machines
        bootstrap:
          ref: {apiVersion: bootstrap.cluster.x-k8s.io/v1beta1, kind: KubeadmConfigTemplate, name: cloud}
  patches:
  - name: endpoint
    definitions:
    - selector: {apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: OpenStackClusterTemplate, matchResources: {infrastructureCluster: true}}
      jsonPatches: [{op: add, path: /spec/template/spec/apiServerFixedIP, value: 10.6.0.9}]
---
apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: cloud}
spec:
  topology:
    class: cloud
    version: v1.34.3
    workers: {machineDeployments: [{name: main, class: general, replicas: 1}]}
