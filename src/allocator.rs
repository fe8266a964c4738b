//! The allocator.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the bindings do not name. mimalloc never renumbers its options.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

/// By default freed pages go back only in the course of later work, so an idle server stays as large as at its peak.
///
/// Call it before a second thread starts.
pub fn return_freed_pages_at_once() {
    // SAFETY: it stores one number, which no other thread can be reading yet.
    #[expect(unsafe_code, reason = "mimalloc has no safe wrapper for its options")]
    unsafe {
        libmimalloc_sys::mi_option_set_default(PURGE_DELAY, 0)
    };
}
