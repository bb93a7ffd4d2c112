"""Parse the `[[rules]]` of config.toml. The file may be untrusted, so rules are literal phrases of bounded size."""

from collections.abc import Collection

from error_ledger.core.entries import JsonObject
from error_ledger.diagnosis.rules.loader import CAUSES
from error_ledger.diagnosis.rules.matcher import match_rule
from error_ledger.diagnosis.rules.models import RANKS, Cause, Rule, RuleTerm
from error_ledger.exceptions import InvalidInput, InvalidSetting
from error_ledger.schema import ACTIONS, CATEGORIES, STAGES, parse_choice
from error_ledger.utils.text import format_single_line

MAX_RULES, MAX_PHRASES, _MAX_TEXT_LENGTH = 200, 10, 500
_PHRASE_KEYS = ("contains", "any", "unless")
_TEXT_KEYS = ("id", "cause", "category", "action", "stage", "provider", "advice", "confirm", "example")


def parse_user_rules(tables: list[JsonObject]) -> tuple[Rule, ...]:
    """Validate each table, including its example, and return the rules for `diagnose`."""
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise InvalidSetting("rules must be a list of tables: start each one with [[rules]].", "rules")
    if len(tables) > MAX_RULES:
        raise InvalidSetting(f"There are {len(tables)} rules, and the limit is {MAX_RULES}.", "rules", MAX_RULES)
    rules: dict[str, Rule] = {}
    for number, table in enumerate(tables, 1):
        try:
            rule = _parse_rule(table, f"rule_{number}")
            if rule.id in rules:
                raise InvalidSetting("An earlier rule has this id.", "id")
        except InvalidInput as error:
            name = f" ({format_single_line(str(table['id']), 60)})" if "id" in table else ""
            key_path = error.key_path if isinstance(error, InvalidSetting) else ()
            raise InvalidSetting(f"Rule {number}{name}: {error}", "rules", number - 1, *key_path) from None
        rules[rule.id] = rule
    return tuple(rules.values())


def _parse_rule(table: JsonObject, default_id: str) -> Rule:
    for key in table:
        if key in ("regex", "pattern", "match"):
            raise InvalidSetting(f"{key} is not supported. Use literal phrases in contains, any or unless.", key)
        if key not in _PHRASE_KEYS + _TEXT_KEYS:
            keys = ", ".join(_PHRASE_KEYS + _TEXT_KEYS)
            raise InvalidSetting(f"{key[:60]!r} is not a key of a rule. Valid keys: {keys}.", key)
    texts = {key: _parse_text(key, table[key]) for key in _TEXT_KEYS if key in table}
    required_phrases, alternative_phrases, excluded_phrases = (
        _parse_phrases(key, table.get(key, [])) for key in _PHRASE_KEYS
    )
    if not required_phrases and not alternative_phrases:
        raise InvalidInput("Set contains (all phrases must occur) or any (at least one must occur).")
    terms: list[RuleTerm] = [(((phrase,),), False) for phrase in required_phrases]
    terms += [
        ((phrases,), is_negated)
        for phrases, is_negated in ((alternative_phrases, False), (excluded_phrases, True))
        if phrases
    ]
    name = texts.get("id", default_id)
    provider = texts.get("provider", "").casefold() or None
    rule = Rule(name, _build_cause(name, texts), RANKS["user"], tuple(terms), texts.get("example"), provider)
    if rule.example and match_rule(rule, rule.example.casefold()) is None:
        raise InvalidSetting("The rule does not match its own example.", "example")
    return rule


def _build_cause(rule_id: str, texts: dict[str, str]) -> Cause:
    """Return the built-in cause with the overrides in `texts`, or a new cause."""
    category = _parse_optional_choice(texts, "category", CATEGORIES)
    action = _parse_optional_choice(texts, "action", ACTIONS)
    stage = _parse_optional_choice(texts, "stage", STAGES)
    name = texts.get("cause", rule_id)
    if "cause" in texts and name in CAUSES:
        defaults = CAUSES[name]
    elif category:
        defaults = Cause(name, None, None, None, "", "")
    else:
        raise InvalidSetting(f"Set cause to a built-in cause, or set a category: {', '.join(CATEGORIES)}.", "cause")
    return defaults._replace(
        category=category or defaults.category,
        action=action or defaults.action,
        stage=stage or defaults.stage,
        advice=texts.get("advice", defaults.advice),
        confirm=texts.get("confirm", defaults.confirm),
        tool_cause=None,
    )


def _parse_optional_choice[Choice: str](texts: dict[str, str], key: str, choices: Collection[Choice]) -> Choice | None:
    try:
        return parse_choice(key, texts[key], choices) if key in texts else None
    except InvalidInput as error:
        raise InvalidSetting(str(error), key) from None


def _parse_phrases(key: str, value: object) -> tuple[str, ...]:
    values = value if isinstance(value, list) else [value]
    if len(values) > MAX_PHRASES:
        raise InvalidSetting(f"{key} has {len(values)} phrases, and the limit is {MAX_PHRASES}.", key)
    return tuple(_parse_text(key, phrase).casefold() for phrase in values)


def _parse_text(key: str, value: object) -> str:
    if isinstance(value, str) and len(value) > _MAX_TEXT_LENGTH:
        raise InvalidSetting(f"{key} is longer than {_MAX_TEXT_LENGTH} characters.", key)
    if not isinstance(value, str) or not format_single_line(value):
        raise InvalidSetting(f"{key} must be a non-empty string.", key)
    return format_single_line(value)
