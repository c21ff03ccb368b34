// Where the thread pool's threads may run. This call to the operating system is in os.cc.
#pragma once

namespace sculler::os {

// Cores in this thread's affinity mask, which the threads that it starts inherit. Unlike
// usable_cores it ignores the cgroup's quota, which lets more threads run in bursts.
int allowed_cores();

}  // namespace sculler::os
