MISTAKES = {
    "warm_up": [
        ("write=True", "write=False", "reading only"),
        ("region.span(offset, length)", "region", "touch only"),
        ("in slots", "in slots[1:]", "every slot"),
    ],
    "span_of": [
        ("array.nbytes", "len(array)", "16000 bytes"),
        ("array.ctypes.data", "id(array)", "array's data"),
        ("everything.lkey", "0", "lkey"),
    ],
}
