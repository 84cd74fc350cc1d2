# Usage: ADDRESS
# Says whether the address is on one of this host's networks, and whether some machine answers for it.
route=$(ip -4 route get "$1" 2>/dev/null) || route=" via "
[[ $route != @(local|broadcast|multicast)* ]] || { echo used; exit; }
[[ $route != *" via "* ]] || { echo distant; exit; }
ip neighbour flush to "$1"
# Any packet makes the kernel ask who has it.
echo >"/dev/udp/$1/9" || true
sleep 1
[[ $(ip neighbour show to "$1") == *lladdr* ]] && echo used || echo free
