// Python only notes a SIGINT, and acts on it when the main thread next runs Python code. A main
// thread that waits for a peer, a GPU or a future never would. So a hook tells the engine too,
// which ends such waits.
#pragma once

namespace mycoll::backend {

// Installs a SIGINT handler in front of Python's, if that is the default one, which raises
// KeyboardInterrupt. A program with a handler of its own may mean to go on, so it is left alone,
// and setting one later removes the hook. The GIL must be held.
void hook_ctrl_c();

// Runs hook_ctrl_c() on a callback thread if the hook is gone, as happens when a library swaps the
// handler for a while and then restores Python's. Needs no GIL.
void renew_ctrl_c_hook();

}  // namespace mycoll::backend
