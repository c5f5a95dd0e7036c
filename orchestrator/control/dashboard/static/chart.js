// One chart over time: stacked bars or lines. Places are percentages, so it fits any width and its text keeps its size.

import { fill, h, svg } from "/dom.js";
import { day, minute } from "/format.js";

const LINES = 4;
const share = (value) => `${(100 * value).toFixed(2)}%`;

/** The smallest top of the scale, at or above the value, at which every line is a round number. */
function ceiling(value, least) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value / LINES, least)));
  return LINES * unit * [1, 2, 5, 10].find((factor) => LINES * unit * factor >= value);
}

function bars(points, series, top) {
  return points.map((point, index) => {
    let below = 0;
    return series.map(([key, , tone]) => {
      if (!point[key]) return null;
      const height = Math.max(point[key] / top, 0.008);
      const place = { x: share((index + 0.14) / points.length), y: share(1 - (below += height)) };
      return svg(`rect.${tone}`, { ...place, width: share(0.72 / points.length), height: share(height), rx: 1 });
    });
  });
}

function lines(points, series, top) {
  return series.map(([key, , tone]) => {
    const places = points.map((point, index) => point[key] !== null && [share((index + 0.5) / points.length), share(1 - point[key] / top)]);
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
  const height = (point) => series.map(([key]) => point[key] ?? 0).reduce((a, b) => (kind === "bars" ? a + b : Math.max(a, b)));
  const top = ceiling(Math.max(...points.map(height)), kind === "bars" ? 1 : 0.1);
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

  const grid = Array.from({ length: LINES + 1 }, (_, line) => [
    svg("line.grid", { x1: 0, x2: "100%", y1: share(line / LINES), y2: share(line / LINES) }),
    svg("text", { x: -8, y: share(line / LINES), dy: 4, "text-anchor": "end" }, format(top * (1 - line / LINES))),
  ]);
  const times = [0.1, 0.3, 0.5, 0.7, 0.9].map((place) => Math.floor(place * points.length)).map((index) =>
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
  }, svg("svg", { "aria-hidden": "true" }, cursor, grid, times, (kind === "bars" ? bars : lines)(points, series, top)));
  point(null);
  return h("section.card.chart", h("h3", title), h("p.figure", figure), legend, plot);
}
