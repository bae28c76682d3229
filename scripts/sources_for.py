#!/usr/bin/env python3
"""Reads file names, and prints the sources through which clang-tidy sees them all: sources_for.py BUILD_FOLDER.

The compiler's own record says what each source includes, whether by name, by a macro or by a flag.
"""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path


def includes_by_source(build: Path) -> dict[str, set[str]]:
    @functools.cache
    def from_root(path: str) -> str:
        return os.path.relpath((build / path).resolve())

    known = {from_root(entry["file"]) for entry in json.loads((build / "compile_commands.json").read_text())}
    records = subprocess.run(["ninja", "-C", build, "-t", "deps"], check=True, capture_output=True, text=True).stdout
    # A record is a line for the object, one for its source, and one for each header.
    lists = [[from_root(line.strip()) for line in record.splitlines()[1:]] for record in records.split("\n\n")]
    built = {files[0]: set(files) for files in lists if files}
    return {source: built.get(source, {source}) for source in known}


def main() -> None:
    includes = includes_by_source(Path(sys.argv[1]))
    wanted = set(sys.stdin.read().splitlines()) & set().union(*includes.values())
    while wanted:
        # A source that is wanted itself costs nothing more. Of the others, take the one that covers most.
        source = max(sorted(includes), key=lambda name: (name in wanted, len(includes[name] & wanted)))
        wanted -= includes[source]
        print(source)


if __name__ == "__main__":
    main()
