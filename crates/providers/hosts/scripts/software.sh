# Installs the files that were uploaded. `files` maps their names to their digests.
umask 022
step=$PWD

# Notes paths that do not exist yet, for cleaning to remove.
will_create() {
  local path
  for path; do [ -e "$path" ] || printf '%s\0' "$path" >>"$folder/created"; done
}
original_of() { echo "$folder/originals/$(printf %s "$1" | sha256sum | cut -c -64)"; }

# The same for files that are about to be written. One of the user's is saved, for cleaning to put back.
will_write() {
  local path new=$folder/original.new
  for path; do
    [ -L "$path" ] || will_create "$path"
    if { [ -L "$path" ] || ! is_ours "$path"; } && [ ! -e "$(original_of "$path")" ]; then
      rm -rf "$new"
      mkdir -p "$new" "$folder/originals"
      cp -aT "$path" "$new/file"
      printf '%s\0' "$path" >"$new/path"
      mv -T "$new" "$(original_of "$path")"
    fi
  done
}
has_written() {
  local path
  for path; do [ ! -e "$(original_of "$path")" ] || sha256sum <"$path" >"$(original_of "$path")/written"; done
}
is_ours() { [ ! -e "$1" ] || grep -qsxzF -- "$1" "$folder/created"; }

# Usage: replace MODE SOURCE PATH. A running program keeps its old file.
replace() {
  will_write "$3"
  install -D -m "$1" "$2" "$3.new"
  mv -f "$3.new" "$3"
  has_written "$3"
}
# The same, unless the path holds something of the user's.
provide() { ! is_ours "$3" || replace "$@"; }
provide_text() { cat >"$step/text" && provide 644 "$step/text" "$1"; }

uploaded() { echo "$folder/files/${files[$1]}"; }
unpacked() { mkdir -p "$step/unpacked/$1" && tar -xzf "$(uploaded "$1")" -C "$step/unpacked/$1"; }
forget_uploads() { rm -rf "$folder/files" "$step/unpacked"; }

# A program that is there already is replaced where it is, since its unit names that path.
install_program() {
  local path target
  path=$(command -v "$1" || echo "/usr/local/bin/$1")
  # A link may lead to another program, such as minikube.
  target=$(readlink -m "$path")
  [ "${target##*/}" != "$1" ] || path=$target
  replace 755 "$(uploaded "$1")" "$path"
}

install_cni_plugins() {
  local plugin
  unpacked cni
  for plugin in "$step"/unpacked/cni/*; do provide 755 "$plugin" "/opt/cni/bin/${plugin##*/}"; done
}

install_runtime() {
  local program pause repository=${image_repository:+--image-repository=$image_repository}
  local digests="${files[containerd]:-} ${files[runc]:-}"
  [ -n "${files[containerd]:-}" ] && ! grep -qsxF "$digests" "$folder/runtime" || return 0
  unpacked containerd
  for program in containerd containerd-shim-runc-v2 ctr; do
    provide 755 "$step/unpacked/containerd/bin/$program" "/usr/local/bin/$program"
  done
  provide 755 "$(uploaded runc)" /usr/local/sbin/runc
  will_create /var/lib/containerd /run/containerd /opt/containerd
  # Written once, so that an update keeps what the user's bootstrap data has made of it.
  if [ ! -e /etc/containerd/config.toml ]; then
    pause=$(kubeadm config images list --kubernetes-version "$version" ${repository:+"$repository"} | grep /pause:)
    provide_text /etc/containerd/config.toml <<END
version = 2

[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$pause"

[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/opt/cni/bin"

[plugins."io.containerd.grpc.v1.cri".registry]
  config_path = "/etc/containerd/certs.d"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
  SystemdCgroup = true
END
  fi
  provide_text /etc/systemd/system/containerd.service <<END
[Unit]
Description=containerd, installed by Keelwright
After=network.target

[Service]
Type=notify
ExecStart=/usr/local/bin/containerd
Restart=always
RestartSec=2
# Containers outlive a restart of the daemon.
KillMode=process
Delegate=yes
TasksMax=infinity
LimitNOFILE=1048576
OOMScoreAdjust=-999

[Install]
WantedBy=multi-user.target
END
  systemctl daemon-reload
  systemctl enable --quiet containerd
  systemctl restart containerd
  echo "$digests" >"$folder/runtime"
}

import_images() {
  [ -z "${files[images]:-}" ] || ! has ctr || ctr --namespace k8s.io images import "$(uploaded images)" >/dev/null
}

record_software() { echo "$version" >"$folder/software" && forget_uploads; }
