// `make console` bundles these into assets/libraries, so that building Penstock needs no Node.js.

import htm from "htm";
import { h } from "preact";
import "uplot/dist/uPlot.min.css";

export { Graph, layout } from "@dagrejs/dagre";
export { createContext, render } from "preact";
export { useContext, useEffect, useMemo, useRef, useState } from "preact/hooks";
export { default as uPlot } from "uplot";
export const html = htm.bind(h);
