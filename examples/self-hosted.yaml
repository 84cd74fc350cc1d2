# Like the quick start, but its nodes have the host's Docker socket, so that the cluster can manage itself.
# docs/reference/install.md has the steps.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: self-hosted
spec:
  clusterNetwork:
    pods:
      # The node image routes this range between nodes, so no network add-on is needed.
      cidrBlocks: [10.244.0.0/16]
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: DevCluster
    name: self-hosted
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KubeadmControlPlane
    name: self-hosted-control-plane
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: DevCluster
metadata:
  name: self-hosted
spec:
  backend:
    docker: {}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: DevMachineTemplate
metadata:
  name: self-hosted
spec:
  template:
    spec:
      backend:
        docker:
          extraMounts:
            - hostPath: /var/run/docker.sock
              containerPath: /var/run/docker.sock
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: self-hosted-control-plane
spec:
  replicas: 1
  version: v1.34.3
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: DevMachineTemplate
        name: self-hosted
  kubeadmConfigSpec:
    clusterConfiguration:
      apiServer:
        certSANs: [localhost, 127.0.0.1]
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: self-hosted-workers
spec:
  template:
    spec:
      format: cloud-config
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: self-hosted-workers
spec:
  clusterName: self-hosted
  replicas: 1
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: self-hosted-workers
  template:
    metadata:
      labels:
        cluster.x-k8s.io/deployment-name: self-hosted-workers
    spec:
      clusterName: self-hosted
      version: v1.34.3
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfigTemplate
          name: self-hosted-workers
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: DevMachineTemplate
        name: self-hosted
