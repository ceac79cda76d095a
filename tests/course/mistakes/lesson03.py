MISTAKES = {
    "least": [
        ("Access.LOCAL_WRITE | Access.REMOTE_WRITE", "Access.REMOTE_WRITE", "cannot be registered"),
        ('send": 0', 'send": Access.REMOTE_READ', "does not need REMOTE_READ"),
        ('into": Access.LOCAL_WRITE', 'into": 0', "too few rights"),
    ],
    "register_or_page": [
        ("error.errno != errno.EOPNOTSUPP or ", "", "ENOMEM"),
        (" or not has_odp", "", "without ODP"),
        ("flags | Access", "Access", "the same flags"),
        ("raise", "return None", "let the error through"),
    ],
}
