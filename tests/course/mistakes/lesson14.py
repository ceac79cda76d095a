# Each case's first edit brings its illness back. The others hide the symptom and leave the cause.
LATE = (
    "remote.post_recv(peer, inbox)  # before the client can send\n    local.post_send(qp, message)",
    "local.post_send(qp, message)\n    time.sleep(0.05)\n    remote.post_recv(peer, inbox)",
)
REARM = "remote.arm(cq)  # again, and before polling"

MISTAKES = {
    "case_1": [
        ("sl=0", "gid_index=2", "RETRY_EXC_ERR"),
        ("sl=0", "gid_index=3", "another index is right"),
        ("client, server)", "QpConfig(gid_index=2))", "hard-coded"),
        ("local.wait(qp.send_cq)", "__import__('time').sleep(0.2)", "without waiting"),
    ],
    "case_2": [
        (*LATE, "RNR_RETRY_EXC_ERR"),
        (LATE[0], "qp, peer = connect(local, remote)\n    " + LATE[1], "Retries hide it"),
    ],
    "case_3": [("min_rnr_timer=12", "min_rnr_timer=0", "stands still")],
    "case_4": [
        ("rkey=rkey", "rkey=int.from_bytes(wire[12:], 'little')", "REM_ACCESS_ERR"),
        ("Span(address, length, lkey=0, rkey=rkey)", "region", "has no `region`"),
    ],
    "case_5": [
        ("Access.LOCAL_WRITE | Access.REMOTE_WRITE", "Access.LOCAL_WRITE", "REM_ACCESS_ERR"),
        ("Access.LOCAL_WRITE | Access.REMOTE_WRITE", "Access.REMOTE_WRITE", "EINVAL"),
        (", Access.LOCAL_WRITE | Access.REMOTE_WRITE", "", "also grants REMOTE_READ"),
    ],
    "case_6": [
        (REARM, "pass", "slept through message 2"),
        (f"{REARM}\n        remote.poll(cq)", "remote.poll(cq)\n        remote.arm(cq)", "Poll after arming"),
    ],
    "case_7": [
        ("number % 8 == 0 or ", "", "ENOMEM"),
        ("send_depth=16", "send_depth=256", "puts it off"),
    ],
    "case_8": [
        ("range(0, region.length, 4096)", "range(0, 8192, 4096)", "REM_ACCESS_ERR"),
        ("local.register(source), key)", "local.register(source), region)", "through the indirect key"),
        ("local.register(source), key)", "local.register(source).span(0, 8192), key)", "bytes wrong"),
    ],
}
