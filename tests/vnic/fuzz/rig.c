#include "rig.h"

#include <string.h>
#include <sys/mman.h>

enum { GUARD = 0xa5, ARENA_BYTES = (2 * REGIONS + 1) * REGION_BYTES };
enum { REMOTE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC };

struct rig rig;

static void register_regions(void) {
  const unsigned writable = REMOTE | IBV_ACCESS_LOCAL_WRITE;
  const unsigned access[REGIONS] = {[PINNED] = writable,
                                    [ON_DEMAND] = writable | IBV_ACCESS_ON_DEMAND,
                                    [HALF_UNMAPPED] = writable | IBV_ACCESS_ON_DEMAND,
                                    [READ_ONLY] = IBV_ACCESS_REMOTE_READ,
                                    [IMPLICIT_READ_ONLY] = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_ON_DEMAND,
                                    [OTHER_PD] = writable};
  rig.arena = mmap(NULL, ARENA_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(rig.arena != MAP_FAILED);
  memset(rig.arena, GUARD, ARENA_BYTES);
  for (int i = 0; i < REGIONS; i++) {
    uint8_t *start = rig.regions[i] = rig.arena + (2 * i + 1) * REGION_BYTES;
    if (i < READ_ONLY)
      memset(start, i, REGION_BYTES);
    if (i == HALF_UNMAPPED)
      REQUIRE(!mprotect(start, REGION_BYTES / 2, PROT_NONE));
    bool implicit = i == IMPLICIT_READ_ONLY;
    struct ibv_mr *mr = ibv_reg_mr(i == OTHER_PD ? ibv_alloc_pd(rig.context) : rig.pd,
                                   implicit ? NULL : start, implicit ? SIZE_MAX : REGION_BYTES, access[i]);
    REQUIRE(mr);
    rig.keys[i] = mr->lkey;
  }
}

bool rig_guards_intact(void) {
  for (int at = 0; at < ARENA_BYTES; at++) {
    int slot = at / REGION_BYTES;
    if ((slot % 2 == 0 || slot / 2 >= READ_ONLY) && rig.arena[at] != GUARD)
      return false;
  }
  return true;
}

static struct ibv_qp *create_qp(enum lane_kind kind, bool responds) {
  static const enum ibv_qp_type types[] = {IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_DRIVER};
  bool shared = responds && (kind == RC_WITH_SRQ || kind == DC);
  struct ibv_qp_init_attr_ex init = {.qp_type = types[kind],
                                     .send_cq = rig.send_cq,
                                     .recv_cq = rig.recv_cq,
                                     .srq = shared ? rig.srq : NULL,
                                     .comp_mask = IBV_QP_INIT_ATTR_PD,
                                     .pd = rig.pd};
  struct mlx5dv_qp_init_attr mlx5 = {.comp_mask = kind == DC ? MLX5DV_QP_INIT_ATTR_MASK_DC : 0};
  mlx5.dc_init_attr.dc_type = responds ? MLX5DV_DCTYPE_DCT : MLX5DV_DCTYPE_DCI;
  mlx5.dc_init_attr.dct_access_key = responds ? QKEY : 0;
  if (!responds)
    init.cap = (struct ibv_qp_cap){.max_send_wr = QUEUE_DEPTH, .max_send_sge = 4};
  else if (!shared)
    init.cap = (struct ibv_qp_cap){.max_recv_wr = QUEUE_DEPTH, .max_recv_sge = 4};
  struct ibv_qp *qp = mlx5dv_create_qp(rig.context, &init, &mlx5);
  REQUIRE(qp);
  return qp;
}

static void bring_up(struct ibv_qp *qp, uint32_t peer, const int masks[3]) {
  struct ibv_qp_attr attr = {.port_num = 1,
                             .qkey = QKEY,
                             .qp_access_flags = REMOTE,
                             .path_mtu = IBV_MTU_4096,
                             .dest_qp_num = peer,
                             .ah_attr = {.dlid = rig.lid, .port_num = 1},
                             .max_rd_atomic = 1,
                             .max_dest_rd_atomic = 1,
                             .timeout = 14};
  if (qp->state != IBV_QPS_RESET)
    REQUIRE(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
  for (int step = 0; step < 3 && masks[step]; step++) {
    attr.qp_state = IBV_QPS_INIT + step;
    REQUIRE(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | masks[step]));
  }
}

void rig_connect(struct lane *lane) {
  enum {
    PORT = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
    OPEN = PORT | IBV_QP_ACCESS_FLAGS,
    PATH = IBV_QP_AV | IBV_QP_PATH_MTU,
    PEER = PATH | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
    RETRIES = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
    SERVES = PEER | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
  };
  static const int dct[3] = {OPEN, PATH | IBV_QP_MIN_RNR_TIMER};
  static const int masks[LANES][3] = {{OPEN, SERVES, RETRIES},
                                      {OPEN, SERVES, RETRIES},
                                      {OPEN, PEER, IBV_QP_SQ_PSN},
                                      {PORT | IBV_QP_QKEY, IBV_QP_STATE, IBV_QP_SQ_PSN},
                                      {PORT, PATH, RETRIES}};
  bring_up(lane->requester, lane->responder->qp_num, masks[lane->kind]);
  if (lane->kind != DC || lane->responder->state == IBV_QPS_RESET)
    bring_up(lane->responder, lane->requester->qp_num, lane->kind == DC ? dct : masks[lane->kind]);
  lane->posted = 0;
}

enum ibv_qp_state rig_state(struct ibv_qp *qp) {
  struct ibv_qp_attr attr;
  struct ibv_qp_init_attr init;
  REQUIRE(!ibv_query_qp(qp, &attr, IBV_QP_STATE, &init));
  return attr.qp_state;
}

void rig_open(void) {
  struct ibv_device **devices = ibv_get_device_list(NULL);
  REQUIRE(devices && *devices && !strncmp((*devices)->name, "mlx5_v", 6)); /* never a real card */
  rig.context = mlx5dv_open_device(*devices, &(struct mlx5dv_context_attr){MLX5DV_CONTEXT_FLAGS_DEVX, 0});
  REQUIRE(rig.context && (rig.pd = ibv_alloc_pd(rig.context)));
  struct ibv_port_attr port;
  struct mlx5dv_pd pd = {0};
  REQUIRE(!ibv_query_port(rig.context, 1, &port));
  REQUIRE(!mlx5dv_init_obj(&(struct mlx5dv_obj){.pd = {rig.pd, &pd}}, MLX5DV_OBJ_PD));
  rig.lid = port.lid;
  rig.pdn = pd.pdn;
  REQUIRE(rig.send_cq = ibv_create_cq(rig.context, 255, NULL, NULL, 0));
  REQUIRE(rig.recv_cq = ibv_create_cq(rig.context, 255, NULL, NULL, 0));
  REQUIRE(rig.srq = ibv_create_srq(rig.pd, &(struct ibv_srq_init_attr){.attr = {QUEUE_DEPTH, 4, 0}}));
  register_regions();
  for (enum lane_kind kind = 0; kind < LANES; kind++) {
    struct lane *lane = &rig.lanes[kind];
    *lane =
        (struct lane){.kind = kind, .requester = create_qp(kind, false), .responder = create_qp(kind, true)};
    REQUIRE(!mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {lane->requester, &lane->queue}}, MLX5DV_OBJ_QP));
    rig_connect(lane);
  }
}
