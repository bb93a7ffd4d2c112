"""Configure each agent CLI in a sandbox to use only the mock model."""

import json
import platform
import subprocess

from tests.real_clients.mock_model import URL
from tests.real_clients.sandbox import CHECKOUT, NODE_MODULES, PROJECT

API_KEY = "not-a-real-key"
KIMI_DIRECTORY = CHECKOUT / ".clients/kimi"
_CPU = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine())


class Claude:
    name = "claude"

    def __init__(self, sandbox, model="sonnet"):
        self.model = model
        sandbox.link_program("claude", NODE_MODULES / f"@anthropic-ai/claude-code-linux-{_CPU}/claude")
        sandbox.env |= {"ANTHROPIC_BASE_URL": URL, "ANTHROPIC_API_KEY": API_KEY, "CLAUDE_CODE_MAX_RETRIES": "1"}
        sandbox.env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_AUTOUPDATER": "1"}

    def build_command(self, prompt, *options, allow="Bash"):
        permissions = ["--allowedTools", allow, "--permission-mode", "manual"]
        output = ["--output-format", "stream-json", "--verbose"]
        return ["claude", *permissions, "--model", self.model, *output, *options, "-p", prompt]


class Codex:
    """The default model calls tools from JavaScript; `gpt-5.5` calls them directly."""

    name = "codex"

    def __init__(self, sandbox, model="gpt-6.2-sol"):
        self.sandbox = sandbox
        sandbox.link_program("codex", NODE_MODULES / "@openai/codex/bin/codex.js")
        sandbox.env["MOCK_API_KEY"] = API_KEY
        sandbox.write_file(".codex/config.toml", f'model = "{model}"\nmodel_provider = "mock"\n')
        self.append_config(
            "check_for_update_on_startup = false",
            "analytics.enabled = false",
            # Without this, on a slow machine, the first request is sent before the MCP server has started.
            "mcp_optional_startup_grace_ms = 30000",
            "[model_providers.mock]",
            'name = "mock"',
            f'base_url = "{URL}/v1"',
            'env_key = "MOCK_API_KEY"',
            'wire_api = "responses"',
            "request_max_retries = 1",
            "stream_max_retries = 1",
        )

    def append_config(self, *lines):
        with open(self.sandbox.home / ".codex/config.toml", "a") as config:
            config.writelines(line + "\n" for line in lines)

    def trust_project(self, directory=PROJECT):
        self.append_config(f'[projects."{directory}"]', 'trust_level = "trusted"')

    def trust_hooks(self, directory=PROJECT):
        """Approve the hooks in the scratch home, as a user does on the /hooks screen."""
        for hook in self.list_hooks(directory):
            self.append_config(f'[hooks.state."{hook["key"]}"]', f'trusted_hash = "{hook["currentHash"]}"')

    def list_hooks(self, directory=PROJECT):
        server = self.sandbox.start_command("codex", "app-server", cwd=directory, stdin=subprocess.PIPE)
        for message in (
            {"id": "hello", "method": "initialize", "params": {"clientInfo": {"name": "tests", "version": "1"}}},
            {"method": "initialized"},
            {"id": "hooks", "method": "hooks/list", "params": {"cwds": [directory]}},
        ):
            print(json.dumps(message), file=server.stdin, flush=True)
        listing = next(response for response in map(json.loads, server.stdout) if response.get("id") == "hooks")
        server.communicate(timeout=30)
        return listing["result"]["data"][0]["hooks"]

    def build_command(self, prompt, *options):
        return ["codex", "exec", "--json", "--sandbox", "workspace-write", *options, prompt]


class OpenCode:
    """`anthropic/...` models use the Messages API, and `mock/chat` uses Chat Completions."""

    name = "opencode"

    def __init__(self, sandbox, model="anthropic/claude-sonnet-4-6", **settings):
        self.sandbox, self.model = sandbox, model
        sandbox.link_program("opencode", NODE_MODULES / f"opencode-linux-{_CPU}/bin/opencode")
        for feature in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"):
            sandbox.env[f"OPENCODE_DISABLE_{feature}"] = "1"
        endpoint = {"options": {"baseURL": f"{URL}/v1", "apiKey": API_KEY}}
        chat = {"npm": "@ai-sdk/openai-compatible", "models": {"chat": {"limit": {"context": 200000, "output": 8000}}}}
        providers = {"anthropic": endpoint, "mock": endpoint | chat}
        sandbox.write_file(".config/opencode/opencode.json", {"share": "disabled", "provider": providers, **settings})
        self.skip_package_install(".config/opencode")

    def skip_package_install(self, directory):
        """Mark the plugin package as installed. Offline, OpenCode otherwise retries it for over a minute."""
        version = json.loads((NODE_MODULES / "opencode-ai/package.json").read_text())["version"]
        manifest = {"dependencies": {"@opencode-ai/plugin": version}}
        self.sandbox.write_file(f"{directory}/package.json", manifest)
        self.sandbox.write_file(f"{directory}/package-lock.json", {"lockfileVersion": 3, "packages": {"": manifest}})
        (self.sandbox.home / directory / "node_modules").mkdir()

    def build_command(self, prompt, *options):
        return ["opencode", "run", "--format", "json", "--model", self.model, *options, prompt]


class Gemini:
    name = "gemini"

    def __init__(self, sandbox, model="gemini-2.5-pro", **settings):
        self.model = model
        sandbox.link_program("gemini", NODE_MODULES / "@google/gemini-cli/bundle/gemini.js")
        sandbox.env |= {"GOOGLE_GEMINI_BASE_URL": URL, "GEMINI_API_KEY": API_KEY}
        sandbox.env |= {"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_CLI_NO_RELAUNCH": "true"}
        offline_settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False, "maxAttempts": 2},
        }
        sandbox.write_file(".gemini/settings.json", offline_settings | settings)

    def build_command(self, prompt, *options):
        return ["gemini", "--approval-mode", "yolo", "-m", self.model, "-o", "stream-json", *options, "-p", prompt]


class Kimi:
    name = "kimi"

    def __init__(self, sandbox, model="kimi-k2.5"):
        sandbox.link_program("kimi", KIMI_DIRECTORY / "node_modules/@moonshot-ai/kimi-code/dist/main.mjs")
        sandbox.env |= {"KIMI_MODEL_NAME": model, "KIMI_MODEL_BASE_URL": f"{URL}/v1", "KIMI_MODEL_API_KEY": API_KEY}
        sandbox.env |= {"KIMI_DISABLE_TELEMETRY": "1", "KIMI_CODE_NO_AUTO_UPDATE": "1"}
        sandbox.env |= {"KIMI_LOOP_MAX_ATTEMPTS_PER_STEP": "2", "KIMI_CODE_TRUST_WORKSPACE": "1"}

    def build_command(self, prompt, *options):
        return ["kimi", "--output-format", "stream-json", *options, "-p", prompt]


CLIENTS = {client.name: client for client in (Claude, Codex, OpenCode, Gemini, Kimi)}


def install_client(sandbox, name, *options, **settings):
    """Run `install` and the manual steps that it lists, and return the client."""
    client = CLIENTS[name](sandbox, **settings)
    sandbox.run_shell_script(f"error-ledger init && error-ledger install {name} {' '.join(options)}")
    if name == "codex":
        client.trust_project()
        client.trust_hooks()
    elif name == "opencode" and not options:
        client.skip_package_install("project/.opencode")
    return client
