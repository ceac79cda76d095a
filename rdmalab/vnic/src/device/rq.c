/* Receive queues, and the error state, which flushes them. */
#include "events.h"
#include "journal.h"
#include "queues.h"

static struct rq *rq_of(struct qp *qp) { return qp->srq ? &fabric->srq[qp->srq].rq : &qp->rq; }

u16 rq_posted(const struct rq *rq, const struct object *owner) {
  return rq->slots ? (u16)(dma_read_doorbell(process_of(owner), rq->doorbell) - rq->consumed) : 0;
}

/* The doorbell record is read first, so every WQE that it counts is whole in the window read after it. */
static void read_ahead(struct rq *rq, const struct process *owner) {
  u32 doorbell, slots = MIN(rq->slots - rq->head, (u32)sizeof rq->cache >> rq->slot_shift);
  size_t bytes = (size_t)slots << rq->slot_shift;
  struct iovec here[] = {{&doorbell, sizeof doorbell}, {rq->cache, bytes}};
  struct iovec there[] = {{POINTER(rq->doorbell), sizeof doorbell},
                          {POINTER(rq->buffer + ((u64)rq->head << rq->slot_shift)), bytes}};
  bool read =
      syscall(SYS_process_vm_readv, owner->pid, here, 2L, there, 2L, 0L) == (long)(sizeof doorbell + bytes);
  rq->cached_posted = read ? (u16)(be32toh(doorbell) - rq->consumed) : 0;
  rq->cached_first = rq->head;
  rq->cached_slots = slots;
}

static const u8 *head_wqe(struct rq *rq, const struct object *owner) {
  if (!rq->slots)
    return NULL;
  if (is_mine(owner))
    return rq_posted(rq, owner) ? POINTER(rq->buffer + ((u64)rq->head << rq->slot_shift)) : NULL;
  if (!rq->cached_posted || rq->head - rq->cached_first >= rq->cached_slots)
    read_ahead(rq, process_of(owner));
  return rq->cached_posted ? rq->cache + ((rq->head - rq->cached_first) << rq->slot_shift) : NULL;
}

bool rq_peek(struct qp *qp, struct receive *receive) {
  struct rq *rq = rq_of(qp);
  const u8 *wqe = head_wqe(rq, &qp->o);
  if (!wqe)
    return false;
  struct mlx5_wqe_srq_next_seg link;
  memcpy(&link, wqe, sizeof link);
  receive->slot = rq->linked ? rq->head : rq->consumed;
  receive->next = (rq->linked ? be16toh(link.next_wqe_index) : rq->head + 1) & (rq->slots - 1);
  receive->count = 0;
  for (u32 at = rq->header; at < 1u << rq->slot_shift; at += sizeof *receive->segments) {
    memcpy(&receive->segments[receive->count], wqe + at, sizeof *receive->segments);
    if (be32toh(receive->segments[receive->count].lkey) == MLX5_INVALID_LKEY)
      break;
    receive->count++;
  }
  return true;
}

void rq_consume(struct qp *qp, const struct receive *receive) {
  struct rq *rq = rq_of(qp);
  rq->head = receive->next;
  rq->consumed++;
  rq->cached_posted -= rq->cached_posted > 0;
  struct srq *srq = qp->srq ? &fabric->srq[qp->srq] : NULL;
  if (srq && srq->limit && rq_posted(rq, &srq->o) < srq->limit) {
    srq->limit = 0;
    event_raise(&srq->o, IBV_EVENT_SRQ_LIMIT_REACHED);
  }
}

void qp_note_flush(struct qp *qp) {
  char first_cause[sizeof cause];
  if (qp->sq.flush_noted == qp->epoch)
    return;
  qp->sq.flush_noted = qp->epoch;
  memcpy(first_cause, cause, sizeof cause);
  because(0, "the QP is in state %s, where every work request is flushed: look for the error that came first",
          state_name(qp->state));
  note(card_of(&qp->o), NOTE_completion, syndrome_name(MLX5_CQE_SYNDROME_WR_FLUSH_ERR), qp->o.index,
       IBV_WC_WR_FLUSH_ERR);
  memcpy(cause, first_cause, sizeof cause);
}

void rq_flush(struct qp *qp) {
  struct receive receive;
  for (u32 left = qp->srq ? 0 : qp->rq.slots; left && rq_peek(qp, &receive); left--) {
    rq_consume(qp, &receive);
    qp_note_flush(qp);
    cq_complete(&fabric->cq[qp->recv_cq], &(struct completion){.qp = qp,
                                                               .kind = MLX5_CQE_RESP_ERR,
                                                               .index = (u16)receive.slot,
                                                               .syndrome = MLX5_CQE_SYNDROME_WR_FLUSH_ERR});
  }
}

void qp_set_state(struct qp *qp, enum ibv_qp_state state) {
  if (state != qp->state)
    TRACE(card_of(&qp->o), state, qp->o.index, qp->state, state);
  qp->state = state;
}

void qp_enter_error(struct qp *qp) {
  if (qp->state == IBV_QPS_ERR)
    return;
  qp_set_state(qp, IBV_QPS_ERR);
  rq_flush(qp);
  if (qp->srq)
    event_raise(&qp->o, IBV_EVENT_QP_LAST_WQE_REACHED);
  engine_revisit(qp); /* only its owner can flush its send queue */
}
