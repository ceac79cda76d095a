/* Cards, each with one port, and the two switches that join them: one InfiniBand subnet and one
 * Ethernet segment. A card's addresses follow from its slot. */
#pragma once

#include "fabric.h"

enum { LMC = 2, SM_LID = 1, MAX_GIDS = 16, GRH_BYTES = 40, PHYSICAL_DISABLED = 3, PHYSICAL_UP = 5 };
#define FIRMWARE_VERSION "16.35.0"
#define LINK_LOCAL_PREFIX UINT64_C(0xfe80000000000000)

enum gid_type { GID_IB, GID_ROCE_V1, GID_ROCE_V2 };
struct gid {
  u8 raw[16];
  enum gid_type type;
};
struct label {
  char text[48];
};

struct card *card_plug(bool roce);
void card_unplug(struct card *card);
struct card *card_by_ifindex(u32 ifindex);
void card_set_port_down(struct card *card, bool down);
static inline bool card_present(const struct card *card) { return card->ifindex && !card->unplugged; }

struct label card_name(const struct card *card);
struct label card_node_name(const struct card *card);
struct label card_netdev_name(const struct card *card);
struct label gid_label(const u8 raw[16]);
u64 card_guid(const struct card *card);
u16 card_lid(const struct card *card);
u32 card_gid_slots(const struct card *card);
bool card_gid(const struct card *card, u32 index, struct gid *gid);
enum ibv_mtu card_mtu(const struct card *card);
static inline u32 mtu_bytes(u32 code) { return 128u << code; }

/* What the kernel checks and resolves before a path may be used: 0 or an errno. */
int path_resolve(const struct card *card, const struct path *path);
/* The card that a packet on this path arrives at, or NULL with a cause. */
struct card *path_destination(const struct card *card, const struct path *path);
enum gid_type path_gid_type(const struct card *card, const struct path *path);
void path_make_grh(const struct card *card, const struct path *path, u32 payload, u8 grh[GRH_BYTES]);
void port_count_packets(struct card *from, struct card *to, u32 packets, u64 payload);
