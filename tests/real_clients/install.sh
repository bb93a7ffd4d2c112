#!/usr/bin/env bash
# Installs the pinned agent CLIs for tests/real_clients into .clients/ (ignored by git). Requires Node.js 26.
set -euo pipefail

packages=(
    @anthropic-ai/claude-code@2.1.361
    @openai/codex@0.182.0
    opencode-ai@1.19.6
    @google/gemini-cli@0.72.0
)
install_directory="$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)/.clients"
marker_file="$install_directory/installed.txt"

if [[ -f "$marker_file" && "$(cat "$marker_file")" == "${packages[*]}" ]]; then
    exit 0
fi
mkdir -p "$install_directory"
# No install scripts: a client's code runs only inside the tests' sandbox.
npm install --prefix "$install_directory" --ignore-scripts --no-package-lock --no-audit --no-fund --save-exact "${packages[@]}"
echo "${packages[*]}" > "$marker_file"
