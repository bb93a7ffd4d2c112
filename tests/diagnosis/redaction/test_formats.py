"""Tests of secrets in source lines, tables, manifests and encodings, and of values that must be preserved."""

import base64
import json
import random
import string

import pytest

from error_ledger.diagnosis.redaction import REDACTED, redact


def generate_token(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


HEX_KEY = generate_token(32, "0123456789abcdef")
# § is replaced by the secret.
TEMPLATES = [
    "api_key: str = '§'",
    "api_key: Optional[str] = '§'",
    "password: str | None = '§'",
    'api_key: SecretStr = Field(default="§")',
    'const apiKey: string = "§";',
    'const PASSWORD: &str = "§";',
    'var apiKey string = "§"',
    'char password[] = "§";',
    'let password = String::from("§");',
    'password := []byte("§")',
    'api_key <- "§"',
    'if password == "§":',
    "api_key = os.getenv('API_KEY', '§')",
    'password = os.environ.get("DB_PASSWORD") or "§"',
    "const k = process.env.API_KEY || '§'",
    'env::var("API_KEY").unwrap_or("§")',
    "os.environ.setdefault('API_KEY', '§')",
    "${DB_PASSWORD:-§}",
    'headers.set("x-api-key", "§")',
    'req.Header.Add("Authorization", "Bearer §")',
    'conn.setRequestProperty("Authorization", "Bearer " + "§")',
    'api_key=SecretStr("§")',
    'builder.withPassword("§")',
    'config.setApiKey("§")',
    "define('DB_PASSWORD', '§');",
    '$password = ConvertTo-SecureString "§" -AsPlainText',
    '<add key="ClearTextPassword" value="§" />',
    "<key>password</key>\n<string>§</string>",
    "ParameterKey=DbPassword,ParameterValue=§",
    "DB_PASSWORD_ADMIN=§",
    "DB_PASSWORD_BILLING=§",
    "smtp_pass: §",
    '{"user":"me","pass":"§"}',
    "SMTP_PW=§",
    "redis-server --requirepass §",
    "command:\n  - --password\n  - §",
    'args:\n  - "--api-key"\n  - "§"\n  - --verbose',
    "args: [--password, §]",
    "command:\n    - redis-cli\n    - -a\n    - §",
    "| API_KEY | § |",
    "│ DB_PASSWORD │ § │",
    "API_KEY\t§",
    "| user | password | host |\n|---|---|---|\n| me | § | server01 |\n| you | § | server02 |",
    "user,password,host\nme,§,server01",
    "USER   TOKEN\nme     §",
    "apiVersion: v1\ndata:\n  DATABASE_URL: §\n  other: |\n    §\nkind: Secret\n---\nkind: ConfigMap\ndata:\n  a: b",
    '{"kind": "Secret", "data": {"url": "§"}, "type": "Opaque"}',
    "vault login -method ldap §",
    "unzip -P § a.zip",
    "7z x -p§ a.7z",
    "smbclient //host/share -U me%§",
    "htpasswd -bc users me §",
    "https://example.com/?key=[§]",
    "mysql" + " -p§" * 40,
    "sshpass" + " -p §" * 40 + " ssh -p 22 host",
    "curl" + " -u me:§" * 40,
    "tool" + " --password §" * 40,
]


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("secret", ["Tr0ub4dor3xQz", HEX_KEY], ids=len)
def test_secret_is_redacted_idempotently(template, secret):
    text, expected = template.replace("§", secret), template.replace("§", REDACTED)
    assert redact(text) == expected
    assert redact(expected) == expected
    assert secret not in redact(json.dumps(text))


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("\nGPG_PASSPHRASE=§\n", "correct horse battery staple"),
        ("DB_PASSWORD=§\nDB_HOST=db", "correct horse battery"),
        ("curl" + " -b §" * 40, "sid='a b;c'"),
        ("sent _gitlab_session=§", HEX_KEY),
        ("rejected § at login", "SK" + HEX_KEY.upper()),
        ("PASSWORD=§ psql", "芝麻开门123"),
        ("token = config.get('github', '§')", HEX_KEY),
        ("decoding § failed", base64.b64encode(b"postgres://app:" + b"hunter2go@db/app").decode()),
        ("key §\nwas rejected", "sk-" + "ant-api03-" + generate_token(40) + "\n" + generate_token(55)),
        *(
            ("rejected § at login", prefix + generate_token(length))
            for prefix, length in [("glimt-", 25), ("dp.pt.", 43), ("AKCp", 69), ("pscale_pw_", 43), ("sha256~", 43)]
        ),
        ("rejected § at login", HEX_KEY + "-us12"),
    ],
)
def test_multiword_encoded_or_prefixed_secret_is_redacted(template, secret):
    assert redact(template.replace("§", secret)) == template.replace("§", REDACTED)


@pytest.mark.parametrize(
    "text",
    [
        "export CLAUDE_CODE_SKIP_BEDROCK_AUTH=1 DISABLE_AUTH=1 MYSQL_ALLOW_EMPTY_PASSWORD=1 PROXY_AUTH=ntlm",
        "export GOOGLE_APPLICATION_CREDENTIALS=creds/sa.json",
        'export GOOGLE_APPLICATION_CREDENTIALS="$HOME/sa" SSH_KEY=deploy.pem',
        "helm install x --set auth.existingSecret=pg-auth --set imagePullSecret=regcred",
        "docker build --secret id=npmrc,src=.npmrc .",
        "Failed to get access token: AADSTS700016: Application not found",
        "could not change password: ORA-28003: verification failed",
        "failed to load access_token: invalid_grant",
        "PASSWORD_MIN_LENGTH=12 TOKEN_LIFETIME=3600s password_encryption=scram-sha-256",
        "Run `mysql -p`, or `ldapsearch -w`.",
        "--- PASS: TestLogin2 (0.01s)",
        'token = get_secret("prod/github")',
        'os.getenv("API_KEY", "") or getpass("Password: ")',
        'pick("password", "username")',
        'if token == "identifier":',
        "| API_KEY | The key of the account |\n| password | varchar(255) |",
        "kind: ConfigMap\ndata:\n  url: example",
        base64.b64encode(b"an ordinary sentence in base64").decode(),
    ],
)
def test_non_secret_value_is_preserved(text):
    assert redact(text) == text
