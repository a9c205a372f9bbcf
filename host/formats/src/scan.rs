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

/// Whether text can stand in a JSON string as it is.
#[inline(always)]
pub fn is_plain_text(text: &[u8]) -> bool {
    const NEEDS_ESCAPE: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0);
        while byte < 256 {
            table[byte] = byte < 0x20 || byte == b'"' as usize || byte == b'\\' as usize;
            byte += 1;
        }
        table
    };
    // Long text goes faster through the general writer.
    text.len() <= 48 && !text.iter().fold(false, |any, byte| any | NEEDS_ESCAPE[usize::from(*byte)])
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
