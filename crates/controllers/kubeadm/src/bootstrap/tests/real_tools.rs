//! The data, as kubeadm, cloud-init, Ignition and the shell see it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use keelwright_api::bootstrap::{File, KubeadmConfigSpec};
use keelwright_contract::secrets::Purpose;
use keelwright_downloads::{Cache, KUBERNETES_VERSIONS, kubernetes};
use keelwright_harness::validator;
use serde::Deserialize;
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::testing::assert_has;

const TEXTS: [&str; 10] = [
    "it's \"quoted\" \\n $HOME $(id) `id` %s",
    "two\nlines, trailing blanks \n\tand a tab  ",
    "  indented\n---\nruncmd: [no]\n\n\n",
    "größer 中文 😀 \u{85}\u{2028}\r\n",
    "a block\n# with a comment\n",
    "no",
    "0644",
    "docker inspect -f '{{.Id}}' \"é\"\n\\ 😀",
    "${#list[@]}",
    "{{ unclosed",
];

const CLOUD_CONFIG_ONLY: &str = "
format: cloud-config
users: [{name: ann, inactive: true}]
files: [{path: /etc/packed, encoding: gzip+base64, content: H4sIAAAAAAACA0sEAEO+t+gBAAAA}]
diskSetup:
  partitions: [{device: /dev/sdc, tableType: mbr, diskLayout: [{percentage: 30, partitionType: LinuxSwap}, {percentage: 70}]}]
  filesystems: [{device: /dev/sdc, filesystem: xfs, partition: auto, replaceFS: ntfs}]";

/// A shell command that prints the text.
fn print(text: &str) -> String {
    format!("printf %s '{}'", text.replace('\'', r"'\''"))
}

fn text_file(path: impl Into<String>, text: &str) -> File {
    File { path: path.into(), content: Some(text.to_owned()), ..File::default() }
}

/// The first control plane Machine, a later one and a worker, each with every field set.
fn maximal_fixtures() -> [Fixture; 3] {
    let source = include_str!("maximal.yaml");
    let mut fixtures =
        [Fixture::first(source), Fixture::first(source).initialized(), Fixture::worker(source)];
    assert_eq!(json!(fixtures[0].config.spec), parse::<Value>(source), "a field is misspelt");
    fixtures[2].config.spec.join_configuration.control_plane = None;
    for Fixture { config, observed, .. } in &mut fixtures {
        let secret = testing::secret("s", &[("text", TEXTS[0]), ("hash", "$6$b")]);
        observed.sources.secrets.insert("s".into(), secret);
        let files = TEXTS.iter().enumerate().map(|(index, text)| text_file(format!("/texts/{index}"), text));
        config.spec.files.extend(files);
        config.spec.pre_kubeadm_commands = TEXTS.map(print).into();
        config.spec.post_kubeadm_commands = vec![print("after")];
    }
    fixtures
}

#[track_caller]
fn assert_files_arrive(read: impl Fn(&str) -> Vec<u8>) {
    let as_in_a_literal_block = |text: &str| text.trim_end_matches(['\r', '\n']).to_owned() + "\n";
    for (index, text) in TEXTS.iter().enumerate() {
        assert_eq!(String::from_utf8(read(&format!("/texts/{index}"))).unwrap(), as_in_a_literal_block(text));
    }
    assert_eq!(read("/etc/encoded"), [0, 0xff, b'\n']);
    assert_eq!(read("/etc/secret"), as_in_a_literal_block(TEXTS[0]).as_bytes());
    assert_eq!(read("/etc/template"), as_in_a_literal_block("7").as_bytes());
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs the program with a file that holds `input` as its last argument.
    fn run(&self, program: &Path, arguments: &[&str], input: impl AsRef<[u8]>) -> Output {
        fs::write(self.path("input"), input).unwrap();
        Command::new(program).args(arguments).arg(self.path("input")).output().unwrap()
    }

    /// What a script prints. It finds no programs, so kubeadm fails and the host stays as it is.
    fn shell(&self, shell: &str, script: impl AsRef<[u8]>) -> String {
        let path = format!("PATH={}", self.0.path().display());
        String::from_utf8(self.run(Path::new("env"), &["-i", &path, shell], script).stdout).unwrap()
    }
}

fn printed(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

/// The fields that exclude those of the maximal spec.
fn alternative_fixtures(discovery_file: &Path) -> [Fixture; 3] {
    let mut external = Fixture::first(
        "clusterConfiguration: {etcd: {external: {endpoints: ['https://etcd.test:2379'], caFile: /ca, certFile: /crt, keyFile: /key}}}",
    );
    let client = testing::secret("c-apiserver-etcd-client", &[("tls.crt", "crt"), ("tls.key", "key")]);
    external.observed.key_pairs.0.insert(Purpose::EtcdClient, client);
    let file = json!({ "kubeConfigPath": discovery_file, "kubeConfig": { "user": { "exec": { "command": "get" } } } });
    let by_file =
        Fixture::worker(&json!({ "joinConfiguration": { "discovery": { "file": file } } }).to_string());
    [external, by_file, Fixture::worker("{}")].map(|mut fixture| {
        let maximal: KubeadmConfigSpec = parse(include_str!("maximal.yaml"));
        let spec = &mut fixture.config.spec;
        // With these, kubeadm has no reason to look at this host's sockets and routes.
        spec.init_configuration = maximal.init_configuration;
        spec.join_configuration.node_registration = maximal.join_configuration.node_registration;
        fixture
    })
}

#[tokio::test]
async fn kubeadm_accepts_its_configuration() {
    let folder = Folder::new();
    let discovery_file = folder.path("discovery");
    fs::write(&discovery_file, "").unwrap();
    for version in KUBERNETES_VERSIONS {
        let programs = Cache::from_env().unwrap().fetch(&kubernetes(version).unwrap().node).await.unwrap();
        let validate =
            |text: &str| folder.run(&programs.join("kubeadm"), &["config", "validate", "--config"], text);
        for mut fixture in maximal_fixtures().into_iter().chain(alternative_fixtures(&discovery_file)) {
            fixture.machine().spec.version = Some(version.into());
            if !version.starts_with("v1.33.") {
                let settings = &mut fixture.config.spec.cluster_configuration;
                settings.encryption_algorithm = parse("ECDSA-P384");
                settings.scheduler.extra_envs =
                    parse("[{name: F, valueFrom: {fileKeyRef: {volumeName: a, path: p, key: k}}}]");
            }
            let is_config = |file: &Value| file["path"].as_str().unwrap().starts_with("/run/kubeadm/");
            let file = fixture.files().into_iter().find(is_config).unwrap();
            let text = file["content"].as_str().unwrap().replace("{{ ds.meta_data.hostname }}", "web-0");
            let outcome = validate(&text);
            assert!(outcome.status.success(), "{version}: {}\n{text}", printed(&outcome));
            assert_has(&printed(&validate(&format!("{text}misspelt: true\n"))), "unknown field \"misspelt\"");
        }
    }
}

#[test]
#[ignore = "validators"]
fn cloud_init_accepts_the_data_and_passes_text_on_unchanged() {
    #[derive(Deserialize)]
    struct Host {
        files: BTreeMap<String, Vec<u8>>,
        scripts: [String; 2],
    }
    let python = validator("cloud-init-python", "python3", &["-c", "import cloudinit"]);
    let folder = Folder::new();
    let read = |data: &str| folder.run(&python, &["-c", include_str!("read_cloud_config.py")], data);
    for mut fixture in maximal_fixtures() {
        let spec = &mut fixture.config.spec;
        let more = parse::<KubeadmConfigSpec>(CLOUD_CONFIG_ONLY);
        spec.format = more.format;
        spec.users.extend(more.users);
        spec.files.extend(more.files);
        spec.disk_setup.partitions.extend(more.disk_setup.partitions);
        spec.disk_setup.filesystems.extend(more.disk_setup.filesystems);
        // Jinja drops the newline after a tag, which must not be the one that ends a YAML value.
        spec.files.push(text_file("/jinja", "{{ ds.meta_data.hostname }}\n{% raw %}{{ a }}{% endraw %}\n"));
        spec.files.push(text_file(
            "/mixed",
            "{{ ds.meta_data.hostname }} ${#a}\n{{ range .A }}{{ end }} {%s} {{\n",
        ));
        let quotes = "\t{{ ds.meta_data[\"hostname\"] }} \n'{{ ds.meta_data.hostname.split(\"-\")[0] }}'";
        spec.files.push(text_file("/quotes", quotes));
        spec.boot_commands = vec!["printf %s {% raw %}{{a}}{% endraw %}".to_owned()];
        spec.boot_commands.extend(TEXTS.map(print));

        let outcome = read(&fixture.data());
        assert!(outcome.status.success(), "{}", printed(&outcome));
        let host: Host = serde_json::from_slice(&fs::read(folder.path("host.json")).unwrap()).unwrap();
        assert_files_arrive(|path| host.files[path].clone());
        assert_eq!(host.files["/quotes"], b"\tweb-0 \n'web'\n");
        assert_eq!(host.files["/etc/packed"], b"a");
        assert_eq!(host.files["/jinja"], b"web-0\n{{ a }}\n");
        assert_eq!(host.files["/mixed"], b"web-0 ${#a}\n{{ range .A }}{{ end }} {%s} {{\n");
        assert_eq!(folder.shell("/bin/sh", &host.scripts[0]), format!("{{{{a}}}}{}", TEXTS.concat()));
        assert_eq!(folder.shell("/bin/sh", &host.scripts[1]), TEXTS.concat() + "after");
    }
    let faulty = Fixture::worker("{}").data() + "mounts: 7\n";
    assert_has(&printed(&read(&faulty)), "mounts: 7 is not of type");
}

fn ignition_fixtures() -> [Fixture; 3] {
    maximal_fixtures().map(|mut fixture| {
        fixture.use_ignition(include_str!("container_linux.yaml"));
        fixture.config.spec.ignition.container_linux_config.strict = Some(true);
        fixture
    })
}

/// Debian's validator reads only version 3, so this moves what has moved since 2.3. The rest stays as it is.
fn as_version_3(mut config: Value) -> Value {
    fn take(object: &mut Value, key: &str) -> Value {
        object.as_object_mut().unwrap().remove(key).unwrap_or_default()
    }
    config["ignition"]["version"] = json!("3.1.0");
    config["ignition"]["config"]["merge"] = take(&mut config["ignition"]["config"], "append");
    // Version 3 has plain files for these.
    take(&mut config, "networkd");
    for filesystem in config["storage"]["filesystems"].as_array_mut().unwrap() {
        *filesystem = take(filesystem, "mount");
    }
    for kind in ["files", "directories", "links"] {
        for node in config["storage"][kind].as_array_mut().unwrap() {
            assert_eq!(take(node, "filesystem"), "root");
            if take(node, "append") == true {
                node["append"] = json!([take(node, "contents")]);
            }
        }
    }
    config
}

#[test]
#[ignore = "validators"]
fn ignitions_validator_has_no_remark() {
    let program = validator("ignition-validate", "ignition-validate", &["-version"]);
    let folder = Folder::new();
    for fixture in ignition_fixtures() {
        assert_has(&printed(&folder.run(&program, &[], fixture.data())), "unsupported config version");
        let mut config = as_version_3(fixture.ignition());
        let outcome = folder.run(&program, &[], config.to_string());
        assert_eq!((outcome.status.code(), printed(&outcome).as_str()), (Some(0), ""));

        config["passwd"]["users"][0]["home_dir"] = json!("/misspelt");
        assert_has(&printed(&folder.run(&program, &[], config.to_string())), "home_dir");
    }
}

#[test]
fn ignition_data_passes_text_on_unchanged_and_stops_when_kubeadm_fails() {
    let folder = Folder::new();
    for fixture in ignition_fixtures() {
        let config = fixture.ignition();
        let read = |path: &str| {
            let source =
                entry(&config["storage"]["files"], "path", path)["contents"]["source"].as_str().unwrap();
            folder.run(Path::new("base64"), &["-d"], source.strip_prefix("data:;base64,").unwrap()).stdout
        };
        assert_files_arrive(read);
        assert_eq!(folder.shell("/bin/bash", read("/etc/kubeadm.sh")), TEXTS.concat());
    }
}
