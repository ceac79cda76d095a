MISTAKES = {
    "pages_touched": [
        ("last - first + 1", "-(-length // page_size)", "straddle"),
        ("length - 1", "length", "last byte"),
    ],
    "ledger": [('them": 2', 'them": 0', "not the NIC's"), ('9": 8', '9": 4', "warm pages too")],
    "landing_zone": [
        (" | e.IBV_ACCESS_ON_DEMAND", "", "pins the whole buffer"),
        ("REMOTE_WRITE", "REMOTE_READ", "REM_ACCESS_ERR"),
        ("ON_DEMAND", "ON_DEMAND | e.IBV_ACCESS_REMOTE_READ", "can also read"),
    ],
}
