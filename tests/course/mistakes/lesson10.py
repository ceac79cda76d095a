MISTAKES = {
    "timeout_for": [("retry_cnt + 1", "retry_cnt", "too long"), ("max(", "min(", "larger code")],
    "causes": [
        ("Status.SUCCESS, Status.WR_FLUSH_ERR", "Status.SUCCESS,", "WR_FLUSH_ERR"),
        ("not in harmless", "== Status.REM_ACCESS_ERR", "Two QPs"),
    ],
    "recover": [("remote.connect(peer, qp.address)", "pass", "`peer` is in RESET")],
}
