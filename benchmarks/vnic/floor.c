/* The floor under the virtual NIC's latency: two processes that answer each other with one
 * process_vm_writev and nothing else. `floor IOVECS` prints the median of half a round trip, in us. */
#include "timing.h"

#include <stdint.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROUNDS = 20000, CQE = 64 };

static uint8_t payload[4096] __attribute__((aligned(4096))), entry[4096] __attribute__((aligned(4096)));

/* One iovec is a write's data. Three are a send's data, its CQE, and the CQE's last byte. */
static void signal_peer(pid_t peer, int iovecs, uint8_t round) {
  uint8_t data[2 + CQE] = {[1 + CQE] = round};
  struct iovec remote[] = {{payload, 2}, {entry, CQE - 1}, {entry + CQE - 1, 1}};
  struct iovec local = iovecs == 3 ? (struct iovec){data, sizeof data} : (struct iovec){data + 1 + CQE, 1};
  require(process_vm_writev(peer, &local, 1, remote + 3 - iovecs, iovecs, 0) > 0, "process_vm_writev");
}

static void await_peer(uint8_t round) {
  while (__atomic_load_n(&entry[CQE - 1], __ATOMIC_ACQUIRE) != round)
    ;
}

int main(int argc, char **argv) {
  static double halves[ROUNDS];
  int iovecs = argc > 1 && atoi(argv[1]) == 3 ? 3 : 1;
  pid_t parent = getpid();
  prctl(PR_SET_PTRACER, parent);
  pid_t child = fork();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (int i = 0; i < ROUNDS; i++) {
    uint8_t round = (uint8_t)(i % 255 + 1);
    double start = seconds();
    if (child)
      signal_peer(child, iovecs, round);
    await_peer(round);
    if (!child)
      signal_peer(parent, iovecs, round);
    halves[i] = (seconds() - start) / 2;
  }
  if (child && waitpid(child, NULL, 0))
    printf("%f\n", median(halves, ROUNDS) * 1e6);
  return 0;
}
