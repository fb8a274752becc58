// Numbers as people read them.

const wholeNumbers = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const shortNumbers = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

const whole = (number) => wholeNumbers.format(number);
const brief = (number) => shortNumbers.format(number);
const amount = (number) => (Math.abs(number) < 100 ? threeDigits.format(number) : whole(number));
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(100 * share)}%`;
const date = (unixTime) => dates.format(1000 * unixTime);
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);

function duration(seconds) {
  if (seconds <= 0) return "0 s";
  if (seconds < 0.0009995) return `${amount(seconds * 1e6)} µs`;
  if (seconds < 0.9995) return `${amount(seconds * 1e3)} ms`;
  if (seconds < 59.5) return `${+seconds.toFixed(1)} s`;
  const all = Math.round(seconds);
  const parts = [[all / 86400, "d"], [(all / 3600) % 24, "h"], [(all / 60) % 60, "m"], [all % 60, "s"]];
  const first = parts.findIndex(([count]) => count >= 1);
  const shown = parts.slice(first, first + 2).filter(([count]) => count >= 1);
  return shown.map(([count, unit]) => Math.floor(count) + unit).join(" ");
}

const roughly = (seconds) => duration(Math.max(1, Math.round(seconds)));

// A time since the start of the run, as a stopwatch shows it.
function stopwatch(seconds, decimals = 0) {
  const scale = 10 ** decimals;
  const time = Math.floor(Math.max(0, seconds) * scale + 1e-6) / scale;
  const [days, hours, minutes] = [time / 86400, (time / 3600) % 24, (time / 60) % 60].map(Math.floor);
  const two = (number) => String(number).padStart(2, "0");
  const rest = (time % 60).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0");
  if (days) return `${days}d ${hours}:${two(minutes)}${+rest ? `:${rest}` : ""}`;
  return hours ? `${hours}:${two(minutes)}:${rest}` : `${minutes}:${rest}`;
}

function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.min(5, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${amount(bytes / 1024 ** power)} ${units[power]}`;
}

// The unit that suits this much core time: its seconds, and its name.
function coreUnit(coreSeconds) {
  if (coreSeconds < 600) return [1, "core-seconds"];
  return coreSeconds < 7200 ? [60, "core-minutes"] : [3600, "core-hours"];
}
