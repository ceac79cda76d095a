/* usage: fuzz SEED ROUNDS
 * Builds valid WQEs and CREATE_MKEY mailboxes, damages some of them, and hands them to the card. Prints how
 * often each outcome came, a line each, and fails if memory that no key lets it write has changed. */
#include "rig.h"

#include <errno.h>
#include <string.h>

enum { KEYS = 12, KEY_BYTES = 1 << 14, ENTRIES_AT = 272, MOST_BYTES = 1024, MODE_KLM = 2, MODE_KSM = 3 };

struct bytes {
  uint8_t data[MOST_BYTES];
  size_t length;
};
struct range {
  uint32_t key;
  uint64_t address;
};

static struct {
  struct mlx5dv_devx_obj *object;
  uint32_t number;
  bool ksm;
} keys[KEYS];
static unsigned completions[32], receives[32], opcodes[256], statuses[256], through_indirect, unfinished;
static bool names_indirect;

static uint32_t below(uint32_t limit) { return (uint32_t)random() % limit; }
static bool one_in(uint32_t many) { return !below(many); }

static void set(uint8_t *place, size_t size, uint64_t value) {
  for (; size--; value >>= 8)
    place[size] = (uint8_t)value;
}

static void add(struct bytes *to, size_t size, uint64_t value) {
  set(to->data + to->length, size, value);
  to->length += size;
}

static void damage(uint8_t *data, size_t length) {
  static const uint64_t edges[] = {0, 1, 3, 63, 0x400, 0xffff, 1u << 30, 1u << 31, UINT32_MAX, UINT64_MAX};
  for (uint32_t left = one_in(3) ? 1 + below(3) : 0; left; left--) {
    size_t size = 1u << below(4), at = below(length / size) * size;
    if (one_in(2))
      data[below(length)] ^= 1 << below(8);
    else
      set(data + at, size, one_in(4) ? (uint64_t)random() : edges[below(sizeof edges / sizeof *edges)]);
  }
}

static struct range some_range(uint32_t length) {
  if (one_in(4)) {
    names_indirect = true;
    return (struct range){keys[below(KEYS)].number, 8 * below(64)};
  }
  uint32_t region = one_in(12) ? below(REGIONS) : below(2);
  return (struct range){rig.keys[region],
                        (uintptr_t)rig.regions[region] + 8 * below((REGION_BYTES - length) / 8)};
}

static uint32_t some_length(void) { return 1 + below(one_in(8) ? 5000 : 200); }

static void add_data(struct bytes *to, uint32_t length) {
  struct range range = some_range(length);
  add(to, 4, length), add(to, 4, range.key), add(to, 8, range.address);
}

/* Eight entries that cover KEY_BYTES: a list, or a repeat block and its strides. */
static void add_entries(struct bytes *to, bool ksm) {
  if (ksm || !one_in(3)) {
    for (int i = 0; i < 8; i++)
      add_data(to, ksm ? 4096 : KEY_BYTES / 8 + below(9));
    return;
  }
  uint32_t size = 1 + below(9);
  add(to, 4, 7 * size), add(to, 4, 0x400), add(to, 4, KEY_BYTES), add(to, 4, 7);
  for (int i = 0; i < 7; i++) {
    struct range range = some_range(REGION_BYTES / 2);
    add(to, 2, size + below(4)), add(to, 2, size), add(to, 4, range.key), add(to, 8, range.address);
  }
}

static void fuzz_mailbox(void) {
  struct bytes in = {.length = ENTRIES_AT};
  uint8_t out[MOST_BYTES] = {0}, *context = in.data + 16;
  bool ksm = one_in(3);
  set(in.data, 2, 0x200);
  context[2] = 0xfc | (ksm ? MODE_KSM : MODE_KLM); /* umr_en, and every right */
  set(context + 4, 4, 0xffffff00 | below(256));
  set(context + 12, 4, 1 << 24 /* en_rinval */ | rig.pdn);
  set(context + 24, 8, KEY_BYTES);
  set(context + 52, 4, 8);
  context[59] = ksm ? 12 : 0;
  set(in.data + 96, 4, 8);
  add_entries(&in, ksm);
  damage(in.data, 104);
  damage(in.data + ENTRIES_AT, in.length - ENTRIES_AT);
  struct mlx5dv_devx_obj *made =
      mlx5dv_devx_obj_create(rig.context, in.data, one_in(30) ? below(in.length) : in.length, out, 16);
  if (!made) {
    REQUIRE(errno == EREMOTEIO ? out[0] : errno == EINVAL || errno == EOPNOTSUPP);
    statuses[out[0]] += errno == EREMOTEIO;
    return;
  }
  statuses[0]++;
  uint32_t slot = below(KEYS), index = out[9] << 16 | out[10] << 8 | out[11];
  REQUIRE(!keys[slot].object || !mlx5dv_devx_obj_destroy(keys[slot].object));
  keys[slot].object = made, keys[slot].number = index << 8 | context[7], keys[slot].ksm = ksm;
  uint8_t query[16] = {0x02, 0x01};
  set(query + 8, 4, index);
  damage(query, sizeof query);
  mlx5dv_devx_obj_query(made, query, sizeof query, out, below(sizeof out));
  set(query, 8, UINT64_C(0x100) << 48 | below(8));
  mlx5dv_devx_general_cmd(rig.context, query, sizeof query, out, below(sizeof out));
}

static void add_umr(struct bytes *wqe) {
  uint32_t slot = below(KEYS);
  bool is_inline = !one_in(5);
  set(wqe->data + 12, 4, keys[slot].number);
  wqe->data[16] = is_inline ? MLX5_WQE_UMR_CTRL_FLAG_INLINE : 0;
  set(wqe->data + 20, 2, 8);
  set(wqe->data + 24, 8, 0x203c6041);
  wqe->data[66] = 0x7c;
  set(wqe->data + 68, 4, 0xffffff00 | (keys[slot].number & 0xff));
  set(wqe->data + 88, 8, KEY_BYTES);
  wqe->length = 128;
  if (is_inline) {
    add_entries(wqe, keys[slot].ksm);
    return;
  }
  struct bytes list = {.length = 0};
  add_entries(&list, keys[slot].ksm);
  memcpy(rig.regions[PINNED], list.data, list.length);
  add(wqe, 4, list.length), add(wqe, 4, rig.keys[PINNED]), add(wqe, 8, (uintptr_t)rig.regions[PINNED]);
}

static void add_message(struct bytes *wqe, const struct lane *lane, uint8_t opcode) {
  bool atomic = opcode == MLX5_OPCODE_ATOMIC_CS || opcode == MLX5_OPCODE_ATOMIC_FA;
  bool reads = atomic || opcode == MLX5_OPCODE_RDMA_READ;
  set(wqe->data + 12, 4, keys[below(KEYS)].number);
  if (lane->kind >= UD) {
    add(wqe, 8, lane->kind == UD ? (uint64_t)QKEY << 32 : QKEY);
    add(wqe, 4, MLX5_EXTENDED_UD_AV | lane->responder->qp_num), add(wqe, 4, rig.lid);
    wqe->length += 32;
  }
  if (reads || opcode == MLX5_OPCODE_RDMA_WRITE || opcode == MLX5_OPCODE_RDMA_WRITE_IMM) {
    struct range range = some_range(KEY_BYTES);
    add(wqe, 8, range.address), add(wqe, 4, range.key), add(wqe, 4, 0);
  }
  if (atomic) {
    add(wqe, 8, below(3)), add(wqe, 8, below(3));
    add_data(wqe, 8);
    return;
  }
  for (uint32_t left = below(5); left; left--) {
    uint32_t length = below(100);
    if (reads || !one_in(4)) {
      add_data(wqe, some_length());
      continue;
    }
    add(wqe, 4, MLX5_INLINE_SEG | length);
    wqe->length = (wqe->length + length + 15) / 16 * 16;
  }
}

static void post_receive(const struct lane *lane) {
  struct ibv_sge list[4];
  struct ibv_recv_wr request = {.sg_list = list, .num_sge = 1 + below(4)}, *bad;
  for (int i = 0; i < request.num_sge; i++) {
    uint32_t length = one_in(3) ? some_length() : 6000;
    struct range range = some_range(length);
    list[i] = (struct ibv_sge){range.address, length, range.key};
  }
  damage((uint8_t *)list, request.num_sge * sizeof *list);
  if (lane->responder->srq) /* a full queue refuses, which is as good */
    ibv_post_srq_recv(rig.srq, &request, &bad);
  else
    ibv_post_recv(lane->responder, &request, &bad);
}

static void store(const struct lane *lane, const struct bytes *wqe, uint16_t first_block) {
  uint8_t *queue = lane->queue.sq.buf;
  for (size_t at = 0; at < wqe->length; at += 64)
    memcpy(queue + (first_block + at / 64) % lane->queue.sq.wqe_cnt * 64, wqe->data + at, 64);
}

static void ring(struct lane *lane, const struct bytes *wqe) {
  store(lane, wqe, lane->posted);
  lane->posted += one_in(100) ? 1 + below(2 * lane->queue.sq.wqe_cnt) : (wqe->length + 63) / 64;
  __atomic_store_n(&lane->queue.dbrec[MLX5_SND_DBR], htobe32(lane->posted), __ATOMIC_RELEASE);
  __atomic_store_n((uint64_t *)lane->queue.bf.reg, htobe64(lane->requester->qp_num << 8), __ATOMIC_SEQ_CST);
}

/* Returns the first one's status, or -1 if there is none. */
static int drain(struct ibv_cq *cq, unsigned *counts) {
  int first = -1;
  for (struct ibv_wc completion; ibv_poll_cq(cq, 1, &completion) > 0; counts[completion.status]++)
    first = first < 0 ? (int)completion.status : first;
  return first;
}

static void fuzz_wqe(void) {
  static const uint8_t choices[] = {
      MLX5_OPCODE_SEND,           MLX5_OPCODE_SEND_IMM,   MLX5_OPCODE_UMR,       MLX5_OPCODE_RDMA_WRITE,
      MLX5_OPCODE_RDMA_WRITE_IMM, MLX5_OPCODE_SEND_INVAL, MLX5_OPCODE_RDMA_READ, MLX5_OPCODE_ATOMIC_CS,
      MLX5_OPCODE_ATOMIC_FA,      MLX5_OPCODE_NOP};
  struct lane *lane = &rig.lanes[below(LANES)];
  uint8_t opcode = choices[below(lane->kind == UD ? 4 : lane->kind == UC ? 7 : sizeof choices)];
  struct bytes wqe = {.length = 16};
  if (!one_in(3))
    post_receive(lane);
  names_indirect = false;
  if (opcode == MLX5_OPCODE_UMR)
    add_umr(&wqe);
  else
    add_message(&wqe, lane, opcode);
  set(wqe.data, 4, (uint32_t)lane->posted << 8 | opcode);
  set(wqe.data + 4, 4, lane->requester->qp_num << 8 | wqe.length / 16);
  wqe.data[11] = MLX5_WQE_CTRL_CQ_UPDATE;
  damage(wqe.data, wqe.length);
  uint16_t first_block = lane->posted;
  ring(lane, &wqe);
  bool healthy =
      rig_state(lane->requester) == IBV_QPS_RTS; /* a command comes after what was rung before it */
  int status = drain(rig.send_cq, completions);
  if (status < 0) { /* lost, long or unsignalled: change it under the card's hands, then give it up */
    unfinished++;
    damage(wqe.data, wqe.length);
    store(lane, &wqe, first_block);
  } else if (!status) {
    opcodes[wqe.data[3]]++;
    through_indirect += names_indirect && lane->kind <= RC_WITH_SRQ && opcode == MLX5_OPCODE_RDMA_READ;
  }
  if (drain(rig.recv_cq, receives) > 0 || status || !healthy) {
    rig_connect(lane);
    drain(rig.send_cq, completions);
  }
}

static void print(const char *name, const unsigned *counts, int many) {
  for (int i = 0; i < many; i++)
    if (counts[i])
      printf("%s %d %u\n", name, i, counts[i]);
}

int main(int count, char **arguments) {
  REQUIRE(count == 3);
  srandom((unsigned)atoi(arguments[1]));
  setenv("MLX5_DEBUG_FILE", "/dev/null", 1); /* libmlx5 prints every failed CQE */
  rig_open();
  for (int left = atoi(arguments[2]); left > 0; left--)
    (one_in(6) ? fuzz_mailbox : fuzz_wqe)();
  print("completion", completions, 32);
  print("receive", receives, 32);
  print("opcode", opcodes, 256);
  print("firmware", statuses, 256);
  print("indirect", &through_indirect, 1);
  print("unfinished", &unfinished, 1);
  REQUIRE(rig_guards_intact());
  return 0;
}
