"""Writes the reference of the commands from their argument parsers."""

import argparse
import re

from mtml_flows.cli.commands import JOBS, command_parser


def commands() -> str:
    """An overview, and then a section with the example and the flags of each command."""
    lines = ["| Job | Command | Purpose |", "|---|---|---|"]
    for job, members in JOBS.items():
        for position, (name, command) in enumerate(members.items()):
            title = job if position == 0 else ""
            lines.append(f"| {title} | [`{name}`](#mtml-{name}) | {_sentence(command.summary)} |")
    for members in JOBS.values():
        for name, command in members.items():
            lines += ["", f"## mtml {name}", "", _sentence(command.summary), ""]
            lines += ["```sh", command.example, "```", *_arguments(command_parser(name))]
    return "\n".join(lines)


def _arguments(parser: argparse.ArgumentParser) -> list[str]:
    # argparse has no public way to list a parser's arguments.
    formatter, lines = parser._get_formatter(), []
    for group in parser._action_groups:
        actions = [action for action in group._group_actions if action.dest != "help"]
        if actions:
            lines += ["", f"**{_sentence(group.title or '')[:-1]}**", ""]
        for action in actions:
            text = _sentence(formatter._expand_help(action)) if action.help else ""
            required = " Required." if action.required and action.option_strings else ""
            lines += [f"`{formatter._format_action_invocation(action)}`", f": {text}{required}", ""]
    return lines


def _sentence(help_text: str) -> str:
    """A line of help as a sentence of Markdown, with its flags set as code."""
    parts = help_text.split("`")
    for position in range(0, len(parts), 2):
        plain = re.sub(r"([*<>\[\]$|])", r"\\\1", parts[position])
        parts[position] = re.sub(r"--[a-z][a-z0-9-]*", r"`\g<0>`", plain)
    text = "`".join(parts)
    # A first word such as "cv:" or "von_neumann" is a value to type, and keeps its case.
    if re.match(r"[a-z']+(,? |$)", text):
        text = text[0].upper() + text[1:]
    return text if text.endswith(".") else f"{text}."
