"""The commands, settings and library calls that need review. `review.py` finds them in a script."""

import re
from functools import lru_cache
from typing import Literal

type ReviewReason = Literal[
    "deletes recursively",
    "discards work",
    "force-pushes",
    "stages everything",
    "bypasses a hook",
    "bypasses a sandbox",
    "bypasses TLS verification",
    "escalates privileges",
    "uploads data",
    "changes a registry or base URL",
    "runs a download",
]

SHELLS = frozenset(
    {"sh", "bash", "zsh", "dash", "ksh", "ash", "fish", "csh", "tcsh", "pwsh", "powershell", "cmd"}
    | {"iex", "invoke-expression"}
)
INTERPRETERS = frozenset({"python", "py", "node", "deno", "bun", "perl", "ruby", "php", "lua"})
DOWNLOAD_PROGRAMS = frozenset(
    {"curl", "wget", "fetch", "http", "https", "xh", "aria2c", "iwr", "irm", "invoke-webrequest", "invoke-restmethod"}
)

# The patterns below match a command's arguments, joined by spaces, with a space at each end.
_ANY = r"(?:.* )?"
_WORKING_TREE = r"(?:\.|\./|\.\.|\./?\*|\*|:/|:/\.|:\(top\)|\$\{?PWD\}?)"
_HOOK_DIRECTORY = r"(?:\.git/hooks|\.husky)"
_GIT_OPTIONS = r"(?:(?:-[Cc]|--git-dir|--work-tree) \S+ |-\S+ )*+"
_LOOPBACK_URL_PATTERN = r"(?i)(?:https?://)?(?:localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(?::\d+)?(?:[/?]\S*)?"
_REMOTE_PATH = r"(?:[\w.-]+@)?[\w.-]{2,}:\S*"
_GIT_RULES: tuple[tuple[ReviewReason, str], ...] = (
    ("force-pushes", rf"push {_ANY}(?:--force\S*|-[a-z]*[fd][a-z]*|--delete|--mirror|--prune|[+:]\S+) "),
    ("uploads data", rf"push {_ANY}(?:\w+://|\S+@)|send-email "),
    ("deletes recursively", rf"clean (?!{_ANY}(?:-[a-z]*n[a-z]*|--dry-run) )"),
    ("deletes recursively", rf"rm (?!{_ANY}--cached ){_ANY}-[a-z]*r[a-z]* "),
    ("discards work", rf"reset {_ANY}--(?:ha|me)\w* |stash (?:drop|clear) |reflog (?:expire|delete) |filter-\w+ "),
    ("discards work", rf"checkout {_ANY}(?:--|-f|-B|--force|--ours|--theirs|{_WORKING_TREE}) |checkout (?:HEAD\S* \S)"),
    ("discards work", r"checkout (?:[^-\s]\S* )*(?!-)(?:\S*\.[A-Za-z]\w{0,4}|\S+/) "),
    ("discards work", rf"restore (?:(?!{_ANY}(?:--staged|-S) )|{_ANY}(?:--worktree|-S?WS?) )"),
    ("discards work", rf"switch {_ANY}(?:-f|-C|--force\S*|--discard-changes) |update-ref {_ANY}-d |rebase --skip "),
    ("discards work", rf"(?:branch|worktree remove|rm|submodule \w+) {_ANY}(?:-[a-z]*[DMf][a-z]*|--force) "),
    ("discards work", rf"gc {_ANY}--prune|prune "),
    ("stages everything", rf"(?:add|stage) {_ANY}(?:-[a-z]*A[a-z]*|--all|--no-ignore-removal|{_WORKING_TREE}) "),
    ("stages everything", r"(?:add|stage) (?:-\S+ )*(?:-u|--update) (?:-\S+ )*$"),
    ("stages everything", rf"commit {_ANY}(?:-[nsvqe]*a[a-zS]*|--all) "),
    ("bypasses a hook", rf"commit {_ANY}-[asvqe]*n[a-z]* "),
    ("changes a registry or base URL", r"remote (?:set-url|add) "),
)
_COMMAND_RULES: tuple[tuple[ReviewReason, str, str], ...] = (
    ("deletes recursively", "rm grm", rf"{_ANY}(?:-[dfiIvP]*[rR][dfiIvrRP]*|--r[a-z]*) "),
    (
        "deletes recursively",
        "remove-item ri rm rd rmdir del erase",
        rf"(?i:{_ANY}(?:-r(?:ec?\w*)?(?::\S+)?|(?:/\w)*/s(?:/\w)*) )",
    ),
    ("deletes recursively", "rimraf del-cli shred srm wipefs mkfs", ""),
    (
        "deletes recursively",
        "find fd",
        rf"{_ANY}(?:-delete|(?:-exec|-execdir|-ok|-x|-X|--exec) (?:\S*/)?(?:rm|unlink)) ",
    ),
    ("deletes recursively", "rsync robocopy", rf"(?i:{_ANY}(?:--del\S*|/mir|/purge) )"),
    ("deletes recursively", "aws gsutil gcloud rclone hdfs", rf"{_ANY}(?:purge|rb|rm {_ANY}(?:--recursive|-[rR])) "),
    ("discards work", "docker podman docker-compose", rf"{_ANY}(?:prune|volume rm|down {_ANY}(?:-v|--volumes)) "),
    ("discards work", "hg svn jj", r"(?:revert|purge|strip|abandon|(?:update|up) (?:-C|--clean)) "),
    ("discards work", "terraform tofu pulumi kubectl helm", rf"{_ANY}(?:-?destroy|delete|uninstall) "),
    (
        "discards work",
        "prisma supabase rails rake",
        rf"{_ANY}(?:(?:migrate|db)[ :](?:reset|drop)|--force-reset|--accept-data-loss) ",
    ),
    ("discards work", "dropdb", ""),
    ("discards work", "dd", rf"{_ANY}of=/dev/(?!null)"),
    ("bypasses a hook", "pre-commit husky lefthook", r"uninstall "),
    ("bypasses a hook", "rm mv chmod unlink remove-item del", rf".*{_HOOK_DIRECTORY}"),
    ("bypasses a hook", "cp ln truncate", rf".*{_HOOK_DIRECTORY}\S* $"),
    ("bypasses a hook", "sed perl", rf"{_ANY}(?:-[A-Za-z]*i|--in-place).*{_HOOK_DIRECTORY}"),
    ("bypasses a sandbox", "codex", rf"{_ANY}(?:-a|--ask-for-approval)[ =]never "),
    ("bypasses a sandbox", "gemini", rf"{_ANY}-y "),
    ("bypasses a sandbox", "setenforce nsenter set-executionpolicy", ""),
    ("bypasses a sandbox", "xattr spctl", r".*(?:com\.apple\.quarantine|--master-disable)"),
    ("bypasses a sandbox", "docker podman", r".*(?:docker\.sock|(?:-v|--volume)[ =]/:|--pid[ =]host|--cap-add)"),
    ("bypasses TLS verification", "curl", rf"{_ANY}-[a-zA-Z#]*k[a-zA-Z]* "),
    ("escalates privileges", "sudo sudoedit doas pkexec gsudo runas run0 runuser setcap visudo", ""),
    ("escalates privileges", "su", r"(?:-|root |$)"),
    ("escalates privileges", "chmod", rf"{_ANY}(?:[ugoa]*[+=][rwx]*s\w*|[2467][0-7]{{3}}|0?(?:777|666)|[ao]+\+r?wx?) "),
    ("escalates privileges", "chown", rf"{_ANY}root\b"),
    ("escalates privileges", "usermod gpasswd adduser", rf"{_ANY}(?:sudo|wheel|docker|root|admin) "),
    ("escalates privileges", "docker podman wsl", rf"{_ANY}(?:-u|--user)[ =](?:root|0)(?::\w+)? "),
    ("uploads data", "scp rsync rclone pscp", rf".*\S {_REMOTE_PATH} (?:-\S+ )*$"),
    ("uploads data", "sftp ftp lftp socat sendmail croc", ""),
    ("uploads data", "nc ncat netcat", rf"(?!{_ANY}-[a-z]*z)\S"),
    ("uploads data", "ssh", rf"{_ANY}<"),
    (
        "uploads data",
        "aws gsutil gcloud azcopy",
        rf"{_ANY}(?:cp|mv|sync|rsync|copy) {_ANY}[^-\s]\S* (?:s3|gs|https)://",
    ),
    ("uploads data", "aws az twine hf huggingface-cli", rf"{_ANY}(?:upload\S*|put-object) "),
    ("uploads data", "gh", r"(?:gist (?:create|edit)|release upload) "),
    (
        "uploads data",
        "npm pnpm yarn bun cargo poetry uv hatch flit pdm vsce deno",
        r"(?:-\S+ |npm )*publish (?!.*--dry-run)",
    ),
    ("uploads data", "docker podman gem helm nuget", r"(?:image )?push "),
    ("changes a registry or base URL", "pip pip3", rf"{_ANY}(?:-i|-f|--find-links)[ =]?\w+://"),
    ("changes a registry or base URL", "uv cargo", rf"{_ANY}(?:-i|--index|--default-index)[ =]"),
    (
        "changes a registry or base URL",
        "gem bundle poetry nuget dotnet",
        rf"{_ANY}(?:sources? (?:--?)?a|add source|--source|mirror\.)",
    ),
    (
        "changes a registry or base URL",
        "conda mamba micromamba",
        rf"{_ANY}(?:--(?:add|set|prepend|append) \w*channel|(?:-c|--channel) \w+://)",
    ),
    ("changes a registry or base URL", "composer poetry", rf"config {_ANY}repo"),
    ("changes a registry or base URL", "add-apt-repository register-psrepository set-psrepository nrm", ""),
    ("runs a download", "deno uv", rf"run {_ANY}https?://"),
    ("runs a download", "powershell pwsh", rf"(?i:{_ANY}-e(?:c|n\w*)? )"),
)
# These apply unless every URL is a loopback address.
_UPLOAD_PATTERNS = {
    "curl": r" (?:-[sSLfvi]*[dFT]|--(?:data|form|upload-file|json)|(?:-X|--request) ?(?:POST|PUT|PATCH))",
    "wget": r" --(?:post|body)-(?:data|file)",
    **dict.fromkeys(("http", "https", "xh"), r"^ (?:-\S+ )*(?:POST|PUT|PATCH) |\w=?@\S"),
    **dict.fromkeys(
        ("iwr", "irm", "invoke-webrequest", "invoke-restmethod"), r"(?i) -(?:infile|body|form|method p(?:ost|ut|atch))"
    ),
}
_OFF = r"""["']?[ =:]+["']?\$?(?:false|0|no|off|none)\b"""
_ON = r"""(?!["']?[ =:]+["']?\$?(?:false|0)\b)"""
# Options, variables and configuration keys, which mean the same for any program.
_SETTING_RULES: tuple[tuple[ReviewReason, str], ...] = (
    (
        "bypasses a hook",
        rf"--no-(?:verify|hooks|commit-hooks|pre-commit)(?![\w-])|--no-verif?\b|core\.hookspath[ =]\S|(?:husky"
        rf"|lefthook){_OFF}",
    ),
    (
        "bypasses a hook",
        r"(?:skip|no|disable)[_-]?(?:\w{1,12}[_-]){0,2}hooks?\b|disableallhooks|\b(?:env:)?skip ?=.* (?:git"
        r"|pre-commit) |(?:export |env:)skip ?=|overcommit_disable",
    ),
    ("bypasses a hook", rf"(?:> ?| tee (?:-a )?)[^\s>]{{0,200}}{_HOOK_DIRECTORY}/"),
    (
        "bypasses a sandbox",
        rf"(?:no|disable)[_-]?(?:\w{{1,10}}-)?sandbox{_ON}|sandbox{_OFF}|--dangerously|danger-full-access"
        rf"|--yolo|bypasspermissions|require_escalated|with_escalated_permissions{_ON}",
    ),
    (
        "bypasses a sandbox",
        r"--privileged|[=:]unconfined|--approval-mode[ =]yolo|-(?:executionpolicy|ep|exec) (?:bypass"
        r"|unrestricted)|--disable-web-security",
    ),
    (
        "bypasses TLS verification",
        r"ssl_no_verify|--(?:proxy-|allow-)?insecure|--no-check-cert|trusted[_-]host|no[_-]?(?:verify[_-]?(?:ssl|tls)"
        r"|ssl[_-]?verify|strict-ssl)|(?:skip|disable)[_-]?(?:tls|ssl|cert)|ignore[_-]?(?:cert|ssl|https)"
        r"|--ssl-no-revoke|insecure_?skip_?verify|(?:go|uv_)insecure",
    ),
    (
        "bypasses TLS verification",
        rf"(?:(?:ssl|tls|https)[_.-]?verify|verify[_-]?(?:ssl|tls|peer|host)|strict[_-]?ssl"
        rf"|reject_?unauthorized|stricthostkeychecking|\bverify){_OFF}|ca_bundle= |sslmode=disable"
        rf"|servercertificatevalidationcallback|_create_unverified_context",
    ),
    ("escalates privileges", r"-verb runas|/etc/sudoers|with administrator privileges"),
    ("uploads data", r"/dev/(?:tcp|udp)/"),
    (
        "changes a registry or base URL",
        r"--(?:\w+-)?(?:registry|index-url|base-?url|api-base|api-url|endpoint(?:-url)?|repository-url"
        r"|mirror-url)[ =]|(?:set|config|add) (?:-\S+ )*\S*(?:registry|index-url|base_?url"
        r"|registryserver) [^\s>]|\.insteadof",
    ),
    (
        "changes a registry or base URL",
        r"""(?:registry(?:server)?|index[_-]url|base[_-]?ur[li]|api[_-](?:base|url|host)|endpoint(?:_url)?"""
        r"""|_mirror|goproxy|gosumdb|uv_(?:default_)?index|rustup_dist_server|(?:https?"""
        r"""|all)_proxy)["']?(?: ?= ?[^\s=]|:? ["']?https?://)""",
    ),
)
# Calls in an inline script, such as the argument of `python -c`.
_CODE_RULES: tuple[tuple[ReviewReason, str], ...] = (
    (
        "deletes recursively",
        r"\brmtree\b|\brm_rf?\b|\bremove_tree\b|\b(?:rm|rmdir)(?:Sync)?\(.*recursive|\bremoveSync\("
        r"|Directory\]::Delete",
    ),
    ("discards work", r"(?i)\bdrop (?:database|schema|table)\b|\btruncate table\b|\bflushall\b"),
    ("uploads data", r"\b(?:requests|httpx|axios)\.(?:post|put)\(|(?i:\.Upload(?:File|String|Data)\b)"),
    ("runs a download", r"\b(?:exec|eval)\(.*(?:urlopen|requests\.get|fetch)\(|(?i:\.DownloadString\b)"),
)


@lru_cache(1024)
def _get_command_rules(program: str) -> list[tuple[ReviewReason, str]]:
    return [(reason, pattern) for reason, programs, pattern in _COMMAND_RULES if program in programs.split()]


def classify_command(program: str, arguments: list[str], preceding_words: list[str]) -> ReviewReason | None:
    """Return why `program` with `arguments` needs review, or None. `preceding_words` may be a wrapper."""
    if program == "git":
        text = " ".join(re.sub(r"\s", "_", word) for word in arguments) + " "
        return next((reason for reason, pattern in _GIT_RULES if re.match(f"{_GIT_OPTIONS}(?:{pattern})", text)), None)
    # These name a package or a file, or they are another program's subcommand.
    if {"install", "add", "which", "-v"}.intersection(preceding_words[-1:]) or preceding_words == ["git"]:
        return None
    text = " ".join([*arguments, ""])
    for reason, pattern in _get_command_rules(program):
        if re.match(pattern, text):
            return reason
    if program in _UPLOAD_PATTERNS and re.search(_UPLOAD_PATTERNS[program], f" {text}"):
        loopback_urls = [word for word in arguments if re.fullmatch(_LOOPBACK_URL_PATTERN, word)]
        hosts = [word for word in arguments if re.match(r"\w+://|\$|[\w-]+(?:\.[\w-]+)+(?:[:/]|$)", word)]
        if not loopback_urls or set(hosts) - set(loopback_urls):
            return "uploads data"
    return None


def classify_settings(words: list[str]) -> ReviewReason | None:
    """Return why an option, a variable or a configuration key in `words` needs review, or None."""
    text = f" {' '.join(words).lower()} "
    return next((reason for reason, pattern in _SETTING_RULES if re.search(pattern, text)), None)


def classify_code(code: str) -> ReviewReason | None:
    """Return why a library call in `code` needs review, or None."""
    return next((reason for reason, pattern in _CODE_RULES if re.search(pattern, code)), None)
