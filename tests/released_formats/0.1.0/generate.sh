#!/bin/sh
# Regenerate the fixtures in this directory. Usage: generate.sh BIN_DIRECTORY, where release 0.1.0 is installed.
set -eu
output_directory=$(cd "$(dirname "$0")" && pwd)
if [ "$1" != --isolated ]; then
    work_directory=$(mktemp -d)
    trap 'rm -rf "$work_directory"' EXIT
    cd "$work_directory"
    env -i HOME="$work_directory" PATH="$1:/usr/bin:/bin" LANG=C.UTF-8 ERROR_LEDGER_PATH=data/errors.jsonl \
        sh "$output_directory/generate.sh" --isolated
    exit
fi

record_error() { error-ledger record "$@" --json | python -c 'import json, sys; print(json.load(sys.stdin)["error_id"])'; }

module_error="ModuleNotFoundError: No module named 'yaml'"
first=$(record_error --what "$module_error" --provider glm --evidence build.log:3 --recurrence yaml_missing \
    --resolution 'pip install pyyaml' --ruled-out 'pip install yaml')
second=$(record_error --what "$module_error" --provider kimi --recurrence no_yaml --key build/2)
error-ledger record --what "$module_error" --key build/2 --evidence build.log:9 --root-cause 'The image lacks PyYAML'
error-ledger amend --merge-recurrence no_yaml yaml_missing
error-ledger resolve "$second" --worked
error-ledger resolve "$first" --resolution 'apt install python3-yaml' --evidence build.log:20
error-ledger resolve "$first" --failed --resolution 'conda install yaml'

quota=$(record_error --what '429 code 1308: 已达到 5 小时的使用上限' --provider claude-zai --chain-step review --run-id r1 \
    --domain web --resolution 'Wait an hour' --resolution-status workaround)
error-ledger amend "$quota" --resolution 'Wait for the five-hour window to reset' --clear domain

hinted=$(record_error --what 'sh: 1: jq: not found' --hint 'apt install jq')
error-ledger resolve "$hinted" --confirm-hint
error-ledger amend "$hinted" --retract
error-ledger amend "$hinted" --restore
error-ledger amend "$(record_error --what 'No space left on device')" --retract

# The first attempt fails and the second succeeds, which writes receipts and an automatic resolution.
error-ledger run --provider glm --run-id r2 --recover --rerun --backoff 0.1s -- \
    sh -c 'test -e attempted && echo done && exit; touch attempted; echo "API Error: 529 Overloaded" >&2; exit 1'

printf 'error,category,ts\nECONNREFUSED on port 5432,environment,2026-12-01\n' > table.csv
error-ledger import table.csv

# Another program reuses an id, so the next update needs the `of` field.
shared_id=$(record_error --what 'bind: address already in use' --category environment)
printf '{"line_id": "EXTERNAL", "error_id": "%s", "ts": "2026-12-02T00:00:00Z", "category": "tool_failure", "signal_source": "silent", "what": "Empty report", "resolution_status": "unresolved"}\n' \
    "$shared_id" >> data/errors.jsonl
error-ledger resolve "$shared_id@EXTERNAL" --resolution 'Flush the report before exiting'

# The purge follows a sync, so the remote contains both the purged error and its purge line.
git init -q --bare remote.git
purged=$(record_error --what 'Permission denied: purged-text' --category environment)
error-ledger sync ./remote.git
error-ledger purge "$purged"
error-ledger sync ./remote.git

cp data/errors.jsonl data/receipts.jsonl "$output_directory"
git -C remote.git fast-export refs/error-ledger/lines > "$output_directory/remote.fast-import"
run_error_id=$(grep -o 'ERR-[A-Z0-9-]*' data/receipts.jsonl)
mkdir -p "$output_directory/expected"
error-ledger export > "$output_directory/expected/export.jsonl"
error-ledger query "$module_error" --json > "$output_directory/expected/query.json"
error-ledger show "$run_error_id" --json | sed "s|$PWD/||" > "$output_directory/expected/show.json"
error-ledger retro --json > "$output_directory/expected/retro.json"
