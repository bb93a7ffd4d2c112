"""Load `config.toml`. An untrusted repository can supply it, so no setting executes code or sends data."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from error_ledger.core.fold import resolve_renames
from error_ledger.exceptions import InvalidSetting
from error_ledger.utils.named_tuple import NamedTuple

if TYPE_CHECKING:
    from error_ledger.diagnosis.rules.models import Rule

_MAX_CONFIG_BYTES = 1024 * 1024


class Config(NamedTuple):
    provider_aliases: dict[str, str]
    model_aliases: dict[str, str]
    rules: tuple[Rule, ...] = ()
    # The reason why config.toml, or one of its settings, was ignored.
    load_error: str | None = None

    def normalize_provider(self, name: str) -> str:
        """Return the name under which a provider is stored, compared and counted."""
        normalized = name.strip().casefold()
        return self.provider_aliases.get(normalized, normalized)

    def list_model_names(self, name: str) -> list[str]:
        """Return the canonical name of the model `name`, followed by its aliases."""
        canonical = self.model_aliases.get(name.casefold(), name)
        aliases = [alias for alias, target in self.model_aliases.items() if target.casefold() == canonical.casefold()]
        return [canonical, *aliases]


def load_config(directory: str, notify: Callable[[str], None] | None = None) -> Config:
    """Return the settings in `directory`. An invalid file must not stop capture: notify, and return the defaults."""
    path = os.path.join(directory, "config.toml")
    if not os.path.isfile(path):
        return Config({}, {})
    import tomllib  # noqa: PLC0415

    from error_ledger.utils.toml_lines import find_key_line  # noqa: PLC0415

    text = ""
    try:
        text = _read_text(path)
        settings = tomllib.loads(text)
        config = _parse_settings(settings)
        if unknown_keys := settings.keys() - {"aliases", "rules"}:
            line_number = find_key_line(text, [key := min(unknown_keys)])
            message = f"Ignored {key!r} in {path}, line {line_number}. error-ledger reads [aliases] and [[rules]]."
            config = config._replace(load_error=message)
            if notify:
                notify(message)
        return config
    except FileNotFoundError:
        return Config({}, {})
    except OSError as error:
        reason = f"{error.strerror}."
    except InvalidSetting as error:
        reason = f"line {find_key_line(text, error.key_path)}: {error}"
    except tomllib.TOMLDecodeError as error:
        reason = f"line {error.lineno}: {error.msg}."
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        reason = f"line {line_number}: The text is not UTF-8."
    except (ValueError, RecursionError) as error:
        reason = f"{error}."
    message = f"{path} cannot be used, so the default settings apply: {reason}"
    if notify:
        notify(message)
    return Config({}, {}, load_error=message)


def _read_text(path: str) -> str:
    with open(path, "rb") as file:
        data = file.read(_MAX_CONFIG_BYTES + 1)
    if len(data) > _MAX_CONFIG_BYTES:
        raise ValueError("it is over the limit of 1 MB")
    return data.decode("utf-8-sig")


def _parse_settings(settings: dict[str, Any]) -> Config:
    aliases = settings.get("aliases", {})
    usage = "[aliases] takes the tables [aliases.providers] and [aliases.models]."
    if not isinstance(aliases, dict):
        raise InvalidSetting(usage, "aliases")
    if unknown_keys := aliases.keys() - {"providers", "models"}:
        raise InvalidSetting(usage, "aliases", min(unknown_keys))
    config = Config(_parse_aliases(aliases, "providers"), _parse_aliases(aliases, "models"))
    if "rules" not in settings:
        return config
    from error_ledger.diagnosis.rules.user_rules import parse_user_rules  # noqa: PLC0415

    return config._replace(rules=parse_user_rules(settings["rules"]))


def _parse_aliases(aliases: dict[str, Any], kind: str) -> dict[str, str]:
    table = aliases.get(kind, {})
    usage = f'[aliases.{kind}] takes lines like "other.name" = "usual-name".'
    if not isinstance(table, dict):
        raise InvalidSetting(usage, "aliases", kind)
    for alias, name in table.items():
        if not isinstance(name, str) or not name:
            raise InvalidSetting(usage, "aliases", kind, alias)
    return resolve_renames((alias.casefold(), name.casefold()) for alias, name in table.items())
