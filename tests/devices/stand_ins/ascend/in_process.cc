// The parts of CANN that must live in the host's process.
#define _GLIBCXX_USE_CXX11_ABI 0
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <string>
#include <thread>

// While the plug-in loads, its own code enters its error messages in this map of GE's.
namespace ge {
struct StatusFactory {
  static StatusFactory *Instance();
  std::map<unsigned, std::string> messages;
};

StatusFactory *StatusFactory::Instance() {
  static auto *factory = new StatusFactory;
  return factory;
}
}  // namespace ge

// From 17 cores on, MindSpore launches kernels from threads of their own, and runs many graphs in
// another way. Those threads spin, so the tests claim as many only where they mean to.
unsigned std::thread::hardware_concurrency() noexcept {
  const char *cores = std::getenv("STAND_IN_CORES");
  return cores ? std::atoi(cores) : 2;
}

// A callback follows the work on its stream, and that has always ended.
extern "C" int aclrtLaunchCallback(void (*callback)(void *), void *argument) {
  callback(argument);
  return 0;
}

// A thread of MindSpore's calls this in a loop to wait for callbacks, and would otherwise spin.
extern "C" int aclrtProcessReport(int) { return usleep(20000); }
