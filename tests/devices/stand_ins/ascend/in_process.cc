// The parts of CANN that must live in the host's process.
#define _GLIBCXX_USE_CXX11_ABI 0
#include <unistd.h>

#include <map>
#include <string>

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

// A callback follows the work on its stream, and that has always ended.
extern "C" int aclrtLaunchCallback(void (*callback)(void *), void *argument) {
  callback(argument);
  return 0;
}

// A thread of MindSpore's calls this in a loop to wait for callbacks, and would otherwise spin.
extern "C" int aclrtProcessReport(int) { return usleep(20000); }
