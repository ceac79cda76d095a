import re

import pytest

from rdmalab.cli import main
from rdmalab.course import export
from tests.course.lessons import NOTEBOOKS


def test_a_page_stands_alone_and_folds_its_solutions():
    page = export.page(NOTEBOOKS[5])
    assert "<title>5. On-demand paging" in page
    assert {source.partition(";")[0] for source in re.findall(r' src="([^"]*)"', page)} == {
        "data:image/png",
        "data:image/svg+xml",
    }
    assert "<script" not in page
    folds = re.findall(r">Solution</summary>(.*?)</details>", page, re.DOTALL)
    assert [fold.count("<pre") for fold in folds] == [1, 1, 1]
    assert 'href="index.html"' in page and 'href="06-odp-further.html"' in page


def test_no_page_is_written_if_one_would_be_replaced(tmp_path, capsys):
    mine = tmp_path / "08-umr.html"
    mine.write_text("mine")
    assert main(["export", str(tmp_path)]) == 2
    assert "--force" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [mine] and mine.read_text() == "mine"
    assert main(["export", str(mine)]) == 2


@pytest.mark.full
def test_the_whole_course_links_up(tmp_path):
    assert main(["export", str(tmp_path / "site")]) == 0
    pages = {path.name: path.read_text() for path in (tmp_path / "site").iterdir()}
    linked = {link for page in pages.values() for link in re.findall(r'href="(?!https?:|#)([^"#]+)', page)}
    assert len(pages) == len(NOTEBOOKS) and linked == set(pages)
