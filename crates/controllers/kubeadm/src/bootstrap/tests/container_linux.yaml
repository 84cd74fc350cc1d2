# Every key of a Container Linux Config that is translated.
ignition:
  config:
    append:
    - source: https://configs.test/a.ign
      verification: &verification
        hash:
          function: sha512
          sum: "00000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000000"
    merge: [{source: https://configs.test/b.ign}]
  timeouts: {http_response_headers: 5, http_total: 60}
  security: {tls: {certificate_authorities: [{source: https://configs.test/ca.pem}]}}
storage:
  disks:
  - device: /dev/sdc
    wipe_table: true
    partitions:
    - {label: a, number: 1, start: 2048KiB, size: 2GiB, type_guid: raid_partition}
    - {label: b, number: 2, guid: 01234567-89ab-cdef-0123-456789abcdef}
  raid: [{name: data, level: raid1, devices: [/dev/sdc1, /dev/sdd], spares: 0, options: [--force]}]
  filesystems:
  - name: data
    mount: {device: /dev/md/data, format: xfs, wipe_filesystem: true, label: data, uuid: 01234567-89ab-cdef-0123-456789abcdef, options: [-K]}
  directories: [{path: /opt/tools, overwrite: false, user: {id: 500}, group: {name: core}}]
  files:
  - {path: /opt/tools/inline, filesystem: root, mode: 0755, overwrite: true, contents: {inline: "é\n"}}
  - path: /opt/tools/remote
    contents: {remote: {url: https://files.test/a.gz, compression: gzip, verification: *verification}}
  - {path: /etc/owned, append: true, contents: {inline: z}}
  links: [{path: /opt/link, target: /opt/tools/inline, hard: false}]
systemd:
  units:
  - {name: locksmithd.service, mask: true}
  - {name: a.timer, enabled: false, contents: "[Timer]\nOnBootSec=1\n"}
  - name: kubeadm.service
    enabled: true
    dropins: [{name: 10-flatcar.conf, contents: "[Unit]\nAfter=containerd.service\n"}]
networkd:
  units:
  - name: 00-eth0.network
    contents: "[Match]\nName=eth0\n"
    dropins: [{name: dns.conf, contents: "[Network]\nDNS=192.0.2.53\n"}]
passwd:
  groups: [{name: staff, gid: 2000, password_hash: "*", system: false}]
  users:
  - {name: ann, uid: 2000, groups: [docker, adm], ssh_authorized_keys: [ssh-ed25519 BBBB ann]}
  - {name: robot, password_hash: "*", gecos: R, home_dir: /srv/r, no_create_home: true, primary_group: staff,
     no_user_group: true, no_log_init: true, shell: /bin/false, system: true}
