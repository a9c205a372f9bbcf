use std::sync::Arc;

use penstock_core::batch::Encoding;
use penstock_formats::BadValue;

/// Decoders or encoders for the last few encodings seen. Each CSV file may have its own columns.
pub struct ByEncoding<T>(Vec<(Arc<Encoding>, T)>);

impl<T> Default for ByEncoding<T> {
    fn default() -> ByEncoding<T> {
        ByEncoding(Vec::new())
    }
}

impl<T> ByEncoding<T> {
    pub fn get(
        &mut self,
        encoding: &Arc<Encoding>,
        make: impl FnOnce() -> Result<T, BadValue>,
    ) -> Result<&mut T, BadValue> {
        const KEPT: usize = 8;
        if let Some(index) = self.0.iter().position(|(known, _)| known == encoding) {
            return Ok(&mut self.0[index].1);
        }
        self.0.truncate(KEPT - 1);
        self.0.insert(0, (encoding.clone(), make()?));
        Ok(&mut self.0[0].1)
    }
}
