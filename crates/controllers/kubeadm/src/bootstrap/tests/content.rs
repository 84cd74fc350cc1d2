//! What the data says.

use k8s_openapi::ByteString;
use keelwright_contract::secrets::Purpose;
use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::testing::assert_has;

fn paths(fixture: &Fixture) -> Vec<String> {
    fixture.files().iter().map(|file| file["path"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn init_gets_the_clusters_settings_and_durations_in_kubeadms_form() {
    let mut fixture = Fixture::first(
        "clusterConfiguration: {certificateValidityPeriodDays: 30, caCertificateValidityPeriodDays: 100,
           apiServer: {certSANs: [localhost], extraArgs: [{name: v, value: '2'}]}}
initConfiguration:
  bootstrapTokens: [{token: abcdef.0123456789abcdef, ttlSeconds: 0}]
  nodeRegistration: {taints: []}
  timeouts: {kubernetesAPICallSeconds: 90, tlsBootstrapSeconds: 5}",
    );
    fixture.cluster.spec.cluster_network =
        parse("{pods: {cidrBlocks: [10.244.0.0/16, 'fd00::/48']}, serviceDomain: k.test}");
    let expected = "
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
clusterName: c
kubernetesVersion: v1.34.3
controlPlaneEndpoint: api.test:6443
networking: {podSubnet: '10.244.0.0/16,fd00::/48', dnsDomain: k.test}
certificateValidityPeriod: 720h
caCertificateValidityPeriod: 2400h
apiServer: {certSANs: [localhost], extraArgs: [{name: v, value: '2'}]}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: abcdef.0123456789abcdef, ttl: 0s}]
nodeRegistration: {taints: []}
timeouts: {kubernetesAPICall: 90s, tlsBootstrap: 5s}";
    assert_eq!(fixture.documents("/run/kubeadm/kubeadm.yaml"), yaml::parse_all(expected).unwrap());
}

#[test]
fn a_worker_joins_tainted_and_gets_no_key() {
    let fixture = Fixture::worker("joinConfiguration: {timeouts: {discoverySeconds: 30}}");
    let join = fixture.join_configuration();
    let authority = fixture.observed.key_pairs.certificate(Purpose::Cluster, &fixture.cluster).unwrap();
    let by_token = &join["discovery"]["bootstrapToken"];
    assert_eq!(by_token["caCertHashes"], json!(keelwright_pki::public_key_hashes(authority).unwrap()));
    assert_eq!(by_token["apiServerEndpoint"], "api.test:6443");
    assert_eq!(join["timeouts"], json!({ "discovery": "30s" }));
    let taint = json!({ "key": "node.cluster.x-k8s.io/uninitialized", "effect": "NoSchedule" });
    assert_eq!(join["nodeRegistration"]["taints"], json!([taint]));
    assert_eq!(paths(&fixture), ["/run/kubeadm/kubeadm-join-config.yaml", "/run/cluster-api/placeholder"]);
}

#[test]
fn a_control_plane_machine_joins_with_the_key_pairs_and_kubeadms_own_taint() {
    let fixture = Fixture::first("clusterConfiguration: {certificatesDir: /pki/}").initialized();
    let join = fixture.join_configuration();
    assert_eq!((&join["controlPlane"], &join["nodeRegistration"]), (&json!({}), &Value::Null));
    let names = "ca.crt ca.key front-proxy-ca.crt front-proxy-ca.key sa.pub sa.key etcd/ca.crt etcd/ca.key";
    assert_eq!(paths(&fixture)[..8], names.split(' ').map(|name| format!("/pki/{name}")).collect::<Vec<_>>());
    assert_eq!(fixture.file("/pki/ca.key")["permissions"], "0600");
}

#[test]
fn external_etcd_needs_the_users_secrets_and_never_gets_its_ca_key() {
    let mut fixture = Fixture::first(
        "clusterConfiguration: {etcd: {external: {endpoints: [e], caFile: /e/ca, certFile: /e/crt, keyFile: /e/key}}}",
    );
    assert_has(&fixture.blocker(), "Secret c-apiserver-etcd-client does not exist");
    let client = testing::secret("c-apiserver-etcd-client", &[("tls.crt", "crt"), ("tls.key", "key")]);
    fixture.observed.key_pairs.0.insert(Purpose::EtcdClient, client);
    let about_etcd: Vec<_> = paths(&fixture).into_iter().filter(|path| !path.contains("kube")).collect();
    assert_eq!(about_etcd, ["/e/ca", "/e/crt", "/e/key", "/run/cluster-api/placeholder"]);
}

#[test]
fn a_ca_with_another_key_is_refused_and_one_with_none_is_external() {
    let mut fixture = Fixture::first("{}");
    let other = fixture.observed.key_pairs.key_pair(Purpose::Etcd, &fixture.cluster).unwrap().key;
    secrets::set(fixture.observed.key_pairs.0.get_mut(&Purpose::Cluster).unwrap(), "tls.key", other);
    assert_has(&fixture.blocker(), "Secret c-ca is unusable: the private key does not belong");

    secrets::set(fixture.observed.key_pairs.0.get_mut(&Purpose::Cluster).unwrap(), "tls.key", "");
    assert_eq!(
        paths(&fixture)[..2],
        ["/etc/kubernetes/pki/ca.crt", "/etc/kubernetes/pki/front-proxy-ca.crt"]
    );
}

#[test]
fn discovery_by_file_needs_no_token_and_gets_its_kubeconfig() {
    let mut fixture = Fixture::worker(
        "joinConfiguration: {discovery: {file: {kubeConfigPath: /d, kubeConfig: {user: {exec: {command: get}}}}}}",
    );
    fixture.observed.token = None;
    assert_eq!(fixture.join_configuration()["discovery"], json!({ "file": { "kubeConfigPath": "/d" } }));
    let kubeconfig = fixture.documents("/d").remove(0);
    assert_eq!(kubeconfig["clusters"][0]["cluster"]["server"], "https://api.test:6443");
    assert!(kubeconfig["clusters"][0]["cluster"]["certificate-authority-data"].is_string());
    let exec = "{command: get, apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never}";
    assert_eq!(kubeconfig["users"][0]["user"]["exec"], parse::<Value>(exec));
}

#[test]
fn the_hosts_settings_become_cloud_inits() {
    let mut fixture = Fixture::worker(
        "
bootCommands: [boot]
preKubeadmCommands: [pre]
postKubeadmCommands: [post]
verbosity: 5
ntp: {enabled: false, servers: [time.test]}
mounts: [[LABEL=data, /data]]
users:
- {name: a, gecos: g, groups: 'x, z', homeDir: /h, inactive: true, shell: /s, primaryGroup: p,
   lockPassword: false, sudo: ALL=ALL, sshAuthorizedKeys: [k], passwdFrom: {secret: {name: s, key: hash}}}
- {name: b, sudo: 'False'}
diskSetup:
  partitions:
  - {device: /dev/a, layout: true, overwrite: false, tableType: gpt}
  - {device: /dev/b, diskLayout: [{percentage: 30, partitionType: Fat32}, {percentage: 70}]}
  filesystems: [{device: /dev/a, filesystem: ext4, label: data, partition: '1', replaceFS: ntfs, extraOpts: [-F]}]",
    );
    fixture.observed.sources.secrets.insert("s".into(), testing::secret("s", &[("hash", "$6$x\n")]));
    let expected = "
bootcmd: [boot]
runcmd:
- pre
- kubeadm join --config /run/kubeadm/kubeadm-join-config.yaml --v 5
  && echo success > /run/cluster-api/bootstrap-success.complete
- post
ntp: {enabled: false, servers: [time.test]}
mounts: [[LABEL=data, /data]]
users:
- {name: a, gecos: g, groups: 'x, z', homedir: /h, expiredate: '1970-01-02', shell: /s, primary_group: p,
   lock_passwd: false, sudo: ALL=ALL, ssh_authorized_keys: [k], passwd: $6$x}
- {name: b}
disk_setup:
  /dev/a: {layout: true, overwrite: false, table_type: gpt}
  /dev/b: {layout: [[30, 0c], 70]}
fs_setup: [{device: /dev/a, filesystem: ext4, label: data, partition: 1, replace_fs: ntfs, extra_opts: [-F]}]";
    let mut actual = fixture.cloud_config();
    actual.as_object_mut().unwrap().remove("write_files");
    assert_eq!(actual, parse::<Value>(expected));
    assert!(fixture.data().starts_with("## template: jinja\n#cloud-config\n"));
}

#[test]
fn settings_with_yaml_of_their_own_mean_what_they_mean_in_cluster_api() {
    let fixture = Fixture::worker(
        r#"users: [{name: a, sudo: '["ALL=ALL", "b"]', passwd: "'$6$x'", gecos: '"x": y', shell: '[{a: b}]'}]"#,
    );
    let user = json!({ "name": "a", "sudo": ["ALL=ALL", "b"], "passwd": "$6$x", "gecos": "\"x\": y", "shell": "[{a: b}]" });
    assert_eq!(fixture.cloud_config()["users"], json!([user]));
}

#[test]
fn jinja_expressions_reach_cloud_init_unescaped() {
    for name in [r#"{{ ds.meta_data["local_hostname"] }}"#, "{{ ds.meta_data['id'] }}"] {
        let mut fixture = Fixture::worker("{}");
        fixture.config.spec.join_configuration.node_registration.name = Some(name.into());
        assert_has(&fixture.data(), name);
    }
}

#[test]
fn bytes_that_are_not_text_travel_as_base64() {
    for (encoding, expected) in [("null", "base64"), ("gzip", "gzip+base64")] {
        let spec = format!(
            "files: [{{path: /a, encoding: {encoding}, contentFrom: {{secret: {{name: s, key: k}}}}}}]"
        );
        let mut fixture = Fixture::worker(&spec);
        let binary =
            Secret { data: Some([("k".into(), ByteString(vec![0x1f, 0x8b]))].into()), ..Secret::default() };
        fixture.observed.sources.secrets.insert("s".into(), binary);
        assert_eq!(fixture.file("/a"), json!({ "path": "/a", "encoding": expected, "content": "H4s=" }));
    }
}

#[test]
fn templates_see_the_control_planes_version_and_their_faults_quote_no_secret() {
    let with = |template: &str| {
        let mut fixture = Fixture::worker(
            "files: [{path: /a, contentFormat: Template, contentFrom: {secret: {name: s, key: k}}}]",
        );
        fixture.observed.sources.secrets.insert("s".into(), testing::secret("s", &[("k", template)]));
        fixture.observed.sources.control_plane_version = Some(Ok("1.34.3".into()));
        fixture
    };
    assert_eq!(with("at {{ .controlPlane.version }}").file("/a")["content"], "at v1.34.3\n");
    let fault = "The file /a cannot be rendered: check the Go template in Secret s, line 1";
    assert_eq!(with("{{ hunter2 }}").blocker(), format!("InvalidConfiguration: {fault}\n"));
    assert_has(&with("{{ range 999999999 }}{{ end }}").blocker(), "more than 200000 steps");
    for growing in [
        r#"{{ range 9999 }}{{ printf "%999s" "" }}{{ end }}"#,
        r#"{{ $a := "a" }}{{ range 99 }}{{ $a = printf "%s%s" $a $a }}{{ end }}"#,
    ] {
        assert_has(&with(growing).blocker(), "limited to 1048576 bytes");
    }
}

#[test]
fn data_that_would_not_fit_a_secret_is_refused() {
    let mut fixture = Fixture::worker("files: [{path: /a}]");
    fixture.config.spec.files[0].content = Some("x".repeat(1_000_000));
    assert_has(&fixture.blocker(), "shorten spec.files");
}

#[test]
fn what_would_fail_only_on_the_host_is_refused_by_name() {
    let cases = [
        ("files: [{path: /a, permissions: rw}]", "The file /a needs permissions in octal"),
        (
            "initConfiguration: {bootstrapTokens: [{token: t, expires: '2100-01-01T00:00:00Z'}]}",
            "[0].expires is refused",
        ),
        ("diskSetup: {partitions: [{device: /a}, {device: /a}]}", "partitions[1].device repeats"),
        ("clusterConfiguration: {encryptionAlgorithm: ECDSA-P384}", "ECDSA-P384 needs v1.34"),
        (
            "clusterConfiguration: {etcd: {local: {extraEnvs: [{name: a, valueFrom: {fileKeyRef: {volumeName: v, path: p, key: k}}}]}}}",
            "etcd.local.extraEnvs[0].valueFrom.fileKeyRef needs v1.34",
        ),
    ];
    for (spec, expected) in cases {
        let mut fixture = Fixture::first(spec);
        fixture.machine().spec.version = Some("v1.33.4".into());
        assert_has(&fixture.blocker(), expected);
    }
}

#[test]
fn a_fault_stops_only_the_machines_whose_kubeadm_reads_it() {
    let of_join = "joinConfiguration: {discovery: {file: {kubeConfigPath: /a}, bootstrapToken: {token: t}}}";
    assert_has(&Fixture::worker(of_join).blocker(), "has both");
    assert_has(&Fixture::first(of_join).data(), "kubeadm init");

    let of_init = "initConfiguration: {bootstrapTokens: [{token: t, expires: '2100-01-01T00:00:00Z'}]}";
    assert_has(&Fixture::worker(of_init).data(), "kubeadm join");
    assert_has(&Fixture::first(of_init).initialized().data(), "kubeadm join");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn users_text_arrives_unchanged(text in "([ \t\r\n'\"\\\\#:|&é😀-]|\\PC|---\n|runcmd:|[{][{][.]|%[}]){0,24}") {
        let mut fixture = Fixture::worker("files: [{path: /a}]");
        fixture.config.spec.files[0].content = Some(text.clone());
        fixture.config.spec.pre_kubeadm_commands = vec![text.clone()];
        fixture.config.spec.join_configuration.node_registration.name = Some(text.clone());
        let arrived = fixture.text("/a");
        let unix_text = text.replace("\r\n", "\n");
        prop_assert_eq!(arrived.strip_suffix('\n').unwrap_or_default(), unix_text.trim_end_matches('\n'));
        prop_assert_eq!(&fixture.cloud_config()["runcmd"][0], &text);
        prop_assert_eq!(&fixture.join_configuration()["nodeRegistration"]["name"], &text);
    }
}
