import json
import random
import string
import subprocess
import sys
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from error_ledger.diagnosis.redaction import is_secret_name, redact

MARKER = "[REDACTED]"


def generate_random_text(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


def generate_hex(length):
    return generate_random_text(length, "0123456789abcdef")


VENDOR_KEYS = {
    "anthropic": "sk-" + "ant-api03-" + generate_random_text(40) + "_-" + generate_random_text(51) + "AA",
    "anthropic oauth": "sk-" + "ant-oat01-" + generate_random_text(95),
    "openai project": "sk-" + "proj-" + generate_random_text(74) + "_" + generate_random_text(80),
    "openai, kimi": "sk-" + generate_random_text(48),
    "kimi code": "sk-" + "kimi-" + generate_random_text(64),
    "deepseek": "sk-" + generate_hex(32),
    "siliconflow": "sk-" + generate_random_text(48, string.ascii_lowercase),
    "bailian": "sk-"
    + "sp-"
    + "H."
    + generate_random_text(7)
    + "."
    + generate_random_text(4)
    + "."
    + generate_random_text(60),
    "openrouter": "sk-" + "or-v1-" + generate_hex(64),
    "google": "AI" + "za" + generate_random_text(35),
    "google express": "AQ" + ".Ab8" + generate_random_text(47),
    "google access": "ya" + "29." + generate_random_text(120),
    "google refresh": "1/" + "/0g" + generate_random_text(90),
    "glm": generate_hex(32) + "." + generate_random_text(16),
    "github": "gh" + "p_" + generate_random_text(36),
    "github fine-grained": "github" + "_pat_" + generate_random_text(22) + "_" + generate_random_text(59),
    "gitlab": "gl" + "pat-" + generate_random_text(20),
    "gitlab routable": "gl" + "pat-" + generate_random_text(40) + ".01." + generate_random_text(9),
    "aws": "AK" + "IA" + generate_random_text(16, string.ascii_uppercase + "234567"),
    "bedrock": "AB" + "SK" + generate_random_text(110) + "==",
    "hugging face": "hf" + "_" + generate_random_text(34, string.ascii_letters),
    "slack": "xo" + "xb-1234567890-1234567890123-" + generate_random_text(24),
    "groq": "gs" + "k_" + generate_random_text(52),
    "xai": "xa" + "i-" + generate_random_text(80),
    "npm": "np" + "m_" + generate_random_text(36),
    "pypi": "py" + "pi-AgEIcHlwaS5vcmc" + generate_random_text(70),
    "stripe": "sk" + "_live_" + generate_random_text(24),
    "stripe webhook": "wh" + "sec_" + generate_random_text(32),
    "azure service": generate_random_text(52) + "JQQ" + "J99" + generate_random_text(26),
    "azure client": "abc8" + "Q~" + generate_random_text(34),
    "sendgrid": "SG" + "." + generate_random_text(22) + "." + generate_random_text(43),
    "jwt": "ey" + "JhbGciOiJIUzI1NiJ9." + "ey" + "J" + generate_random_text(40) + "." + generate_random_text(43),
}
CONTEXT_TEMPLATES = [
    "@",
    "401 for @, try again.",
    "It was @.",
    "密钥@无效",
    "\x1b[31m@\x1b[0m",
    r"\u001b[1;31m@\u001b[0m",
    r"line one\n@\nline three",
    r"\u5bc6\u94a5@\u65e0",
    "['@']",
    "q=x%20@%20y",
    "\ud83d @ İ",
]


@pytest.mark.parametrize("vendor", VENDOR_KEYS)
def test_vendor_key_is_redacted_and_context_is_preserved(vendor):
    for text in CONTEXT_TEMPLATES:
        assert redact(text.replace("@", VENDOR_KEYS[vendor])) == text.replace("@", MARKER)


def test_key_split_by_color_codes_is_redacted():
    assert generate_random_text(48) not in redact("found \x1b[01;31m\x1b[Ksk-\x1b[m\x1b[K" + generate_random_text(48))


# § is replaced by the secret.
NAMED_SECRET_TEMPLATES = [
    "ANTHROPIC_AUTH_TOKEN=§ claude -p hi",
    "export GLM_KEY='§'",
    'set "ZAI_API_KEY=§"',
    '$env:OPENAI_API_KEY = "§"',
    "AWS_SECRET_ACCESS_KEY=§\nAWS_REGION=us-east-1",
    "aws_secret_access_key = §",
    "API_KEY_2=§",
    "SECRET_KEY_BASE=§",
    "PGPASSWORD=§ psql",
    "MYSQL_PWD=§",
    "DB_PASS=§",
    "GH_PAT=§",
    "token=§",
    "secret: §",
    "//registry.example.com/:_authToken=§",
    "-Dspring.datasource.password=§",
    '{"api_key": "§", "max_tokens": 4096}',
    '{"clientSecret":"§"}',
    '{"token": "§"}',
    '{"password":\n  "§"}',
    '{"api_keys": ["§", "§"]}',
    "{'x-api-key': '§', 'accept': 'json'}",
    "{ apiKey: '§' }",
    "[(b'x-api-key', b'§')]",
    "['login', '--password', '§']",
    'os.environ["API_KEY"] = "§"',
    "Client(api_key='§', timeout=3)",
    ':password => "§"',
    "db:\n  password: §\n  host: x",
    "password: |\n  §\nhost: x",
    "- name: DB_PASSWORD\n  value: §\n",
    '{"name": "API_KEY", "value": "§"}',
    "<password>§</password>",
    "**Password:** §",
    "Authorization: Bearer §",
    "authorization: basic §",
    "Proxy-Authorization: Basic §",
    "Authorization: token §",
    "Authorization: §",
    '{"Authorization": "Bearer §"}',
    "curl -H 'x-api-key: §' -H 'accept: json'",
    "x-goog-api-key: §",
    "Ocp-Apim-Subscription-Key: §",
    "PRIVATE-TOKEN: §",
    "sent bearer § and got 401",
    "https://example.com/v1/models?key=§&alt=sse",
    "https://example.com/?a=1&access_token=§",
    "https://example.com/blob?sv=2024&sig=§&se=1",
    "postgres://app:§@db.internal:5432/app",
    "redis://:§@localhost",
    "https://me@example.com:§@proxy:8080/ failed for you@example.com",
    "app:§@tcp(db:3306)/app",
    "Server=db;User Id=sa;Password=§;Encrypt=true",
    "Server=db;Uid=sa;Pwd=§;",
    "DRIVER=x;UID=sa;PWD=§;",
    "AccountName=x;AccountKey=§;EndpointSuffix=core",
    "tool --password § --verbose",
    "tool --api-key=§ run",
    "tool --token '§' run",
    "curl -sS -u admin:§ https://example.com",
    "curl --user 'admin:§' https://example.com",
    "curl -H 'Content-Type: text/xml; charset=utf-8' -u admin:§ https://example.com",
    "ldapsearch -x -H ldaps://dc -D 'cn=Jo Doe,dc=example' -w § -b dc=example",
    "ldapmodify -xw'§' -f change.ldif",
    "ldappasswd -w § -a § -s § uid=me",
    "vault login §",
    "['vault', 'login', '-no-print', '§']",
    "vault operator unseal §",
    "https://api.example.com/weather?q=Oslo&appid=§&units=metric",
    "mysql -u root -p§ app",
    "sshpass -p § ssh host",
    "docker login -u me -p § registry",
    "redis-cli -h x -a § ping",
    "Command '['curl', '-sS', '-u', 'admin:§', 'https://example.com']' returned non-zero exit status 22.",
    "Command '['mysql', '-uroot', '-p§']' returned non-zero exit status 1.",
    "['sshpass', '-p', '§', 'ssh', 'host']",
    "spawnargs: [ 'redis-cli', '-a', '§', 'ping' ]",
    '["docker","login","-u","me","-p","§"]',
    "twine upload -u __token__ -p § dist/*",
    "wandb login §",
    "wandb login --relogin §",
    "cargo login --registry internal §",
    "dotnet nuget push app.nupkg -k § -s nuget.org",
    'smtp.login("me@example.com", "§")',
    "ftp.login(user, '§')",
    'DriverManager.getConnection(url, "root", "§")',
    "API_KEY ?= §",
    "password: !!str §",
    "mongosh -u root -p § --host db",
    "sqlcmd -S db -U sa -P '§'",
    "openssl rsa -passin pass:§ -in key.pem",
    "keytool -list -storepass § -keystore a.jks",
    "echo '§' | sudo -S apt-get install jq",
    "echo § | docker login -u me --password-stdin",
    "jdbc:oracle:thin:scott/§@//db:1521/app",
    "HTTPS_PROXY=me:§@proxy:8080",
    "requests.get(url, auth=('admin', '§'))",
    'Config { token: Some("§") }',
    "1 validation error\nrelay_api_key\n  Extra inputs are not permitted [input_value='§', input_type=str]",
    "machine example.com login me password §",
    "CREATE USER app WITH PASSWORD '§';",
    "the password is § for now",
    "设置API_KEY=§后重试",
    "密码：§，请重试",
    "\x1b[1mAPI_KEY\x1b[0m=\x1b[32m§\x1b[0m",
]


@pytest.mark.parametrize("template", NAMED_SECRET_TEMPLATES)
@pytest.mark.parametrize(
    "secret", ["hunter2go", generate_random_text(32), generate_hex(40), generate_random_text(300)], ids=len
)
def test_named_secret_is_redacted_in_nested_json(template, secret):
    text, expected = template.replace("§", secret), template.replace("§", MARKER)
    for _ in range(3):
        assert redact(text) == expected
        assert redact(expected) == expected
        if not text.isascii():
            break
        text, expected = json.dumps({"body": text}), json.dumps({"body": expected})


@pytest.mark.parametrize("template", NAMED_SECRET_TEMPLATES)
def test_percent_encoded_secret_is_redacted(template):
    assert generate_random_text(32) not in redact(
        "next=" + quote(template.replace("§", generate_random_text(32)), safe="", encoding="utf-8")
    )


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ('{"password": "§", "user": "x"}', r"two \"quoted\" words"),
        ('{"password": "§', "cut off her"),
        ('{"password": §}', "123456"),
        ("password: §\nuser: x", "correct horse battery"),
        ("password: §", "swordfish"),
        ("PASSWORD=§ next", "p@$$w0rd!&#(x"),
        ("PASSWORD=§ next", "pässwörd"),
        ("PASSWORD=§ next", "$ecr3tPass"),
        ("PASSWORD=§ next", "nowhere"),
        ("PASSWORD='§'", "$2b$12$" + generate_random_text(53)),
        ("password=§", "password"),
        ("password = §", "swordfish"),
        ("PASSWORD=§", "yourdog123"),
        ("MY_TOKEN=§", "12345"),
        ('{"secret": "§"}', "several plain words"),
        ("X-Api-Key: § was sent", "abcdefghijkl"),
        ("map[X-Api-Key:[§] Accept:[json]]", generate_random_text(20)),
        ("Driver={ODBC Driver 18};UID=sa;PWD={§};Encrypt=yes", "Wint3r;x"),
        (r"httpx.LocalProtocolError: Illegal header value b'§\n'", generate_hex(32)),
        ("API key § is invalid", generate_random_text(32)),
        ("密钥是§，请保密", generate_random_text(32)),
        ("PASSWORD=§ next", "Tr0ub(4dor"),
        ("mongodb+srv://app:§@cluster/db", "p@ss:w/rd#1"),
        ("https://app:§@host/", "p%40ss"),
        ("https://§@example.com/repo.git", generate_hex(40)),
        ("AWS_SECRET_ACCESS_KEY=§", "/" + generate_random_text(20) + "/+" + generate_random_text(17)),
        ("Cookie: §\nAccept: x", "theme=dark; sid=" + generate_random_text(20)),
        ("curl -H 'Cookie: §' x", "sid=" + generate_random_text(20)),
        ("curl -b '§' https://example.com/?a=1", "session=hunter2go"),
        ("curl -b '§' https://example.com", 'user=$USER; secure; sid="abc"'),
        ("curl -sb § https://example.com", "session=hunter2go"),
        ('curl -s --cookie "§" https://example.com', "theme=dark; sid=" + generate_random_text(20)),
        ("curl --cookie § https://example.com", "sid=abc"),
        ("['curl', '-b', '§', 'https://example.com']", "theme=dark; sid=" + generate_random_text(20)),
        ("{'set-cookie': '§'}", "sid=" + generate_random_text(20) + "; Path=/"),
        ("Authorization: §", 'Digest username="me", response="' + generate_hex(32) + '"'),
        ("Authorization: Basic §", "dXNlcjpwYXNz"),
        ("Authorization: Basic §", "YTpiYw=="),
        ("Authorization: Bearer § was refused", "my-relay-secret"),
        ("Incorrect API key provided: §. See the docs", generate_random_text(32)),
        ("Invalid API key: §", "0f8fad5b-d9cb-469f-" + "a165-70867728950e"),
        ('{"auths": {"x": {"auth": "§"}}}', generate_random_text(40)),
        ("https://hooks.slack.com/" + "services/§", "T0000/B0000/" + generate_random_text(24)),
        ("https://discord.com/api/" + "webhooks/123456789012345678/§", generate_random_text(68)),
        ("https://open.feishu.cn/open-apis/bot/v2/hook/§", generate_hex(36)),
        ("https://api.telegram.org/bot123456789:§/getMe", "AA" + generate_random_text(33)),
        ("https://s3.example.com/x?X-Amz-Signature=§&a=1", generate_hex(64)),
    ],
)
def test_secret_with_unusual_format_is_fully_redacted(template, secret):
    assert redact(template.replace("§", secret)) == template.replace("§", MARKER)


BEGIN, END = (f"-----{edge} RSA PRIVATE " + "KEY-----" for edge in ("BEGIN", "END"))
BODY = "\n".join([generate_random_text(64), generate_random_text(63) + "+", generate_random_text(10) + "=="])


@pytest.mark.parametrize(
    "block",
    [
        f"{BEGIN}\n{BODY}\n{END}",
        f"{BEGIN}\nProc-Type: 4,ENCRYPTED\n\n{BODY}\n{END}",
        f"{BEGIN}\n{BODY}\n{END}".replace("\n", "\r\n  "),
        f"{BEGIN}\n{BODY}\n{END}".replace("\n", " "),
        f"{BEGIN}\n{BODY}",
        f"{BEGIN}\n{BODY[:100]}",
        f"{BODY}\n{END}",
        f"{BODY}\n{END}".replace("\n", "\n    "),
    ],
)
def test_complete_or_truncated_private_key_is_redacted(block):
    for serialize in (str, json.dumps):
        assert redact(serialize(f"read: {block}\nssh: bad format")) == serialize(f"read: {MARKER}\nssh: bad format")


NON_SECRETS = [
    "Run wandb login again, or cargo login --registry internal2 first",
    "smtp.login(user, password)",
    "API_KEY ?= $(shell cat key.txt)",
    "max_tokens=4096 input_tokens: 12000 max_token=8192 token_count=12345678",
    '{"max_tokens": 4096, "budget_tokens": "10000", "token_type": "bearer", "eos_token": "</s>"}',
    "CLAUDE_CODE_MAX_OUTPUT_TOKENS=64000",
    "prompt is too long: 210000 tokens > 200000 maximum",
    "request_id: req_011CT" + generate_random_text(18),
    "commit " + generate_hex(40) + " sha256:" + generate_hex(64),
    "session_id=0f8fad5b-d9cb-469f-a165-70867728950e",
    "task-" + generate_hex(32) + " disk-" + generate_hex(20),
    "pip install sk-learn-extra-estimators hf_hub_download npm_config_registry",
    "KeyError: 'x'",
    "KeyError: 'ANTHROPIC_API_KEY'",
    "Unexpected token: <",
    "SyntaxError: Unexpected token '<', \"<html>\" is not valid JSON",
    "Unexpected token: 'else'",
    "Unexpected token: identifier",
    "invalid x-api-key",
    "Invalid API key · Please run /login",
    "Authorization: failed",
    "Authorization: failed for this user",
    "Missing bearer authentication in header",
    'WWW-Authenticate: Bearer realm="api", error="invalid_token"',
    "Incorrect API key provided: sk-proj-********abcd.",
    "API_KEY=$VAR TOKEN=${GH_TOKEN} PASSWORD=$(pass show x) SECRET=%SECRET%",
    'export API_KEY="$OTHER_KEY"',
    "API_KEY=<placeholder> TOKEN=<your token> SECRET=your-secret-here API_KEY=sk-... API_KEY=sk-ant-...",
    "API_KEY=你的密钥",
    "Authorization: Bearer $TOKEN",
    "Authorization: Bearer <token>",
    "token: ${{ secrets.GITHUB_TOKEN }}",
    "ANTHROPIC_API_KEY= claude",
    'ANTHROPIC_API_KEY="" claude',
    "PWD=/path OLDPWD=/home/me",
    "GOOGLE_APPLICATION_CREDENTIALS=/etc/gcp.json SSH_KEY=~/.ssh/id_ed25519 API_KEY_FILE=key.txt",
    '{"api_key": null, "password": "", "has_token": true, "apiKeySource": "user", "env_key": "OPENAI_API_KEY"}',
    '{"key": "model", "cache_key": "' + generate_hex(32) + '"}',
    "client = OpenAI(api_key=api_key)",
    'api_key = os.environ["OPENAI_API_KEY"]',
    "token = get_token(user)",
    "token = response.token",
    "token = await refresh()",
    '{"token": "The token has expired"}',
    "https://example.com/done?code=invalid_request_error",
    "self.password = password",
    "credentials = base64.b64encode(pair)",
    "    client_secret=client_secret,",
    "def login(password: str, token: Optional[str] = None):",
    'input("Password: ") + "x"',
    "if token == expected:",
    "sorted(rows, key=len)",
    "failed to refresh token: connection refused",
    "failed to fetch oauth token: Post https://example.com/token: timeout",
    "failed to get token: 401 Unauthorized",
    "error getting credentials: exec: not found",
    "could not read Password: terminal prompts disabled",
    "Access denied for user 'root'@'localhost' (using password: YES)",
    "password authentication failed for user app",
    "cat: /etc/passwd: Permission denied",
    "/etc/passwd:12: bad entry",
    "src/token.py:120: in refresh",
    "ANTHROPIC_API_KEY is not set",
    "OPENAI_API_KEY: environment variable not found",
    "Use --api-key or --token to log in; --password-stdin is safer",
    "Permission denied (publickey,password).",
    "git@example.com:org/repo.git ssh://git@example.com:22/x http://localhost:8080/@scope/pkg",
    "postgres://user:${PASSWORD}@db/app",
    "docker run -u 1000:1000 -p 8080:80 image; mkdir -p out; mysql -P3306 -p app",
    "['docker', 'run', '-p', '8080:80', 'mongo'] ['mysql', '-p', 'app'] mongosh -u root -p --host db",
    "curl -b cookies.txt https://example.com/?a=1; curl -b 'session=$SID' x; git checkout -b a=b",
    "ldapsearch -x -W -b dc=example | grep -w admin; ldapwhoami -w $LDAP_PASSWORD",
    "vault login failed: run vault login -method=userpass username=agent007, or vault login $VAULT_TOKEN",
    "https://example.com/?appid=730 /?appid=wx0123456789abcdef /?appid=YOUR_API_KEY /?appid={key}",
    'echo "$TOKEN" | docker login --password-stdin; echo hello | sudo tee /etc/motd',
    'f"Server={host};PWD={password};" auth=(user, password) https_proxy=proxy:8080',
    "max_tokens\n  Input should be a valid integer [type=int_parsing, input_value='many', input_type=str]",
    f"expected {BEGIN} at the start of the file",
    "令牌：无效，请检查密钥",
    "signal: killed; author: someone1; passed=12; PASS: test_one",
]


@pytest.mark.parametrize("text", NON_SECRETS)
def test_text_without_secret_is_unchanged(text):
    assert redact(text) == text
    assert redact(json.dumps(text)) == json.dumps(text)


def test_is_secret_name_accepts_only_secret_names():
    secret_names = [
        "password",
        "apiKey",
        "X-Api-Key",
        "API Key",
        "GITHUB_TOKEN",
        "client_secret",
        "Authorization",
        "密码",
    ]
    non_secret_names = [
        "max_tokens",
        "key",
        "Issue key",
        "token_count",
        "PWD",
        "author",
        "cache_key",
        "password_file",
        "tokens",
        "",
    ]
    assert [name for name in secret_names + non_secret_names if is_secret_name(name)] == secret_names


FRAGMENTS = [
    *("password", "api_key", "token", "key", "--token", "Cookie", "Authorization", "Bearer ", "curl -u ", "https://"),
    *"=:\"' \n\\,;&?@[]{}<>/.$%",
    *(
        "%3D",
        "\\n",
        '\\"',
        "\x1b[0m",
        "密",
        "\ud83d",
        "abc",
        "hunter2",
        MARKER,
        BEGIN,
        END,
        generate_random_text(32),
        VENDOR_KEYS["aws"],
        VENDOR_KEYS["glm"],
    ),
]


@settings(derandomize=True, max_examples=1000, deadline=None)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join))
def test_redaction_is_idempotent(text):
    redacted = redact(text)
    assert redact(redacted) == redacted


@pytest.mark.parametrize("depth", [1, 2, 9])
def test_only_password_of_nested_url_is_redacted(depth):
    template = "proxy://" * depth + "https://ci:§@example.com/"
    expected = template.replace("§", MARKER)
    assert redact(template.replace("§", "hunter2go")) == redact(expected) == expected


@pytest.mark.parametrize(
    "command",
    [
        "curl -u me:§ -U proxy:§ https://example.com",
        "curl --proxy-user 'proxy:§' -sS --user 'me:§' https://example.com",
        "curl -u me:$PASSWORD -U proxy:§ https://example.com",
        "curl -u me:§ https://example.com --next -u you:§ https://example.org && curl -u them:§ https://example.net",
        "docker login -u me -p § && docker run -p 8080:80 app",
    ],
)
def test_every_password_in_command_is_redacted(command):
    assert redact(command.replace("§", "hunter2go")) == command.replace("§", MARKER)


def test_long_chinese_password_is_fully_redacted():
    assert redact(f"Driver={{x}};PWD={{{'密' * 100}}};UID=me") == f"Driver={{x}};PWD={{{MARKER}}};UID=me"


@pytest.mark.parametrize("padding", ["", "a", "ab"])
def test_pattern_length_limit_does_not_split_character(padding):
    assert MARKER in redact(f"Driver={{x}};PWD={{{padding}{'密' * 2000}")


def test_url_password_with_leading_slashes_is_redacted():
    assert redact(f"https://ci://{generate_random_text(20)}@example.com/") == f"https://ci:{MARKER}@example.com/"


@pytest.mark.parametrize("vendor", ["aws", "glm"])
def test_concatenated_keys_are_redacted(vendor):
    assert redact(f"keys {VENDOR_KEYS[vendor] * 9} refused") == f"keys {MARKER} refused"


def test_plain_text_compiles_no_pattern():
    code = (
        "from error_ledger.diagnosis import redaction; from error_ledger.diagnosis.redaction import patterns;"
        "redaction.redact('API Error: 529 Overloaded, request req_011CTabcdefgh12345678');"
        "print(patterns.compile_pattern.cache_info().currsize)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "0\n"


def test_value_that_ends_with_a_marker_and_punctuation_gains_no_bracket():
    text = "SECRETs:t1SECRET://:" + "Xk29fjq0@)"
    assert "]]" not in redact(text)
    assert "Xk29fjq0" not in redact(text)
