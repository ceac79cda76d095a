MISTAKES = {
    "usable_port": [
        ('== "ACTIVE"', '!= "DOWN"', "subnet manager"),
        ("active.port.iloc[0]", "active.index[0]", "start at 1"),
    ],
    "gigabits_per_second": [(" * 4", "", "4-byte words"), ("1e9", "2**30", "decimal")],
    "too_big": [("2 * peers", "peers", "both complete"), ("amount >", "amount >=", "may be reached")],
}
