// Lines over time, with the job's changes marked.

import { bytes, clock, percent, seconds } from "./format.js";
import { html, uPlot, useEffect, useRef } from "./libraries/all.js";

const [HEIGHT, GAP_MS, COLOURS] = [170, 5000, 6];

/** Below these, noise would fill the chart. */
const LEAST_SCALES = new Map([
  [percent, 0.1],
  [bytes, 1000],
  [seconds, 0.002],
]);

const colour = (name) => () => getComputedStyle(document.querySelector(`#palette .${name}`)).color;

function drawMarks(plot, marks) {
  const { ctx, bbox } = plot;
  ctx.save();
  ctx.strokeStyle = ctx.fillStyle = colour("mark")();
  Object.assign(ctx, {
    font: `${11 * uPlot.pxRatio}px sans-serif`,
    textAlign: "right",
    textBaseline: "top",
    lineWidth: uPlot.pxRatio,
  });
  ctx.setLineDash([4, 4]);
  marks.forEach(({ time, label }, index) => {
    const x = plot.valToPos(time, "x", true);
    if (x < bbox.left || x > bbox.left + bbox.width) return;
    ctx.strokeRect(x, bbox.top, 0, bbox.height);
    ctx.fillText(label, x - 4, bbox.top + ((index % 3) - 1) * 13 * uPlot.pxRatio);
  });
  ctx.restore();
}

function options(labels, format, marks) {
  const axis = { stroke: colour("muted"), grid: { stroke: colour("line"), width: 1 }, ticks: { show: false } };
  return {
    width: 300,
    height: HEIGHT,
    ms: 1,
    cursor: { y: false, drag: { x: false }, sync: { key: "all" } },
    scales: {
      x: { range: (_, first, last) => [Math.min(first, last - 60_000), last] },
      y: { range: (_, least, most) => [Math.min(0, least), Math.max(most * 1.1, LEAST_SCALES.get(format) ?? 1)] },
    },
    axes: [
      { ...axis, space: 90, size: 28, values: (_, times) => times.map(clock) },
      { ...axis, space: 28, size: 72, values: (_, values) => values.map(format) },
    ],
    series: [
      { label: "At", value: (plot, time) => clock(time ?? plot.data[0].at(-1)) },
      ...labels.map((label, index) => ({
        label,
        stroke: colour(`series-${index % COLOURS}`),
        width: 1.5,
        points: { show: false },
        // Away from the pointer, the legend has the latest value.
        value: (plot, value, series, at) => format(at === null ? plot.data[series].at(-1) : value),
      })),
    ],
    hooks: { draw: [(plot) => drawMarks(plot, marks.current)] },
  };
}

/** `lines` has a function of the sample under each label. Lines break where the job did not run. */
export function Chart({ title, samples, history = [], lines, format }) {
  const [box, plot, marks] = [useRef(), useRef(), useRef()];
  const labels = Object.keys(lines);
  marks.current = history.map(({ time, cause, revision }) => ({
    time: Date.parse(time),
    label: `${cause} #${revision}`,
  }));
  useEffect(() => {
    plot.current = new uPlot(options(labels, format, marks), [[], ...labels.map(() => [])], box.current);
    const observer = new ResizeObserver(([{ contentRect }]) =>
      plot.current.setSize({ width: contentRect.width, height: HEIGHT }),
    );
    observer.observe(box.current);
    return () => [observer.disconnect(), plot.current.destroy()];
  }, [labels.join()]);
  useEffect(() => {
    const points = samples.flatMap((it, index) =>
      it.time - samples[index - 1]?.time > GAP_MS ? [{ time: it.time - 1 }, it] : [it],
    );
    const values = (line) => points.map((point) => (point.nodes ? (line(point) ?? null) : null));
    plot.current.setData([points.map((point) => point.time), ...Object.values(lines).map(values)]);
  }, [samples, history, labels.join()]);
  const changes = marks.current
    .filter(({ time }) => time > samples[0]?.time)
    .map(({ time, label }) => `${label} at ${clock(time)}`);
  return html`
    <figure class="card chart" aria-label=${[title, ...changes].join(", ")}>
      <figcaption>${title}</figcaption>
      <div ref=${box}></div>
    </figure>`;
}

/** A canvas cannot read the style sheet, so it takes its colours from these. */
export const Palette = () => html`
  <div id="palette" hidden>
    ${["muted", "line", "mark", ...Array.from({ length: COLOURS }, (_, index) => `series-${index}`)].map((name) => html`<i class=${name} />`)}
  </div>`;

/** A line of one node's rates. */
export const of = (name, read) => (sample) => {
  const rates = sample.nodes.get(name);
  return rates && read(rates, sample);
};
