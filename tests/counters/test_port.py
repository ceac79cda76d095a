import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rdmalab import counters
from rdmalab.counters import port
from rdmalab.counters.frames import Reading, to_frame

STANDARD = "infiniband/mlx5_0/ports/1/counters"
HARDWARE = "infiniband/mlx5_0/ports/1/hw_counters"


def read(device="mlx5_0"):
    return counters.read_port(device).set_index("counter")


def test_data_counters_are_words_and_come_out_as_exact_bytes(write_sysfs):
    write_sysfs(STANDARD, port_xmit_data=2**55 + 1, port_xmit_packets=9, symbol_error="N/A (no PMA)")
    frame = read()
    assert frame.loc["port_xmit_data", ["value", "unit"]].tolist() == [2**57 + 4, "bytes"]
    assert frame.loc["port_xmit_packets", ["value", "unit"]].tolist() == [9, "packets"]
    assert frame["shared"].all()


@pytest.mark.parametrize(
    ("name", "text", "note"),
    [
        ("port_rcv_data", "N/A (no PMA)", "N/A (no PMA)"),
        ("port_rcv_data", "", "empty"),
        ("port_rcv_data", 2**32 - 1, "stuck"),
        ("port_rcv_data", 2**64 - 1, "out of range"),
        ("symbol_error", 65535, "stuck"),
        ("link_downed", 255, "stuck"),
        ("local_link_integrity_errors", 15, "stuck"),
    ],
)
def test_a_counter_without_a_true_value_is_missing_and_says_why(write_sysfs, name, text, note):
    write_sysfs(STANDARD, **{name: text})
    row = read().loc[name]
    assert row["value"] is pd.NA
    assert note in row["note"]


def test_all_ones_of_a_narrower_width_is_an_ordinary_value(write_sysfs):
    write_sysfs(STANDARD, symbol_error=255, port_rcv_packets=65535)
    assert read()["value"].to_dict() == {"symbol_error": 255, "port_rcv_packets": 65535}


def test_a_file_that_refuses_to_be_read_is_missing(write_sysfs):
    (write_sysfs(STANDARD) / "port_xmit_wait").mkdir()
    assert read().loc["port_xmit_wait", "note"].startswith("unreadable")


def test_efa_has_no_counters_folder_but_true_bytes_and_device_counters(write_sysfs):
    write_sysfs("infiniband/efa_0/ports/1/hw_counters", lifespan=12, tx_bytes=10)
    write_sysfs("infiniband/efa_0/hw_counters", lifespan=12, cmds_err=1)
    assert read("efa_0")[["source", "value"]].T.to_dict("list") == {
        "tx_bytes": ["hw_counters", 10],
        "cmds_err": ["device", 1],
    }


def test_a_fresh_reading_outwaits_the_cache(write_sysfs, monkeypatch):
    write_sysfs(HARDWARE, lifespan=12, out_of_buffer=1)
    monkeypatch.setattr(
        port.time, "sleep", lambda wait: write_sysfs(HARDWARE, out_of_buffer=1 + (wait > 0.012))
    )
    assert counters.read_port("mlx5_0", fresh=False)["value"].tolist() == [1]
    assert counters.read_port("mlx5_0")["value"].tolist() == [2]


def test_a_long_lived_cache_is_bypassed_or_else_named(write_sysfs, rdma):
    write_sysfs(HARDWARE, lifespan=10000, out_of_buffer=1)
    (rdma.folder / "link").write_text(json.dumps([{"ifname": "mlx5_0", "port": 1, "out_of_buffer": 7}]))
    assert read().loc["out_of_buffer", ["value", "note"]].tolist() == [7, ""]
    rdma.remove()
    assert read().loc["out_of_buffer", ["value", "note"]].tolist() == [1, "cached for up to 10000 ms"]


def test_a_watch_gives_changes_and_never_zero_for_what_it_cannot_know(write_sysfs):
    write_sysfs(STANDARD, port_rcv_data=10, port_rcv_packets=50, link_downed=255, symbol_error=3)
    with counters.PortWatch("mlx5_0") as watch:
        write_sysfs(STANDARD, port_rcv_data=15, port_rcv_packets=2, VL15_dropped=4)
    assert (watch.change("port_rcv_data"), watch.change("symbol_error")) == (20, 0)
    for unknown in ("port_rcv_packets", "link_downed", "VL15_dropped", "no_such_counter"):
        assert watch.change(unknown) is None
    assert "backwards" in watch.changes.set_index("counter").loc["port_rcv_packets", "note"]


values = st.none() | st.integers(0, 2**63 - 1)


@given(st.lists(st.tuples(values, values), max_size=5))
def test_changes_are_exact_at_any_magnitude(pairs):
    before, after = (
        to_frame(Reading("counters", f"c{n}", pair[side], "events", True) for n, pair in enumerate(pairs))
        for side in (0, 1)
    )
    expected = [None if None in pair or pair[1] < pair[0] else pair[1] - pair[0] for pair in pairs]
    assert [None if each is pd.NA else each for each in counters.changes(before, after)["change"]] == expected
