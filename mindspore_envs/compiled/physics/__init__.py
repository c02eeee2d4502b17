"""MuJoCo's C library beneath a kernel."""
