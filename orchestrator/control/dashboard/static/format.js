// Numbers and times as a person reads them. Times are milliseconds since the epoch, shown in the local zone.

const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const figures = (value) => Number(value.toPrecision(3));

export const compact = (value) => short.format(value);
export const count = (value, noun, plural = `${noun}s`) => `${value.toLocaleString("en")} ${value === 1 ? noun : plural}`;
export const percent = (share) => `${figures(share * 100)}%`;

export function duration(ms) {
  if (ms === null || ms === undefined) return "–";
  for (const [size, unit] of [[864e5, "d"], [36e5, "h"], [6e4, "min"]]) {
    if (ms >= 2 * size) return `${Math.round(ms / size)} ${unit}`;
  }
  return ms >= 1000 ? `${figures(ms / 1000)} s` : `${ms < 10 ? Number(ms.toFixed(1)) : Math.round(ms)} ms`;
}

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log10(size || 1) / 3), 4);
  return `${figures(size / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

const formatter = (options) => new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options }).format;
export const day = formatter({ month: "short", day: "numeric" });
export const minute = formatter({ hour: "2-digit", minute: "2-digit" });
export const second = formatter({ hour: "2-digit", minute: "2-digit", second: "2-digit" });
export const moment = (ms) => `${day(ms)}, ${second(ms)}`;
export const clock = (ms) =>
  new Date(ms).toDateString() === new Date().toDateString() ? second(ms) : `${day(ms)} ${minute(ms)}`;

export const words = (name) => name.replaceAll("_", " ");
