// Line icons on a 16 by 16 grid.

import { h } from "../core/dom.js";

const ring = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  overview: "M2.5 2.5h4.5v6h-4.5zM9.5 2.5h4v3h-4zM9.5 8h4v5.5h-4zM2.5 11h4.5v2.5h-4.5z",
  dags: `${ring(3.5, 8, 1.8)}${ring(12.5, 3.8, 1.8)}${ring(12.5, 12.2, 1.8)}M5.2 7.2l5.6-2.6M5.2 8.8l5.6 2.6`,
  runs: `${ring(8, 8, 6)}M6.7 5.6v4.8l3.8-2.4z`,
  history: "M2.5 2.5v11h11M5.8 11v-3M9 11v-6.5M12.2 11v-4.5",
  logs: "M2.5 3.5h11M2.5 6.5h7M2.5 9.5h11M2.5 12.5h5",
  waiting: `${ring(8, 8, 6)}M8 4.8v3.4l2.2 1.4`,
  schedules: "M2.5 3.5h11v10h-11zM2.5 6.8h11M5.5 2v3M10.5 2v3",
  backfills: "M7.5 4l-5 4 5 4zM13.5 4l-5 4 5 4z",
  assets: "M3 4c0-2.5 10-2.5 10 0s-10 2.5-10 0v8c0 2.5 10 2.5 10 0v-8M3 8c0 2.5 10 2.5 10 0",
  lineage: "M1.5 2.5h4v3h-4zM1.5 10.5h4v3h-4zM10.5 6.5h4v3h-4zM5.5 4h2.5v8h-2.5M8 8h2.5",
  pools: "M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3",
  variables: "M6 2.5c-4 0-.5 5.5-4 5.5 3.5 0 0 5.5 4 5.5M10 2.5c4 0 .5 5.5 4 5.5-3.5 0 0 5.5-4 5.5",
  connections: "M6 1.5v3M10 1.5v3M4 4.5h8v3a4 4 0 0 1-8 0zM8 11.5v3",
  tokens: "M8.5 5.5a3 3 0 1 0 6 0 3 3 0 0 0-6 0M9.4 7.6 2.5 14.5M4 13l1.5 1.5M6 11l1.5 1.5",
  audit: "M3.5 2h9v12h-9zM6 5.5h4M6 8h4M6 10.5h2",
  play: "M4.5 3v10l8-5z",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  again: "M13 8a5 5 0 1 1-1.8-3.8l1.8 1.6M13 2.5v3.3h-3.3",
  search: `${ring(7, 7, 4.5)}M10.4 10.4l3.3 3.3`,
  close: "M4 4l8 8M12 4l-8 8",
  right: "M6 4l4 4-4 4",
  down: "M4 6l4 4 4-4",
  plus: "M8 3.5v9M3.5 8h9",
  minus: "M3.5 8h9",
  fit: "M2.5 6v-3.5h3.5M10 2.5h3.5v3.5M13.5 10v3.5h-3.5M6 13.5h-3.5v-3.5",
  open: "M9.5 2.5h4v4M13.5 2.5l-6 6M11.5 9.5v4h-9v-9h4",
  download: "M8 2.5v8M4.8 7.5l3.2 3.2 3.2-3.2M3 13.5h10",
  leave: "M6.5 2.5h-3.5v11h3.5M10.5 5l3 3-3 3M13.5 8h-7",
};

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: PATHS[name] }));
