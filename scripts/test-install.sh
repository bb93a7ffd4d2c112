#!/bin/sh
# Install from the wheel and from a git URL, and run the demo outside the checkout.
set -eu
python=$1
checkout=$(pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$python" -m build --wheel --outdir "$scratch/dist" . >"$scratch/build.log" 2>&1 || { cat "$scratch/build.log"; exit 1; }
cd "$scratch"
for source in "$(ls "$scratch"/dist/*.whl)" "git+file://localhost$checkout"; do
    rm -rf venv home && mkdir home
    "$python" -m venv venv
    venv/bin/python -m pip install --quiet --disable-pip-version-check "$source"
    run_installed() { env -i HOME="$scratch/home" PATH="$scratch/venv/bin:/usr/bin:/bin" "$@"; }
    run_installed sh "$checkout/scripts/demo.sh" >demo.log
    grep -q 'fix: Switch to Ollama Cloud' demo.log && grep -q 'fix: git pull --rebase --autostash' demo.log || { cat demo.log; exit 1; }
    # These read the package's data files.
    run_installed error-ledger record --what 'No space left on device' --evidence run.log:1 >/dev/null
    run_installed error-ledger retro --format html | grep -q '<svg'
    run_installed error-ledger install opencode --user --dry-run >/dev/null
    echo '{}' | run_installed error-ledger-hook claude
    echo "The demo passed when installed from $source"
done
