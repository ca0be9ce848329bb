#!/usr/bin/env bash
# The action's one step. It builds fmoe-doctor unless the image has it, and exits as the check does.
set -eu

doctor=$(command -v fmoe-doctor || echo "$(dirname "$(readlink -f "$0")")/../../scripts/doctor")
report=fmoe-reports/$NAME
mkdir -p fmoe-reports
# An earlier job's report must not speak for this one.
rm -f "$report".{json,xml,html}
read -r -d '' -a words <<<"$ARGUMENTS" || true
[[ -z $ACCEPT ]] || words+=(--accept "$ACCEPT")
[[ -z $BASELINE ]] || words+=(--baseline "$BASELINE")
# fmoe-doctor reads a shell's command line without running it.
served=()
[[ -z $COMMAND ]] || served=(-- bash -c "$COMMAND")

# What a driver or compiler printed must not be taken for a workflow command.
token=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ')
echo "::stop-commands::$token"
status=0
{
  "$doctor" check --backend "$BACKEND" --level "$LEVEL" "${words[@]}" --json "$report.json" --junit "$report.xml" \
    --html "$report.html" --markdown - "${served[@]}" >>"$GITHUB_STEP_SUMMARY"
} 2>&1 || status=$?
echo "::$token::"

verdict=
[[ ! -f $report.json ]] || verdict=$(sed -n 's/^  "verdict": "\([a-z]*\)",$/\1/p' "$report.json")
echo "verdict=$verdict" >>"$GITHUB_OUTPUT"
[[ $verdict != degraded ]] ||
  "$doctor" render "$report.json" | sed -n 's/^  Start it with:  /arguments=/p' >>"$GITHUB_OUTPUT"
((status == 0)) || echo "::error title=fmoe-doctor::Exit $status, verdict ${verdict:-none}. See the job's summary and log."
exit "$status"
