// Runs a command with what is newer than Linux 4.18 refused, as that kernel would refuse it:
// old-kernel COMMAND...

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
// Unless the comparison holds, it skips so many rules.
#define IF(comparison, value, rules) BPF_JUMP(BPF_JMP | comparison | BPF_K, value, 0, rules)
#define REFUSE(code) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | code)
#define REFUSE_OPTION(level, name)                                                               \
  LOAD(nr), IF(BPF_JEQ, SYS_setsockopt, 5), LOAD(args[1]), IF(BPF_JEQ, level, 3), LOAD(args[2]), \
      IF(BPF_JEQ, name, 1), REFUSE(ENOPROTOOPT)

int main(int argc, char** argv) {
  enum { last_call = SYS_rseq, last_advice = 19, udp_gro = 104, ipv6_multicast_all = 29 };
  const unsigned procmap_query = 0xc0686611;
  // clang-format off
  struct sock_filter rules[] = {
      LOAD(nr), IF(BPF_JGT, last_call, 1), REFUSE(ENOSYS),
      IF(BPF_JEQ, SYS_preadv2, 1), REFUSE(EOPNOTSUPP),  // On an eventfd, with RWF_NOWAIT.
      IF(BPF_JEQ, SYS_madvise, 3), LOAD(args[2]), IF(BPF_JGT, last_advice, 1), REFUSE(EINVAL),
      LOAD(nr), IF(BPF_JEQ, SYS_ioctl, 3), LOAD(args[1]), IF(BPF_JEQ, procmap_query, 1), REFUSE(ENOTTY),
      REFUSE_OPTION(IPPROTO_UDP, udp_gro),
      REFUSE_OPTION(IPPROTO_IPV6, ipv6_multicast_all),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  // clang-format on
  const struct sock_fprog filter = {sizeof rules / sizeof rules[0], rules};
  CHECK(argc > 1);
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
  execvp(argv[1], argv + 1);
  perror(argv[1]);
  return 1;
}
