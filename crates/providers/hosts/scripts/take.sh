# Usage: IDENTITY NAME empty|imported, with the script that cleans the host on standard input
lock
is_owned_by "$1" && exit
if [ "$3" = empty ]; then
  [ -z "$(owner)" ] || fail "another HostMachine has taken it"
  [ -z "$(cluster_trace)" ] || fail "it runs a cluster"
fi
umask 077
mkdir -p "$folder"
# An imported host may have the steps of an earlier owner.
rm -rf "$folder/steps"
if [ "$3" = empty ]; then
  # What is here already is the user's, and outlasts the cleaning.
  find /etc/kubernetes/ /etc/cni/net.d/ /var/lib/kubelet/ -xdev -path /var/lib/kubelet/pods -prune -o -not -type d -print0 \
    >"$folder/kept" 2>/dev/null || true
  {
    for path in "${state_folders[@]}" /var/lib/containerd; do
      [ -z "$(ls -A -I lost+found "$path" 2>/dev/null)" ] || echo "$path"
    done
    [[ $(iptables-save 2>/dev/null) != *:CNI-* ]] || echo cni-rules
  } >"$folder/shared"
fi
cat >"$folder/clean"
echo "1 $1 $2" >"$folder/owner.new"
sync "$folder/owner.new"
mv "$folder/owner.new" "$folder/owner"
