# Sourced by the test scripts. `pytest_with_one_retry ARG...` runs pytest, then runs each failed test once more.
# It is for tests that measure time, which other load on the machine can disturb. No test has a retry of its own.
pytest_with_one_retry() (
  # A cache of its own, so that --last-failed selects only what failed just now.
  cache=$(mktemp -d)
  trap 'rm -rf "$cache"' EXIT
  status=0
  pytest -o cache_dir="$cache" "$@" || status=$?
  # Only 1 means that tests ran and failed. A collection error or an interrupt is final.
  [ "$status" = 1 ] || exit "$status"
  failed=$(sed -n 's/^ *"\(.*\)": true,\{0,1\}$/  \1/p' "$cache/v/cache/lastfailed")
  [ -n "$failed" ] || exit 1

  printf '\nRETRY: these failed as shown above, and get one more try:\n%s\n\n' "$failed"
  pytest -o cache_dir="$cache" --last-failed --last-failed-no-failures none "$@" || exit
  printf '\nRETRY: these passed only on their second try:\n%s\n' "$failed"
)
