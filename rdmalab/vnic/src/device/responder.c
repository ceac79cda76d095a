/* The responder's half of an operation: what it accepts, and what becomes of it when it does not. */
#include "events.h"
#include "journal.h"
#include "message.h"

enum {
  INVALID_REQUEST = MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR,
  ACCESS_ERROR = MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR,
  CQE_HAS_GRH = 1 << 28
};

static const struct {
  enum access key;
  u32 qp;
  enum counter counter;
} needs[] = {
    [OP_SEND] = {LOCAL_WRITE, 0, COUNTERS},
    [OP_WRITE] = {REMOTE_WRITE, IBV_ACCESS_REMOTE_WRITE, COUNTER_rx_write_requests},
    [OP_READ] = {REMOTE_READ, IBV_ACCESS_REMOTE_READ, COUNTER_rx_read_requests},
    [OP_ATOMIC] = {REMOTE_ATOMIC, IBV_ACCESS_REMOTE_ATOMIC, COUNTER_rx_atomic_requests},
};

/* With no receive to complete, the responder's owner learns of it by an asynchronous event. UC just drops
 * the message, and a DCT, which serves many initiators, stays up. */
static int refuse(struct message *message, int syndrome) {
  struct qp *to = message->to;
  bool access = syndrome == ACCESS_ERROR;
  card_of(&to->o)->counters[COUNTER_resp_remote_access_errors] += access;
  if (to->transport == RC) {
    enum ibv_event_type event = access ? IBV_EVENT_QP_ACCESS_ERR : IBV_EVENT_QP_REQ_ERR;
    note(card_of(&to->o), NOTE_event, access ? "QP_ACCESS_ERR" : "QP_REQ_ERR", to->o.index, event);
    event_raise(&to->o, event);
    qp_enter_error(to);
  }
  cause_prefix("at the responder, QP %u, ", to->o.index);
  return syndrome;
}

static int fail_receive(struct message *message, u8 syndrome, int for_requester) {
  struct qp *to = message->to;
  const struct receive *target = &message->from->target;
  note(card_of(&to->o), NOTE_completion, syndrome_name(syndrome), to->o.index, syndrome_status(syndrome));
  cause_prefix("at the responder, QP %u, ", to->o.index);
  if (!to->srq || !message->from->sq.accepted)
    rq_consume(to, target);
  cq_complete(&fabric->cq[to->recv_cq],
              &(struct completion){
                  .qp = to, .kind = MLX5_CQE_RESP_ERR, .index = (u16)target->slot, .syndrome = syndrome});
  if (to->transport != DCT)
    qp_enter_error(to);
  return for_requester;
}

int responder_memory_failed(struct message *message) {
  if (message->request->operation != OP_SEND)
    return refuse(message, ACCESS_ERROR);
  cause_prefix("in the receive's scatter list, ");
  return fail_receive(message, MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, MLX5_CQE_SYNDROME_REMOTE_OP_ERR);
}

void responder_list_memory(struct message *message) {
  const struct request *request = message->request;
  const struct receive *target = &message->from->target;
  message->remote.count = 0;
  message->remote.length = 0;
  if (request->operation != OP_SEND) {
    operand_add(
        &message->remote,
        (struct piece){.address = request->remote_address, .length = message->length, .key = request->rkey});
    return;
  }
  for (const struct mlx5_wqe_data_seg *at = target->segments; at < target->segments + target->count; at++)
    operand_add(&message->remote, (struct piece){.address = be64toh(at->addr),
                                                 .key = be32toh(at->lkey),
                                                 .length = be32toh(at->byte_count) ?: UINT64_C(1) << 31});
}

struct walk responder_walk(const struct message *message) {
  const struct qp *to = message->to;
  enum operation operation = message->request->operation;
  return (struct walk){.qp = to,
                       .access = needs[operation].key,
                       .pd = operation == OP_SEND && to->srq ? fabric->srq[to->srq].pd : to->pd};
}

static int check_request(const struct message *message) {
  const struct qp *from = message->from, *to = message->to;
  const struct request *request = message->request;
  u32 flag = needs[request->operation].qp;
  if (flag & ~to->access)
    return because(INVALID_REQUEST,
                   "qp_access_flags is %#x and lacks %s (the QP's flags are apart from the MR's)", to->access,
                   access_name(needs[request->operation].key));
  if (to->transport == RC && !is_outbound(request) && !to->max_dest_rd_atomic)
    return because(INVALID_REQUEST, "max_dest_rd_atomic is 0, so it serves no read or atomic");
  if (request->operation == OP_ATOMIC && request->remote_address % 8)
    return because(INVALID_REQUEST, "the atomic's address %#" PRIx64 " is not aligned to 8 bytes",
                   request->remote_address);
  if (!request->av && from->path_mtu != to->path_mtu &&
      message->length > mtu_bytes(MIN(from->path_mtu, to->path_mtu)))
    return because(INVALID_REQUEST, "the path MTU is %u, but the requester's is %u", mtu_bytes(to->path_mtu),
                   mtu_bytes(from->path_mtu));
  return DONE;
}

int responder_accept(struct message *message) {
  struct qp *to = message->to;
  struct card *card = card_of(&to->o);
  if (!to->established && to->state == IBV_QPS_RTR && !message->request->av)
    event_raise(&to->o, IBV_EVENT_COMM_EST);
  if (!to->established)
    to->established = true;
  if (check_request(message))
    return refuse(message, INVALID_REQUEST);
  if (message->takes_receive && !rq_peek(to, &message->from->target)) {
    card->counters[COUNTER_out_of_buffer]++;
    return because(NOT_READY, "the responder, QP %u, has no receive posted%s", to->o.index,
                   to->srq ? " to its SRQ" : "");
  }
  responder_list_memory(message);
  if (message->remote.length >= (u64)message->remote_offset + message->length)
    return DONE;
  card->counters[COUNTER_resp_local_length_error]++;
  because(0, "the message is %u bytes long%s, but the receive holds %" PRIu64, message->length,
          message->remote_offset ? " and needs 40 more for the GRH" : "", message->remote.length);
  return fail_receive(message, MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, INVALID_REQUEST);
}

int responder_invalidate(struct message *message) {
  const struct qp *to = message->to;
  u32 key = be32toh(message->request->immediate);
  struct mkey *mkey = mkey_find(card_of(&to->o), key);
  if (mkey && !mkey->en_rinval)
    because(0, "key %#x cannot be invalidated by a send: only a type 2 window, or a key with en_rinval, can",
            key);
  else if (mkey && (mkey->pd != to->pd || (mkey->qpn != ANY_QP && mkey->qpn != to->o.index)))
    because(0, "key %#x cannot be invalidated through QP %u: it belongs to another PD or QP", key,
            to->o.index);
  else if (mkey) {
    mkey->free = true;
    return DONE;
  }
  return fail_receive(message, MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR, ACCESS_ERROR);
}

struct completion responder_completion(const struct message *message) {
  const struct request *request = message->request;
  const struct card *card = card_of(&message->from->o);
  const struct path *path = &message->path;
  u8 opcode = request->opcode, path_mask = (1 << LMC) - 1;
  return (struct completion){.qp = message->to,
                             .kind = opcode == MLX5_OPCODE_SEND         ? MLX5_CQE_RESP_SEND
                                     : opcode == MLX5_OPCODE_SEND_IMM   ? MLX5_CQE_RESP_SEND_IMM
                                     : opcode == MLX5_OPCODE_SEND_INVAL ? MLX5_CQE_RESP_SEND_INV
                                                                        : MLX5_CQE_RESP_WR_IMM,
                             .solicited = request->flags & MLX5_WQE_CTRL_SOLICITED,
                             .index = (u16)message->from->target.slot,
                             .slid = card->roce ? 0 : card_lid(card) | (path->src_path_bits & path_mask),
                             .path_bits = card->roce ? 0 : path->dlid & path_mask,
                             .bytes = message->remote_offset + message->length,
                             .immediate = opcode == MLX5_OPCODE_SEND ? 0 : request->immediate,
                             .source = (message->remote_offset && path->is_global ? CQE_HAS_GRH : 0) |
                                       (u32)path->sl << 24 | message->from->o.index};
}

void responder_finish(struct message *message) {
  struct qp *to = message->to;
  struct card *card = card_of(&to->o);
  enum operation operation = message->request->operation;
  if (operation != OP_SEND)
    card->counters[needs[operation].counter]++;
  if (to->transport == DCT)
    card->counters[COUNTER_rx_dct_connect]++;
  if (message->takes_receive && !to->srq)
    rq_consume(to, &message->from->target);
  if (!message->duplicate)
    to->rq_psn = (message->from->sq_psn + message->packets) & PSN_MASK;
}
