from pathlib import Path

from rdmalab.cli.reference import reference


def test_the_reference_page_is_current():
    page = Path(__file__).parents[2] / "docs" / "reference.md"
    assert page.read_text() == reference(), "Run: python -m rdmalab.cli.reference > docs/reference.md"
