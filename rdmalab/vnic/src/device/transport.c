/* The requester's half of an operation. A message is accepted once, which checks its keys and resolves its
 * page faults, and then moves in bursts, between which the lock may be given up. */
#include "journal.h"
#include "message.h"

enum { LOCAL_PROTECTION = MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, SPAN_COST = 1024, STEP_COST = 16 };

static struct spans local_spans, remote_spans;

static bool walk_operand(struct walk *walk, const struct operand *operand, u64 offset, u64 length) {
  for (const struct piece *piece = operand->pieces; length && !walk->stopped; piece++) {
    if (piece == operand->pieces + operand->count)
      return because(false, "the WQE was overwritten while its message was under way");
    if (offset >= piece->length) {
      offset -= piece->length;
      continue;
    }
    u64 part = MIN(length, piece->length - offset);
    if (!piece->is_inline && !translate(walk, piece->key, piece->address + offset, part))
      return false;
    if (piece->is_inline && walk->spans && !(walk->stopped = walk->spans->count >= MAX_SPANS))
      spans_add(walk->spans, piece->address + offset, part);
    offset = 0;
    length -= part;
  }
  return true;
}

/* A fault covers the whole operand: for a receive, all the buffer, however short the message. */
static bool prepare(struct walk walk, const struct operand *operand, u64 length, struct sq *sq, i64 *budget) {
  walk.pass = PASS_CHECK;
  if (!walk_operand(&walk, operand, 0, length))
    return false;
  *budget -= walk.steps * STEP_COST;
  if (!walk.missing)
    return true;
  walk = (struct walk){.qp = walk.qp, .pd = walk.pd, .access = walk.access, .pass = PASS_FAULT};
  if (!walk_operand(&walk, operand, 0, operand->length))
    return false;
  const struct settings *settings = &card_of(&walk.qp->o)->settings;
  u64 delay = walk.faults * (u64)settings->fault_ns + walk.faulted_pages * (u64)settings->fault_page_ns;
  if (delay)
    sq->resume_at = MAX(sq->resume_at, now_ns()) + delay;
  *budget -= (i64)(walk.faulted_pages << page_shift);
  return true;
}

static struct walk requester_walk(const struct message *message) {
  return (struct walk){.qp = message->from,
                       .pd = message->from->pd,
                       .access = is_outbound(message->request) ? LOCAL_READ : LOCAL_WRITE};
}

static int prepare_local(struct message *message, i64 *budget) {
  struct sq *sq = &message->from->sq;
  if (!prepare(requester_walk(message), &message->request->local, message->length, sq, budget))
    return LOCAL_PROTECTION;
  return sq->resume_at ? FAULTING : DONE;
}

static int accept_message(struct message *message, i64 *budget) {
  struct qp *from = message->from, *to = message->to;
  int outcome = responder_accept(message);
  if (outcome)
    return outcome;
  if (!prepare(responder_walk(message), &message->remote, message->remote_offset + message->length, &from->sq,
               budget))
    return responder_memory_failed(message);
  if (from->sq.resume_at)
    return FAULTING;
  if (!is_outbound(message->request) && (outcome = prepare_local(message, budget)))
    return outcome;
  /* Other messages may reach a shared queue before this one ends, so it takes its WQE now. */
  if (message->takes_receive && to->srq)
    rq_consume(to, &from->target);
  from->sq.accepted = true;
  from->sq.peer_epoch = to->epoch;
  from->sq.moved = 0;
  return DONE;
}

static bool collect(struct walk walk, struct spans *spans, const struct operand *operand, u64 offset,
                    u64 length, i64 *budget) {
  walk.pass = PASS_COLLECT;
  walk.spans = spans;
  spans_clear(spans);
  bool allowed = walk_operand(&walk, operand, offset, length);
  *budget -= walk.steps * STEP_COST + spans->count * SPAN_COST;
  return allowed;
}

static int copy(struct message *message, const struct spans *local, bool outbound) {
  switch (dma_copy(local, process_of(&message->to->o), &remote_spans, outbound)) {
  case DMA_DONE:
    return DONE;
  case DMA_LOCAL_FAULT:
    return LOCAL_PROTECTION;
  case DMA_REMOTE_FAULT:
    return responder_memory_failed(message);
  default:
    return LOST;
  }
}

static const struct spans *one_span(void *data, size_t length) {
  static struct spans spans;
  spans_clear(&spans);
  spans_add(&spans, ADDRESS(data), length);
  return &spans;
}

/* Atomic with respect to the fabric's other operations, which all take the lock: IBV_ATOMIC_HCA. */
static int move_atomic(struct message *message, i64 *budget) {
  const struct request *request = message->request;
  u64 found, operand = be64toh(request->atomic->swap_add);
  if (!collect(responder_walk(message), &remote_spans, &message->remote, 0, sizeof found, budget))
    return responder_memory_failed(message);
  if (!collect(requester_walk(message), &local_spans, &request->local, 0, sizeof found, budget))
    return LOCAL_PROTECTION;
  int outcome = copy(message, one_span(&found, sizeof found), false);
  if (outcome)
    return outcome;
  bool adds = request->opcode == MLX5_OPCODE_ATOMIC_FA;
  u64 stored = adds ? found + operand : operand;
  if (!message->duplicate && (adds || found == be64toh(request->atomic->compare)) &&
      (outcome = copy(message, one_span(&stored, sizeof stored), true)))
    return outcome;
  return dma_copy(one_span(&found, sizeof found), self, &local_spans, true) ? LOCAL_PROTECTION : DONE;
}

static int move_grh(struct message *message, i64 *budget) {
  u8 grh[GRH_BYTES];
  path_make_grh(card_of(&message->from->o), &message->path, message->length, grh);
  if (!collect(responder_walk(message), &remote_spans, &message->remote, 0, sizeof grh, budget))
    return responder_memory_failed(message);
  return copy(message, one_span(grh, sizeof grh), true);
}

/* Sets `staged` if the receive's CQE went along with the last of the data. */
static int move_burst(struct message *message, const struct completion *completion, bool *staged,
                      i64 *budget) {
  struct sq *sq = &message->from->sq;
  u64 left = message->length - sq->moved;
  if (!collect(requester_walk(message), &local_spans, &message->request->local, sq->moved,
               MIN(left, BURST_BYTES), budget))
    return LOCAL_PROTECTION;
  if (!collect(responder_walk(message), &remote_spans, &message->remote, message->remote_offset + sq->moved,
               local_spans.bytes, budget))
    return responder_memory_failed(message);
  u64 bytes = remote_spans.bytes;
  struct cq *cq = &fabric->cq[message->to->recv_cq];
  *staged = bytes == left && message->takes_receive && !is_mine(&cq->o) &&
            message->request->opcode != MLX5_OPCODE_SEND_INVAL && cq_has_room(cq);
  if (*staged)
    cq_stage(cq, completion, &local_spans, &remote_spans);
  sq->moved += (u32)bytes;
  *budget -= (i64)bytes;
  return copy(message, &local_spans, is_outbound(message->request));
}

static void count_traffic(const struct message *message) {
  struct card *near = card_of(&message->from->o), *far = card_of(&message->to->o);
  bool outbound = is_outbound(message->request);
  port_count_packets(near, far, outbound ? message->packets : 1, outbound ? message->length : 0);
  if (is_reliable(message->from))
    port_count_packets(far, near, outbound ? 1 : message->packets, outbound ? 0 : message->length);
}

static int move(struct message *message, i64 *budget) {
  struct sq *sq = &message->from->sq;
  struct completion completion =
      message->takes_receive ? responder_completion(message) : (struct completion){0};
  bool staged = false, datagram = message->from->transport == UD;
  int outcome = DONE;
  if (message->request->operation == OP_ATOMIC) {
    outcome = move_atomic(message, budget);
    sq->moved = message->length;
  } else if (datagram && message->path.is_global) {
    outcome = move_grh(message, budget);
  }
  while (!outcome && sq->moved < message->length) {
    outcome = move_burst(message, &completion, &staged, budget);
    if (!outcome && sq->moved < message->length && *budget <= 0 && !datagram)
      return UNFINISHED;
  }
  if (!outcome && message->request->opcode == MLX5_OPCODE_SEND_INVAL)
    outcome = responder_invalidate(message);
  if (outcome)
    return outcome;
  responder_finish(message);
  if (message->takes_receive)
    (staged ? cq_commit : cq_complete)(&fabric->cq[message->to->recv_cq], &completion);
  return DONE;
}

static int check_length(const struct qp *qp, const struct request *request) {
  u64 length = request->local.length,
      limit = qp->transport == UD ? mtu_bytes(card_mtu(card_of(&qp->o))) : MAX_MESSAGE;
  if (length > limit)
    return because(MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR,
                   "the message is %" PRIu64 " bytes long, but %s is %" PRIu64, length,
                   qp->transport == UD ? "a datagram must fit the port's MTU, which" : "max_msg_sz", limit);
  if (request->operation == OP_ATOMIC && length != 8)
    return because(MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, "an atomic needs a buffer of 8 bytes, not %" PRIu64,
                   length);
  return DONE;
}

static int attempt(struct message *message, i64 *budget) {
  struct qp *from = message->from;
  const struct request *request = message->request;
  bool fresh = !from->sq.accepted;
  int outcome = fresh && is_outbound(request) ? prepare_local(message, budget) : DONE;
  if (outcome)
    return outcome;
  outcome = route(message);
  if (fresh)
    TRACE(card_of(&from->o), packet, from->o.index, message->to ? message->to->o.index : from->dest_qpn,
          request->opcode, message->length, from->sq_psn, message->packets);
  if (outcome)
    return outcome;
  if (message->duplicate) {
    card_of(&message->to->o)->counters[COUNTER_duplicate_request]++;
    cause_prefix("the responder takes it for a repeat and acknowledges it without effect: ");
    note(card_of(&from->o), NOTE_drop, "duplicate request", from->o.index, 0);
    if (is_outbound(request))
      return DONE;
  }
  if (fresh)
    outcome = accept_message(message, budget);
  else
    responder_list_memory(message);
  return outcome ? outcome : move(message, budget);
}

int transport_run(struct qp *qp, const struct request *request, i64 *budget) {
  struct card *card = card_of(&qp->o);
  int outcome = check_length(qp, request);
  if (outcome)
    return outcome;
  struct message message; /* not zeroed: its operand is large */
  message.from = qp;
  message.to = NULL;
  message.request = request;
  message.length = (u32)request->local.length;
  message.packets = MAX(howmany(message.length, mtu_bytes(qp->path_mtu)), 1);
  message.takes_receive = request->operation == OP_SEND || request->opcode == MLX5_OPCODE_RDMA_WRITE_IMM;
  message.duplicate = false;
  message.remote_offset = qp->transport == UD ? GRH_BYTES : 0;

  outcome = attempt(&message, budget);
  if (outcome == UNFINISHED || outcome == FAULTING)
    return outcome;
  qp->sq.accepted = false;
  if (outcome == LOCAL_PROTECTION)
    return outcome;
  if (outcome == DONE)
    count_traffic(&message);
  if (outcome == LOST || (outcome && !is_reliable(qp)))
    TRACE(card, lost, qp->o.index, request->opcode);
  else if (outcome == NOT_READY)
    qp->sq.rnr_code = message.to->min_rnr_timer;
  else if (is_reliable(qp))
    TRACE(card, ack, qp->o.index, message.to->o.index, outcome, is_outbound(request) ? 0 : message.length);
  if (outcome && !is_reliable(qp)) {
    note(card, NOTE_drop, "message dropped", qp->o.index, 0); /* and the sender is never told */
    outcome = DONE;
  }
  if (outcome == DONE)
    qp->sq_psn = (qp->sq_psn + message.packets) & PSN_MASK;
  return outcome;
}
