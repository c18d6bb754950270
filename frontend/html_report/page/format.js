// Numbers and names, as people read them.

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const product = (numbers) => numbers.reduce((total, number) => total * number, 1);
const largest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), 0);
const distinct = (items) => [...new Set(items)];
const sequence = (length) => Array.from({ length }, (_, index) => index);

/** The lists of items with equal keys, in the order of their first items. */
function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = JSON.stringify(keyOf(item));
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups.values()];
}

const countText = (count) => count.toLocaleString("en-US");
const counted = (count, one, many = `${one}s`) => `${countText(count)} ${count === 1 ? one : many}`;
const percentText = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
const shapeText = (shape) => `[${shape.join(", ")}]`;

function scaledText(value, base, units, digits = 3) {
  let unit = 0;
  for (; value >= base && unit < units.length - 1; ++unit) value /= base;
  return `${value >= 10 ** digits ? Math.round(value) : +value.toPrecision(digits)}${units[unit]}`;
}
const bytesText = (bytes) => scaledText(bytes, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
const timeText = (nanoseconds, digits) =>
  scaledText(nanoseconds, 1000, [" ns", " µs", " ms", " s"], digits);
const millisecondsText = (milliseconds) => timeText(milliseconds * 1e6);
const magnitudeText = (count) =>
  count < 1e6 ? countText(count) : scaledText(count / 1e6, 1000, [" million", " billion", " trillion"]);

function listText(texts, most) {
  const shown = texts.slice(0, most).join(", ");
  return texts.length > most ? `${shown} and ${countText(texts.length - most)} more` : shown;
}

/** "0–3, 8", of ascending numbers. */
function runsText(numbers, most = 4) {
  const runs = [];
  for (const number of numbers) {
    if (runs.at(-1)?.[1] === number - 1) runs.at(-1)[1] = number;
    else runs.push([number, number]);
  }
  const texts = runs.map(([first, last]) => (first === last ? `${first}` : `${first}–${last}`));
  return texts.slice(0, most).join(", ") + (texts.length > most ? ", …" : "");
}

const ascending = (numbers) => [...numbers].sort((a, b) => a - b);
const ranksText = (ranks) => `rank${ranks.length === 1 ? "" : "s"} ${runsText(ascending(ranks))}`;

/** What repeated layers have in common: "blocks.*.up.weight" for "blocks.3.up.weight". */
const patternOf = (text) => text.replace(/(?<=^|[./_'\s])\d+(?=$|[./_'\s])/g, "*");

/** "blocks.0.up (dir/model.py:12, node 'linear')" has a layer, a line and a node. */
function partsOfLocation(location) {
  const [, layer = "", rest = location] = location.match(/^(.*?) \((.*)\)$/s) ?? [];
  const [, line = rest, node = ""] = rest.match(/^(.*?)(?:, )?(node '.*')$/s) ?? [];
  return { layer, line, node };
}

const withoutFolder = (line) => line.replace(/^\S*\//, "");

/** Round numbers from `begin` to `end`, about `count` of them. */
function ticksBetween(begin, end, count) {
  if (!(end > begin)) return [];
  const power = 10 ** Math.floor(Math.log10((end - begin) / count));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power * count >= end - begin);
  const first = Math.ceil(begin / step);
  return sequence(Math.floor(end / step) - first + 1).map((index) => (first + index) * step);
}
