MISTAKES = {
    "receive_datagram": [
        ("longest + 40", "longest", "needs a buffer of 104"),
        ("40 : completion.byte_len", "40:", "5 bytes were sent"),
        ("40 : completion.byte_len", ": completion.byte_len - 40", "wrong place"),
    ],
    "try_lock": [
        (
            "post_compare_swap(qp, into, lock, compare=0, swap=me)",
            "post_fetch_add(qp, into, lock, me)",
            "holds 16",
        ),
        ("end.read(old) == bytes(8)", "True", "You return True"),
    ],
    "cut": [
        ("if size + rest <= payload", "if True", "at most 8864"),
        ("if size + rest <= payload", "if not rest", "libfabric makes"),
        ("[size + rest]", "[size]", "adds up to"),
    ],
}
