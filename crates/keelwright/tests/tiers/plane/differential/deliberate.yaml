# Each line has words of docs/reference/compatibility.md, and a pattern for the differences that they explain.
# A line stands under the test that must meet it.
admission:
  "Negative counts and percentages, and a descending `unhealthyInRange`.": '(negative|smaller number first|expected usize).* \| accepted$'
  "`patches[].external` and `upgrade.external` are refused.": 'needs a runtime extension.* \| accepted$'
  "A `v1beta1` object that would be invalid in the stored version": '^\w+ v1beta1 \w+: .*(Invalid value|Required value|cannot be read|give spec\.).* \| accepted$'
  "A Cluster whose reference is of another kind than its class makes.": "cannot become the class's .* \\| accepted$"
  "A KubeadmControlPlaneTemplate whose `template` is removed.": '^update v1beta2 KubeadmControlPlaneTemplate: .*cannot be changed.* \| accepted$'
  "An empty kubeadm `spec` or `template`": ': accepted \| .*(should have at least 1 properties|kubeadmConfigSpec: Required value|kubeadmConfigSpec(\.clusterConfiguration)?: Forbidden: cannot be modified)'
  "and a MachinePool's `taints`.": ': accepted \| .*taints feature for MachinePools'
  "An empty text or list in `v1beta1`, which counts as unset.": '^\w+ v1beta1 \w+: accepted \| .*(at least 1 chars long|at least 1 items)'
  "A `v1beta1` reference to a kind that is not installed yet.": ': accepted \| .*failed to get apiVersion for kind'
  "A class can change the kinds of its templates until a Cluster has objects from it.": ': accepted \| .*to prevent incompatible changes in the Clusters'
  "A new version for a Cluster whose control plane does not exist yet.": ': accepted \| .*failed to get control plane object'
  "A moved or restored Cluster is admitted with invalid variables or worker classes.": '^create \w+ Cluster: accepted \| .*(variable is not defined|does not exist in ClusterClass)'
  "Removing `replicas` keeps the current number": '^update .*\.spec\.replicas: \d+ \| 1$'
  "Outside the kubeadm settings, a `false`, `0` or empty value from `v1beta1` is stored as written.": '^create v1beta1 .*(: (false|0|\{\}|\[\]) \| none|: none \| \{\}|strategy\.type: none \| "RollingUpdate"|divisor: 2 \| "2")$'
running clusters:
  "Objects have annotations under `keelwright.io/`": '\.annotations\.keelwright\.io/.* \| none$'
  "A `Waiting` condition says what blocks an object.": '\.conditions\.Waiting: .* \| none$'
  "Cluster API's internal annotation `upgrade-step` is not written.": 'cluster\.x-k8s\.io/upgrade-step: none \| '
  "It keeps its value while the Cluster is paused or being deleted.": 'TopologyReconciled: "True[^|]*\| "False (Paused|Deleting)'
  "The endpoint, the CA's hash and the join token are never written to the spec.": 'KubeadmConfig .*\.(controlPlaneEndpoint|bootstrapToken\.\w+(\[0\])?): none \| '
  "The data Secret holds the token under the key `token`": 'Secret .*\.keys\.token: true \| none'
  "and its owner reference has `blockOwnerDeletion`.": 'Secret .*\.owners\.KubeadmConfig: "[^|]* blockOwnerDeletion=true" \| "[^|]* controller=true"$'
  "A pool has conditions, and counts towards the Cluster's `Available` and its worker counters.": 'MachinePool \S+ \.status\.(conditions|deprecated|initialization|replicas)|Cluster (in-memory|pooled|case-\d+) \.status\.(workers|conditions\.WorkersAvailable)'
  "A pool's Machine reports its bootstrap data as created.": 'Machine extra-\* \.status\..*(BootstrapReady|bootstrapDataSecretCreated): .* \| none'
  "A step of a deletion that is skipped counts as succeeded in the older conditions.": 'Machine .*\.conditions\.(Draining|PreDrainDeleteHook|VolumeDetach)Succeeded: "True" \| none'
  "In a deletion, a cluster's templates, health checks and binding stay until its Machines are gone.": '^a held deletion: ((\w+Template|MachineHealthCheck|ClusterResourceSetBinding) |.*\.finalizers\.\w+\.topology\.)'
  "A MachineDeployment's older conditions stay current during its deletion.": '^a held deletion: MachineDeployment .*\.v1beta1\.conditions\.\w+: "False [^|]*\| "True"$'
published classes:
  "A set that cannot reach a cluster has its own reasons, and is not yet listed in the binding.": 'ClusterResourceSet(Binding)? vsphere\S* .*(ResourcesApplied|bindings)'
  "A KubeadmControlPlane has all its older conditions from the start.": 'KubeadmControlPlane .*\.v1beta1\.conditions\.(Available|\w+Healthy|MachinesReady): .* \| none$'
  "An empty list that a patch leaves in a kubeadm template counts as unset.": '^published classes: (Cluster vsphere \.status\..*([wW]orkers|TopologyReconciled)|\w+ vsphere-md-0-.* \| none$)'
random topologies:
  "A `v1beta1` rollout strategy without a type is stored as `RollingUpdate`.": 'ClusterClass .*\.strategy\.type: "RollingUpdate" \| none$'
bootstrap:
  "Settings that would fail only on the host are refused": '(refused by kubeadm|has both|repeats an earlier one).* \| data$'
  "A control plane Machine whose config only joins never runs `kubeadm init`.": '^init .*not initialized yet \| data$'
  "A user with `inactive: true` gets an expired account.": '\.users\[\d+\]\.(inactive: none \| true|expiredate: .* \| none)$'
  "A discovery kubeconfig that skips verification has no CA.": 'certificate-authority-data: none \| '
  "With Ignition, `ntp` means what it means with cloud-init": ' ignition .*(ntpd\.service|/etc/ntp\.conf)'
  "and `permissions` are octal without a leading zero too.": ' ignition .*\.mode: 384 \| 600$'
  "With Ignition, sudo rules and password logins have files of their own": ' ignition \.files\./etc/(sudoers\.d/|ssh/sshd_config)'
  "every partition has a number, and every file system a name.": ' ignition \.storage\.(disks\[\d+\]\.partitions\[0\]|filesystems\[\d+\]\.name)'
  "Some specs get Ignition data although Cluster API fails": ' ignition : data \| '
since v1.14:
  "A status lists the versions of its Machines.": '\.status\.((controlPlane|workers)\.)?versions\[\d+\]\.\w+: .* \| none$'
  "A Machine records when it began to wait for its hooks.": '\.status\.deletion\.waitForPre\w+HookStartTime: "TIME" \| none$'
