//! The allocator, and giving its spare memory back.

use std::time::Duration;

use ambit_service::Service;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TRIM_EVERY: Duration = Duration::from_millis(250);

/// mimalloc returns freed pages only in the course of later work, so an idle server would stay as large as at its peak.
pub async fn keep_trimming(service: Service) {
    loop {
        tokio::time::sleep(TRIM_EVERY).await;
        if service.runs_in_hand() == 0 {
            // SAFETY: it takes no pointer, and any thread may call it at any time.
            #[expect(unsafe_code, reason = "mimalloc has no safe wrapper for it")]
            unsafe {
                libmimalloc_sys::mi_collect(true)
            };
        }
    }
}
