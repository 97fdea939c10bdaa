#!/usr/bin/env bash
# Sets up one node of a cluster that `ray up` starts. Safe to run again.
#
#   install.sh head|worker [more packages]
set -euo pipefail

role=$1
shift
root=$(cd "$(dirname "$0")/.." && pwd)
python=$root/venv/bin/python

suitable_python() {
  local name
  for name in python3 python3.{14,13,12,11}; do
    if "$name" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$name"
      return
    fi
  done
  echo "error: $HOSTNAME needs Python 3.11 or newer, with its venv module." \
    "On Debian or Ubuntu: apt-get install python3-venv" >&2
  return 1
}

if ! "$python" -m pip --version >/dev/null 2>&1; then
  base=$(suitable_python)
  "$base" -m venv --clear "$root/venv"
fi

touch "$root/code/README.md" # pyproject.toml names it

# A worker may be set up days after the head, and Ray refuses to mix versions.
if [[ $role == head ]]; then
  "$python" -m pip install --quiet --editable "$root/code" "$@"
  "$python" -m pip list --format=freeze --exclude dsgd >"$root/versions.txt"
else
  "$python" -m pip install --quiet --constraint "$root/versions.txt" --editable "$root/code" "$@"
fi

# Ray runs in the home folder, where any folder named dsgd would outrank pip's editable hook.
packages=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
echo "$root/code" >"$packages/dsgd-code.pth"

# Each of Ray's commands has its own shell, which reads ~/.bashrc.
line="export PATH=\"$root/venv/bin:\$PATH\"  # dsgd"
grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >>~/.bashrc
