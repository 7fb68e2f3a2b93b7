// A forked child inherits libgomp's record of a thread pool but not the threads, and would wait for
// them for ever. So it runs serially, as a DataLoader's workers should anyway.
#include <omp.h>
#include <pthread.h>

#include <fstream>
#include <sstream>
#include <string>

#include "kernels/cpu/loops.h"

namespace pmo::cpu {
namespace {

// For a library that is first loaded in the child, after Paddle's own ops have made the pool.
bool ForkedWithoutExec() {
  constexpr unsigned long kForkNoExec = 0x40;  // among the flags, field 9 of proc_pid_stat(5)
  std::string stat, skipped;
  std::getline(std::ifstream("/proc/self/stat"), stat);
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  for (int field = 3; field < 9; ++field) fields >> skipped;
  unsigned long flags = 0;
  fields >> flags;
  return flags & kForkNoExec;
}

bool forked = ForkedWithoutExec();
[[maybe_unused]] const int kNoticesForks = pthread_atfork(nullptr, nullptr, [] { forked = true; });

}  // namespace

int ThreadCount() { return forked ? 1 : omp_get_max_threads(); }

}  // namespace pmo::cpu
