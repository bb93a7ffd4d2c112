"""Common column headers and cell values for the ledger's fields, in English and Chinese."""

from functools import lru_cache

from error_ledger.schema import CAPTURE_FIELDS, ERROR_FIELDS, LINE_SCHEMAS

# In priority order. If a table has two aliases of a field, the earlier one is mapped and the other is an extra column.
_HEADER_ALIASES = {
    "what": "symptom, symptoms, 现象, 错误现象, 问题现象, 故障现象, 症状, 現象, error message, error text, error msg, "
    "错误信息, 报错信息, 错误消息, 错误内容, error, err, 错误, 报错, 錯誤, what happened, what went wrong, "
    "error description, 错误描述, 问题描述, failure, problem, message, msg, exception, description, summary, issue, "
    "问题, 故障, 异常, 描述, stderr, details",
    "resolution": "fix, solution, how fixed, how we fixed it, fix applied, remedy, remediation, workaround, "
    "mitigation, action taken, 解决办法, 解决方案, 解决方法, 解决方式, 解决, 解法, 修复, 修复方法, 修复方案, "
    "修复方式, 处理办法, 处理方法, 处理方式, 处理, 处置, 对策, 解決辦法, 解決方案",
    "resolution_status": "fix status, status, state, 解决状态, 处理状态, 状态, 狀態",
    "category": "error category, error type, class, classification, type, 类别, 分类, 错误类别, "
    "错误分类, 错误类型, 类型",
    "signal_source": "signal, signal type, 信号来源, 信号源, 信号",
    "ts": "timestamp, datetime, date, time, when, occurred at, occurred, created at, created, first seen, 时间戳, "
    "发生时间, 日期时间, 日期, 时间, 時間",
    "provider": "vendor, model provider, llm provider, 供应商, 提供商, 提供方, 服务商, 厂商, 渠道",
    "client": "cli, 客户端",
    "model": "model name, model id, 模型",
    "chain_step": "step, phase, pipeline step, 链路步骤, 步骤, 环节, 阶段",
    "evidence": "log, logs, log file, link, url, reference, location, 证据, 日志, 链接, 位置",
    "recurrence": "recurrence key, recurrence name, pattern, 复发, 复发标识, 问题标识",
    "receipt_id": "receipt, 回执, 回执号, 回执编号, 回执id",
    "run_id": "run, 运行, 运行id, 运行编号, 批次, 轮次",
    "task_id": "task, 任务, 任务id, 任务编号",
    "domain": "project, area, 领域, 项目",
    "root_cause": "cause, 根因, 根本原因, 原因",
    "ruled_out": "dead ends, tried, 已排除",
    "repro": "reproduce, steps to reproduce, repro command, 复现, 复现步骤, 复现命令",
    "stop_reason": "finish reason, 停止原因",
    "retry_at": "reset time, resets at, 重置时间",
}
AMBIGUOUS_SYMPTOM_HEADERS = ("description", "summary", "details", "message", "msg", "issue", "描述")
_VALUE_ALIASES = {
    "resolution_status": {
        "resolved": "fixed, solved, done, closed, complete, completed, verified, merged, released, deployed, shipped, "
        "已解决, 已修复, 解决, 已完成, 已关闭, 完成, 关闭, 已验证, 已上线, 已发布, 已合并, 已处理, 已解決",
        "workaround": "worked around, mitigated, 绕过, 已绕过, 规避, 已规避, 临时方案, 临时解决",
        "waived": "won't fix, accepted, ignored, won't do, will not fix, not planned, duplicate, invalid, rejected, "
        "declined, cancelled, canceled, obsolete, by design, as designed, works as intended, not a bug, "
        "cannot reproduce, can't reproduce, not reproducible, works for me, "
        "豁免, 已豁免, 忽略, 不修复, 不予解决, 不处理, 重复, 已拒绝, 已取消, 无法复现, 设计如此",
        "unresolved": "open, new, todo, pending, in progress, investigating, not fixed, in review, review, "
        "code review, needs review, ready for review, reopened, backlog, triage, triaged, assigned, unassigned, "
        "confirmed, unconfirmed, acknowledged, active, blocked, waiting, needs info, doing, started, planned, ready, "
        "testing, in testing, qa, in qa, ready for qa, in development, selected for development, identified, "
        "monitoring, escalated, waiting for customer, waiting for support, "
        "未解决, 待解决, 待处理, 处理中, 未修复, "
        "新建, 待办, 重新打开, 评审中, 审核中, 待审核, 测试中, 待测试, 已确认",
        "deferred": "postponed, later, on hold, paused, snoozed, icebox, 挂起, 延期, 推迟, 暂缓, 搁置",
    },
    "category": {
        "provider_quota": "quota, rate limit, 额度, 配额, 限流",
        "provider_auth": "auth, authentication, 认证, 鉴权",
        "provider_unavailable": "unavailable, outage, overloaded, 服务不可用",
        "context_limit": "context, context window, 上下文, 上下文超限",
        "orchestration": "编排",
        "tool_failure": "tool, 工具, 工具失败",
        "environment": "env, 环境",
    },
    "signal_source": {"http_hard": "hard, http, 硬错误", "router_soft": "soft, router, 软错误", "silent": "静默"},
}
# Placeholders for an empty cell.
BLANK_VALUES = frozenset(["", *"- -- --- – — —— / ? ?? ？ n/a #n/a na nan null none 无 暂无".split()])  # noqa: SIM905
# Row ids omit these Fix cells, so the list must not change. `phrases.is_non_fix` detects all others.
_NO_FIX_PLACEHOLDERS = (
    "tbd, unknown, none yet, no fix, no fix yet, still open, not yet, unresolved, 待定, 待查, 未知, 排查中, open, new, "
    "todo, pending, in progress, investigating, not fixed, 未解决, 待解决, 待处理, 处理中, 未修复"
)
# Extra columns that change during an error's life. Any other extra column, such as Host, distinguishes two errors.
_MUTABLE_COLUMNS = (
    "imported resolution, note, notes, comment, comments, remark, remarks, owner, assignee, assigned to, priority, "
    "severity, labels, tags, count, status, state, updated, updated at, last updated, last seen, modified, "
    "resolved at, resolved by, fixed by, closed at, 备注, 负责人, 处理人, 优先级, 次数, 更新时间, 解决时间"
)
# Headers of a boolean "fixed" column, its negative values, and headers whose fixes are workarounds.
FIXED_FLAG_HEADERS = ("resolved", "fixed", "solved", "worked", "是否解决", "是否已解决", "是否修复", "已解决")
NEGATIVE_VALUES = ("no", "n", "false", "0", "not yet", "❌", "✗", "否", "未解决", "没有")
WORKAROUND_HEADERS = ("workaround", "mitigation")


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return the case-folded letters and digits of `name`, so that `Chain Step` and `chainStep` are equal."""
    return "".join(filter(str.isalnum, name.casefold()))


NO_FIX_VALUES = frozenset(map(normalize_name, _NO_FIX_PLACEHOLDERS.split(", ")))
MUTABLE_COLUMNS = frozenset(
    map(normalize_name, [*_MUTABLE_COLUMNS.split(", "), *FIXED_FLAG_HEADERS, *WORKAROUND_HEADERS])
)
# Tables treat the capture fields as extra columns: a team's Project or Tool column has another meaning.
FIELDS = ("error_id", "ts", *(name for name in ERROR_FIELDS if name not in CAPTURE_FIELDS))
RESERVED_NAMES = {name for line_schema in LINE_SCHEMAS.values() for name in line_schema.fields} - CAPTURE_FIELDS.keys()
# Normalized header -> its field, and its rank among that field's aliases.
HEADER_FIELDS = {
    normalize_name(name): (field, rank)
    for field in FIELDS
    for rank, name in enumerate([field, *_HEADER_ALIASES.get(field, field).split(", ")], 1)
} | {normalize_name(field): (field, 1) for field in FIELDS}
# Field with a closed vocabulary -> normalized cell text -> value.
VALUE_NAMES = {
    field: {
        normalize_name(name): value
        for value in spec.choices
        for name in [value, *_VALUE_ALIASES.get(field, {}).get(value, value).split(", ")]
    }
    for field, spec in ERROR_FIELDS.items()
    if spec.choices
}
