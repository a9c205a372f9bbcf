use crate::wire::ABSENT;

/// Appends the parts of a row to a buffer.
pub trait Write {
    fn put_u32(&mut self, value: u32);
    fn put_i64(&mut self, value: i64);
    fn put_f64(&mut self, value: f64);
    fn put_blob(&mut self, bytes: &[u8]);
    fn put_optional_blob(&mut self, bytes: Option<&[u8]>);
    /// Leaves room for a count or length that is not known yet, and returns its place for [`Write::set_u32`].
    fn reserve_u32(&mut self) -> usize;
    fn set_u32(&mut self, at: usize, value: usize);
}

impl Write for Vec<u8> {
    #[inline]
    fn put_u32(&mut self, value: u32) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    #[inline]
    fn put_i64(&mut self, value: i64) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    #[inline]
    fn put_f64(&mut self, value: f64) {
        self.extend_from_slice(&value.to_le_bytes());
    }

    #[inline]
    fn put_blob(&mut self, bytes: &[u8]) {
        self.put_u32(bytes.len() as u32);
        self.extend_from_slice(bytes);
    }

    #[inline]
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
