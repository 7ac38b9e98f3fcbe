# Sourced by the other scripts: builds .venv when it is missing or out of date, and puts it on PATH.
# With needs_tools=no, the test tools are left for later.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
stamp=$({ echo "$root"; cat "$root/pyproject.toml" "$root/requirements-dev.txt"; } | cksum)
[ "${needs_tools:-yes}" = yes ] && pins=--requirement || pins=--constraint

if [ "$(cat "$root/.venv/stamp$pins" 2>/dev/null)" != "$stamp" ]; then
  echo "Setting up $root/.venv (once; a minute or more)" >&2
  "${PYTHON:-python3}" -m venv "$root/.venv"
  "$root/.venv/bin/python" -m pip install --quiet "$pins" "$root/requirements-dev.txt" -e "$root" >&2
  echo "$stamp" | tee "$root/.venv/stamp--constraint" >"$root/.venv/stamp$pins"
fi
# As installing does. Where PYTHONDONTWRITEBYTECODE is set, every process would otherwise compile the source anew.
"$root/.venv/bin/python" -m compileall -q "$root/launcher"
export PATH="$root/.venv/bin:$PATH"
