// A line plot of the samples taken since the page was opened.

import { compact, count, element, show } from "./format.js";

/** @typedef {{ at: number } & Record<string, number>} Sample `at` is in seconds. */

/** The plot widens through these spans, in seconds, as samples gather. */
export const SPANS = [60, 120, 300, 600];
const MARGIN = { left: 38, right: 2, top: 8, bottom: 18 };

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
 * @type {(section: HTMLElement, samples: Sample[], series: Record<string, string>) => void}
 */
export function plot(section, samples, series) {
  const svg = section.querySelector("svg");
  const { width, height } = svg.getBoundingClientRect();
  const latest = samples.at(-1);
  const age = (sample) => latest.at - sample.at;
  const span = SPANS.find((each) => !latest || each >= age(samples[0])) ?? SPANS.at(-1);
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
  for (const [field, colour] of latest ? Object.entries(series) : []) {
    const points = samples.map((sample) => `${x(sample)},${y(sample[field])}`).join(" ");
    const area = `${x(samples[0])},${bottom} ${points} ${right},${bottom}`;
    shapes.push(
      shape("polygon", { class: colour, points: area }),
      shape("polyline", { class: colour, points }),
    );
    legend.push(element("span", colour, `${field} ${count(latest[field])}`));
  }
  svg.replaceChildren(...shapes);
  show(section.querySelector(".legend"), ...legend);
}
