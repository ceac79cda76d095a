import pytest

from rdmalab.cli import main
from tests.results.test_perftest import LATENCY
from tests.toys import Handle, ToyCopy


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "native.txt").write_text(LATENCY)
    ToyCopy().run(Handle()).save("mine.json")


def test_it_prints_either_kind(capsys):
    assert main(["show", "native.txt"]) == main(["show", "mine.json"]) == 0
    printed = capsys.readouterr().out
    assert "4 KiB        1000    2.01" in printed and "✓ Every byte arrived" in printed


def test_csv_has_latencies_in_microseconds(capsys):
    assert main(["show", "native.txt", "--csv"]) == 0
    heading, first, _ = capsys.readouterr().out.splitlines()
    assert dict(zip(heading.split(","), first.split(","), strict=True))["latency_us"] == "1.1"


def test_csv_of_several_files_has_the_rows_of_all(capsys):
    assert main(["show", "native.txt", "mine.json", "--csv"]) == 0
    names = [line.split(",")[0] for line in capsys.readouterr().out.splitlines()]
    assert names == ["result", "native", "native", "mine", "mine"]


def test_several_files_share_one_picture_that_is_not_replaced_unasked(tmp_path):
    words = ["show", "native.txt", "mine.json", "--plot", "both.svg"]
    assert [main(words), main(words), main([*words, "--force"])] == [0, 2, 0]
    assert "toy0 (software)" in (tmp_path / "both.svg").read_text()


def test_an_unknown_table_lists_those_there_are(capsys):
    assert main(["show", "mine.json", "--table", "sample"]) == 2
    assert "Choose from: checks, samples" in capsys.readouterr().err
