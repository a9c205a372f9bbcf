use fastrand::Rng;

const EXTREMES: [u64; 12] =
    [0, 1, 0x7F, 0x80, 0xFF, 0xFFFF, 1 << 24, (1 << 31) - 1, 1 << 31, (1 << 32) - 1, 1 << 63, u64::MAX];

/// What text formats treat specially.
const TOKENS: [&str; 22] = [
    "\"", "\\", "\n", "\r\n", " ", ",", ":", "{", "}", "[", "]", "-", "0", ".", "e", "1e999", "null", "é", "\u{FEFF}",
    "\\u0000", "\\ud800", "\0",
];

fn varint(mut number: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while number > 0x7F {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
    bytes
}

/// Makes one change. `other` is spliced from.
pub fn mutate(input: &mut Vec<u8>, other: &[u8], rng: &mut Rng) {
    let (at, some) = (rng.usize(..=input.len()), rng.usize(1..=16));
    let (rest, from) = (&input[at..], &other[rng.usize(..=other.len())..]);
    let (byte, extreme) = (rest.first().copied().unwrap_or(0), EXTREMES[rng.usize(..EXTREMES.len())]);
    let (removed, added) = match rng.u8(..12) {
        0 => (1, vec![byte ^ (1 << rng.u8(..8))]),
        1 => (1, vec![if rng.bool() { byte.wrapping_add(1) } else { byte.wrapping_sub(1) }]),
        2 => (rng.usize(..2), vec![rng.u8(..)]),
        3 => (rng.usize(..2), TOKENS[rng.usize(..TOKENS.len())].into()),
        4 => (0, rest[..some.min(rest.len())].repeat(1 << rng.u8(..7))),
        5 => (rng.usize(1..=some), Vec::new()),
        6 => (rest.len(), Vec::new()),
        7 => (rest.len(), from.to_vec()),
        8 => (rng.usize(..=some), from[..some.min(from.len())].to_vec()),
        // A length may be of a fixed width, a varint or decimal text.
        9 => {
            let width = 1 << rng.u8(..4);
            (width, extreme.to_le_bytes()[..width].to_vec())
        }
        10 => (1 + rest.iter().take_while(|byte| **byte > 0x7F).count(), varint(extreme)),
        _ => (rest.iter().take_while(|byte| byte.is_ascii_digit()).count(), extreme.to_string().into()),
    };
    input.splice(at..input.len().min(at + removed), added);
}
