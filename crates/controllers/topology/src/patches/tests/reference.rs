//! The classes that Cluster API and its providers publish, where `../shared` has them.

use std::fs;
use std::path::Path;

use keelwright_manifest::{Source, variables};

use super::*;
use crate::variables::Variables;

/// Each class with patches, values that turn all of them on (two sets, where patches exclude each
/// other), and text that they must then produce.
const SAMPLES: [(&str, &str, &[&str]); 5] = [
    (
        "dev/clusterclass-e2e.yaml",
        "{etcdImageTag: 3.6.4-0, coreDNSImageTag: v1.12.1, kubeadmControlPlaneMaxSurge: '1', preLoadImages: [pause],
          controlPlaneTaint: false, externalCloudProvider: true, ipv6Primary: true, kubeControlPlaneLogLevel: '4',
          kubeletLogLevel: '5'}",
        &[r#""customImage":"kindest/node:v1.33.4_k1""#, r#""imageTag":"3.6.4-0""#, r#"{"name":"v","value":"5"}"#],
    ),
    (
        "dev/clusterclass-quick-start.yaml",
        "{imageRepository: mirror.example, etcdImageTag: 3.6.4-0, coreDNSImageTag: v1.12.1, podSecurityStandard: {}}",
        &[r#""imageRepository":"mirror.example""#, r"admission.config.k8s.io/v1\n", r#"enforce: \"baseline\""#],
    ),
    (
        "metal3/clusterclass.yaml",
        "{controlPlaneEndpoint: {host: 192.0.2.1, port: 6443}, image: {checksum: c, checksumType: md5, format: raw, url: u},
          workerDataTemplate: of-workers, controlPlaneDataTemplate: of-plane}",
        &[r#"{"host":"192.0.2.1","port":6443}"#, "of-workers", "of-plane"],
    ),
    (
        "openstack/clusterclass-dev-test.yaml",
        "{identityRef: {}, injectIgnitionSysext: true, allowedCIDRs: [192.0.2.0/24],
          bastion: {enabled: true, floatingIP: 192.0.2.1}} | {identityRef: {}, imageName: ubuntu, imageRef: ''}",
        &["ubuntu-v1.33.4+k1", "node-image-v1.33.4+k1", "kubernetes-v1.33.conf", r#"["192.0.2.0/24"]"#],
    ),
    (
        "vsphere/clusterclass-template.yaml",
        r#"{sshKey: ssh-key, controlPlaneIpAddr: 192.0.2.1, controlPlanePort: 6443, infraServer: {thumbprint: t, url: u},
           credsSecretName: s, kubeVipPodManifest: "- name: address\n  value: old\n"}"#,
        &[r"- name: address\n  value: 192.0.2.1\n", r#"["ssh-key"]"#],
    ),
];

fn objects(file: &Path) -> Vec<Value> {
    let filled = |name: &str| (name != "DOCKER_PRELOAD_IMAGES").then(|| "x".to_owned());
    yaml::parse_all(&variables::substitute(&Source::read(file).unwrap(), filled).unwrap().text).unwrap()
}

fn cluster_of(class: &ClusterClassSpec, values: &str) -> Cluster {
    let values = parse::<serde_json::Map<_, _>>(values)
        .into_iter()
        .map(|(name, it)| json!({ "name": name, "value": it }));
    let workers =
        class.workers.machine_deployments.iter().map(|it| json!({ "name": it.class, "class": it.class }));
    let pools = class.workers.machine_pools.iter().map(|it| json!({ "name": it.class, "class": it.class }));
    let mut topology = serde_json::from_value(json!({
        "classRef": { "name": "sample" },
        "version": "v1.33.4",
        "variables": values.collect::<Vec<_>>(),
        "workers": { "machineDeployments": workers.collect::<Vec<_>>(), "machinePools": pools.collect::<Vec<_>>() },
    }))
    .unwrap();
    let variables = Variables::prepare(&class.variables).unwrap();
    variables.fill_defaults(&mut topology);
    variables.check(&topology, None).unwrap();
    let mut cluster: Cluster = parse(CLUSTER);
    cluster.spec.topology = Some(topology);
    cluster
}

#[test]
#[ignore = "shared"]
fn every_inline_patch_of_the_published_classes_renders() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../../shared/reference/manifests");
    assert!(folder.exists(), "this test needs {}", folder.display());
    let files = fs::read_dir(&folder).unwrap().flat_map(|it| fs::read_dir(it.unwrap().path()).unwrap());
    let with_patches = files
        .filter(|file| fs::read_to_string(file.as_ref().unwrap().path()).unwrap().contains("jsonPatches:"));
    assert_eq!(with_patches.count(), SAMPLES.len());

    let (mut patches_seen, mut definitions_seen, mut operations_seen) = (0, 0, 0);
    for (file, values, expected) in SAMPLES {
        let objects = objects(&folder.join(file));
        let class = objects.iter().find(|object| object["kind"] == "ClusterClass").unwrap();
        let class: ClusterClassSpec = serde_json::from_value(class["spec"].clone()).unwrap();
        let patches = Patches::prepare(&class).unwrap().0;

        let (mut applied, mut output) = (BTreeSet::new(), String::new());
        for scopes in values.split('|').map(|values| scopes(&cluster_of(&class, values))) {
            // In the order of `template_refs`, each scope after the cluster's has two templates.
            for (index, (_, wanted)) in class.template_refs().into_iter().enumerate() {
                let is_it = |it: &&Value| it["kind"] == wanted.kind && it["metadata"]["name"] == wanted.name;
                let mut template = objects.iter().find(is_it).unwrap().clone();
                let mut run = PatchRun::new(&scopes[index.div_ceil(2)]);
                for (position, patch) in patches.iter().enumerate() {
                    let definitions = patch.apply(&mut template, &mut run).expect(file);
                    applied.extend(definitions.into_iter().map(|definition| (position, definition)));
                }
                output += &template.to_string();
            }
        }
        expected.iter().for_each(|text| assert!(output.contains(text), "{file} lacks {text}: {output}"));
        // One of OpenStack's patches for workers asks for the control plane's version, which they cannot see.
        let gaps = output.matches("<no value>").count() + output.matches("%!").count();
        assert_eq!(gaps, usize::from(file.starts_with("openstack")), "{file}: {output}");
        assert_eq!(
            applied.len(),
            class.patches.iter().map(|it| it.definitions.len()).sum::<usize>(),
            "{file}"
        );
        patches_seen += patches.len();
        definitions_seen += applied.len();
        operations_seen += applied
            .iter()
            .map(|(patch, it)| patches[*patch].definitions[*it].operations.len())
            .sum::<usize>();
    }
    assert_eq!((patches_seen, definitions_seen, operations_seen), (35, 46, 71));
}
