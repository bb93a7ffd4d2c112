#!/usr/bin/env bash
# Installs the pinned Kimi Code into .clients/kimi (ignored by git).
set -euo pipefail

package=@moonshot-ai/kimi-code@2.12.0
install_directory="$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)/.clients/kimi"
marker_file="$install_directory/installed.txt"

if ! node -e 'process.exit(parseInt(process.versions.node) < 26 ? 1 : 0)'; then
    echo "The client tests require Node.js 26 or later on PATH." >&2
    exit 1
fi
if [[ -f "$marker_file" && "$(cat "$marker_file")" == "$package" ]]; then
    exit 0
fi
mkdir -p "$install_directory"
# No install scripts: a client's code runs only inside the tests' sandbox.
npm install --prefix "$install_directory" --ignore-scripts --no-package-lock --no-audit --no-fund "$package"
echo "$package" > "$marker_file"
