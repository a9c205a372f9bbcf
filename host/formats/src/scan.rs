//! Finds separators that lie close together, where a call to `memchr` for each would cost more than the search.

use wide::u8x16;

/// Calls `found` with the index of each byte that is one of `needles`, until it returns false.
#[inline(always)]
pub fn each_index<const N: usize>(bytes: &[u8], needles: [u8; N], mut found: impl FnMut(usize) -> bool) -> bool {
    let wanted = needles.map(u8x16::splat);
    let matches = |block: &[u8; 16]| {
        wanted.iter().fold(u8x16::splat(0), |any, needle| any | u8x16::from_array(*block).simd_eq(*needle)).to_bitmask()
    };
    let Some(last) = bytes.last_chunk::<16>() else {
        return (0..bytes.len()).all(|index| !needles.contains(&bytes[index]) || found(index));
    };
    let mut start = 0;
    while start < bytes.len() {
        let mut bits = match bytes[start..].first_chunk::<32>() {
            Some(both) => both.as_chunks().0.iter().rev().fold(0, |bits, block| bits << 16 | matches(block)),
            None => {
                let (rest, at_end) = (bytes.len() - start, matches(last));
                bytes[start..]
                    .first_chunk()
                    .map_or_else(|| at_end >> (16 - rest), |it| matches(it) | at_end << (rest - 16))
            }
        };
        while bits != 0 {
            if !found(start + bits.trailing_zeros() as usize) {
                return false;
            }
            bits &= bits - 1;
        }
        start += 32;
    }
    true
}

/// A bit for each byte that cannot stand in a JSON string as it is.
#[inline(always)]
pub fn escaped_bytes(block: &[u8; 16]) -> u32 {
    let block = u8x16::from_array(*block);
    let is_control = block.min(u8x16::splat(0x1F)).simd_eq(block);
    (is_control | block.simd_eq(u8x16::splat(b'"')) | block.simd_eq(u8x16::splat(b'\\'))).to_bitmask()
}

/// The index of the first such byte from `at` on. None also if the text is shorter than 16 bytes.
#[inline(always)]
pub fn next_escaped(text: &[u8], mut at: usize) -> Option<usize> {
    while at < text.len() {
        let from = at.min(text.len().checked_sub(16)?);
        match escaped_bytes(text[from..].first_chunk()?) >> (at - from) {
            0 => at += 16,
            bits => return Some(at + bits.trailing_zeros() as usize),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_plain_loop_at_every_length() {
        let bytes: Vec<u8> = (0..150u32).map(|index| b"a,b\"cd,"[(index * index / 3) as usize % 7]).collect();
        for bytes in (0..bytes.len()).map(|length| &bytes[..length]) {
            let mut found = Vec::new();
            each_index(bytes, *b",\"", |index| {
                found.push(index);
                true
            });
            assert_eq!(found, (0..bytes.len()).filter(|index| b",\"".contains(&bytes[*index])).collect::<Vec<_>>());
        }
    }
}
