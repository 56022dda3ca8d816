"""The command table: help, version, and what a mistyped command is told."""

import re
from pathlib import Path

import pytest


def test_every_listed_command_has_help(belfry):
    commands = re.findall(r"^  (\w+)  ", belfry.run("--help").stdout, re.MULTILINE)
    assert {"train", "ps", "worker", "feeder", "eval"} <= set(commands)
    for command in commands:
        text = belfry.run(command, "--no-such-option", "-h").stdout
        assert f"Usage: belfry {command} " in text
        assert text == belfry.run("help", command).stdout


def test_help_lists_only_the_commands_own_options(belfry):
    assert "--lr " in belfry.run("train", "--help").stdout
    assert "--lr " not in belfry.run("worker", "--help").stdout


@pytest.mark.parametrize("command", ["train", "ps"])
def test_help_fits_one_screen_and_its_topics_hold_every_option(belfry, command):
    def options(*flags):
        return re.findall(r"^  (--[\w-]+)", belfry.run(command, *flags).stdout, re.MULTILINE)

    text = belfry.run(command, "--help").stdout
    assert len(text.splitlines()) < 24
    assert max(map(len, text.splitlines())) < 80
    everything = options("--help-all")
    assert {"--recipe", "--data"} < set(options("--help")) < set(everything)
    topics = text.partition("--help TOPIC")[2].partition("\n")[2].split()
    assert [option for topic in topics for option in options("--help", topic)] == everything
    assert belfry.run(command, "--help", "no-such-topic").stdout == text


def test_version(belfry):
    assert re.match(r"belfry \d+\.\d+\.\d+", belfry.run("--version").stdout)


def test_no_command_is_wrong_usage(belfry):
    process = belfry.run(status=2)
    assert "Usage:" in process.stderr
    assert process.stdout == ""


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["trian"], "did you mean `belfry train`"),
        (["xyzzy"], "`belfry --help`"),
        ([""], "no command"),
        (["--recipe", "fashion-mnist"], "`belfry train --recipe`"),
        (["train", "fashion-mnist"], "'fashion-mnist' belongs to no option"),
        (["two\nlines"], "two\\x0alines"),
    ],
)
def test_a_wrong_command_gets_one_line(belfry, arguments, expected):
    assert expected in belfry.refused(*arguments, status=2)


def test_a_result_that_cannot_be_written_is_a_failure(belfry):
    with Path("/dev/full").open("wb") as full:
        assert "No space left" in belfry.refused("recipes", status=1, popen_options={"stdout": full})
