// Volume, latency, failures and tokens over time.

import { ask } from "/api.js";
import { chart } from "/chart.js";
import { h } from "/dom.js";
import { compact, duration, percent } from "/format.js";
import { empty, header, link, region, select } from "/parts.js";

const SPANS = { hour: "Last hour", day: "Last 24 hours", week: "Last 7 days", month: "Last 30 days" };

export default function charts({ query }) {
  let span = Object.hasOwn(SPANS, query.span) ? query.span : "day";
  const body = region("div.charts", () => ask("charts", { span, offset: -60 * new Date().getTimezoneOffset() }), draw);
  const chooser = select("Period", SPANS, span, (value) => {
    history.replaceState(null, "", link("charts", { span: (span = value) }));
    body.load(true);
  });
  return { element: h("div.page", header("Charts", chooser), body.element), load: body.load };
}

function draw({ total, ...data }) {
  if (!total.calls) return empty("No calls in this period", "Choose a longer one, or make a call.");
  const bars = { kind: "bars", format: compact };
  return [
    chart(data, { ...bars, title: "Calls", figure: total.calls.toLocaleString("en"), series: [["calls", "calls", "accent"]] }),
    chart(data, {
      kind: "lines", format: duration, title: "Latency, on a log scale", figure: `${duration(total.p50)} median`,
      series: [["p50", "median", "accent"], ["p95", "95th percentile", "second"]],
    }),
    chart(data, {
      ...bars, title: "Failures", figure: `${percent(total.failed / total.calls)} of calls`,
      series: [["failed", "failed", "bad"], ["denied", "denied", "warn"]],
    }),
    chart(data, { ...bars, title: "Tokens, estimated", figure: compact(total.tokens), series: [["tokens", "tokens", "second"]] }),
  ];
}
