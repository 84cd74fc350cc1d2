# A control plane whose kubeadm fails at once, with every setting of the Docker backend that needs no registry.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: doomed}
spec:
  clusterNetwork: {pods: {cidrBlocks: [192.168.0.0/18]}}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevCluster, name: doomed}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: DevCluster
metadata: {name: doomed}
spec:
  controlPlaneEndpoint: {port: 7777}
  backend:
    docker:
      failureDomains: [{name: north, controlPlane: true}]
      loadBalancer: {customHAProxyConfigTemplateRef: {name: haproxy}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: haproxy}
data:
  value: |
    listen custom
      bind *:{{ .FrontendControlPlanePort }}
      {{- range $name, $server := .BackendServers }}
      server {{ $name }} {{ JoinHostPort $server.Address $.BackendControlPlanePort }}
      {{- end }}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Machine
metadata: {name: doomed, labels: {cluster.x-k8s.io/control-plane: ""}}
spec:
  clusterName: doomed
  version: v1.34.3
  failureDomain: north
  bootstrap:
    configRef: {apiGroup: bootstrap.cluster.x-k8s.io, kind: KubeadmConfig, name: doomed}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: DevMachine, name: doomed}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: DevMachine
metadata: {name: doomed}
spec:
  backend:
    docker:
      preLoadImages: [PRELOADED]
      extraMounts: [{hostPath: "SHARED", containerPath: /shared, readOnly: true}]
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfig
metadata: {name: doomed}
spec:
  clusterConfiguration:
    # kubeadm wants this folder empty.
    etcd: {local: {dataDir: /etc}}
  preKubeadmCommands:
    - echo "{{ ds.meta_data.local_hostname }} has read $(cat /shared/token)"
