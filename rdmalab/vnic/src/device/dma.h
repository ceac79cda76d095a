/* Moving bytes. All of it goes through process_vm_readv and process_vm_writev, also within one process,
 * because they turn a wild address into an error. */
#pragma once

#include "fabric.h"

#include <sys/uio.h>

enum { MAX_SPANS = 1000, SCRATCH_BYTES = 1 << 16 };

struct spans {
  u32 count;
  u64 bytes;
  struct iovec list[MAX_SPANS + 2]; /* a CQE may ride along, in two parts */
};

static inline void spans_clear(struct spans *spans) { spans->count = 0, spans->bytes = 0; }
static inline void spans_add(struct spans *spans, u64 address, u64 length) {
  spans->list[spans->count++] = (struct iovec){POINTER(address), length};
  spans->bytes += length;
}

enum dma_status { DMA_DONE, DMA_LOCAL_FAULT, DMA_REMOTE_FAULT, DMA_PEER_GONE };

/* Copies as much as the shorter list holds. `local` is in this process. */
enum dma_status dma_copy(const struct spans *local, const struct process *peer, const struct spans *remote,
                         bool outbound);
bool dma_read(const struct process *process, u64 address, void *data, size_t length);
bool dma_write(const struct process *process, u64 address, const void *data, size_t length);
/* Reads a doorbell record, which the driver has checked. */
u32 dma_read_doorbell(const struct process *process, u64 address);
/* Makes the pages present, as get_user_pages would. */
bool dma_populate(const struct process *process, u64 address, u64 length, bool write);
