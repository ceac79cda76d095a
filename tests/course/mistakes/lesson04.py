MISTAKES = {
    "next_completions": [
        ("cq.arm()", "cq.arm()\n        cq.sleep()", "poll, THE MESSAGE ARRIVES, arm, sleep"),
        ("cq.arm()", "pass", "sleep for ever"),
        ("cq.sleep()", "pass", "never sleep"),
        ("cq.sleep()", "cq.sleep()\n        return cq.poll()", "an old event is pending"),
    ],
    "arm_unless_busy": [
        ("end.drain(channel)", "end.readable(channel)", "still pending"),
        ('return "busy"', 'end.arm(cqs[1])\n        return "busy"', "although you were busy"),
    ],
}
