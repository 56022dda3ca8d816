"""Rules of the source tree: who may include whom, the wire's version, and the docs' way into the code."""

import hashlib
import json
import re
import shlex
import subprocess

import pytest

from harness.processes import ROOT
from harness.proxy import protocol_version

# Of the wire's fields, for each version from 2 on. Never change an entry that was released.
WIRE_DIGESTS = ["a7068b5c2f893ebf", "2c2812fd1b88ec94"]


def schema():
    return re.sub(r"//.*", "", (ROOT / "proto/wire.proto").read_text())


def wire_digest():
    """Of the numbers and types, which are what travels. A message is known by its place in the file."""
    blocks = re.findall(r"^(?:message|enum) (\w+) \{(.*?)^\}", schema(), re.S | re.M)
    places = {name: str(place) for place, (name, _) in enumerate(blocks)}
    fields = [
        [
            (repeated, places.get(kind, kind), number)
            for repeated, kind, number in re.findall(r"(repeated )?(\w+ )?\w+ = (\d+);", body)
            for kind in [kind.strip()]
        ]
        for _, body in blocks
    ]
    return hashlib.sha256(repr(fields).encode()).hexdigest()[:16]


def test_the_wires_version_changes_with_its_fields():
    assert wire_digest() == WIRE_DIGESTS[-1], "raise PROTOCOL_VERSION, and add this digest to WIRE_DIGESTS"
    assert protocol_version() == 1 + len(WIRE_DIGESTS)


@pytest.mark.parametrize(
    ("source", "allowed", "refused"),
    [
        (folder, "common/error.h", ["vision/data_info.h", "worker/process.h", "feeder/process.h"])
        for folder in ("common/error.c", "ps/run/task.c", "client/payload.c")
    ]
    + [("worker/idle.c", "client/belfry.h", ["client/client.h", "client/protocol/protocol.h"])],
)
def test_the_build_refuses_an_include_from_above(belfry, source, allowed, refused):
    entries = json.loads((belfry.build / "compile_commands.json").read_text())
    entry = next(entry for entry in entries if entry["file"] == str(ROOT / source))
    words = shlex.split(entry["command"])

    def includes(header):
        command = [*words[: words.index("-o")], "-fsyntax-only", "-include", header, entry["file"]]
        return subprocess.run(command, cwd=entry["directory"], capture_output=True, text=True)

    assert includes(allowed).returncode == 0
    for header in refused:
        assert (ROOT / header).exists()
        assert re.search("No such file|not found", includes(header).stderr)


def test_the_diagram_has_every_message():
    envelope = re.search(r"oneof body \{(.*?)\}", schema(), re.S)[1]
    diagram = re.search(r"## The messages.*?```(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.S)[
        1
    ]
    assert set(re.findall(r"(\w+) = \d+;", envelope)) <= set(re.findall(r"\w+", diagram))


@pytest.mark.parametrize("page", ["docs/architecture.md", "docs/library.md", "CONTRIBUTING.md"])
def test_the_files_and_functions_that_the_docs_name_exist(page):
    text = (ROOT / page).read_text()
    paths = re.findall(r"`(\w+/[\w/]+\.(?:c|h|py|proto))`", text)
    assert paths and not [path for path in paths if not (ROOT / path).exists()]
    for name, path in re.findall(r"`(\w+)`\s+in\s+`([\w/]+\.[ch])`", text):
        assert re.search(rf"\b{name}\b", (ROOT / path).read_text()), f"{path} has no {name}"


def test_the_container_build_is_sent_every_folder_of_the_program():
    parts = re.search(r"set\(product_folders (.*)\)", (ROOT / "CMakeLists.txt").read_text())[1].split()
    assert {f"!{part}" for part in parts} <= set(
        (ROOT / "docker/Dockerfile.dockerignore").read_text().split()
    )
