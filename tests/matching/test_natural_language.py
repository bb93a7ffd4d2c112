import pytest


@pytest.fixture(autouse=True)
def recorded_problems(record_error):
    record_error("OSError: [Errno 28] No space left on device", "docker system prune", recurrence="runner_disk")
    record_error("429 余额不足或无可用资源包,请充值。", "换成编程套餐的接口地址", recurrence="glm_money")
    record_error("用户身份校验失败user_token已过期", "重新登录", recurrence="sso")
    record_error("could not open db: handle is stale", "Remount the share", recurrence="stale_share")
    record_error("the C++ toolchain is too old for this wheel", "Install g++-13", recurrence="old_compiler")
    record_error("refusing to run rm -rf on a mounted volume", "Unmount first", recurrence="guarded_delete")
    record_error(
        "shard 9 is sealed", "Rotate with shardctl", recurrence="nightly_ingest", root_cause="the cron overlaps"
    )


@pytest.mark.parametrize(
    ("question", "recurrence"),
    [
        ("why is the runner's disk full", "runner_disk"),
        ("磁盘空间不够了怎么办", "runner_disk"),
        ("we are out of credit", "glm_money"),
        ("账户欠费", "glm_money"),
        ("my login has expired", "sso"),
        ("shardctl", "nightly_ingest"),
        ("nightly ingest", "nightly_ingest"),
        ("overlapping cron", "nightly_ingest"),
        ("用户", "sso"),
        ("用户身份", "sso"),
        ("user_token", "sso"),
        ("db", "stale_share"),
        ("C++", "old_compiler"),
        ("rm -rf", "guarded_delete"),
        ("429", "glm_money"),
    ],
)
def test_natural_language_query_matches_problem(ledger, question, recurrence):
    best_match = ledger.recall(question)[0]
    assert best_match.recurrence == recurrence
    assert best_match.verdict == "similar"


@pytest.mark.parametrize("question", ["how do I print a PDF page in landscape", "今天天气怎么样", "kubernetes"])
def test_unrelated_question_returns_no_matches(ledger, question):
    assert ledger.recall(question) == []
