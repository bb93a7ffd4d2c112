#!/bin/sh
# Demonstrate a learned fix, a recorded fix and a retro on a temporary ledger, using the error-ledger on PATH.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export ERROR_LEDGER_PATH="$scratch/errors.jsonl"
cd "$scratch"

run_step() {
    printf '\n# %s\n$ error-ledger' "$1"
    shift
    for argument; do
        case $argument in *' '*) printf " '%s'" "$argument" ;; *) printf ' %s' "$argument" ;; esac
    done
    printf '\n'
    error-ledger "$@"
}

# print_shell_call SESSION TIME COMMAND IS_ERROR OUTPUT: the two rows of one call in a Claude Code transcript.
print_shell_call() {
    fields="\"sessionId\":\"$1\",\"timestamp\":\"$2\",\"cwd\":\"$scratch\""
    cat <<ROWS
{"type":"assistant",$fields,"message":{"id":"m$2","role":"assistant","model":"claude-sonnet-5","stop_reason":"tool_use","content":[{"type":"tool_use","id":"t$2","name":"Bash","input":{"command":"$3"}}]}}
{"type":"user",$fields,"message":{"role":"user","content":[{"type":"tool_result","tool_use_id":"t$2","is_error":$4,"content":"$5"}]}}
ROWS
}

pull_error='error: cannot pull with rebase: You have unstaged changes.'
mkdir history
for day in 4 5; do
    {
        print_shell_call "session-$day" "2027-01-0${day}T09:00:00Z" 'git pull --rebase' true "Exit code 128\\n$pull_error"
        print_shell_call "session-$day" "2027-01-0${day}T09:00:05Z" 'git pull --rebase --autostash' false 'Already up to date.'
    } >"history/session-$day.jsonl"
done

run_step 'Scan two agent sessions that failed and recovered in the same way.' scan history
run_step 'Paste their error, and get the fix that was learned.' query "$pull_error"
run_step 'The next session starts with this note.' context
run_step 'Record an error with its fix.' \
    record --provider claude-zai --chain-step phase2/review --evidence runs/r003/review.log:88 \
    --what 'API Error: 429 {"error":{"code":"1308","message":"Usage limit reached for 5 hour"},"request_id":"8f31c2aa90d1"}' \
    --resolution 'Switch to Ollama Cloud until the window resets' --resolution-status workaround \
    --recurrence glm_quota_limit
run_step 'Record a silent failure, which has no fix yet.' \
    record --provider kimi --chain-step phase1/plan --evidence runs/r003/plan.log:1 \
    --what 'Exit 0 and an empty answer' --category provider_output --signal-source silent
run_step 'Paste the quota error as another run printed it, and get the fix back.' \
    query '[worker 3] retry 2/5: 429 {"error":{"code":"1308","message":"已达到 5 小时的使用上限"},"request_id":"77b0e4d15c02"}'
run_step 'List the problems.' problems --state all
run_step 'Count by provider.' retro --by provider
