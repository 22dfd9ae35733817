//! Hints to the processor and the kernel. Each is a no-op where it is not available.

use std::mem::MaybeUninit;

/// How many rows ahead a loop prefetches: enough to cover a trip to main memory.
pub const PREFETCH_DISTANCE: usize = 64;

/// Data smaller than this stays in the second-level cache, where a prefetch only costs time.
pub const CACHED_BYTES: usize = 512 << 10;

/// Starts loading `items[index]`. An index out of bounds is harmless.
#[inline(always)]
pub fn prefetch<T>(items: &[T], index: usize) {
    prefetch_line(items.as_ptr().wrapping_add(index).cast());
}

/// Like [`prefetch`], for an item that may lie across two cache lines.
#[inline(always)]
pub fn prefetch_whole<T>(items: &[T], index: usize) {
    let first: *const u8 = items.as_ptr().wrapping_add(index).cast();
    prefetch_line(first);
    prefetch_line(first.wrapping_add(size_of::<T>() - 1));
}

#[inline(always)]
fn prefetch_line(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever the address, and every x86-64 has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, whatever the address, and changes no register.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Asks for huge pages under memory that is about to be filled and then read at random.
pub fn advise_huge_pages(memory: &mut [MaybeUninit<u8>]) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = memory.as_ptr().align_offset(HUGE_PAGE).min(memory.len());
    let aligned = &mut memory[skipped..];
    let length = aligned.len() / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        #[cfg(target_os = "linux")]
        // SAFETY: the range lies inside `memory`, and this advice leaves its contents alone.
        unsafe {
            libc::madvise(aligned.as_mut_ptr().cast(), length, libc::MADV_HUGEPAGE);
        }
    }
}

/// Runs `kernel`, compiled for the vector and bit instructions of recent x86 processors if this is
/// one. Only code that is inlined into `kernel` gains.
#[inline(always)]
pub fn with_newer_instructions<T>(kernel: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
        fn with_avx2<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        #[target_feature(enable = "avx512f,avx512dq,avx512vl,avx512bw,bmi1,bmi2,popcnt")]
        fn with_avx512<T>(kernel: impl FnOnce() -> T) -> T {
            kernel()
        }
        use std::arch::is_x86_feature_detected as has;
        if has!("avx2") && has!("bmi1") && has!("bmi2") && has!("popcnt") {
            // The processors without VBMI2 slow their clocks for AVX-512.
            let has_avx512 =
                has!("avx512f") && has!("avx512dq") && has!("avx512vl") && has!("avx512bw");
            if has_avx512 && has!("avx512vbmi2") {
                // SAFETY: the processor has just been found to have these features.
                return unsafe { with_avx512(kernel) };
            }
            // SAFETY: the processor has just been found to have these features.
            return unsafe { with_avx2(kernel) };
        }
    }
    kernel()
}
