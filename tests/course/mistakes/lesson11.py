MISTAKES = {
    "percentile": [("(100 - rank)", "rank", "too few"), ("< 5", "< 50", "That is enough")],
    "depth_for": [("* 125", "* 1000", "a depth of 13"), ("math.ceil(", "(", "whole number")],
    "stream": [
        ("in_flight == depth", "in_flight == 1", "in flight is 1"),
        ("in_flight == depth", "in_flight > depth", "in flight is 9"),
        ("end.wait(qp.send_cq, in_flight)", "pass", "still in flight"),
        (
            "end.wait(qp.send_cq)\n            in_flight -= 1",
            "end.wait(qp.send_cq, depth)\n            in_flight = 0",
            "run empty",
        ),
    ],
}
