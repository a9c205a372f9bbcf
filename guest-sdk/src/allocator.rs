//! A free list for each small size, in front of the standard allocator.
//!
//! Functions make and drop a few short strings for every element, which costs the standard allocator more than most
//! functions' own logic.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr;

const STEP: usize = 16;
const CLASSES: usize = 16;
/// Bounds the memory that one size can keep from the others.
const MOST_KEPT: u32 = 4096;

struct FreeList {
    head: Cell<*mut u8>,
    length: Cell<u32>,
}

pub struct Allocator([FreeList; CLASSES]);

// SAFETY: a component has one thread.
unsafe impl Sync for Allocator {}

impl Allocator {
    pub const fn empty() -> Allocator {
        Allocator([const { FreeList { head: Cell::new(ptr::null_mut()), length: Cell::new(0) } }; CLASSES])
    }

    /// The list for a small layout, and the layout of every block on that list.
    #[inline(always)]
    fn class(&self, layout: Layout) -> Option<(&FreeList, Layout)> {
        let index = layout.size().wrapping_sub(1) / STEP;
        let list = self.0.get(index).filter(|_| layout.align() <= 8)?;
        Some((list, Layout::from_size_align((index + 1) * STEP, 8).ok()?))
    }
}

/// Out of line, so that the common path is small enough to inline.
#[cold]
#[inline(never)]
unsafe fn system_alloc(layout: Layout) -> *mut u8 {
    // SAFETY: the caller keeps the contract of `GlobalAlloc::alloc`.
    unsafe { System.alloc(layout) }
}

#[cold]
#[inline(never)]
unsafe fn system_dealloc(block: *mut u8, layout: Layout) {
    // SAFETY: the caller keeps the contract of `GlobalAlloc::dealloc`.
    unsafe { System.dealloc(block, layout) }
}

// SAFETY: every block comes from `System` with its class's layout, which is large and aligned enough for the caller
// and for the link that a free block holds. A block is on a list only between `dealloc` and the next `alloc`.
unsafe impl GlobalAlloc for Allocator {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: see above.
        unsafe {
            let Some((list, block_layout)) = self.class(layout) else { return system_alloc(layout) };
            let block = list.head.get();
            if block.is_null() {
                return system_alloc(block_layout);
            }
            list.head.set(block.cast::<*mut u8>().read());
            list.length.set(list.length.get() - 1);
            block
        }
    }

    #[inline(always)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: see above.
        unsafe {
            match self.class(layout) {
                Some((list, _)) if list.length.get() < MOST_KEPT => {
                    block.cast::<*mut u8>().write(list.head.replace(block));
                    list.length.set(list.length.get() + 1);
                }
                Some((_, block_layout)) => system_dealloc(block, block_layout),
                None => system_dealloc(block, layout),
            }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: see above; the caller promises that `size` makes a valid layout.
        unsafe {
            let wanted = Layout::from_size_align_unchecked(size, layout.align());
            if self.class(layout).is_none() && self.class(wanted).is_none() {
                return System.realloc(block, layout, size);
            }
            let moved = self.alloc(wanted);
            if !moved.is_null() {
                ptr::copy_nonoverlapping(block, moved, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
