# Usage: IDENTITY SHA256, with the file on standard input
require_owner "$1"
mkdir -p "$folder/files"
partial=$folder/files/.$2.$$
trap 'rm -f "$partial"' EXIT
found=$(tee "$partial" | sha256sum)
[ "${found%% *}" = "$2" ] || fail "the file does not have the published SHA-256, and was discarded"
mv "$partial" "$folder/files/$2"
