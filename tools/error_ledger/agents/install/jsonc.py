"""An editor for JSON settings files that preserves comments, key order and whitespace."""

import json
import re
from typing import Any, NamedTuple

type KeyPath = tuple[str | int, ...]

_STRING = r'"(?:[^"\\\n]|\\.)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\n]*|/\*.*?(?:\*/|\Z))", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*+[\]}}])")
_SEPARATORS = re.compile(r"[\s,:]*")
_INDENT = re.compile(r"[ \t]*")
_DECODER = json.JSONDecoder()


class _Member(NamedTuple):
    key: str | int
    start: int
    value_start: int
    end: int


def _mask_matches(pattern: re.Pattern[str], text: str) -> str:
    """Replace each match of the pattern's first group with spaces, which preserves all offsets."""
    return pattern.sub(lambda match: re.sub(r"[^\n]", " ", match[0]) if match[1] else match[0], text)


class JsonDocument:
    """An editable JSON object. Raises ValueError for invalid text; the options select the client's JSON dialect."""

    def __init__(self, text: str, *, comments: bool = False, trailing_commas: bool = False) -> None:
        self._allow_comments, self._allow_trailing_commas = comments, trailing_commas
        self._load_text(text if text.strip() else "{}\n")
        indent_match = re.search(r'^([ \t]+)"', self._without_comments, re.MULTILINE)
        self._indent_unit = indent_match[1] if indent_match else "  "

    def set_value(self, path: KeyPath, value: Any) -> None:
        """Replace or add a value, creating missing parents. An index equal to a list's length appends."""
        open_offset = _skip_separators(self._without_comments, 0)
        for depth, key in enumerate(path):
            member = self._find_member(open_offset, key)
            if member is None:
                for inner_key in reversed(path[depth + 1 :]):
                    value = [value] if isinstance(inner_key, int) else {inner_key: value}
                self._append_member(open_offset, key, value)
                return
            open_offset = member.value_start
        assert member
        self._replace_range(
            member.value_start, member.end, self._format_value(value, self._get_line_indent(member.start))
        )

    def remove_value(self, path: KeyPath) -> None:
        open_offset = self._find_value_offset(path[:-1])
        member = self._find_member(open_offset, path[-1])
        assert member
        members, close_offset = self._parse_members(open_offset)
        before = self.text[: member.start].rstrip(" \t")
        after = self.text[member.end :]
        comma_offset = self._without_comments.find(
            ",", member.end, _skip_separators(self._without_comments, member.end)
        )
        if comma_offset >= 0:
            after = self.text[member.end : comma_offset] + self.text[comma_offset + 1 :]
        if before.endswith("\n") and not after.partition("\n")[0].strip():
            before, after = before[:-1], after.lstrip(" \t")
        elif before.endswith("\n"):
            before = self.text[: member.start]
        if comma_offset < 0 and len(members) > 1:
            comma_offset = self._without_comments.index(",", members[-2].end)
            before = before[:comma_offset] + before[comma_offset + 1 :]
        if not (self.text[open_offset + 1 : member.start] + self.text[member.end : close_offset]).strip():
            before, after = self.text[: open_offset + 1], self.text[close_offset:]
        self._load_text(before + after)

    def is_empty(self, path: KeyPath = ()) -> bool:
        """Return whether the container at `path`, by default the whole document, has no members and no comments."""
        return self.text.startswith(("{}", "[]"), self._find_value_offset(path)) if path else self.text.strip() == "{}"

    def _find_value_offset(self, path: KeyPath) -> int:
        position = _skip_separators(self._without_comments, 0)
        for key in path:
            member = self._find_member(position, key)
            assert member
            position = member.value_start
        return position

    def _load_text(self, text: str) -> None:
        self.text = text
        self._without_comments = _mask_matches(_COMMENT, text) if self._allow_comments else text
        self._strict_json = (
            _mask_matches(_TRAILING_COMMA, self._without_comments)
            if self._allow_trailing_commas
            else self._without_comments
        )
        self.data = json.loads(self._strict_json)
        if not isinstance(self.data, dict):
            raise ValueError("the top-level value is not a JSON object")

    def _parse_members(self, open_offset: int) -> tuple[list[_Member], int]:
        """Return the members of the container at `open_offset`, and the offset of its closing bracket."""
        members: list[_Member] = []
        position = _skip_separators(self._strict_json, open_offset + 1)
        while self._strict_json[position] not in "]}":
            start, key = position, len(members)
            if self._strict_json[open_offset] == "{":
                key, position = _DECODER.raw_decode(self._strict_json, position)
                position = _skip_separators(self._strict_json, position)
            end = _DECODER.raw_decode(self._strict_json, position)[1]
            members.append(_Member(key, start, position, end))
            position = _skip_separators(self._strict_json, end)
        return members, position

    def _find_member(self, open_offset: int, key: str | int) -> _Member | None:
        # Parsers use the last of duplicate keys.
        return {member.key: member for member in self._parse_members(open_offset)[0]}.get(key)

    def _append_member(self, open_offset: int, key: str | int, value: Any) -> None:
        members, close_offset = self._parse_members(open_offset)
        key_prefix = f"{json.dumps(key)}: " if isinstance(key, str) else ""
        if members and "\n" not in self.text[open_offset:close_offset]:
            self._replace_range(
                members[-1].end, members[-1].end, f", {key_prefix}{json.dumps(value, ensure_ascii=False)}"
            )
            return
        is_inline = re.search(
            r"[{\[]", self._without_comments[self._without_comments.rfind("\n", 0, open_offset) + 1 : open_offset]
        )
        if close_offset == open_offset + 1 and is_inline:
            self._replace_range(close_offset, close_offset, key_prefix + json.dumps(value, ensure_ascii=False))
            return
        line_indent = self._get_line_indent(open_offset) + self._indent_unit
        if members and "\n" in self.text[open_offset : members[-1].start]:
            line_indent = self._get_line_indent(members[-1].start)
        addition = f"\n{line_indent}{key_prefix}{self._format_value(value, line_indent)}"
        # Insert after any trailing comment, which belongs to the previous member.
        end = len(self.text[:close_offset].rstrip())
        if not members and "\n" not in self.text[end:close_offset]:
            addition += "\n" + self._get_line_indent(open_offset)
        last_member_end = members[-1].end if members else end
        if "," in self._without_comments[last_member_end:close_offset]:
            self._replace_range(end, end, addition + ",")
        else:
            self._replace_range(
                last_member_end, end, ("," if members else "") + self.text[last_member_end:end] + addition
            )

    def _get_line_indent(self, position: int) -> str:
        indent = _INDENT.match(self.text, self.text.rfind("\n", 0, position) + 1)
        return indent[0] if indent else ""

    def _format_value(self, value: Any, line_indent: str) -> str:
        return json.dumps(value, indent=self._indent_unit, ensure_ascii=False).replace("\n", "\n" + line_indent)

    def _replace_range(self, start: int, end: int, replacement: str) -> None:
        self._load_text(self.text[:start] + replacement + self.text[end:])


def _skip_separators(text: str, position: int) -> int:
    separators = _SEPARATORS.match(text, position)
    return separators.end() if separators else position
