/* What the fuzzer plays with: memory under keys of every kind, and a pair of QPs of each transport. */
#pragma once

#include <infiniband/mlx5dv.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

enum { REGION_BYTES = 1 << 16, QKEY = 0x1234, QUEUE_DEPTH = 16 };
/* The first two work. Nothing may write to the last three, nor between the regions. */
enum { PINNED, ON_DEMAND, HALF_UNMAPPED, READ_ONLY, IMPLICIT_READ_ONLY, OTHER_PD, REGIONS };
enum lane_kind { RC, RC_WITH_SRQ, UC, UD, DC, LANES };

struct lane {
  enum lane_kind kind;
  struct ibv_qp *requester, *responder;
  struct mlx5dv_qp queue;
  uint16_t posted;
};

struct rig {
  struct ibv_context *context;
  struct ibv_pd *pd;
  uint32_t pdn;
  uint16_t lid;
  struct ibv_cq *send_cq, *recv_cq;
  struct ibv_srq *srq;
  uint8_t *arena, *regions[REGIONS];
  uint32_t keys[REGIONS];
  struct lane lanes[LANES];
};

extern struct rig rig;

void rig_open(void);
/* Resets the lane's QPs, whatever has become of them, and brings them up again. */
void rig_connect(struct lane *lane);
enum ibv_qp_state rig_state(struct ibv_qp *qp);
bool rig_guards_intact(void);
