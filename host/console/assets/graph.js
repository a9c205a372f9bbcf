// A job's live graph.

import { lagOf, percent, rate } from "./format.js";
import { Graph, html, layout, useMemo } from "./libraries/all.js";
import { isHeldBack, isWaiting, nodeLink, nodesOf, streamParts, streamRate } from "./nodes.js";
import { dropTarget, useIsAdmin } from "./ui.js";
import { offerFile } from "./views/swap.js";

const [WIDTH, HEIGHT] = [196, 104];

const portName = ({ from, port }) =>
  [streamParts(from)[1], port].filter((it) => it !== "main" && it !== "input").join(", ");

function arrange(nodes, edges) {
  const graph = new Graph({ multigraph: true }).setGraph({
    rankdir: "LR",
    nodesep: 28,
    ranksep: 52,
    marginx: 8,
    marginy: 12,
  });
  nodes.forEach(({ name }) => graph.setNode(`node ${name}`, { width: WIDTH, height: HEIGHT }));
  edges.forEach((edge, index) => {
    const label = {
      width: Math.max(56, 7 * portName(edge).length + 4),
      height: portName(edge) ? 36 : 20,
      labelpos: "c",
      edge,
    };
    graph.setEdge(`node ${streamParts(edge.from)[0]}`, `node ${edge.to}`, label, String(index));
  });
  layout(graph);
  return graph;
}

/** From the right of one box to the left of the next, through the points between. */
function curve(from, to, points) {
  const all = [{ x: from.x + WIDTH / 2, y: from.y }, ...points.slice(1, -1), { x: to.x - WIDTH / 2 - 1, y: to.y }];
  const middle = all.length === 3 ? [{ x: all[1].x, y: (all[0].y + all[2].y) / 2 }] : all.slice(1, -1);
  const way = all.length === 3 ? [all[0], all[2]] : all;
  const step = (point, index) => {
    const [last, x] = [way[index], (way[index].x + point.x) / 2];
    return `C${x},${last.y} ${x},${point.y} ${point.x},${point.y}`;
  };
  return { d: `M${way[0].x},${way[0].y}${way.slice(1).map(step).join("")}`, at: middle[Math.floor(middle.length / 2)] };
}

function trouble(job, node) {
  if (job.rates?.bottleneck === node.name) return ["bad", "bottleneck"];
  if (isWaiting(job, node)) return ["warn", "waiting for broadcast"];
  return isHeldBack(node) ? ["warn", "held back"] : [];
}

function Box({ job, node, at }) {
  const { name, kind, spec, rates, stats } = node;
  const [level, word] = trouble(job, node);
  const [share, what] = kind === "source" ? [rates?.back_pressure, "held back"] : [rates?.busy, "busy"];
  const drop = useIsAdmin() && kind === "operator" && dropTarget((file) => offerFile(job, name, file));
  const place = {
    left: `${at.x - WIDTH / 2}px`,
    top: `${at.y - HEIGHT / 2}px`,
    width: `${WIDTH}px`,
    height: `${HEIGHT}px`,
  };
  return html`
    <a class="node ${kind} ${level ?? ""}" href=${nodeLink(job, name)} style=${place} ...${drop}>
      <strong>${name}</strong>
      <small>${kind} · ${job.components[name] ?? spec.url}</small>
      <span class="row spread">
        <b>${rate(rates?.records)}</b>
        <small>${stats?.lag > 0 ? `${lagOf(spec)(stats.lag)} behind` : rates && `${percent(share)} ${what}`}</small>
      </span>
      <meter value=${share ?? 0} aria-hidden="true" />
      ${word && html`<span class="badge ${level}">${word}</span>`}
    </a>`;
}

export function JobGraph({ job }) {
  const nodes = nodesOf(job);
  const graph = useMemo(() => arrange(nodes, job.edges), [JSON.stringify(job.edges)]);
  const { width, height } = graph.graph();
  const edge = (id) => {
    const { edge, points, width, height } = graph.edge(id);
    const [[name, output], { d, at }] = [streamParts(edge.from), curve(graph.node(id.v), graph.node(id.w), points)];
    const from = nodes.find((node) => node.name === name);
    const isJammed = isHeldBack(from) || job.rates?.bottleneck === edge.to;
    return html`
      <g class="edge ${edge.port} ${isJammed && edge.port !== "broadcast" ? "jammed" : ""}">
        <path d=${d} marker-end="url(#arrow)" />
        <rect x=${at.x - width / 2} y=${at.y - height / 2} width=${width} height=${height} rx="6" />
        <text x=${at.x} y=${at.y + (portName(edge) ? 12 : 4)}>${rate(streamRate(from, output))}</text>
        <text x=${at.x} y=${at.y - 3} class="port">${portName(edge)}</text>
      </g>`;
  };
  return html`
    <div class="scroll">
      <div class="graph" style=${{ width: `${width}px`, height: `${height}px` }}>
        <svg width=${width} height=${height} aria-hidden="true">
          <marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="9" markerHeight="9" markerUnits="userSpaceOnUse" orient="auto">
            <path d="M0,0L8,4L0,8z" />
          </marker>
          ${graph.edges().map(edge)}
        </svg>
        ${nodes.map((node) => html`<${Box} job=${job} node=${node} at=${graph.node(`node ${node.name}`)} />`)}
      </div>
    </div>`;
}
