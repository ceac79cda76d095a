/* The card's MMU notifier: it learns that this process's memory changes from the libc hooks and, for the
 * calls that glibc makes inside free(), from userfaultfd's events.
 *
 * A thread that causes such an event sleeps, perhaps holding malloc's lock, until the watcher has taken the
 * fabric's lock and read it. That is why nothing may call malloc or free under the fabric's lock. */
#include "journal.h"
#include "keys.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

enum { MMAP_THRESHOLD = 128 << 10 }; /* glibc gives no smaller block a mapping of its own */

static int userfault = -1;
/* A compact copy of this process's MRs, because each munmap is compared with all of them. */
static struct {
  u32 count;
  BITMAP(used, SLOTS_mkey);
  struct range memory[SLOTS_mkey];
} mrs;

bool watch_range(struct process *process, u64 start, u64 end) {
  if (process == self) {
    /* Write-protect mode with no page protected: the events come, and no fault ever does. */
    struct uffdio_register request = {.range = {start, end - start}, .mode = UFFDIO_REGISTER_MODE_WP};
    return userfault < 0 || !syscall(SYS_ioctl, userfault, UFFDIO_REGISTER, &request);
  }
  struct range *last = process->unwatched_count ? &process->unwatched[process->unwatched_count - 1] : NULL;
  if (last && start >= last->start && start <= last->end)
    last->end = MAX(last->end, end);
  else if (process->unwatched_count < COUNT_OF(process->unwatched))
    process->unwatched[process->unwatched_count++] = (struct range){start, end};
  process_wake(process);
  return true;
}

void watch_catch_up(void) {
  for (; self->unwatched_count; self->unwatched_count--) {
    struct range range = self->unwatched[self->unwatched_count - 1];
    watch_range(self, range.start, range.end);
  }
}

void watch_mr(const struct mkey *mr) {
  u64 end = mr->memory + mr->length;
  mrs.memory[mr->o.index] = (struct range){mr->memory, end};
  bit_set(mrs.used, mr->o.index);
  STORE(&mrs.count, mrs.count + 1);
  if (mr->mode == KEY_PINNED && mr->length >= MMAP_THRESHOLD)
    watch_range(self, mr->memory & -PAGE_BYTES, roundup(end, PAGE_BYTES));
}

void watch_forget_mr(const struct mkey *mr) {
  STORE(&mrs.count, mrs.count - bit_test(mrs.used, mr->o.index));
  bit_clear(mrs.used, mr->o.index);
}

static void lose_pinned(struct mkey *mr, u64 start, u64 end) {
  if (!mr->lost_end && card_of(&mr->o)->settings.warn) {
    because(0,
            "the memory at %#" PRIx64 " to %#" PRIx64 " was unmapped or discarded while MR %#x pins it, so "
            "the NIC and the process now see different pages: deregister first",
            start, end, mkey_key(mr));
    note(card_of(&mr->o), NOTE_warning, "pinned memory unmapped", 0, mkey_key(mr));
  }
  pinned_pages_lose(mr, start, end);
}

/* Returns whether any MR covers a part of the range. */
static bool notify(u64 start, u64 end, enum memory_change change) {
  bool covered = false;
  FOR_BITS (index, mrs.used, SLOTS_mkey) {
    u64 from = MAX(start, mrs.memory[index].start), to = MIN(end, mrs.memory[index].end);
    if (from >= to)
      continue;
    struct mkey *mr = &fabric->mkey[index];
    if (mkey_is_odp(mr))
      odp_invalidate(mr, from, to);
    else if (change == MEMORY_UNMAPPED || (change == MEMORY_DISCARDED && !page_is_shared(from)))
      lose_pinned(mr, from, to);
    covered = true;
  }
  return covered;
}

/* Watching a part of a mapping splits it in two, and mremap refuses to cross the seam. */
void memory_unwatch(u64 address, u64 length) {
  struct uffdio_range range = {address, roundup(length, PAGE_BYTES)};
  int saved = errno;
  if (self && userfault >= 0)
    syscall(SYS_ioctl, userfault, UFFDIO_UNREGISTER, &range);
  errno = saved;
}

void memory_changing(u64 address, u64 length, enum memory_change change) {
  if (!self || !LOAD(&mrs.count) || address % PAGE_BYTES)
    return;
  u64 end = roundup(address + length, PAGE_BYTES);
  int saved = errno;
  if (end > address && fabric_lock()) {
    /* The call that follows must not come back as an event, to be counted again. */
    if (notify(address, end, change) && change != MEMORY_PROTECTED)
      memory_unwatch(address, length);
    fabric_unlock();
  }
  errno = saved;
}

static bool next_event(struct uffd_msg *event) {
  return userfault >= 0 && syscall(SYS_read, userfault, event, sizeof *event) == sizeof *event;
}

void watch_drain(void) {
  for (struct uffd_msg event; next_event(&event);)
    if (event.event == UFFD_EVENT_REMAP)
      notify(event.arg.remap.from, event.arg.remap.from + event.arg.remap.len, MEMORY_UNMAPPED);
    else
      notify(event.arg.remove.start, event.arg.remove.end,
             event.event == UFFD_EVENT_UNMAP ? MEMORY_UNMAPPED : MEMORY_DISCARDED);
}

static void *watcher(void *unused) {
  struct pollfd wait = {.fd = userfault, .events = POLLIN};
  while (poll(&wait, 1, -1) < 0 || wait.revents == POLLIN) {
    struct uffd_msg unhandled;
    /* Reading releases the thread that caused the event: its next work request must find it handled. */
    if (fabric_lock()) {
      watch_drain();
      fabric_unlock();
    } else {
      next_event(&unhandled);
    }
  }
  userfault = -1;
  return unused;
}

/* Where the kernel or a container's seccomp profile refuses, only the hooks remain. */
void watch_start(void) {
  struct uffdio_api api = {.api = UFFD_API,
                           .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE |
                                       UFFD_FEATURE_EVENT_REMAP};
  userfault = (int)syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
  if (userfault >= 0 &&
      (syscall(SYS_ioctl, userfault, UFFDIO_API, &api) || thread_start(watcher, NULL, "vnic-mmu"))) {
    sys_close(userfault);
    userfault = -1;
  }
}

void watch_after_fork(void) {
  if (userfault >= 0)
    sys_close(userfault);
  userfault = -1;
  mrs.count = 0;
  memset(mrs.used, 0, sizeof mrs.used);
}
