"""The manual says what the program does."""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from google.protobuf import message_factory, text_format
from support import ROOT, WEFT, Case

sys.path.append(str(ROOT / "scripts"))
import job_reference

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(.*?)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def blocks(page, kind):
    return [text for opening, text in BLOCK.findall(page.read_text()) if opening == kind]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@functools.cache
def help_of(*command):
    return subprocess.run([WEFT, *command, "--help"], capture_output=True, text=True, check=True).stdout


class Docs(Case):
    def test_the_job_reference_is_current(self):
        hint = "run: .cache/readers/bin/python scripts/job_reference.py >docs/job_reference.md"
        self.assertTrue((ROOT / "docs/job_reference.md").read_text() == job_reference.write_reference(), hint)

    def test_quick_commands_run(self):
        scripts = {page.name: "".join(blocks(page, "sh quick")) for page in PAGES if blocks(page, "sh quick")}
        self.assertIn("results.md", scripts)
        for name, script in scripts.items():
            clone = self.folder / name
            shutil.copytree(ROOT / "examples", clone / "examples")
            (clone / "build/bin").mkdir(parents=True)
            (clone / "build/bin/weft").symlink_to(WEFT)
            path = os.pathsep.join([str(clone / "build/bin"), str(Path(sys.executable).parent), os.defpath])
            done = subprocess.run(
                ["bash", "-exo", "pipefail", "-c", script],
                cwd=clone,
                env={"PATH": path},
                capture_output=True,
                check=False,
            )
            self.assertEqual(done.returncode, 0, f"{name}:\n{done.stderr.decode(errors='replace')}")

    def test_commands_and_options_exist_and_each_help_has_an_example(self):
        commands = re.findall(r"^  (\w+) ", help_of().split("SUBCOMMANDS:")[1], re.MULTILINE)
        self.assertIn("export", commands)
        texts = {page.name: page.read_text().replace("\\\n", "") for page in PAGES}
        for command in commands:
            texts[command] = help_of(command).split("Example:")[1]
        for name, text in texts.items():
            for command, rest in re.findall(r"\bweft ([a-z]+)\b([^`|#&\n]*)", text):
                self.assertIn(command, commands, name)
                for option in re.findall(r" (--[a-z-]+)", rest):
                    self.assertRegex(help_of(command), option + r"\b", f"{name}: weft {command}")

    def test_snippets_and_examples_fit_the_schema(self):
        job = message_factory.GetMessages(job_reference.read_schemas().file)["weft.proto.Job"]
        texts = [(page.name, text) for page in PAGES for text in blocks(page, "")]
        texts += [
            (page.name, text) for page in PAGES for text in re.findall(r"--set '([^'…]*[:{][^'…]*)'", page.read_text())
        ]
        texts += [(path.name, path.read_text()) for path in (ROOT / "examples").glob("**/*.pbtxt")]
        checked = 0
        for name, text in texts:
            first_word = re.search(r"^\s*(\w+) ?[:{]", text, re.MULTILINE)
            for message in (job(), job().net):
                if first_word and first_word[1] in message.DESCRIPTOR.fields_by_name and "…" not in text:
                    with self.subTest(name=name, text=text):
                        text_format.Merge(text, message)
                    checked += 1
        self.assertGreater(checked, 20)

    def test_links_lead_somewhere(self):
        for page in PAGES:
            for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
                target = page.parent / path if path else page
                self.assertTrue(target.exists(), f"{page.name}: {path}")
                if anchor:
                    self.assertIn(anchor, anchors(target), f"{page.name}: {path}")
