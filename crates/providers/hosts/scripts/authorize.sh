# Usage: LINE
# Adds a line to the user's authorized_keys.
set -eu
umask 077
mkdir -p ~/.ssh
keys=~/.ssh/authorized_keys
grep -qsxF -- "$1" $keys && exit
# The last line may lack its line break.
[ ! -s $keys ] || [ -z "$(tail -c 1 $keys)" ] || echo >>$keys
echo "$1" >>$keys
