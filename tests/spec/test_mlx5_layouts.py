import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rdmalab.spec import mkey, umr
from rdmalab.spec.access import Access
from rdmalab.spec.mkey import Entry

TWO = [Entry(0x1000, 0x1234, 0x7F0000003000), Entry(0x1000, 0x5678, 0x7F0000001000)]
TWO_PACKED = bytes.fromhex("00001000 00001234 00007f0000003000 00001000 00005678 00007f0000001000") + bytes(
    32
)
LAYOUTS = [mkey.COMMAND, mkey.MKEY_CONTEXT, mkey.ENTRY, mkey.CREATE_MKEY_OUT, umr.CONTROL, umr.UMR_CONTROL]

entry_lists = st.lists(
    st.builds(Entry, st.integers(1, 1 << 31), st.integers(0, 2**32 - 1), st.integers(0, 2**64 - 1)),
    min_size=1,
    max_size=9,
)


def values(fields):
    return {field.name: field.value for field in fields}


def entries_in(fields):
    numbers = [field.value for field in fields if field.section.startswith("entry")]
    return [Entry(*numbers[at : at + 3]) for at in range(0, len(numbers), 3)]


def test_create_mkey_bytes():
    expected = bytearray(272)
    expected[0:2] = b"\x02\x00"
    expected[16:48] = bytes.fromhex("00003f00 ffffff42 00000000 00000011 0000000000010000 0000000000002000")
    expected[68:76] = bytes.fromhex("00000004 0000000c")
    expected[96:100] = bytes.fromhex("00000002")
    assert mkey.create_mkey_in("ksm", TWO, pd=0x11, start=0x10000, tag=0x42) == expected + TWO_PACKED


def test_a_free_key_has_room_and_no_entries():
    mailbox = mkey.create_free_mkey_in("klm", 5, pd=3)
    assert len(mailbox) == 272
    assert mailbox[16:20] == bytes.fromhex("40008600")
    assert values(mkey.describe_create_mkey_in(mailbox))["translations_octword_size"] == 8


def test_umr_bytes():
    expected = bytearray(128)
    expected[0:16] = bytes.fromhex("00000025 0001230c 00000008 00abcd42")
    expected[16:32] = bytes.fromhex("a0000000 00040000 00000000203c6041")
    expected[64:72] = bytes.fromhex("00007c00 ffffff42")
    expected[80:96] = bytes.fromhex("0000000000010000 0000000000002000")
    wqe = umr.umr_wqe(0xABCD42, TWO, qpn=0x123, start=0x10000, access=mkey.ALL_ACCESS | Access.REMOTE_ATOMIC)
    assert wqe == expected + TWO_PACKED
    assert (len(wqe), umr.basic_blocks(wqe)) == (192, 3)


def test_the_longest_umr_fits_its_size_field():
    assert values(umr.describe_umr_wqe(umr.umr_wqe(1, TWO * 26, qpn=1)))["ds"] == 60
    with pytest.raises(ValueError, match="at most 52"):
        umr.umr_wqe(1, [*TWO * 26, TWO[0]], qpn=1)


def test_reply():
    reply = bytes.fromhex("03000000 00c0ffee 00012345 00000000")
    out = mkey.parse_create_mkey_out(reply)
    assert (mkey.firmware_status(out.status), out.syndrome, out.key(0x42)) == (
        "bad parameter",
        0xC0FFEE,
        0x1234542,
    )
    assert mkey.describe_create_mkey_out(reply)[0].shown == "3 (bad parameter)"


def test_flags_are_spelled_out():
    shown = {field.name: field.shown for field in umr.describe_umr_wqe(umr.umr_wqe(1, TWO, qpn=1))}
    assert shown["flags"] == "0xa0 (inline | check free)"
    assert shown["opcode"] == "0x25 (UMR)"


@given(entry_lists, st.integers(0, 2**24 - 1))
def test_entries_survive_both_encodings(entries, number):
    assert entries_in(mkey.describe_create_mkey_in(mkey.create_mkey_in("klm", entries, pd=number))) == entries
    decoded = entries_in(umr.describe_umr_wqe(umr.umr_wqe(7, entries, qpn=number)))
    assert decoded == entries + [Entry(0, 0, 0)] * (-len(entries) % 4)


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.name)
@given(data=st.data())
def test_fields_do_not_overlap(layout, data):
    chosen = {field.name: data.draw(st.integers(0, 2**field.width - 1)) for field in layout.fields}
    assert layout.unpack(b"xx" + layout.pack(**chosen), at=2) == chosen


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.data())
def test_translation_agrees_with_walking_byte_by_byte(sizes, data):
    entries = [Entry(size, index, 100 * index) for index, size in enumerate(sizes)]

    def every_byte(pieces):
        return list(itertools.chain(*(range(p.address, p.address + p.byte_count) for p in pieces)))

    offset = data.draw(st.integers(0, sum(sizes)))
    length = data.draw(st.integers(0, sum(sizes) - offset))
    assert (
        every_byte(mkey.translate(entries, offset, length)) == every_byte(entries)[offset : offset + length]
    )


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: mkey.create_mkey_in("klm", [], pd=1), "at least one"),
        (lambda: mkey.create_mkey_in("mtt", TWO, pd=1), "klm or ksm"),
        (lambda: mkey.create_mkey_in("ksm", [Entry(6144, 1, 0)], pd=1), "power of two"),
        (lambda: mkey.create_mkey_in("ksm", [*TWO, Entry(8192, 1, 0)], pd=1), "the same"),
        (lambda: mkey.create_mkey_in("klm", TWO, pd=1 << 24), "24 bits"),
        (lambda: mkey.describe_create_mkey_in(mkey.create_mkey_in("klm", TWO, pd=1)[:290]), "only 290"),
        (lambda: mkey.translate(TWO, 1, 0x2000), "leave the entries"),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
