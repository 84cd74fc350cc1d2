# Every field of a KubeadmConfig that both formats support, apart from the alternatives in real_tools.rs.
clusterConfiguration:
  controlPlaneEndpoint: api.test:443
  certificatesDir: /etc/pki/kubernetes
  imageRepository: images.test/kubernetes
  featureGates: {ControlPlaneKubeletLocalMode: true}
  certificateValidityPeriodDays: 90
  caCertificateValidityPeriodDays: 1000
  encryptionAlgorithm: ECDSA-P256
  dns: {imageRepository: images.test/dns, imageTag: v1.12.0}
  etcd:
    local:
      imageRepository: images.test/etcd
      imageTag: 3.6.4-0
      dataDir: /var/lib/etcd-disk/etcd
      extraArgs: &args [{name: v, value: "2"}, {name: empty, value: ""}, {name: odd, value: "a: 'b' \"c\" #é"}]
      extraEnvs: &envs
      - {name: A, value: $(B) yes}
      - {name: B, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}}
      - {name: C, valueFrom: {resourceFieldRef: {containerName: c, resource: limits.memory, divisor: 1Mi}}}
      - {name: D, valueFrom: {configMapKeyRef: {name: c, key: k, optional: true}}}
      - {name: E, valueFrom: {secretKeyRef: {name: s, key: k, optional: false}}}
      serverCertSANs: [etcd.test]
      peerCertSANs: [peer.test]
  controllerManager: &component
    extraArgs: *args
    extraEnvs: *envs
    extraVolumes: [{name: a, hostPath: /a, mountPath: /b, readOnly: true, pathType: DirectoryOrCreate}]
  scheduler: *component
  apiServer: {<<: *component, certSANs: [localhost, "::1"]}
initConfiguration:
  bootstrapTokens:
  - token: abcdef.0123456789abcdef
    description: For "tests"
    ttlSeconds: 600
    usages: [signing, authentication]
    groups: ["system:bootstrappers:tests"]
  nodeRegistration: &registration
    name: "{{ ds.meta_data.hostname }}"
    criSocket: unix:///nowhere/containerd.sock
    taints: [{key: a, value: b, effect: NoExecute, timeAdded: "2020-01-01T00:00:00Z"}]
    kubeletExtraArgs: *args
    ignorePreflightErrors: [Swap]
    imagePullPolicy: Never
    imagePullSerial: false
  localAPIEndpoint: &endpoint {advertiseAddress: 192.0.2.1, bindPort: 7443}
  skipPhases: [addon/kube-proxy]
  patches: {directory: /etc/patches}
  timeouts: &timeouts
    controlPlaneComponentHealthCheckSeconds: 1
    kubeletHealthCheckSeconds: 2
    kubernetesAPICallSeconds: 3
    etcdAPICallSeconds: 4
    tlsBootstrapSeconds: 5
    discoverySeconds: 6
joinConfiguration:
  nodeRegistration: *registration
  caCertPath: /etc/pki/kubernetes/ca.crt
  controlPlane: {localAPIEndpoint: *endpoint}
  discovery:
    bootstrapToken:
      token: abcdef.0123456789abcdef
      apiServerEndpoint: api.test:443
      caCertHashes: ["sha256:0000000000000000000000000000000000000000000000000000000000000000"]
      unsafeSkipCAVerification: false
    tlsBootstrapToken: ghijkl.0123456789abcdef
  skipPhases: [preflight]
  patches: {directory: /etc/patches}
  timeouts: *timeouts
files:
- {path: /etc/owned, owner: "ann:wheel", permissions: "0640", content: a, contentFormat: Raw}
- {path: /etc/appended, append: true, content: b}
- {path: /etc/encoded, encoding: base64, content: "AP8K\n"}
- {path: /etc/secret, contentFrom: {secret: {name: s, key: text}}}
- {path: /etc/template, contentFormat: Template, content: '{{ printf "%d" 7 }}'}
users:
- name: ann
  gecos: "Ann: \"Ä\""
  groups: wheel, docker
  homeDir: /srv/ann
  shell: /bin/sh
  passwd: $6$a
  primaryGroup: staff
  lockPassword: false
  sudo: ALL=(ALL) NOPASSWD:ALL
  sshAuthorizedKeys: [ssh-ed25519 AAAA ann]
- {name: bo.b, inactive: false, lockPassword: true, passwdFrom: {secret: {name: s, key: hash}}}
ntp: {enabled: true, servers: [time.test]}
diskSetup:
  partitions: [{device: /dev/sdb, layout: true, overwrite: true, tableType: gpt}]
  filesystems: [{device: /dev/sdb1, filesystem: ext4, label: etcd, overwrite: true, extraOpts: [-E, lazy_itable_init=1]}]
mounts: [[LABEL=etcd, /var/lib/etcd-disk, ext4, noatime]]
verbosity: 5
