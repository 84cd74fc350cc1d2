apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: east}
spec:
  controlPlaneEndpoint: {host: ENDPOINT, port: 6443}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: NoCloudCluster, name: east}
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: KubeadmControlPlane, name: east}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: NoCloudCluster
metadata: {name: east}
spec: {}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: NoCloudMachineTemplate
metadata: {name: east}
spec: {template: {spec: {}}}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata: {name: east}
spec:
  replicas: 3
  version: v1.34.3
  machineTemplate:
    spec:
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: NoCloudMachineTemplate, name: east}
  kubeadmConfigSpec: SETTINGS
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata: {name: east}
spec: {template: {spec: SETTINGS}}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: east}
spec:
  clusterName: east
  replicas: 1
  selector: {}
  template:
    spec:
      clusterName: east
      version: v1.34.3
      bootstrap:
        configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfigTemplate, name: east}
      infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: NoCloudMachineTemplate, name: east}
