import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from error_ledger.core.ids import compute_digest
from error_ledger.fingerprint.digest import FINGERPRINT_VERSION, compute_fingerprint
from error_ledger.fingerprint.masking import mask_variables
from error_ledger.fingerprint.template import extract_template_lines, mask_long_numbers

TRACEBACK = 'Traceback (most recent call last):\n  File "{}", line {}, in main\n    {}\n{}'

EQUIVALENT_PAIRS = {
    "request id": ("529 Overloaded req_011CTHk1mwGUHsoh8MJuB6fJ", "529 Overloaded req_011CYzHZcxGiVKjrX213PeN6"),
    "uuid": ("no session 3f1c9a52-7be0-4d11-9c3e-a41b6f0d2e77", "no session b09e44d1-abcd-4c7f-8d15-6e2f7a90c3b4"),
    "directory": ("No such file: '/home/a/app/config.yaml'", "No such file: 'C:\\Users\\b\\new\\config.yaml'"),
    "Chinese directory": ("找不到 C:\\Users\\张三\\a.toml", "找不到 /home/李四/项目/a.toml"),
    "error location": ("parse error in /srv/a.json", "parse error in /tmp/x/b.json"),
    "time": ("[2026-03-01T10:00:01Z] lease lost", "[2027-11-21T23:59:59.120Z] lease lost"),
    "date in words": ("lease lost at Sat Jun 18 02:08:10 2005", "lease lost at Mon Jul 4 13:00:00 2026"),
    "delay": ("rate limited, retry in 23 seconds", "rate limited, retry in 4 minutes"),
    "size": ("needs 6.2 GiB of memory", "needs 900 MB of memory"),
    "count that looks like a status": ("request failed after 429 ms", "request failed after 12 ms"),
    "address": ("no route to 10.0.0.7:41000", "no route to db-3.corp.example.com:9000"),
    "arbitrary port": ("address already in use :::3000", "address already in use :::8080"),
    "user": ("Invalid user admin from 10.0.0.1", "Invalid user oracle from 10.9.9.9"),
    "colour": ("\x1b[31mfatal\x1b[0m: bad object", "fatal: bad object"),
    "line endings": ("fatal: bad object\r\nstopping\r\n", "\ufefffatal: bad object\nstopping"),
    "wrapping": ("Insufficient balance or no resource package", "Insufficient balance or\n     no resource package"),
    "retries": ("Overloaded (attempt 1/10)", "Overloaded (attempt 2/10)\nOverloaded (attempt 3/10)"),
    "escaped JSON": ('{"message":"余额不足"}', '{\\"message\\":\\"\\u4f59\\u989d\\u4e0d\\u8db3\\"}'),
    "Chinese count": ("租户8812的路由表尚未迁移", "租户17的路由表尚未迁移"),
    "Python frames": (
        TRACEBACK.format("/a/x.py", 3, "load()", "KeyError: 'HOME'"),
        TRACEBACK.format("/b/y.py", 90, "raise ValueError(settings[name])", "KeyError: 'HOME'"),
    ),
    "milliseconds after a comma": ("2026-01-02 10:11:12,503 lease failed", "2026-01-02 10:11:13,007 lease failed"),
    "thousands": ("upload failed: 1,429,503 > 200,000", "upload failed: 250117 > 200000"),
    "id that looks like a status": ("upload failed, id=404", "upload failed, id=7"),
    "long count": ("handshake failed, pid 48213", "handshake failed, pid 77"),
    "numbered instance": ("lost worker7 and bglio46", "lost worker212 and bglio559"),
    "IPv6 address": ("no route to [fe80::7239:aedc]:40258", "no route to 2607:f140::ccee"),
    "email": ("no seat for ops@example.io", "no seat for build@example.com"),
    "month in full": ("lease lost on March 3, 2026", "lease lost on Sep 15, 2026"),
    "id with no digit": ("suspended org-KcjbyeLNwweestgfIDPwFWiQ", "suspended org-BKPTFBS3MlqVrpx7LyikLuDk"),
    "id where a name may be": ("no model 3f1c9a527be04d11 here", "no model b09e44d1abcd4c7f here"),
    "Node frames": ("Error: socket hang up\n    at f (/a/x.js:1:2)", "Error: socket hang up\n    at node:events:502:7"),
}
DISTINCT_PAIRS = {
    "status": ("API Error: 401", "API Error: 403"),
    "vendor code": ('429 {"error":{"code":"1113"}}', '429 {"error":{"code":"1308"}}'),
    "vendor code as a type": ('{"type":"error","error":{"type":"1113"}}', '{"type":"error","error":{"type":"1308"}}'),
    "vendor code in Chinese": ("错误码：1113", "错误码：1308"),
    "vendor code in brackets": ("invalid params (2013)", "invalid params (1008)"),
    "errno": ("OSError: [Errno 13]", "OSError: [Errno 28]"),
    "exit status": ("runner terminated: exit status 2", "runner terminated: exit status 137"),
    "Windows status": ("runner terminated: 0xc000001d", "runner terminated: 0xc0000409"),
    "exception": ("httpx.ReadTimeout", "httpx.ConnectTimeout"),
    "module": ("No module named 'cv2'", "No module named 'pandas'"),
    "module with a number": ("No module named 'boto'", "No module named 'boto3'"),
    "module with a number inside": ("Failed building wheel for pdf2image", "Failed building wheel for html2text"),
    "module like an id": ("No module named 'secp256k1'", "No module named 'ed25519'"),
    "command like a size, in bash": ("bash: 7z: command not found", "bash: 2to3: command not found"),
    "command like a size, in zsh": ("zsh: command not found: x264", "zsh: command not found: x265"),
    "command like a size, in dash": ("/bin/sh: 1: 7z: not found", "/bin/sh: 1: 2to3: not found"),
    "library's version": ("ImportError: libssl.so.3: cannot open", "ImportError: libssl.so.1.1: cannot open"),
    "variable": ("KeyError: 'S3_BUCKET'", "KeyError: 'R2_BUCKET'"),
    "model": ("The model `o3-mini` does not exist", "The model `o4-mini` does not exist"),
    "codec": ("'utf-8' codec can't decode", "'utf-16' codec can't decode"),
    "HRESULT": ("setup stopped: 0x800f0805", "setup stopped: 0x800F080D"),
    "SQLSTATE": ("SQLSTATE[42S02] query failed", "SQLSTATE[42S22] query failed"),
    "long vendor code": ("AADSTS50011: sign-in failed", "AADSTS700016: sign-in failed"),
    "long number as a code": ("MCP error -32001", "MCP error -32602"),
    "name that starts like an id": ("call_with_backoff_helper broke", "call_without_retry_helper broke"),
    "port on IPv6": ("connect ECONNREFUSED ::1:5432", "connect ECONNREFUSED ::1:11434"),
    "port of a container": ("connect ECONNREFUSED db:27017", "connect ECONNREFUSED db:9200"),
    "module like a host": ("Cannot find module 'socket.io'", "Cannot find module 'engine.io'"),
    "command": ("spawn /usr/bin/node ENOENT", "spawn /usr/bin/claude ENOENT"),
    "well-known port": ("connect ECONNREFUSED 127.0.0.1:5432", "connect ECONNREFUSED 127.0.0.1:6379"),
    "service": ("401 for url https://api.github.com/user", "401 for url https://api.openai.com/v1/models"),
    "window": ("Usage limit reached for 5 hour", "Usage limit reached for 7 day"),
    "zero quota": ("Quota exceeded, limit: 0", "Quota exceeded, limit: 250"),
    "cause under a frame with no source": (
        'File "<string>", line 1, in <module>\nsocket.gaierror: lookup\nExit code 1',
        'File "<string>", line 1, in <module>\nfoo.NotFound: gone\nExit code 1',
    ),
}


@pytest.mark.parametrize(("first", "second"), EQUIVALENT_PAIRS.values(), ids=EQUIVALENT_PAIRS)
def test_variable_tokens_do_not_change_fingerprint(first, second):
    assert compute_fingerprint(first) == compute_fingerprint(second)
    assert not compute_fingerprint(first).generic


@pytest.mark.parametrize(("first", "second"), DISTINCT_PAIRS.values(), ids=DISTINCT_PAIRS)
def test_significant_tokens_change_fingerprint(first, second):
    assert compute_fingerprint(first).id != compute_fingerprint(second).id


@pytest.mark.parametrize(
    "text",
    ["", "Exit code 1", "Error: Command failed with exit code 2", "Unknown error", "命令执行失败", "[REDACTED]", "!!!"],
)
def test_nonspecific_text_is_generic(text):
    assert compute_fingerprint(text).generic


def test_fingerprints_are_stable_within_version():
    ids = [
        compute_fingerprint(text).id for pair in (*EQUIVALENT_PAIRS.values(), *DISTINCT_PAIRS.values()) for text in pair
    ]
    assert FINGERPRINT_VERSION == 1
    assert compute_digest(" ".join(ids).encode()) == "21T9J6Z4E209S2QF"


def test_fingerprint_is_independent_of_cache_state():
    text = "worker-7: connect ECONNREFUSED 10.1.1.1:5432 after 3 tries"
    program = (
        f"from error_ledger.fingerprint.digest import compute_fingerprint; print(compute_fingerprint({text!r}).id)"
    )
    compute_fingerprint("worker-9: connect ECONNREFUSED 10.1.1.1:6379 after 3 tries")
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == compute_fingerprint(text).id


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.text() | st.text("ab1,:/\\.@#=([]) \n-_&^余u0\x00\x1b"))
def test_any_text_has_a_fingerprint(text):
    assert compute_fingerprint(text).id.startswith(f"{FINGERPRINT_VERSION}-")


WORDS = "code type port limit to failed line File in ms for from 错误码 db 0 429 1308 5432 11434 48213 (1308) x.py \n"


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from(WORDS.split(" "))))
def test_masking_long_numbers_preserves_template(words):
    masked_text = mask_variables(" ".join(words))
    assert extract_template_lines(mask_long_numbers(masked_text.encode()).decode()) == extract_template_lines(
        masked_text
    )


def test_frame_without_filename_has_stable_fingerprint():
    assert (
        compute_fingerprint(", line 0, in File\nupload failed").id
        == compute_fingerprint(", line 0, in File\r\nupload failed").id
    )
