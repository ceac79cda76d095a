/* One attempt at a send, write, read or atomic, as route.c, responder.c and transport.c share it. */
#pragma once

#include "keys.h"
#include "port.h"
#include "queues.h"

struct message {
  struct qp *from, *to;
  const struct request *request;
  struct path path;
  u32 length, packets;
  bool takes_receive, duplicate;
  struct operand remote; /* the responder's memory: a receive's buffers, or the RDMA target */
  u32 remote_offset;     /* a datagram's payload starts after the place for its GRH */
};

static inline bool is_reliable(const struct qp *qp) { return qp->transport != UC && qp->transport != UD; }
static inline bool is_outbound(const struct request *request) { return request->operation < OP_READ; }

/* route.c: finds `to`. DONE, or LOST with a cause. */
int route(struct message *message);

/* responder.c: each returns what the requester gets to see. */
int responder_accept(struct message *message);
void responder_list_memory(struct message *message);
struct walk responder_walk(const struct message *message);
int responder_memory_failed(struct message *message);
int responder_invalidate(struct message *message);
struct completion responder_completion(const struct message *message);
void responder_finish(struct message *message);
