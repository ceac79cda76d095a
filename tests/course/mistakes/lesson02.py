MISTAKES = {
    "fetch_record": [
        ("RDMA_READ", "RDMA_WRITE", "overwrote"),
        ("RDMA_READ", "SEND", "sent the peer a message"),
        ("64 * index", "index", "counts bytes"),
        ("(rkey, table", "(rkey + 1, table", "REM_ACCESS_ERR"),
    ],
    "write_and_tell": [
        ("socket.htonl(ticket)", "ticket", "network byte order"),
        ("mr.buf, length", "mr.buf, 64", "should hold"),
    ],
}
