//! The settings of the C allocator.

/// Left to itself, glibc comes to keep up to 64 MiB of freed memory for each thread, which no budget would see.
/// It also gives each thread a heap of its own, whose free space no other thread can use.
pub fn return_freed_memory() {
    // SAFETY: each sets a number, under the allocator's own lock.
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code)]
    unsafe {
        nix::libc::mallopt(nix::libc::M_MMAP_THRESHOLD, 256 << 10);
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1);
    }
}
