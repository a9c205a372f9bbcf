// Numbers and times, in few characters.

export const NONE = "–";

const known = (format) => (value) => (value === null || value === undefined ? NONE : format(value));
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = known((value) => (value.rawJSON ? BigInt(value.rawJSON) : value).toLocaleString("en"));
export const short = known((value) => compact.format(value < 10 ? Math.round(value * 100) / 100 : value));
export const rate = known((value) => `${short(value)}/s`);
export const percent = known((share) => `${(share * 100).toFixed(share > 0 && share < 0.1 ? 1 : 0)}%`);
export const dateTime = known((time) => new Date(time).toLocaleString("sv"));
export const clock = known((time) => new Date(time).toLocaleTimeString("sv"));

function scaled(value, units) {
  const [size, name] = units.findLast(([size]) => Math.abs(value) >= size) ?? units[0];
  return `${Number((value / size).toPrecision(3))} ${name}`;
}

export const bytes = known((value) =>
  scaled(
    value,
    ["B", "kB", "MB", "GB", "TB"].map((name, power) => [1000 ** power, name]),
  ),
);

const LENGTHS = [0.001, 1, 60, 3600, 86400, 31557600].map((size, index) => [
  size,
  ["ms", "s", "min", "h", "days", "years"][index],
]);
export const seconds = known((value) => scaled(value, LENGTHS));

export const ago = known((time) => {
  const age = Math.round((Date.now() - new Date(time)) / 1000);
  return age < 2 ? "just now" : `${seconds(age)} ago`;
});

const messages = known((value) => `${short(value)} messages`);

/** Kafka counts its lag in messages, and all else in bytes. */
export const lagOf = (source) => (String(source.url).startsWith("kafka:") ? messages : bytes);

export const sum = (items, of) => items.reduce((total, item) => total + (of(item) ?? 0), 0);
