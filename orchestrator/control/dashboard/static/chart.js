// One chart over time: stacked bars or lines. Places are percentages, so it fits any width and its text keeps its size.

import { fill, h, svg } from "/dom.js";
import { day, minute } from "/format.js";

const LINES = 5;
const share = (value) => `${(100 * value).toFixed(2)}%`;

// A scale has the values of its grid lines, and gives a value's height from 0 to 1.

function linear(values) {
  const most = Math.max(...values);
  const unit = 10 ** Math.floor(Math.log10(Math.max(most / LINES, 1)));
  const step = unit * [1, 2, 5, 10].find((factor) => LINES * unit * factor >= most);
  const count = Math.max(Math.ceil(most / step), 1);
  return { marks: Array.from({ length: count + 1 }, (_, line) => line * step), height: (value) => value / (count * step) };
}

/** Latencies lie orders of magnitude apart. */
function logarithmic(values) {
  const power = (value) => Math.log10(Math.max(value, 0.1));
  const powers = values.length ? values.map(power) : [0];
  const low = Math.floor(Math.min(...powers));
  const count = Math.max(Math.ceil(Math.max(...powers)) - low, 1);
  return { marks: Array.from({ length: count + 1 }, (_, line) => 10 ** (low + line)), height: (value) => (power(value) - low) / count };
}

function bars(points, series, scale) {
  return points.map((point, index) => {
    let below = 0;
    return series.map(([key, , tone]) => {
      if (!point[key]) return null;
      const height = Math.max(scale.height(point[key]), 0.008);
      const place = { x: share((index + 0.14) / points.length), y: share(1 - (below += height)) };
      return svg(`rect.${tone}`, { ...place, width: share(0.72 / points.length), height: share(height), rx: 1 });
    });
  });
}

function lines(points, series, scale) {
  return series.map(([key, , tone]) => {
    const places = points.map((point, index) => point[key] !== null && [share((index + 0.5) / points.length), share(1 - scale.height(point[key]))]);
    return places.map((here, index) => {
      if (!here) return null;
      const [x2, y2] = places[index + 1] || here;
      const alone = !places[index - 1] && !places[index + 1];
      return svg(`line.stroke.${tone}.${alone ? "dot" : ""}`, { x1: here[0], y1: here[1], x2, y2 });
    });
  });
}

/** Each series is [the key in a point, its name, its colour]. */
export function chart({ start, step, points }, { kind, title, figure, format, series }) {
  const values = points.map((point) => series.map(([key]) => point[key]).filter((value) => value !== null));
  const scale = kind === "bars" ? linear(values.map((stack) => stack.reduce((a, b) => a + b))) : logarithmic(values.flat());
  const when = (index) => start + index * step;
  const tick = step * points.length > 2 * 864e5 ? day : minute;
  const legend = h("div.legend", { "aria-live": "polite" });
  const cursor = svg("rect.cursor", { y: 0, height: "100%", width: 0 });
  let at = null;

  function point(index) {
    at = index === null ? null : Math.min(Math.max(index, 0), points.length - 1);
    cursor.setAttribute("x", share((at ?? 0) / points.length));
    cursor.setAttribute("width", at === null ? 0 : share(1 / points.length));
    const keys = series.map(([key, name, tone]) => h(`span.key.${tone}`, at !== null && `${format(points[at][key])} `, name));
    fill(legend, at !== null && h("span", `${day(when(at))} ${minute(when(at))}`), keys);
  }

  const grid = scale.marks.map((mark) => {
    const y = share(1 - scale.height(mark));
    return [svg("line.grid", { x1: 0, x2: "100%", y1: y, y2: y }), svg("text", { x: -8, y, dy: 4, "text-anchor": "end" }, format(mark))];
  });
  const gap = Math.ceil(points.length / 5);
  const times = [...points.keys()].filter((index) => index % gap === gap >> 1).map((index) =>
    svg("text", { x: share((index + 0.5) / points.length), y: "100%", dy: 18, "text-anchor": "middle" }, tick(when(index))));
  const plot = h("div.plot", {
    tabindex: 0, role: "group", "data-key": title, "aria-label": `${title}: ${figure}. The arrow keys read each point.`,
    onpointermove: (event) => {
      const box = plot.getBoundingClientRect();
      point(Math.floor(((event.clientX - box.left) / box.width) * points.length));
    },
    onpointerleave: () => point(null),
    onblur: () => point(null),
    onkeydown: ({ key }) => ["ArrowLeft", "ArrowRight"].includes(key) && point((at ?? points.length) + (key === "ArrowLeft" ? -1 : 1)),
  }, svg("svg", { "aria-hidden": "true" }, cursor, grid, times, (kind === "bars" ? bars : lines)(points, series, scale)));
  point(null);
  return h("section.card.chart", h("h3", title), h("p.figure", figure), legend, plot);
}
