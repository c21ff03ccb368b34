// Where the thread pool's threads may run. These calls to the operating system are in os.cc.
#pragma once

namespace sculler::os {

// Cores in this thread's affinity mask, which the threads that it starts inherit. Unlike
// usable_cores it ignores the cgroup's quota, which lets more threads run in bursts.
int allowed_cores();

// The core that this thread was just running on, or -1.
int current_core();
// Moves this thread from that core to another, if its affinity mask has one. The mask stays.
void leave_core(int core);

}  // namespace sculler::os
