// Line plots of the samples taken since the page was opened. What is not known is a gap.

import { $, compact, count, element, show } from "./format.js";

/** @typedef {{ at: number } & Record<string, number>} Sample `at` is in seconds. */

/** The plot widens through these spans, in seconds, as samples gather. */
const SPANS = [60, 120, 300, 600];
/** Samples that are further apart, as in a hidden tab, are not joined. */
const LONGEST_STEP_MS = 10_000;
const COUNTERS = ["grants", "refusals", "expiries"];
const MARGIN = { left: 38, right: 2, top: 8, bottom: 18 };

/**
 * Each is drawn as one line. Samples are added to the last.
 * @type {Sample[][]}
 */
let runs = [[]];
/** The overview that the next rates are counted from. */
let previous;

/** Ends the line, because something may happen unseen. */
export function breakOff() {
  previous = undefined;
  if (runs.at(-1).length) runs.push([]);
}

/** @type {(overview: object) => void} */
export function sample(overview) {
  const at = performance.now() / 1000;
  const gain = (field) => overview[field] - previous[field];
  // Each start of a server, and each leader, has counters of its own.
  const goesOn =
    previous &&
    previous.leadership?.term === overview.leadership?.term &&
    gain("uptime_ms") > 0 &&
    gain("uptime_ms") < LONGEST_STEP_MS &&
    COUNTERS.every((field) => gain(field) >= 0);
  if (goesOn) {
    const rates = COUNTERS.map((field) => [field, (1000 * gain(field)) / gain("uptime_ms")]);
    runs.at(-1).push({ at, waiters: overview.population.waiters, ...Object.fromEntries(rates) });
  } else {
    breakOff();
  }
  previous = overview;
}

export function drawPlots() {
  const now = performance.now() / 1000;
  runs = runs.map((run) => run.filter((each) => now - each.at <= SPANS.at(-1)));
  runs = runs.filter((run) => run.length || run === runs.at(-1));
  plot($("rates"), now, { grants: "accent", refusals: "warn", expiries: "bad" });
  plot($("levels"), now, { waiters: "warn" });
}

/** @type {(tag: string, attributes: object, text?: string) => SVGElement} */
function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

/**
 * A round top for the axis, whose half is a whole number.
 * @type {(highest: number) => number}
 */
function ceiling(highest) {
  const power = 10 ** Math.floor(Math.log10(Math.max(highest, 1)));
  return [2, 4, 6, 10].map((step) => step * power).find((top) => top >= highest);
}

/**
 * `series` maps each plotted field of a sample to the class that colours it.
 * @type {(section: HTMLElement, now: number, series: Record<string, string>) => void}
 */
function plot(section, now, series) {
  const svg = section.querySelector("svg");
  const { width, height } = svg.getBoundingClientRect();
  const [samples, latest] = [runs.flat(), runs.at(-1).at(-1)];
  const age = (sample) => now - sample.at;
  const span = SPANS.find((each) => !samples.length || each >= age(samples[0])) ?? SPANS.at(-1);
  const fields = Object.keys(series);
  const top = ceiling(Math.max(0, ...samples.flatMap((sample) => fields.map((f) => sample[f]))));
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const x = (sample) => right - (age(sample) / span) * (right - MARGIN.left);
  const y = (value) => bottom - (value / top) * (bottom - MARGIN.top);

  const shapes = [0, top / 2, top].flatMap((value) => [
    shape("line", { x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) }),
    shape("text", { x: MARGIN.left - 6, y: y(value) + 4, "text-anchor": "end" }, compact(value)),
  ]);
  shapes.push(
    shape("text", { x: MARGIN.left, y: height - 3 }, `${span / 60} min ago`),
    shape("text", { x: right, y: height - 3, "text-anchor": "end" }, "now"),
  );
  const legend = [];
  for (const [field, colour] of Object.entries(series)) {
    for (const run of runs.filter((each) => each.length)) {
      const points = run.map((sample) => `${x(sample)},${y(sample[field])}`).join(" ");
      const area = `${x(run[0])},${bottom} ${points} ${x(run.at(-1))},${bottom}`;
      shapes.push(
        shape("polygon", { class: colour, points: area }),
        shape("polyline", { class: colour, points }),
      );
    }
    legend.push(element("span", colour, `${field} ${latest ? count(latest[field]) : "–"}`));
  }
  svg.replaceChildren(...shapes);
  show(section.querySelector(".legend"), ...legend);
}
