import pytest
from hypothesis import given
from hypothesis import strategies as st

from rdmalab.errors import BadInput
from rdmalab.units import format_duration, format_size, parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [
        (4096, 4096),
        (1e6, 1_000_000),
        ("6MiB", 6 << 20),
        (" 3.5 gib ", 7 << 29),
        ("6\N{NO-BREAK SPACE}MiB", 6 << 20),
        ("64k", 65536),
        ("0x1000", 4096),
        ("16GiB + 256B", (16 << 30) + 256),
        ("0", 0),
    ],
)
def test_a_size_as_people_write_it(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    "text", ["", "big", "-1", -1, "1.5", "1,024", "6 MiB MiB", True, None, "1e999", "nan"]
)
def test_what_is_no_size_is_refused(text):
    with pytest.raises(BadInput):
        parse_size(text)


def test_megabytes_are_ambiguous_and_the_message_gives_the_remedy():
    with pytest.raises(BadInput, match="Write 6MiB"):
        parse_size("6MB")


@given(
    st.integers(0, 2**64) | st.builds(lambda n, shift: n << shift, st.integers(0, 9999), st.integers(0, 45))
)
def test_an_exact_size_parses_back(size):
    assert parse_size(format_size(size, exact=True)) == size


@given(st.text(max_size=12))
def test_any_text_is_a_quantity_or_bad_input(text):
    for parse in (parse_size, parse_duration):
        try:
            assert parse(text) >= 0
        except BadInput as error:
            assert repr(text) in str(error)


@pytest.mark.parametrize(
    ("text", "seconds"), [("2", 2), ("10 ms", 0.01), ("220us", 220e-6), ("4.096µs", 4.096e-6)]
)
def test_a_duration_as_people_write_it(text, seconds):
    assert parse_duration(text) == seconds
    assert parse_duration(format_duration(seconds)) == seconds
