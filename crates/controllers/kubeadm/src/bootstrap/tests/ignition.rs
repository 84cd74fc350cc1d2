//! What the data says in the format ignition.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::*;
use crate::testing::assert_has;

fn worker(spec: &str, additional: &str) -> Fixture {
    let mut fixture = Fixture::worker(spec);
    fixture.use_ignition(additional);
    fixture
}

fn file<'a>(config: &'a Value, path: &str) -> &'a Value {
    entry(&config["storage"]["files"], "path", path)
}

fn text(config: &Value, path: &str) -> String {
    let (_, encoded) = file(config, path)["contents"]["source"].as_str().unwrap().split_once(',').unwrap();
    String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

fn unit<'a>(config: &'a Value, name: &str) -> &'a Value {
    entry(&config["systemd"]["units"], "name", name)
}

#[test]
fn a_unit_runs_the_commands_around_kubeadm_once() {
    let fixture = worker("{preKubeadmCommands: [pre], postKubeadmCommands: [post], verbosity: 2}", "");
    assert_eq!(secrets::text(&fixture.data_secret(), "format"), Some("ignition"));
    let config = fixture.ignition();
    assert_eq!(config["ignition"], json!({ "version": "2.3.0" }));
    let script = "#!/bin/bash\nset -e\npre\nkubeadm join --config /etc/kubeadm.yml --v 2\nmkdir -p /run/cluster-api\n\
                  echo success > /run/cluster-api/bootstrap-success.complete\nmv /etc/kubeadm.yml /tmp/\npost\n";
    assert_eq!(text(&config, "/etc/kubeadm.sh"), script);
    assert_has(&text(&config, "/etc/kubeadm.yml"), "kind: JoinConfiguration");
    assert_eq!(file(&config, "/etc/kubeadm.yml")["mode"], 0o600);
    assert_eq!(unit(&config, "kubeadm.service")["enabled"], true);
    assert_has(
        unit(&config, "kubeadm.service")["contents"].as_str().unwrap(),
        "ConditionPathExists=/etc/kubeadm.yml\n",
    );
}

#[test]
fn the_hosts_settings_become_ignitions() {
    let spec = "
files: [{path: /a, owner: 'ann:7', permissions: '640', append: true, content: a}]
ntp: {servers: [time.test]}
users:
- {name: a.b, gecos: g, groups: 'x,w, z', homeDir: /h, shell: /s, primaryGroup: p, passwd: h, lockPassword: false,
   sudo: ALL=ALL, sshAuthorizedKeys: [k]}
- {name: c, sudo: 'false', passwd: h, lockPassword: true}
diskSetup:
  partitions: [{device: /dev/a, layout: true, overwrite: true}, {device: /dev/b, layout: false}]
  filesystems: [{device: /dev/a1, filesystem: xfs, label: root, overwrite: false, extraOpts: [-K]}]";
    let config = worker(spec, "").ignition();
    let expected = "{filesystem: root, path: /a, mode: 0640, user: {name: ann}, group: {id: 7}, append: true,
                     contents: {source: 'data:;base64,YQo='}}";
    assert_eq!(*file(&config, "/a"), parse::<Value>(expected));
    let expected = "
- {name: a.b, gecos: g, groups: [x, w, z], homeDir: /h, shell: /s, primaryGroup: p, passwordHash: h, sshAuthorizedKeys: [k]}
- {name: c, passwordHash: '!h'}";
    assert_eq!(config["passwd"]["users"], parse::<Value>(expected));
    assert_eq!(text(&config, "/etc/sudoers.d/cluster-api"), "a.b ALL=ALL\n");
    assert_has(&text(&config, "/etc/ssh/sshd_config.d/90-cluster-api.conf"), "Match User a.b\n");
    assert_has(&text(&config, "/etc/ntp.conf"), "server time.test\n");
    assert_eq!(unit(&config, "ntpd.service")["enabled"], true);
    let expected = "[{device: /dev/a, wipeTable: true, partitions: [{number: 1}]}, {device: /dev/b}]";
    assert_eq!(config["storage"]["disks"], parse::<Value>(expected));
    let expected = "[{name: filesystem-0, mount: {device: /dev/a1, format: xfs, label: root, wipeFilesystem: false, options: [-K]}}]";
    assert_eq!(config["storage"]["filesystems"], parse::<Value>(expected));
}

#[test]
fn mounts_become_units_with_the_names_that_systemd_demands() {
    let cases = [
        (
            "[data, /var/lib/a-b/, ro, noexec]",
            r"var-lib-a\x2db.mount",
            "What=/dev/a\nWhere=/var/lib/a-b/\nOptions=ro,noexec\n",
        ),
        ("[LABEL=x, /.é]", r"\x2e\xc3\xa9.mount", "What=/dev/disk/by-label/x\nWhere=/.é\n"),
        (
            "[tmpfs, /a.b, tmpfs, size=5%]",
            "a.b.mount",
            "What=tmpfs\nWhere=/a.b\nType=tmpfs\nOptions=size=5%%\n",
        ),
    ];
    for (columns, name, settings) in cases {
        let spec = format!(
            "{{mounts: [{columns}], diskSetup: {{filesystems: [{{device: /dev/a, filesystem: xfs, label: data}}]}}}}"
        );
        let expected = format!("[Mount]\n{settings}\n[Install]\nWantedBy=multi-user.target\n");
        assert_eq!(unit(&worker(&spec, "").ignition(), name)["contents"], expected);
    }
}

#[test]
fn additional_config_is_translated_and_merged_without_repeats() {
    let spec = "
files: [{path: /etc/owned, permissions: '0600', content: a}, {path: /opt/tools/inline, owner: ann, content: old}]
users: [{name: ann, shell: /s, groups: 'wheel, docker', sshAuthorizedKeys: [k]}]";
    let config = worker(spec, include_str!("container_linux.yaml")).ignition();
    let kubeadm = unit(&config, "kubeadm.service");
    assert!(kubeadm["contents"].is_string());
    assert_eq!(kubeadm["dropins"][0]["name"], "10-flatcar.conf");
    let expected =
        "{filesystem: root, path: /etc/owned, mode: 0600, contents: {source: 'data:;base64,YQp6'}}";
    assert_eq!(*file(&config, "/etc/owned"), parse::<Value>(expected));
    assert_eq!(text(&config, "/opt/tools/inline"), "é\n");
    assert_eq!(file(&config, "/opt/tools/inline")["user"], Value::Null);

    let hash = json!({ "hash": format!("sha512-{}", "0".repeat(128)) });
    let remote = json!({ "source": "https://files.test/a.gz", "compression": "gzip", "verification": hash });
    assert_eq!(file(&config, "/opt/tools/remote")["contents"], remote);
    let expected = [
        (
            "/passwd/users/0",
            "{name: ann, shell: /s, uid: 2000, groups: [wheel, docker, adm], sshAuthorizedKeys: [k, ssh-ed25519 BBBB ann]}",
        ),
        (
            "/storage/disks/0/partitions/0",
            "{label: a, number: 1, startMiB: 2, sizeMiB: 2048, typeGuid: a19d880f-05fc-4d3b-a006-743f0f84911e}",
        ),
        ("/storage/directories/0/mode", "0755"),
        ("/ignition/config/append/1", "{source: 'https://configs.test/b.ign'}"),
        ("/networkd/units/0/dropins/0/name", "dns.conf"),
    ];
    for (pointer, expected) in expected {
        assert_eq!(config.pointer(pointer), Some(&parse::<Value>(expected)));
    }
}

#[test]
fn unknown_keys_are_named_in_a_condition_or_refused_if_strict() {
    let mut fixture =
        worker("{}", "{variant: flatcar, systemd: {units: [{name: a.service, enabeld: true}]}}");
    let keys = "has unknown keys: systemd.units[0].enabeld, variant;";
    let conditions = |fixture: &Fixture| fixture.plan().object.status.unwrap().conditions;
    assert_has(&json!(conditions(&fixture).get("AdditionalConfigUnderstood")).to_string(), keys);
    fixture.observed.data = Some(fixture.data_secret());
    assert!(conditions(&fixture).is_true("Ready"));
    fixture.observed.data = None;
    fixture.config.status = fixture.plan().object.status;

    fixture.config.spec.ignition.container_linux_config.strict = Some(true);
    assert_has(&fixture.blocker(), keys);
    fixture.use_ignition("systemd: {}");
    assert!(conditions(&fixture).get("AdditionalConfigUnderstood").is_none());
}

#[test]
fn additional_config_that_cannot_be_honoured_is_refused_by_name() {
    let cases = [
        ("a: [", "additionalConfig is not YAML: line"),
        ("[]", "additionalConfig must be a map"),
        ("locksmith: {reboot_strategy: 'off'}", "locksmith is not supported"),
        ("ignition: {config: {replace: {source: 'data:,'}}}", "ignition.config.replace is not supported"),
        ("ignition: {config: {append: [{source: 'ftp://a.test'}]}}", "append[0].source must be an http"),
        ("storage: {files: {}}", "storage.files must be a list"),
        ("storage: {files: [{mode: 0644}]}", "storage.files[0].path is required"),
        ("storage: {files: [{path: a}]}", "path must be an absolute path"),
        ("storage: {files: [{path: /a, mode: 7777}]}", "mode must be a mode"),
        ("storage: {files: [{path: /a, mode: '0644'}]}", "mode must be a whole number"),
        ("storage: {files: [{path: /a, append: true, overwrite: true}]}", "both append and overwrite"),
        ("storage: {files: [{path: /a, contents: {local: a}}]}", "contents.local is not supported"),
        (
            "storage: {files: [{path: /a, contents: {inline: a, remote: {url: 'data:,'}}}]}",
            "both inline and remote",
        ),
        ("storage: {filesystems: [{name: a}]}", "needs either mount or path"),
        ("storage: {disks: [{device: /a, partitions: [{size: 1KiB}]}]}", "in whole MiB"),
        ("storage: {disks: [{device: /a, partitions: [{type_guid: swap}]}]}", "a GUID or a known keyword"),
        ("systemd: {units: [{name: a}]}", "name must end in a unit type"),
        ("passwd: {users: [{name: a, create: {}}]}", "users[0].create is not supported"),
    ];
    for (additional, expected) in cases {
        assert_has(&worker("{}", additional).blocker(), expected);
    }
}

#[test]
fn a_spec_that_ignition_cannot_carry_out_is_refused_by_name() {
    let cases = [
        ("bootCommands: [a]", "bootCommands is not possible with the format ignition"),
        ("files: [{path: a}]", "The file a needs an absolute path"),
        ("files: [{path: /a, encoding: base64, content: '*'}]", "is not base64"),
        (r#"users: [{name: "a\nb"}]"#, "users[0].name must have no white space"),
        (r#"ntp: {servers: ["a\nb"]}"#, "ntp.servers[0] must be one line"),
        (
            "diskSetup: {filesystems: [{device: /a, filesystem: zfs}]}",
            "filesystems[0].filesystem must be one of",
        ),
        ("mounts: [[/a]]", "mounts[0] needs a source and a mount point"),
        ("mounts: [[data, /a]]", "mounts[0] must start with a label"),
        ("mounts: [[/a, /b, xfs, ro, '0', '2']]", "mounts[0] may have only"),
        (r#"mounts: [[/a, "/b\n[Unit]"]]"#, "mounts[0] must have no white space"),
    ];
    for (spec, expected) in cases {
        assert_has(&worker(spec, "").blocker(), expected);
    }
}

#[test]
fn a_template_may_give_base64() {
    let fixture = worker(
        r#"files: [{path: /a, encoding: base64, contentFormat: Template, content: '{{ "YQ==" }}'}]"#,
        "",
    );
    assert_eq!(text(&fixture.ignition(), "/a"), "a");
}
