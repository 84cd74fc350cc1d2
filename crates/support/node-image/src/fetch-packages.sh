#!/bin/sh
# Usage: fetch-packages.sh FOLDER SUITE ARCHITECTURE PACKAGE...
# Leaves FOLDER/packages/NAME.tar for each package and all that it depends on.
# Needs no privileges and writes only below FOLDER. Exits with 3 where apt cannot supply Debian.
set -eu
export LC_ALL=C
folder=$1 suite=$2 architecture=$3
shift 3
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
unusable() { echo "$1" >&2; exit 3; }

command -v apt-get >/dev/null && command -v dpkg-deb >/dev/null || unusable "apt is not installed"
[ -r $keyring ] || unusable "Debian's keyring is not installed"

# A source's origin is known only after an `apt-get update`; without one, go by its suite's name.
# Other vendors call theirs `stable` too, but only Debian's signature is accepted.
known=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sort -u)
mirrors=${known:-$(
  apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' 'Component: main' |
    sed -En 's/^(bookworm|trixie|forky|sid|testing|(old|un)?stable) //p' | sort -u
)}
[ -n "$mirrors" ] || unusable "apt has no Debian source"

mkdir -p "$folder/lists/partial" "$folder/archives/partial" "$folder/none" "$folder/packages"
cd "$folder"
: >status
# Read after the host's configuration, so its proxy stays and its hooks and pins go.
cat >apt.conf <<END
#clear APT::Update;
#clear APT::Install;
#clear APT::Default-Release;
#clear APT::Architectures;
#clear AptCli;
#clear DPkg;
APT::Architecture "$architecture";
APT::Install-Recommends "false";
APT::Install-Suggests "false";
APT::Get::AllowUnauthenticated "false";
Acquire::AllowInsecureRepositories "false";
Acquire::Retries "2";
END
apt() {
  apt-get -qq -c apt.conf -o Dir::State="$PWD" -o Dir::State::lists="$PWD/lists" \
    -o Dir::State::status="$PWD/status" -o Dir::Cache="$PWD" -o Dir::Cache::archives="$PWD/archives" \
    -o Dir::Log="$PWD" -o Dir::Etc::SourceList="$PWD/sources.list" -o Dir::Etc::SourceParts="$PWD/none" \
    -o Dir::Etc::Preferences="$PWD/none/preferences" -o Dir::Etc::PreferencesParts="$PWD/none" "$@"
}

update() {
  for mirror in $mirrors; do
    echo "deb [target=Packages signed-by=$keyring] $mirror $suite main" >sources.list
    apt update --error-on=any 2>update.log && return
  done
  [ -n "$known" ] || unusable "no source of apt's supplies Debian $suite ($(tail -n 1 update.log))"
  grep -q NO_PUBKEY update.log && unusable "Debian's keyring is older than $suite"
  cat update.log >&2
  exit 1
}
update
apt install --download-only "$@"
for package in archives/*.deb; do
  name=${package#*/}
  dpkg-deb --fsys-tarfile "$package" >"packages/${name%%_*}.tar"
done
