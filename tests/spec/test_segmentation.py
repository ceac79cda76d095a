import pytest
from hypothesis import given
from hypothesis import strategies as st

from rdmalab.spec import segmentation

VECTORS = [
    (9000, 8, [4496, 4504]),
    (9000, 128, [4480, 4520]),
    (12000, 8, [6000, 6000]),
    (12000, 64, [5952, 6048]),
    (12000, 128, [5888, 6112]),
    (18004, 8, [6000, 6000, 6004]),
    (18004, 128, [5888, 5888, 6228]),
]


@pytest.mark.parametrize(("length", "alignment", "sizes"), VECTORS)
def test_libfabrics_cases_hold_for_every_payload_that_they_allow(length, alignment, sizes):
    assert segmentation.split(length, alignment) == sizes
    assert all(segmentation.split(length, alignment, payload) == sizes for payload in range(6228, 9000))


def test_a_remainder_that_overfills_the_last_packet_gets_its_own():
    assert segmentation.split(17728, 128) == [8832, 8832, 64]


@pytest.mark.parametrize(("length", "alignment", "slots"), [(9000, 8, 1), (17728, 128, 2), (0, 8, 0)])
def test_too_few_slots_post_nothing(length, alignment, slots):
    with pytest.raises(BlockingIOError, match=f"{slots} free"):
        segmentation.split(length, alignment, free_slots=slots)
    assert len(segmentation.split(length, alignment, free_slots=slots + 1)) == slots + 1


def test_an_empty_message_is_one_packet():
    assert segmentation.split(0) == [0]


@given(st.integers(1, 1 << 17), st.sampled_from([8, 64, 128]), st.integers(256, 9000))
def test_packets_cover_the_message_fit_and_start_aligned(length, alignment, payload):
    sizes = segmentation.split(length, alignment, payload)
    assert sum(sizes) == length
    assert all(0 < size <= payload for size in sizes)
    assert all(size % alignment == 0 for size in sizes[:-1])


def test_payload_limits():
    assert segmentation.EFA_PAYLOAD == 8864
    assert segmentation.payload_limit(sender="connection id") == 8900
    assert segmentation.payload_limit(sender="none") == 8904
    assert segmentation.payload_limit(tagged=True) == 8856
    assert segmentation.payload_limit(tagged=True, cq_data=True) == 8848


def test_in_order_delivery_outranks_cuda():
    assert segmentation.alignment_for() == 8
    assert segmentation.alignment_for(cuda=True) == 64
    assert segmentation.alignment_for(cuda=True, in_order=True) == 128


@pytest.mark.parametrize(
    ("length", "protocol"),
    [(8864, "eager"), (8865, "medium"), (65536, "medium"), (65537, "long"), (1 << 20, "read")],
)
def test_protocol_by_size(length, protocol):
    assert segmentation.protocol(length) == protocol


@pytest.mark.parametrize("arguments", [(-1,), (100, 0), (1000, 128, 200)])
def test_impossible_splits_are_refused(arguments):
    with pytest.raises(ValueError):
        segmentation.split(*arguments)
