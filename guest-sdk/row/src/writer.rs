#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr;

use crate::wire::ABSENT;

/// Appends the parts of a row to a buffer.
pub trait Write {
    fn put_u32(&mut self, value: u32);
    fn put_i64(&mut self, value: i64);
    fn put_f64(&mut self, value: f64);
    /// As `extend_from_slice`, but faster for the few bytes of a field or row.
    fn put_bytes(&mut self, bytes: &[u8]);
    /// Appends a fixed part and then one of any length.
    fn put_both<const N: usize>(&mut self, head: [u8; N], bytes: &[u8]);
    /// Appends the first `length` bytes, with no branch on that.
    fn put_first<const N: usize>(&mut self, bytes: &[u8; N], length: usize);
    fn put_blob(&mut self, bytes: &[u8]);
    fn put_optional_blob(&mut self, bytes: Option<&[u8]>);
    /// Leaves room for a count or length that is not known yet, and returns its place for [`Write::set_u32`].
    fn reserve_u32(&mut self) -> usize;
    fn set_u32(&mut self, at: usize, value: usize);
}

/// Copies a few bytes with two moves that overlap. A call to `memcpy` costs several times as much, and in
/// WebAssembly it leaves the guest.
///
/// # Safety
/// `to` must be valid for writing `from.len()` bytes, apart from `from`.
#[inline(always)]
unsafe fn copy(from: &[u8], to: *mut u8) {
    #[inline(always)]
    unsafe fn ends<T>(from: &[u8], to: *mut u8) {
        let last = from.len() - size_of::<T>();
        // SAFETY: the caller has chosen a `T` no longer than `from`.
        unsafe {
            to.cast::<T>().write_unaligned(from.as_ptr().cast::<T>().read_unaligned());
            to.add(last).cast::<T>().write_unaligned(from.as_ptr().add(last).cast::<T>().read_unaligned());
        }
    }
    // SAFETY: each arm stays within `from.len()` bytes of both pointers.
    unsafe {
        match from.len() {
            8..=16 => ends::<u64>(from, to),
            17..=32 => ends::<u128>(from, to),
            4..8 => ends::<u32>(from, to),
            33..=64 => ends::<(u128, u128)>(from, to),
            65..=128 => ends::<[u128; 4]>(from, to),
            2..4 => ends::<u16>(from, to),
            1 => to.write(from[0]),
            0 => {}
            length => ptr::copy_nonoverlapping(from.as_ptr(), to, length),
        }
    }
}

/// As `copy_from_slice`, but faster for a few bytes.
#[inline(always)]
pub fn overwrite(to: &mut [u8], from: &[u8]) {
    // SAFETY: the slice has exactly the length of `from`, and is borrowed mutably.
    unsafe { copy(from, to[..from.len()].as_mut_ptr()) }
}

/// As `to_vec`, but faster for a few bytes.
#[inline(always)]
pub fn owned(bytes: &[u8]) -> Vec<u8> {
    let mut buffer = Box::<[u8]>::new_uninit_slice(bytes.len());
    // SAFETY: the buffer has exactly the length of `bytes`, so the copy fills it.
    unsafe {
        copy(bytes, buffer.as_mut_ptr().cast());
        Box::<[MaybeUninit<u8>]>::assume_init(buffer).into_vec()
    }
}

impl Write for Vec<u8> {
    #[inline(always)]
    fn put_u32(&mut self, value: u32) {
        self.put_both(value.to_le_bytes(), &[]);
    }

    #[inline(always)]
    fn put_i64(&mut self, value: i64) {
        self.put_both(value.to_le_bytes(), &[]);
    }

    #[inline(always)]
    fn put_f64(&mut self, value: f64) {
        self.put_both(value.to_le_bytes(), &[]);
    }

    #[inline(always)]
    fn put_bytes(&mut self, bytes: &[u8]) {
        self.put_both([], bytes);
    }

    #[inline(always)]
    fn put_both<const N: usize>(&mut self, head: [u8; N], bytes: &[u8]) {
        self.reserve(N + bytes.len());
        let start = self.len();
        // SAFETY: there is room for both parts, which are written before the length covers them.
        unsafe {
            let end = self.as_mut_ptr().add(start);
            end.cast::<[u8; N]>().write(head);
            copy(bytes, end.add(N));
            self.set_len(start + N + bytes.len());
        }
    }

    #[inline(always)]
    fn put_first<const N: usize>(&mut self, bytes: &[u8; N], length: usize) {
        let end = self.len() + length;
        self.put_both(*bytes, &[]);
        self.truncate(end);
    }

    #[inline(always)]
    fn put_blob(&mut self, bytes: &[u8]) {
        self.put_both((bytes.len() as u32).to_le_bytes(), bytes);
    }

    #[inline(always)]
    fn put_optional_blob(&mut self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => self.put_blob(bytes),
            None => self.put_u32(ABSENT),
        }
    }

    #[inline]
    fn reserve_u32(&mut self) -> usize {
        self.put_u32(0);
        self.len() - 4
    }

    #[inline]
    fn set_u32(&mut self, at: usize, value: usize) {
        self[at..at + 4].copy_from_slice(&(value as u32).to_le_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_is_copied_exactly() {
        let all: Vec<u8> = (1..=200).collect();
        for bytes in (0..all.len()).map(|length| &all[..length]) {
            let (mut appended, mut overwritten) = (vec![0], vec![0; 201]);
            appended.put_both([7, 8], bytes);
            overwrite(&mut overwritten[1..], bytes);
            assert_eq!(appended, [&[0, 7, 8], bytes].concat());
            assert_eq!(overwritten, [&[0], bytes, &vec![0; 200 - bytes.len()]].concat());
            assert_eq!(owned(bytes), bytes);
        }
    }
}
