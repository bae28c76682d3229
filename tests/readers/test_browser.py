"""The page, as Chromium draws it."""

import json
import re
import subprocess
from html.parser import HTMLParser

from support import HOSTILE, Case, named


class Page(HTMLParser):
    """The tags and the texts inside the page's main element, by section."""

    def __init__(self, source):
        super().__init__()
        self.section, self.tags, self.texts = "", {}, {}
        self.feed(source[source.index("<main>") : source.index("</main>")])

    def handle_starttag(self, tag, attributes):
        self.section = dict(attributes)["id"] if tag == "section" else self.section
        self.tags.setdefault(self.section, []).append(tag)

    def handle_endtag(self, tag):
        self.section = "" if tag == "section" else self.section

    def handle_data(self, text):
        self.texts.setdefault(self.section, []).append(text)


class Browser(Case):
    def draw(self, address, *options):
        done = subprocess.run(
            ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
            + [f"--user-data-dir={self.folder}/browser", "--enable-logging=stderr", "--window-size=1280,900"]
            + [*options, "--dump-dom", address],
            capture_output=True,
            text=True,
            check=True,
            timeout=120,
        )
        self.assertEqual(re.findall(r".*:CONSOLE.*", done.stderr), [])
        self.assertNotRegex(done.stdout[done.stdout.index("<main>") : done.stdout.index("</main>")], "NaN|undefined")
        page = Page(done.stdout)
        self.assertFalse({"img", "script", "noscript"} & {tag for tags in page.tags.values() for tag in tags})
        return page

    def report(self, *options):
        self.weft("train", "job.pbtxt", "--out", "run", *options)
        return self.draw((self.folder / "run/report.html").as_uri())

    def test_a_report_shows_the_run_with_names_as_text(self):
        names = ['"' + name.replace('"', '""') + '"' for name in (HOSTILE, "<b>b</b>", "c")]
        rows = [f"{self.random.normal(i % 3):.3f},{names[i % 3]}" for i in range(300)]
        (self.folder / "table.csv").write_text("\n".join(["x,kind", *rows]))
        table = 'data { train { csv { path: "table.csv" label: "kind" } } }'
        pipeline = 'net { layer { name: "fc1" workers: 0 } layer { name: "fc2" workers: 1 } }'
        page = self.report("--workers", 2, "--servers", 1, "--set", f"{named(HOSTILE)} {table} {pipeline}")
        self.assertEqual(page.texts[""][:2], [HOSTILE, "done"])
        self.assertIn(f"{self.metrics('run', 'test')[-1]['accuracy']:.2%}", page.texts[""])
        self.assertEqual((page.tags["loss"].count("path"), page.tags["accuracy"].count("circle")), (2, 4))
        self.assertLessEqual({HOSTILE, "<b>b</b>"}, set(page.texts["confusion"]))
        self.assertLessEqual({"fc1", "fc2", "worker 1", "server 0"}, set(page.texts["plan"]))
        self.assertIn("1 bridge", " ".join(page.texts["plan"]))
        self.assertLessEqual({"worker 0", "worker 1", "server 0"}, set(page.texts["time"]))

    def test_a_report_copes_with_1000_classes_on_64_nodes(self):
        data = "data { train { random { shape: 3 classes: 1000 samples: 8000 } } }"
        wide = 'batch_size: 600 steps: 2 net { layer { name: "fc2" dense { units: 1000 } } }'
        page = self.report("--workers", 60, "--servers", 4, "--set", f"{data} {wide}")
        self.assertIn("canvas", page.tags["confusion"])
        self.assertLessEqual({f"worker {rank}" for rank in range(60)}, set(page.texts["time"]))
        self.assertLess((self.folder / "run/report.html").stat().st_size, 300_000)

    def test_a_report_needs_no_step(self):
        self.assertIn("loss", self.report("--set", "steps: 0").tags)

    def test_the_live_page_lists_jobs_and_nodes_and_keeps_asking(self):
        address = self.start_coordinator().page
        self.start_nodes("worker", "server")
        self.weft("submit", "job.pbtxt", "--wait")
        self.weft("submit", "job.pbtxt", "--set", named(HOSTILE) + " steps: 1000000000")
        self.eventually(lambda: json.loads(self.weft("status", 2, "--json"))["step"] > 0)
        page = self.draw(f"http://{address}/", "--virtual-time-budget=5000")
        self.assertLessEqual({HOSTILE, "running", "job", "done"}, set(page.texts["jobs"]))
        self.assertEqual(page.texts["members"].count("busy"), 2)
        self.assertEqual(page.texts[""][:3], ["Weft", HOSTILE, "running"])
