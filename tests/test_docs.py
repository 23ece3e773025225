import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_config_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts/config_reference.py"))
    assert (ROOT / "docs/config.md").read_text().strip() == script["reference"]()


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\(([\w/-]+\.\w+)[)#]", page.read_text())
    ]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
