import pytest

from rdmalab.scenarios import CqArming


def test_the_timeline_runs_from_arming_to_acknowledging(nic):
    result = CqArming(rounds=5).run(nic)
    steps = result.table("timeline").query(
        "experiment == 'one write' and lane != 'channel' or to == 'application' and experiment == 'one write'"
    )
    assert steps.event.tolist() == [
        "arm",
        "arm",
        "post a write",
        "completion polled",
        "event of the send CQ",
        "ack",
    ]
    assert steps.time_us.is_monotonic_increasing
    assert (result.counters.events == result.counters.acks).all()
    assert result.samples.groupby("wait").size().to_dict() == {"events": 5, "polling": 5}
    assert len(result.plot().axes) == 4


def test_mlx5_hides_the_race(nic):
    assert CqArming(rounds=1, quiet="50ms").run(nic).metrics["race_lost"] == 0


@pytest.mark.full("rxe")
def test_soft_roce_loses_the_race_and_the_safe_loop_still_works(nic):
    result = CqArming(rounds=3, quiet="200ms").run(nic)
    assert result.metrics["race_lost"] == 1
    assert result.ok, result.failures
