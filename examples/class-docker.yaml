# A ClusterClass and one cluster that is made from it: a control plane and a worker, each a Docker
# container that runs kubeadm.
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: DevClusterTemplate
metadata:
  name: docker
spec:
  template:
    spec:
      backend:
        docker: {}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlaneTemplate
metadata:
  name: docker
spec:
  template:
    spec:
      kubeadmConfigSpec:
        clusterConfiguration:
          apiServer:
            certSANs: [localhost, 127.0.0.1]
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
kind: DevMachineTemplate
metadata:
  name: docker
spec:
  template:
    spec:
      backend:
        docker: {}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: docker
spec:
  template:
    spec:
      format: cloud-config
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: ClusterClass
metadata:
  name: docker
spec:
  infrastructure:
    templateRef:
      apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
      kind: DevClusterTemplate
      name: docker
  controlPlane:
    templateRef:
      apiVersion: controlplane.cluster.x-k8s.io/v1beta2
      kind: KubeadmControlPlaneTemplate
      name: docker
    machineInfrastructure:
      templateRef:
        apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
        kind: DevMachineTemplate
        name: docker
  workers:
    machineDeployments:
      - class: general
        bootstrap:
          templateRef:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            name: docker
        infrastructure:
          templateRef:
            apiVersion: infrastructure.cluster.x-k8s.io/v1beta2
            kind: DevMachineTemplate
            name: docker
        healthCheck:
          checks:
            unhealthyNodeConditions:
              - {type: Ready, status: Unknown, timeoutSeconds: 300}
              - {type: Ready, status: "False", timeoutSeconds: 300}
  variables:
    - name: maxPods
      required: true
      schema:
        openAPIV3Schema:
          description: The most pods that one worker runs.
          type: integer
          minimum: 10
          maximum: 250
          default: 110
    - name: eventTTL
      required: false
      schema:
        openAPIV3Schema:
          description: How long the API server keeps events, such as 2h.
          type: string
          pattern: ^[0-9]+[mh]$
  patches:
    - name: max-pods
      definitions:
        - selector:
            apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
            kind: KubeadmConfigTemplate
            matchResources:
              machineDeploymentClass:
                names: [general]
          jsonPatches:
            - op: add
              path: /spec/template/spec/joinConfiguration
              valueFrom:
                template: |
                  nodeRegistration:
                    kubeletExtraArgs:
                      - name: max-pods
                        value: "{{ .maxPods }}"
    - name: event-ttl
      enabledIf: "{{ if .eventTTL }}true{{ end }}"
      definitions:
        - selector:
            apiVersion: controlplane.cluster.x-k8s.io/v1beta2
            kind: KubeadmControlPlaneTemplate
            matchResources:
              controlPlane: true
          jsonPatches:
            - op: add
              path: /spec/template/spec/kubeadmConfigSpec/clusterConfiguration/apiServer/extraArgs
              valueFrom:
                template: |
                  - name: event-ttl
                    value: "{{ .eventTTL }}"
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: docker-demo
spec:
  clusterNetwork:
    pods:
      # The node image routes this range between nodes, so no network add-on is needed.
      cidrBlocks: [10.244.0.0/16]
  topology:
    classRef:
      name: docker
    version: v1.34.3
    controlPlane:
      replicas: 1
    workers:
      machineDeployments:
        - name: workers
          class: general
          replicas: 1
