"""The backend as torch sees it: loading the native code, joining a group, the public functions."""
