// Python only notes a SIGINT, and acts on it when the main thread next runs Python code. One that
// waits for a peer, a GPU or a future never would. So the engine is told too, and ends such waits.
#pragma once

namespace mycoll::backend {

// Puts a handler in front of Python's, if that would raise KeyboardInterrupt. A program with a
// handler of its own may mean to go on, and setting one removes ours. The GIL must be held.
void hook_ctrl_c();

// The same in the background, if ours is gone: some libraries swap the handler for a while.
void renew_ctrl_c_hook();

}  // namespace mycoll::backend
