//! Whole numbers to and from decimal text, eight digits at once. Lengths vary at random, so a loop would mispredict.

use penstock_row::Write;

const ZEROS: u64 = u64::from_ne_bytes([b'0'; 8]);
const HUNDRED_MILLION: u64 = 100_000_000;

/// Of a number below a hundred million. The first is in the lowest byte, and each is from 0 to 9.
#[inline(always)]
fn eight_digits(number: u64) -> u64 {
    let fours = (number / 10_000) | ((number % 10_000) << 32);
    let high = ((fours * 10_486) >> 20) & 0x7F_0000_007F;
    let twos = high | ((fours - high * 100) << 16);
    let high = ((twos * 103) >> 10) & 0x000F_000F_000F_000F;
    high | ((twos - high * 10) << 8)
}

#[inline(always)]
fn put_short(number: u64, out: &mut Vec<u8>) {
    let digits = eight_digits(number);
    let zeros = (digits | 1 << 56).trailing_zeros() / 8;
    out.put_first(&((digits | ZEROS) >> (8 * zeros)).to_le_bytes(), 8 - zeros as usize);
}

#[inline(always)]
pub fn put_unsigned(number: u64, out: &mut Vec<u8>) {
    if number < HUNDRED_MILLION { put_short(number, out) } else { put_long(number, out) }
}

fn put_long(number: u64, out: &mut Vec<u8>) {
    put_unsigned(number / HUNDRED_MILLION, out);
    out.put_both((eight_digits(number % HUNDRED_MILLION) | ZEROS).to_le_bytes(), &[]);
}

#[inline(always)]
pub fn put_signed(number: i64, out: &mut Vec<u8>) {
    out.put_first(b"-", usize::from(number < 0));
    put_unsigned(number.unsigned_abs(), out);
}

/// The value and the count of the digits among the eight bytes from `at`. None if the text is shorter than eight.
#[inline(always)]
fn leading_digits(text: &[u8], at: usize) -> Option<(u64, usize)> {
    let from = at.min(text.len().checked_sub(8)?);
    let word = u64::from_le_bytes(*text[from..].first_chunk()?).unbounded_shr(8 * (at - from) as u32) ^ ZEROS;
    let count = ((word.wrapping_add(0x7676_7676_7676_7676) | word) & 0x8080_8080_8080_8080).trailing_zeros() / 8;
    let ones = word.unbounded_shl(64 - 8 * count);
    let twos = (ones.wrapping_mul(10) + (ones >> 8)) & 0x00FF_00FF_00FF_00FF;
    let fours = (twos.wrapping_mul(100) + (twos >> 16)) & 0x0000_FFFF_0000_FFFF;
    Some(((fours.wrapping_mul(10_000) + (fours >> 32)) & 0xFFFF_FFFF, count as usize))
}

/// The number of up to 15 digits that begins at `at`, and where it ends.
#[inline(always)]
pub fn read_unsigned(text: &[u8], at: usize) -> Option<(u64, usize)> {
    const SCALES: [u64; 8] = [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000];
    match leading_digits(text, at)? {
        (_, 0) => None,
        (number, count @ ..8) => Some((number, at + count)),
        (high, _) => leading_digits(text, at + 8)
            .and_then(|(low, count)| Some((high * SCALES.get(count)? + low, at + 8 + count))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_length_are_written_and_read_as_the_standard_library_does() {
        let near_powers = (0..19).flat_map(|power| (-2..=2).map(move |offset| 10_i64.pow(power) + offset));
        let scattered = (1..200_000_i64).map(|n| n.wrapping_mul(0x2545_F491_4F6C_DD1D) >> (n % 64));
        for number in near_powers.chain(scattered).chain(0..20_000).chain([i64::MIN, i64::MAX]) {
            let mut text = b"{\"name\":".to_vec();
            put_signed(number, &mut text);
            assert_eq!(text[8..], *number.to_string().as_bytes());
            let (start, end) = (8 + usize::from(number < 0), text.len());
            let right = (end - start < 16).then_some((number.unsigned_abs(), end));
            for tail in ["", "}", ":/", "é9", ", \"more\": 12345678"] {
                assert_eq!(read_unsigned(&[&text, tail.as_bytes()].concat(), start), right);
            }
        }
    }
}
