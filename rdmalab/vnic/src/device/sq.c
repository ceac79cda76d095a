/* A send queue: taking its WQEs in order, retrying on its timers, and completing them. */
#include "events.h"
#include "journal.h"
#include "queues.h"

#include <stdio.h>

enum {
  LEAST_TIMEOUT_CODE = 16, /* the firmware's floor: 268 ms */
  RETRY_FOR_EVER = 7,
  FLUSHED = MLX5_CQE_SYNDROME_WR_FLUSH_ERR,
};
#define STALL_NOTED UINT64_MAX

/* Why each QP's last packet went unanswered: it is reported only when its timer runs out. */
static char last_loss[SLOTS_qp][256];

static u64 ack_timeout(const struct qp *qp) { return UINT64_C(4096) << MAX(qp->timeout, LEAST_TIMEOUT_CODE); }

/* From code 2 on the delay doubles every second code; 0 is the longest, where 32 would be. */
static u64 rnr_delay(u32 code) {
  code = code ? code : 32;
  return 10 * MICROSECOND * (code == 1 ? 1 : (u64)(2 + code % 2) << (code / 2 - 1));
}

static void forget_attempts(struct sq *sq) {
  sq->admitted = sq->accepted = sq->awaits_ack = false;
  sq->timeouts = sq->rnr_naks = 0;
  sq->resume_at = sq->stalled_since = 0;
}

void sq_reset(struct qp *qp) {
  qp->sq = (struct sq){.buffer = qp->sq.buffer, .blocks = qp->sq.blocks};
  if (is_mine(&qp->o))
    engine_unpark(qp);
}

void sq_report_drained(struct qp *qp) {
  if (qp->state != IBV_QPS_SQD || !qp->sq.reports_drained || qp->sq.admitted)
    return;
  qp->sq.reports_drained = false;
  event_raise(&qp->o, IBV_EVENT_SQ_DRAINED);
}

static int after_loss(struct qp *qp) {
  snprintf(last_loss[qp->o.index], sizeof *last_loss, "%.*s", (int)sizeof *last_loss - 1, cause);
  qp->sq.awaits_ack = true;
  qp->sq.resume_at = qp->timeout ? now_ns() + ack_timeout(qp) : NEVER;
  if (!qp->timeout) {
    cause_prefix("with timeout 0 the requester waits for ever, and ");
    note(card_of(&qp->o), NOTE_stall, "no acknowledgement", qp->o.index, 0);
  }
  return LOST;
}

static int after_timeout(struct qp *qp) {
  struct card *card = card_of(&qp->o);
  qp->sq.awaits_ack = false;
  if (qp->sq.timeouts++ >= qp->retry_cnt) {
    card->counters[COUNTER_req_transport_retries_exceeded]++;
    return because(MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR,
                   "no acknowledgement came within %" PRIu64
                   " ms, in any of %u tries (retry_cnt %u), because %s",
                   ack_timeout(qp) / MILLISECOND, qp->sq.timeouts, qp->retry_cnt, last_loss[qp->o.index]);
  }
  card->counters[COUNTER_local_ack_timeout_err]++;
  TRACE(card, retry, qp->o.index, qp->sq.timeouts, ack_timeout(qp));
  return DONE;
}

static int after_rnr_nak(struct qp *qp) {
  struct card *card = card_of(&qp->o);
  struct sq *sq = &qp->sq;
  u64 delay = rnr_delay(sq->rnr_code), now = now_ns();
  if (sq->rnr_naks++ >= qp->rnr_retry && qp->rnr_retry != RETRY_FOR_EVER) {
    card->counters[COUNTER_req_rnr_retries_exceeded]++;
    cause_prefix("after %u retries (rnr_retry) %" PRIu64 " us apart (min_rnr_timer %u), ", qp->rnr_retry,
                 delay / MICROSECOND, sq->rnr_code);
    return MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR;
  }
  card->counters[COUNTER_rnr_nak_retry_err]++;
  TRACE(card, rnr_wait, qp->o.index, sq->rnr_naks, delay);
  sq->stalled_since = sq->stalled_since ?: now;
  if (sq->stalled_since != STALL_NOTED && now - sq->stalled_since > SECOND &&
      qp->rnr_retry == RETRY_FOR_EVER) {
    cause_prefix("with rnr_retry 7 the requester retries for ever, and ");
    note(card, NOTE_stall, "receiver not ready", qp->o.index, 0);
    sq->stalled_since = STALL_NOTED;
  }
  /* A forgotten receive must not keep a core busy for good. */
  sq->resume_at = now + (sq->stalled_since == STALL_NOTED ? MAX(delay, 10 * MILLISECOND) : delay);
  return NOT_READY;
}

static void complete(struct qp *qp, const struct request *request, int syndrome) {
  struct card *card = card_of(&qp->o);
  bool failed = syndrome && syndrome != FLUSHED,
       signalled = syndrome || request->flags & MLX5_WQE_CTRL_CQ_UPDATE;
  if (failed) {
    cause_prefix("the %s failed: ", opcode_name(request->opcode));
    note(card, NOTE_completion, syndrome_name(syndrome), qp->o.index, syndrome_status(syndrome));
    card->counters[COUNTER_req_remote_access_errors] += syndrome == MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
    card->counters[COUNTER_req_remote_invalid_request] += syndrome == MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
  } else if (syndrome) {
    qp_note_flush(qp);
  }
  if (lint_watches_buffers())
    lint_executing(qp, signalled);
  struct completion completion = {.qp = qp,
                                  .kind = syndrome ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ,
                                  .opcode = request->opcode,
                                  .syndrome = (u8)syndrome,
                                  .index = qp->sq.done,
                                  .bytes = (u32)request->local.length};
  qp->sq.done += (u16)request->blocks;
  forget_attempts(&qp->sq);
  if (signalled)
    cq_complete(&fabric->cq[qp->send_cq], &completion);
  if (failed && (qp->transport == RC || qp->transport == DCI))
    qp_enter_error(qp);
  else if (failed && qp->state != IBV_QPS_ERR)
    qp_set_state(qp, IBV_QPS_SQE); /* an unreliable QP goes on receiving */
  sq_report_drained(qp);
}

/* Deferring holds each batch of posted work back for a while; a paused card waits for a step. */
static bool admit(struct qp *qp, u16 posted) {
  const struct settings *settings = &card_of(&qp->o)->settings;
  struct sq *sq = &qp->sq;
  bool released = (u16)(sq->released - sq->done - 1) < sq->blocks;
  if (settings->defer_ns && !released) {
    if (!sq->deferred_at) {
      sq->deferred_at = now_ns() + (u64)settings->defer_ns;
      sq->deferred_until = posted;
    }
    if (now_ns() < sq->deferred_at) {
      engine_park(qp, sq->deferred_at);
      return false;
    }
    sq->released = sq->deferred_until;
  } else if (!released) {
    sq->released = sq->done;
  }
  sq->deferred_at = 0;
  if (settings->paused && !sq->steps) {
    sq->held_since = sq->held_since ?: now_ns();
    engine_park(qp, NEVER);
    return false;
  }
  sq->steps = settings->paused ? sq->steps - 1 : 0;
  if (!settings->paused)
    sq->held_since = 0;
  return sq->admitted = true;
}

static int execute(struct qp *qp, const struct request *request, i64 *budget) {
  qp->sq.resume_at = 0;
  int outcome = qp->sq.awaits_ack ? after_timeout(qp) : DONE;
  if (outcome || request->operation == OP_NOP)
    return outcome;
  if (request->operation == OP_UMR)
    return umr_run(qp, request);
  outcome = transport_run(qp, request, budget);
  return outcome == LOST ? after_loss(qp) : outcome == NOT_READY ? after_rnr_nak(qp) : outcome;
}

/* Returns whether the WQE at the head is done with. */
static bool run_head(struct qp *qp, u16 posted, bool umr_only, i64 *budget) {
  static struct request request;
  struct sq *sq = &qp->sq;
  bool flushing = qp->state == IBV_QPS_ERR || qp->state == IBV_QPS_SQE;
  if (!flushing && qp->state != IBV_QPS_RTS && !(qp->state == IBV_QPS_SQD && sq->admitted))
    return false;
  if (*budget <= 0 || (!flushing && sq->resume_at && now_ns() < sq->resume_at)) {
    engine_park(qp, flushing ? 0 : sq->resume_at);
    return false;
  }
  int outcome = wqe_decode(qp, sq->done, (u16)(posted - sq->done), &request);
  if (umr_only && request.operation != OP_UMR)
    return false;
  if (!flushing && !sq->admitted) {
    if (!admit(qp, posted))
      return false;
    TRACE(card_of(&qp->o), wqe, qp->o.index, sq->done, request.opcode, request.local.length, request.flags,
          request.size);
  }
  *budget -= WQE_COST;
  outcome = flushing ? FLUSHED : outcome ? outcome : execute(qp, &request, budget);
  if (outcome >= LOST) {
    engine_park(qp, sq->resume_at);
    return false;
  }
  complete(qp, &request, outcome);
  return true;
}

static void run(struct qp *qp, u16 posted, bool umr_only, i64 *budget) {
  if (card_of(&qp->o)->settings.warn)
    lint_posted(qp, posted);
  else
    qp->sq.linted = posted;
  while (qp->sq.done != posted)
    if (!run_head(qp, posted, umr_only, budget))
      return;
  qp->sq.held_since = 0;
  engine_unpark(qp);
}

void sq_run(struct qp *qp, u16 until, i64 *budget) { run(qp, until, false, budget); }
void sq_run_umrs(struct qp *qp, i64 *budget) { run(qp, sq_posted(qp), true, budget); }

struct qp *sq_step(const struct card *card, u32 qpn) {
  struct qp *oldest = NULL;
  FOR_EACH (qp, qp)
    if (card_of(&qp->o) == card && qp->sq.held_since && !qp->sq.admitted && !qp->sq.steps &&
        (!qpn || qp->o.index == qpn) && (!oldest || qp->sq.held_since < oldest->sq.held_since))
      oldest = qp;
  if (!oldest)
    return NULL;
  i64 budget = DOORBELL_BUDGET;
  oldest->sq.steps = 1;
  if (is_mine(&oldest->o))
    sq_run(oldest, sq_posted(oldest), &budget);
  else
    engine_revisit(oldest);
  return oldest;
}
