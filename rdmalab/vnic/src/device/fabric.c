#include "fabric.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>

enum { LOCK_SPINS = 400, STOPPED_CHECKS = 20 };
enum { FIRST_QUIET_FD = 200 }; /* above those that shell scripts redirect */
#define LOCK_NAP (100 * MILLISECOND)

struct fabric *fabric;
struct process *self;
u32 page_shift = 12;

static char address[96];
static __thread bool holding __attribute__((tls_model("initial-exec")));

static struct fabric *map_fabric(int fd) {
  page_shift = (u32)__builtin_ctzl((unsigned long)sysconf(_SC_PAGESIZE));
  struct fabric *mapped = sys_map(sizeof *mapped, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd);
  if (mapped)
    syscall(SYS_madvise, mapped, sizeof *mapped, MADV_DONTDUMP);
  return mapped;
}

/* The token tells our memfd from whatever else has come to have that descriptor or pid. */
static struct fabric *map_if_ours(int fd, u64 token) {
  u64 header[2];
  bool ours = syscall(SYS_pread64, fd, header, sizeof header, 0L) == sizeof header &&
              header[0] == sizeof *fabric && header[1] == token;
  return ours ? map_fabric(fd) : NULL;
}

/* The address is TOKEN:PID:FD. We have either inherited the descriptor, or borrow the founder's. */
static struct fabric *join(const char *named) {
  u64 token;
  int founder, fd;
  char path[48];
  if (sscanf(named, "%" SCNx64 ":%d:%d", &token, &founder, &fd) != 3)
    return NULL;
  struct fabric *joined = map_if_ours(fd, token);
  snprintf(path, sizeof path, "/proc/%d/fd/%d", founder, fd);
  if (!joined && (fd = sys_open(path, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NONBLOCK)) >= 0) {
    joined = map_if_ours(fd, token);
    sys_close(fd);
  }
  return joined;
}

bool fabric_reachable(void) {
  if (LOAD(&fabric))
    return true;
  int saved = errno;
  const char *named = getenv(FABRIC_VARIABLE);
  struct fabric *joined = named ? join(named) : NULL, *none = NULL;
  if (joined && __atomic_compare_exchange_n(&fabric, &none, joined, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
    snprintf(address, sizeof address, "%s", named);
  else if (joined)
    syscall(SYS_munmap, joined, sizeof *joined);
  errno = saved;
  return fabric;
}

static void init_shared_mutex(pthread_mutex_t *mutex) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(mutex, &attributes);
}

int fabric_found(void) {
  int fd = (int)syscall(SYS_memfd_create, "rdmalab-vnic", MFD_CLOEXEC);
  if (fd < 0)
    return errno;
  int high = fcntl(fd, F_DUPFD_CLOEXEC, FIRST_QUIET_FD);
  if (high >= 0) {
    sys_close(fd);
    fd = high;
  }
  struct fabric *made = ftruncate(fd, sizeof *made) ? NULL : map_fabric(fd);
  if (!made || getrandom(&made->token, sizeof made->token, 0) < 0) {
    int error = errno;
    sys_close(fd);
    return error;
  }
  made->size = sizeof *made;
  made->founder = getpid();
  init_shared_mutex(&made->lock);
  snprintf(address, sizeof address, "%" PRIx64 ":%d:%d", made->token, made->founder, fd);
  STORE(&fabric, made);
  return 0;
}

const char *fabric_address(void) { return address; }

static bool is_stopped(pid_t pid) {
  char path[32], status[256];
  snprintf(path, sizeof path, "/proc/%d/stat", pid);
  sys_read_file(path, status, sizeof status);
  const char *name_end = strrchr(status, ')');
  return name_end && name_end[1] && (name_end[2] == 'T' || name_end[2] == 't');
}

static void relax(void) {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

/* A small operation holds the lock for about a microsecond, far less than a sleep and a wake-up take. */
static int wait_for_lock(void) {
  int status = EBUSY;
  for (int spin = 0; spin < LOCK_SPINS && status == EBUSY; spin++) {
    relax();
    if (!LOAD(&fabric->holder))
      status = pthread_mutex_trylock(&fabric->lock);
  }
  if (status != EBUSY)
    return status;
  int saved = errno;
  __atomic_add_fetch(&fabric->waiters, 1, __ATOMIC_RELAXED);
  for (int stopped = 0; stopped < STOPPED_CHECKS; stopped = is_stopped(fabric->holder) ? stopped + 1 : 0) {
    struct timespec deadline = as_timespec(clock_ns(CLOCK_REALTIME) + LOCK_NAP);
    if ((status = pthread_mutex_timedlock(&fabric->lock, &deadline)) != ETIMEDOUT)
      break;
  }
  __atomic_sub_fetch(&fabric->waiters, 1, __ATOMIC_RELAXED);
  errno = saved;
  return status;
}

bool fabric_lock(void) {
  if (holding)
    return false;
  holding = true;
  int status = pthread_mutex_trylock(&fabric->lock);
  if (status == EBUSY)
    status = wait_for_lock();
  if (status && status != EOWNERDEAD)
    return holding = false;
  STORE(&fabric->holder, self ? self->pid : getpid());
  if (status == EOWNERDEAD) {
    pthread_mutex_consistent(&fabric->lock);
    processes_reap();
  }
  return true;
}

void fabric_unlock(void) {
  STORE(&fabric->holder, 0);
  pthread_mutex_unlock(&fabric->lock);
  holding = false;
}

/* The mutex is not fair, and a NIC thread with gigabytes to move would take it straight back. */
void fabric_let_waiters_in(void) {
  for (int turn = 0; turn < 100 && LOAD(&fabric->waiters) && !LOAD(&fabric->holder); turn++)
    sched_yield();
}

/* Called by the NIC thread, which keeps `alive` locked for as long as the process lives. */
struct process *process_claim(void) {
  processes_reap();
  for (struct process *process = fabric->processes; process < fabric->processes + MAX_PROCESSES; process++)
    if (!process->pid) {
      memset(process, 0, sizeof *process);
      init_shared_mutex(&process->alive);
      pthread_mutex_lock(&process->alive);
      process->pid = getpid();
      return process;
    }
  return NULL;
}

/* A pid alone would not do: after an exec, or once reused, it names memory that is none of ours. */
bool process_alive(struct process *process) {
  int owner = LOAD(&process->alive.__data.__lock);
  return process->pid && owner & FUTEX_TID_MASK && !(owner & FUTEX_OWNER_DIED);
}

void process_wake(struct process *process) {
  __atomic_add_fetch(&process->bell, 1, __ATOMIC_RELEASE);
  if (process->wakes_at)
    syscall(SYS_futex, &process->bell, FUTEX_WAKE, 1, NULL, NULL, 0);
  process->wakes_at = 0;
}

void processes_reap(void) {
  for (struct process *process = fabric->processes; process < fabric->processes + MAX_PROCESSES; process++)
    if (process->pid && !process_alive(process)) {
      process_destroy_objects(process);
      process->pid = 0;
    }
}

int thread_start(void *(*run)(void *), void *argument, const char *name) {
  sigset_t all, before;
  pthread_t thread;
  sigfillset(&all); /* signals, an interrupt above all, belong to the application's threads */
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int error = pthread_create(&thread, NULL, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (!error) {
    pthread_setname_np(thread, name);
    pthread_detach(thread);
  }
  return error;
}
