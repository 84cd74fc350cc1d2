# Usage: PUBLIC_KEY
# Removes a key that Keelwright has added from the user's authorized_keys.
set -eu
keys=$(readlink -f ~/.ssh/authorized_keys)
rm -f "$keys.new"
(umask 077 && : >"$keys.new")
# Other lines may have any bytes in their comments.
LC_ALL=C grep -avF -- "$1 keelwright:" "$keys" >>"$keys.new" || [ $? = 1 ]
chmod --reference "$keys" "$keys.new"
mv "$keys.new" "$keys"
