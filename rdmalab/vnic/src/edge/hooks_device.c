/* ioctl and mmap on a card's node, and the calls that change this process's memory. */
#include "../device/keys.h"
#include "../driver/driver.h"
#include "edge.h"

#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/mman.h>

enum { ADVICE_PAGEOUT = 21, ADVICE_DONTNEED_LOCKED = 24 };

static int hook_ioctl(int fd, unsigned long request, void *argument) {
  if ((u32)request != (u32)RDMA_VERBS_IOCTL)
    return next()->ioctl(fd, request, argument);
  const struct file *device = file_of(fd, FILE_DEVICE);
  if (!device) {
    /* A copy of our node, as ibv_import_device takes, is only /dev/null. It fails as on a kernel that
     * cannot import a context. */
    int result = next()->ioctl(fd, request, argument);
    return result < 0 && errno == ENOTTY && fabric ? fail(EPROTONOSUPPORT) : result;
  }
  attach_to_new_libraries();
  struct driver_reply reply;
  int saved = errno, error = driver_ioctl(device->context, ADDRESS(argument), &reply);
  if (reply.channel_fd >= 0)
    file_adopt(reply.channel_fd, FILE_CHANNEL);
  if (reply.wrap_kind >= 0)
    provider_wrap((enum kind)reply.wrap_kind, reply.user_handle, fd);
  errno = error ? error : saved;
  return error ? -1 : 0;
}
HOOK(ioctl, hook_ioctl);

/* These go straight to the kernel, because an allocator may call them before dlsym can work. */
static void *hook_mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset) {
  const struct file *device = flags & MAP_ANONYMOUS ? NULL : file_of(fd, FILE_DEVICE);
  if (device) {
    int error = driver_mmap(device->context, length, offset, &address);
    return error ? POINTER(fail(error)) : address;
  }
  if (flags & MAP_FIXED)
    memory_changing(ADDRESS(address), length, MEMORY_UNMAPPED);
  return POINTER(syscall(SYS_mmap, address, length, (long)protection, (long)flags, (long)fd, offset));
}
HOOK(mmap, hook_mmap);
HOOK(mmap64, hook_mmap);

static int hook_munmap(void *address, size_t length) {
  memory_changing(ADDRESS(address), length, MEMORY_UNMAPPED);
  return (int)syscall(SYS_munmap, address, length);
}
HOOK(munmap, hook_munmap);

static int hook_madvise(void *address, size_t length, int advice) {
  if (advice == MADV_DONTNEED || advice == ADVICE_DONTNEED_LOCKED)
    memory_changing(ADDRESS(address), length, MEMORY_DISCARDED);
  else if (advice == MADV_REMOVE)
    memory_changing(ADDRESS(address), length, MEMORY_UNMAPPED);
  else if (advice == MADV_FREE || advice == ADVICE_PAGEOUT)
    memory_changing(ADDRESS(address), length, MEMORY_RECLAIMED);
  return (int)syscall(SYS_madvise, address, length, (long)advice);
}
HOOK(madvise, hook_madvise);

static int hook_mprotect(void *address, size_t length, int protection) {
  if (!(protection & PROT_WRITE))
    memory_changing(ADDRESS(address), length, MEMORY_PROTECTED);
  return (int)syscall(SYS_mprotect, address, length, (long)protection);
}
HOOK(mprotect, hook_mprotect);

/* Only afterwards is it known whether the mapping moved. */
static void *hook_mremap(void *old, size_t old_length, size_t length, int flags, void *target) {
  if (!(flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)))
    target = NULL;
  memory_unwatch(ADDRESS(old), old_length);
  if (flags & MREMAP_FIXED)
    memory_changing(ADDRESS(target), length, MEMORY_UNMAPPED);
  void *moved = POINTER(syscall(SYS_mremap, old, old_length, length, (long)flags, target));
  u64 kept = moved == old ? roundup(length, PAGE_BYTES) : 0;
  if (moved != MAP_FAILED && kept < old_length)
    memory_changing(ADDRESS(old) + kept, old_length - kept, MEMORY_UNMAPPED);
  return moved;
}
HOOK(mremap, hook_mremap);
